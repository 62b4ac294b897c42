"""Refreshing several clouds side by side, each from the best source that it has."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import ClassVar, Literal

from filelock import FileLock, Timeout

from catalog.config import load_config
from catalog.errors import InputError, OfferbookError, did_you_mean
from catalog.facts import registry
from catalog.facts.providers import facts_of
from catalog.interchange.importer import PUBLIC_CATALOG_SOURCE
from catalog.paths import Home, resolve_home
from catalog.schema import cloud_name
from catalog.store.layout import Snapshot, Store
from catalog.store.parquet import oldest_by_region
from catalog.store.publish import Published
from catalog.times import age_text, now
from cloud_apis.errors import CredentialsError, UnavailableError
from fetchers.base import Fetcher, Options, describe_bug
from fetchers.refreshing.mirror import Mirror
from fetchers.refreshing.public_catalog import fill_from_public_catalog
from fetchers.refreshing.rates import RATES_STAGE, failure_note
from fetchers.refreshing.runner import Fetched, Progress, failed_region_note, run_fetcher

Status = Literal["updated", "partial", "unchanged", "skipped", "failed"]
Source = Literal["auto", "provider", "skypilot"]
_AT_ONCE = 6
_NOTHING_NEW = "the mirror has nothing new"


@dataclass
class Outcome:
    """How the refresh of one cloud ended."""

    COLUMNS: ClassVar[tuple[str, ...]] = ("cloud", "status", "detail")

    cloud: str
    status: Status
    detail: str
    notes: list[str] = field(default_factory=list)
    rate_notes: list[str] = field(default_factory=list)  # those of `notes` that are about rates
    failed_regions: dict[str, str] = field(default_factory=dict)  # those left as they were, and why

    @property
    def ok(self) -> bool:
        return self.status not in ("partial", "failed")

    @property
    def failure(self) -> str | None:
        """Why the machine prices, or some region's, are not fresh."""
        for region, reason in self.failed_regions.items():
            return f"{self.cloud}: {failed_region_note(region, reason)}"
        return self.detail if self.status in ("failed", "skipped") else None

    def as_dict(self) -> dict[str, str]:
        """The object that `offerbook refresh --format json` prints for this cloud."""
        return {column: getattr(self, column) for column in self.COLUMNS}


def refresh(
    clouds: Iterable[str] = (),
    *,
    home: Home = None,
    source: Source = "auto",
    mirror: str | None = None,
    older_than: timedelta | None = None,
    options: Options | None = None,
    add_bar: Callable[[str], Progress] = lambda cloud: lambda *_: None,
    default_mirror: bool = True,
    before_rates: Callable[[Outcome], None] = lambda _: None,
) -> list[Outcome]:
    """Refresh `clouds`, or all enabled ones. One that fails keeps its prices and stops no other.

    Args:
        default_mirror: take what config.yaml's `defaults.mirror` has from there, unless `mirror`,
            `source` or some regions say otherwise.
        before_rates: is told how a cloud's machine prices went, before its rates are asked for.
    """
    named = list(dict.fromkeys(map(cloud_name, clouds)))
    run = _Refresh(
        home, source, older_than, options or Options(), bool(named), mirror, before_rates
    )
    if default_mirror and mirror is None and source == "auto" and not run.options.regions:
        run.use_default_mirror()
    wanted = run.choose(named)
    with ThreadPoolExecutor(len(wanted) or 1) as pool:
        try:
            return list(pool.map(lambda cloud: run.in_turn(cloud, add_bar), wanted))
        finally:
            run.stopping.set()  # after Ctrl-C, downloads end at their next report of progress


class _Refresh:
    """The settings of one call to `refresh`, shared by its threads."""

    def __init__(
        self,
        home: Home,
        source: Source,
        older_than: timedelta | None,
        options: Options,
        by_name: bool,
        mirror: str | None,
        before_rates: Callable[[Outcome], None],
    ) -> None:
        self.before_rates = before_rates
        self.home, self.source, self.older_than = home, source, older_than
        self.options, self.by_name = options, by_name
        self.mirror = None if mirror is None else Mirror(mirror)
        self.store = Store.at(home)
        self.config = load_config(home)
        self.providers = registry.providers()
        self.stopping = threading.Event()
        self.turns = threading.Semaphore(_AT_ONCE)
        self.in_default_mirror: list[str] | None = None

    def use_default_mirror(self) -> None:
        address = self.config.defaults.mirror_address(resolve_home(self.home))
        if address is None:
            return
        advice = "It is `defaults.mirror` in config.yaml; `refresh --no-mirror` asks the providers."
        try:
            self.mirror = Mirror(address)
            self.in_default_mirror = self.mirror.clouds()
        except OfferbookError as error:
            kind = InputError if isinstance(error, InputError) else UnavailableError
            raise kind(f"Cannot use the mirror: {str(error).rstrip('.')}. {advice}") from error
        if self.in_default_mirror is None:
            raise InputError(f"There is no mirror at that address. {advice}")

    def choose(self, named: list[str]) -> list[str]:
        """Those named, once checked, or else all that have a source and are enabled."""
        if self.options.regions and (len(named) != 1 or self.mirror or self.source == "skypilot"):
            raise InputError("--regions needs exactly one cloud, fetched from its provider.")
        for cloud in named:
            if cloud not in self.providers and not self._mirror_of(cloud):
                raise InputError(
                    f"There is no source of prices for {cloud!r}."
                    f"{did_you_mean(cloud, self.providers, 1)} "
                    "For a price list of your own, use `offerbook import`."
                )
        on_offer, disabled = self._with_a_source(), self.config.disabled_clouds
        return named or [cloud for cloud in on_offer if cloud not in disabled]

    def _with_a_source(self) -> list[str]:
        if self.in_default_mirror is not None:
            return self.in_default_mirror
        if self.mirror:
            listed = self.mirror.clouds()
            if listed is None:
                raise InputError("There is no mirror at that address. See `offerbook publish`.")
            return listed
        return [
            name
            for name, provider in self.providers.items()
            if provider.public_catalog == "as_needed" or self._is_worth_listing(provider)
        ]

    def _is_worth_listing(self, provider: registry.Provider) -> bool:
        """A plain refresh says nothing of a closed service that it cannot ask."""
        if not (provider.fetcher and facts_of(provider.name).needs_contract):
            return provider.fetcher
        if self.source == "skypilot" or not self._has_contract(provider.name):
            return False
        try:
            registry.load("fetcher", provider.name)(self.options, self.config).check_credentials()
        except OfferbookError:
            return False
        return True

    def _has_contract(self, cloud: str) -> bool:
        """A key alone is no sign of one: it may be left from when the service was open to all."""
        return self.config.mentions(cloud)

    def _mirror_of(self, cloud: str) -> Mirror | None:
        """A default mirror leaves what it lacks, such as one's own cluster, to the provider."""
        is_lacking = self.in_default_mirror is not None and cloud not in self.in_default_mirror
        return None if is_lacking else self.mirror

    def in_turn(self, cloud: str, add_bar: Callable[[str], Progress]) -> Outcome:
        """Refresh a cloud. Its turn ends as its rates begin, so they hold up no other's prices."""
        with ExitStack() as turn:
            turn.enter_context(self.turns)
            if self.stopping.is_set():
                raise CancelledError
            bar = add_bar(cloud)

            def progress(stage: str, done: int, total: int | None) -> None:
                if stage == RATES_STAGE:
                    turn.close()
                bar(stage, done, total)

            return self.guarded(cloud, progress)

    def guarded(self, cloud: str, bar: Progress) -> Outcome:
        """Refresh one cloud under its lock. Any failure becomes its outcome."""

        def progress(stage: str, done: int, total: int | None) -> None:
            if self.stopping.is_set():
                raise CancelledError
            bar(stage, done, total)

        try:
            (self.store.root / "locks").mkdir(parents=True, exist_ok=True)
            with FileLock(self.store.root / "locks" / f"{cloud}.refresh.lock", timeout=0):
                outcome = self._if_due(cloud, progress)
        except Timeout:
            outcome = Outcome(cloud, "skipped", "another process is refreshing it")
        except (OfferbookError, OSError) as error:
            outcome = Outcome(cloud, "failed", str(error))
        except Exception as error:  # a fault in one fetcher or plug-in must not stop the rest
            outcome = Outcome(
                cloud, "failed", f"a fault in its fetcher: {describe_bug(error, 300)}"
            )
        bar(outcome.status, 1, 1)
        return outcome

    def _if_due(self, cloud: str, progress: Progress) -> Outcome:
        held = self.store.current(cloud) if self.older_than is not None else None
        if held is None or self.older_than is None:
            return self._refresh(cloud, progress, self.options)
        dates = _refresh_dates(held, self.options.regions)
        due = [region for region, date in dates.items() if now() - date >= self.older_than]
        if not due:
            return Outcome(cloud, "unchanged", f"refreshed {age_text(min(dates.values()))} ago")
        # A dead region is retried alone. Once most are due, a whole refresh finds new ones too.
        options = self.options
        if all(due) and 2 * len(due) < len(dates):
            options = replace(options, regions=tuple(filter(None, due)))
        return self._refresh(cloud, progress, options)

    def _refresh(self, cloud: str, progress: Progress, options: Options) -> Outcome:
        if mirror := self._mirror_of(cloud):
            return self._from_mirror(mirror, cloud)
        provider = self.providers[cloud]
        is_closed = facts_of(cloud).needs_contract
        is_shut_out = is_closed and not self._has_contract(cloud)
        why_not = "it is closed to the public" if is_closed else "it has no price API"
        if provider.fetcher and self.source != "skypilot" and (self.by_name or not is_shut_out):
            fetcher: Fetcher = registry.load("fetcher", cloud)(options, self.config)
            try:
                fetcher.check_credentials()
            except CredentialsError as error:
                why_not = str(error)
            else:
                return self._from_provider(fetcher, progress)
        requested = self.source == "skypilot" or not provider.fetcher
        # To name a closed service is to ask for whatever prices it has.
        allowed = ("as_needed", "on_request") if requested or is_closed else ("as_needed",)
        if (
            self.source == "provider"
            or self.options.regions
            or provider.public_catalog not in allowed
        ):
            if self.source == "skypilot":
                why_not = "SkyPilot's catalog does not cover it"
            return self._left_alone(provider, why_not)
        progress("SkyPilot's catalog", 0, None)
        outcome = self._from_public_catalog(cloud)
        if not (requested or is_shut_out):
            outcome.notes.append(f"for first-hand prices: {why_not}")
        return outcome

    def _left_alone(self, provider: registry.Provider, reason: str) -> Outcome:
        detail = reason.rstrip(".") + "."
        if held := self.store.current_or_starter(provider.name):
            detail += f" It keeps its {_with_date('prices', held)}."
        if provider.public_catalog == "on_request":
            detail += f" For less exact prices: offerbook refresh {provider.name} --source skypilot"
        return Outcome(provider.name, "failed" if self.by_name else "skipped", detail)

    def _from_provider(self, fetcher: Fetcher, progress: Progress) -> Outcome:
        def before_rates(fetched: Fetched) -> None:
            self.before_rates(_fetched(fetched))

        return _fetched(run_fetcher(fetcher, self.home, progress, before_rates))

    def _from_public_catalog(self, cloud: str) -> Outcome:
        result = fill_from_public_catalog(cloud, self.home, self.options.force)
        if isinstance(result, Snapshot):
            detail = (
                f"its {_with_date('first-hand prices', result)} stay, as SkyPilot's are "
                "not known to be fresher"
            )
            return Outcome(cloud, "unchanged", detail)
        if result.published is None:
            return Outcome(cloud, "failed", str(result.error))
        return _published(result.published, result.notes)

    def _from_mirror(self, mirror: Mirror, cloud: str) -> Outcome:
        outcome = self._offers_from_mirror(mirror, cloud)
        self.before_rates(outcome)
        try:
            pulled = mirror.pull_rates(cloud, self.home)
        except Exception as error:  # the machine prices are good all the same
            note = failure_note(error)
            return replace(outcome, notes=[*outcome.notes, note], rate_notes=[note])
        if pulled is None:
            return outcome
        snapshot, is_current = pulled
        detail = f"{snapshot.rows:,} rates of {snapshot.observed_at:%Y-%m-%d} from the mirror"
        if not is_current:
            detail += " joined the history; yours are newer"
        if outcome.detail != _NOTHING_NEW:
            detail = f"{outcome.detail}; {detail}"
        return Outcome(cloud, "updated" if is_current else outcome.status, detail)

    def _offers_from_mirror(self, mirror: Mirror, cloud: str) -> Outcome:
        pulled = mirror.pull(cloud, self.home)
        if pulled is None:
            return Outcome(cloud, "unchanged", _NOTHING_NEW)
        snapshot, is_current = pulled
        detail = f"{snapshot.rows:,} {_with_date('offers', snapshot)} from the mirror"
        if not is_current:
            return Outcome(cloud, "unchanged", f"{detail} joined the history; yours are newer")
        return Outcome(cloud, "updated", detail)


def _with_date(noun: str, snapshot: Snapshot) -> str:
    """`offers of 2026-04-30`, or `undated offers`, whose date is only that of their import."""
    if snapshot.is_undated:
        return f"undated {noun}"
    return f"{noun} of {snapshot.observed_at:%Y-%m-%d}"


def _refresh_dates(held: Snapshot, regions: tuple[str, ...]) -> dict[str | None, datetime]:
    """When each of `regions`, or each region held, was last refreshed. None is the whole cloud.

    A region that failed, or was not asked for, is older than its snapshot.
    """
    if held.source == PUBLIC_CATALOG_SOURCE and not regions:
        return {None: held.published_at}  # the file keeps its own old date however often fetched
    dates, never = oldest_by_region(held), datetime.min.replace(tzinfo=UTC)
    if regions:
        return {region: dates.get(region, never) for region in regions}
    return dates or {None: never}


def _fetched(fetched: Fetched) -> Outcome:
    outcome = _published(fetched.published, fetched.remarks())
    outcome.detail, outcome.rate_notes = fetched.summary(), fetched.rate_notes
    outcome.failed_regions |= fetched.failed_regions
    if outcome.status == "unchanged" and fetched.rates and fetched.rates.is_current:
        outcome.status = "updated"
    if fetched.is_partial:
        outcome.status = "partial"
    return outcome


def _published(published: Published, notes: list[str]) -> Outcome:
    status: Status = "updated" if published.is_current else "unchanged"
    if published.held_regions:
        status = "partial"
    cloud = published.snapshot.cloud
    advice = f"If the change is real, run `offerbook refresh {cloud} --force`"
    held = {region: f"{why}. {advice}" for region, why in published.held_regions.items()}
    return Outcome(cloud, status, published.summary(), notes, failed_regions=held)
