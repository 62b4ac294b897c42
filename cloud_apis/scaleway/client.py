"""Calls to Scaleway's Instance, Block Storage, Marketplace and Product Catalog APIs."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from cloud_apis.errors import BadReplyError, CapacityError, QuotaError, Scope
from cloud_apis.keyed_client import Item, KeyedClient
from cloud_apis.keys import ApiKey
from cloud_apis.page_tokens import pages
from cloud_apis.paging import Page
from cloud_apis.quotes import DELISTED, Quote, expected_shape, listed, positive
from cloud_apis.refusals import ErrorReply, InUseError, Refusal, one_line
from cloud_apis.scaleway import prices, profile

# No call lists the zones.
ZONES = (
    *("fr-par-1", "fr-par-2", "fr-par-3"),
    *("nl-ams-1", "nl-ams-2", "nl-ams-3"),
    *("pl-waw-1", "pl-waw-2", "pl-waw-3"),
    "it-mil-1",
)
_PAGE_SIZE = 100


def zonal(api: str, zone: str | None, *parts: str) -> str:
    """The path of something in a zone, in the "instance" or the "block" API."""
    return "/".join(quote(str(part), safe="") for part in (api, "v1", "zones", zone, *parts))


class ScalewayClient(KeyedClient):
    service = "Scaleway"
    cloud = "scaleway"
    url = "https://api.scaleway.com"
    key_header = "X-Auth-Token:"
    seconds_between_calls = 0.05
    # https://github.com/scaleway/scaleway-sdk-go/blob/master/scw/errors.go
    refusals = (
        Refusal(CapacityError, "^out_of_stock"),
        # Each type has a quota of its own, so another with the same GPU may still be had.
        Refusal(QuotaError, "^quotas_exceeded.*servers_type", scope=Scope.OFFER),
        Refusal(QuotaError, "^quotas_exceeded|^invalid_request_error.*quota exceeded"),
        Refusal(InUseError, "^transient_state|in[ _]use", statuses=[400, 409, 412]),
    )

    @classmethod
    def credentials(cls) -> ApiKey:
        return profile.secret_key()

    def read_error(self, body: str) -> ErrorReply:
        error = json.loads(body)
        kind = error["type"]
        told = ("message", "precondition", "help_message", "details", "fields")
        words = one_line("; ".join(str(error[name]) for name in told if error.get(name)) or kind)
        return ErrorReply(cause=f"{kind} {words}", words=words)

    def list_pages(self, path: str, key: str, **query: Any) -> Iterator[Page]:
        """The Instance API gives a list's length in a header, and the newer ones in the reply."""
        query["per_page" if path.startswith("instance/") else "page_size"] = _PAGE_SIZE
        seen: list[Any] = []
        expected = 0

        def fetch(number: int | None) -> tuple[Page, int | None]:
            nonlocal expected
            number = number or 1
            page = self._page(path, key, query | {"page": number})
            # If the list grows between pages, an item is pushed onto the next one too.
            new_items = [item for item in page.items if item not in seen]
            seen.extend(new_items)
            expected = max(expected, page.total or 0)
            has_more = new_items and (page.total is None or len(seen) < expected)
            return page._replace(items=new_items), number + 1 if has_more else None

        yield from pages(self.service, fetch)
        if len(seen) < expected:
            raise BadReplyError(f"Scaleway sent {len(seen)} of {expected} {key}. Try again later.")

    def _page(self, path: str, key: str, query: dict[str, Any]) -> Page:
        reply, total = self.read(
            "GET", path, lambda got: (got.json(), got.headers.get("X-Total-Count")), params=query
        )
        with expected_shape(self.service):
            total = reply.get("total_count", total)
            return Page(reply, items_in(reply, key), None if total is None else int(total))

    def type_pages(self, zone: str) -> Iterator[Page]:
        return self.list_pages(zonal("instance", zone, "products", "servers"), "servers")

    def stock_pages(self, zone: str) -> Iterator[Page]:
        path = zonal("instance", zone, "products", "servers", "availability")
        return self.list_pages(path, "servers")

    def catalog_pages(self, zone: str) -> Iterator[Page]:
        path = "product-catalog/v2alpha1/public-catalog/products"
        return self.list_pages(path, "products", product_types="instance", zone=zone)

    def quote(self, provider_data: Item) -> Quote:
        """Today's euros, at the rate of the last refresh."""
        with expected_shape(self.service):
            name, zone = provider_data["commercial_type"], provider_data["zone"]
            server_type = _named(name, self.type_pages(zone))
            if server_type is None or server_type.get("end_of_service"):
                return DELISTED
            catalog = self.catalog_pages(zone) if prices.lacks_price(server_type) else ()
            products = (product for page in catalog for product in page.items)
            euros = prices.hourly_euros(server_type, prices.catalog_prices(products))
            rate = positive(provider_data.get("exchange_rate"))
            price = round(euros * rate, 9) if euros and rate else None
            return Quote(price, prices.is_in_stock(_named(name, self.stock_pages(zone))))


def items_in(reply: Any, key: str) -> list[Any]:
    """A list's items. Types and their stock come as a map, whose keys become each one's `name`."""
    by_name = reply.get(key)
    if not isinstance(by_name, dict):
        return listed(ScalewayClient.service, reply, key)
    return [
        (item if isinstance(item, dict) else {}) | {"name": name} for name, item in by_name.items()
    ]


def _named(name: str, list_pages: Iterator[Page]) -> Item | None:
    return next((item for page in list_pages for item in page.items if item["name"] == name), None)
