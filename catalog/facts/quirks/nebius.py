"""What Nebius refuses."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from catalog.facts.billing import BillingSettings
from catalog.facts.fabrics import lacking_fabric
from catalog.facts.needs import Limits, Needs, Obstacle, no_access, unsupported
from catalog.schema import Offer

if TYPE_CHECKING:
    from catalog.config import Config

HAS_USABLE_FABRIC = True  # a launch sets InfiniBand up


def limits(config: "Config") -> Limits:
    from catalog.config.clouds.nebius import NebiusSettings

    regions = config.settings("nebius", NebiusSettings).regions
    return Limits(fixed_firewalls=tuple(name for name in regions if regions[name].security_group))


def billing_settings(config: "Config") -> BillingSettings:
    from catalog.config.clouds.nebius import NebiusSettings

    address = config.settings("nebius", NebiusSettings).public_address
    return BillingSettings(public_address=address != "none")


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    _, _, preset = offer.instance_type.partition("_")
    if not (preset and offer.region):
        yield no_access(
            "this Nebius offer lacks a preset or a region; run `offerbook refresh nebius`"
        )
    if offer.market == "spot" and "gpu-" not in preset:
        yield no_access("Nebius takes a spot bid only for machines with GPUs")
    yield from lacking_fabric(offer, needs, "InfiniBand")
    if needs.ports and offer.region in limits.fixed_firewalls:
        yield unsupported(
            "`ports` would change the Nebius security group in config.yaml; open them there",
            "ports",
        )
