"""DuckDB over one fixed set of snapshots.

A first query reads the Parquet files, which suits a process that asks once. A second query of
the same kind loads its rows into memory, which suits a process that goes on asking.

A snapshot that predates the network columns gets them from the fact tables. In SQL that takes a
join, which would slow a first query by a third, so only a query that reads them is given it.
"""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

import duckdb

from catalog.query.connections import Connection, connect, reset_after_fork
from catalog.query.scans import scan, stored_scan, went_away
from catalog.schema import COLUMNS, NETWORK_COLUMNS, Offer
from catalog.store.layout import Snapshot

T = TypeVar("T")
_SCANS_PER_LOAD = 4  # loading the offers costs about as much as this many queries on the files
# Threads cost a small question more than they save, so a small catalog starts with one.
_SMALL_CATALOG_ROWS = 1_000_000
_SECONDS_ON_ONE_THREAD = 0.1
_OBSERVED_AT = COLUMNS.index("observed_at")
_ALL_COLUMNS = ", ".join(COLUMNS)
# A query reads them if it names one, or selects every column.
_READS_NETWORK = "(?i)" + "|".join((*NETWORK_COLUMNS, r"(SELECT|,)\s+(\w+\.)?\*", r"^\s*FROM"))


class _ZonedTimes(dict[datetime, datetime]):
    """Maps a stored time to the same time in UTC. Rows share a few times, so each is made once."""

    def __missing__(self, moment: datetime) -> datetime:
        self[moment] = moment.replace(tzinfo=UTC)
        return self[moment]


class Engine:
    """Runs our own queries. It is safe to share between threads, and to use after a fork."""

    def __init__(self, snapshots: Mapping[str, Snapshot]) -> None:
        self.snapshots = dict(snapshots)
        self.zoned = _ZonedTimes()
        self._older = {cloud for cloud, held in snapshots.items() if held.predates_network}
        # For each scan handed out that has older snapshots, what makes the same with the join.
        self._joined_scans: dict[str, Callable[..., str]] = {}
        self._reset()
        reset_after_fork(self._reset)

    def _reset(self) -> None:
        """Forget the connection, and all that was loaded through it."""
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        rows = sum(snapshot.rows for snapshot in self.snapshots.values())
        self._has_one_thread = rows <= _SMALL_CATALOG_ROWS
        self._seconds_in_queries = 0.0
        self._clouds_by_table: dict[str, set[str]] = {}
        self._times_asked: Counter[str] = Counter()
        self._built: dict[str, Any] = {}
        # Making an Offer costs more than finding its row, so each is made once.
        self._offers_by_table: dict[str, dict[int, Offer]] = {"accelerated": {}, "everything": {}}
        self._last_rows_were_known = False

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self._fetch(self._joined_if_needed(query))

    def _joined_if_needed(self, query: str) -> str:
        """Return the query, with the fact tables joined to its scans if it reads their columns."""
        with self._lock:
            used = [text for text in self._joined_scans if text in query]
        outside_scans = query
        for text in used:
            outside_scans = outside_scans.replace(text, "")
        if used and re.search(_READS_NETWORK, outside_scans):
            for text in used:
                query = query.replace(text, f"({self._joined_scans[text](fetch=self._fetch)})")
        return query

    def _fetch(self, query: str) -> list[tuple[Any, ...]]:
        with self._lock:
            if self._connection is None:
                self._connection = connect(one_thread=self._has_one_thread)
            if self._has_one_thread and self._seconds_in_queries > _SECONDS_ON_ONE_THREAD:
                self._connection.execute("RESET threads")
                self._has_one_thread = False
            start = time.perf_counter()
            try:
                return self._connection.execute(query).fetchall()
            except duckdb.IOException as error:
                raise went_away(error) from None
            finally:
                self._seconds_in_queries += time.perf_counter() - start

    def kept(
        self, name: str, build: Callable[[], T], *, at_once: bool = False, without: int = 1
    ) -> T | None:
        """Return the result of `build`, which is called once and then kept under `name`.

        Building pays only for a process that asks again. So, unless `at_once` is set, the first
        `without` requests for a name build nothing and return None, and the caller must do without.
        """
        with self._lock:
            if not at_once and self._times_asked[name] < without and name not in self._built:
                self._times_asked[name] += 1
                return None
            if name not in self._built:
                self._built[name] = build()
            return self._built[name]

    def table(
        self,
        name: str,
        query: Callable[[str], str],
        columns: tuple[str, ...],
        clouds: Collection[str] | None = None,
        *,
        at_once: bool = False,
    ) -> str:
        """Return SQL to put after FROM that holds the result of `query`, at least for `clouds`.

        `query` is given SQL for the offers' cloud and `columns`, and must keep the clouds apart:
        each is loaded when it is first asked for. Unless `at_once` is set, the first call loads
        nothing and returns a subquery on the files.
        """

        def result_for(wanted: Collection[str]) -> str:
            held = [snapshot for cloud, snapshot in self.snapshots.items() if cloud in wanted]
            return query(f"({stored_scan(held, columns=columns)})")

        wanted = set(clouds or self.snapshots)
        with self._lock:
            if not self.kept(name, lambda: name, at_once=at_once):
                return f"({result_for(wanted)})"
            loaded = self._clouds_by_table.get(name)
            if loaded is None:
                self._fetch(f"CREATE TABLE {name} AS {result_for(wanted)}")
                self._clouds_by_table[name] = wanted
            elif lacking := wanted - loaded:
                self._fetch(f"INSERT INTO {name} {result_for(lacking)}")
                loaded |= lacking
        return name

    def scan(self, clouds: Collection[str] | None = None, *, accelerated: bool = False) -> str:
        """Return a query, for this engine to run, on the files of `clouds` or of every cloud."""
        wanted = [held for cloud, held in self.snapshots.items() if not clouds or cloud in clouds]
        # The brackets keep one scan's text from being a part of another's.
        text = f"({stored_scan(wanted, accelerated=accelerated)})"
        if any(snapshot.cloud in self._older for snapshot in wanted):
            with self._lock:
                self._joined_scans[text] = partial(scan, wanted, accelerated=accelerated)
        return text

    def source(self, *, accelerated: bool = False, clouds: Collection[str] | None = None) -> str:
        """Return SQL to put after FROM: all offers, or only those that have an accelerator."""
        name = "accelerated" if accelerated else "everything"

        def load() -> str:
            self.rows(f"CREATE TABLE {name} AS SELECT * FROM {self.scan(accelerated=accelerated)}")
            return name

        loaded = self.kept(name, load, without=_SCANS_PER_LOAD)
        return loaded or self.scan(clouds, accelerated=accelerated)

    def offers(self, source: str, clauses: str) -> list[Offer]:
        """Return the offers of `SELECT * FROM source clauses`."""
        by_row_id = self._offers_by_table.get(source)
        if by_row_id is None:  # a subquery, whose rows have no ids
            # Looking up the few rows found costs less than the join, if only the result needs it.
            selection = self._joined_if_needed(f"{source} {clauses}")
            rows = self._fetch(f"SELECT {_ALL_COLUMNS} FROM {selection}")
            return self._with_networks([self.offer(row) for row in rows])
        # Ids alone are quicker to fetch, but a query wasted while most rows are still new.
        if self._last_rows_were_known:
            row_ids = self.rows(f"SELECT rowid FROM {source} {clauses}")
            with suppress(KeyError):
                return [by_row_id[row_id] for (row_id,) in row_ids]
        rows = self.rows(f"SELECT rowid, {_ALL_COLUMNS} FROM {source} {clauses}")
        new = {row_id: self.offer(row) for row_id, *row in rows if row_id not in by_row_id}
        by_row_id.update(new)
        self._last_rows_were_known = not new
        return [by_row_id[row[0]] for row in rows]

    def _with_networks(self, offers: list[Offer]) -> list[Offer]:
        if not any(offer.cloud in self._older for offer in offers):
            return offers
        # Imported here because reading the facts is slow, and most queries never need them.
        from catalog.facts.network import with_network

        return [with_network(offer) if offer.cloud in self._older else offer for offer in offers]

    def offer(self, row: Sequence[Any]) -> Offer:
        """Make an offer from a row that has the columns of the `offers` view."""
        values = list(row)
        values[_OBSERVED_AT] = self.zoned[values[_OBSERVED_AT]]
        return Offer._make(values)
