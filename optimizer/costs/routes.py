"""One cloud's rates for traffic, by where it goes from and to."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import cache
from itertools import compress

from catalog.facts.registry import is_later_addition
from catalog.rates import schema, tables
from catalog.rates.schema import RateKey
from catalog.rates.tiers import Tiers, as_tiers, by_key
from optimizer.costs.places import Place

# The two ends of a transfer: from which region, to which region, to which country, from which
# continent and to which. In a rule, an empty field matches anything.
_Route = tuple[str, str, str, str, str]
_Shape = tuple[bool, ...]  # which of a route's fields a rule gives


def _specificity(shape: _Shape) -> tuple[int, ...]:
    """A region outranks a country, that a continent, and then more places outrank fewer."""
    from_region, to_region, to_country, *_ = shape
    return from_region + to_region, to_country, sum(shape), *shape


class Routes:
    def __init__(self, rates: Mapping[RateKey, Tiers]) -> None:
        by_shape: dict[tuple[str, _Shape], dict[tuple[str, ...], Tiers]] = defaultdict(dict)
        leaving: dict[str, set[Hashable]] = defaultdict(set)
        self.targets: set[str] = set()  # the regions that some rule leads to
        self.countries: set[str] = set()  # likewise
        all_steps = set()
        for key, tiers in rates.items():
            if key.kind != "egress" or key.name == schema.INTER_ZONE:
                continue
            route = from_region, to_region, to_country, *_ = _route_of(key)
            by_shape[key.name, tuple(map(bool, route))][tuple(filter(None, route))] = tiers
            leaving[from_region].add((key.name, *route[1:], tiers.steps))
            self.targets.add(to_region)
            self.countries.add(to_country)
            all_steps.add(tiers.steps)
        prices = (price for steps in all_steps for _, price in steps)
        self.least_price = min(prices, default=math.inf)  # of any tier
        self._leaving = {region: frozenset(rules) for region, rules in leaving.items()}
        self._rules: dict[str, list[tuple[_Shape, dict[tuple[str, ...], Tiers]]]] = {}
        for scope, shape in sorted(by_shape, key=lambda key: _specificity(key[1]), reverse=True):
            self._rules.setdefault(scope, []).append((shape, by_shape[scope, shape]))

    def find(self, source: Place, target: Place) -> Tiers | None:
        """The most specific rate between two different regions, even if they are named alike."""
        is_inside_cloud = source.cloud == target.cloud
        to_region = target.region if is_inside_cloud else ""
        actual = (source.region, to_region, target.country, source.continent, target.continent)
        scope = schema.INTER_REGION if is_inside_cloud else schema.INTERNET
        for shape, rules in self._rules.get(scope, ()):
            if tiers := rules.get(tuple(compress(actual, shape))):
                return tiers
        return None

    def rules_from(self, region: str) -> Hashable:
        """A value that is equal for regions whose own rules are, and None if there are none."""
        return self._leaving.get(region)


def _route_of(key: RateKey) -> _Route:
    regions = (key.region or "").lower(), (key.to_region or "").lower()
    return *regions, key.to_country or "", key.continent or "", key.to_continent or ""


@cache
def table_routes(cloud: str, uncorrected: bool) -> Routes:
    if uncorrected and is_later_addition(cloud):
        return Routes({})
    rates = by_key(tables.traffic_rates(cloud, uncorrected=uncorrected))
    distinct: dict[Tiers, Tiers] = {}  # a row that names many regions gives each the same
    tiers = (distinct.setdefault(one, one) for one in map(as_tiers, rates.values()))
    return Routes(dict(zip(rates, tiers, strict=True)))
