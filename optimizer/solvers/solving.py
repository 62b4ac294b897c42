"""Choosing a solver: the simplest one that is exact for the problem in hand."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from optimizer.solvers import sharing
from optimizer.solvers.bounds import bound_cost
from optimizer.solvers.descent import fast_placement, first_placement
from optimizer.solvers.integer_program import SMALL_PROGRAM, count_variables, solve_integer_program
from optimizer.solvers.limits import OutOfTimeError, Stop
from optimizer.solvers.problem import Problem, Solution, cheaper, slack
from optimizer.solvers.pruning import efficient_options, undominated_places, within_deadline
from optimizer.solvers.sweep_paths import sweep_cover
from optimizer.solvers.tree_solver import solve_forest

_FRONTIER_STEPS = 200  # plans closer in time than this share of the span count as one point
_PLACES_GUESSED = 8
_SHARE_OF_A_STEP = 0.4  # of the time left
_SAME_TIME = 1e-6  # plans whose hours differ by a smaller share are equally fast
_CLOSE = 0.01  # within this share of the fastest known, it is quicker to step than to halve
_ANY_COST = sys.float_info.max


class Solver:
    """Solves one problem within one time limit. None means that no placement meets the limits.

    Args:
        overtime: the seconds that it may go on for, while it has no placement within the limits.
        keeps_first_ties: use only the first release's methods, which settled its saved plans' ties.
    """

    def __init__(
        self,
        problem: Problem,
        time_limit: float,
        *,
        overtime: float = 0,
        keeps_first_ties: bool = False,
    ) -> None:
        self.problem = problem
        self._stop = Stop(time.monotonic() + time_limit)
        self._overtime = overtime
        self._keeps_first_ties = keeps_first_ties
        self._cheapest_by_deadline: dict[float | None, Solution | None] = {}

    def best(
        self, minimize: Literal["cost", "time"], deadline: float | None, budget: float | None
    ) -> Solution | None:
        """The cheapest placement, or the cheapest of the fastest."""
        if minimize == "cost":
            return self._within_budget(deadline, budget)
        fastest = self.fastest(budget)
        if fastest and deadline is not None and fastest.hours > slack(deadline):
            # If time ran out, one that meets the deadline may have been missed.
            lower = fastest.hours * (1 - fastest.gap)
            fastest = None if lower > slack(deadline) else self._within_budget(deadline, budget)
            fastest = fastest and fastest._replace(optimal=False, gap=1 - lower / fastest.hours)
        if fastest is None:
            return None
        tied = self.cheapest(fastest.hours, known=fastest) or fastest
        if fastest.optimal:
            return tied
        return tied._replace(optimal=False, gap=fastest.gap)

    def _within_budget(self, deadline: float | None, budget: float | None) -> Solution | None:
        found = self.cheapest(deadline)
        if found is None or budget is None:
            return found
        if self._overtime and found.lower <= slack(budget) < found.cost:
            again = self._search(deadline, found, self._in_overtime(budget))
            found = self._cheapest_by_deadline[deadline] = again or found
        return found if found.cost <= slack(budget) else None

    def cheapest(
        self, deadline: float | None = None, known: Solution | None = None
    ) -> Solution | None:
        """The cheapest placement that meets the deadline. `known` is any one that meets it."""
        if known:
            other = self._search(deadline, known, self._stop) or known
            return other if other.cost <= slack(known.cost) else known.above(other.lower)
        if deadline not in self._cheapest_by_deadline:
            found = self._until_placed(partial(self._search, deadline, None))
            self._cheapest_by_deadline[deadline] = found
        return self._cheapest_by_deadline[deadline]

    def _until_placed(self, search: Callable[[Stop], Solution | None]) -> Solution | None:
        """Search within the limit. If that finds nothing, any placement in overtime will do."""
        try:
            return search(self._stop)
        except OutOfTimeError:
            if not self._overtime:
                raise
            return search(self._in_overtime(_ANY_COST))

    def _in_overtime(self, enough: float) -> Stop:
        return Stop(self._stop.at + self._overtime, enough)

    def _search(
        self, deadline: float | None, known: Solution | None, stop: Stop
    ) -> Solution | None:
        problem = self.problem if deadline is None else within_deadline(self.problem, deadline)
        if problem is None:
            return None
        if (found := solve_forest(problem)) and self._is_allowed(found, deadline):
            return found
        lower = found.cost if found else 0.0
        if problem.supply_sizes:
            lower = max(sharing.least_cost(problem), lower)
            if lower == np.inf:
                return None
            guess = sharing.first_come(problem)
            if guess and self._is_allowed(guess, deadline):
                known = cheaper(guess, known)
            if known and known.cost <= slack(lower):
                return known.above(lower)
        problem = efficient_options(problem)
        if self._is_large(problem) and (cover := sweep_cover(problem, deadline is not None)):
            known = known or self._any_in_time(problem, deadline)
            if known is None and self._is_out_of_reach(problem, deadline):
                return None
            from optimizer.solvers.sweep_solver import solve_sweep  # most plans can do without

            found = solve_sweep(problem, cover, deadline, known, stop)
            return found and found.above(max(lower, found.lower))
        return self._search_any_graph(undominated_places(problem), deadline, known, lower, stop)

    def _search_any_graph(
        self,
        problem: Problem,
        deadline: float | None,
        known: Solution | None,
        lower: float,
        stop: Stop,
    ) -> Solution | None:
        bounded = bound_cost(problem, stop)
        if not self._is_allowed(bounded.best, deadline):
            start = known or self._any_in_time(problem, deadline)
        elif bounded.is_proven:
            return bounded.best
        else:
            start = bounded.best if self._keeps_first_ties else cheaper(bounded.best, known)
        if start is None and self._is_out_of_reach(problem, deadline):
            return None
        lower = max(lower, bounded.lower)
        pruned = bounded.within_cost(problem, start.cost) if start else problem
        if self._is_large(pruned):
            from optimizer.solvers.large_graphs import solve_large_graph  # likewise

            return solve_large_graph(problem, bounded, deadline, start, lower, stop)
        return solve_integer_program(
            pruned, "cost", stop=stop, deadline=deadline, known=start, lower=lower
        )

    def _any_in_time(self, problem: Problem, deadline: float | None) -> Solution | None:
        """A guess, or else the fastest placement if that meets the deadline."""
        if not self._keeps_first_ties and (guess := first_placement(problem, deadline)):
            return guess
        if deadline is None or (self._keeps_first_ties and problem.pool_sizes):
            return None
        fastest = self._fastest_of_all
        return fastest if fastest and fastest.hours <= slack(deadline) else None

    def _is_out_of_reach(self, problem: Problem, deadline: float | None) -> bool:
        """Whether it is proven that no placement is so fast, which is far quicker than a search."""
        if deadline is None or (self._keeps_first_ties and problem.pool_sizes):
            return False
        fastest = self._fastest_of_all
        return fastest is None or fastest.hours * (1 - fastest.gap) > slack(deadline)

    @cached_property
    def _fastest_of_all(self) -> Solution | None:
        return self._fastest(None)

    def _is_large(self, problem: Problem) -> bool:
        return not self._keeps_first_ties and count_variables(problem) > SMALL_PROGRAM

    def _is_allowed(self, solution: Solution, deadline: float | None) -> bool:
        is_in_time = deadline is None or solution.hours <= slack(deadline)
        return is_in_time and self._overdraws_nothing(solution)

    def _overdraws_nothing(self, solution: Solution) -> bool:
        """Whether it is known to take no more of a pool or a supply than there is."""
        problem = self.problem
        if self._keeps_first_ties and problem.pool_sizes:
            return False
        return not problem.scarce_sizes or sharing.Stock.serves_all(problem, solution.ids)

    def fastest(self, budget: float | None = None) -> Solution | None:
        """One of the fastest placements within the budget, though not always the cheapest."""
        return self._fastest_of_all if budget is None else self._fastest(budget)

    def _fastest(self, budget: float | None) -> Solution | None:
        problem = undominated_places(efficient_options(self.problem))
        lower = problem.total_hours(problem.least_hours(), None)
        guesses = list(filter(self._overdraws_nothing, _fast_guesses(problem)))
        if not (guesses or self._keeps_first_ties) and (guess := fast_placement(problem)):
            guesses.append(guess)
        if budget is not None:
            cheapest = self._within_budget(None, budget)
            if cheapest is None:
                return None
            guesses = [guess for guess in (*guesses, cheapest) if guess.cost <= slack(budget)]
            problem = bound_cost(problem, self._stop).within_cost(problem, budget)
        known = min(guesses, key=lambda guess: (guess.hours, guess.cost), default=None)
        if known and known.hours <= slack(lower):
            return known._replace(optimal=True, gap=0.0)
        if known:
            problem = within_deadline(problem, known.hours) or problem
        if budget is None:
            problem = _pruned_for_time_alone(problem)
        elif known and self._is_large(problem):
            return self._fastest_by_halving(budget, known, lower)
        return self._until_placed(
            lambda stop: solve_integer_program(
                problem, "time", stop=stop, budget=budget, known=known, lower=lower
            )
        )

    def _fastest_by_halving(self, budget: float, known: Solution, lower: float) -> Solution:
        """Close in on the earliest deadline at which the cheapest placement is within budget."""
        missed = lower  # the latest deadline for which none was found
        while known.hours > slack(lower) and not self._stop.is_due():
            is_close = known.hours - missed < _CLOSE * known.hours
            deadline = known.hours * (1 - _SAME_TIME) if is_close else (missed + known.hours) / 2
            stop = self._stop.after_share(_SHARE_OF_A_STEP)._replace(enough=budget)
            try:
                found = self._search(deadline, None, stop)
                is_out_of_reach = found is None or found.lower > slack(budget)
            except OutOfTimeError:
                found, is_out_of_reach = None, False
            if found and found.cost <= slack(budget):
                known = found
                continue
            missed = deadline
            if is_out_of_reach:
                lower = known.hours if is_close else deadline
            if is_close:
                break
        is_proven = known.hours <= slack(lower)
        return known._replace(optimal=is_proven, gap=0.0 if is_proven else 1 - lower / known.hours)

    def frontier(self, deadline: float | None, budget: float | None) -> list[Solution]:
        """From the cheapest placement to the fastest: each is the cheapest that is so fast."""
        fastest, first = self.best("time", deadline, budget), self.best("cost", deadline, budget)
        if fastest is None or first is None:
            return []
        step = max((first.hours - fastest.hours) / _FRONTIER_STEPS, _SAME_TIME * first.hours)
        points = [first]
        while points[-1].hours - step > fastest.hours and not self._stop.is_due():
            points.append(self.cheapest(points[-1].hours - step, known=fastest) or fastest)
        if points[-1].hours - step > fastest.hours:  # time ran out with points still to find
            fastest = fastest._replace(optimal=False)
        points.append(fastest)
        return [
            point
            for position, point in enumerate(points)
            if all(later.cost > slack(point.cost) for later in points[position + 1 :])
        ]


def _pruned_for_time_alone(problem: Problem) -> Problem:
    """Where cost does not matter, all places are of one kind, so far fewer options are needed."""
    costless = replace(
        problem,
        options=[options._replace(cost=np.zeros_like(options.cost)) for options in problem.options],
        kind_of=np.zeros_like(problem.kind_of),
        forfeits={},
    )
    needed = undominated_places(efficient_options(costless)).options
    pairs = zip(problem.options, needed, strict=True)
    return problem.with_options([every.take(np.isin(every.ids, few.ids)) for every, few in pairs])


def _fast_guesses(problem: Problem) -> list[Solution]:
    """Every task at its fastest: anywhere, and as far as possible in each of the best places."""
    quickest = [np.lexsort((options.cost, options.hours)) for options in problem.options]
    guesses = [problem.solution([int(order[0]) for order in quickest], "lower_bound")]
    served = np.zeros(len(problem.kind_of))
    for options in problem.options:
        served[np.unique(options.place[options.hours == options.hours.min()])] += 1
    for place in np.argsort(-served, kind="stable")[:_PLACES_GUESSED]:
        # argmax gives the first match, and the fastest option of all if there is none.
        choice = [
            int(order[np.argmax(options.place[order] == place)])
            for options, order in zip(problem.options, quickest, strict=True)
        ]
        guesses.append(problem.solution(choice, "lower_bound"))
    if problem.supply_sizes and (guess := sharing.first_come(problem, fastest=True)):
        guesses.append(guess)
    return guesses
