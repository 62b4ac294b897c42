"""What Fluidstack refuses, and how its instances end."""

import re
from collections.abc import Iterator

from catalog.facts.account_keys import ways_with_key
from catalog.facts.disks import Disk
from catalog.facts.needs import Limits, Needs, Obstacle, needs_refresh, unsupported
from catalog.schema import Offer

_TAG_KEY = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")

ways_to_end = ways_with_key


def boot_disk(offer: Offer) -> Disk:
    """An Atlas type comes with its disk, so the user's rate for the machine covers that."""
    return Disk("included", 0.0) if _is_from_atlas(offer) else Disk(None, None)


def remarks(offer: Offer) -> Iterator[str]:
    if _is_from_atlas(offer):
        yield "a fluidstack node has only a private address, so a launch needs a route to it"
        yield "Fluidstack does not say how large its disk is"


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    if not _is_from_atlas(offer):  # SkyPilot's rows are of an older API, with other limits
        yield needs_refresh(offer.cloud)
        return
    if needs.ports:
        yield unsupported("a Fluidstack node has no public address to open `ports` on", "ports")
    for key in needs.labels:
        if not _TAG_KEY.fullmatch(key):
            yield unsupported(
                f"Fluidstack refuses the label {key!r}: a key is up to 63 letters, digits, '-', "
                "'_' and '.', with a letter or digit at each end",
                "labels",
            )


def _is_from_atlas(offer: Offer) -> bool:
    listing = offer.launch_data
    return bool(offer.region and listing.get("type") and listing.get("region"))
