"""The rows of one rate, put together so that they can price an amount."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from catalog.rates.schema import WHOLE_DISK, Rate, RateKey


class Origin(NamedTuple):
    """Where a rate is from."""

    source: str
    observed_at: datetime | None = None
    recalled: bool = False


class Tiers(NamedTuple):
    steps: tuple[tuple[float, float], ...]  # (up to this amount, USD), in rising order of amount
    origin: Origin | None = None
    is_by_size: bool = False  # the first step that holds the amount has the price of all of it

    def cost(self, amount: float) -> float:
        """Marginal tiers start from the first, so that more never costs less."""
        if self.is_by_size:
            return next(price for size, price in self.steps if amount <= size)
        total = lower = 0.0
        for upper, price in self.steps:
            total += max(0.0, min(amount, upper) - lower) * price
            lower = upper
        return total

    def holds(self, amount: float) -> bool:
        largest, _ = self.steps[-1]
        return amount <= largest


def flat(price: float, origin: Origin | None = None) -> Tiers:
    return Tiers(((math.inf, price),), origin)


def by_key(rates: Iterable[Rate]) -> dict[RateKey, list[Rate]]:
    """Group one cloud's rows into rates, each with its tiers in order."""
    grouped = defaultdict(list)
    for rate in sorted(rates, key=lambda rate: rate.up_to or math.inf):
        grouped[rate.key].append(rate)
    return dict(grouped)


def as_tiers(rows: list[Rate]) -> Tiers:
    """One of `by_key`'s lists."""
    first = rows[0]
    origin = Origin(first.source or "", first.observed_at, any(row.recalled for row in rows))
    steps = tuple((row.up_to or math.inf, row.price) for row in rows)
    return Tiers(steps, origin, is_by_size=first.unit == WHOLE_DISK)
