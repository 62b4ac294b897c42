"""Dropping the offers that cannot win: those that a cheaper offer of the same kind beats.

Offers are of a kind if all that a task's cost and time depend on, but the price, is the same. One
with an id is never dropped: a listing can be taken, and each size draws on a cluster differently.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from functools import lru_cache
from itertools import count
from operator import attrgetter

import numpy as np

from catalog.facts.billing import billed_alike_sql, billing_rules
from catalog.facts.disks import boot_disk, disk_of_tier
from catalog.schema import Offer
from optimizer.offer_table import Mask, OfferTable, Rows, numbered

_PRICES_KEPT = 2  # the cheapest is all that the optimum needs; the next is its runner-up
_ROUNDS_BY_TYPE = 2  # after these, it is quicker to stop pruning a cloud than to rank again
_KIND_COLUMNS = ("cloud", "region", "market", "interruption_rate")
_DEVICE_COLUMNS = (
    "accelerator",
    "accelerator_variant",
    "accelerator_count",
    "total_accelerator_memory_gb",
)
_kind_with_devices = attrgetter(*_KIND_COLUMNS, *_DEVICE_COLUMNS)
_HAS_OWN_DISK = "starts_with(instance_type, 'tpu-')"


def billed_apart_sql(clouds: tuple[str, ...], disk_tier: str | None) -> list[str]:
    """Expressions that are all equal for the machines of a cloud that are billed alike."""
    disks = (disk_of_tier(cloud, disk_tier) for cloud in clouds)
    types = tuple(disk.type if disk else None for disk in disks)
    return [_HAS_OWN_DISK, *billed_alike_sql(clouds, types)]


class TableShortlist:
    """The shortlist of a task that uses no device, for any of a table's rows."""

    def __init__(self, table: OfferTable, unranked_clouds: Collection[str]) -> None:
        self.table, machines = table, table.machines
        self._is_unranked = table.of_machines(
            machine.offer_id is not None or machine.cloud in unranked_clouds for machine in machines
        )
        _, self._type_of = numbered(machine.instance_type for machine in machines)
        _, self._cloud_of = numbered(machine.cloud for machine in machines)

        # A step is one price of one kind. A kind's steps are numbered in a row, from its cheapest.
        order = np.lexsort((table.price, table.kind))
        starts_kind = np.diff(table.kind[order], prepend=-1) != 0
        starts_step = starts_kind | (np.diff(table.price[order], prepend=0) != 0)
        steps = np.cumsum(starts_step) - 1
        self._step_of = np.empty_like(steps)
        self._step_of[order] = steps
        self._first_step = np.maximum.accumulate(steps * starts_kind)[starts_step]  # of its kind

    def of(self, rows: Rows, is_held_back: Callable[[Rows], Mask]) -> Rows:
        """An offer that is held back must not push out a dearer one that is not. So its type is
        taken out of the ranking, and the rest are ranked again."""
        machine_of = self.table.machine_of
        its_machines, steps = machine_of[rows], self._step_of[rows]
        is_unranked = self._is_unranked
        for rounds in count(1):
            is_ranked = ~is_unranked[its_machines]
            is_cheap = is_ranked & self._cheapest_of(steps[is_ranked])[steps]
            cheap = rows[is_cheap]
            held_back = machine_of[cheap[is_held_back(cheap)]]
            if not len(held_back):
                break
            group_of = self._type_of if rounds <= _ROUNDS_BY_TYPE else self._cloud_of
            is_unranked = is_unranked | np.isin(group_of, group_of[held_back])
        return rows[is_cheap | ~is_ranked]

    def _cheapest_of(self, steps: Rows) -> Mask:
        """For every step, whether it is among the first of its kind, counting only those given."""
        is_given = np.zeros(len(self._first_step), np.bool_)
        is_given[steps] = True
        before: Rows = np.cumsum(is_given) - is_given
        is_early: Mask = before - before[self._first_step] < _PRICES_KEPT
        return is_early


def shortlist(
    offers: list[Offer],
    unranked_clouds: Collection[str],
    disk_tier: str | None,
    is_held_back: Callable[[Offer], bool],
) -> list[Offer]:
    """The shortlist of a task that uses devices, and so has few offers, in the order given.

    An offer that is held back pushes out no other.
    """
    ranked = [offer for offer in offers if not (offer.offer_id or offer.cloud in unranked_clouds)]
    prices_of: dict[Hashable, list[float | None]] = defaultdict(list)
    beaten = set()
    for offer in sorted(ranked, key=attrgetter("price")):
        billed_as = _billed_as(offer.cloud, offer.instance_type, disk_tier)
        prices = prices_of[_kind_with_devices(offer), billed_as]
        if offer.price in prices:
            continue
        if len(prices) == _PRICES_KEPT:
            beaten.add(id(offer))
        elif not is_held_back(offer):
            prices.append(offer.price)
    return [offer for offer in offers if id(offer) not in beaten]


@lru_cache(maxsize=16384)
def _billed_as(cloud: str, instance_type: str, disk_tier: str | None) -> str:
    """A value that is equal for the machines of a cloud that are billed by the same rules."""
    machine = Offer(cloud, instance_type)
    # Unlike a tuple, a text keeps its hash.
    return repr(billing_rules(machine, boot_disk(machine, disk_tier).type))
