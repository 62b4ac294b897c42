"""Which of Hyperbolic's prices can be rented, what they cover, and how its rentals end."""

from collections.abc import Iterator

from catalog.facts.account_keys import ways_with_key
from catalog.facts.disks import Disk
from catalog.facts.needs import Limits, Needs, Obstacle, needs_refresh
from catalog.schema import Offer

_NAMING_AN_OPTION = ("machineType", "gpuType", "gpuCount", "region", "connectionType")

ways_to_end = ways_with_key


def boot_disk(offer: Offer) -> Disk:
    """An option's price covers its storage. An imported price does not say, in saved plans too."""
    return Disk("included", 0.0) if _names_an_option(offer) else Disk(None, None)


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    if not _names_an_option(offer):
        yield needs_refresh(offer.cloud)


def _names_an_option(offer: Offer) -> bool:
    option = offer.launch_data
    return all(option.get(name) for name in _NAMING_AN_OPTION)
