"""What Samsung Cloud Platform refuses, and how its servers end."""

from collections.abc import Iterator

from catalog.facts.account_keys import ways_with_key
from catalog.facts.needs import Limits, Needs, Obstacle, needs_refresh, unsupported
from catalog.schema import Offer

# Those of v2. SkyPilot's prices are for v1, a separate platform with regions of its own.
REGIONS = ("kr-west1", "kr-east1")
_MOST_LABELS = 47  # of 50 tags, three are ours

ways_to_end = ways_with_key


def cloud_obstacles(needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    all_fit = all(len(key) <= 128 and len(value) <= 256 for key, value in needs.labels.items())
    if len(needs.labels) > _MOST_LABELS or not all_fit:
        yield unsupported(
            f"scp takes {_MOST_LABELS} labels, with names of up to 128 characters and values of "
            "up to 256",
            "labels",
        )


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    # A price list is of one platform or the other, so any of its regions gives the same answer.
    if offer.region not in REGIONS:
        yield needs_refresh(offer.cloud)


def not_counted(offer: Offer, disk_tier: str | None) -> Iterator[str]:
    yield "public addresses and the internet gateway on scp"
