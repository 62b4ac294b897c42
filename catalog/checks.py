"""Publish checks: does a refresh look like a real change in prices, or like a broken fetch?"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from catalog.schema import Offer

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


def refusal_reasons(
    new: Sequence[Offer], old: Sequence[Offer], *, marketplace: bool, old_is_later: bool = False
) -> list[str]:
    """Why `new` should not follow `old`. Empty if it may."""
    if not new:
        return ["there are no rows"]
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


def _prices(offers: Sequence[Offer], market: str) -> dict[Any, float | None]:
    return {offer.key: offer.price for offer in offers if offer.market == market}


def _shrinkage(new: Sequence[Offer], old: Sequence[Offer], marketplace: bool) -> list[str]:
    reasons = []
    if len(new) < len(old) * (MIN_MARKETPLACE_ROWS_KEPT if marketplace else MIN_ROWS_KEPT):
        reasons.append(f"rows fell from {len(old):,} to {len(new):,}")
    lost = sorted({offer.region for offer in old if offer.region} - {offer.region for offer in new})
    if lost and not marketplace:
        reasons.append(f"lost regions: {_first_few(lost)}")
    if not (reasons or marketplace) and (collapsed := _regional_collapses(new, old)):
        reasons.append(f"machines fell in {_first_few(collapsed)}")
    return reasons


def _regional_collapses(new: Sequence[Offer], old: Sequence[Offer]) -> list[str]:
    """A missing page or list can empty one region's market, and barely move the cloud's total."""
    before, after = _machine_counts(old), _machine_counts(new)
    return sorted(
        f"{region} {market} from {count:,} to {after[region, market]:,}"
        for (region, market), count in before.items()
        if region and count >= REGIONAL_BULK and after[region, market] < count * MIN_ROWS_KEPT
    )


def _machine_counts(offers: Sequence[Offer]) -> Counter[tuple[str | None, str]]:
    """By region and market. Zones are merged, as a region that denies access is listed without."""
    machines = {
        (it.region, it.market, it.instance_type, it.accelerator, it.accelerator_count)
        for it in offers
    }
    return Counter(machine[:2] for machine in machines)


def _first_few(texts: list[str]) -> str:
    return ", ".join(texts[:5]) + (f" and {len(texts) - 5} more" if len(texts) > 5 else "")


def _price_changes(market: str, pairs: list[tuple[float, float | None]]) -> list[str]:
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
