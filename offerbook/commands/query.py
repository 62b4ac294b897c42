"""`offerbook gpus`, `search` and `sql`."""

import math
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click
import duckdb

from catalog import Catalog, InputError, Offer, Offers, hardware
from catalog.facts.endings import label_of, why_ended
from catalog.facts.registry import RESERVED_NAMES
from catalog.query import records
from catalog.query.search import SORTS, accelerator_text, sort_figure, sort_name
from catalog.times import age_text, now
from offerbook.commands import completion
from offerbook.commands.options import (
    TABLE_ROWS,
    device_options,
    host_options,
    instance_type_option,
    limit_option,
    list_option,
    market_option,
    network_options,
    place_options,
    price_options,
)
from offerbook.output import (
    UNDATED,
    as_of_option,
    format_option,
    money,
    price_age_text,
    print_records,
    print_table,
    say,
)
from offerbook.stale_prices import warn_if_stale

if TYPE_CHECKING:
    from catalog.query.summaries import AcceleratorSummary

_MOST_COUNTS_LISTED = 8
_MACHINE_HEADINGS = ("cloud", "instance type", "accelerator", "GPU GB", "vCPUs", "GiB", "where")
_SEARCH_HEADINGS = (*_MACHINE_HEADINGS, "market", "$/hour", "$/device", "age", "source")
_GPUS_HEADINGS = (*_MACHINE_HEADINGS, "$/hour", "$/device", "$/hour spot", "age", "source")
# The sorts whose figure a table does not always show.
_SORT_HEADINGS = {"price_per_gb": "$/GB", "price_per_flop": "$/TFLOPS"}


def _offer_cells(offer: Offer, moment: datetime) -> dict[str, Any]:
    """Return what a table shows of an offer, by heading."""
    listing = f" ({offer.offer_id})" if offer.offer_id else ""
    return {
        "cloud": offer.cloud,
        "instance type": offer.instance_type + listing,
        "accelerator": accelerator_text(offer),
        "GPU GB": offer.total_accelerator_memory_gb,
        "vCPUs": offer.vcpus and round(offer.vcpus, 2),
        "GiB": offer.memory_gib and round(offer.memory_gib, 1),
        "fabric": offer.fabric,
        "Gbit/s": offer.network_gbps,
        "where": _where_text(offer, moment),
        "market": offer.market,
        "$/hour": money(offer.price),
        "$/device": money(offer.price_per_device) if offer.accelerator else "",
        "age": price_age_text(offer),
        "source": offer.source,
    }


def _where_text(offer: Offer, moment: datetime) -> str:
    parts = [offer.region, offer.zone]
    if offer.zone and offer.region and offer.zone.startswith(offer.region):
        parts = [offer.zone]
    if offer.available is False:
        parts.append("(sold out)")
    if label := label_of(offer, moment):
        parts.append(f"({label})")
    parts.append(_contract_label(offer.cloud))
    return " ".join(part for part in parts if part)


def _contract_label(cloud: str | None) -> str:
    if not cloud or cloud in RESERVED_NAMES:
        return ""
    from catalog.facts.providers import facts_of  # slow to load, and most queries can do without

    return "(contract only)" if facts_of(cloud).needs_contract else ""


def _print_cells(headings: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        print_table(headings, ([row[heading] for heading in headings] for row in rows))


def _say_what_is_lacking(offers: Offers, as_of: datetime | None) -> None:
    if offers.why_empty:
        say(offers.why_empty.text(as_of or now()))
    elif as_of is None:
        warn_if_stale(offers)
    if offers.gap:  # no refresh fills a gap in the past
        say(str(offers.gap) if as_of is None else offers.gap.what)


@click.command("gpus")
@click.argument("name", required=False, shell_complete=completion.accelerators)
@list_option("--cloud", help="Only this cloud.")
@list_option("--region", help="Only this region (* matches).")
@click.option("--all-regions", is_flag=True, help="A row for every region, not just the cheapest.")
@as_of_option
@format_option
def gpus_command(
    name: str | None, all_regions: bool, as_of: str | None, output_format: str, **place: Any
) -> None:
    """List the accelerators, or the machines that have one.

    NAME is a request such as H100, H100:8 or tpu-v6e. Each machine is shown in its cheapest
    on-demand region, with that region's spot price.
    """
    catalog = Catalog(as_of=as_of)
    moment = catalog.as_of or now()
    if name is None:
        offers = catalog.search(count="0.001+", market="any", **place)
        _print_accelerators(offers, moment, output_format)
    else:
        offers = catalog.search(name, market="any", **place)
        _print_machines(offers, all_regions, moment, output_format)
    _say_what_is_lacking(offers, catalog.as_of)


def _print_machines(
    offers: Offers, all_regions: bool, moment: datetime, output_format: str
) -> None:
    from catalog.query.summaries import cheapest_shapes

    if output_format != "table":
        machines = records.machine_records(offers, all_regions=all_regions, moment=moment)
        print_records(output_format, machines)
        return
    rows = []
    for offer, spot_price in cheapest_shapes(offers, all_regions=all_regions, moment=moment):
        spot_text = "" if spot_price is None else money(spot_price)
        rows.append(_offer_cells(offer, moment) | {"$/hour spot": spot_text})
    _print_cells(_GPUS_HEADINGS, rows)


def _print_accelerators(offers: Offers, moment: datetime, output_format: str) -> None:
    from catalog.query.summaries import accelerator_summary

    if output_format != "table":
        print_records(output_format, records.accelerator_records(offers, moment))
    elif summaries := accelerator_summary(offers, moment):
        print_table(
            ("accelerator", "vendor", "GB", "counts", "from $/device", "at", "age", "clouds"),
            map(_accelerator_cells, summaries),
        )


def _accelerator_cells(summary: "AcceleratorSummary") -> list[Any]:
    age = age_text(summary.observed_at) if summary.observed_at else ""
    if summary.undated:
        age = UNDATED
    where = "/".join(part for part in (summary.cloud, summary.region) if part)
    if summary.unverified:
        where += " (unverified)"
    where = f"{where} {_contract_label(summary.cloud)}".strip()
    return [
        summary.accelerator,
        summary.vendor,
        summary.accelerator_memory_gb,
        _counts_text(summary.counts),
        "" if summary.ended else money(summary.price_per_device),
        "(retired or ended)" if summary.ended else where,
        age,
        " ".join(summary.clouds),
    ]


def _counts_text(counts: list[float]) -> str:
    texts = [hardware.count_text(count) for count in counts]
    if len(texts) > _MOST_COUNTS_LISTED:
        texts = [*texts[:5], "...", texts[-1]]
    return " ".join(texts)


def _print_offers(
    offers: Sequence[Offer], filters: Mapping[str, Any], sort: str, moment: datetime
) -> None:
    """The table is wide, so it shows the network and a sort's figure only to those who use them."""
    headings = list(_SEARCH_HEADINGS)
    rows = [_offer_cells(offer, moment) for offer in offers]
    if filters["fabric"] or filters["min_network_gbps"] is not None:
        at = headings.index("where")
        headings[at:at] = "fabric", "Gbit/s"
    if heading := _SORT_HEADINGS.get(sort):
        headings.insert(headings.index("age"), heading)
        for row, offer in zip(rows, offers, strict=True):
            row[heading] = _figure_text(sort_figure(offer, sort)) if offer.accelerator else ""
    _print_cells(headings, rows)


def _figure_text(figure: float | None) -> str:
    """Return four digits of a small figure, of which `money` would show too few to rank by."""
    if not figure or figure >= 0.1:
        return money(figure)
    return f"{figure:.{3 - math.floor(math.log10(figure))}f}"


@click.command("search")
@click.argument("accelerator", nargs=-1, shell_complete=completion.accelerators)
@device_options
@host_options
@network_options
@instance_type_option
@market_option
@price_options
@place_options
@click.option("--sort", default="price", metavar="KEY", help=f"{', '.join(SORTS)}.")
@limit_option
@click.option("--fail-if-empty", is_flag=True, help="Exit with status 1 if no live offer matches.")
@as_of_option
@format_option
def search_command(
    accelerator: tuple[str, ...],
    sort: str,
    limit: int | None,
    fail_if_empty: bool,
    as_of: str | None,
    output_format: str,
    **filters: Any,
) -> None:
    """Find offers, cheapest first.

    ACCELERATOR is H100, H100:8, H100:4+, A10:1/6, tpu-v6e-8 or 80GB+:8. Several mean any of them.
    """
    # To the library, False means only what is sold out.
    filters["available"] = filters["available"] or None
    is_capped = limit is None and output_format == "table"
    if is_capped:
        limit = TABLE_ROWS + 1  # one more than is shown, to learn whether there are more
    catalog = Catalog(as_of=as_of)
    moment = catalog.as_of or now()
    offers = catalog.search(accelerator, sort=sort, limit=limit or None, **filters)
    if output_format == "table":
        shown = offers[:TABLE_ROWS] if is_capped else offers
        _print_offers(shown, filters, sort_name(sort), moment)
        if len(shown) < len(offers):
            say(f"These are the first {TABLE_ROWS}. Add --limit 0 for all.")
    else:
        print_records(output_format, records.offer_records(offers, moment, sort))
    _say_what_is_lacking(offers, catalog.as_of)
    if fail_if_empty and _have_all_ended(offers, moment):
        is_cut_short = bool(limit) and len(offers) == limit
        if not is_cut_short or _have_all_ended(catalog.search(accelerator, **filters), moment):
            if offers:
                say("Every offer that matches has ended or is retired.")
            sys.exit(1)


def _have_all_ended(offers: Offers, moment: datetime) -> bool:
    return all(why_ended(offer, moment) for offer in offers)


@click.command("sql")
@click.argument("query")
@as_of_option
@format_option
def sql_command(query: str, as_of: str | None, output_format: str) -> None:
    """Run DuckDB SQL on the prices.

    The views are offers, history, rates, rate_history, accelerators, accelerator_variants and
    regions.
    """
    try:
        relation = Catalog(as_of=as_of).sql(query)
        if relation is None:  # a statement, such as COPY
            return
        found = records.sql_records(relation)
    except duckdb.Error as error:
        raise InputError(f"{error}\nTo see the columns: offerbook sql 'describe offers'") from None
    print_records(output_format, found)
