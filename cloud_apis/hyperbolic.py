"""Hyperbolic's v2 API for on-demand rentals, as its Go SDK (hyperbolic-go) describes it."""

import json
from collections.abc import Iterator
from typing import Any

from cloud_apis.errors import CapacityError, NotFoundError, QuotaError, Scope
from cloud_apis.keyed_client import Item, KeyedClient
from cloud_apis.keys import ApiKey, find_key
from cloud_apis.paging import Page, PagedList
from cloud_apis.quotes import DELISTED, Quote, bare_list, expected_shape, from_cents
from cloud_apis.refusals import ErrorReply, InUseError, Refusal, one_line

_KEY_FILE = "~/.hyperbolic/api_key"
_NO_CREDIT = "{service}: the account has too little credit: {words}"
_NO_OPTION = "{service} has no such option in stock: {words}"
_REFUSED = range(400, 500)
# What tells one rental option from another. A create can state all but the form factor.
OPTION_FIELDS = ("machineType", "gpuType", "gpuCount", "region", "connectionType", "gpuFormFactor")


class HyperbolicClient(KeyedClient):
    service = "Hyperbolic"
    cloud = "hyperbolic"
    url = "https://api.hyperbolic.ai/v2"
    seconds_between_calls = 1  # no limit is published for rentals; for inference it is 60 a minute
    refusals = (
        Refusal(CapacityError, "FAILED_TO_CALCULATE_COST_PER_HOUR", _REFUSED, _NO_OPTION),
        Refusal(CapacityError, "REGION_DISABLED", _REFUSED),
        Refusal(QuotaError, "INSUFFICIENT_BALANCE", _REFUSED, _NO_CREDIT, Scope.ACCOUNT),
        Refusal(InUseError, "SSH_PUBLIC_KEY_IN_USE|key is still attached", _REFUSED),
        Refusal(NotFoundError, "(RENTAL|SSH_PUBLIC_KEY)_NOT_FOUND|ALREADY_TERMINATED", _REFUSED),
    )

    @classmethod
    def credentials(cls) -> ApiKey:
        advice = f"put the key in {_KEY_FILE}"
        return find_key(cls.service, ["HYPERBOLIC_API_KEY"], {_KEY_FILE: str}, advice)

    def read_error(self, body: str) -> ErrorReply:
        """Where the code is differs from one call to another, so the whole reply is searched."""
        reply = json.loads(body)
        error = reply.get("error", reply) if isinstance(reply, dict) else None
        words = error.get("message") if isinstance(error, dict) else None
        return ErrorReply(cause=body, words=one_line(words or body))

    def list_pages(self, path: str, key: str, **query: Any) -> Iterator[Page]:
        """With no `key`, the reply is the whole list."""
        if key:
            yield from PagedList(self, path, key, pageSize=100, **query).by_number("total")
            return
        reply = bare_list(self.service, self.get(path, **query), path)
        yield Page(reply, reply)

    def rental_options(self) -> list[Item]:
        return self.items("on-demand/rental-options", "")

    def rental(self, rental_id: str) -> Item | None:
        """Return a rental, even one that has ended, or None if the account never had it."""
        try:
            reply = self.get("on-demand/rental", rentalId=rental_id)
        except NotFoundError:
            return None
        if reply is None:
            return None
        with expected_shape(self.service):
            has_ended = reply["state"] == "terminated"
            return {**reply["rental"], **({"status": "Terminated"} if has_ended else {})}

    def quote(self, provider_data: Item) -> Quote:
        """A create cannot choose among options that are alike, so the dearest in stock counts."""
        with expected_shape(self.service):
            quotes = [
                option_quote(option)
                for option in self.rental_options()
                if all(option.get(name) == provider_data.get(name) for name in OPTION_FIELDS)
                and not option.get("spotOnly")
            ]
        return max(
            quotes, key=lambda one: (one.available is not False, one.price or 0), default=DELISTED
        )


def option_quote(option: Item) -> Quote:
    """An option with no `totalAvailable` does not tell its stock."""
    count = option.get("totalAvailable")
    in_stock = count > 0 if isinstance(count, int | float) else None
    is_off = option.get("enabled") is False
    return Quote(from_cents(option.get("costPerHourCents")), False if is_off else in_stock)
