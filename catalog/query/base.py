"""The catalog: whichever snapshots are current, and the queries on them."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, Unpack

import duckdb

from catalog.paths import Home, resolve_home
from catalog.query.connections import Connection, new_cursor, reset_after_fork
from catalog.query.engine import Engine
from catalog.query.filters import FilterArguments, Names, make_filters
from catalog.query.search import Offers
from catalog.query.search import search as search_offers
from catalog.store.layout import Snapshot, Store
from catalog.times import parse_time

if TYPE_CHECKING:
    from catalog.rates.book import RateBook


class BaseCatalog:
    def __init__(
        self,
        home: Home = None,
        as_of: str | date | None = None,
        *,
        snapshots: Mapping[str, str] | None = None,
        rate_snapshots: Mapping[str, str] | None = None,
    ) -> None:
        """Open the prices in `home`. Nothing is read until the first query.

        Args:
            as_of: answer from the prices held at this time; a bare date means its end.
            snapshots: answer from exactly these snapshot ids, by cloud.
            rate_snapshots: the same for the rates of disks, addresses and traffic.
        """
        self.home = resolve_home(home)
        self.as_of = None if as_of is None else parse_time(as_of, end_of_day=True)
        self.store = Store.at(self.home)
        self._pinned = snapshots
        self._pinned_rates = rate_snapshots
        self._reset()
        reset_after_fork(self._reset)

    def _reset(self) -> None:
        """Forget the connections and all that was loaded. The next query starts afresh."""
        self._lock = threading.Lock()
        self._stamp: object = None
        self._engine: Engine | None = None
        self._sql_connection: Connection | None = None
        self._sql_engine: Engine | None = None  # whose snapshots the `offers` view shows
        self._late_views_named: frozenset[str] = frozenset()
        self._rates_stamp: object = None
        self._rate_book: RateBook | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Pickle which prices to open, and nothing that was loaded."""
        opened_with = ("home", "as_of", "store", "_pinned", "_pinned_rates")
        return {name: getattr(self, name) for name in opened_with}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()
        reset_after_fork(self._reset)

    @property
    def engine(self) -> Engine:
        """The engine for the current snapshots. A caller that keeps it sees no later refresh."""
        stamp = self.store.stamp()
        with self._lock:
            if self._engine is None or stamp != self._stamp:
                serving = self._serving()
                if self._engine is None or serving != self._engine.snapshots:
                    self._engine = Engine(serving)
                self._stamp = stamp
            return self._engine

    def _serving(self) -> dict[str, Snapshot]:
        if self._pinned is None:
            return self.store.serving(self.as_of)
        return self.store.pinned(self._pinned)

    @property
    def rate_book(self) -> "RateBook":
        """The current rates of disks, addresses and traffic. Whoever keeps it sees no refresh."""
        from catalog.rates.book import RateBook  # a query for offers can do without

        engine, store = self.engine, self.store.rates
        stamp = store.stamp(), engine
        with self._lock:
            if self._rate_book is None or stamp != self._rates_stamp:
                pins = self._pinned_rates
                serving = store.serving(self.as_of) if pins is None else store.pinned(pins)
                self._rate_book, self._rates_stamp = RateBook(serving, engine.rows), stamp
            return self._rate_book

    def snapshots(self) -> dict[str, Snapshot]:
        """Return the snapshot that answers for each cloud."""
        return dict(self.engine.snapshots)

    def search(
        self,
        accelerator: Names = None,
        *,
        sort: str = "price",
        limit: int | None = None,
        **filters: Unpack[FilterArguments],
    ) -> Offers:
        """Return the offers that pass every filter (see `Filters`), cheapest first.

        Offers with no price come last.

        Raises:
            InputError: a filter is unknown or malformed, or names an unknown accelerator or cloud.
        """
        return search_offers(self.engine, make_filters(accelerator, filters), sort, limit)

    def sql(
        self, query: str, params: Sequence[object] | Mapping[str, object] | None = None
    ) -> duckdb.DuckDBPyRelation:
        """Run SQL on the views, such as `offers`, `rates` and `history`.

        The others are `rate_history`, `accelerators`, `accelerator_variants` and `regions`.
        The statement can read and write files, as any of DuckDB's can. The result belongs to this
        process: to pass it to another, send its `fetchall()` or `df()`.
        """
        from catalog.query import late_views, views  # other queries can do without

        engine = self.engine
        with self._lock:
            if self._sql_connection is None:
                # A database of its own: nothing that a user's statement does can reach ours.
                self._sql_connection = views.with_fact_views()
            if self._sql_engine is not engine:
                views.point_offers_at(self._sql_connection, engine.snapshots.values())
                self._sql_engine = engine
            cursor = new_cursor(self._sql_connection)
            # Those of earlier statements count too, as a view of the user's own may read one.
            self._late_views_named |= late_views.named_in(query)
        if self._late_views_named:
            return late_views.run(cursor, query, params, self._late_views_named, self._late_view)
        return cursor.sql(query, params=params)

    def _late_view(self, name: str) -> str:
        """Return the query behind one of `late_views.NAMES`."""
        from catalog.query import views

        if name == "history":
            return views.history_query(self._intact_history(self.store, self.engine.snapshots))
        from catalog.rates.views import rate_history_query, rates_query  # reads the fact tables

        serving = self.rate_book.snapshots
        if name == "rates":
            return rates_query(serving.values(), self.engine.snapshots)
        return rate_history_query(self._intact_history(self.store.rates, serving))

    def _intact_history(self, store: Store, clouds: Iterable[str]) -> list[Snapshot]:
        held = (found for cloud in clouds for found in store.every_snapshot(cloud, self.as_of))
        return list(filter(Snapshot.check, held))
