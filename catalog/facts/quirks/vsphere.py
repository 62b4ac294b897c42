"""What a vSphere launch needs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from catalog.facts.needs import Limits, Needs, Obstacle, no_access
from catalog.schema import Offer

if TYPE_CHECKING:
    from catalog.config import Config

HAS_USABLE_FABRIC = True  # the machines' owner has set it up


def limits(config: "Config") -> Limits:
    from catalog.config.clouds.vsphere import VsphereSettings

    return Limits(has_default_image=bool(config.settings("vsphere", VsphereSettings).template))


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    if not ("hosts" in offer.launch_data and offer.vcpus and offer.memory_gib):
        yield no_access(
            "the offer does not say which hosts it is on; run `offerbook refresh vsphere`"
        )
    if not (needs.image_id or limits.has_default_image):
        yield no_access("name a template to clone, in `image_id` or in clouds.vsphere.template")
