"""Sorting places into kinds: those of a kind have the same tariffs to and from everywhere else.

The solvers' work grows with the square of the number of kinds, so there should be as few as the
rates allow.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optimizer.costs.places import Place
from optimizer.costs.transfer import Tariff, Tariffs

Group = list[Place]
_NO_RULES = (None, None)  # in either of the two layers of rates
_MOST_KEPT = 16


class Kinds(NamedTuple):
    groups: list[Group]
    tariffs: list[Tariff]  # most pairs share one, so each distinct one is costed only once
    # For each two kinds, or two places of one kind, the position of their tariff.
    between: NDArray[np.intp]


def kinds_of(places: Sequence[Place], tariffs: Tariffs) -> Kinds:
    """The kinds of the sorted places. Jobs that differ in little else span the same places."""
    kept: dict[Hashable, Kinds] = tariffs.book.kept("kinds", dict)
    key = (tuple(places), tariffs.own_rates)
    found = kept.get(key)
    if found is None:
        if len(kept) >= _MOST_KEPT:
            kept.clear()
        found = kept[key] = _merged(_with_tariffs(_written_alike(places, tariffs), tariffs))
    return found


def first_kinds_of(places: Sequence[Place], tariffs: Tariffs) -> Kinds:
    """The kinds in the first release's order, by which a saved plan's ties were settled."""

    def first_name(place: Place) -> tuple[str, str, str]:
        has_rules = tariffs.rules_of(place) != _NO_RULES
        return place.cloud, place.region if has_rules else "*", place.continent

    groups = defaultdict(list)
    for place in places:
        groups[first_name(place)].append(place)
    return _with_tariffs([groups[name] for name in sorted(groups)], tariffs)


def _written_alike(places: Sequence[Place], tariffs: Tariffs) -> list[Group]:
    """Group the places that no rule tells apart. Different groups may still come out alike."""
    clouds = {place.cloud for place in places}
    countries = set().union(*map(tariffs.named_countries, clouds))
    groups: dict[Hashable, Group] = defaultdict(list)
    for place in places:
        where = place.cloud, place.continent, place.country in countries and place.country
        groups[where, place.is_billed_by_host, tariffs.rules_of(place)].append(place)
    return list(groups.values())


def _with_tariffs(groups: list[Group], tariffs: Tariffs) -> Kinds:
    distinct: list[Tariff] = []
    numbers: dict[Hashable, int] = {}

    def number_of(source: Place, target: Place) -> int:
        tariff = tariffs.apart(source, target)
        number = numbers.setdefault(tariff.tiers.steps, len(distinct))
        if number == len(distinct):
            distinct.append(tariff)
        return number

    targets = [group[0] for group in groups]
    rows = []
    for source in targets:
        countries = tariffs.named_countries(source.cloud)
        abroad: dict[Hashable, int] = {}  # another cloud's regions differ only in where they are
        row = []
        for target in targets:
            if target.cloud == source.cloud:
                row.append(number_of(source, target))
                continue
            where = target.continent, target.country in countries and target.country
            if where not in abroad:
                abroad[where] = number_of(source, target)
            row.append(abroad[where])
        rows.append(row)
    return Kinds(groups, distinct, np.array(rows, np.intp))


def _merged(kinds: Kinds) -> Kinds:
    """Join the lone regions that are alike, as most are where each pair has a rate of its own."""
    joined: list[list[int]] = []  # positions in `kinds.groups`
    lone: dict[Hashable, list[list[int]]] = defaultdict(list)
    for position, (first, *others) in enumerate(kinds.groups):
        peers = [] if others else lone[first.cloud, first.continent]
        twins = next((peer for peer in peers if _are_twins(kinds.between, position, peer[0])), [])
        if not twins:
            joined.append(twins)
            peers.append(twins)
        twins.append(position)
    groups = [[place for one in twins for place in kinds.groups[one]] for twins in joined]
    # From each kind's first to each one's last, so that a joined kind has a tariff within it.
    ends = np.ix_([twins[0] for twins in joined], [twins[-1] for twins in joined])
    return Kinds(groups, kinds.tariffs, kinds.between[ends])


def _are_twins(between: NDArray[np.intp], one: int, other: int) -> bool:
    """Whether swapping two lone places would change no tariff."""
    differs = (between[one] != between[other]) | (between[:, one] != between[:, other])
    differs[one] = differs[other] = False
    return bool(between[one, other] == between[other, one] and not differs.any())
