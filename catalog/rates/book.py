"""Looking a rate up: the fetched one, else the fallback table's."""

from collections.abc import Callable, Hashable, Mapping
from datetime import UTC, datetime
from functools import cache
from itertools import product
from typing import Any, TypeVar

from catalog.query.sql_text import one_of
from catalog.rates import tables
from catalog.rates.scans import rates_scan
from catalog.rates.schema import TRAFFIC_KINDS, RateKey
from catalog.rates.tiers import Origin, Tiers, as_tiers, by_key
from catalog.store.layout import Snapshot

T = TypeVar("T")
Fetch = Callable[[str], list[tuple[Any, ...]]]
Rules = Mapping[RateKey, Tiers]
_Half = dict[str, dict[RateKey, Tiers]]  # by cloud: the rates for traffic, or all the others

# Grouping the tiers here spares making an object of each row.
_GROUPED = """
    SELECT cloud, min(source), min(observed_at), bool_or(unit = 'disk_month'),
        list(coalesce(up_to, 'inf')), list(price), {key}
    FROM ({rates}) WHERE {condition} GROUP BY cloud, {key}
"""


class RateBook:
    """The rates of one fixed set of snapshots. Each half is read when first asked for."""

    def __init__(
        self, snapshots: Mapping[str, Snapshot] | None = None, fetch: Fetch | None = None
    ) -> None:
        """With no snapshots, it has the fallback tables alone. `fetch` runs a query."""
        self.snapshots = dict(snapshots or {})
        self._fetch = fetch
        self._fetched: dict[bool, _Half] = {}  # by whether it is traffic
        self._kept: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Read all now, as a database connection cannot be pickled."""
        self.read_all()
        return vars(self) | {"_fetch": None, "_kept": {}}

    def kept(self, name: Hashable, build: Callable[[], T]) -> T:
        """What `build` makes of these rates. It is called once, and its result kept by `name`."""
        if name not in self._kept:
            self._kept[name] = build()
        found: T = self._kept[name]
        return found

    def find(
        self,
        cloud: str,
        kind: str,
        name: str,
        region: str | None,
        *,
        market: str | None = None,
        amount: float = 1,
    ) -> Tiers | None:
        """The narrowest rate that can price `amount` of a disk, its performance or an address."""
        layers = self._read(is_traffic=False).get(cloud, {}), _table_rules(cloud)
        for rules, where, which in product(layers, (region, None), (market, None)):
            tiers = rules.get(RateKey(kind, name, where, which))
            if tiers and tiers.holds(amount):
                return tiers
        return None

    def traffic(self, cloud: str) -> Rules:
        """The cloud's fetched rates for traffic."""
        return self._read(is_traffic=True).get(cloud, {})

    def read_all(self) -> None:
        """Spare a query, where both halves will be asked for."""
        if not self._fetched:
            self._fetch_halves((False, True))
        for is_traffic in (False, True):
            self._read(is_traffic)

    def _read(self, is_traffic: bool) -> _Half:
        if is_traffic not in self._fetched:
            self._fetch_halves((is_traffic,))
        return self._fetched[is_traffic]

    def _fetch_halves(self, halves: tuple[bool, ...]) -> None:
        found: dict[bool, _Half] = {
            half: {cloud: {} for cloud in self.snapshots} for half in halves
        }
        if self.snapshots and self._fetch:
            query = _GROUPED.format(
                key=", ".join(RateKey._fields),
                rates=rates_scan(self.snapshots.values()),
                condition=f"({one_of('kind', TRAFFIC_KINDS)}) IN {list(halves)}",
            )
            tiers_of = cache(_tiers)  # thousands of rates have a few hundred between them
            for cloud, source, observed_at, is_by_size, ends, prices, *rest in self._fetch(query):
                key = RateKey._make(rest)
                tiers = tiers_of(source, observed_at, is_by_size, tuple(ends), tuple(prices))
                found[key.kind in TRAFFIC_KINDS][cloud][key] = tiers
        self._fetched |= found


def _tiers(
    source: str,
    observed_at: datetime,
    is_by_size: bool,
    ends: tuple[float, ...],
    prices: tuple[float, ...],
) -> Tiers:
    steps = tuple(sorted(zip(ends, prices, strict=True)))
    return Tiers(steps, Origin(source, observed_at.replace(tzinfo=UTC)), is_by_size)


@cache
def _table_rules(cloud: str) -> Rules:
    return {key: as_tiers(rows) for key, rows in by_key(tables.machine_rates(cloud)).items()}
