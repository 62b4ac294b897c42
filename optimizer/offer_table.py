"""The many offers of a query, as arrays.

A task that uses no device can run on 100,000 offers, but those are a few thousand machines in a
few hundred places. So a row is held as two positions and a price, and becomes an Offer when read.
"""

import json
import math
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from catalog.query.engine import Engine
from catalog.schema import COLUMNS, Offer, replacer

Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
FOR_ANY_REQUEST = -1


class Site(NamedTuple):
    """The columns that go by where a machine is sold, but for its price."""

    region: str | None
    zone: str | None
    country: str | None
    continent: str | None
    interruption_rate: float | None


_with_site_and_price = replacer(*Site._fields, "price")


class OfferTable:
    """Rows are in the order of `TIE_BREAK`.

    Attributes:
        machines: for each set of rows that differ only in their site and price, one of them.
        request: for each machine, which of several requests it is made for.
        kind: for each row, a number that is equal where only the price can tell rows apart.
    """

    def __init__(self, engine: Engine, query: str, billed_alike: Sequence[str]) -> None:
        """`query` has the columns of `offers`, and `request`."""
        found = engine.rows(_by_machine(query, billed_alike))
        width = len(COLUMNS)
        requests, prices, sites = ([row[width + step] for row in found] for step in range(3))
        texts, site_of = numbered(chain.from_iterable(sites))
        self.sites = [Site(*json.loads(text)) for text in texts]
        counts = np.fromiter(map(len, prices), np.intp, len(found))
        machine_of = np.repeat(np.arange(len(found)), counts)
        price = np.array(list(chain.from_iterable(prices)), np.float64)  # None becomes NaN

        firsts = site_of[np.cumsum(counts) - counts].tolist()
        self.machines = [
            _with_site_and_price(engine.offer(row[:width]), *self.sites[site], its_prices[0])
            for row, site, its_prices in zip(found, firsts, prices, strict=True)
        ]
        self.request = np.array([FOR_ANY_REQUEST if one is None else one for one in requests])
        self.vcpus = np.array([machine.vcpus for machine in self.machines], np.float64)
        self.memory_gib = np.array([machine.memory_gib for machine in self.machines], np.float64)

        order = self._tie_break_order(machine_of, site_of)
        self.machine_of, self.site_of, self.price = machine_of[order], site_of[order], price[order]

        # Zones differ in nothing that a task's cost depends on, but the price.
        areas, area_of_site = numbered((site.region, site.interruption_rate) for site in self.sites)
        self.area_of, self.area_count = area_of_site[self.site_of], len(areas)
        _, kind_of_machine = numbered(
            (machine.cloud, machine.market, *row[width + 3 :])
            for machine, row in zip(self.machines, found, strict=True)
        )
        self.kind = kind_of_machine[self.machine_of] * self.area_count + self.area_of

    def _tie_break_order(self, machine_of: Rows, site_of: Rows) -> Rows:
        machines = self.machines
        name = _ranks([(one.cloud, one.instance_type) for one in machines])
        where = _ranks([(site.region, site.zone) for site in self.sites])
        rest = _ranks(
            [(one.accelerator, one.accelerator_count, one.market, one.offer_id) for one in machines]
        )
        key = (name[machine_of] * len(where) + where[site_of]) * len(rest) + rest[machine_of]
        return np.argsort(key)

    def __len__(self) -> int:
        return len(self.price)

    def offer(self, row: int) -> Offer:
        machine, site = self.machines[self.machine_of.item(row)], self.sites[self.site_of.item(row)]
        price = self.price.item(row)
        return _with_site_and_price(machine, *site, None if math.isnan(price) else price)

    def rows_of(self, machines: Mask) -> Rows:
        return np.flatnonzero(machines[self.machine_of])

    def of_machines(self, values: Iterable[bool]) -> Mask:
        return np.fromiter(values, np.bool_, len(self.machines))


def _by_machine(query: str, billed_alike: Sequence[str]) -> str:
    varying = (*Site._fields, "price")
    shared = [name for name in COLUMNS if name not in varying]
    columns = ["NULL" if name in varying else name for name in COLUMNS]
    # One text for a site is far quicker to fetch than its five values.
    lists = ["list(price)", f"list(json_array({', '.join(Site._fields)}))"]
    return (
        f"SELECT {', '.join([*columns, 'request', *lists, *billed_alike])} FROM ({query}) "
        f"GROUP BY {', '.join(shared)}, request, region IS NULL, zone IS NULL"
    )


def numbered(values: Iterable[Hashable]) -> tuple[list[Any], Rows]:
    """The distinct values in the order met, and each value's position among them."""
    listed = list(values)
    positions = {value: position for position, value in enumerate(dict.fromkeys(listed))}
    return list(positions), np.fromiter(map(positions.__getitem__, listed), np.intp, len(listed))


def _ranks(keys: list[tuple[Any, ...]]) -> Rows:
    """Each key's position among the distinct ones, as SQL sorts them: with NULL last."""
    in_order = sorted(set(keys), key=lambda key: [(part is None, part) for part in key])
    rank = {key: position for position, key in enumerate(in_order)}
    return np.array([rank[key] for key in keys], np.intp)
