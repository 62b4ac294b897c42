"""Which of Vultr's plans can be launched, and how its servers end."""

from collections.abc import Iterator

from catalog.facts.account_keys import ways_with_key
from catalog.facts.needs import Limits, Needs, Obstacle, no_access, unsupported
from catalog.schema import Offer

ways_to_end = ways_with_key


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    plan = offer.instance_type
    if not offer.region:
        yield no_access("a Vultr plan that no region sold has no region; refresh the prices")
    if plan.endswith("-v6"):
        yield unsupported(f"{plan} has no IPv4 address, which Offerbook needs on Vultr")
    if plan.startswith("vbm-") and needs.num_nodes > 1:
        yield unsupported("Offerbook cannot join Vultr's bare metal into a cluster", "num_nodes")
    is_tiny = offer.memory_gib is not None and offer.memory_gib < 1
    if (is_tiny or offer.arch == "arm64") and not needs.image_id:
        yield unsupported(f"set `image_id`: the default Ubuntu is not for {plan}")


def not_counted(offer: Offer, disk_tier: str | None) -> Iterator[str]:
    """https://docs.vultr.com/support/platform/billing/how-am-i-billed-for-my-servers"""
    if not offer.accelerator:
        yield "up to 9% more for part of a month on Vultr, which may bill a month in 672 hours"
