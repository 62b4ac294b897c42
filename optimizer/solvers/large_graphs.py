"""The cheapest placement of a large graph that is no sweep."""

from optimizer.solvers.bounds import Bounded
from optimizer.solvers.cores import solve_in_cores
from optimizer.solvers.descent import good_placement
from optimizer.solvers.limits import Stop
from optimizer.solvers.priced_limits import price_limits
from optimizer.solvers.problem import Problem, Solution, cheaper

_SHARE_OF_A_STEP = 0.4  # of the time left


def solve_large_graph(
    problem: Problem,
    bounded: Bounded,
    deadline: float | None,
    known: Solution | None,
    lower: float,
    stop: Stop,
) -> Solution | None:
    """Find a bound and a good placement first, as HiGHS may find neither in so large a program."""
    priced = price_limits(problem, bounded, deadline, stop.after_share(_SHARE_OF_A_STEP))
    pause = stop.after_share(_SHARE_OF_A_STEP)
    start = good_placement(problem, deadline, priced.charges, priced.choice, pause)
    lower = max(lower, priced.lower)
    return solve_in_cores(problem, priced.floors, lower, deadline, cheaper(known, start), stop)
