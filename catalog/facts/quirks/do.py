"""What DigitalOcean refuses, and how its Droplets end."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from catalog.facts.account_keys import names_ending_key, ways_with_key
from catalog.facts.needs import Limits, Needs, Obstacle, no_access, unsupported
from catalog.schema import Offer

if TYPE_CHECKING:
    from catalog.config import Config

ways_to_end = ways_with_key


def limits(config: "Config") -> Limits:
    from catalog.config.clouds.do import DigitalOceanSettings

    regions = tuple(config.settings("do", DigitalOceanSettings).vpcs)
    return Limits(regions=regions, has_ending_rights=names_ending_key(config, "do"))


def cloud_obstacles(needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    for key, value in needs.labels.items():
        tag = f"{key}:{value}"
        if not re.fullmatch(r"[A-Za-z0-9_:-]{1,255}", tag):
            yield unsupported(
                f"DigitalOcean refuses the label {tag[:80]!r}: "
                "use up to 255 letters, digits, '-', '_' and ':'",
                "labels",
            )


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    size = offer.instance_type
    if not offer.region:
        yield no_access(
            "a DigitalOcean size that no region offered has no region; refresh the prices"
        )
    elif limits.regions and offer.region not in limits.regions:
        yield unsupported(f"`clouds.do.vpcs` names no VPC in {offer.region}")
    if (offer.market == "spot") != size.endswith("-spot"):
        yield no_access(f"the size {size} is not {offer.market}; refresh the prices")
