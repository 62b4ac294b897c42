"""SkyPilot's GCP catalog prices hosts and GPUs in separate rows. This joins them."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache, lru_cache
from operator import attrgetter

from catalog.facts import gcp_hosts
from catalog.facts.machines import machine_table
from catalog.schema import Offer, replacer

ACCELERATOR_COLUMNS = tuple(name for name in Offer._fields if "accelerator" in name)
# Their GPU price covers the whole machine, so a host price of 0 is true.
_PRICED_WITH_HOST = ("B200",)
# These run for each of tens of thousands of rows.
_replacer = cache(replacer)
_paired = replacer("price", *ACCELERATOR_COLUMNS)
_accelerator_of = attrgetter(*ACCELERATOR_COLUMNS)
_host_limit = lru_cache(maxsize=4096)(gcp_hosts.host_limit)


def join_gcp_rows(rows: list[Offer], whole_types: Collection[str], notes: list[str]) -> list[Offer]:
    """Make whole machines from host rows and GPU rows, which are those with no instance type.

    A type in `whole_types` already has its whole price. Warnings are added to `notes`.
    """
    gpus: dict[tuple[str | None, ...], list[Offer]] = defaultdict(list)
    for row in sorted(rows, key=lambda offer: offer.price or math.inf):
        if not row.instance_type:
            gpus[row.region, row.zone, row.market].append(row)
    offers: list[Offer] = []
    lacking_ssd = set()
    for host in (row for row in rows if row.instance_type):
        listed = machine_table("gcp").get(host.instance_type, {})
        here = gpus[host.region, host.zone, host.market]
        is_whole = host.accelerator is not None or host.instance_type in whole_types
        gaps = {name: value for name, value in listed.items() if getattr(host, name) is None}
        machine = _replacer(*gaps)(host, *gaps.values()) if gaps else host
        if "accelerator" in listed and not is_whole:
            machine = machine._replace(price=_bundled_price(machine, here))
        if listed.get("local_disk_gb") and not is_whole:
            lacking_ssd.add(host.instance_type)
        offers.append(machine)
        if machine.accelerator is None and host.instance_type.startswith("n1-"):
            offers.extend(_pairings(machine, here))
    if lacking_ssd:
        notes.append(
            f"this format leaves compulsory local SSD out of the prices of {len(lacking_ssd)} "
            f"machine types, such as {min(lacking_ssd)}; `offerbook refresh gcp` includes it"
        )
    if alone := _device_counts(rows) - _device_counts(offers):
        listing = ", ".join(f"{name}:{count:g}" for name, count in sorted(alone))
        notes.append(f"left out, as no machine in the file can host them: {listing}")
    return offers


def _device_counts(offers: list[Offer]) -> set[tuple[str, float | None]]:
    return {(offer.accelerator, offer.accelerator_count) for offer in offers if offer.accelerator}


def _bundled_price(machine: Offer, gpus: list[Offer]) -> float | None:
    """Return the price of host and GPUs, or None: the host's alone must never pass for it."""

    def kind(offer: Offer) -> tuple[str | None, float | None, bool]:
        return offer.accelerator, offer.accelerator_count, offer.accelerator_variant == "MEGA"

    gpu_price = next((gpu.price for gpu in gpus if kind(gpu) == kind(machine)), None)
    if not gpu_price or not (machine.price or machine.accelerator in _PRICED_WITH_HOST):
        return None
    return gpu_price + (machine.price or 0)


def _pairings(host: Offer, gpus: list[Offer]) -> Iterator[Offer]:
    """Yield an N1 host with each of the GPUs that may attach to it."""
    for gpu in gpus:
        limit = _host_limit(gpu.accelerator or "", gpu.accelerator_count or 0, host.zone)
        if limit and gcp_hosts.can_host(host.instance_type, host.vcpus, host.memory_gib, limit):
            price = host.price + gpu.price if host.price and gpu.price else None
            yield _paired(host, price, *_accelerator_of(gpu))
