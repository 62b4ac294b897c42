"""Publishing a cloud's offers: tidy them, check them against the last ones, store them."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, partial
from operator import itemgetter

from catalog import hardware
from catalog.errors import InputError, PublishRefusedError
from catalog.facts import places, registry
from catalog.facts.network import Network, network_of
from catalog.facts.providers import facts_of
from catalog.gc_pause import collector_paused
from catalog.paths import Home, resolve_home
from catalog.schema import (
    COLUMNS,
    KEY_COLUMNS,
    MARKETS,
    NETWORK_COLUMNS,
    Offer,
    OfferKey,
    cloud_name,
    replacer,
)
from catalog.store.baselines import comparable_rows, find_baseline
from catalog.store.checks import judge
from catalog.store.layout import STARTER, UNDATED_COVERAGE, Snapshot, Store
from catalog.store.parquet import read_offers, write_offers
from catalog.store.writer import writing
from catalog.times import iso, now, parse_time

logger = logging.getLogger("offerbook.catalog.publish")

_CLOCK_SKEW = timedelta(minutes=10)
_tidied = replacer(
    "cloud", "country", "continent", "price", "source", "observed_at", "undated", *NETWORK_COLUMNS
)
_key = itemgetter(*map(COLUMNS.index, KEY_COLUMNS))  # `Offer.key`, without a Python call
_network_key = itemgetter(*map(COLUMNS.index, ("instance_type", "vcpus", *NETWORK_COLUMNS)))


@dataclass(frozen=True)
class Published:
    """What a publish stored, and what the user should know about it."""

    snapshot: Snapshot
    is_current: bool  # false if newer prices were already there, so it only joined the history
    unpriced: int
    carried_over: int
    duplicates: int
    unknown_accelerators: list[str]
    overridden_checks: list[str]
    held_regions: dict[str, str] = field(default_factory=dict)  # failed the checks, and why
    hidden_starter: Snapshot | None = None  # newer shipped prices, which only ever fill a gap
    behind_undated: bool = False  # not current, because of an undated import of other prices
    listed_at: datetime | None = None  # of the oldest price, if they are older than the snapshot

    def summary(self) -> str:
        snapshot = self.snapshot
        text = f"{snapshot.rows:,} offers from {snapshot.source}"
        if snapshot.is_undated:
            text += ", undated"
        elif self.listed_at:
            text += f", with prices from as far back as {self.listed_at:%Y-%m-%d}"
        else:
            text += f", observed {snapshot.observed_at:%Y-%m-%d}"
        if self.unpriced:
            text += f"; {self.unpriced:,} without a price"
        if self.carried_over:
            text += f"; {self.carried_over:,} kept from before, with their dates"
        return text if self.is_current else f"{text}; added to history, as newer prices are held"

    def notes(self) -> list[str]:
        notes = [f"published by force although {reason}" for reason in self.overridden_checks]
        notes += (
            f"{region} keeps its old rows: {why}. If the change is real, repeat with --force"
            for region, why in self.held_regions.items()
        )
        if self.hidden_starter:
            notes.append(
                "these prices serve in place of the starter's newer ones, of "
                f"{self.hidden_starter.observed_at:%Y-%m-%d}; for today's, run "
                f"`offerbook refresh {self.snapshot.cloud}`"
            )
        if self.behind_undated:
            notes.append(
                "the undated prices that you hold differ from these, and count from the time of "
                "their import. To replace them, import this file with no date, then with its date"
            )
        if self.duplicates:
            notes.append(f"{self.duplicates:,} duplicate offers settled by the lowest known price")
        if self.unknown_accelerators:
            names = ", ".join(self.unknown_accelerators)
            notes.append(f"not in the accelerator table, so kept under their own names: {names}")
        return notes


@collector_paused()
def publish(
    cloud: str,
    offers: Iterable[Offer],
    *,
    source: str,
    observed_at: datetime | str | None = None,
    home: Home = None,
    regions: Collection[str] | None = None,
    failed_regions: Collection[str] = (),
    coverage: str = "",
    marketplace: bool = False,
    own_cluster: bool = False,
    force: bool = False,
    undated: bool = False,
    listed_at: datetime | None = None,
) -> Published:
    """Store `offers` as the cloud's prices at `observed_at`.

    Rows outside `regions` or inside `failed_regions` are kept from the previous snapshot,
    or from the starter if there is none. So are those of a region that fails the checks alone.
    With `undated`, nobody knows when the prices were seen, and each offer that has no date of
    its own is marked so. With `listed_at`, the prices may be that old, so unless `force` is set
    they do not replace another source's that are known to be newer.

    Raises:
        PublishRefusedError: the publish checks failed and `force` is false.
        StoreError: the store cannot be written. The old prices stay.
    """
    cloud = cloud_name(cloud)
    moment = observation_time(observed_at)
    store = Store.at(home)
    if listed_at and not force and _holds_newer(store.current(cloud), source, listed_at):
        moment = min(moment, listed_at)

    def refreshed(offer: Offer) -> bool:
        return offer.region not in failed_regions and (not regions or offer.region in regions)

    wanted = filter(refreshed, offers) if regions or failed_regions else offers
    tidied = list(_tidy(wanted, cloud, source, moment, undated))
    fresh = settle_duplicates(tidied)
    if undated and any(offer.undated for offer in fresh):
        coverage = f"{coverage} {UNDATED_COVERAGE}".strip()
    duplicates = len(tidied) - len(fresh)
    keep_days = _keep_days(home)
    with writing(store, cloud) as writer:
        # The user's own nodes and rates change as they please.
        history = [] if own_cluster else store.history(cloud)
        baseline = find_baseline(history, source, coverage, moment)
        old = list(filter(refreshed, comparable_rows(history, baseline))) if baseline else []
        is_later = baseline is not None and baseline.observed_at > moment
        is_marketplace = marketplace or facts_of(cloud).is_marketplace
        reasons, held = judge(
            fresh, old, marketplace=is_marketplace, old_is_later=is_later, force=force
        )
        logger.debug(
            "%s: checked %d offers from %s against %d of snapshot %s: reasons %s, held regions %s",
            cloud,
            len(fresh),
            source,
            len(old),
            baseline and baseline.id,
            reasons,
            held,
        )
        if reasons and not force:
            raise PublishRefusedError(cloud, reasons)
        fresh = [offer for offer in fresh if offer.region not in held]
        previous = _served(store, cloud, moment) if regions or failed_regions or held else []
        kept = [offer for offer in previous if not refreshed(offer) or offer.region in held]
        snapshot, is_current = writer.add(
            partial(write_offers, fresh + kept),
            source=source,
            observed_at=moment,
            rows=len(fresh) + len(kept),
            coverage=coverage,
            replaces_current=not undated and _gives_a_date(history, fresh + kept, source, moment),
        )
        role = "the current snapshot" if is_current else "history"
        logger.info("%s: stored %d offers as %s, in %s", cloud, snapshot.rows, role, snapshot.path)
        if keep_days is not None and is_current:
            for expired in writer.expire(timedelta(days=keep_days)):
                logger.info("%s: removed snapshot %s under history.keep_days", cloud, expired.id)
    names = {offer.accelerator for offer in fresh if offer.accelerator}
    starter = STARTER.pointed_at(cloud)
    return Published(
        snapshot,
        is_current,
        unpriced=sum(offer.price is None for offer in fresh),
        carried_over=len(kept),
        duplicates=duplicates,
        unknown_accelerators=sorted(name for name in names if not hardware.facts(name)),
        overridden_checks=reasons,
        held_regions=held,
        hidden_starter=starter if is_current and starter and starter.observed_at > moment else None,
        behind_undated=not is_current and bool(history) and history[-1].is_undated,
        listed_at=listed_at,
    )


def observation_time(observed_at: datetime | str | None) -> datetime:
    """Return a snapshot's time, by default now. Raises InputError if it is in the future."""
    moment = parse_time(observed_at or now()).replace(microsecond=0)
    if moment > now() + _CLOCK_SKEW:
        raise InputError(
            f"The observation time {iso(moment)} is in the future, and would hide every "
            "refresh until then. Give the time when the prices were seen."
        )
    return moment


def _keep_days(home: Home) -> float | None:
    if not (resolve_home(home) / "config.yaml").exists():
        return None
    from catalog.config import load_config  # slow to import

    return load_config(home).history.keep_days


def _holds_newer(held: Snapshot | None, source: str, listed_at: datetime) -> bool:
    if held is None or held.source == source or held.is_undated:
        return False
    return held.observed_at > listed_at


def _gives_a_date(
    history: list[Snapshot], offers: list[Offer], source: str, moment: datetime
) -> bool:
    """Return whether these are the current, undated prices again, now with their real date.

    That date is earlier than the undated import's, so they would otherwise only join the history.
    """
    if not history:
        return False
    current = history[-1]
    if not current.is_undated or current.source != source or current.rows != len(offers):
        return False
    if any(snapshot.observed_at > moment and not snapshot.is_undated for snapshot in history):
        return False
    if not current.is_intact():
        return False
    held_prices = {offer.key: offer.price for offer in read_offers(current)}
    return held_prices == {offer.key: offer.price for offer in offers}


def known_price(price: float | None) -> float | None:
    """Return the price, or None for 0: sources write that for a price that they lack."""
    if price is None or not math.isfinite(price):
        return None
    rounded = round(price, 9)  # sums of unit prices end in binary noise
    return rounded if rounded > 0 else None


def settle_duplicates(offers: Iterable[Offer]) -> list[Offer]:
    """Keep one offer for each key: the one with the lowest known price.

    The more expensive twin is nearly always the same machine with a licence.
    """
    best: dict[OfferKey, Offer] = {}
    for offer in offers:
        rival = best.setdefault(_key(offer), offer)
        if rival is not offer:
            best[offer.key] = min(rival, offer, key=_by_price)
    return list(best.values())


def _by_price(offer: Offer) -> tuple[float, str]:
    # The text settles a tie, so that the order of the rows cannot change the result.
    return offer.price or math.inf, repr(offer)


def _tidy(
    offers: Iterable[Offer], cloud: str, source: str, moment: datetime, undated: bool
) -> Iterator[Offer]:
    """Fill in the columns that publishing owns, and those that the fact tables know."""
    # Places, machines and prices repeat from row to row, so each is worked out once.
    networks: dict[object, Network] = {}
    price_of = cache(known_price)

    @cache
    def located(country: str | None, region: str | None) -> tuple[str | None, str | None]:
        country = country or places.country_of(cloud, region)
        return country, places.continent_of(country)

    for offer in offers:
        if offer.market not in MARKETS or not offer.instance_type:
            raise InputError(f"An offer needs an instance type and a known market: {offer}")
        country, continent = located(offer.country, offer.region)
        machine = _network_key(offer)
        if machine not in networks:
            networks[machine] = network_of(cloud, offer)
        observed_at = min(offer.observed_at, moment) if offer.observed_at else moment
        is_undated = undated and (offer.observed_at is None or offer.undated)
        fabric, gbps, burstable = networks[machine]
        price = price_of(offer.price)
        yield _tidied(
            offer,
            cloud,
            country,
            continent,
            price,
            source,
            observed_at,
            is_undated,
            fabric,
            gbps,
            burstable,
        )


def _served(store: Store, cloud: str, moment: datetime) -> list[Offer]:
    """Return the offers that served until now. The starter's are marked, so no check uses them."""
    snapshot = store.current_or_starter(cloud, as_of=moment)
    if snapshot is None or (snapshot.is_starter and registry.is_plugin(cloud)):
        return []
    rows = read_offers(snapshot)
    if snapshot.is_starter:
        return [offer._replace(source=f"{offer.source} (starter)") for offer in rows]
    return rows
