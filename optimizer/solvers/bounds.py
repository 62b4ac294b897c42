"""A lower bound on the cost, which proves a placement optimal or rules options out."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from optimizer.solvers.limits import Stop
from optimizer.solvers.problem import Floats, Problem, Solution, slack

_MAX_SWEEPS = 60
_IDLE_SWEEPS = 8  # without progress, after which HiGHS does better
_LEAST_PROGRESS = 0.02  # the share of the remaining gap that a sweep must close


@dataclass(frozen=True)
class Bounded:
    """What message passing found out about a problem."""

    best: Solution  # the cheapest placement met, whatever its time or use of pools
    lower: float  # no placement costs less
    messages: "_Messages"

    @cached_property
    def floors(self) -> list[Floats]:
        """For each task and option, the least that a placement with it costs."""
        messages = self.messages
        # Each excess of the next sweep is measured from a bound at least as high as `lower`.
        messages.sweep()
        by_task = zip(messages.problem.options, messages.excess, messages.own, strict=True)
        return [
            self.lower + excess[options.place] + options.cost - own[options.place]
            for options, excess, own in by_task
        ]

    @property
    def is_proven(self) -> bool:
        return self.best.cost <= slack(self.lower)

    def within_cost(self, problem: Problem, cost: float) -> Problem:
        """Drop the options that cannot be in any placement that costs this much or less."""
        limit = slack(slack(cost))  # floors are sums of many terms, each with its own rounding
        return problem.keeping([floors <= limit for floors in self.floors])


def bound_cost(problem: Problem, stop: Stop) -> Bounded:
    """Bound the cost by passing messages along the edges (Kolmogorov's TRW-S)."""
    messages = _Messages(problem)
    best, _ = messages.sweep()
    lower = -np.inf
    idle = 0
    for _ in range(_MAX_SWEEPS):
        found, bound = messages.sweep()
        bound_rose = bound - lower > _LEAST_PROGRESS * (best.cost - bound)
        idle = 0 if found.cost < best.cost or bound_rose else idle + 1
        best, lower = found if found.cost < best.cost else best, bound
        if best.cost <= slack(lower) or idle >= _IDLE_SWEEPS or stop.is_due():
            break
    return Bounded(best, float(lower), messages)


class _Messages:
    """The job's cost, rewritten so that each edge holds a share of its two tasks' costs."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._directions = itertools.cycle((True, False))  # whether a sweep goes forward
        tasks = range(len(problem.options))
        # For each task, by place: its own lowest cost, and the option that gives it.
        self.own, self.which = zip(*map(problem.cheapest_by_place, tasks), strict=True)
        # Infinite in the places where the task cannot run, and zero elsewhere.
        self.absent = [np.where(np.isfinite(costs), 0.0, np.inf) for costs in self.own]
        self.excess = list(self.absent)  # what each place adds to the bound
        self.links: list[list[tuple[int, int]]] = [[] for _ in tasks]  # (edge, other task)
        self.shares: dict[tuple[int, int], Floats] = {}  # by edge and task
        for edge_number, edge in enumerate(problem.data_edges):
            for task, other in ((edge.source, edge.target), (edge.target, edge.source)):
                self.links[task].append((edge_number, other))
                self.shares[edge_number, task] = self.absent[task]

    def sweep(self) -> tuple[Solution, float]:
        """Visit each task once. Returns a placement, and a lower bound on any placement."""
        forward = next(self._directions)
        tasks = range(len(self.links))
        places = [0] * len(tasks)
        lower = 0.0
        for task in tasks if forward else reversed(tasks):
            places[task], least = self._visit(task, places, forward)
            lower += least
        choice = [int(which[place]) for which, place in zip(self.which, places, strict=True)]
        return self.problem.solution(choice, "message_passing"), lower

    def _visit(self, task: int, places: list[int], forward: bool) -> tuple[int, float]:
        """Take in the neighbours' messages, and hand the task's costs on to those still ahead.

        Returns the task's best place beside those already visited, and its part of the bound.
        """
        problem = self.problem
        belief = self.own[task].copy()  # by place, with every neighbour free to move
        decided = self.own[task].copy()  # by place, with the visited neighbours fixed
        incoming = []
        ahead = 0
        for edge_number, other in self.links[task]:
            edge, from_source = problem.data_edges[edge_number], other < task
            message = problem.carry(edge, self.shares[edge_number, other], from_source=from_source)
            is_ahead = (other > task) == forward
            incoming.append((edge_number, message, is_ahead))
            belief += message
            if is_ahead:
                ahead += 1
                decided += message
            else:
                decided += problem.transfer_costs(edge, places[other], from_source=from_source)
        least = float(belief.min())
        self.excess[task] = belief - least
        share = self.excess[task] / max(ahead, len(incoming) - ahead, 1)
        for edge_number, message, is_ahead in incoming:
            self.shares[edge_number, task] = (share if is_ahead else self.absent[task]) - message
        return int(np.argmin(decided)), least
