"""The Custom SKUs, kept on one row of each series so that catalog.sizing can price any size."""

from functools import cache

from catalog.schema import Offer, replacer
from catalog.sizing.family import UNIT_PRICES, compact_json
from catalog.sizing.gcp import CustomSeries, families
from fetchers.gcp.series import Bill, Product, product_named, totals
from fetchers.gcp.skus import PriceList

_SKU_ENDINGS = {"vcpu": "Core", "gib": "Ram", "extended_gib": "Extended Ram"}
_with_data = replacer("provider_data")


@cache
def _by_template() -> dict[str, CustomSeries]:
    return {series.ladder.template: series for series in families()}


def _parts(series: CustomSeries) -> dict[str, Product]:
    return {part: product_named(series.sku, ending) for part, ending in _SKU_ENDINGS.items()}


def custom_products() -> set[str]:
    return {name for series in families() for part in _parts(series).values() for name in part}


def with_unit_prices(rows: list[Offer], gpus: Bill, prices: PriceList) -> list[Offer]:
    """Return a machine's rows in one region, with its parts' prices if it is a series' template."""
    series = _by_template().get(rows[0].instance_type) if rows else None
    if series is None:
        return rows
    one_of_each_market = {row.market: row for row in rows}
    data = {
        market: _template_data(row, series, gpus, prices)
        for market, row in one_of_each_market.items()
    }
    return [_with_data(row, data[row.market]) for row in rows]


def _template_data(row: Offer, series: CustomSeries, gpus: Bill, prices: PriceList) -> str:
    region = row.region or ""
    found = {part: prices.find(sku, region, row.market) for part, sku in _parts(series).items()}
    found["gpus"] = totals(gpus, prices, region, [row.market]).get(row.market)
    known = {part: round(price, 9) for part, price in found.items() if price}
    # Kept even if empty: it says that the SKUs were looked for, so that none is estimated.
    kept = {series.name: known} if "vcpu" in known and "gib" in known else {}
    return compact_json(row.launch_data | {UNIT_PRICES: kept})
