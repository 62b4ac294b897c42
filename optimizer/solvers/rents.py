"""Rents for scarce machines, under which tasks can choose without regard to each other.

Charge each task a rent for what it draws, and pay back the rent of all that there is. No placement
that fits comes out dearer, so any rents give a lower bound. A linear program finds the best ones.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from optimizer.solvers.limits import Stop
from optimizer.solvers.linear_model import Model, Terms, plus
from optimizer.solvers.problem import NO_SUPPLY, Floats, Problem


class Rents(NamedTuple):
    # For each task, the part of the rent that it pays. Tasks that follow each other can use the
    # same machine, so their parts add up to no more than 1.
    parts: Sequence[float]
    by_supply: dict[int, float]  # for a unit of each of `Problem.scarce_sizes` that has a rent

    @classmethod
    def free(cls, problem: Problem, exempt: Collection[int]) -> "Rents":
        """No rents yet. To `exempt` a task that all others follow leaves them larger parts."""
        pays = [
            float(task not in exempt and problem.competes(task).any())
            for task in range(len(problem.options))
        ]
        rows = zip(problem.starts(pays, None), pays, problem.tails(pays, None), strict=True)
        return cls([own and own / (before + own + after) for before, own, after in rows], {})

    def of_options(self, problem: Problem, task: int) -> Floats:
        charged = np.zeros(len(problem.options[task].ids))
        if self.by_supply and self.parts[task]:
            for supplies, amounts in problem.scarce_draws(task):
                charged += amounts * [self.by_supply.get(key, 0.0) for key in supplies.tolist()]
        return charged * self.parts[task]

    def paid_back(self, problem: Problem) -> float:
        return sum(rent * problem.scarce_sizes[key] for key, rent in self.by_supply.items())

    def best_for(self, problem: Problem, costs: list[Floats], stop: Stop) -> "Rents | None":
        """The rents that share out the machines best if each option costs so much, before rent.

        None if there are too few machines, whatever the rents.
        """
        model = Model()
        drawn: dict[int, Terms] = defaultdict(list)
        for task, part in enumerate(self.parts):
            if part:
                _add_task(model, drawn, problem, task, costs[task], part)
        if not drawn:
            return self._replace(by_supply={})
        import highspy

        sizes = problem.scarce_sizes
        rows = {key: model.require(terms, upper=sizes[key]) for key, terms in drawn.items()}
        highs = model.minimize(model.cost, Stop(stop.at))
        if highs.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
            return None
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return self
        duals = highs.getSolution().row_dual
        return self._replace(
            by_supply={key: -duals[row] for key, row in rows.items() if duals[row] < 0}
        )


def _add_task(
    model: Model, drawn: dict[int, Terms], problem: Problem, task: int, costs: Floats, part: float
) -> None:
    """Let the task take its cheapest option that is not scarce, or any that is cheaper still."""
    plain = costs[~problem.competes(task)].min(initial=np.inf)
    picks = np.flatnonzero(costs < plain)
    if not len(picks):
        return
    worth_having = [*costs[picks].tolist(), *([plain] if plain < np.inf else [])]
    variables = model.variables((cost - min(worth_having) for cost in worth_having), np.inf)
    model.require(plus(variables), 1, 1)
    for supplies, amounts in problem.scarce_draws(task):
        taken = zip(variables, supplies[picks].tolist(), amounts[picks].tolist(), strict=False)
        for variable, key, amount in taken:
            if key != NO_SUPPLY:
                drawn[key].append((variable, amount * part))
