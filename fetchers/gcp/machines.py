"""Offers for Compute Engine machine types, and for N1 hosts with GPUs attached."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from catalog.facts.gcp_hosts import HostLimit, can_host, host_limit, host_limits
from catalog.facts.machines import machine_table
from catalog.hardware import accelerator_columns
from catalog.schema import MARKETS, Offer
from fetchers.gcp.custom_types import with_unit_prices
from fetchers.gcp.replies import Listing
from fetchers.gcp.series import Bill, attached_gpu_product, priced_offers, series_of
from fetchers.gcp.skus import PriceList

Zones = dict[str | None, None]  # a set that keeps its order
Offered = dict[str, dict[Offer, Zones]]  # by region: each shape, and where it is offered

_WITHDRAWN = ("OBSOLETE", "DELETED")  # a type that is only DEPRECATED can still be created
_ARCHITECTURES = {"ARM64": "arm64", "X86_64": "x86_64"}
_NAMES_A_DISK = re.compile(r"(?<!no)lssd")


class _Hardware(NamedTuple):
    """What the API says of a machine type."""

    name: str
    vcpus: int
    memory_mib: int
    arch: str | None
    devices: tuple[str, int] | None  # their type and count
    has_ssd: bool


def machine_offers(
    machines: Listing, gpus: Listing, prices: PriceList, skipped: Counter[str]
) -> Iterator[Offer]:
    """The offers of every machine type, then of every host with GPUs attached."""
    offered = _offered_shapes(machines, skipped)
    bill_of = cache(_bill)  # a shape's is the same in every region
    for region, shapes in offered.items():
        for shape, zones in shapes.items():
            series = series_of(shape.instance_type)
            markets = series.markets if series else MARKETS
            rows = priced_offers(shape, bill_of(shape), markets, region, zones, prices, skipped)
            yield from with_unit_prices(rows, series.device_bill(shape) if series else [], prices)
    for (region, host, gpu), zones in _pairings(offered, gpus).items():
        attached: Bill = [(attached_gpu_product(gpu.gcp_name), gpu.accelerator_count)]
        bill = bill_of(host) + attached if bill_of(host) else []
        launch = {"accelerator_type": gpu.gcp_name, "accelerator_count": gpu.accelerator_count}
        shape = host._replace(
            provider_data=json.dumps(launch, separators=(",", ":")),
            **accelerator_columns(gpu.accelerator, gpu.accelerator_count),
        )
        # With a GPU an N1 is also sold as flex-start, so the host's own markets do not apply.
        rows = priced_offers(shape, bill, MARKETS, region, zones, prices, skipped)
        yield from with_unit_prices(rows, attached, prices)


def _offered_shapes(machines: Listing, skipped: Counter[str]) -> Offered:
    offered: Offered = defaultdict(dict)
    shape_of = cache(_shape)  # every zone lists much the same types
    for place, items in machines.items():
        for item in items.values():
            if _is_withdrawn(item):
                skipped["listings of obsolete machine types"] += 1
            elif "custom-" in item["name"]:  # the series' own SKUs would price it too low
                skipped["listings of custom machine types, which are priced when asked for"] += 1
            else:
                offered[place.region].setdefault(shape_of(_hardware(item)), {})[place.zone] = None
    return offered


def _is_withdrawn(item: dict[str, Any]) -> bool:
    return item.get("deprecated", {}).get("state") in _WITHDRAWN


def _hardware(item: dict[str, Any]) -> _Hardware:
    devices, has_ssd = None, False
    if item["name"] not in machine_table("gcp"):  # which knows these better
        if accelerators := item.get("accelerators"):
            bundled = accelerators[0]
            devices = bundled["guestAcceleratorType"], bundled["guestAcceleratorCount"]
        has_ssd = bool(item.get("bundledLocalSsds", {}).get("partitionCount"))
    arch = _ARCHITECTURES.get(item.get("architecture", ""))
    return _Hardware(item["name"], item["guestCpus"], item["memoryMb"], arch, devices, has_ssd)


def _shape(listed: _Hardware) -> Offer:
    """A machine type's hardware, as an offer with no place or price.

    Our table outranks the API, which gives neither disk sizes nor fractions of a GPU.
    """
    name = listed.name
    columns: dict[str, Any] = {"vcpus": float(listed.vcpus), "arch": listed.arch}
    columns["memory_gib"] = listed.memory_mib / 1024
    if listed.arch is None and series_of(name):
        columns["arch"] = "x86_64"  # the table lists every Arm type of the known series
    if name in machine_table("gcp"):
        return Offer("gcp", name, **columns | machine_table("gcp")[name])
    if listed.devices:
        columns |= accelerator_columns(*listed.devices)
    if listed.has_ssd or _NAMES_A_DISK.search(name):
        columns["local_disk_type"] = "nvme"
    return Offer("gcp", name, **columns)


def _bill(shape: Offer) -> Bill:
    """What the shape is billed by. It is empty if some of the hardware would go unpriced."""
    series = series_of(shape.instance_type)
    has_extras = shape.accelerator or shape.local_disk_type
    if series is None or (has_extras and shape.instance_type not in machine_table("gcp")):
        return []
    return series.bill(shape)


def _pairings(offered: Offered, gpus: Listing) -> dict[tuple[str, Offer, HostLimit], Zones]:
    """The zones of each legal region, host and set of attached GPUs."""

    @cache
    def hosts_of(region: str, limit: HostLimit) -> list[tuple[Offer, Zones]]:
        return [
            (host, zones)
            for host, zones in offered.get(region, {}).items()
            if can_host(host.instance_type, host.vcpus, host.memory_gib, limit)
        ]

    pairings: dict[tuple[str, Offer, HostLimit], Zones] = defaultdict(dict)
    for (region, zone), listed in gpus.items():
        for gpu in host_limits():
            if gpu.zones or gpu.gcp_name not in listed or _is_withdrawn(listed[gpu.gcp_name]):
                continue
            limit = host_limit(gpu.accelerator, gpu.accelerator_count, zone) or gpu
            for host, host_zones in hosts_of(region, limit):
                if zone is None or zone in host_zones or None in host_zones:
                    pairings[region, host, gpu][zone] = None
    return pairings
