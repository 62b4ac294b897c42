"""A table's rows as candidates, of which only one is made for all the rows that are alike."""

import math
from collections.abc import Hashable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from catalog.query.request_syntax import WantedSize
from catalog.schema import Offer
from optimizer.candidate import Candidate
from optimizer.candidates import Candidates, Entries
from optimizer.exemplars import Exemplars, Origin
from optimizer.hosts import WorkableHost
from optimizer.job.resources import Resources
from optimizer.offer_table import FOR_ANY_REQUEST, Mask, Rows
from optimizer.pricing import Pricer
from optimizer.shortlist import TableShortlist

_UNKNOWN, _UNLIKE_ANY = -1, -2


class Hosts(NamedTuple):
    """Which machines a search is for."""

    workable: bool | None = None  # None for both those that are and those that are not
    without_devices: bool = False
    even_ruled_out: bool = False  # on the clouds where no offer could run the task


class Outcome(NamedTuple):
    """What comes of an offer, and of any like it."""

    first: int  # its candidates' exemplars are in a row from this one
    candidates: int
    is_held_back: bool


class Outcomes:
    """Those of one pricer, in all of its tables."""

    def __init__(self, pricer: Pricer, exemplars: Exemplars) -> None:
        self.pricer, self.exemplars = pricer, exemplars
        self._likenesses: dict[Hashable, int] = {}
        self._known: dict[Hashable, Outcome] = {}

    def likeness(self, machine: Offer) -> int:
        likeness = self.pricer.likeness(machine)
        if likeness is None:
            return _UNLIKE_ANY
        return self._likenesses.setdefault(likeness, len(self._likenesses))

    def of(self, offer: Offer, likeness: int, workable: bool) -> Outcome:
        alike = (likeness, offer.region, offer.interruption_rate)
        key = (offer if likeness == _UNLIKE_ANY else alike), workable
        outcome = self._known.get(key)
        if outcome is None:
            pricer = self.pricer
            added = self.exemplars.add(
                [*pricer.priced([offer], pricer.request.resources, workable)]
            )
            outcome = Outcome(added.start, len(added), pricer.is_held_back(offer))
            self._known[key] = outcome
        return outcome


class PricedTable:
    """Judges a row only when some request comes to need it."""

    def __init__(self, shortlist: TableShortlist, outcomes: Outcomes) -> None:
        self.table, self._shortlist = shortlist.table, shortlist
        self._outcomes, self._pricer = outcomes, outcomes.pricer
        self._likeness = np.full(len(self.table.machines), _UNKNOWN)
        # By `workable`: an array over the rows for each field of Outcome.
        self._outcomes_of: dict[bool, NDArray[np.int32]] = {}
        self._shortlists: dict[bytes, Rows] = {}  # sizes that are close admit the same machines

    def machines_for(self, wanted: Resources, request: int, hosts: Hosts) -> Mask:
        table = self.table
        fits: Mask = (table.request == request) | (table.request == FOR_ANY_REQUEST)
        amounts = WantedSize(wanted.cpus, wanted.memory).amounts()
        for column, amount in zip((table.vcpus, table.memory_gib), amounts, strict=True):
            if amount:
                least, most = amount.bounds(table.vcpus)
                fits &= (column >= least) & (column <= most)
        if hosts.workable is not None:
            is_workable = WorkableHost(wanted, False).is_large_enough(table) & self._is_flawless
            fits &= is_workable == hosts.workable
        if hosts.without_devices:
            fits &= table.of_machines(machine.accelerator is None for machine in table.machines)
        return fits if hosts.even_ruled_out else fits & self._is_on_open_cloud

    @cached_property
    def _is_flawless(self) -> Mask:
        host = WorkableHost(self._pricer.request.resources, False)
        return self.table.of_machines(not host.flaws(machine) for machine in self.table.machines)

    @cached_property
    def _is_on_open_cloud(self) -> Mask:
        closed = set(self._pricer.clouds_ruled_out)
        return self.table.of_machines(one.cloud not in closed for one in self.table.machines)

    @cached_property
    def _is_repriced(self) -> Mask:
        repriced = self._pricer.repriced
        return self.table.of_machines(one.cloud in repriced for one in self.table.machines)

    def rows_of(self, machines: Mask) -> Rows:
        """Those within `max_hourly_cost`. Where the user has prices, the pricer applies it."""
        table, rows = self.table, self.table.rows_of(machines)
        cap = self._pricer.request.resources.max_hourly_cost
        if not cap:
            return rows
        return rows[(table.price[rows] <= cap) | self._is_repriced[table.machine_of[rows]]]

    def shortlist(self, machines: Mask, workable: bool) -> Rows:
        key = np.packbits(machines).tobytes()
        if key not in self._shortlists:
            is_held_back = partial(self._is_held_back, workable=workable)
            self._shortlists[key] = self._shortlist.of(self.rows_of(machines), is_held_back)
        return self._shortlists[key]

    def _is_held_back(self, rows: Rows, workable: bool) -> Mask:
        _, _, is_held_back = self._judged(rows, workable)
        return is_held_back[rows].astype(np.bool_)

    def candidates(self, rows: Rows, wanted: Resources, workable: bool) -> Candidates:
        first, count, _ = self._judged(rows, workable)
        counts = count[rows]
        if counts.max(initial=0) <= 1:
            rows = rows[counts > 0]
            exemplar = first[rows].astype(np.intp)
        else:  # there are several ways to use prepaid nodes
            rows = np.repeat(rows, counts)
            within_row = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
            exemplar = first[rows] + within_row
        exemplars, price = self._outcomes.exemplars, self.table.price[rows]
        if self._pricer.repriced:
            own = exemplars.column(_own_price)[exemplar]
            price = np.where(np.isnan(own), price, own)
        origin = np.full(len(rows), exemplars.add_origin(Origin(self.table, wanted)), np.int32)
        return Candidates(exemplars, Entries(exemplar, price, origin, rows.astype(np.int32)))

    def _judged(self, rows: Rows, workable: bool) -> NDArray[np.int32]:
        """The outcomes of the table's rows, with at least those of `rows` filled in."""
        table = self.table
        if workable not in self._outcomes_of:
            shape = len(Outcome._fields), len(table)
            self._outcomes_of[workable] = np.full(shape, _UNKNOWN, np.int32)
        known = self._outcomes_of[workable]
        new = rows[known[0][rows] == _UNKNOWN]
        if len(new):
            likeness = self._likeness_of(table.machine_of[new])
            alike = likeness * table.area_count + table.area_of[new]
            groups = np.where(likeness == _UNLIKE_ANY, -1 - new, alike)
            _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
            outcomes = [
                self._outcomes.of(table.offer(row), its_likeness, workable)
                for row, its_likeness in zip(
                    new[firsts].tolist(), likeness[firsts].tolist(), strict=True
                )
            ]
            known[:, new] = np.array(outcomes, np.int32)[group_of].T
        return known

    def _likeness_of(self, machines: Rows) -> Rows:
        for machine in set(machines[self._likeness[machines] == _UNKNOWN].tolist()):
            self._likeness[machine] = self._outcomes.likeness(self.table.machines[machine])
        return self._likeness[machines]


def _own_price(item: Candidate) -> float:
    """NaN where the list price holds, and 0 where there is no price at all."""
    if item.price is None:
        return 0
    return math.nan if item.price == item.offer.price else item.price
