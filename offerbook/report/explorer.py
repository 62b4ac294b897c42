"""The price explorer: one page that holds every offer."""

import base64
import gzip
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from catalog import Catalog, Filters, InputError, Offer
from catalog.facts import places
from catalog.query.filters import make_filters
from catalog.schema import FABRICS, MARKETS, STALE_AFTER_DAYS
from catalog.times import iso, now
from offerbook.report.markup import counted, write_page
from offerbook.report.offer_tables import packed_offers
from offerbook.report.price_history import device_history

SIZE_TARGET = 3_000_000
_MOST_COMPARED_AT_FIRST = 6
_SCRIPTS = (
    *("text.js", "amounts.js", "offers.js", "filters.js", "view.js", "controls.js", "notes.js"),
    *("bars.js", "history.js", "history_chart.js", "resources.js", "copy.js", "csv.js"),
    *("columns.js", "table.js", "explorer.js"),
)


class Written(NamedTuple):
    offers: Sequence[Offer]
    size: int  # of the page, in bytes


def write_explorer(catalog: Catalog, path: Path, **filters: Any) -> Written:
    """Write a page with every offer that passes `filters`, which are those of `search`.

    Raises:
        InputError: a filter is malformed, or no offer passes.
    """
    filters = {"market": "any"} | filters
    offers = catalog.search(**filters)
    if offers.why_empty:
        raise InputError(str(offers.why_empty))
    wanted = make_filters(filters.pop("accelerator", None), filters)
    size = write_page(
        path,
        "explorer",
        _SCRIPTS,
        title="Offerbook prices",
        scope=_scope_text(catalog, wanted, len(offers)),
        data=_compressed(_page_data(catalog, wanted, offers)),
    )
    return Written(offers, size)


def _page_data(catalog: Catalog, wanted: Filters, offers: Sequence[Offer]) -> dict[str, Any]:
    return packed_offers(offers, catalog.as_of or now()) | {
        "history": device_history(catalog, wanted, {offer.cloud for offer in offers}),
        "opening": _opening_view(wanted, offers),
        "markets": MARKETS,
        "fabrics": FABRICS,
        "is_of_the_past": catalog.as_of is not None,
        "is_sized": wanted.cpus is not None or wanted.memory is not None,
        "stale_after_days": STALE_AFTER_DAYS,
        "countries": {country.code: country.names for country in places.countries().values()},
        "continents": {code: name.title() for code, name in places.CONTINENTS.items()},
        "eu": places.country_codes("EU"),
    }


def _opening_view(wanted: Filters, offers: Sequence[Offer]) -> dict[str, Any]:
    """Return the accelerators and the market that the page opens on."""
    accelerators = _opening_accelerators(wanted, offers)
    on_demand = {offer.accelerator for offer in offers if offer.market == "on_demand"}
    has_on_demand = bool(on_demand) and on_demand.issuperset(accelerators)
    return {"accelerators": accelerators, "market": "on_demand" if has_on_demand else ""}


def _opening_accelerators(wanted: Filters, offers: Sequence[Offer]) -> list[str]:
    """Return those that were asked for by name, or else the one that most clouds offer."""
    asks_for_a_host = any(value is not None for value in (wanted.cpus, wanted.memory, wanted.arch))
    if asks_for_a_host and not wanted.needs_accelerator:
        return []
    on_offer = {(offer.accelerator, offer.cloud) for offer in offers if offer.accelerator}
    clouds_with = Counter(accelerator for accelerator, _ in sorted(on_offer))
    spelling_of = {name.lower(): name for name in clouds_with}
    asked = dict.fromkeys(request.name.lower() for request in wanted.requests if request.name)
    named = [spelling_of[name] for name in asked if name in spelling_of]
    return named[:_MOST_COMPARED_AT_FIRST] or [name for name, _ in clouds_with.most_common(1)]


def _compressed(data: dict[str, Any]) -> str:
    """Return the data as gzipped JSON in base64, which holds nothing that HTML could misread."""
    text = json.dumps(data, separators=(",", ":"), default=iso)
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6)).decode()


def _scope_text(catalog: Catalog, wanted: Filters, offer_count: int) -> str:
    sentences = [f"{counted(offer_count, 'offer')} at list prices, in USD an hour."]
    if conditions := wanted.conditions():
        sentences.append(f"Limited to: {'; '.join(condition.label for condition in conditions)}.")
    if catalog.as_of:
        sentences.append(f"Prices as of {catalog.as_of:%Y-%m-%d}.")
    sentences.append(f"Written on {now():%Y-%m-%d}.")
    return " ".join(sentences)
