"""Running one fetcher: download, parse, publish."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from catalog.errors import InputError, PublishRefusedError, StoreError, did_you_mean
from catalog.facts.providers import facts_of
from catalog.gc_pause import collector_paused
from catalog.paths import Home
from catalog.rates.publish import PublishedRates
from catalog.schema import Offer
from catalog.store.publish import Published, publish, settle_duplicates
from catalog.times import iso, now
from cloud_apis.errors import BadReplyError, UnavailableError
from fetchers.base import SHAPE_ERRORS, Download, Fetcher, Parsed, describe_bug
from fetchers.raw import Manifest, RawReplies
from fetchers.refreshing.rates import refresh_rates

Progress = Callable[[str, int, int | None], None]


@dataclass(frozen=True)
class Fetched:
    """What one run of a fetcher published, and what it left out."""

    published: Published
    failed_regions: dict[str, str]
    skipped: dict[str, int]
    notes: list[str]
    rates: PublishedRates | None = None
    rate_notes: list[str] = field(default_factory=list)  # those of `notes` that are about rates

    @property
    def is_partial(self) -> bool:
        return bool(self.failed_regions or self.published.held_regions)

    def summary(self) -> str:
        return "; ".join(part.summary() for part in (self.published, self.rates) if part)

    def remarks(self) -> list[str]:
        """The lines to show beside the summary."""
        remarks = [f"left out {count:,}: {reason}" for reason, count in self.skipped.items()]
        remarks += self.notes
        for region, reason in self.failed_regions.items():
            remarks.append(failed_region_note(region, reason))
        return remarks


def failed_region_note(region: str, reason: str) -> str:
    return f"{region} failed and keeps its old rows: {reason}"


def run_fetcher(
    fetcher: Fetcher,
    home: Home = None,
    progress: Progress = lambda *_: None,
    before_rates: Callable[[Fetched], None] = lambda _: None,
) -> Fetched:
    """Refresh one cloud. On any error the old prices stay."""
    options = fetcher.options
    with _raw_folder(fetcher) as raw:
        if options.from_raw is None:
            _download(fetcher, raw, progress)
        manifest = raw.read_manifest()
        if manifest.cloud != fetcher.cloud:
            raise InputError(f"{raw.folder} holds replies of {manifest.cloud}. Use that fetcher.")
        fetched = _price_and_publish(fetcher, raw, manifest, home, progress)
        before_rates(fetched)
        rates, notes = refresh_rates(fetcher, raw, manifest, home, progress)
    return replace(fetched, rates=rates, notes=[*fetched.notes, *notes], rate_notes=notes)


@collector_paused()  # the offers are freed before it resumes, so it never looks through them
def _price_and_publish(
    fetcher: Fetcher, raw: RawReplies, manifest: Manifest, home: Home, progress: Progress
) -> Fetched:
    progress("pricing", 0, None)
    parsed = fetcher.parse(raw)
    try:
        return _publish(fetcher, parsed, manifest, home, progress)
    except PublishRefusedError as error:
        if all(offer.price for offer in parsed.offers):
            raise
        causes = [note.rstrip(".") for note in (*manifest.notes, *parsed.notes)]
        raise PublishRefusedError(fetcher.cloud, [*error.reasons, *causes]) from None


def _publish(
    fetcher: Fetcher, parsed: Parsed, manifest: Manifest, home: Home, progress: Progress
) -> Fetched:
    options = fetcher.options
    offers, regions = parsed.offers, options.regions or manifest.regions
    _check_regions(fetcher, offers, manifest)
    if fetcher.own_cluster:
        offers = [offer._replace(price=fetcher.config.prices.rate_for(offer)) for offer in offers]
    if not options.zones:
        offers = settle_duplicates(offer._replace(zone=None) for offer in offers)
    progress("publishing", 0, None)
    published = publish(
        fetcher.cloud,
        offers,
        source=parsed.source or fetcher.source,
        observed_at=options.observed_at or manifest.observed_at,
        home=home,
        regions=regions,
        failed_regions=manifest.failed_regions,
        coverage=parsed.coverage if options.zones else f"{parsed.coverage} no-zones".strip(),
        marketplace=fetcher.marketplace,
        own_cluster=fetcher.own_cluster,
        force=options.force,
        listed_at=parsed.listed_at,
    )
    notes = [*manifest.notes, *parsed.notes, *published.notes()]
    return Fetched(published, manifest.failed_regions, dict(parsed.skipped.most_common()), notes)


def _download(fetcher: Fetcher, raw: RawReplies, progress: Progress) -> None:
    fetcher.check_credentials()
    started = fetcher.options.observed_at or now()
    download = Download(raw, progress)
    fetcher.download(download)
    regions = list(fetcher.options.regions)
    raw.write_manifest(
        Manifest(fetcher.cloud, iso(started), regions, download.failed_regions, download.notes)
    )


def _check_regions(fetcher: Fetcher, offers: list[Offer], manifest: Manifest) -> None:
    """Raise if every region failed, or one that was asked for has no offers."""
    failed = manifest.failed_regions
    seen = {offer.region for offer in offers if offer.region}
    wanted = set(fetcher.options.regions)
    if failed and not (wanted or seen) - set(failed):
        region, reason = next(iter(failed.items()))
        raise UnavailableError(f"Every region failed. {region}: {reason}")
    if manifest.regions and (unsaved := wanted - set(manifest.regions)):
        raise InputError(f"The saved replies do not cover {', '.join(sorted(unsaved))}.")
    missing = sorted(wanted - seen - set(failed))
    is_marketplace = fetcher.marketplace or facts_of(fetcher.cloud).is_marketplace
    if missing and not is_marketplace and not fetcher.options.force:
        raise InputError(
            f"{fetcher.cloud} lists no offers in {missing[0]!r}.{did_you_mean(missing[0], seen)} "
            "Check --regions."
        )


@contextmanager
def _raw_folder(fetcher: Fetcher) -> Iterator[RawReplies]:
    """The folder for this run's replies, with low-level errors turned into clear ones."""
    options = fetcher.options
    if options.from_raw and options.save_raw:
        raise InputError("Give --save-raw or --from-raw, not both.")
    try:
        if options.save_raw:
            options.save_raw.mkdir(parents=True, exist_ok=True)
            # Old pages would be parsed with the new ones. A `.DS_Store` does no harm.
            if any(options.save_raw.glob("[!.]*")):
                raise InputError(f"{options.save_raw} is not empty. Give --save-raw a new folder.")
        # Windows cannot delete a reply that a virus scanner still has open.
        with tempfile.TemporaryDirectory(prefix="offerbook-", ignore_cleanup_errors=True) as folder:
            yield RawReplies(options.from_raw or options.save_raw or Path(folder))
    except InputError:
        raise
    except SHAPE_ERRORS as error:
        raise BadReplyError(
            f"{fetcher.cloud}: a reply has an unexpected shape ({describe_bug(error)}). "
            "The old prices stay. If it lasts, the API has changed: upgrade Offerbook."
        ) from error
    except OSError as error:
        raise StoreError(
            f"{fetcher.cloud}: cannot keep the replies: {error}. Check the folder and free space."
        ) from error
