"""An offer that fits a task."""

from collections.abc import Hashable
from typing import NamedTuple

from catalog.facts.needs import Obstacle
from catalog.facts.providers import facts_of
from catalog.quotas import Shortfall
from catalog.schema import HOURS_PER_MONTH, Offer
from optimizer.costs.charges import Billing
from optimizer.job.resources import Resources

NO_POOL = -1


class Standing(NamedTuple):
    """What ranks candidates before their cost does. The lowest is the best."""

    is_last_resort: bool  # we cannot give the task what it asks for there, or quota is short
    preference: int  # the position of its entry in an `ordered` list
    is_unworkable: bool

    @property
    def rank(self) -> int:
        """A number that is in the same order."""
        return self.is_last_resort << 30 | self.preference << 1 | self.is_unworkable


class Supply(NamedTuple):
    """Machines that tasks running at once must share: a listing, free devices or a pool."""

    name: tuple[str | None, ...]
    size: float


class Candidate(NamedTuple):
    """An offer that fits a task, with how many nodes it takes and what they cost."""

    offer: Offer
    resources: Resources
    nodes: int
    price: float | None  # the user's, for one node; None only if every node is prepaid
    billing: Billing
    standing: Standing
    obstacle: Obstacle | None  # why it cannot be launched
    shortfall: Shortfall | None  # the stored quota that it is over
    pool: int = NO_POOL  # which entry of `prices.prepaid` it draws on
    prepaid_nodes: int = 0

    @property
    def allowance(self) -> tuple[float, float]:
        """The outbound GB that an hour of all the nodes includes, and the hours a month that do."""
        billing = self.billing
        hours_a_month = billing.terms.monthly_cap_hours or HOURS_PER_MONTH
        return billing.free_gb_an_hour * self.nodes, hours_a_month

    @property
    def draw(self) -> tuple[Supply, float] | None:
        """The supply that it comes from, and how much of that it takes."""
        offer = self.offer
        if offer.devices_total is not None and offer.accelerator_count:
            size = offer.devices_total if offer.devices_free is None else offer.devices_free
            name = (offer.cloud, offer.region, offer.zone, offer.offer_id, offer.accelerator)
            return Supply(name, size), self.nodes * offer.accelerator_count
        if not offer.offer_id:
            return None
        facts = facts_of(offer.cloud)
        if facts.lists_single_machines:
            return Supply((offer.cloud, offer.offer_id), 1), 1
        if facts.lends_whole_hosts and isinstance(hosts := offer.launch_data.get("hosts"), list):
            return Supply((offer.cloud, offer.region, offer.offer_id), len(hosts)), self.nodes
        return None


def device_of(offer: Offer) -> Hashable:
    """A value that is equal for offers with the same set of accelerators."""
    memory = offer.total_accelerator_memory_gb
    return offer.accelerator, offer.accelerator_variant, offer.accelerator_count, memory
