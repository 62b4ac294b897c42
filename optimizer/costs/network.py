"""Transfer costs among a fixed set of places, as arrays for the solvers."""

from collections.abc import Collection, Hashable

import numpy as np
from numpy.typing import NDArray

from optimizer.costs.kinds import Kinds, first_kinds_of, kinds_of
from optimizer.costs.places import Place
from optimizer.costs.transfer import FREE, Tariff, Tariffs


class Network:
    def __init__(self, where: Collection[Place], tariffs: Tariffs, links_tasks: bool) -> None:
        """Unless it `links_tasks`, no data moves between these places, so all are of one kind."""
        self.tariffs = tariffs
        if tariffs.uncorrected:
            self.kinds = first_kinds_of(sorted(where), tariffs)
        elif links_tasks:
            self.kinds = kinds_of(sorted(where), tariffs)
        else:
            self.kinds = Kinds([sorted(where)], [FREE], np.zeros((1, 1), np.intp))
        groups = self.kinds.groups
        self.places = [location for group in groups for location in group]
        self.index = {location: position for position, location in enumerate(self.places)}
        self.kind_of = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        self._matrices: dict[tuple[float, int], NDArray[np.float64]] = {}
        self._outside: dict[tuple[Place, float, int, bool], NDArray[np.float64]] = {}
        self._tariffs_by_outside: dict[Hashable, tuple[list[Tariff], NDArray[np.intp]]] = {}

    def between_kinds(self, gb: float, sharers: int = 1) -> NDArray[np.float64]:
        """The cost of moving `gb` between two different places, by their kinds."""
        if (gb, sharers) not in self._matrices:
            costs = np.array([tariff.cost(gb, sharers) for tariff in self.kinds.tariffs])
            self._matrices[gb, sharers] = costs[self.kinds.between]
        return self._matrices[gb, sharers]

    def with_outside(
        self, outside: Place, gb: float, sharers: int = 1, *, inbound: bool
    ) -> NDArray[np.float64]:
        """For each place, the cost of moving `gb` from `outside` to it, or from it to there."""
        key = outside, gb, sharers, inbound
        if key not in self._outside:
            tariffs, which = self._tariffs_with(outside, inbound)
            costs = [tariff.cost(gb, sharers) for tariff in tariffs]
            self._outside[key] = np.array([*costs, 0.0])[which]
        return self._outside[key]

    def _tariffs_with(self, outside: Place, inbound: bool) -> tuple[list[Tariff], NDArray[np.intp]]:
        """The distinct tariffs, and each place's position among them, or -1 for `outside`."""
        if (outside, inbound) not in self._tariffs_by_outside:
            distinct: dict[Tariff, int] = {}
            which = []
            for location in self.places:
                pair = (outside, location) if inbound else (location, outside)
                number = distinct.setdefault(self.tariffs.apart(*pair), len(distinct))
                which.append(-1 if location == outside else number)
            self._tariffs_by_outside[outside, inbound] = list(distinct), np.array(which, np.intp)
        return self._tariffs_by_outside[outside, inbound]
