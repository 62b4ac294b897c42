"""Placement as plain numbers, which is all that the solvers see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Masks = list[NDArray[np.bool_]]  # for each task, which of its options
Choice = list[int]  # for each task, a position among its options
NO_SUPPLY = -1
_FIRST_POOL = -2  # among supplies, pools are numbered downwards from here


def slack(limit: float) -> float:
    """A limit, widened by what rounding can add to a sum."""
    return limit + 1e-9 * max(1.0, abs(limit))


class Options(NamedTuple):
    """The ways to run one task, as parallel arrays."""

    cost: Floats
    hours: Floats
    place: Indices
    pool: Indices
    prepaid: Indices  # nodes drawn from `pool`
    ids: Indices  # what each was before any pruning

    def take(self, which: NDArray[np.intp] | NDArray[np.bool_]) -> "Options":
        return Options(*(column[which] for column in self))  # type: ignore[arg-type]


class Draws(NamedTuple):
    """What each of a task's options takes of a supply that tasks compete for."""

    supply: Indices  # NO_SUPPLY if it takes nothing
    amount: Floats


class Edge(NamedTuple):
    """`target` waits for `source`. In different places, they also pay for a transfer."""

    source: int
    target: int
    cost: Floats | None = None  # by the kinds of the two places; None if no data moves
    hours: float = 0.0


class Solution(NamedTuple):
    """One option for each task, with the whole job's cost and time."""

    ids: list[int]  # for each task, from `Options.ids`
    cost: float
    hours: float
    solver: str
    optimal: bool = True
    gap: float = 0.0  # how far above the optimum it may be, as a share of itself

    def above(self, lower: float) -> "Solution":
        """The same, with the gap that a lower bound on the cost leaves."""
        if self.cost <= slack(lower):
            return self._replace(optimal=True, gap=0.0)
        return self._replace(
            optimal=False, gap=1 - max(lower, 0.0) / self.cost if self.cost else 0.0
        )

    @property
    def lower(self) -> float:
        """No placement costs less, if cost is what was minimized."""
        return self.cost * (1 - self.gap)


def cheaper(first: Solution | None, second: Solution | None) -> Solution | None:
    """The first on a tie, and either one in the absence of the other."""
    return second if first is None or (second and second.cost < first.cost) else first


@dataclass(frozen=True)
class Problem:
    """Tasks and places are numbers. Places of one kind have the same transfer rates."""

    options: list[Options]  # a task comes after those that it waits for
    edges: list[Edge]  # ordered by target
    kind_of: Indices  # for each place, in rising order
    pool_sizes: dict[int, int] = field(default_factory=dict)  # only those that tasks compete for
    supply_sizes: dict[int, float] = field(default_factory=dict)  # likewise
    draws: Sequence[Draws] = ()  # for each task, by `Options.ids`; none without supplies
    # For some tasks, by `Options.ids`: what each edge of its data costs if it stays in one place.
    # That is never more than the edge's `cost`, so a bound that leaves it out still holds.
    forfeits: Mapping[int, Floats] = field(default_factory=dict)

    def forfeits_of(self, task: int) -> Floats | None:
        """The forfeits of the options that the task has left, if it has any."""
        return self.forfeits[task][self.options[task].ids] if task in self.forfeits else None

    def depends_on_others(self, task: int) -> NDArray[np.bool_]:
        """For each option, whether other tasks can take it away or make it dearer."""
        forfeits = self.forfeits_of(task)
        return self.competes(task) if forfeits is None else self.competes(task) | (forfeits > 0)

    def draws_of(self, task: int) -> Draws:
        """The draws of the options that the task has left."""
        ids = self.options[task].ids
        return Draws(self.draws[task].supply[ids], self.draws[task].amount[ids])

    @cached_property
    def scarce_sizes(self) -> dict[int, float]:
        """The sizes of the supplies, and of the pools as if they were supplies too."""
        pools = {_FIRST_POOL - pool: size for pool, size in self.pool_sizes.items()}
        return {**self.supply_sizes, **pools}

    def scarce_draws(self, task: int) -> list[Draws]:
        """What the task's options take of `scarce_sizes`. One may draw on a supply and a pool."""
        found = [self.draws_of(task)] if self.supply_sizes else []
        if self.pool_sizes:
            options = self.options[task]
            pools = np.where(self._is_pooled(task), _FIRST_POOL - options.pool, NO_SUPPLY)
            found.append(Draws(pools, options.prepaid.astype(float)))
        return found

    def _is_pooled(self, task: int) -> NDArray[np.bool_]:
        pools = self.options[task].pool
        is_pooled = np.zeros(len(pools), np.bool_)
        for pool in self.pool_sizes:
            is_pooled |= pools == pool
        return is_pooled

    def competes(self, task: int) -> NDArray[np.bool_]:
        """For each option, whether another task may take it away."""
        is_pooled = self._is_pooled(task)
        if not self.supply_sizes:
            return is_pooled
        is_shared: NDArray[np.bool_] = is_pooled | (self.draws_of(task).supply != NO_SUPPLY)
        return is_shared

    @cached_property
    def earlier(self) -> list[int]:
        """For each task, all that it waits for, however indirectly, as a bit for each."""
        earlier = [0] * len(self.options)
        for edge in self.edges:
            earlier[edge.target] |= earlier[edge.source] | 1 << edge.source
        return earlier

    def may_overlap(self, task: int, other: int) -> bool:
        """Whether two different tasks can run at once."""
        first, last = sorted((task, other))
        return first != last and not self.earlier[last] >> first & 1

    def with_waits(self, waits: list[Edge]) -> "Problem":
        return replace(self, edges=sorted([*self.edges, *waits], key=lambda edge: edge.target))

    @cached_property
    def data_edges(self) -> list[Edge]:
        return [edge for edge in self.edges if edge.cost is not None]

    @cached_property
    def inbound(self) -> list[list[Edge]]:
        """For each task, the edges from the tasks that it waits for."""
        edges: list[list[Edge]] = [[] for _ in self.options]
        for edge in self.edges:
            edges[edge.target].append(edge)
        return edges

    @cached_property
    def _kind_starts(self) -> Indices:
        return np.flatnonzero(np.diff(self.kind_of, prepend=-1))

    def with_options(self, options: list[Options]) -> "Problem":
        return replace(self, options=options)

    def keeping(self, masks: Masks) -> "Problem":
        """With only those of each task's options that its mask is true for."""
        pairs = zip(self.options, masks, strict=True)
        return self.with_options([options.take(mask) for options, mask in pairs])

    def with_charges(self, charges: Sequence[Floats]) -> "Problem":
        """With so much added to the cost of each task's options."""
        pairs = zip(self.options, charges, strict=True)
        return self.with_options([each._replace(cost=each.cost + added) for each, added in pairs])

    @cached_property
    def free_moves(self) -> Floats:
        """The `cost` of an edge along which no data moves."""
        return np.zeros((len(self._kind_starts),) * 2)

    def transfer_costs(self, edge: Edge, place: int, *, from_source: bool) -> Floats:
        """The edge's cost with one end at `place`, for each place of the other end."""
        assert edge.cost is not None
        matrix = edge.cost if from_source else edge.cost.T
        costs: Floats = matrix[self.kind_of[place]][self.kind_of]
        costs[place] = 0
        return costs

    def carry(self, edge: Edge, values: Floats, *, from_source: bool) -> Floats:
        """For each place of the other end, the least of `values` plus the edge's cost."""
        return np.minimum(values, self.moved(edge, values, from_source=from_source))

    def moved(self, edge: Edge, values: Floats, *, from_source: bool) -> Floats:
        """The same, if the data moves even where both ends are in one place."""
        assert edge.cost is not None
        matrix = edge.cost if from_source else edge.cost.T
        by_kind = np.minimum.reduceat(values, self._kind_starts)
        result: Floats = (matrix + by_kind[:, None]).min(axis=0)[self.kind_of]
        return result

    def cheapest_by_place(self, task: int) -> tuple[Floats, Indices]:
        """The task's lowest cost in each place (infinite if none), and the option that gives it."""
        options = self.options[task]
        order = np.lexsort((options.hours, options.cost, options.place))
        places = options.place[order]
        is_first_in_its_place = np.ones(len(order), np.bool_)
        is_first_in_its_place[1:] = places[1:] != places[:-1]
        best = order[is_first_in_its_place]
        costs = np.full(len(self.kind_of), np.inf)
        which = np.zeros(len(self.kind_of), np.intp)
        costs[options.place[best]] = options.cost[best]
        which[options.place[best]] = best
        return costs, which

    def starts(self, hours: Sequence[float], places: Sequence[int] | None) -> list[float]:
        """When each task can begin. Without places, as if no transfer took time."""
        starts = [0.0] * len(hours)
        for edge in self.edges:
            moves = places is not None and places[edge.source] != places[edge.target]
            ready = starts[edge.source] + hours[edge.source] + edge.hours * moves
            starts[edge.target] = max(starts[edge.target], ready)
        return starts

    def tails(self, hours: Sequence[float], places: Sequence[int] | None) -> list[float]:
        """How long the job must go on after each task ends."""
        tails = [0.0] * len(hours)
        for edge in reversed(self.edges):
            moves = places is not None and places[edge.source] != places[edge.target]
            rest = edge.hours * moves + hours[edge.target] + tails[edge.target]
            tails[edge.source] = max(tails[edge.source], rest)
        return tails

    def total_hours(self, hours: Sequence[float], places: Sequence[int] | None) -> float:
        """When the last task ends."""
        starts = self.starts(hours, places)
        return max(start + length for start, length in zip(starts, hours, strict=True))

    def least_hours(self) -> list[float]:
        """Each task's hours on its fastest option."""
        return [float(options.hours.min()) for options in self.options]

    def choice_of(self, solution: Solution) -> Choice | None:
        """Where its options are among those left. None if one of them has been dropped."""
        pairs = zip(self.options, solution.ids, strict=True)
        found = [np.flatnonzero(options.ids == wanted) for options, wanted in pairs]
        return [int(positions[0]) for positions in found] if all(map(len, found)) else None

    def solution(self, choice: Choice, solver: str) -> Solution:
        """Add up the cost and time of a choice."""
        picked = list(zip(self.options, choice, strict=True))
        places = [int(options.place[pick]) for options, pick in picked]
        hours = [float(options.hours[pick]) for options, pick in picked]
        cost = sum(float(options.cost[pick]) for options, pick in picked)
        ids = [int(options.ids[pick]) for options, pick in picked]
        for edge in self.data_edges:
            source, target = places[edge.source], places[edge.target]
            if edge.cost is not None and source != target:
                cost += float(edge.cost[self.kind_of[source], self.kind_of[target]])
            elif edge.source in self.forfeits:
                cost += float(self.forfeits[edge.source][ids[edge.source]])
        return Solution(ids, cost, self.total_hours(hours, places), solver)
