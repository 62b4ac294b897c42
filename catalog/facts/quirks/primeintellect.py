"""Which Prime Intellect listings can be rented, with which image, and how they end."""

import math
import re
from collections.abc import Iterator

from catalog.facts.account_keys import ways_with_key
from catalog.facts.needs import Limits, Needs, Obstacle, impossible, needs_refresh, unsupported
from catalog.schema import Offer

ways_to_end = ways_with_key


def prepaid_hours(offer: Offer) -> float:
    hours = offer.launch_data.get("prepaidTime")
    return float(hours) if isinstance(hours, int | float) and 0 < hours < math.inf else 0


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    listing = offer.launch_data
    if not all(listing.get(key) for key in ("provider", "cloudId", "gpuType", "socket")):
        yield needs_refresh(offer.cloud)
    if listing.get("prepaidTime") and not prepaid_hours(offer):
        yield unsupported("this Prime Intellect listing charges an unknown time in advance")
    images = _images(offer)
    if images and image_for(offer, needs.image_id) not in images:
        reason = f"set `image_id` to an image of this Prime Intellect listing: {', '.join(images)}"
        yield impossible(reason, "image_id") if needs.image_id else unsupported(reason)


def image_for(offer: Offer, image_id: str | None) -> str | None:
    """Prefer plain Ubuntu, then CUDA with PyTorch. The other images start applications."""
    images = _images(offer)
    return image_id or _newest("ubuntu_", images) or _newest("cuda_", images)


def _images(offer: Offer) -> list[str]:
    listed = offer.launch_data.get("images")
    if not isinstance(listed, list):
        return []
    return [str(image) for image in listed if image != "custom_template"]


def _newest(prefix: str, images: list[str]) -> str | None:
    def version(image: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", image)]

    return max((image for image in images if image.startswith(prefix)), key=version, default=None)
