"""Prices over time: one machine's or accelerator's history, and what changed between two dates."""

import math
from collections.abc import Iterable, Iterator
from datetime import date
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Unpack

from catalog import hardware
from catalog.errors import InputError, did_you_mean
from catalog.gc_pause import collector_paused
from catalog.query.base import BaseCatalog
from catalog.query.engine import Engine
from catalog.query.filters import FilterArguments, Filters, Names, make_filters, names
from catalog.query.request_syntax import number, parse_accelerator
from catalog.query.scans import in_batches, scan, stored_scan
from catalog.query.search import TIE_BREAK, check_names, checked_clouds
from catalog.query.sql_text import all_of
from catalog.schema import Offer, OfferKey
from catalog.store.layout import Snapshot
from catalog.times import parse_time

if TYPE_CHECKING:
    from catalog.store.history_index import CloudHistory

CHANGES = ("cheaper", "dearer", "new", "gone", "priced", "unpriced")
NONE_SO_OLD = "No snapshot is as old as --as-of. Without it, `offerbook history` lists them."
_MACHINE = "cloud, instance_type, accelerator, accelerator_count, market"


class PricePoint(NamedTuple):
    """The cheapest matching offer in one snapshot."""

    offer: Offer
    change_percent: float | None  # since the point before; by the device for an accelerator
    snapshot: str


class Change(NamedTuple):
    """What became of one machine's lowest price in one region."""

    change: str
    offer: Offer
    old_price: float | None
    new_price: float | None
    change_percent: float | None


def percent(old: float | None, new: float | None) -> float | None:
    return round((new / old - 1) * 100, 4) if old and new else None


def _where(filters: Filters) -> str:
    return all_of(condition.sql for condition in filters.conditions())


class History(BaseCatalog):
    def snapshot_history(self, clouds: Names = None) -> list[Snapshot]:
        """Return every snapshot up to `as_of`, by cloud and then oldest first."""
        return self._held(clouds)[0]

    def _held(self, clouds: Names) -> tuple[list[Snapshot], dict[str, "CloudHistory"]]:
        """Return what `snapshot_history` does, and what the index has of each cloud."""
        from catalog.store.history_index import CloudHistory  # other queries can do without

        engine = self.engine
        snapshots, histories = [], {}
        for cloud in checked_clouds(engine, names(clouds)) or engine.snapshots:
            history = histories[cloud] = CloudHistory(self.store, cloud)
            snapshots += self.store.history_or_starter(cloud, self.as_of, history.snapshots)
        return snapshots, histories

    @collector_paused()
    def price_history(self, name: str, **filters: Unpack[FilterArguments]) -> list[PricePoint]:
        """Return each snapshot's lowest price for an instance type, or for one such accelerator."""
        from catalog.query.price_points import BY_DEVICE, BY_MACHINE, PointFinder

        engine = self.engine
        by_type = make_filters(None, {**filters, "instance_type": name})
        held, histories = self._held(by_type.cloud)
        check = cache(Snapshot.check)  # so that each file is checked, and warned of, once
        snapshots = [one for one in held if histories[one.cloud].is_unchanged(one) or check(one)]
        if not _names_a_device(name):
            finder = PointFinder(engine, by_type, BY_MACHINE, check)
            if points := finder.points(snapshots, histories):
                return points
            if ":" not in name and not _is_offered(engine, name):
                if self.as_of and not held and "*" not in name:
                    raise InputError(NONE_SO_OLD)
                _check_type_exists(engine, filter(check, snapshots), name)
                return []
        by_device = make_filters(name, filters)
        check_names(engine, by_device.requests)
        return PointFinder(engine, by_device, BY_DEVICE, check).points(snapshots, histories)

    def diff(
        self,
        accelerator: Names = None,
        *,
        since: str | date | None = None,
        min_change_percent: float = 0,
        **filters: Unpack[FilterArguments],
    ) -> list[Change]:
        """Return what changed since a date; by default, since each cloud's previous snapshot.

        A cloud that has nothing to compare with is left out. Largest changes come first.
        """
        engine = self.engine
        wanted = make_filters(accelerator, filters)
        check_names(engine, wanted.requests)
        least = number(min_change_percent, "The least change")
        changes = []
        for old, new in self.compared_snapshots(since, wanted.cloud):
            for change in _changes(_lowest(engine, old, wanted), _lowest(engine, new, wanted)):
                if change.change_percent is None or abs(change.change_percent) >= least:
                    changes.append(change)
        return sorted(changes, key=_by_kind_then_size)

    def compared_snapshots(
        self, since: str | date | None = None, clouds: Names = None
    ) -> list[tuple[Snapshot, Snapshot]]:
        """Return the old and new snapshot of each cloud that `diff` compares."""
        start = None if since is None else parse_time(since, end_of_day=True)
        if start and self.as_of and start > self.as_of:
            raise InputError("The first date is after the second. Swap them.")
        pairs = []
        held = self.snapshot_history(clouds)
        for cloud, new in self.engine.snapshots.items():
            own = [snapshot for snapshot in reversed(held) if snapshot.cloud == cloud]
            if start:
                earlier = [snapshot for snapshot in own if snapshot.observed_at <= start]
            else:
                earlier = [snapshot for snapshot in own if snapshot.order < new.order]
            if old := next(filter(Snapshot.check, earlier), None):
                pairs.append((old, new))
        return pairs


def _by_kind_then_size(change: Change) -> tuple[int, float]:
    return CHANGES.index(change.change), -abs(change.change_percent or 0)


def _names_a_device(name: str) -> bool:
    try:
        request = parse_accelerator(name)
    except InputError:
        return False
    return request.name is None or hardware.facts(request.name) is not None


def _is_offered(engine: Engine, name: str) -> bool:
    rows = engine.rows(f"SELECT DISTINCT lower(accelerator) FROM {engine.source(accelerated=True)}")
    return (name.lower(),) in rows


def _check_type_exists(engine: Engine, snapshots: Iterable[Snapshot], name: str) -> None:
    """Raise InputError unless `name` is a pattern, or an instance type in some snapshot."""
    if "*" in name:
        return
    types: set[str] = set()
    for batch in in_batches(list(snapshots)):
        rows = engine.rows(f"SELECT DISTINCT instance_type FROM ({stored_scan(batch)})")
        types.update(instance_type for (instance_type,) in rows)
        if name.lower() in map(str.lower, types):
            return
    devices = (device.name for device in hardware.accelerator_table().values())
    hint = did_you_mean(name, [*types, *devices])
    raise InputError(f"No snapshot has an instance type or accelerator {name!r}.{hint}")


def _lowest(engine: Engine, snapshot: Snapshot, filters: Filters) -> dict[OfferKey, Offer]:
    """Return each machine's cheapest offer in each region."""
    # Zones are merged, since one source names them and the next may not.
    offers = engine.offers(
        f"({scan([snapshot])})",
        f"WHERE {_where(filters)} QUALIFY row_number() OVER ("
        f"PARTITION BY {_MACHINE}, region, offer_id ORDER BY price, zone) = 1 ORDER BY {TIE_BREAK}",
    )
    return {offer._replace(zone=None).key: offer for offer in offers}


def _changes(old: dict[OfferKey, Offer], new: dict[OfferKey, Offer]) -> Iterator[Change]:
    for key, offer in (old | new).items():
        before = old[key].price if key in old else None
        after = new[key].price if key in new else None
        if key not in old or key not in new:
            kind = "new" if key in new else "gone"
        elif math.isclose(before or 0, after or 0, rel_tol=1e-9):
            continue
        elif before and after:
            kind = "cheaper" if after < before else "dearer"
        else:
            kind = "priced" if after else "unpriced"
        yield Change(kind, offer, before, after, percent(before, after))
