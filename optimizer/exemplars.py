"""Candidates that stand for others which differ only in their offer and its price."""

import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from catalog.schema import Offer
from optimizer.candidate import Candidate
from optimizer.job.resources import Resources
from optimizer.offer_table import OfferTable

Figure = Callable[[Candidate], Any]  # a named function, as it is also the key of its column


class Origin(NamedTuple):
    """A table of offers, and the request that some of them were found for."""

    table: OfferTable
    resources: Resources


class Exemplars:
    """Those of one job. Each figure is worked out once for each, when it is first asked for.

    A plan's failover lists may be read in several threads, and each can add more.
    """

    def __init__(self, items: Iterable[Candidate] = (), origins: Iterable[Origin] = ()) -> None:
        self.items, self.origins = list(items), list(origins)
        self._columns: dict[Figure, NDArray[Any]] = {}
        self._numbers: dict[Hashable, dict[Hashable, int]] = {}
        self._table_keys: dict[OfferTable, NDArray[np.intp]] = {}
        self._origin_positions: dict[Hashable, int] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Exemplars, (self.items, self.origins)

    def add(self, items: Iterable[Candidate]) -> range:
        """Returns their positions."""
        with self._lock:
            first = len(self.items)
            self.items += items
            return range(first, len(self.items))

    def add_origin(self, origin: Origin) -> int:
        """Returns its position. Candidates that are found again must add nothing here, as a pickle
        of several plans holds this as it was for the first of them."""
        key = origin.table, id(origin.resources)
        with self._lock:
            if key not in self._origin_positions:
                self._origin_positions[key] = len(self.origins)
                self.origins.append(origin)
            return self._origin_positions[key]

    def column(self, figure: Figure, kind: type = np.float64) -> NDArray[Any]:
        """The figure of each exemplar."""
        return self._extended(figure, lambda new: np.fromiter(map(figure, new), kind, len(new)))

    def numbered(self, figure: Figure) -> tuple[list[Any], NDArray[np.intp]]:
        """The figure's distinct values, and for each exemplar the position of its own."""
        with self._lock:
            which = self._extended(figure, lambda new: self.numbers(figure, map(figure, new)))
            return list(self._numbers[figure]), which

    def numbers(self, name: Hashable, values: Iterable[Hashable]) -> NDArray[np.intp]:
        """A number for each value, which an equal value gets in any call with that `name`."""
        with self._lock:
            seen = self._numbers.setdefault(name, {})
            return np.array([seen.setdefault(value, len(seen)) for value in values], np.intp)

    def _extended(
        self, figure: Figure, make: Callable[[list[Candidate]], NDArray[Any]]
    ) -> NDArray[Any]:
        with self._lock:
            column = self._columns.get(figure)
            if column is None:
                column = self._columns[figure] = make(self.items)
            elif new := self.items[len(column) :]:
                column = self._columns[figure] = np.concatenate([column, make(new)])
            return column

    def offer_keys(self) -> NDArray[np.intp]:
        """For each exemplar, a number that stands for the key of its own offer."""
        with self._lock:
            return _paired(self.numbered(_machine_key)[1], self.numbered(_site_key)[1])

    def table_keys(self, table: OfferTable) -> NDArray[np.intp]:
        """The same for each row of a table."""
        if table not in self._table_keys:
            machines = self.numbers(_machine_key, map(_key_but_site, table.machines))
            sites = self.numbers(_site_key, ((site.region, site.zone) for site in table.sites))
            self._table_keys[table] = _paired(machines[table.machine_of], sites[table.site_of])
        return self._table_keys[table]


def _key_but_site(offer: Offer) -> Hashable:
    cloud, _, _, *others = offer.key
    return cloud, *others


def _machine_key(candidate: Candidate) -> Hashable:
    return _key_but_site(candidate.offer)


def _site_key(candidate: Candidate) -> Hashable:
    return candidate.offer.region, candidate.offer.zone


def _paired(first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.intp]:
    return first << 32 | second
