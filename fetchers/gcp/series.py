"""Which SKUs a machine is billed by (data/providers/gcp/series.csv), and what they add up to."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from catalog.facts.gcp_hosts import host_limits
from catalog.paths import read_fact_table
from catalog.schema import MARKETS, Offer, replacer
from fetchers.gcp.skus import PriceList, product_key

Product = tuple[str, ...]  # its spellings
Bill = list[tuple[Product, float]]  # each product, and how many units of it
_placed = replacer("region", "zone", "market", "price")


class Series(NamedTuple):
    """The pricing rule for the machine types that match `pattern`."""

    pattern: str
    per_vcpu: tuple[Product, ...]
    per_gib: tuple[Product, ...]
    local_ssd: Product
    device: Product
    devices_per_sku: float
    whole_machine: Product
    billed_vcpus: float | None
    markets: tuple[str, ...]

    def bill(self, shape: Offer) -> Bill:
        """What `shape` is billed by. It is empty if this rule cannot price the whole of it."""
        if bool(self.device) != bool(shape.accelerator_count):
            return []
        vcpus = self.billed_vcpus or shape.vcpus or 0
        bill = [(product, vcpus) for product in self.per_vcpu]
        bill += [(product, shape.memory_gib or 0) for product in self.per_gib]
        if shape.local_disk_gb and self.per_vcpu:  # otherwise the device's SKU covers the host
            bill.append((self.local_ssd, shape.local_disk_gb))
        bill += self.device_bill(shape)
        if self.whole_machine:
            bill.append((self.whole_machine, 1))
        return bill if all(units > 0 for _, units in bill) else []

    def device_bill(self, shape: Offer) -> Bill:
        """The part of the bill that is for the GPUs or chips that `shape` comes with."""
        count = shape.accelerator_count
        return [(self.device, count / self.devices_per_sku)] if count else []


@cache
def product_named(spellings: str, suffix: str = "") -> Product:
    return tuple(product_key(f"{name} {suffix}") for name in spellings.split("|") if name)


@cache
def series_table() -> list[Series]:
    table = []
    for row in read_fact_table("providers/gcp/series.csv"):
        hosts = [row[column] for column in ("host", "premium") if row[column]]
        table.append(
            Series(
                pattern=row["pattern"],
                per_vcpu=tuple(product_named(host, "Core") for host in hosts),
                per_gib=tuple(product_named(host, "Ram") for host in hosts),
                local_ssd=product_named(row["local_ssd"]),
                device=product_named(row["device"]),
                devices_per_sku=float(Fraction(row["devices_per_sku"] or 1)),
                whole_machine=product_named(row["whole_machine"]),
                billed_vcpus=float(row["billed_vcpus"]) if row["billed_vcpus"] else None,
                markets=tuple(row["markets"].split()) or MARKETS,
            )
        )
    return table


@cache
def series_of(instance_type: str) -> Series | None:
    """The first pricing rule whose pattern matches the type."""
    for series in series_table():
        if fnmatchcase(instance_type, series.pattern):
            return series
    return None


def attached_gpu_product(gcp_name: str) -> Product:
    """`nvidia-tesla-t4` is billed as "Nvidia Tesla T4 GPU"."""
    return product_named(gcp_name.replace("-", " "), "GPU")


def billed_products() -> set[str]:
    """Every spelling of every product that a pricing rule names."""
    products = [attached_gpu_product(limit.gcp_name) for limit in host_limits()]
    for series in series_table():
        products += [*series.per_vcpu, *series.per_gib]
        products += [series.local_ssd, series.device, series.whole_machine]
    return {spelling for product in products for spelling in product}


def totals(bill: Bill, prices: PriceList, region: str, markets: Iterable[str]) -> dict[str, float]:
    """The hourly price in the markets where each part has one: a partial sum looks a bargain."""
    amounts = dict.fromkeys(markets, 0.0)
    for product, units in bill:
        unit_prices = prices.by_market(product, region)
        amounts = {
            market: amount + unit_prices[market] * units
            for market, amount in amounts.items()
            if market in unit_prices
        }
    return {market: amount for market, amount in amounts.items() if amount}


def priced_offers(
    shape: Offer,
    bill: Bill,
    markets: Sequence[str],
    region: str,
    zones: Iterable[str | None],
    prices: PriceList,
    skipped: Counter[str],
) -> list[Offer]:
    """A row for each zone and priced market. What has no price at all is listed without one."""
    known: Mapping[str, float | None] = totals(bill, prices, region, markets)
    if not known:
        cause = "a part has no SKU in the region" if bill else "no pricing rule covers it"
        skipped[f"prices of types that stay listed in a region, as {cause}"] += 1
        known = {markets[0]: None}
    return [
        _placed(shape, region, zone, market, price)
        for zone in zones
        for market, price in known.items()
    ]
