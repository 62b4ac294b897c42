"""What is billed for a node beside its machine's price. Plans and `offerbook cost` share this."""

import math
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from catalog.facts import billing
from catalog.facts.billing import DEFAULT_SETTINGS, NO_TERMS, BillingSettings, Terms, Volume
from catalog.facts.disks import Disk, has_own_disk
from catalog.facts.providers import facts_of
from catalog.facts.quirks import quirk
from catalog.facts.registry import is_later_addition
from catalog.rates.book import RateBook
from catalog.rates.schema import FALLBACK_SOURCE, PUBLIC_ADDRESS
from catalog.rates.tiers import Origin
from catalog.schema import HOURS_PER_MONTH, Offer
from optimizer.costs.places import Place, place
from optimizer.costs.transfer import OWN_RATE, Tariffs

ADDRESS, LOAD_BALANCER, BOOT_DISK = "address", "load_balancer", "boot_disk"
_MOST_KEPT = 50_000


class Charge(NamedTuple):
    """Something that is billed by the hour: for each node or, a load balancer, for the cluster."""

    part: str  # the field of `Cost` that it goes in
    name: str
    hourly: float | None  # None is unknown
    origin: Origin | None = None


class HostRates(NamedTuple):
    """What a host that sets its own rates bills for a GB of traffic, to or from anywhere."""

    inbound: float | None  # None is unknown
    outbound: float  # 0 where the place's tariff applies instead
    is_own: bool = False  # `outbound` is the user's rate


class Billing(NamedTuple):
    """How a cluster on one offer is billed, but for the machine's price."""

    place: Place
    charges: tuple[Charge, ...]
    node_hourly: float  # the known charges for each node
    cluster_hourly: float  # and those for the whole cluster
    terms: Terms = NO_TERMS
    free_gb_an_hour: float = 0
    host_rates: HostRates | None = None

    def hourly(self, name: str) -> float | None:
        """The charge of that name, which is 0 if there is none."""
        return next((charge.hourly for charge in self.charges if charge.name == name), 0.0)

    @property
    def disk_hourly(self) -> float | None:
        """The boot disk with its performance."""
        parts = [charge.hourly for charge in self.charges if charge.part == "disk"]
        return None if None in parts else sum(filter(None, parts), 0.0)

    def at_own_price(self) -> "Billing":
        """An automatic discount does not come on top of an agreed price."""
        return self._replace(terms=self.terms._replace(sustained_use=()))


class _Node(NamedTuple):
    """All that a node's charges depend on, beside its place and market."""

    disk: Disk
    disk_gb: float
    volume: Volume
    addresses: int


class Biller:
    """Works out offers' billing. Most are billed alike, so each answer is kept with the rates."""

    def __init__(
        self, book: RateBook, settings: Mapping[str, BillingSettings], tariffs: Tariffs
    ) -> None:
        self._book, self._settings, self._tariffs = book, settings, tariffs

    def billed_as(self, offer: Offer, disk: Disk, disk_gb: float) -> tuple[_Node, Terms, float]:
        """All that a billing depends on, beside the offer's place, market and host."""
        settings = self._settings.get(offer.cloud, DEFAULT_SETTINGS)
        node = _node_of(offer.cloud, offer.instance_type, disk, disk_gb, settings)
        return node, billing.terms_of(offer), billing.free_gb_an_hour(offer)

    def billing(self, offer: Offer, disk: Disk, disk_gb: float, has_ports: bool) -> Billing:
        settings = self._settings.get(offer.cloud, DEFAULT_SETTINGS)
        node, terms, free_gb = self.billed_as(offer, disk, disk_gb)
        key = (offer.cloud, offer.region, offer.market, node, terms, free_gb, settings, has_ports)
        kept: dict[Hashable, Billing] = self._book.kept("billing", dict)
        found = kept.get(key)
        if found is None:
            if len(kept) >= _MOST_KEPT:
                kept.clear()
            if not settings.sustained_use:
                terms = terms._replace(sustained_use=())
            charges = list(self._node_charges(offer, node))
            if has_ports and settings.load_balancer and facts_of(offer.cloud).ports_need_balancer:
                charges.append(
                    Charge("compute", LOAD_BALANCER, settings.load_balancer_hourly, OWN_RATE)
                )
            found = kept[key] = _billing(offer, charges, terms, free_gb)
        own_rule = quirk(offer.cloud, "host_rates")
        return self._with_host_rates(found, *own_rule(offer)) if own_rule else found

    def _with_host_rates(
        self, usual: Billing, inbound: float | None, outbound: float | None
    ) -> Billing:
        if own := self._tariffs.own(usual.place):
            outbound = own.cost(1)
        if outbound is None:
            return usual._replace(host_rates=HostRates(inbound, 0))
        where = usual.place._replace(is_billed_by_host=True)
        return usual._replace(
            place=where, host_rates=HostRates(inbound, outbound, is_own=bool(own))
        )

    def _node_charges(self, offer: Offer, node: _Node) -> Iterator[Charge]:
        cloud, region, market = offer.cloud, offer.region, offer.market
        address = self._book.find(cloud, "address", PUBLIC_ADDRESS, region, market=market)
        if address and node.addresses:
            yield Charge("compute", ADDRESS, address.cost(1) * node.addresses, address.origin)

        disk, volume = node.disk, node.volume
        gb = min(node.disk_gb, disk.most_gb)
        tiers = volume.type and self._book.find(cloud, "disk", volume.type, region, amount=gb)
        if not tiers or has_own_disk(offer):
            yield Charge("disk", BOOT_DISK, disk.hourly(gb))
            return
        monthly = tiers.cost(gb if tiers.is_by_size else disk.billed_gb(gb))
        yield Charge("disk", BOOT_DISK, monthly / HOURS_PER_MONTH, tiers.origin)
        for kind, amount in (("iops", volume.iops), ("throughput", volume.mibps)):
            if not amount:
                continue
            if rate := self._book.find(cloud, kind, volume.type or "", region, amount=amount):
                yield Charge("disk", kind, rate.cost(amount) / HOURS_PER_MONTH, rate.origin)
            else:
                yield Charge("disk", kind, None)


class FirstBiller:
    """Bills as the plans did that were saved before rates were fetched: one disk rate a cloud."""

    def __init__(self, is_first_rules: bool) -> None:
        self._is_first_rules = is_first_rules

    def billed_as(self, offer: Offer, disk: Disk, disk_gb: float) -> Hashable:
        """All that a billing depends on, beside the offer's place."""
        return disk, disk_gb, has_own_disk(offer), billing.free_gb_an_hour(offer)

    def billing(self, offer: Offer, disk: Disk, disk_gb: float, has_ports: bool) -> Billing:
        if self._is_first_rules and is_later_addition(offer.cloud):
            disk = Disk(None, None)
        is_listed = disk.type is not None and not has_own_disk(offer)
        origin = Origin(FALLBACK_SOURCE, recalled=disk.recalled) if is_listed else None
        free_gb = 0 if self._is_first_rules else billing.free_gb_an_hour(offer)
        charge = Charge("disk", BOOT_DISK, disk.hourly(disk_gb), origin)
        where = place(offer.cloud, offer.region)
        return Billing(where, (charge,), charge.hourly or 0, 0, NO_TERMS, free_gb)


@lru_cache(maxsize=16384)
def _node_of(
    cloud: str, instance_type: str, disk: Disk, disk_gb: float, settings: BillingSettings
) -> _Node:
    volume = billing.volume_of(cloud, instance_type, disk.type, math.ceil(disk_gb), settings)
    addresses = billing.addresses_of(cloud, instance_type) if settings.public_address else 0
    return _Node(disk, disk_gb, volume, addresses)


def _billing(offer: Offer, charges: list[Charge], terms: Terms, free_gb: float) -> Billing:
    node_hourly = sum(charge.hourly or 0 for charge in charges if charge.name != LOAD_BALANCER)
    cluster_hourly = sum(charge.hourly or 0 for charge in charges if charge.name == LOAD_BALANCER)
    where = place(offer.cloud, offer.region)
    return Billing(where, tuple(charges), node_hourly, cluster_hourly, terms, free_gb)
