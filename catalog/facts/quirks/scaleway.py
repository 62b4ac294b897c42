"""What Scaleway refuses, and how its Instances end."""

from collections.abc import Iterator

from catalog.facts.account_keys import ways_with_key
from catalog.facts.needs import Limits, Needs, Obstacle, needs_refresh, unsupported
from catalog.facts.self_ending import Ways
from catalog.schema import Offer

_GPU_IMAGE_GB = 30  # the GPU images hold 20 GB or more


def ways_to_end(offer: Offer, limits: Limits) -> Ways:
    """The same key stops an Instance too, since a power-off by the API ends the bill for compute.

    https://www.scaleway.com/en/docs/instances/reference-content/understanding-instance-pricing/
    """
    ways = ways_with_key(offer, limits)
    return ways._replace(stop=ways.delete)


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    if not offer.launch_data.get("commercial_type"):
        yield needs_refresh(offer.cloud)
    if offer.accelerator and not needs.image_id and needs.disk_gb < _GPU_IMAGE_GB:
        yield unsupported(f"Scaleway's GPU images need a disk of {_GPU_IMAGE_GB} GB", "disk_size")
