"""A good placement within the limits, found quickly, for the exact solvers to start from."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from optimizer.solvers.limits import Stop
from optimizer.solvers.problem import Choice, Edge, Floats, Problem, Solution, cheaper, slack
from optimizer.solvers.sharing import Stock

_PLACES_TRIED = 4
# The charges count for less in each pass. They start high, so that the time to spare and the
# scarce machines go to the tasks that save most with them.
_WEIGHTS_OF_CHARGES = (2, 1.5, 1.2, 1, 0.8, 0.5, 0, 0)


def first_placement(problem: Problem, deadline: float | None) -> Solution | None:
    """Any placement that meets the deadline and overdraws nothing, whatever the time limit."""
    descent = _Descent(problem, deadline)
    found = (descent.solution(descent.moved(start)) for start in _starts(problem, deadline))
    return next(filter(None, found), None)


def fast_placement(problem: Problem) -> Solution | None:
    """One that overdraws nothing, and in which each task loses as little time as it can."""
    soonest = problem.total_hours(problem.least_hours(), None)
    choices = map(_Descent(problem, soonest).moved, _starts(problem, soonest))
    choice = next(filter(None, choices), None)
    return problem.solution(choice, "local_search") if choice else None


def good_placement(
    problem: Problem, deadline: float | None, charges: list[Floats], hint: Choice | None, stop: Stop
) -> Solution | None:
    """The cheapest that moving one task at a time reaches, from `hint` and other starts.

    `charges` are, for each task and option, the price of its hours and of its scarce machines.
    """
    descent, best = _Descent(problem, deadline), None
    for start in chain(filter(None, [hint]), _starts(problem, deadline)):
        choice: Choice | None = start
        for weight in _WEIGHTS_OF_CHARGES:
            if choice is None or stop.is_due(best):
                break
            choice = descent.moved(choice, [weight * of_task for of_task in charges])
            best = cheaper(best, descent.solution(choice))
    return best


def _starts(problem: Problem, deadline: float | None) -> Iterator[Choice]:
    """Every task on its best option in one place, for a few places, and then anywhere.

    The best is the cheapest, or the fastest if there is a deadline.
    """
    ranks = [
        np.lexsort((options.cost,) if deadline is None else (options.cost, options.hours))
        for options in problem.options
    ]
    lacking, totals = np.zeros((2, len(problem.kind_of)))
    for task in range(len(problem.options)):
        costs, _ = problem.cheapest_by_place(task)
        lacking += costs == np.inf
        totals += np.where(costs == np.inf, costs.min(), costs)
    for place in np.lexsort((totals, lacking))[:_PLACES_TRIED]:
        # argmax gives the first match, and the best option of all if there is none.
        yield [
            int(order[np.argmax(options.place[order] == place)])
            for options, order in zip(problem.options, ranks, strict=True)
        ]
    yield [int(order[0]) for order in ranks]


class _Descent:
    def __init__(self, problem: Problem, deadline: float | None) -> None:
        self._problem = problem
        self._limit = np.inf if deadline is None else slack(deadline)
        self._outbound: list[list[Edge]] = [[] for _ in problem.options]
        for edge in problem.edges:
            self._outbound[edge.source].append(edge)

    def solution(self, choice: Choice | None) -> Solution | None:
        """None unless it meets the deadline."""
        found = None if choice is None else self._problem.solution(choice, "local_search")
        return found if found and found.hours <= self._limit else None

    def moved(self, choice: Choice, charges: Sequence[Floats] = ()) -> Choice | None:
        """Move each task in turn to its best option, with `charges` added to their costs.

        A task that cannot be in time takes the option that is least late. The result is None if
        the earlier tasks have taken all the machines that one could use.
        """
        problem, stock = self._problem, Stock(self._problem.scarce_sizes)
        picked = list(zip(problem.options, choice, strict=True))
        places = [int(options.place[pick]) for options, pick in picked]
        hours = [float(options.hours[pick]) for options, pick in picked]
        tails = problem.tails(hours, places)
        moved, finishes = list(choice), [0.0] * len(choice)
        for task, options in enumerate(problem.options):
            start, tail = np.zeros((2, len(options.ids)))
            for edge in problem.inbound[task]:
                moving = edge.hours * (options.place != places[edge.source])
                start = np.maximum(start, finishes[edge.source] + moving)
            for edge in self._outbound[task]:
                moving = edge.hours * (options.place != places[edge.target])
                tail = np.maximum(tail, moving + hours[edge.target] + tails[edge.target])
            is_served = stock.can_serve(problem, task)
            if not is_served.any():
                return None
            ends = np.where(is_served, start + options.hours + tail, np.inf)
            is_open = is_served & (ends <= max(self._limit, ends.min()))
            costs = self._with_transfers(task, places) + (charges[task] if charges else 0)
            pick = moved[task] = int(np.argmin(np.where(is_open, costs, np.inf)))
            stock.try_to_serve(problem, task, pick)
            places[task] = int(options.place[pick])
            finishes[task] = float(start[pick] + options.hours[pick])
        return moved

    def _with_transfers(self, task: int, places: list[int]) -> Floats:
        problem = self._problem
        by_place = np.zeros(len(problem.kind_of))
        for edge in (*problem.inbound[task], *self._outbound[task]):
            if edge.cost is not None:
                is_inbound = edge.target == task
                other = places[edge.source if is_inbound else edge.target]
                by_place += problem.transfer_costs(edge, other, from_source=is_inbound)
        options = problem.options[task]
        return options.cost + by_place[options.place]
