"""What each of a task's candidates would do to the plan in place of the planned one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from optimizer.candidate import Candidate
from optimizer.candidates import Candidates
from optimizer.offer_table import Mask
from optimizer.solvers.problem import Floats, Indices

DECIMALS = 9  # a difference beyond these comes from rounding, and must not decide an order
SAME_COST = 1e-9


class Swap(NamedTuple):
    candidate: Candidate
    billed_hours: float
    extra_cost: float


@dataclass(frozen=True, eq=False)
class Swaps:
    """Each array goes over the candidates, and each list of positions is worked out when read."""

    candidates: Candidates
    planned: int
    billed_hours: Floats
    extra_cost: Floats
    total_hours: Floats  # of the longest path through this task
    job_hours: Floats | None  # None where time decides nothing
    in_time: Mask
    in_budget: Mask
    is_taken: Mask  # a task running at the same time has it
    is_free: Mask  # it is not taken, and draws on no more of a contested pool

    def __getitem__(self, position: int) -> Swap:
        # Adding zero turns -0.0 into 0.0.
        extra_cost = round(float(self.extra_cost[position]), DECIMALS) + 0.0
        return Swap(self.candidates.items[position], float(self.billed_hours[position]), extra_cost)

    @cached_property
    def is_allowed(self) -> Mask:
        """Within the job's limits."""
        allowed = self.in_time & self.in_budget & self.is_free
        allowed[self.planned] = True
        return allowed

    @cached_property
    def _keys(self) -> list[NDArray[Any]]:
        """What ranks the swaps, the weightiest first."""
        standing = self.candidates.standing.copy()
        standing[self.planned] = -1
        by_time = [] if self.job_hours is None else [self.job_hours]
        return [standing, *by_time, self.extra_cost.round(DECIMALS)]

    def best(self, among: Mask, count: int | None = None) -> Indices:
        """The positions of the best so many, or of all, best first."""
        positions = np.flatnonzero(among)
        if count is not None:
            positions = _least(self._keys, positions, count)
        # lexsort goes by its last key first.
        return positions[np.lexsort([key[positions] for key in reversed(self._keys)])][:count]

    def saving_most(self, among: Mask) -> Indices:
        """Those that the job allows and that save money, the cheapest first."""
        saving = self.best(among & self.is_allowed & (self.extra_cost < -SAME_COST))
        return saving[np.argsort(self.extra_cost[saving], kind="stable")]

    def too_slow(self, among: Mask) -> Indices:
        """Those that would save money if time allowed, the cheapest first."""
        is_slower = ~self.in_time
        if self.job_hours is not None:
            is_slower |= self.job_hours > self.job_hours[self.planned]
        slow = np.flatnonzero(among & is_slower & self.is_free & (self.extra_cost < -SAME_COST))
        return slow[np.argsort(self.extra_cost[slow], kind="stable")]

    def over_budget(self, among: Mask) -> Indices:
        """Those that only the budget rules out, best first."""
        return self.best(among & self.in_time & self.is_free & ~self.is_allowed)


def _least(keys: list[NDArray[Any]], positions: Indices, count: int) -> Indices:
    """Some of the positions, in their order, that include the first `count` by the keys."""
    *ranks, costs = keys
    sure = []
    for key in ranks:
        # These have few distinct values, on which a partition is slow.
        while len(positions) > count:
            values = key[positions]
            is_least = values == values.min()
            if np.count_nonzero(is_least) >= count:
                positions = positions[is_least]
                break
            sure.append(positions[is_least])
            positions, count = positions[~is_least], count - len(sure[-1])
    if len(positions) > count:
        values = costs[positions]
        positions = positions[values <= np.partition(values, count - 1)[count - 1]]
    return np.sort(np.concatenate([*sure, positions]))
