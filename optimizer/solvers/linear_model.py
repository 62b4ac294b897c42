"""A linear or integer program, and handing it to HiGHS."""

import logging
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from optimizer.solvers.limits import Stop

Terms = list[tuple[int, float]]  # a sum, as variables with their weights

_log = logging.getLogger("offerbook.optimizer.solvers.linear_model")


def _forget_worker_threads() -> None:
    """A forked child has none of its parent's HiGHS threads, and would wait for them for ever."""
    if highspy := sys.modules.get("highspy"):
        highspy.Highs.resetGlobalScheduler(False)


if sys.platform != "win32":  # which does not fork
    os.register_at_fork(after_in_child=_forget_worker_threads)


def plus(variables: Iterable[int], weight: float = 1) -> Terms:
    return [(variable, weight) for variable in variables]


class Model:
    """Variables are numbered from 0, and none goes below 0. The binaries come first."""

    def __init__(self) -> None:
        self.upper: list[float] = []
        self.cost: list[float] = []
        self.rows: list[tuple[Terms, float, float]] = []
        self.binaries = 0

    def variables(self, costs: Iterable[float], upper: float = 1) -> range:
        """Add a variable for each cost, and return their numbers."""
        first = len(self.cost)
        self.cost += costs
        self.upper += [upper] * (len(self.cost) - first)
        return range(first, len(self.cost))

    def require(self, terms: Terms, lower: float = -np.inf, upper: float = np.inf) -> int:
        """Add a row, and return its number."""
        self.rows.append((terms, lower, upper))
        return len(self.rows) - 1

    def minimize(
        self, objective: list[float], stop: Stop, start: Mapping[int, float] | None = None
    ) -> Any:
        """Return HiGHS, for its results. `start` gives the binaries of a known solution."""
        highs = self._loaded(objective)
        if start:
            variables = np.array(list(start), np.int32)
            highs.setSolution(len(start), variables, np.array(list(start.values())))
        highs.setOptionValue("objective_target", stop.enough)
        highs.setOptionValue("time_limit", stop.seconds_left)
        sizes = len(objective), self.binaries, len(self.rows)
        _log.debug("HiGHS gets %d variables (%d binary) and %d rows", *sizes)
        highs.run()
        _log.debug("HiGHS took %.3f s: %s", highs.getRunTime(), highs.getModelStatus().name)
        return highs

    def _loaded(self, objective: list[float]) -> Any:
        import highspy

        highs = highspy.Highs()
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("mip_rel_gap", 0.0)
        highs.setOptionValue("mip_abs_gap", 1e-8)
        highs.setOptionValue("mip_feasibility_tolerance", 1e-9)

        count, binaries = len(objective), self.binaries
        highs.addVars(count, np.zeros(count), np.array(self.upper, float))
        highs.changeColsCost(count, np.arange(count, dtype=np.int32), np.array(objective))
        integer = np.full(binaries, highspy.HighsVarType.kInteger.value, np.uint8)
        highs.changeColsIntegrality(binaries, np.arange(binaries, dtype=np.int32), integer)

        # HiGHS takes all rows' terms end to end, with the offset at which each row starts.
        rows, lowers, uppers = zip(*self.rows, strict=True)
        columns, weights = zip(*(term for terms in rows for term in terms), strict=True)
        offsets = np.cumsum([0, *map(len, rows[:-1])], dtype=np.int32)
        highs.addRows(
            len(rows),
            np.array(lowers, float),
            np.array(uppers, float),
            len(columns),
            offsets,
            np.array(columns, np.int32),
            np.array(weights, float),
        )
        return highs
