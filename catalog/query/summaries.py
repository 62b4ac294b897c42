"""Many offers boiled down to a row for each machine, or for each accelerator."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from catalog import hardware
from catalog.facts.endings import is_unverified, why_ended
from catalog.schema import Offer
from catalog.times import now

# An on-demand offer, and the spot price in its region.
Shape = tuple[Offer, float | None]


class AcceleratorSummary(NamedTuple):
    """An accelerator, with its lowest on-demand price for a device and where that is."""

    accelerator: str
    vendor: str | None
    accelerator_memory_gb: float | None
    counts: list[float]
    clouds: list[str]
    price_per_device: float | None
    cloud: str | None
    region: str | None
    source: str | None
    observed_at: datetime | None
    undated: bool
    ended: bool = False  # every offer of it is retired, or a listing that has ended
    unverified: bool = False  # the lowest price is on a host that its marketplace has not verified


def cheapest_shapes(
    offers: Iterable[Offer], *, all_regions: bool = False, moment: datetime | None = None
) -> list[Shape]:
    """Return each machine's cheapest on-demand offer, with the spot price in that same region.

    A listing that has ended by `moment`, or by now, stands for its machine only if all have.
    """
    moment = moment or now()
    groups: dict[tuple[object, str | None], list[Offer]] = defaultdict(list)
    for offer in offers:
        machine = offer.cloud, offer.instance_type, offer.accelerator, offer.accelerator_count
        groups[machine, offer.region].append(offer)
    live: dict[object, list[Shape]] = defaultdict(list)
    every: dict[object, list[Shape]] = defaultdict(list)
    for (shape, region), group in groups.items():
        existing = _existing(group, moment)
        shown = existing or group
        row = _cheapest_on_demand(shown), _lowest_spot_price(shown)
        key = (shape, region) if all_regions else shape
        every[key].append(row)
        if existing:
            live[key].append(row)
    return sorted((min(live[key] or every[key], key=_by_prices) for key in every), key=_by_prices)


def _existing(offers: list[Offer], moment: datetime) -> list[Offer]:
    return [offer for offer in offers if not why_ended(offer, moment)]


def _cheapest_on_demand(offers: list[Offer]) -> Offer:
    """Return the cheapest on-demand offer, or an unpriced one if it is sold only otherwise."""
    on_demand = [offer for offer in offers if offer.market == "on_demand"]
    if not on_demand:
        return offers[0]._replace(market="on_demand", price=None)
    return min(on_demand, key=lambda offer: offer.price or math.inf)


def _lowest_spot_price(offers: list[Offer]) -> float | None:
    prices = [offer.price for offer in offers if offer.market == "spot" and offer.price]
    return min(prices, default=None)


def _by_prices(row: Shape) -> tuple[float, float]:
    on_demand, spot_price = row
    return on_demand.price or math.inf, spot_price or math.inf


def accelerator_summary(
    offers: Iterable[Offer], moment: datetime | None = None
) -> list[AcceleratorSummary]:
    """Return a row for each accelerator, by name, from the offers that exist at `moment`, or now.

    One that has none keeps its row, with the counts and clouds that it had, and no price.
    """
    moment = moment or now()
    by_name: dict[str, list[Offer]] = defaultdict(list)
    for offer in offers:
        if offer.accelerator:
            by_name[offer.accelerator].append(offer)
    return [_summary(name, by_name[name], moment) for name in sorted(by_name, key=str.lower)]


def _summary(name: str, offers: list[Offer], moment: datetime) -> AcceleratorSummary:
    listed = hardware.facts(name)
    existing = _existing(offers, moment)
    offers = existing or offers
    priced = [offer for offer in existing if offer.market == "on_demand" and offer.price_per_device]
    best = min(priced, key=lambda offer: offer.price_per_device or 0, default=None)
    return AcceleratorSummary(
        accelerator=name,
        vendor=listed.vendor if listed else None,
        accelerator_memory_gb=listed.memory_gb if listed else offers[0].accelerator_memory_gb,
        counts=sorted({offer.accelerator_count for offer in offers if offer.accelerator_count}),
        clouds=sorted({offer.cloud for offer in offers}),
        price_per_device=best.price_per_device if best else None,
        cloud=best.cloud if best else None,
        region=best.region if best else None,
        source=best.source if best else None,
        observed_at=best.observed_at if best else None,
        undated=best is not None and best.undated,
        ended=not existing,
        unverified=best is not None and is_unverified(best),
    )
