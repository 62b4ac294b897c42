"""Placement as an integer program for HiGHS.

A binary picks each task's option. Along each edge one unit flows from the source's place to the
target's: it either stays in a place, for free, or goes from one kind of place to another. That
takes a variable for each pair of kinds, where the plain model has one for each pair of offers.
"""

from collections import defaultdict
from typing import Literal

import numpy as np

from optimizer.solvers.limits import OutOfTimeError, Stop
from optimizer.solvers.linear_model import Model, Terms, plus
from optimizer.solvers.problem import NO_SUPPLY, Choice, Edge, Problem, Solution, slack

SMALL_PROGRAM = 10_000  # variables; HiGHS often solves one in about a second


def count_variables(problem: Problem) -> int:
    """About how many the program has, which decides its time and memory."""
    # A plain np.unique imports numpy.ma, which is slow.
    places = [np.flatnonzero(np.bincount(options.place)) for options in problem.options]
    kinds = [len(set(problem.kind_of[of_task].tolist())) for of_task in places]
    ends = [(edge.source, edge.target) for edge in problem.data_edges]
    moves = sum(kinds[source] * kinds[target] for source, target in ends)
    stays = sum(min(len(places[source]), len(places[target])) for source, target in ends)
    return moves + stays + sum(len(options.ids) for options in problem.options)


class _Formulation(Model):
    """The variables and rows of a placement problem."""

    def __init__(self, problem: Problem, with_costs: bool) -> None:
        super().__init__()
        self.problem, self.with_costs = problem, with_costs
        self.picks = [self.variables(options.cost.tolist()) for options in problem.options]
        self.binaries = len(self.cost)
        self.by_place: list[dict[int, list[int]]] = []
        for picks, options in zip(self.picks, problem.options, strict=True):
            self.require(plus(picks), 1, 1)
            self.by_place.append(defaultdict(list))
            for pick, place in zip(picks, options.place.tolist(), strict=True):
                self.by_place[-1][place].append(pick)
        self.stays = [
            self._add_transfer(edge) if edge.cost is not None else {} for edge in problem.edges
        ]
        for pool, size in problem.pool_sizes.items():
            self._add_pool(pool, size)
        if problem.supply_sizes:
            self._add_supplies()

    def _add_transfer(self, edge: Edge) -> dict[int, int]:
        """Add an edge's flow. Returns, by place, the variable that is 1 if both tasks are there."""
        ends = self.by_place[edge.source], self.by_place[edge.target]
        shared = sorted(ends[0].keys() & ends[1].keys())
        stays = dict(zip(shared, self.variables([0.0] * len(shared)), strict=True))
        for end in ends:
            for place, stay in stays.items():
                self.require([(stay, 1), *plus(end[place], -1)], upper=0)
        if not self.with_costs or edge.cost is None:
            return stays
        self._add_forfeits(edge, stays)
        sent, received = (self._balances(end, stays) for end in ends)
        target_kinds = list(received)
        for source_kind in sent:
            moves = self.variables(edge.cost[source_kind, target_kinds].tolist())
            sent[source_kind] += plus(moves)
            for target_kind, move in zip(target_kinds, moves, strict=True):
                received[target_kind].append((move, 1))
        for terms in (*sent.values(), *received.values()):
            self.require(terms, 0, 0)
        return stays

    def _add_forfeits(self, edge: Edge, stays: dict[int, int]) -> None:
        """A stay is shared out among the source's options in that place, each at its forfeit."""
        forfeits = self.problem.forfeits_of(edge.source)
        if forfeits is None:
            return
        first_pick = self.picks[edge.source].start
        for place, stay in stays.items():
            picks = self.by_place[edge.source][place]
            amounts = [float(forfeits[pick - first_pick]) for pick in picks]
            if any(amounts):
                shares = self.variables(amounts)
                self.require([(stay, -1), *plus(shares)], 0, 0)
                for share, pick in zip(shares, picks, strict=True):
                    self.require([(share, 1), (pick, -1)], upper=0)

    def _balances(
        self, picks_by_place: dict[int, list[int]], stays: dict[int, int]
    ) -> dict[int, Terms]:
        """By kind of place, what stays less what is picked. The moves must bring each to zero."""
        balances: dict[int, Terms] = defaultdict(list)
        for place, picks in picks_by_place.items():
            staying = [(stays[place], 1.0)] if place in stays else []
            balances[int(self.problem.kind_of[place])] += plus(picks, -1) + staying
        return balances

    def _add_pool(self, pool: int, size: int) -> None:
        used = {}
        for task, options in enumerate(self.problem.options):
            using = np.flatnonzero(options.pool == pool).tolist()
            used[task] = [(self.picks[task][pick], float(options.prepaid[pick])) for pick in using]
        self._add_flow(used, size)

    def _add_supplies(self) -> None:
        problem = self.problem
        used_of: dict[int, dict[int, Terms]] = defaultdict(lambda: defaultdict(list))
        for task, picks in enumerate(self.picks):
            supplies, amounts = (column.tolist() for column in problem.draws_of(task))
            for pick, supply, amount in zip(picks, supplies, amounts, strict=True):
                if supply != NO_SUPPLY:
                    used_of[supply][task].append((pick, amount))
        for supply, used in used_of.items():
            size = problem.supply_sizes[supply]
            users = sum(1 << task for task in used)
            if any(problem.earlier[task] & users for task in used):
                self._add_flow(used, size)
            else:  # all may run at once, so nothing is handed on
                self.require([term for terms in used.values() for term in terms], upper=slack(size))

    def _add_flow(self, used: dict[int, Terms], size: float) -> None:
        """What tasks share flows along the edges, as each can hand it to those that follow."""
        problem = self.problem
        drawn = self.variables([0.0] * len(self.picks), size)
        self.require(plus(drawn), upper=size)
        into = [[variable] for variable in drawn]
        out_of: list[list[int]] = [[] for _ in drawn]
        handed_on = self.variables([0.0] * len(problem.edges), size)
        for edge, handed in zip(problem.edges, handed_on, strict=True):
            out_of[edge.source].append(handed)
            into[edge.target].append(handed)
        for task in range(len(self.picks)):
            taken = [(pick, -amount) for pick, amount in used.get(task, ())]
            self.require(plus(into[task]) + taken, lower=0)
            self.require(plus(into[task]) + plus(out_of[task], -1), lower=0)

    def binaries_of(self, choice: Choice) -> dict[int, float]:
        chosen = {picks[pick] for picks, pick in zip(self.picks, choice, strict=True)}
        return {variable: float(variable in chosen) for variable in range(self.binaries)}

    def add_schedule(self, deadline: float) -> int:
        """Add each task's start time. Returns the variable for when the job ends."""
        starts = self.variables([0.0] * len(self.picks), np.inf)
        [end] = self.variables([0.0], deadline)

        def less_finish(task: int) -> Terms:
            hours = (-self.problem.options[task].hours).tolist()
            return [(starts[task], -1), *zip(self.picks[task], hours, strict=True)]

        for edge, stays in zip(self.problem.edges, self.stays, strict=True):
            terms = [(starts[edge.target], 1.0), *less_finish(edge.source)]
            self.require(terms + plus(stays.values(), edge.hours), lower=edge.hours)
        for task in sorted(set(range(len(starts))) - {edge.source for edge in self.problem.edges}):
            self.require([(end, 1), *less_finish(task)], lower=0)
        return end


def solve_integer_program(
    problem: Problem,
    minimize: Literal["cost", "time"],
    *,
    stop: Stop,
    deadline: float | None = None,
    budget: float | None = None,
    known: Solution | None = None,
    lower: float = 0.0,
    starts_from_known: bool = False,
) -> Solution | None:
    """The best placement within the limits, or None if there is none.

    `known` is a placement within them and `lower` a bound, to fall back on if time runs out.
    Starting from `known` is quicker, but settles ties in another way.
    """
    import highspy

    model = _Formulation(problem, with_costs=minimize == "cost" or budget is not None)
    objective = model.cost
    if budget is not None:
        costs = [(variable, cost) for variable, cost in enumerate(model.cost) if cost]
        model.require(costs, upper=slack(budget))
    if minimize == "time" or deadline is not None:
        end = model.add_schedule(np.inf if deadline is None else slack(deadline))
        if minimize == "time":
            objective = [float(variable == end) for variable in range(len(model.cost))]

    known_choice = problem.choice_of(known) if known else None
    start = model.binaries_of(known_choice) if known_choice and starts_from_known else None
    highs = model.minimize(objective, stop, start)
    status, info = highs.getModelStatus(), highs.getInfo()
    found = [known] if known else []
    if info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible:
        values = np.array(highs.getSolution().col_value)
        choice = [int(np.argmax(values[picks.start : picks.stop])) for picks in model.picks]
        found.insert(0, problem.solution(choice, "highs"))
    if status == highspy.HighsModelStatus.kInfeasible and not known_choice:
        return known._replace(optimal=True, gap=0.0) if known else None
    if not found:
        raise OutOfTimeError

    def measure(solution: Solution) -> float:
        return solution.cost if minimize == "cost" else solution.hours

    best = min(found, key=measure)
    bound = max(lower, info.mip_dual_bound if np.isfinite(info.mip_dual_bound) else 0.0)
    if status == highspy.HighsModelStatus.kOptimal or measure(best) <= slack(lower):
        return best._replace(optimal=True, gap=0.0)
    return best._replace(optimal=False, gap=max(0.0, 1 - bound / measure(best)))
