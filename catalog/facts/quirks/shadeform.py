"""Whose machines Shadeform resells, which of them can be rented, and how they end."""

import math
from collections.abc import Iterator

from catalog.facts.account_keys import ways_with_key
from catalog.facts.needs import Limits, Needs, Obstacle, impossible, needs_refresh, unsupported
from catalog.facts.self_ending import Ways
from catalog.schema import Offer

# https://docs.shadeform.ai/getting-started/concepts#shade-cloud
_NEED_A_LINKED_ACCOUNT = ("aws", "azure")
_LONGEST_TAG = 200


def ways_to_end(offer: Offer, limits: Limits) -> Ways:
    """`auto_delete` takes any date: https://docs.shadeform.ai/api-reference/instances/instances-create"""
    return ways_with_key(offer, limits)._replace(timer_hours=math.inf, timer_deletes=True)


def remarks(offer: Offer) -> Iterator[str]:
    listing = offer.launch_data
    if owner := listing.get("cloud"):
        own_name = listing.get("cloud_instance_type")
        there = f" ({own_name} there)" if own_name else ""
        yield f"this machine is {owner}'s{there}, and Shadeform resells it"


def cloud_obstacles(needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    for key, value in needs.labels.items():
        if len(f"{key}={value}") > _LONGEST_TAG:
            reason = (
                f"Shadeform refuses the label {key[:80]!r}: "
                f"with its value, it may have {_LONGEST_TAG - 1} characters"
            )
            yield unsupported(reason, "labels")


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    listing = offer.launch_data
    if not (offer.region and listing.get("cloud") and listing.get("shade_instance_type")):
        yield needs_refresh(offer.cloud)
    if listing.get("cloud") in _NEED_A_LINKED_ACCOUNT:
        yield unsupported(f"Shadeform rents {listing['cloud']} machines only in a linked account")
    if listing.get("deployment_type") == "container":
        yield unsupported("this Shadeform listing is a container, and Offerbook rents its machines")
    images = images_of(offer)
    if needs.image_id and images and needs.image_id not in images:
        reason = f"set `image_id` to an image of this Shadeform listing: {', '.join(images)}"
        yield impossible(reason, "image_id")


def images_of(offer: Offer) -> list[str]:
    listed = offer.launch_data.get("os_options")
    return list(map(str, listed)) if isinstance(listed, list) else []
