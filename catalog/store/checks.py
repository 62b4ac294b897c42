"""Publish checks: does a refresh look like a real change in prices, or like a broken fetch?"""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from catalog.schema import Offer, OfferKey

MIN_ROWS_KEPT = 0.6
MIN_MARKETPLACE_ROWS_KEPT = 0.2
MAX_SHARE_LOSING_PRICE = 0.02
MAX_SHARE_JUMPING = 0.25
JUMP_FACTOR = 1.8
# Spot prices of whole families double or halve from one month to the next.
SPOT_JUMP_FACTOR = 4.0
# Fewer offers than this are individual changes, unless they are all that there is.
BULK = 5
# A region's smaller markets can halve with one retired machine family.
REGIONAL_BULK = 100
_MAX_REGIONS_NAMED = 5
# What an offer is, whatever its zone. It is read for every row, so it makes no Python call.
_machine = attrgetter(
    "region", "market", "instance_type", "offer_id", "accelerator", "accelerator_count"
)


class Verdict(NamedTuple):
    """What the checks found."""

    reasons: list[str]  # to refuse the whole refresh, unless it is forced
    held_regions: dict[str, str]  # which keep their old rows while the rest go on, and why


def judge(
    new: list[Offer], old: list[Offer], *, marketplace: bool, old_is_later: bool, force: bool
) -> Verdict:
    """Compare a refresh with the offers before it.

    Args:
        marketplace: listings and regions come and go with stock, so fewer rows are no fault.
        old_is_later: `new` is being added to the past, when the cloud may have been smaller.
        force: hold back no region, and list what was found in `reasons` for the record.
    """
    reasons = _refusal_reasons(new, old, marketplace=marketplace, old_is_later=old_is_later)
    if reasons or marketplace or old_is_later or not old:
        return Verdict(reasons, held_regions={})
    collapsed = _collapsed_regions(new, old)
    nothing_would_be_left = all(offer.region in collapsed for offer in new)
    if force or nothing_would_be_left:
        return Verdict([f"{region}: {why}" for region, why in collapsed.items()], held_regions={})
    return Verdict(reasons=[], held_regions=collapsed)


def _refusal_reasons(
    new: Sequence[Offer], old: Sequence[Offer], *, marketplace: bool, old_is_later: bool
) -> list[str]:
    """Return the reasons why `new` should not follow `old`, if there are any."""
    if not new:
        return ["there are no rows"]
    if not old:
        return []
    # Clouds grow, so a file added to the past may well be smaller than its successor.
    reasons = [] if old_is_later else _shrinkage(new, old, marketplace)
    if any(offer.price for offer in old) and not any(offer.price for offer in new):
        return [*reasons, "no offer has a price"]
    for market in sorted({offer.market for offer in old}):
        before = _prices(old, market)
        after = _prices(new, market)
        pairs = [(price, after[key]) for key, price in before.items() if price and key in after]
        reasons += _price_changes(market, pairs)
        if not after and len(before) >= BULK and not (old_is_later or marketplace):
            reasons.append(f"all {len(before):,} {market} offers are gone")
    return reasons


def _prices(offers: Sequence[Offer], market: str) -> dict[OfferKey, float | None]:
    return {offer.key: offer.price for offer in offers if offer.market == market}


def _shrinkage(new: Sequence[Offer], old: Sequence[Offer], marketplace: bool) -> list[str]:
    """Return the reasons to think that rows or whole regions went missing."""
    reasons = []
    new_regions = {offer.region for offer in new}
    # A region that denies access is listed without its zones, which is no loss of machines.
    without_zones = new_regions - {offer.region for offer in new if offer.zone}
    expected_rows = {
        (_machine(offer), None if offer.region in without_zones else offer.zone) for offer in old
    }
    least_share = MIN_MARKETPLACE_ROWS_KEPT if marketplace else MIN_ROWS_KEPT
    if len(new) < len(expected_rows) * least_share:
        reasons.append(f"rows fell from {len(old):,} to {len(new):,}")
    lost = sorted({offer.region for offer in old if offer.region} - new_regions)
    if lost and not marketplace:
        named, others = lost[:_MAX_REGIONS_NAMED], lost[_MAX_REGIONS_NAMED:]
        more = f" and {len(others)} more" if others else ""
        reasons.append(f"lost regions: {', '.join(named)}{more}")
    return reasons


def _collapsed_regions(new: Sequence[Offer], old: Sequence[Offer]) -> dict[str, str]:
    """Return each region in which a large market lost most of its machines, with the figures.

    A missing page of a reply can do that, and barely move the cloud's total.
    """
    before, after = _machine_counts(old), _machine_counts(new)
    collapsed = {}
    for (region, market), count in sorted(before.items()):
        left = after[region, market]
        if count >= REGIONAL_BULK and left < count * MIN_ROWS_KEPT:
            collapsed[region] = f"its {market} machines fell from {count:,} to {left:,}"
    return collapsed


def _machine_counts(offers: Sequence[Offer]) -> Counter[tuple[str, str]]:
    """Count the different machines in each region and market."""
    machines = set(map(_machine, offers))
    return Counter((region, market) for region, market, *_ in machines if region)


def _price_changes(market: str, pairs: list[tuple[float, float | None]]) -> list[str]:
    """Return the reasons to distrust a market's prices, given each offer's old and new one."""

    def in_bulk(count: int, share: float) -> bool:
        return count > share * len(pairs) and (count >= BULK or count == len(pairs) > 1)

    factor = SPOT_JUMP_FACTOR if market == "spot" else JUMP_FACTOR
    lost = sum(after is None for _, after in pairs)
    jumped = sum(not 1 / factor <= after / before <= factor for before, after in pairs if after)
    reasons = []
    if in_bulk(lost, MAX_SHARE_LOSING_PRICE):
        reasons.append(f"{lost:,} of {len(pairs):,} {market} offers lost their price")
    if in_bulk(jumped, MAX_SHARE_JUMPING):
        reasons.append(
            f"{jumped:,} of {len(pairs):,} {market} prices jumped by more than {factor:g} times"
        )
    return reasons
