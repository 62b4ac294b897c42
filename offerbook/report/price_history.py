"""What the explorer's history chart draws: the points of `offerbook history`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from catalog import Catalog, Filters
from catalog.query.scans import scan
from catalog.query.search import TIE_BREAK
from catalog.query.sql_text import all_of
from catalog.store.layout import Snapshot
from catalog.times import parse_time

MAX_SNAPSHOTS = 60  # for one cloud: about as many as the chart can tell apart


class _Series(NamedTuple):
    accelerator: str
    device_count: float | None  # None for machines of any count
    market: str


class _Point(NamedTuple):
    """The cheapest offer of a series in one snapshot. assets/history.js reads it by position."""

    seen: datetime  # the row's own date, which a partial refresh leaves behind its snapshot's
    price_per_device: float | None
    undated: bool


def device_history(catalog: Catalog, filters: Filters, clouds: Collection[str]) -> dict[str, Any]:
    """Return, for each cloud, a series of points for each accelerator, count and market."""
    # These choose among today's offers. In the past they would hide that a price has fallen.
    at_any_price = replace(filters, max_age=None, max_price=None, max_price_per_device=None)
    where = all_of(condition.sql for condition in at_any_price.conditions())
    history = {}
    for cloud in sorted(clouds):
        held = catalog.snapshot_history(cloud)
        drawn = [snapshot for snapshot in _evenly_picked(held) if snapshot.check()]
        series = [
            name._asdict() | {"points": list(_line(cheapest, drawn))}
            for name, cheapest in _cheapest(catalog, drawn, where).items()
        ]
        history[cloud] = {"held": len(held), "drawn": len(drawn), "series": series}
    return history


def _cheapest(
    catalog: Catalog, snapshots: Sequence[Snapshot], where: str
) -> dict[_Series, dict[int, _Point]]:
    """Return each series' points, by the position of their snapshot."""
    cheapest_first = f"price / accelerator_count, price, {TIE_BREAK}"
    rows = catalog.engine.rows(f"""
        SELECT accelerator, accelerator_count, market, snapshot,
            observed_at, price / accelerator_count, undated
        FROM ({scan(snapshots, with_snapshot=True, accelerated=True)}) WHERE {where}
        QUALIFY row_number() OVER (
            PARTITION BY snapshot, accelerator, accelerator_count, market
            ORDER BY {cheapest_first}) = 1
        ORDER BY accelerator, market, snapshot, {cheapest_first}""")
    found: dict[_Series, dict[int, _Point]] = defaultdict(dict)
    for accelerator, count, market, position, observed_at, price, undated in rows:
        seen = parse_time(observed_at or snapshots[position].observed_at)
        point = _Point(seen, price, bool(undated))
        for series_count in (count, None):
            found[_Series(accelerator, series_count, market)].setdefault(position, point)
    return found


def _line(cheapest: Mapping[int, _Point], snapshots: Sequence[Snapshot]) -> Iterator[_Point | None]:
    """Yield the points in order, and None for a snapshot that has no such offer."""
    previous = None
    for position, snapshot in enumerate(snapshots):
        point = cheapest.get(position)
        if point is None:
            yield None
            continue
        is_carried_over = point == previous and point.seen != snapshot.observed_at
        if not is_carried_over:
            yield point
        previous = point


def _evenly_picked(snapshots: list[Snapshot]) -> list[Snapshot]:
    """Return at most MAX_SNAPSHOTS, among them the first and the last."""
    if len(snapshots) <= MAX_SNAPSHOTS:
        return snapshots
    step = (len(snapshots) - 1) / (MAX_SNAPSHOTS - 1)
    return [snapshots[round(number * step)] for number in range(MAX_SNAPSHOTS)]
