"""Bringing the history's index up to date, after a publish and under its lock."""

import hashlib
import json
import logging
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import duckdb

from catalog.errors import OfferbookError
from catalog.files import move_over
from catalog.query.connections import Connection, connect
from catalog.query.scans import SNAPSHOTS_AT_ONCE, stored_scan
from catalog.query.search import TIE_BREAK
from catalog.query.sql_text import all_of, file_list, literal
from catalog.store.history_index import (
    INDEX_VERSION,
    KIND_COLUMNS,
    CloudHistory,
    Entry,
    Part,
    file_stamp,
    index_dir,
)
from catalog.store.layout import Snapshot, Store, checksum

logger = logging.getLogger("offerbook.catalog.history")

FEWEST_SNAPSHOTS = 8  # a shorter history is read as quickly without an index
SNAPSHOTS_PER_PART = 512  # a publish rewrites one part, so this bounds its work
CATCH_UP_SECONDS = 15  # for snapshots that no part has yet; the next publish goes on
_ROWS_PER_GROUP = 8192  # small, so that a query skips most other accelerators


def update_index(store: Store, cloud: str) -> None:
    """Add new snapshots and drop those that are gone. A failure only leaves `history` slower."""
    try:
        _Indexer(store, cloud).update()
    except (OSError, OfferbookError, duckdb.Error) as error:
        logger.info("%s: the history's index was not updated: %s", cloud, error)


class _Indexer:
    def __init__(self, store: Store, cloud: str) -> None:
        self.history = CloudHistory(store, cloud)
        self.folder = index_dir(store, cloud)
        self.scratch = store.staging_dir(cloud) / "index"
        self.deadline = time.monotonic() + CATCH_UP_SECONDS

    def update(self) -> None:
        parts: list[Part] = []
        if len(self.history.snapshots) >= FEWEST_SNAPSHOTS:
            self.folder.mkdir(parents=True, exist_ok=True)
            parts, lacking = self._parts_still_true()
            while lacking and not self._is_late():
                roomy = next((p for p in parts if len(p.entries) < SNAPSHOTS_PER_PART), None)
                parts = [part for part in parts if part is not roomy]
                parts += filter(None, [self._filled(roomy, lacking)])
        wanted = {path for part in parts for path in (part.entries_path, part.rows_path)}
        for path in {*self.folder.glob("*.json"), *self.folder.glob("*.parquet")} - wanted:
            path.unlink()

    def _is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def _parts_still_true(self) -> tuple[list[Part], list[Snapshot]]:
        """Return the parts, less what is gone or damaged, and the snapshots that they lack."""
        kept: dict[Path, list[Entry]] = {}
        lacking = []
        for snapshot in self.history.snapshots:
            found = self.history.indexed(snapshot)
            if found is None:
                lacking.append(snapshot)
            elif self.history.is_unchanged(snapshot):
                kept.setdefault(found.rows_path, []).append(found.entry)
            elif entry := _checked_entry(snapshot, found.entry.number):  # as in a copied home
                kept.setdefault(found.rows_path, []).append(entry)
        held = {part.rows_path: part for part in self.history.parts}
        parts = []
        for rows_path, entries in kept.items():
            entries.sort()
            is_same = entries == held[rows_path].entries
            parts.append(held[rows_path] if is_same else self._write_entries(rows_path, entries))
        return parts, lacking

    def _filled(self, part: Part | None, lacking: list[Snapshot]) -> Part | None:
        """Move snapshots from `lacking` to a part, or a new one, while there is room and time."""
        entries = list(part.entries) if part else []
        numbers = count(entries[-1].number + 1 if entries else 0)
        with connect(one_thread=True) as connection:
            connection.execute(f"CREATE TABLE cheapest AS {_cheapest([], [])}")
            if part:
                connection.execute(f"""
                    INSERT INTO cheapest
                    FROM read_parquet({file_list([part.rows_path])}, hive_partitioning = false)
                    WHERE entry IN {[entry.number for entry in entries]}""")
            while lacking and len(entries) < SNAPSHOTS_PER_PART and not self._is_late():
                size = min(SNAPSHOTS_AT_ONCE, SNAPSHOTS_PER_PART - len(entries))
                checked = {one: _checked_entry(one, next(numbers)) for one in lacking[:size]}
                del lacking[:size]
                intact = {snapshot: entry for snapshot, entry in checked.items() if entry}
                query = _cheapest(list(intact), [entry.number for entry in intact.values()])
                connection.execute(f"INSERT INTO cheapest {query}")
                entries += intact.values()
            if not entries:
                return None
            return self._write_entries(self._write_rows(connection, entries[-1].id), entries)

    def _write_rows(self, connection: Connection, last_id: str) -> Path:
        # The id gives each part a file of its own, even where two have the same rows, or none.
        connection.execute(f"""
            COPY (FROM cheapest ORDER BY is_lowest, accelerator, market, entry)
            TO {literal(str(self.scratch))}
            (FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {_ROWS_PER_GROUP},
                KV_METADATA {{last_snapshot: {literal(last_id)}}})""")
        return self._move_into_place(f"{checksum(self.scratch)}.parquet")

    def _write_entries(self, rows_path: Path, entries: list[Entry]) -> Part:
        part = {"version": INDEX_VERSION, "rows": rows_path.stem, "entries": entries}
        data = json.dumps(part, separators=(",", ":")).encode()
        self.scratch.write_bytes(data)
        path = self._move_into_place(f"{hashlib.sha256(data).hexdigest()}.json")
        return Part(path, rows_path, entries)

    def _move_into_place(self, name: str) -> Path:
        # Not synced: a file that a crash cuts short no longer has the checksum in its name.
        move_over(self.scratch, self.folder / name)
        return self.folder / name


def _checked_entry(snapshot: Snapshot, number: int) -> Entry | None:
    """Return a snapshot's entry, if it is intact."""
    # Stamped before it is checked, so that a change in between is seen later.
    stamp = file_stamp(str(snapshot.path.parent), snapshot.path.name)
    if not stamp or not snapshot.is_intact():
        return None
    return Entry(
        number=number,
        id=snapshot.id,
        source=snapshot.source,
        observed_at=snapshot.observed_at.isoformat(),
        published_at=snapshot.published_at.isoformat(),
        rows=snapshot.rows,
        sha256=snapshot.sha256,
        coverage=snapshot.coverage,
        predates_network=snapshot.predates_network,
        stamp=stamp,
    )


def _cheapest(snapshots: Sequence[Snapshot], numbers: list[int]) -> str:
    """Return a query for each snapshot's cheapest offer of each kind, with its entry's number.

    `is_lowest` marks the one that is cheapest for a device, of all an accelerator's kinds.
    """
    offers = f"({stored_scan(snapshots, with_snapshot=True, accelerated=True)})"
    kind = ("snapshot", *KIND_COLUMNS)
    is_alike = all_of(f"offer.{name} IS NOT DISTINCT FROM low.{name}" for name in (*kind, "price"))
    # The join leaves only ties to sort, which is several times as fast as sorting every offer.
    return f"""
        SELECT * EXCLUDE (snapshot), ({numbers}::INT[])[snapshot + 1] AS entry,
            row_number() OVER (
                PARTITION BY snapshot, accelerator, market
                ORDER BY price / accelerator_count, price, {TIE_BREAK}) = 1 AS is_lowest
        FROM (
            FROM {offers} AS offer SEMI JOIN (
                SELECT {", ".join(kind)}, min(price) AS price FROM {offers} GROUP BY ALL
            ) AS low ON {is_alike}
            QUALIFY row_number() OVER (PARTITION BY {", ".join(kind)} ORDER BY {TIE_BREAK}) = 1
        )"""
