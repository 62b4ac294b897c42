"""The lowest price in each snapshot: from the history's index, or else from its file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from catalog import hardware
from catalog.errors import StoreError
from catalog.query.engine import Engine
from catalog.query.filters import Filters
from catalog.query.history import PricePoint, percent
from catalog.query.request_syntax import AcceleratorRequest
from catalog.query.scans import in_batches, scan, stored_scan
from catalog.query.search import TIE_BREAK
from catalog.query.sql_text import all_of, file_list
from catalog.schema import COLUMNS, Offer
from catalog.store.history_index import CloudHistory
from catalog.store.layout import Snapshot

# The index can answer these, as they read only the cloud and its KIND_COLUMNS. The first ones keep
# or drop all the kinds of one accelerator together.
_BROAD_FILTERS = ("accelerator", "vendor", "market", "cloud", "exclude_cloud")
_KIND_FILTERS = (
    "count",
    "min_accelerator_memory",
    "min_total_accelerator_memory",
    "min_compute_capability",
)


class Series(NamedTuple):
    """What a history follows."""

    columns: tuple[str, ...]  # each value of these has a line of points
    measure: str  # SQL for what is compared


BY_MACHINE = Series(
    ("cloud", "instance_type", "accelerator", "accelerator_count", "market"), "price"
)
BY_DEVICE = Series(("cloud", "market"), "price / accelerator_count")


class _Lowest(NamedTuple):
    position: int  # of its snapshot
    measure: float | None
    offer: Offer


class PointFinder:
    """Follows one question through the history, and reads no file that fails `check`."""

    def __init__(
        self, engine: Engine, filters: Filters, series: Series, check: Callable[[Snapshot], bool]
    ) -> None:
        self.engine, self.series, self.check = engine, series, check
        self.where = all_of(condition.sql for condition in filters.conditions())
        network_filters = (filters.fabric, filters.min_network_gbps, filters.burstable)
        self.reads_network = any(value not in (None, [], ()) for value in network_filters)
        self.can_use_index = _can_use_index(filters)
        self.takes_any_kind = _takes_any_kind(filters)

    def points(
        self, snapshots: Sequence[Snapshot], histories: Mapping[str, CloudHistory]
    ) -> list[PricePoint]:
        """Return the points, line by line. Each cloud's snapshots come oldest first."""
        found: list[_Lowest] = []
        unread = list(range(len(snapshots)))
        if self.can_use_index:
            with suppress(StoreError):  # a publish has replaced a part since it was listed
                found, unread = self._from_index(snapshots, histories)
        intact = [position for position in unread if self.check(snapshots[position])]
        for positions in in_batches(intact):
            found += self._from_files(snapshots, positions)
        return [point for line in self._lines(found) for point in _points_of(line, snapshots)]

    def _from_index(
        self, snapshots: Sequence[Snapshot], histories: Mapping[str, CloudHistory]
    ) -> tuple[list[_Lowest], list[int]]:
        """Return what the index has, and the positions of the snapshots that it lacks."""
        positions: dict[Path, dict[int, int]] = {}  # by part, then by entry
        unread, older = [], set()
        for position, snapshot in enumerate(snapshots):
            if indexed := histories[snapshot.cloud].indexed(snapshot):
                positions.setdefault(indexed.rows_path, {})[indexed.entry.number] = position
                if indexed.entry.predates_network:
                    older.add(position)
            else:
                unread.append(position)
        if not positions:
            return [], unread
        rows = f"""
            SELECT *, file_index::INT AS part
            FROM read_parquet({file_list(positions)}, hive_partitioning = false)"""
        # The commonest question was settled when the index was written.
        is_lowest = "AND is_lowest" if self.takes_any_kind else self._is_lowest("part, entry")
        by_part = list(positions.values())
        found = []
        for *row, measure, part, entry in self._select(rows, "part, entry", is_lowest):
            if (position := by_part[part].get(entry, -1)) >= 0:
                found.append(_Lowest(position, measure, self._offer(row, position in older)))
        return found, unread

    def _from_files(self, snapshots: Sequence[Snapshot], positions: Sequence[int]) -> list[_Lowest]:
        batch = [snapshots[position] for position in positions]
        if self.reads_network:
            rows = scan(batch, with_snapshot=True, fetch=self.engine.rows)
        else:
            rows = stored_scan(batch, with_snapshot=True)
        return [
            _Lowest(positions[place], measure, self._offer(row, batch[place].predates_network))
            for *row, measure, place in self._select(rows, "snapshot", self._is_lowest("snapshot"))
        ]

    def _select(self, rows: str, snapshot_columns: str, clause: str) -> list[tuple[Any, ...]]:
        """Return the matching offers, each followed by its measure and `snapshot_columns`."""
        return self.engine.rows(f"""
            SELECT {", ".join(COLUMNS)}, {self.series.measure}, {snapshot_columns}
            FROM ({rows}) WHERE {self.where} {clause}""")

    def _is_lowest(self, snapshot_columns: str) -> str:
        """Return the clause that keeps each line's lowest offer in each snapshot."""
        return f"""QUALIFY row_number() OVER (
            PARTITION BY {snapshot_columns}, {", ".join(self.series.columns)}
            ORDER BY {self.series.measure}, price, {TIE_BREAK}) = 1"""

    def _offer(self, row: Sequence[Any], predates_network: bool) -> Offer:
        offer = self.engine.offer(row)
        if not predates_network or self.reads_network:  # then the query has filled them in
            return offer
        # Imported here because reading the facts is slow, and most queries never need them.
        from catalog.facts.network import with_network

        return with_network(offer)

    def _lines(self, found: list[_Lowest]) -> Iterator[list[_Lowest]]:
        """Yield the lines in the order of their columns, with unknown values last."""
        lines: dict[tuple[Any, ...], list[_Lowest]] = {}
        line_of = attrgetter(*self.series.columns)
        for lowest in found:
            lines.setdefault(line_of(lowest.offer), []).append(lowest)
        for key in sorted(lines, key=lambda key: [(value is None, value) for value in key]):
            yield sorted(lines[key])


def _has_only(filters: Filters, names: Sequence[str]) -> bool:
    cleared: dict[str, Any] = dict.fromkeys(names)
    return not replace(filters, **cleared).conditions()


def _can_use_index(filters: Filters) -> bool:
    devices = [request.name for request in filters.requests]
    # The index has only the offers that name an accelerator.
    return bool(devices) and all(devices) and _has_only(filters, _BROAD_FILTERS + _KIND_FILTERS)


def _takes_any_kind(filters: Filters) -> bool:
    """Return whether the question is about one accelerator, of any variant and count."""
    requests = filters.requests
    is_bare_name = len(requests) == 1 and requests[0] == AcceleratorRequest(requests[0].name)
    # An unlisted name matches in any case, and the index marks each spelling's lowest offer.
    is_listed = is_bare_name and hardware.facts(requests[0].name) is not None
    return is_listed and _has_only(filters, _BROAD_FILTERS)


def _points_of(line: list[_Lowest], snapshots: Sequence[Snapshot]) -> Iterator[PricePoint]:
    """Yield a line's points, less those that a partial refresh only carried over."""
    last_measure = last_date = None
    for position, measure, offer in line:
        snapshot = snapshots[position]
        is_carried_over = offer.observed_at == last_date != snapshot.observed_at
        if not (is_carried_over and measure == last_measure):
            yield PricePoint(offer, percent(last_measure, measure), snapshot.id)
        last_measure, last_date = measure, offer.observed_at
