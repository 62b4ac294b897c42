"""A price on each task's hours, under which tasks can choose without regard to the deadline.

Charge for the hours along some paths through the job, and pay back the deadline's worth for each.
No placement that is in time comes out dearer, so any such prices give a lower bound.
"""

from typing import NamedTuple

import numpy as np

from optimizer.solvers.limits import Stop
from optimizer.solvers.linear_model import Model, Terms, plus
from optimizer.solvers.problem import Floats, Problem, slack


class TimePrices(NamedTuple):
    hourly: Floats  # for each task
    paid_back: float

    @classmethod
    def free(cls, problem: Problem) -> "TimePrices":
        return cls(np.zeros(len(problem.options)), 0.0)

    @classmethod
    def best_for(
        cls, problem: Problem, costs: list[Floats], deadline: float, stop: Stop
    ) -> "TimePrices":
        """Those that share out the time best if each option costs so much, by a linear program."""
        import highspy

        model = Model()
        limit = slack(deadline)
        starts = model.variables([0.0] * len(costs), limit)
        finishes = [
            [(start, 1.0), *_add_task(model, options.hours, of_task)]
            for start, options, of_task in zip(starts, problem.options, costs, strict=True)
        ]
        waits = [
            model.require([*finishes[edge.source], (starts[edge.target], -1)], upper=0)
            for edge in problem.edges
        ]
        ends = [model.require(finish, upper=limit) for finish in finishes]
        highs = model.minimize(model.cost, Stop(stop.at))
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return cls.free(problem)

        prices = np.maximum(-np.array(highs.getSolution().row_dual), 0)
        hourly, inflow = prices[ends], np.zeros(len(costs))
        for edge, row in zip(problem.edges, waits, strict=True):
            hourly[edge.source] += prices[row]
            inflow[edge.target] += prices[row]
        # A path that stops short of the job's end is paid back too.
        paths = prices[ends].sum() + np.maximum(inflow - hourly, 0).sum()
        return cls(hourly, float(paths * limit))


def _add_task(model: Model, hours: Floats, costs: Floats) -> Terms:
    """Let the task take any option that is cheaper than all faster ones. Returns its hours."""
    order = np.lexsort((costs, hours))
    least_so_far = np.minimum.accumulate(costs[order])
    useful = order[np.diff(least_so_far, prepend=np.inf) < 0]
    picks = model.variables((costs[useful] - costs.min()).tolist(), np.inf)
    model.require(plus(picks), 1, 1)
    return list(zip(picks, hours[useful].tolist(), strict=True))
