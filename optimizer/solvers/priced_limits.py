"""A lower bound for any graph that counts the deadline and scarce machines, by pricing them."""

from typing import NamedTuple

import numpy as np

from optimizer.solvers.bounds import Bounded, bound_cost
from optimizer.solvers.limits import Stop
from optimizer.solvers.problem import Choice, Floats, Problem
from optimizer.solvers.rents import Rents
from optimizer.solvers.time_prices import TimePrices

_ROUNDS = 4


class Priced(NamedTuple):
    lower: float  # no placement within the limits costs less
    floors: list[Floats]  # for each task and option, the least that one with it costs
    charges: list[Floats]  # for each task and option, the price of its hours and its rent
    choice: Choice | None  # the cheapest with the charges, which may be outside the limits


def price_limits(problem: Problem, plain: Bounded, deadline: float | None, stop: Stop) -> Priced:
    """Improve on a bound that takes no account of the limits."""
    tasks = range(len(problem.options))
    no_charges = [np.zeros(len(options.ids)) for options in problem.options]
    best = Priced(plain.lower, plain.floors, no_charges, problem.choice_of(plain.best))
    if deadline is None and not problem.scarce_sizes:
        return best
    costs, rented = plain.floors, no_charges
    rents, times = Rents.free(problem, exempt=_on_every_path(problem)), TimePrices.free(problem)
    for _ in range(_ROUNDS):
        if stop.is_due():
            break
        if deadline is not None:
            with_rent = [costs[task] + rented[task] for task in tasks]
            times = TimePrices.best_for(problem, with_rent, deadline, stop)
        timed = [times.hourly[task] * problem.options[task].hours for task in tasks]
        if problem.scarce_sizes:
            with_time = [costs[task] + timed[task] for task in tasks]
            rents = rents.best_for(problem, with_time, stop) or rents
            rented = [rents.of_options(problem, task) for task in tasks]
        charges = [timed[task] + rented[task] for task in tasks]
        paid_back = times.paid_back + rents.paid_back(problem)

        bounded = bound_cost(problem.with_charges(charges), stop)
        costs = [bounded.floors[task] - charges[task] for task in tasks]
        if bounded.lower - paid_back > best.lower:
            floors = [of_task - paid_back for of_task in bounded.floors]
            choice = problem.choice_of(bounded.best)
            best = Priced(bounded.lower - paid_back, floors, charges, choice)
    return best


def _on_every_path(problem: Problem) -> set[int]:
    """The tasks beside which no other can run."""
    found, waited_for_by_all_later = set(), -1
    for task in reversed(range(len(problem.options))):
        follows_all = problem.earlier[task] == (1 << task) - 1
        if follows_all and waited_for_by_all_later >> task & 1:
            found.add(task)
        waited_for_by_all_later &= problem.earlier[task]
    return found
