"""The API of Verda, which was DataCrunch: https://api.verda.com/v1/docs"""

import configparser
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from cloud_apis.errors import (
    CapacityError,
    CloudError,
    CredentialsError,
    NotFoundError,
    OutcomeUnknownError,
    QuotaError,
    RejectedError,
    Scope,
)
from cloud_apis.keyed_client import Item
from cloud_apis.keys import ApiKey, find_key
from cloud_apis.logs import remember_secret
from cloud_apis.paging import Page
from cloud_apis.quotes import DELISTED, Quote, bare_list, expected_shape, positive
from cloud_apis.refusals import ErrorReply, InUseError, Refusal, one_line
from cloud_apis.rest import RestClient, pages
from cloud_apis.token_client import Token, TokenClient

PRICE_FIELDS = {"on_demand": "price_per_hour", "spot": "spot_price"}  # by market
_VARIABLES = ("VERDA_CLIENT_ID", "VERDA_CLIENT_SECRET")
_LOG_IN = "run `verda auth login`"
_JUPYTER_TOKEN = re.compile(r"""(jupyter_token[\\"': ]+)[^\\"'&\s]+""")
# Ubuntu with NVIDIA's driver and Docker. Older GPUs take only the older ones.
_GPU_IMAGES = ("24.04.cuda13.0.docker", "24.04.cuda12.9.docker")
_CPU_IMAGE = "24.04.base"
_OTHER_GPU_IMAGE = re.compile(r"(ubuntu-)?\d\d\.04.cuda.*docker")


def _in_cli_file(text: str) -> str | None:
    profiles = configparser.ConfigParser(interpolation=None)
    profiles.read_string(text)
    names = ("verda_client_id", "verda_client_secret")
    return _joined(*(profiles.get("default", name, fallback="") for name in names))


def _in_skypilot_file(text: str) -> str | None:
    settings = json.loads(text)
    return _joined(settings.get("client_id", ""), settings.get("client_secret", ""))


def _joined(client_id: str, secret: str) -> str | None:
    return f"{client_id.strip()}:{secret.strip()}" if client_id and secret else None


_KEY_FILES = {"~/.verda/credentials": _in_cli_file, "~/.verda/config.json": _in_skypilot_file}


def is_set_up() -> bool:
    """Whether the user has given any credentials, good or bad."""
    has_file = any(os.path.exists(os.path.expanduser(name)) for name in _KEY_FILES)
    return has_file or any(os.environ.get(name, "").strip() for name in _VARIABLES)


class VerdaClient(TokenClient):
    """Its key is CLIENT_ID:CLIENT_SECRET."""

    service = "Verda"
    cloud = "verda"
    url = "https://api.verda.com/v1"
    seconds_between_calls = 0.25  # a project may make 500 calls a minute, and 60 to one route
    # A cause is "CODE: MESSAGE". Only the message tells a shortage from an outage.
    refusals = (
        Refusal(CapacityError, "^service_unavailable: .*(capacity|not enough resources)", [503]),
        Refusal(QuotaError, "^insufficient_funds:", scope=Scope.ACCOUNT),
        Refusal(QuotaError, "quota|limit (exceeded|reached)", [400, 403]),
        Refusal(NotFoundError, "invalid instance id|discontinue a discontinued", range(400, 500)),
        Refusal(InUseError, "discontinue an? (provisioning|ordered|deleting)", range(400, 500)),
    )

    @classmethod
    def credentials(cls) -> ApiKey:
        values = {name: os.environ.get(name, "").strip() for name in _VARIABLES}
        both = " and ".join(_VARIABLES)
        if pair := _joined(*values.values()):
            remember_secret(values["VERDA_CLIENT_SECRET"])
            return ApiKey(pair, both)
        # Half a pair must not fall back on a file, which may be of another project.
        if any(values.values()) or not is_set_up():
            raise CredentialsError(f"No Verda credentials. Set both {both}, or {_LOG_IN}.")
        return find_key(cls.service, _VARIABLES, _KEY_FILES, _LOG_IN)

    def exchange(self, key: ApiKey) -> Token:
        client_id, _, secret = key.value.partition(":")
        if not (client_id and secret):
            raise CredentialsError(f"Write {key} as CLIENT_ID:CLIENT_SECRET.")

        def translate(status: int, body: str) -> CloudError | None:
            if status not in (400, 401, 403, 404):
                return None
            return CredentialsError(
                f"Verda refuses {key}. Make new Cloud API credentials in its console."
            )

        login = RestClient(self.service, self.base_url, secrets=[secret], translate=translate)
        grant = {"grant_type": "client_credentials", "client_id": client_id}
        reply = login.call(
            "POST", "oauth2/token", json=grant | {"client_secret": secret}, repeatable=True
        )
        return Token.in_reply(self.service, reply)

    def read_error(self, body: str) -> ErrorReply:
        error = json.loads(body)
        return ErrorReply(f"{error['code']}: {error['message']}", one_line(error["message"]))

    def redact(self, text: str) -> str:
        return _JUPYTER_TOKEN.sub(r"\1[hidden]", super().redact(text))

    def array(self, path: str, **query: Any) -> list[Any]:
        """Return a list, which Verda sends as a bare array."""
        return bare_list(self.service, self.get(path, **query), path)

    def list_pages(self, path: str, key: str, **query: Any) -> Iterator[Page]:
        """Of the lists that a driver reads, only that of scripts has pages. It gives no total."""
        seen_ids: set[str] = set()

        def fetch(number: int | None) -> tuple[Page, int | None]:
            if path != "scripts":
                items = self.array(path, **query)
                return Page(items, items), None
            items = self.array(path, page=number or 1, pageSize=100, **query)
            unseen = [item for item in items if item["id"] not in seen_ids]
            seen_ids.update(item["id"] for item in unseen)
            return Page(items, unseen), (number or 1) + 1 if unseen else None

        return pages(self.service, fetch)

    def create(self, path: str, request: Item) -> str:
        """Send one create, and return the new id. The reply is that alone, quoted or not."""
        text = self.read("POST", path, lambda reply: reply.text, json=request).strip().strip('"')
        try:
            UUID(text)
        except ValueError:
            raise OutcomeUnknownError(f"Verda: the reply to POST /{path} is not an id.") from None
        return text

    def act(self, action: str, instance_id: str, *, repeatable: bool, **fields: Any) -> None:
        """Act on one instance. A refusal can come inside a reply of status 207."""
        request = {"action": action, "id": instance_id, **fields}
        results = self.call("PUT", "instances", json=request, repeatable=repeatable)
        with expected_shape(self.service):
            for result in results or ():  # none if it was in that state already
                if result["status"] != "success":
                    raise self._failure_in(result, action, instance_id)

    def _failure_in(self, result: Item, action: str, instance_id: str) -> CloudError:
        status, words = int(result.get("statusCode") or 400), self.redact(str(result.get("error")))
        code = "service_unavailable" if status == 503 else ""
        if typed := self.translate(status, json.dumps({"code": code, "message": words})):
            return typed
        kind = NotFoundError if status == 404 else RejectedError
        return kind(f"Verda did not {action} {instance_id}: {one_line(words)}")

    def instance_types(self) -> list[Any]:
        return self.array("instance-types", currency="usd")

    def instance_type(self, name: str) -> Item | None:
        with expected_shape(self.service):
            return next(
                (one for one in self.instance_types() if one["instance_type"] == name), None
            )

    def stock(self, market: str) -> dict[str, list[str]]:
        """Return the names of the types that each location has free."""
        places = self.array("instance-availability", is_spot=str(market == "spot").lower())
        with expected_shape(self.service):
            return {place["location_code"]: list(place["availabilities"]) for place in places}

    def locations_in_stock(self, listing: Item, market: str) -> list[str]:
        """Return those that have the type free at a known price, the cheapest first."""
        with expected_shape(self.service):
            prices = {
                location: hourly_price(listing, market, location)
                for location, names in self.stock(market).items()
                if listing["instance_type"] in names
            }
        return [name for _, name in sorted((usd, name) for name, usd in prices.items() if usd)]

    def quote(self, provider_data: Item) -> Quote:
        """An offer without a location is quoted in the cheapest that has it."""
        name, market = provider_data["instance_type"], provider_data["market"]
        if (listing := self.instance_type(name)) is None:
            return DELISTED
        if location := provider_data.get("location_code"):
            is_in_stock = name in self.stock(market).get(location, ())
        else:
            location = next(iter(self.locations_in_stock(listing, market)), None)
            is_in_stock = location is not None
        with expected_shape(self.service):
            return Quote(hourly_price(listing, market, location), is_in_stock)

    def deleted_at(self, instance_id: str) -> Any:
        """Return the ISO time at which the project's journal has an instance deleted, or None."""
        for entry in self.array("journal", compute_id=instance_id, action_code="delete"):
            if (entry["object_id"], entry["action_code"]) == (instance_id, "delete"):
                return entry["timestamp"]
        return None


def prices_by_location(listing: Item) -> dict[str, Item]:
    return {local["location_code"]: local for local in listing.get("location_prices") or ()}


def hourly_price(listing: Item, market: str, location: str | None) -> float | None:
    """A location's own price outranks the type's. Prices are text, and may be in euros."""
    prices = prices_by_location(listing).get(location or "", listing)
    price = prices.get(PRICE_FIELDS[market])
    if listing.get("currency") not in ("usd", "USD"):
        return None
    with suppress(ValueError):
        return positive(float(price) if isinstance(price, str) else price)
    return None


def default_image(listing: Item) -> str | None:
    """Return the image for a task that names none, if the type takes one that will do."""
    supported = listing["supported_os"]
    preferred = _GPU_IMAGES if listing["gpu"]["number_of_gpus"] else (_CPU_IMAGE, *_GPU_IMAGES)
    others = sorted(filter(_OTHER_GPU_IMAGE.fullmatch, supported), reverse=True)
    # Names that start with "ubuntu-" are the older ones, and a type may list one that is retired.
    others.sort(key=lambda name: name.startswith("ubuntu-"))
    return next((name for name in (*preferred, *others) if name in supported), None)
