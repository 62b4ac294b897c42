"""Which offers a request can pay for, and each as candidates: judged, billed and priced."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, cast

from catalog.config import Prices
from catalog.facts.billing import terms_of
from catalog.facts.disks import Disk, boot_disk
from catalog.facts.endings import ends_at
from catalog.facts.needs import Severity
from catalog.facts.quirks import quirk
from catalog.query.engine import Engine
from catalog.query.sql_text import all_of, any_of, literal, matches, one_of
from catalog.rates.book import RateBook
from catalog.schema import Offer
from optimizer.blocklist import Block
from optimizer.candidate import Candidate, Standing, device_of
from optimizer.circumstances import Circumstances
from optimizer.constraints import Request
from optimizer.costs.charges import Biller, Billing, FirstBiller
from optimizer.costs.transfer import Tariffs
from optimizer.hours import Lasting
from optimizer.job.resources import Resources
from optimizer.judge import Judge

_MOST_WAYS_OF_BILLING = 16
_MOST_BILLINGS = 50_000  # of each way; there is no end to the sizes that are made to order

# A type's name is not enough: a listing's own data can set its disk's rate and its terms.
_machine_in_region = attrgetter(
    *("cloud", "region", "instance_type", "market"),
    *("accelerator", "accelerator_count", "vcpus", "provider_data"),
)


class Inputs(NamedTuple):
    """All that a search depends on but the request."""

    engine: Engine
    prices: Prices
    blocked: Sequence[Block]
    circumstances: Circumstances
    shared: bool  # some tasks can run at once, so may have to split prepaid nodes
    book: RateBook
    tariffs: Tariffs
    biller: Biller | FirstBiller


class Pricer:
    """Serves all the requests that differ only in `cpus` and `memory`, as it reads neither."""

    def __init__(self, inputs: Inputs, request: Request, preference: int, lasting: Lasting) -> None:
        self.inputs, self.request, self.preference = inputs, request, preference
        self.judge = Judge(request, inputs.circumstances, lasting)
        self.repriced = inputs.prices.clouds
        self._billings = _kept_billings(inputs, request.resources)
        self._searches_shapes = request.resources.searches_shapes
        self._disk_gb = request.resources.disk_gb

    @cached_property
    def clouds_ruled_out(self) -> list[str]:
        judge = self.judge
        held = self.inputs.engine.snapshots
        clouds = [cloud for cloud in self.request.named_clouds or held if cloud in held]
        return [cloud for cloud in clouds if judge.rules_out(judge.cloud_obstacle(cloud))]

    def stored_offers(self) -> str:
        """SQL to put after FROM."""
        accelerated, clouds = self.request.needs_accelerator, self.request.named_clouds
        return self.inputs.engine.source(accelerated=accelerated, clouds=clouds)

    def makes_sizes_for(self, wanted: Resources) -> bool:
        states_a_size = bool(wanted.cpus or wanted.memory or wanted.instance_type)
        return states_a_size and not self.inputs.circumstances.is_first_rules

    def conditions(self, request: Request) -> list[str]:
        """SQL for the offers that may serve the request, at the list price or at the user's."""
        affordable = all_of(constraint.condition.sql for constraint in request.price_constraints())
        return [
            *(constraint.condition.sql for constraint in request.constraints(self.inputs.blocked)),
            any_of([request.market().condition.sql, *self._reservations_held()]),
            any_of([affordable, one_of("cloud", sorted(self.repriced))]),
        ]

    def _reservations_held(self) -> list[str]:
        """SQL for the machines sold only by reservation that the user holds, and so can plan on."""
        if "on_demand" not in self.request.markets:
            return []
        return [
            f"market = 'reservation' AND cloud = {literal(rule.cloud)} "
            f"AND {matches('instance_type', rule.instance_type)}"
            for rule in self.inputs.prices.prepaid
        ]

    def is_held_back(self, offer: Offer) -> bool:
        """Whether it stands lower than others of its cloud and region may."""
        if self.inputs.circumstances.is_first_rules:
            return False
        nodes = self.request.nodes(offer) if self._searches_shapes else self.request.num_nodes
        obstacle = self.judge.obstacle(offer, nodes)
        if obstacle and obstacle != self.judge.cloud_obstacle(offer.cloud):
            return True
        return self.judge.shortfall(offer, nodes) is not None

    def likeness(self, machine: Offer) -> Hashable | None:
        """A value that is equal for machines whose candidates in one region differ in nothing but
        their offers and prices. It is None if even the machine's own candidates may."""
        cloud = machine.cloud
        if (
            cloud in self.repriced
            or cloud in self.inputs.circumstances.quotas.clouds
            or machine.offer_id
            or machine.devices_total is not None
            or terms_of(machine).least_usd
            or quirk(cloud, "host_rates")
            or quirk(cloud, "longest_hours")
        ):
            return None
        if self.judge.goes_by_region(cloud):
            return machine
        obstacle = self.judge.obstacle(machine, self.request.num_nodes)
        billed_as = self.inputs.biller.billed_as(machine, *self._disk(machine))
        return cloud, machine.market, obstacle, billed_as, ends_at(machine), device_of(machine)

    def _billing(self, offer: Offer) -> Billing:
        """A machine is billed alike in all the zones of its region."""
        if offer.offer_id:
            return self._new_billing(offer)
        key = _machine_in_region(offer)
        billing = self._billings.get(key)
        if billing is None:
            if len(self._billings) >= _MOST_BILLINGS:
                self._billings.clear()
            billing = self._billings[key] = self._new_billing(offer)
        return billing

    def _new_billing(self, offer: Offer) -> Billing:
        has_ports = bool(self.request.resources.ports)
        return self.inputs.biller.billing(offer, *self._disk(offer), has_ports)

    def _disk(self, offer: Offer) -> tuple[Disk, float]:
        disk = boot_disk(offer, self.request.resources.disk_tier)
        return disk, self.judge.disk_size(offer, disk, self._disk_gb)

    def priced(
        self, offers: Iterable[Offer], wanted: Resources, workable: bool
    ) -> Iterator[Candidate]:
        request, judge = self.request, self.judge
        cap = wanted.max_hourly_cost or math.inf
        usual = Standing(False, self.preference, not workable)
        is_first_rules = self.inputs.circumstances.is_first_rules
        last_resort = usual if is_first_rules else usual._replace(is_last_resort=True)
        for offer in offers:
            nodes = request.nodes(offer) if self._searches_shapes else request.num_nodes
            obstacle = judge.obstacle(offer, nodes)
            if obstacle and judge.rules_out(obstacle):
                continue
            shortfall = judge.shortfall(offer, nodes)
            is_unsupported = obstacle and obstacle.severity is Severity.UNSUPPORTED
            is_doubtful = shortfall or is_unsupported or judge.may_lack_fabric(offer, nodes)
            standing = last_resort if is_doubtful else usual
            billing = self._billing(offer)
            candidate = Candidate(
                offer, wanted, nodes, offer.price, billing, standing, obstacle, shortfall
            )
            if offer.cloud not in self.repriced:
                yield candidate
                continue
            price = self.inputs.prices.price_for(offer)
            if price != offer.price:
                candidate = candidate._replace(price=price, billing=billing.at_own_price())
            payable = price is not None and price <= cap and offer.market in request.markets
            if payable:
                yield candidate
            yield from self._prepaid(candidate, payable)

    def _prepaid(self, candidate: Candidate, payable: bool) -> Iterator[Candidate]:
        """The ways to put prepaid nodes to use. Unless it is `payable`, they must cover it all."""
        offer = candidate.offer
        if offer.market == "reservation":
            offer = offer._replace(market="on_demand")
        for pool, rule in enumerate(self.inputs.prices.prepaid):
            if rule.covers(offer) or rule.covers(candidate.offer):
                most = min(candidate.nodes, rule.nodes)
                for count in range(1 if self.inputs.shared else most, most + 1):
                    if payable or count == candidate.nodes:
                        yield candidate._replace(pool=pool, prepaid_nodes=count)


def _kept_billings(inputs: Inputs, wanted: Resources) -> dict[Hashable, Billing]:
    """Offers' billings stay with the engine, by all that they depend on beside the offer."""
    circumstances = inputs.circumstances
    if not circumstances.counts_whole_bill:
        return {}
    of_request = wanted.disk_size, wanted.disk_tier, repr(wanted.image_id), bool(wanted.ports)
    key = (inputs.book, inputs.tariffs.own_rates, *circumstances.billing.items(), of_request)
    kept = cast(
        "dict[Hashable, dict[Hashable, Billing]]",
        inputs.engine.kept("billings", dict, at_once=True),
    )
    if key not in kept and len(kept) >= _MOST_WAYS_OF_BILLING:
        kept.clear()
    return kept.setdefault(key, {})
