"""Keeping HiGHS's program small: it first gets a core of each task's most promising options.

A placement outside the core costs at least the floor of some option that was left out. So the
best one in the core is the best of all if it beats every such floor; else the core grows.
"""

from bisect import bisect_right

import numpy as np

from optimizer.solvers.integer_program import SMALL_PROGRAM, count_variables, solve_integer_program
from optimizer.solvers.limits import Stop
from optimizer.solvers.problem import Floats, Masks, Problem, Solution, slack

_LARGEST_CORE = 200_000  # variables; HiGHS needs up to 4 KiB for each
_GROWTH = 4
_THRESHOLDS = 256
_TIE = 1e-9
_BEYOND_ANY_COST = 1e30  # stands for infinity, which cannot be subtracted from itself


def solve_in_cores(
    problem: Problem,
    floors: list[Floats],
    lower: float,
    deadline: float | None,
    known: Solution | None,
    stop: Stop,
    largest: int = _LARGEST_CORE,
) -> Solution | None:
    """The cheapest placement, or `known` if the problem has none cheaper. None if there is neither.

    `floors` are, for each task and option, the least that a placement with it costs.
    """
    if known is None:  # a core may hold no placement at all
        return solve_integer_program(problem, "cost", stop=stop, deadline=deadline, lower=lower)
    regrets = [
        _regrets(options.hours * (deadline is not None), of_task)
        for options, of_task in zip(problem.options, floors, strict=True)
    ]
    size = SMALL_PROGRAM
    while not (known.above(lower).optimal or stop.is_due(known)):
        is_hopeful = [of_task <= slack(slack(known.cost)) for of_task in floors]
        core = _core(problem, regrets, is_hopeful, known, size)
        outside = min(
            of_task[~kept].min(initial=np.inf) for of_task, kept in zip(floors, core, strict=True)
        )
        found = solve_integer_program(
            problem.keeping(core),
            "cost",
            stop=stop,
            deadline=deadline,
            known=known,
            starts_from_known=True,
        )
        known = found or known
        lower = max(lower, min(known.lower, float(outside)))
        if size >= largest:
            break
        size = min(size * _GROWTH, largest)
    return known.above(lower)


def _regrets(hours: Floats, floors: Floats) -> Floats:
    """How far each option's floor is above the lowest, among those that are no slower.

    Only the first of several that tie has none, as hundreds of places may.
    """
    order = np.lexsort((floors, hours))
    in_order = np.minimum(floors[order], _BEYOND_ANY_COST)
    lowest = np.minimum.accumulate(in_order)
    is_new_low = np.diff(lowest, prepend=np.inf) < 0
    regrets = np.empty_like(floors)
    regrets[order] = np.where(is_new_low, 0, in_order - lowest + _TIE * (order + 1))
    return regrets


def _core(
    problem: Problem, regrets: list[Floats], is_hopeful: Masks, known: Solution, size: int
) -> Masks:
    """The known placement's options, and as many of least regret as fit in `size` variables."""
    always = [
        (options.ids == pick) | (regret == 0)
        for options, pick, regret in zip(problem.options, known.ids, regrets, strict=True)
    ]

    def within(threshold: float) -> Masks:
        by_task = zip(always, regrets, is_hopeful, strict=True)
        return [kept | (hopeful & (regret <= threshold)) for kept, regret, hopeful in by_task]

    def variables(threshold: float) -> int:
        return count_variables(problem.keeping(within(threshold)))

    thresholds = np.quantile(np.concatenate(regrets), np.linspace(0, 1, _THRESHOLDS)).tolist()
    fitting = bisect_right(thresholds, size, key=variables)
    return within(thresholds[fitting - 1]) if fitting else always
