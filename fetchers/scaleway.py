"""Scaleway's prices and stock, from lists that need no key."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from catalog.hardware import accelerator_columns
from catalog.schema import Offer
from cloud_apis.errors import UnavailableError
from cloud_apis.keyed_client import Item
from cloud_apis.paging import Page, field
from cloud_apis.quotes import positive
from cloud_apis.scaleway import prices
from cloud_apis.scaleway.client import ZONES, ScalewayClient, items_in
from fetchers import euro_rates
from fetchers.base import Download, Parsed
from fetchers.command import main
from fetchers.keyed_fetcher import KeyedFetcher
from fetchers.listings import LeftOut, compact_json, count_from, name_from
from fetchers.raw import RawReplies

_GIB = 2**30
_ARCHITECTURES = ("x86_64", "arm64")


class Listing(NamedTuple):
    """One server type in one zone, with all that prices it."""

    zone: str
    server_type: Item
    stock: Item | None
    catalog: dict[str, float]
    rate: euro_rates.EuroRate | None


def offers_of(listing: Listing) -> Iterator[Offer]:
    server_type = listing.server_type
    name = name_from(server_type["name"])
    if server_type.get("end_of_service"):
        raise LeftOut("types at their end of service")
    if name.endswith("-WIN"):
        raise LeftOut("Windows types")
    euros = prices.hourly_euros(server_type, listing.catalog)
    price, origin = euro_rates.in_usd(euros, listing.rate)
    yield Offer(
        "scaleway",
        name,
        region=listing.zone,
        price=price,
        vcpus=positive(server_type["ncpus"]),
        memory_gib=_in_units(server_type["ram"], _GIB),
        arch=server_type["arch"] if server_type["arch"] in _ARCHITECTURES else None,
        network_gbps=_in_units(field(server_type, "network.sum_internet_bandwidth"), 1e9),
        available=prices.is_in_stock(listing.stock),
        provider_data=compact_json({"commercial_type": name, "zone": listing.zone} | origin),
        **_gpus(server_type),
    )


def _gpus(server_type: Item) -> dict[str, Any]:
    if not (server_type["gpu"] or server_type.get("gpu_info")):
        return {}
    if server_type.get("mig_profile"):
        raise LeftOut("types with an unstated share of a GPU")
    gpu = server_type["gpu_info"]
    memory_gb = _in_units(gpu.get("gpu_memory"), _GIB)  # of one GPU
    return accelerator_columns(
        name_from(gpu["gpu_name"]), count_from(server_type["gpu"]), memory_gb
    )


def _in_units(amount: Any, unit: float) -> float | None:
    known = positive(amount)
    return known / unit if known else None


class ScalewayFetcher(KeyedFetcher):
    """Price Scaleway's Instances in each of its zones, with euros converted to US dollars."""

    cloud = "scaleway"
    source = "scaleway-api"
    is_public = True
    offers_of = staticmethod(offers_of)

    def download(self, download: Download) -> None:
        client = ScalewayClient(is_public=True)
        zones = [zone for zone in ZONES if zone in (self.options.regions or ZONES)]
        for done, zone in enumerate(zones):
            download.progress("zones", done, len(zones))
            with download.region(zone):
                _download_zone(client, zone, download.raw)
            if client.is_unreachable:  # one host serves every zone
                raise UnavailableError(download.failed_regions[zone])
        euro_rates.download_rate(download)

    def parse(self, raw: RawReplies) -> Parsed:
        parsed = super().parse(raw)
        parsed.notes += euro_rates.notes_on_rate(raw)
        return parsed

    def listings(self, raw: RawReplies) -> Iterable[Listing]:
        rate = euro_rates.saved_rate(raw)
        for zone in raw.names():
            saved = raw.load(zone)
            stock = {item["name"]: item for item in _items(saved["stock"], "servers")}
            catalog = prices.catalog_prices(_items(saved["catalog"], "products"))
            for server_type in _items(saved["types"], "servers"):
                yield Listing(zone, server_type, stock.get(server_type["name"]), catalog, rate)


def _download_zone(client: ScalewayClient, zone: str, raw: RawReplies) -> None:
    """Save all of a zone's replies under its name, or none of them."""
    types = _replies(client.type_pages(zone))
    on_sale = [item for item in _items(types, "servers") if not item.get("end_of_service")]
    catalog = _replies(client.catalog_pages(zone)) if any(map(prices.lacks_price, on_sale)) else []
    stock = _replies(client.stock_pages(zone))
    raw.save(zone, {"types": types, "stock": stock, "catalog": catalog})


def _replies(pages: Iterable[Page]) -> list[Any]:
    return [page.reply for page in pages]


def _items(replies: list[Any], key: str) -> list[Item]:
    return [item for reply in replies for item in items_in(reply, key)]


FETCHER = ScalewayFetcher

if __name__ == "__main__":
    main(FETCHER)
