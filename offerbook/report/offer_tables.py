"""Offers packed small enough to travel inside a page. assets/offers.js reads the result.

Columns that repeat together make a table, in which each distinct set of values is stored once.
An offer is then its price, and its position in each table.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from catalog import InputError, Offer, hardware
from catalog.facts import registry
from catalog.facts.endings import label_of, why_ended
from catalog.facts.updating import is_from_dated_list
from catalog.query.request_syntax import parse_accelerator
from catalog.query.search import accelerator_text, is_own_list
from optimizer.job.resources import split_infra

Entry = dict[str, Any]

_MACHINE_COLUMNS = (
    *("cloud", "instance_type", "accelerator", "accelerator_variant", "accelerator_count"),
    *("total_accelerator_memory_gb", "vcpus", "memory_gib", "offer_id"),
    *("accelerator_memory_gb", "arch", "fabric", "network_gbps", "burstable"),
)
_TERMS_COLUMNS = ("cloud", "market", "available", "source", "observed_at", "undated")
_PLACE_COLUMNS = ("cloud", "region", "zone", "country", "continent")


def packed_offers(offers: Sequence[Offer], moment: datetime) -> dict[str, Any]:
    """Return the `tables`, and the `rows` by column. There must be at least one offer.

    A machine says whether it had ended at `moment`.
    """
    machines, machine_positions = _table(
        offers, _MACHINE_COLUMNS, partial(_machine_details, moment)
    )
    terms, terms_positions = _table(offers, _TERMS_COLUMNS, _terms_details)
    places, place_positions = _table(offers, _PLACE_COLUMNS, _place_details)
    prices = [offer.price for offer in offers]

    rows = list(zip(machine_positions, terms_positions, place_positions, prices, strict=True))
    # Sorted by the three positions, neighbours are alike, which is what makes the page small.
    rows.sort(key=itemgetter(0, 1, 2))
    columns = zip(*rows, strict=True)
    return {
        "tables": {"machine": machines, "terms": terms, "place": places},
        "rows": dict(zip(("machine", "terms", "place", "price"), columns, strict=True)),
    }


def _table(
    offers: Sequence[Offer], columns: Sequence[str], details: Callable[[Offer], Entry]
) -> tuple[list[Entry], list[int]]:
    """Return an entry for each distinct set of values, and each offer's position among them."""
    keys = list(map(attrgetter(*columns), offers))
    example_of = dict(zip(keys, offers, strict=True))
    entries, position_of = [], {}
    for position, key in enumerate(sorted(example_of, key=str)):
        entries.append(dict(zip(columns, key, strict=True)) | details(example_of[key]))
        position_of[key] = position
    return entries, [position_of[key] for key in keys]


def _machine_details(moment: datetime, offer: Offer) -> Entry:
    count = offer.accelerator_count
    device = hardware.facts(offer.accelerator, offer.accelerator_variant)
    details: Entry = {
        "count_text": count and hardware.count_text(count),
        "device_memory_gb": _device_memory(offer),
        "vendor": device and device.vendor,
        "compute_capability": device and device.compute_capability,
        "request": _request(offer),
    }
    if label := label_of(offer, moment):
        details |= {"label": label, "why_ended": why_ended(offer, moment)}
    return details


def _device_memory(offer: Offer) -> float | None:
    """Return a slice's share of a device's memory, or else one device's, as `search` takes it."""
    sizes = (offer.accelerator_memory_gb, offer.total_accelerator_memory_gb)
    return min((size for size in sizes if size is not None), default=None)


def _request(offer: Offer) -> str | None:
    """Return how a job file asks for this offer's accelerators, or None if it cannot."""
    without_variant = offer._replace(accelerator_variant=None)
    for text in (accelerator_text(offer), accelerator_text(without_variant)):
        with suppress(InputError):
            if parse_accelerator(text).covers(offer):
                return text
    return None


def _terms_details(offer: Offer) -> Entry:
    return {"updated_by": _updated_by(offer)}


def _updated_by(offer: Offer) -> str:
    """Return what brings the price up to date: a `refresh`, an `import` or the user's `rates`."""
    if is_from_dated_list(offer):
        return "rates"
    provider = registry.providers().get(offer.cloud)
    has_source = provider and (provider.fetcher or provider.public_catalog != "never")
    return "refresh" if has_source and not is_own_list(offer) else "import"


def _place_details(offer: Offer) -> Entry:
    """Return as much of the place as `infra` can spell: a slash in a name would be misread."""
    for zone in (offer.zone, None):
        infra = "/".join([offer.cloud, offer.region or "*", zone or "*"])
        infra = infra.removesuffix("/*").removesuffix("/*")
        with suppress(ValueError):
            if split_infra(infra) == (offer.cloud, offer.region, zone):
                return {
                    "infra": infra,
                    "names_region": bool(offer.region),
                    "names_zone": bool(zone),
                }
    return {"infra": offer.cloud, "names_region": False, "names_zone": False}
