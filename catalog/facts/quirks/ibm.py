"""What IBM Cloud VPC refuses, what it bills beside the hours, and how its instances end."""

from collections.abc import Iterator

from catalog.facts.account_keys import ways_with_key
from catalog.facts.needs import Limits, Needs, Obstacle, needs_refresh, unsupported
from catalog.facts.self_ending import Ways
from catalog.schema import Offer

# Of the first generation, which is all that the largest GPU profiles can boot from.
# https://cloud.ibm.com/docs/vpc?topic=vpc-block-storage-profiles
BOOT_VOLUME_GB = range(10, 251)
# IBM's images have no GPU driver. Ubuntu's packages serve these.
# https://cloud.ibm.com/docs/vpc?topic=vpc-managing-gpus
GPUS_WITH_DRIVER = frozenset({"V100", "L4", "L40S", "A100", "A100-80GB", "H100", "H200"})


def ways_to_end(offer: Offer, limits: Limits) -> Ways:
    """A stop through the API ends the bill: https://cloud.ibm.com/docs/vpc?topic=vpc-suspend-billing"""
    return ways_with_key(offer, limits)._replace(stop=limits.has_ending_rights)


def not_counted(offer: Offer, disk_tier: str | None) -> Iterator[str]:
    yield "the rest of a month's fee for IBM's floating IPs, about $1 a node"


def remarks(offer: Offer) -> Iterator[str]:
    """https://cloud.ibm.com/docs/vpc?topic=vpc-accelerated-profile-family"""
    if (offer.accelerator_count or 0) >= 8:
        yield f"an account usually needs a support case with IBM to get {offer.instance_type}"


def cloud_obstacles(needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    # Not impossible, since IBM sells larger volumes of a type that is neither priced nor launched.
    if needs.is_disk_size_set and needs.disk_gb not in BOOT_VOLUME_GB:
        least, most = BOOT_VOLUME_GB[0], BOOT_VOLUME_GB[-1]
        yield unsupported(f"on ibm, `disk_size` is from {least} to {most} GB", "disk_size")


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    if not offer.region:
        yield needs_refresh("ibm")
    if offer.accelerator and offer.accelerator not in GPUS_WITH_DRIVER and not needs.image_id:
        yield unsupported(
            f"no stock ibm image has a driver for {offer.accelerator}; set `image_id`"
        )
