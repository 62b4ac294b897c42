"""What it costs to move data from one region to another."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from catalog.config import EgressRate
from catalog.rates.book import RateBook
from catalog.rates.tiers import Origin, Tiers, flat
from optimizer.costs.places import INTERNET, Place
from optimizer.costs.routes import Routes, table_routes

# An unknown rate is never reported as a cost. For choosing, it counts as a typical one:
# counted as free, it would draw every job's data onto the clouds that we know least about.
UNKNOWN_RATE_ALLOWANCE = 0.09
OWN_RATE = Origin("config.yaml")


class Tariff(NamedTuple):
    """The rate of one transfer. Each starts at the first tier."""

    tiers: Tiers
    known: bool = True

    def cost(self, gb: float, sharers: int = 1) -> float:
        """A free first amount is split equally among `sharers` such transfers."""
        if sharers > 1 and self.starts_free:
            return self.tiers.cost(gb * sharers) / sharers
        return self.tiers.cost(gb)

    @property
    def starts_free(self) -> bool:
        """Whether a first amount is free, and the rest is not."""
        (_, first_price), *others = self.tiers.steps
        return first_price == 0 and bool(others)

    @property
    def is_free(self) -> bool:
        return self.known and not any(price for _, price in self.tiers.steps)


FREE = Tariff(flat(0.0))
_UNKNOWN = Tariff(flat(UNKNOWN_RATE_ALLOWANCE), known=False)


class Tariffs:
    """The user's own rates, else the fetched ones, else the fallback tables'."""

    def __init__(
        self,
        own: Sequence[EgressRate] = (),
        book: RateBook | None = None,
        uncorrected: bool = False,
    ) -> None:
        """`uncorrected` takes the tables as the first release had them."""
        self._own = {
            (rate.cloud, (rate.region or "").lower()): Tariff(flat(rate.per_gb, OWN_RATE))
            for rate in own
        }
        self.own_rates = frozenset(self._own.items())
        self.book = book or RateBook()
        self.uncorrected = uncorrected
        self._layers_of: dict[str, tuple[Routes, Routes]] = {}

    def _layers(self, cloud: str) -> tuple[Routes, Routes]:
        """The fetched rates and the table's."""
        if cloud not in self._layers_of:
            book = self.book
            fetched = book.kept(("routes", cloud), lambda: Routes(book.traffic(cloud)))
            self._layers_of[cloud] = fetched, table_routes(cloud, self.uncorrected)
        return self._layers_of[cloud]

    def own(self, source: Place) -> Tariff | None:
        """The user's rate for all that leaves a place."""
        return self._own.get((source.cloud, source.region)) or self._own.get((source.cloud, ""))

    def between(self, source: Place, target: Place) -> Tariff:
        """The tariff from one place to another, which may be the same one."""
        if source == target and source.region:
            return FREE
        if source == target:  # no region is named, so the two may or may not be together
            return FREE._replace(known=self.apart(source, target).is_free)
        return self.apart(source, target)

    def apart(self, source: Place, target: Place) -> Tariff:
        """The tariff between two places that are known to differ."""
        if source.is_billed_by_host:
            return FREE
        if own := self.own(source):
            return own
        if source.cloud == INTERNET:
            return FREE  # a host that bills what comes in does so wherever it is from
        fetched, table = self._layers(source.cloud)
        tiers = fetched.find(source, target) or table.find(source, target)
        if tiers is None:
            return _UNKNOWN
        tariff = Tariff(tiers)
        # Without its region, a bucket may be next door or across the world.
        is_vague = source.cloud == target.cloud and not (source.region and target.region)
        return tariff._replace(known=False) if is_vague and not tariff.is_free else tariff

    def least_price(self, source: Place) -> float:
        """The least that a GB can cost to leave a place, or 0 if no rate is known."""
        if own := self.own(source):
            return own.cost(1)
        least = min(routes.least_price for routes in self._layers(source.cloud))
        return min(least, UNKNOWN_RATE_ALLOWANCE) if least < math.inf else 0

    def named_countries(self, cloud: str) -> set[str]:
        """The countries to which the cloud has rates of their own."""
        fetched, table = self._layers(cloud)
        return (fetched.countries | table.countries) - {""}

    def rules_of(self, where: Place) -> Hashable:
        """A value that is equal for two regions of a cloud if no rate tells them apart."""
        layers = self._layers(where.cloud)
        is_named = (where.cloud, where.region) in self._own or any(
            where.region in routes.targets for routes in layers
        )
        if is_named or not where.region:
            return where.region
        return tuple(routes.rules_from(where.region) for routes in layers)


def transfer_hours(gb: float, gigabits_per_second: float) -> float:
    return gb * 8 / gigabits_per_second / 3600
