"""A request as SQL conditions, each with the change of the request that would lift it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from catalog import hardware
from catalog.errors import OfferbookError
from catalog.facts.disks import clouds_without_size, unbootable_sql
from catalog.facts.providers import clouds_where, facts_of
from catalog.query.filters import (
    Condition,
    Filters,
    accelerator_conditions,
    exclusion_sql,
    place_sql,
    spelling_distance,
)
from catalog.query.request_syntax import (
    AcceleratorRequest,
    Amount,
    local_disk_sql,
    parse_accelerator,
    parse_size,
)
from catalog.query.search import accelerator_text
from catalog.query.sql_text import all_of, any_of, literal, one_of
from catalog.schema import Offer
from optimizer.blocklist import Block
from optimizer.job.resources import MAX_NODES, Resources, split_infra

Changes = dict[str, Any]


class NoPlanError(OfferbookError):
    """No plan meets the request.

    Attributes:
        constraint: the constraint at fault.
        suggestion: changed fields that make it work; None means "leave it out".
    """

    def __init__(self, message: str, constraint: str | None, suggestion: Changes) -> None:
        super().__init__(message)
        self.constraint = constraint
        self.suggestion = suggestion


class Constraint(NamedTuple):
    condition: Condition
    admit: Callable[[Offer], Changes | None]  # how the request must change to let an offer in


class Request(NamedTuple):
    """One plain alternative of a task, with what else bears on which offers fit."""

    resources: Resources
    num_nodes: int
    timed: tuple[str, ...]  # the accelerators that `hours` is given for, if it is by accelerator
    markets: tuple[str, ...]
    is_first_rules: bool  # under which `network_tier` and free devices rule less out
    clouds: tuple[str, ...]  # those in play; reading the others' facts is slow
    fabrics_untold: tuple[str, ...] = ()  # the clouds whose drivers alone know of their fabrics
    closed: tuple[str, ...] = ()  # those that need a contract, of which there is no sign
    unlisted: tuple[str, ...] = ()  # the plug-ins' clouds for which only our own prices are held
    counts_devices: bool = True  # false where no offer is known to say how many its cluster has

    @property
    def accelerator(self) -> AcceleratorRequest | None:
        if not self.resources.accelerators:
            return None
        return self.resources.device_for_a_node(self.resources.accelerators[0])

    @property
    def needs_accelerator(self) -> bool:
        return self.resources.asks_for_devices or bool(self.timed)

    @property
    def named_clouds(self) -> list[str]:
        """The only clouds that `infra` allows. There are none if it allows any."""
        named = dict.fromkeys(split_infra(text)[0] for text in self.resources.infra or ())
        return list(filter(None, named)) if all(named) else []

    def nodes(self, offer: Offer) -> int:
        wanted = self.resources
        shares = [self.num_nodes, (wanted.total_accelerators or 0) / (offer.accelerator_count or 1)]
        if wanted.total_accelerator_memory:
            total = parse_size(wanted.total_accelerator_memory).value
            shares.append(total / (offer.total_accelerator_memory_gb or 1))
        return math.ceil(max(shares) - 1e-9)

    def nodes_sql(self) -> str:
        wanted, shares = self.resources, [literal(self.num_nodes)]
        if wanted.total_accelerators:
            shares.append(f"{literal(wanted.total_accelerators)} / accelerator_count")
        if wanted.total_accelerator_memory:
            total = literal(parse_size(wanted.total_accelerator_memory).value)
            shares.append(f"{total} / coalesce(total_accelerator_memory_gb, 1e-9)")
        return f"ceil(greatest({', '.join(shares)}) - 1e-9)"

    def constraints(self, blocked: Sequence[Block]) -> list[Constraint]:
        """Every constraint but the market and the price, which the user's rates can change."""
        found = [*self._devices(), *self._places(), *self._host(), *self._nodes()]
        found.append(_fixed("in stock", "available IS NOT false"))
        if self.closed:
            found.append(_fixed("open to the public", f"NOT ({one_of('cloud', self.closed)})"))
        if self.unlisted:
            is_listed = f"NOT ({one_of('cloud', self.unlisted)})"
            found.append(_fixed("listed by the cloud's plug-in", is_listed))
        if blocked:
            found.append(_fixed("the blocklist", all_of(block.allows_sql() for block in blocked)))
        return found

    def market(self) -> Constraint:
        markets = self.markets
        condition = Condition(f"market {' or '.join(markets)}", one_of("market", markets))
        return Constraint(condition, lambda offer: {"market": offer.market})

    def price_constraints(self) -> Iterator[Constraint]:
        yield _fixed("a known price", "price IS NOT NULL")
        if cap := self.resources.max_hourly_cost:
            condition = Condition(f"max_hourly_cost {cap:g}", f"price <= {literal(cap)}")
            yield Constraint(
                condition, lambda offer: {"max_hourly_cost": cents_up(offer.price or 0)}
            )

    def _devices(self) -> Iterator[Constraint]:
        def admit(offer: Offer) -> Changes:
            return {"accelerators": accelerator_text(offer)}

        request = self.accelerator
        if request:
            device, *counts = accelerator_conditions([request])
            yield Constraint(device, admit)
            for count in counts:
                larger = (*_rounded_up(request), *_whole_hosts(request, self.clouds))
                either_count = any_of([count.sql, *larger])
                yield Constraint(count._replace(sql=either_count), admit)
        if self.timed:
            timed = [parse_accelerator(text) for text in self.timed]
            if not (request or self.resources.searches_shapes):
                timed = [replace(wanted, count=wanted.count or Amount(1)) for wanted in timed]
            label = f"hours, which are given only for {', '.join(self.timed)}"
            yield _fixed(label, any_of(wanted.sql() for wanted in timed))
        elif self.needs_accelerator and not (request and (request.name or request.vendor)):
            # Code that asks only for so much GPU memory will not run on a TPU or an FPGA.
            devices = hardware.accelerator_table().values()
            gpus = {known.name for known in devices if known.kind == "gpu"}
            yield Constraint(Condition("a GPU", one_of("accelerator", sorted(gpus))), admit)
        least = self.resources.min_compute_capability
        has_count = (request and request.count) or self.resources.instance_type
        if (self.resources.searches_shapes and not (request and request.count)) or (
            least and not (has_count or self.timed)
        ):
            yield Constraint(Condition("whole devices", "accelerator_count >= 1"), admit)
        if least:
            [condition] = Filters(market=None, min_compute_capability=least).conditions()
            yield _removable("min_compute_capability", [f"{least:g}"], condition.sql)

    def _places(self) -> Iterator[Constraint]:
        wanted = self.resources
        if wanted.infra:
            condition = Condition(
                f"infra {' or '.join(wanted.infra)}",
                any_of(map(_infra_sql, wanted.infra)),
                _infra_distance(wanted.infra[0]),
            )
            yield Constraint(
                condition, lambda offer: {"infra": f"{offer.cloud}/{offer.region or '*'}"}
            )
        for name in ("country", "continent"):
            if values := getattr(wanted, name):
                yield _removable(name, values, any_of(place_sql(name, value) for value in values))
            if values := getattr(wanted, f"exclude_{name}"):
                clause = all_of(exclusion_sql(name, value) for value in values)
                yield _removable(f"exclude_{name}", values, clause)
        if wanted.exclude:
            clause = all_of(Block.of(text).allows_sql() for text in wanted.exclude)
            yield _removable("exclude", wanted.exclude, clause)
        if isinstance(wanted.image_id, dict) and "docker" not in wanted.image_id:
            regions = sorted(wanted.image_id)
            clause = any_of(place_sql("region", region) for region in regions)
            yield _removable("image_id", regions, clause)

    def _host(self) -> Iterator[Constraint]:
        wanted = self.resources
        for name in ("instance_type", "arch", "cpus", "memory"):
            if (value := getattr(wanted, name)) is not None:
                [condition] = Filters(market=None, **{name: value}).conditions()
                yield Constraint(condition, partial(_host_field_that_admits, name))
        if wanted.offer_id:
            yield _removable("offer_id", [wanted.offer_id], one_of("offer_id", [wanted.offer_id]))
        if wanted.local_disk:
            yield _removable("local_disk", [wanted.local_disk], local_disk_sql(wanted.local_disk))
        if lacking := clouds_without_size(wanted.disk_gb, self.clouds):
            clause = f"NOT {one_of('cloud', lacking)} OR starts_with(instance_type, 'tpu-')"
            yield _removable("disk_size", [str(wanted.disk_size)], clause)
        if unbootable := unbootable_sql(wanted.disk_tier, self.clouds):
            yield _removable("disk_tier", [wanted.disk_tier or ""], f"NOT {any_of(unbootable)}")

    def _nodes(self) -> Iterator[Constraint]:
        nodes = self.nodes_sql()
        if self.resources.searches_shapes:
            most = self.resources.max_nodes or MAX_NODES
            condition = Condition(f"max_nodes {most}", f"{nodes} <= {most}", nodes)
            yield Constraint(condition, lambda offer: {"max_nodes": self.nodes(offer)})
            yield _fixed("one TPU slice", f"{nodes} = 1 OR NOT starts_with(instance_type, 'tpu-')")
        devices = "coalesce(devices_free, devices_total)"
        has_devices = f"({nodes} * accelerator_count > {devices} + 1e-9) IS NOT true"
        if not self.counts_devices:
            has_devices = "true"
        if self.num_nodes > 1 or self.resources.searches_shapes:
            if self.resources.network_tier == "best" and not self.is_first_rules:
                untold = one_of("cloud", self.fabrics_untold)
                has_fabric = f"{nodes} = 1 OR fabric IS NOT NULL OR {untold}"
                yield _removable("network_tier", ["best"], has_fabric)
            is_single = one_of("cloud", clouds_where(lambda facts: facts.lists_single_machines))
            needs_one = f"{nodes} = 1" if self.resources.searches_shapes else "false"
            clause = f"({needs_one} OR NOT {is_single}) AND {has_devices}"
            yield _fixed("enough machines of one kind", clause)
        elif not self.is_first_rules:
            yield _fixed("enough free devices", has_devices)


def _host_field_that_admits(name: str, offer: Offer) -> Changes:
    """A value for one of the host's fields that this offer meets."""
    values = {
        "instance_type": offer.instance_type,
        "arch": offer.arch,
        "cpus": offer.vcpus and f"{math.floor(offer.vcpus * 100) / 100:g}+",
        "memory": offer.memory_gib and f"{math.floor(offer.memory_gib)}+",
    }
    return {name: values[name]}


def _rounded_up(request: AcceleratorRequest) -> Iterator[str]:
    """Where only whole devices are handed out, a request for a fraction gets all of one."""
    if request.count and request.count.value % 1:
        whole = replace(request, count=Amount(math.ceil(request.count.value)))
        clouds = clouds_where(lambda facts: facts.rounds_up_devices)
        yield all_of([one_of("cloud", clouds), whole.sql()])


def _whole_hosts(request: AcceleratorRequest, clouds: tuple[str, ...]) -> Iterator[str]:
    """Where only whole hosts are handed out, a request for some devices gets all of a host's."""
    lenders = [cloud for cloud in clouds if facts_of(cloud).lends_whole_hosts]
    if request.count and lenders:
        or_more = replace(request, count=request.count._replace(at_least=True))
        yield all_of([one_of("cloud", lenders), or_more.sql()])


def cents_up(amount: float) -> float:
    return math.ceil(round(amount * 100, 7)) / 100


def _fixed(label: str, sql: str) -> Constraint:
    """A constraint that no simple change of the request lifts."""
    return Constraint(Condition(label, sql), lambda offer: None)


def _removable(name: str, values: list[str], sql: str) -> Constraint:
    return Constraint(Condition(f"{name} {', '.join(values)}", sql), lambda offer: {name: None})


def is_aws_zone_name(zone: str | None) -> bool:
    """`us-east-1a` is a different zone in each account, unlike the ids that prices go by."""
    return bool(re.fullmatch(r"[a-z]{2}(-[a-z]+)+-\d[a-z]", (zone or "").lower()))


def _infra_sql(text: str) -> str:
    cloud, region, zone = split_infra(text)
    if zone and is_aws_zone_name(zone):
        cloud, region, zone = cloud or "aws", region or zone[:-1], None
    parts = (("cloud", cloud), ("region", region), ("zone", zone))
    return all_of(place_sql(kind, name, region_given=bool(region)) for kind, name in parts if name)


def _infra_distance(text: str) -> str:
    """The same cloud first, then the region whose name is most alike."""
    cloud, region, _ = split_infra(text)
    spelling = spelling_distance("region", region) if region else "0"
    return f"[(cloud <> {literal(cloud or '')})::INT, {spelling}]"
