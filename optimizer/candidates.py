"""The offers that fit a task, with their figures as arrays for the solvers."""

import math
from collections.abc import Hashable, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from catalog.facts.billing import Terms
from catalog.facts.endings import ends_at
from catalog.facts.quirks import quirk
from catalog.schema import Offer
from optimizer.candidate import Candidate, Supply, device_of
from optimizer.costs.interruptions import hourly_hazard
from optimizer.costs.places import Place
from optimizer.exemplars import Exemplars, Figure
from optimizer.offer_table import Mask, Rows

_NO_ORIGIN = -1


class DistinctPlaces(NamedTuple):
    distinct: list[Place]
    which: NDArray[np.intp]  # for each candidate, a position in `distinct`


class DistinctDevices(NamedTuple):
    distinct: list[Offer]  # one for each set of accelerators
    which: NDArray[np.intp]  # for each candidate, a position in `distinct`


class Entries(NamedTuple):
    """What each candidate is made from, as parallel arrays."""

    exemplar: Rows
    price: NDArray[np.float64]  # the user's, with 0 for none
    origin: NDArray[np.int32]  # a position in `Exemplars.origins`, or none for an exemplar itself
    row: NDArray[np.int32]  # in the origin's table


class Candidates:
    """Candidates with their figures as arrays, shared by all tasks that ask for the same."""

    def __init__(self, exemplars: Exemplars, entries: Entries) -> None:
        self._exemplars, self._entries = exemplars, entries
        self.items: Sequence[Candidate] = _Items(exemplars, entries)
        self._added_hours_of: dict[float, list[float]] = {}

    @classmethod
    def of(cls, exemplars: Exemplars, items: Iterable[Candidate] = ()) -> "Candidates":
        """Candidates that each stand for themselves."""
        listed = list(items)
        added = exemplars.add(listed)
        price = np.array([item.price or 0 for item in listed], np.float64)
        nowhere = np.full(len(listed), _NO_ORIGIN, np.int32)
        return cls(exemplars, Entries(np.arange(added.start, added.stop), price, nowhere, nowhere))

    @classmethod
    def joined(cls, parts: Sequence["Candidates"]) -> "Candidates":
        """Those of one or more parts, in that order."""
        first, *others = [part for part in parts if part] or parts[:1]
        if not others:
            return first
        columns: Any = zip(*(part._entries for part in (first, *others)), strict=True)
        return cls(first._exemplars, Entries._make(map(np.concatenate, columns)))

    def where(self, is_kept: Mask) -> "Candidates":
        if is_kept.all():
            return self
        entries = Entries._make(column[is_kept] for column in self._entries)
        return Candidates(self._exemplars, entries)

    def __len__(self) -> int:
        return len(self._entries.exemplar)

    def __reduce__(self) -> tuple[Any, ...]:
        return Candidates, (self._exemplars, self._entries)

    def _array(self, figure: Figure, kind: type = np.float64) -> NDArray[Any]:
        return self._exemplars.column(figure, kind)[self._entries.exemplar]

    def _numbered(self, figure: Figure) -> tuple[list[Any], NDArray[np.intp]]:
        """The figure's distinct values, and each candidate's position among them."""
        values, of_exemplar = self._exemplars.numbered(figure)
        which = of_exemplar[self._entries.exemplar]
        is_used = np.bincount(which, minlength=len(values)) > 0
        if is_used.all():
            return values, which
        used = [values[number] for number in np.flatnonzero(is_used).tolist()]
        return used, (np.cumsum(is_used) - 1)[which]

    def position_of(self, wanted: Candidate) -> int:
        alike = np.flatnonzero(self._entries.price == (wanted.price or 0))
        places, place_of = self._exemplars.numbered(_place)
        alike = alike[place_of[self._entries.exemplar[alike]] == places.index(wanted.billing.place)]
        return next(position for position in alike.tolist() if self.items[position] == wanted)

    @cached_property
    def hourly(self) -> NDArray[np.float64]:
        """What an hour of all the nodes costs, with their disks and addresses."""
        return self._machines_hourly + self._array(_charges_hourly)

    @cached_property
    def _machines_hourly(self) -> NDArray[np.float64]:
        return self._entries.price * self._array(_paid_nodes)

    @cached_property
    def _terms(self) -> tuple[list[tuple[Terms, float]], NDArray[np.intp]]:
        return self._numbered(_priced_terms)

    def cost_of(self, hours: NDArray[np.float64]) -> NDArray[np.float64]:
        """What so many hours of each candidate cost, with its minimum and its discount."""
        _, which = self._terms
        if (hours == hours[0]).all():  # the usual case, and far quicker than np.unique
            lengths, length_of = hours[:1], np.zeros_like(which)
        else:
            lengths, length_of = np.unique(hours, return_inverse=True)
        added = np.array([self._added_hours(length) for length in lengths.tolist()])
        cost: NDArray[np.float64] = (
            self.hourly * hours + self._machines_hourly * added[length_of, which]
        )
        return cost

    def _added_hours(self, hours: float) -> list[float]:
        if hours not in self._added_hours_of:
            distinct, _ = self._terms
            self._added_hours_of[hours] = [
                terms.added_hours(hours, price) for terms, price in distinct
            ]
        return self._added_hours_of[hours]

    @cached_property
    def host_rates(self) -> NDArray[np.float64] | None:
        """What each one's host bills for a GB in and a GB out, as two rows. None if none does."""
        if not self._array(_has_host_rates, np.bool_).any():
            return None
        return np.array([self._array(_inbound_rate), self._array(_outbound_rate)])

    @cached_property
    def allowances(self) -> NDArray[np.float64] | None:
        """`Candidate.allowance`, as two rows. None if none has any."""
        gb_an_hour = self._array(_free_gb_an_hour)
        return np.array([gb_an_hour, self._array(_earning_hours)]) if gb_an_hour.any() else None

    @cached_property
    def node_counts(self) -> tuple[list[int], NDArray[np.intp]]:
        return self._numbered(_nodes)

    @cached_property
    def spot_nodes(self) -> NDArray[np.float64]:
        return self._array(_spot_nodes)

    @cached_property
    def hazard(self) -> NDArray[np.float64]:
        """The hourly rate at which any one of the nodes is interrupted."""
        return self._array(_hazard) * self.spot_nodes

    @cached_property
    def standing(self) -> NDArray[np.intp]:
        """Each one's `Standing.rank`."""
        return self._array(_rank, np.intp)

    @property
    def preference(self) -> NDArray[np.intp]:
        return self._array(_preference, np.intp)

    @property
    def is_last_resort(self) -> Mask:
        return self._array(_is_last_resort, np.bool_)

    @property
    def is_unworkable(self) -> Mask:
        return self._array(_is_unworkable, np.bool_)

    @property
    def has_obstacle(self) -> Mask:
        return self._array(_has_obstacle, np.bool_)

    @property
    def is_over_quota(self) -> Mask:
        return self._array(_is_over_quota, np.bool_)

    @property
    def has_accelerator(self) -> Mask:
        return self._array(_has_accelerator, np.bool_)

    @cached_property
    def first_end(self) -> datetime | None:
        """When the first of the offers is retired, or its listing ends."""
        ends, _ = self._numbered(_end)
        return min(filter(None, ends), default=None)

    @cached_property
    def least_longest_hours(self) -> float:
        """The tightest of the providers' limits on how long a machine may run."""
        return float(self._array(_longest_hours).min(initial=math.inf))

    @cached_property
    def draws(self) -> dict[int, tuple[Supply, float]]:
        """`Candidate.draw`, by position, for those that have one."""
        draws, which = self._numbered(_draw)
        positions = np.flatnonzero(np.array([draw is not None for draw in draws], np.bool_)[which])
        numbers = which[positions].tolist()
        return dict(zip(positions.tolist(), (draws[number] for number in numbers), strict=True))

    @cached_property
    def pool(self) -> NDArray[np.intp]:
        return self._array(_pool, np.intp)

    @cached_property
    def prepaid_nodes(self) -> NDArray[np.intp]:
        return self._array(_prepaid_nodes, np.intp)

    @cached_property
    def places(self) -> DistinctPlaces:
        return DistinctPlaces(*self._numbered(_place))

    @cached_property
    def offer_ids(self) -> NDArray[np.intp]:
        """Numbers that are equal for candidates that are the same offer."""
        exemplars, entries = self._exemplars, self._entries
        ids = np.empty(len(self), np.intp)
        # Each origin's candidates come in a few long runs.
        starts = np.flatnonzero(np.diff(entries.origin, prepend=_NO_ORIGIN - 1)).tolist()
        for start, stop in pairwise([*starts, len(self)]):
            if (origin := entries.origin[start]) == _NO_ORIGIN:
                ids[start:stop] = exemplars.offer_keys()[entries.exemplar[start:stop]]
            else:
                table = exemplars.origins[origin].table
                ids[start:stop] = exemplars.table_keys(table)[entries.row[start:stop]]
        return ids

    @cached_property
    def devices(self) -> DistinctDevices:
        _, which = self._numbered(_device)
        _, firsts = np.unique(which, return_index=True)
        return DistinctDevices([self.items[first].offer for first in firsts], which)


class _Items(Sequence[Candidate]):
    """Makes a candidate when it is read."""

    def __init__(self, exemplars: Exemplars, entries: Entries) -> None:
        self._exemplars, self._entries = exemplars, entries

    def __len__(self) -> int:
        return len(self._entries.exemplar)

    @overload
    def __getitem__(self, index: int) -> Candidate: ...
    @overload
    def __getitem__(self, index: slice) -> list[Candidate]: ...
    def __getitem__(self, index: int | slice) -> Candidate | list[Candidate]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        entries = self._entries
        exemplar = self._exemplars.items[entries.exemplar[index]]
        if (origin := entries.origin[index]) == _NO_ORIGIN:
            return exemplar
        table, resources = self._exemplars.origins[origin]
        offer = table.offer(int(entries.row[index]))
        # One with a price of the user's own stands only for itself.
        price = offer.price if exemplar.price == exemplar.offer.price else exemplar.price
        return exemplar._replace(offer=offer, resources=resources, price=price)


# The figures. `Pricer.likeness` must tell apart any two offers that differ in one of them.
_nodes = attrgetter("nodes")
_pool = attrgetter("pool")
_prepaid_nodes = attrgetter("prepaid_nodes")
_draw = attrgetter("draw")
_place = attrgetter("billing.place")
_rank = attrgetter("standing.rank")
_preference = attrgetter("standing.preference")
_is_last_resort = attrgetter("standing.is_last_resort")
_is_unworkable = attrgetter("standing.is_unworkable")


def _paid_nodes(item: Candidate) -> int:
    return item.nodes - item.prepaid_nodes


def _charges_hourly(item: Candidate) -> float:
    return item.billing.node_hourly * item.nodes + item.billing.cluster_hourly


def _priced_terms(item: Candidate) -> tuple[Terms, float]:
    """The terms, with the price where they depend on it."""
    terms = item.billing.terms
    return terms, (item.price or 0) if terms.least_usd else 0


def _has_host_rates(item: Candidate) -> bool:
    return item.billing.host_rates is not None


def _inbound_rate(item: Candidate) -> float:
    rates = item.billing.host_rates
    return (rates.inbound or 0) if rates else 0


def _outbound_rate(item: Candidate) -> float:
    rates = item.billing.host_rates
    return rates.outbound if rates else 0


def _free_gb_an_hour(item: Candidate) -> float:
    return item.billing.free_gb_an_hour * item.nodes


def _earning_hours(item: Candidate) -> float:
    _, hours_a_month = item.allowance
    return hours_a_month


def _spot_nodes(item: Candidate) -> int:
    return item.nodes if item.offer.market == "spot" else 0


def _hazard(item: Candidate) -> float:
    return hourly_hazard(item.offer)


def _has_obstacle(item: Candidate) -> bool:
    return item.obstacle is not None


def _is_over_quota(item: Candidate) -> bool:
    return item.shortfall is not None


def _has_accelerator(item: Candidate) -> bool:
    return item.offer.accelerator is not None


def _end(item: Candidate) -> datetime | None:
    return ends_at(item.offer)


def _longest_hours(item: Candidate) -> float:
    own_rule = quirk(item.offer.cloud, "longest_hours")
    return own_rule(item.offer) if own_rule else math.inf


def _device(item: Candidate) -> Hashable:
    return device_of(item.offer)
