"""Paperspace's list of machines, the disks that it sells, and how its machines end."""

from collections.abc import Iterator
from functools import cache

from catalog.facts.account_keys import ways_with_key
from catalog.facts.disks import Disk
from catalog.facts.folders import read_table
from catalog.facts.needs import Limits, Needs, Obstacle, impossible, needs_refresh
from catalog.schema import Offer

# It also sells 50 GB, which its GPU templates do not fit.
# https://docs.digitalocean.com/products/paperspace/pricing/#block-storage
DISK_SIZES_GB = (100, 250, 500, 1000, 2000)

ways_to_end = ways_with_key


@cache
def price_list() -> dict[str, dict[str, str]]:
    """The rows of price_list.csv, by machine type."""
    return {row["machine_type"]: row for row in read_table("paperspace", "price_list.csv", dict)}


def boot_disk(offer: Offer) -> Disk:
    """rates.csv prices each size. The usual default of 256 GB would be billed as 500."""
    return Disk("block", None, default_gb=250)


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    has_template = needs.image_id or offer.instance_type in price_list()
    if not (offer.region and has_template):
        yield needs_refresh(offer.cloud)
    if needs.disk_gb > DISK_SIZES_GB[-1]:
        yield impossible(
            f"on paperspace, `disk_size` is up to {DISK_SIZES_GB[-1]:,} GB", "disk_size"
        )
