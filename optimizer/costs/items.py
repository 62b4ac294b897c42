"""A placement's bill, item by item. The solvers' arrays in `model` must add up to the same."""

from typing import NamedTuple

from catalog.rates.schema import FALLBACK_SOURCE
from catalog.rates.tiers import Origin
from optimizer.candidate import Candidate
from optimizer.costs.charges import BOOT_DISK, LOAD_BALANCER, Charge
from optimizer.costs.places import Place
from optimizer.costs.transfer import OWN_RATE, Tariffs
from optimizer.plans import Cost, Item

_UNKNOWN_CHARGES = {
    BOOT_DISK: "the boot disk on {cloud} (rate unknown)",
    "iops": "the boot disk's IOPS on {cloud} (rate unknown)",
    "throughput": "the boot disk's throughput on {cloud} (rate unknown)",
    LOAD_BALANCER: (
        "the load balancer for `ports` on {cloud} (rate unknown; "
        "set `clouds.{cloud}.load_balancer_hourly`)"
    ),
}


class Sender(NamedTuple):
    """Where data comes from, and what the machines there make of its cost."""

    place: Place
    gb: float
    sharers: int = 1  # how many destinations share a free allowance
    credit: float = 0  # the worth of the included transfer that goes to this one destination
    host_rate: float = 0  # for each GB, where the host bills it and not the place
    host_origin: Origin | None = None


class Bill:
    """Collects items. Those that differ only in their cost become one."""

    def __init__(self) -> None:
        self._costs: dict[tuple[str, str, str, Origin | None], float] = {}
        self._unknown_transfers: list[str] = []
        self._unknown_charges: list[str] = []

    @property
    def unknown(self) -> tuple[str, ...]:
        return (*self._unknown_transfers, *self._unknown_charges)

    def add(self, part: str, name: str, cost: float, cloud: str, origin: Origin | None) -> None:
        key = (part, name, cloud, origin)
        self._costs[key] = self._costs.get(key, 0.0) + cost

    @property
    def items(self) -> tuple[Item, ...]:
        return tuple(
            Item(part, name, cost, cloud, *origin) if origin else Item(part, name, cost, cloud)
            for (part, name, cloud, origin), cost in self._costs.items()
        )

    @property
    def cost(self) -> Cost:
        parts = dict.fromkeys(Cost._fields, 0.0)
        for (part, *_), cost in self._costs.items():
            parts[part] += cost
        # A credit that cancels a transfer must not leave a trace of rounding below zero.
        return Cost(*(max(0.0, cost) for cost in parts.values()))

    def add_machines(self, candidate: Candidate, hours: float) -> None:
        """Add all that is billed by the hour."""
        offer, terms = candidate.offer, candidate.billing.terms
        cloud, price = offer.cloud, candidate.price or 0
        hourly = price * (candidate.nodes - candidate.prepaid_nodes)
        origin = offer_origin(candidate) if candidate.price == offer.price else OWN_RATE
        self.add("compute", "machine", hourly * hours, cloud, origin)

        paid_hours = terms.paid_hours(hours, price)
        if hourly and paid_hours > hours:
            cost = hourly * (paid_hours - hours)
            if paid_hours == terms.prepaid_hours:
                self.add("compute", "prepaid_hours", cost, cloud, offer_origin(candidate))
            else:
                origin = Origin(FALLBACK_SOURCE, recalled=True) if terms.recalled else None
                self.add("compute", "minimum", cost, cloud, origin)
        if discount := hourly * terms.discounted_hours(hours):
            name = "monthly_cap" if terms.monthly_cap_hours else "sustained_use"
            self.add("compute", name, -discount, cloud, None)
        for charge in candidate.billing.charges:
            self._add_charge(charge, candidate, hours)

    def _add_charge(self, charge: Charge, candidate: Candidate, hours: float) -> None:
        cloud = candidate.offer.cloud
        if charge.hourly is None:
            self._unknown_charges.append(_UNKNOWN_CHARGES[charge.name].format(cloud=cloud))
            return
        count = 1 if charge.name == LOAD_BALANCER else candidate.nodes
        origin = charge.origin or offer_origin(candidate)
        self.add(charge.part, charge.name, charge.hourly * count * hours, cloud, origin)

    def add_transfer(self, sender: Sender, target: Place, tariffs: Tariffs, other: Place) -> None:
        """Add what the sending side bills. `other` is the end that the task is not at."""
        source, gb = sender.place, sender.gb
        if not gb:
            return
        tariff = tariffs.between(source, target)
        if source.is_billed_by_host:
            self.add("egress", "transfer", sender.host_rate * gb, source.cloud, sender.host_origin)
        elif not tariff.known:
            lacking = "rate" if source.cloud != target.cloud or other.region else "region"
            self._unknown_transfers.append(
                f"moving {gb:,.10g} GB from {source} to {target} ({lacking} unknown)"
            )
        elif origin := tariff.tiers.origin:  # there is none within a region, or from the internet
            self.add("egress", "transfer", tariff.cost(gb, sender.sharers), source.cloud, origin)
            if sender.credit:
                self.add("egress", "included_transfer", -sender.credit, source.cloud, None)

    def add_inbound(self, candidate: Candidate, gb: float) -> None:
        """Add what the task's own host bills for the data that it receives."""
        rates, cloud = candidate.billing.host_rates, candidate.offer.cloud
        if not (rates and gb):
            return
        if rates.inbound is None:
            self._unknown_transfers.append(
                f"moving {gb:,.10g} GB into the {cloud} host (rate unknown)"
            )
        else:
            self.add("egress", "transfer_in", rates.inbound * gb, cloud, offer_origin(candidate))


def offer_origin(candidate: Candidate) -> Origin | None:
    offer = candidate.offer
    return Origin(offer.source, offer.observed_at) if offer.source else None
