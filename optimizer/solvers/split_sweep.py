"""A sweep whose paths are each solved alone: a lower bound, and placements built from the paths.

The paths that share a task split its cost. Any split gives a lower bound, and the bound rises as
the split is moved towards one under which all paths want the same option.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optimizer.solvers.fronts import Leg, Link, Route
from optimizer.solvers.limits import OutOfTimeError, Stop
from optimizer.solvers.problem import Choice, Floats, Masks, Problem, Solution, slack
from optimizer.solvers.rents import Rents
from optimizer.solvers.sharing import Stock
from optimizer.solvers.sweep_paths import Cover, Path

_ByPath = dict[int, Floats]  # for each shared task: a row for each path, a column for each option


class Floors(NamedTuple):
    lower: float  # no placement costs less
    by_task: list[Floats]  # for each option, the least that a placement with it costs
    excess: _ByPath  # what each option adds to each path's least cost


class _Window(NamedTuple):
    """For each task, the hours that must pass before it starts and after it ends."""

    before: list[float]
    after: list[float]


@dataclass(frozen=True)
class SplitSweep:
    """A sweep with some of its options. Many are held at once, so each holds only masks."""

    whole: Problem
    kept: Masks
    cover: Cover
    deadline: float | None
    rents: Rents
    shifts: _ByPath  # on top of an even split; each column adds up to zero

    @classmethod
    def evenly(cls, whole: Problem, cover: Cover, deadline: float | None) -> "SplitSweep":
        every = [np.ones(len(options.ids), np.bool_) for options in whole.options]
        return cls(whole, every, cover, deadline, Rents.free(whole, cover.hubs), shifts={})

    @cached_property
    def problem(self) -> Problem:
        return self.whole.keeping(self.kept)

    def keeping(self, masks: Mapping[int, NDArray[np.bool_]]) -> "SplitSweep":
        """With fewer options for some tasks. Each mask is over those that the task has now."""
        kept, shifts = list(self.kept), dict(self.shifts)
        for task, mask in masks.items():
            kept[task] = kept[task].copy()
            kept[task][kept[task]] = mask
            if task in shifts:
                shifts[task] = shifts[task][:, mask]
        return replace(self, kept=kept, shifts=shifts)

    def floors(self, stop: Stop) -> Floors:
        """Solve every path. The bound is infinite if one of them cannot end in time."""
        problem, window = self.problem, self._window()
        rents = [self.rents.of_options(problem, task) for task in range(len(problem.options))]
        lower = -self.rents.paid_back(problem)
        excess: list[list[Floats]] = [[] for _ in problem.options]
        for number, path in enumerate(self.cover.paths):
            if stop.is_due():
                raise OutOfTimeError
            costs = [self._share(number, task, rents[task]) for task in path.tasks]
            by_leg = self._route(path, costs, window).floors()
            # Each leg gives a bound on the path; they differ only where its fronts were thinned.
            least = max(float(floors.min()) for floors in by_leg)
            if least == np.inf:
                return Floors(least, [], {})
            lower += least
            for task, floors in zip(path.tasks, by_leg, strict=True):
                excess[task].append(np.maximum(floors - least, 0))
        by_task = [lower + np.sum(rows, axis=0) for rows in excess]
        shared = {task: np.array(rows) for task, rows in enumerate(excess) if len(rows) > 1}
        return Floors(max(float(floors.min()) for floors in by_task), by_task, shared)

    def undecided(self) -> list[int]:
        """The tasks that are on several paths and have several options."""
        shared = (task for task, rows in enumerate(self.cover.rows) if len(rows) > 1)
        return [task for task in shared if self.kept[task].sum() > 1]

    def rebalanced(self, floors: Floors) -> "SplitSweep":
        """Shift each shared task's cost so that its paths come nearer to agreeing on it."""
        undecided = set(self.undecided())
        on_path = [len(undecided.intersection(path.tasks)) for path in self.cover.paths]
        shifts = dict(self.shifts)
        for task in undecided:
            excess = np.where(floors.by_task[task] < np.inf, floors.excess[task], 0)
            # A path's tasks all move at once, so a full step for each would overshoot.
            steps = max(on_path[number] for number in self.cover.rows[task])
            shifts[task] = shifts.get(task, 0) + (excess.mean(axis=0) - excess) / steps
        return replace(self, shifts=shifts)

    def before_rent(self, floors: Floors) -> list[Floats]:
        """Each option's floor, less its own rent."""
        by_task = enumerate(floors.by_task)
        return [of_task - self.rents.of_options(self.problem, task) for task, of_task in by_task]

    def placed(self, hub_picks: dict[int, int], floors: Floors, stop: Stop) -> Solution | None:
        """With the hubs on those options, give each path in turn the best that is left."""
        problem, window = self.problem, self._window()
        stock = Stock(problem.scarce_sizes)
        picks = dict(hub_picks)
        for number in self._most_to_gain_first(floors):
            if stop.is_due():
                raise OutOfTimeError
            path = self.cover.paths[number]
            costs = list(self._costs_left(number, picks, stock))
            route = self._route(path, costs, window)
            if (choice := route.cheapest()) is None:
                return None
            for task, pick in zip(path.tasks, choice, strict=True):
                if task not in picks:
                    picks[task] = pick
                    stock.try_to_serve(problem, task, pick)
            _narrow(window, path, route, choice)
        choice = [picks[task] for task in range(len(picks))]
        found = problem.solution(choice, "decomposition")
        is_in_time = self.deadline is None or found.hours <= slack(self.deadline)
        return found if is_in_time and Stock.serves_all(problem, choice) else None

    def _costs_left(self, number: int, picks: dict[int, int], stock: Stock) -> Iterator[Floats]:
        for task in self.cover.paths[number].tasks:
            if task in picks:
                is_open = np.arange(len(self.problem.options[task].ids)) == picks[task]
            else:
                is_open = stock.can_serve(self.problem, task)
            yield self._share(number, task, np.where(is_open, 0, np.inf))

    def _most_to_gain_first(self, floors: Floors) -> list[int]:
        """The paths' numbers, by what scarce machines would save their tasks."""
        problem, paths = self.problem, self.cover.paths
        gains = [0.0] * len(problem.options)
        for task, costs in enumerate(self.before_rent(floors) if problem.scarce_sizes else ()):
            if self.rents.parts[task]:
                gains[task] = costs[~problem.competes(task)].min(initial=np.inf) - costs.min()
        gain_of = [sum(gains[task] for task in path.tasks) for path in paths]
        return sorted(range(len(paths)), key=gain_of.__getitem__, reverse=True)

    def _share(self, number: int, task: int, added: Floats) -> Floats:
        """A path's part of what each of a task's options costs, with `added` on top."""
        rows = self.cover.rows[task]
        share = (self.problem.options[task].cost + added) / len(rows)
        return share + self.shifts[task][rows[number]] if task in self.shifts else share

    def _window(self) -> _Window:
        least = self.problem.least_hours()
        if self.deadline is None:
            return _Window([0.0] * len(least), [0.0] * len(least))
        return _Window(self.problem.starts(least, None), self.problem.tails(least, None))

    def _route(self, path: Path, costs: list[Floats], window: _Window) -> Route:
        problem = self.problem
        is_timed = self.deadline is not None  # else all times are 0, and each front has only one
        legs = []
        for task, cost in zip(path.tasks, costs, strict=True):
            options = problem.options[task]
            hours = options.hours * is_timed
            legs.append(Leg(cost, hours, options.place, window.before[task], window.after[task]))
        links = []
        for number in path.edges:
            edge, share = problem.edges[number], 1 / self.cover.edge_uses[number]
            if edge.cost is None:
                links.append(Link(problem.free_moves, edge.hours * is_timed, share, None))
            else:
                forfeits = problem.forfeits_of(edge.source)
                links.append(Link(edge.cost, edge.hours * is_timed, share, forfeits))
        return Route(legs, links, problem.kind_of, slack(self.deadline or 0.0))


def _narrow(window: _Window, path: Path, route: Route, choice: Choice) -> None:
    """Hold later paths to the times that this one has given its tasks."""
    picked = list(zip(route.legs, choice, strict=True))
    hours = [float(leg.hours[pick]) for leg, pick in picked]
    places = [leg.place[pick] for leg, pick in picked]
    moving = [
        link.hours * (places[step] != places[step + 1]) for step, link in enumerate(route.links)
    ]
    tasks, (before, after) = path.tasks, window
    for step, gap in enumerate(moving):
        ready = before[tasks[step]] + hours[step] + gap
        before[tasks[step + 1]] = max(before[tasks[step + 1]], ready)
    for step, gap in reversed(list(enumerate(moving))):
        rest = gap + hours[step + 1] + after[tasks[step + 1]]
        after[tasks[step]] = max(after[tasks[step]], rest)
