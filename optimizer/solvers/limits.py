"""When a search stops."""

import math
import time
from typing import NamedTuple

from optimizer.solvers.problem import Solution, slack


class OutOfTimeError(Exception):
    """The time limit came before any placement, or any proof that there is none."""


class Stop(NamedTuple):
    """At a time on the monotonic clock, or as soon as a placement costs no more than `enough`."""

    at: float
    enough: float = -math.inf

    @property
    def seconds_left(self) -> float:
        return max(self.at - time.monotonic(), 0.0)

    def is_due(self, best: Solution | None = None) -> bool:
        has_enough = (
            best is not None and self.enough > -math.inf and best.cost <= slack(self.enough)
        )
        return has_enough or time.monotonic() >= self.at

    def after_share(self, share: float) -> "Stop":
        """An earlier stop, for a step that may take only so much of the time that is left."""
        return self._replace(at=self.at - self.seconds_left * (1 - share))
