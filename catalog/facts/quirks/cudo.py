"""Which Cudo offers can be rented, what their disks cost, and how they end."""

import math
from collections.abc import Iterator

from catalog import hardware
from catalog.facts.account_keys import ways_with_key
from catalog.facts.disks import Disk
from catalog.facts.needs import (
    Limits,
    Needs,
    Obstacle,
    impossible,
    needs_refresh,
    no_access,
    unsupported,
)
from catalog.facts.self_ending import Ways
from catalog.schema import HOURS_PER_MONTH, Offer

RENTAL_KEYS = ("machineType", "dataCenterId", "gpus", "vcpus", "memoryGib")
_LEAST_DISK_GB = 20  # from an example in https://www.cudocompute.com/docs/api/errors


def ways_to_end(offer: Offer, limits: Limits) -> Ways:
    """Cudo deletes a VM at its `expireTime`, which takes no key on the node."""
    return ways_with_key(offer, limits)._replace(timer_hours=math.inf, timer_deletes=True)


def boot_disk(offer: Offer) -> Disk:
    """Each listing has a rate of its own, and an imported price has none."""
    rate = offer.launch_data.get("storageGibPriceHr")
    if isinstance(rate, int | float) and 0 <= rate < math.inf:
        return Disk(None, rate * HOURS_PER_MONTH)
    return Disk(None, None)


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    if not all(key in offer.launch_data for key in RENTAL_KEYS):
        yield needs_refresh(offer.cloud)
        return
    if boot_disk(offer).usd_per_gb_month is None:
        yield no_access("Cudo states no price for this machine's disk")
    if needs.disk_gb < _LEAST_DISK_GB:
        yield impossible(f"on cudo, `disk_size` is at least {_LEAST_DISK_GB} GB", "disk_size")
    device = hardware.facts(offer.accelerator)
    if device and (device.vendor or "").lower() != "nvidia" and not needs.image_id:
        yield unsupported(f"set `image_id` to a Cudo image with drivers for the {device.name}")
