"""The cheapest placement of a sweep, by branch and bound over the options of its hubs."""

import heapq
import itertools
import logging
import math
from dataclasses import dataclass, field, replace

import numpy as np

from optimizer.solvers.cores import solve_in_cores
from optimizer.solvers.integer_program import SMALL_PROGRAM, count_variables
from optimizer.solvers.limits import OutOfTimeError, Stop
from optimizer.solvers.problem import Problem, Solution, cheaper, slack
from optimizer.solvers.split_sweep import Floors, SplitSweep
from optimizer.solvers.sweep_paths import Cover

_LEAST_PROGRESS = 0.15  # the share of the gap that a round must close, to be followed by another
_SHARE_FOR_PACKING = 0.3  # of the time left

_log = logging.getLogger("offerbook.optimizer.solvers.sweep_solver")
_serials = itertools.count()


@dataclass(order=True)
class _Branch:
    """Some of the placements. The lowest bound sorts first, and on a tie the newest branch."""

    lower: float
    sweep: SplitSweep = field(compare=False)
    last_bound: float = field(default=-math.inf, compare=False)  # that of its last round alone
    was_split: bool = field(default=False, compare=False)
    is_for_highs: bool = field(default=False, compare=False)
    age: int = field(default_factory=lambda: -next(_serials), init=False)


def solve_sweep(
    problem: Problem, cover: Cover, deadline: float | None, known: Solution | None, stop: Stop
) -> Solution | None:
    """The cheapest placement that meets the deadline. `known` is any one that does.

    Raises:
        OutOfTimeError: none was found in time, but there may be one.
    """
    least = sum(float(options.cost.min()) for options in problem.options)
    return _Search(known, stop).run(_Branch(least, SplitSweep.evenly(problem, cover, deadline)))


class _Search:
    def __init__(self, known: Solution | None, stop: Stop) -> None:
        self._best, self._stop = known, stop
        self._given_up = math.inf  # the lowest bound of the branches that HiGHS did not finish

    def run(self, whole: _Branch) -> Solution | None:
        waiting = [whole]
        while waiting and self._may_win(waiting[0]) and not self._stop.is_due(self._best):
            branch = heapq.heappop(waiting)
            try:
                following = self._explore(branch)
            except OutOfTimeError:
                heapq.heappush(waiting, branch)
                break
            for each in filter(self._may_win, following):
                heapq.heappush(waiting, each)
        lower = min(self._given_up, waiting[0].lower if waiting else math.inf)
        if self._best is None and lower < math.inf:
            raise OutOfTimeError
        return self._best and self._best.above(lower)

    @property
    def _best_cost(self) -> float:
        return self._best.cost if self._best else math.inf

    def _may_win(self, branch: _Branch) -> bool:
        return slack(branch.lower) < self._best_cost

    def _explore(self, branch: _Branch) -> list[_Branch]:
        """Raise the branch's bound by one round. Returns the branches that take its place."""
        sweep = branch.sweep
        floors = sweep.floors(self._stop)
        branch.lower = max(branch.lower, floors.lower)
        _log.debug("A branch needs %.4f or more; the best has %.4f", branch.lower, self._best_cost)
        if self._may_win(branch):
            self._improve(branch, floors)
        if branch.is_for_highs or not self._may_win(branch):
            return []
        rents = sweep.rents.best_for(sweep.problem, sweep.before_rent(floors), self._stop)
        if rents is None:
            return []

        highest = slack(slack(self._best_cost))  # floors are sums, each term with its own rounding
        masks = [(of_task <= highest) & (of_task < math.inf) for of_task in floors.by_task]
        sweep = replace(sweep.rebalanced(floors), rents=rents).keeping(dict(enumerate(masks)))
        following = replace(branch, sweep=sweep, last_bound=floors.lower)
        gap = self._best.cost - branch.lower if self._best else abs(branch.lower)
        if floors.lower - branch.last_bound > _LEAST_PROGRESS * gap:
            return [following]
        if (hub := _hub_to_split(following)) is None:
            return [replace(following, is_for_highs=True)]
        if rents.by_supply and not branch.was_split:
            self._share_out(branch, floors)
        of_hub = floors.by_task[hub][masks[hub]]
        return [
            _Branch(max(branch.lower, floor), sweep.keeping({hub: is_its_option}), was_split=True)
            for floor, is_its_option in zip(of_hub, np.eye(len(of_hub), dtype=bool), strict=True)
        ]

    def _improve(self, branch: _Branch, floors: Floors) -> None:
        """Look in the branch for a placement that beats the best."""
        sweep, stop = branch.sweep, self._stop
        if not branch.is_for_highs:
            picks = {hub: int(np.argmin(floors.by_task[hub])) for hub in sweep.cover.hubs}
            self._best = cheaper(self._best, sweep.placed(picks, floors, stop))
            return
        found = solve_in_cores(
            sweep.problem, floors.by_task, branch.lower, sweep.deadline, self._best, stop
        )
        self._best = cheaper(self._best, found)
        if found and not found.optimal:
            self._given_up = min(self._given_up, found.lower)

    def _share_out(self, branch: _Branch, floors: Floors) -> None:
        """HiGHS packs scarce machines better than paths in turn do, which no split would mend."""
        sweep, stop = branch.sweep, self._stop.after_share(_SHARE_FOR_PACKING)
        if self._best:
            arguments = floors.by_task, branch.lower, sweep.deadline, self._best, stop
            self._best = solve_in_cores(sweep.problem, *arguments, largest=SMALL_PROGRAM)


def _hub_to_split(branch: _Branch) -> int | None:
    """None if HiGHS would do better."""
    sweep = branch.sweep
    undecided = sweep.undecided()
    # The paths cannot disagree over one task alone. A first split still lets the rents differ.
    if branch.was_split and len(undecided) < 2:
        return None
    if count_variables(sweep.whole.keeping(sweep.kept)) <= SMALL_PROGRAM:
        return None
    return next((hub for hub in sweep.cover.hubs if hub in undecided), None)
