"""The Billing Catalog's SKUs as hourly unit prices by product, region and market."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from catalog.schema import HOURS_PER_MONTH

_MACHINE_GROUPS = frozenset(
    {"CPU", "RAM", "GPU", "TPU", "LocalSSD", "N1Standard", "F1Micro", "G1Small"}
)
# The usage type says "OnDemand" for most of these, so the wording decides.
_MARKET_BY_WORDING = {
    None: "on_demand",
    "Spot Preemptible": "spot",
    "DWS Defined Duration": "flex_start",
    "DWS Flex Start": "flex_start",
    "DWS Calendar Mode": "reservation",
}
_MARKET_BY_USAGE = {"Preemptible": "spot", "Commit1Yr": "commit_1y", "Commit3Yr": "commit_3y"}
_WORDINGS = "|".join(filter(None, _MARKET_BY_WORDING))
_DESCRIPTION = re.compile(
    rf"(?:(?P<prefix>{_WORDINGS}|Reserved|Commitment(?: v1)?:) )?"
    r"(?P<product>.+?)"
    rf"(?: attached to (?P<attached>{_WORDINGS}) VMs)?"
    r"(?: running)?",
    re.DOTALL,
)
_EARLY_TPU = re.compile(r"(Tpu-v\d) (Preemptible )?((?:Pod )?Accelerator) \w+")
_OTHER_WAYS_TO_BUY = re.compile(r"Sole Tenancy|Discount Premium|Capacity Optimized")
# What to multiply by for the price of one core, device or GiB for an hour.
_UNIT_FACTORS = {"h": 1, "GiBy.h": 1, "GBy.h": 2**30 / 1e9, "GiBy.mo": 1 / HOURS_PER_MONTH}


class UnusableSkuError(Exception):
    """The message is the reason under which the SKU is counted."""


@lru_cache(maxsize=4096)
def product_key(text: str) -> str:
    """One spelling for "C4 Instance Core", "C4 Core" and a commitment's "C4 Cpu"."""
    words = [word for word in text.lower().split() if word not in ("instance", "standard")]
    key = re.sub(r"\bcpu$", "core", " ".join(words))
    return f"n1 {key}" if key in ("core", "ram") else key  # the oldest commitments name no series


@lru_cache(maxsize=4096)  # a description is repeated for each place
def _product_and_wording(text: str) -> tuple[str, str | None]:
    parts = _DESCRIPTION.fullmatch(text)
    if parts is None:
        raise UnusableSkuError("SKUs with no description")
    return product_key(parts["product"]), parts["attached"] or parts["prefix"]


def classify(description: str, usage_type: str) -> tuple[str, str]:
    """A SKU's product and market."""
    if _OTHER_WAYS_TO_BUY.search(description):
        raise UnusableSkuError("SKUs for sole tenancy, optimized capacity or custom commitments")
    if usage_type != "OnDemand" and usage_type not in _MARKET_BY_USAGE:
        raise UnusableSkuError("SKUs for terms other than 1 or 3 years")
    if tpu := _EARLY_TPU.fullmatch(description):
        generation, preemptible, kind = tpu.groups()
        market = "spot" if preemptible else _MARKET_BY_USAGE.get(usage_type, "on_demand")
        return product_key(f"{generation} {kind}"), market
    what, _, place = description.partition(" in ")
    product, wording = _product_and_wording(what)
    if usage_type in _MARKET_BY_USAGE:
        return product, _MARKET_BY_USAGE[usage_type]
    if "Calendar Mode" in place:
        return product, "reservation"
    if wording not in _MARKET_BY_WORDING:
        raise UnusableSkuError("SKUs for reserved capacity that is paid for elsewhere")
    return product, _MARKET_BY_WORDING[wording]


def hourly_price(sku: dict[str, Any], product: str) -> float:
    """USD an hour for one core, device or GiB. Raises UnusableSkuError if that is not stated.

    https://cloud.google.com/billing/docs/reference/rest/v1/services.skus/list
    """
    expression = (sku.get("pricingInfo") or [{}])[-1].get("pricingExpression", {})
    tiers, unit = expression.get("tieredRates", ()), expression.get("usageUnit")
    if len(tiers) != 1:
        raise UnusableSkuError("SKUs without exactly one rate")
    money = tiers[0].get("unitPrice", {})
    by_size = product.endswith(("ram", "local ssd", "local storage"))
    unit_fits = unit in _UNIT_FACTORS and by_size == (unit != "h")
    if not unit_fits or money.get("currencyCode") != "USD":
        raise UnusableSkuError("SKUs in an unexpected unit or currency")
    amount = int(money.get("units", 0)) + money.get("nanos", 0) / 1e9
    if amount <= 0:
        raise UnusableSkuError("SKUs priced at $0")
    return float(amount * _UNIT_FACTORS[unit])


class PriceList:
    """The prices of `products`. Every other SKU is counted in `skipped`."""

    def __init__(
        self, skus: Iterable[dict[str, Any]], products: Collection[str], skipped: Counter[str]
    ) -> None:
        self._products = products
        # By product and region, and then by market.
        self._prices: dict[tuple[str, str], dict[str, float]] = {}
        self._conflicts: set[tuple[str, str, str]] = set()
        self._unknown_products: set[str] = set()
        for sku in skus:
            try:
                self._add(sku)
            except UnusableSkuError as reason:
                skipped[str(reason)] += 1

    def _add(self, sku: dict[str, Any]) -> None:
        category, description = sku.get("category", {}), sku.get("description", "")
        is_part = category.get("resourceGroup") in _MACHINE_GROUPS or description.startswith("Tpu-")
        if not is_part or category.get("resourceFamily") == "License":
            raise UnusableSkuError(
                "SKUs that are not parts of a machine (disks, network, licences)"
            )
        product, market = classify(description, category.get("usageType", ""))
        if product not in self._products:
            self._unknown_products.add(product)
            raise UnusableSkuError("SKUs of products that no pricing rule names")
        price = hourly_price(sku, product)
        for region in sku.get("serviceRegions", ()):
            markets = self._prices.setdefault((product, region), {})
            held = markets.setdefault(market, price)
            if held != price:  # nothing says which is billed, and a quote must not be too low
                self._conflicts.add((product, region, market))
                markets[market] = max(held, price)

    def by_market(self, spellings: Iterable[str], region: str) -> dict[str, float]:
        """Each market's unit price, under the first of a product's spellings that has one."""
        found: dict[str, float] = {}
        for product in spellings:
            found = self._prices.get((product, region), {}) | found
        return found

    def find(self, spellings: Iterable[str], region: str, market: str) -> float | None:
        return self.by_market(spellings, region).get(market)

    def notes(self) -> list[str]:
        notes = []
        if self._conflicts:
            notes.append(f"{len(self._conflicts)} unit prices have two SKUs; the higher is used")
        if self._unknown_products:
            notes.append(f"no pricing rule names: {', '.join(sorted(self._unknown_products)):.500}")
        return notes
