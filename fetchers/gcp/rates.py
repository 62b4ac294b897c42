"""The rates of disks, addresses and traffic, from the SKUs that also price the machines."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from catalog.rates.schema import INTER_ZONE, PUBLIC_ADDRESS, Rate
from fetchers.gcp.tiers import Sku, Steps, keep_dearest, paid_steps, rows
from fetchers.gcp.traffic import inter_region_rates, internet_rates

_HYPERDISK = "hyperdisk-balanced"
_GROUPS = ("PDStandard", "SSD", "IpAddress", "InterzoneEgress")
_INTERNET_GROUP, _INTER_REGION_GROUP = "PremiumInternetEgress", "InterregionEgress"
_TRAFFIC_GROUPS = (_INTERNET_GROUP, _INTER_REGION_GROUP)


class Product(NamedTuple):
    kind: str
    name: str
    unit: str
    sku_unit: str
    market: str | None = None
    included: int = 0  # with each disk; the SKU is billed for the excess alone


# By the whole description before " in PLACE", since the look-alikes only add words to these.
# https://docs.cloud.google.com/compute/docs/disks/hd-types/hyperdisk-balanced
_PRODUCTS = {
    "Storage PD Capacity": Product("disk", "pd-standard", "gb_month", "GiBy.mo"),
    "Balanced PD Capacity": Product("disk", "pd-balanced", "gb_month", "GiBy.mo"),
    "SSD backed PD Capacity": Product("disk", "pd-ssd", "gb_month", "GiBy.mo"),
    "Hyperdisk Balanced Capacity": Product("disk", _HYPERDISK, "gb_month", "GiBy.mo"),
    "Hyperdisk Balanced IOPS": Product("iops", _HYPERDISK, "iops_month", "mo", included=3000),
    "Hyperdisk Balanced Throughput": Product(
        "throughput", _HYPERDISK, "mibps_month", "mo", included=140
    ),
    "External IP Charge on a Standard VM": Product("address", PUBLIC_ADDRESS, "hour", "h"),
    "External IP Charge on a Spot Preemptible VM": Product(
        "address", PUBLIC_ADDRESS, "hour", "h", market="spot"
    ),
    "Network Inter Zone Data Transfer Out": Product("egress", INTER_ZONE, "gb", "GiBy"),
}


def setting_aside(skus: Iterable[Sku], kept: list[Sku]) -> Iterator[Sku]:
    """Pass every SKU on, and add to `kept` those that `rates_of` may use."""
    for sku in skus:
        group = sku.get("category", {}).get("resourceGroup")
        if group in _TRAFFIC_GROUPS or (group in _GROUPS and _product_of(sku)):
            kept.append(sku)
        yield sku


def rates_of(skus: Iterable[Sku]) -> list[Rate]:
    """Every rate that the SKUs state. One in an unknown wording, unit or currency is left out."""
    groups = defaultdict(list)
    for sku in skus:
        category = sku.get("category", {})
        if category.get("usageType") == "OnDemand":
            groups[category.get("resourceGroup")].append(sku)
    internet = groups[_INTERNET_GROUP]
    return [
        *_product_rates(sku for group in _GROUPS for sku in groups[group]),
        *internet_rates(internet),
        *inter_region_rates(groups[_INTER_REGION_GROUP], internet),
    ]


def _product_of(sku: Sku) -> Product | None:
    return _PRODUCTS.get(sku.get("description", "").partition(" in ")[0])


def _product_rates(skus: Iterable[Sku]) -> Iterator[Rate]:
    found: dict[tuple[Product, str | None], Steps] = {}
    for sku in skus:
        if product := _product_of(sku):
            for region in _regions(sku, product):
                keep_dearest(found, (product, region), paid_steps(sku, product.sku_unit))
    for (product, region), steps in found.items():
        rate = Rate("gcp", product.kind, product.name, 0.0, product.unit, region)
        rate = rate._replace(market=product.market)
        if not product.included:
            yield from rows(rate, steps)
        elif len(steps) == 1:  # more would count the account's use, not one disk's
            yield from rows(rate, ((product.included, 0.0), *steps))


def _regions(sku: Sku, product: Product) -> list[str | None]:
    """None stands for every region."""
    # The one priced SKU for traffic between zones is global, yet lists the five oldest regions.
    if product.name == INTER_ZONE and sku.get("geoTaxonomy", {}).get("type") == "GLOBAL":
        return [None]
    return [None if region == "global" else region for region in sku.get("serviceRegions", ())]
