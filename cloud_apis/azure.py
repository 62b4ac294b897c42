"""Azure: credentials, the Retail Prices API, Resource Manager (ARM) and the RateCard."""

import json
import os
import re
import threading
import time
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from cloud_apis.environment import (
    RETRIES,
    backoff_seconds,
    endpoint,
    import_sdk,
    timeout_seconds,
)
from cloud_apis.errors import (
    BadReplyError,
    CapacityError,
    CloudError,
    CredentialsError,
    QuotaError,
    RejectedError,
    Scope,
    UnavailableError,
)
from cloud_apis.keys import find_key
from cloud_apis.rest import MAX_RETRY_AFTER_SECONDS, RestClient, pages
from cloud_apis.tokens import token_expiry

TOKEN_VARIABLE = "AZURE_ACCESS_TOKEN"
SUBSCRIPTION_VARIABLE = "AZURE_SUBSCRIPTION_ID"
_SCOPE = "https://management.azure.com/.default"
_RENEW_SECONDS_EARLY = 300
_ARM = "Azure Resource Manager"
_RATE_CARD = "Azure RateCard"

_ERROR_CODES: dict[str, tuple[type[CloudError], Scope | None]] = {
    "AllocationFailed": (CapacityError, None),
    "OverconstrainedAllocationRequest": (CapacityError, None),
    "OverconstrainedZonalAllocationRequest": (CapacityError, None),
    "SkuNotAvailable": (CapacityError, None),
    "ZonalAllocationFailed": (CapacityError, None),
    "PublicIPCountLimitReached": (QuotaError, None),
    "QuotaExceeded": (QuotaError, None),
    "ResourceQuotaExceeded": (QuotaError, None),
    "AuthorizationFailed": (CredentialsError, None),
    "ExpiredAuthenticationToken": (CredentialsError, None),
    "InvalidAuthenticationToken": (CredentialsError, None),
    "InvalidAuthenticationTokenTenant": (CredentialsError, None),
    "ReadOnlyDisabledSubscription": (CredentialsError, None),
    "SubscriptionNotFound": (CredentialsError, None),  # a 404 that says nothing of the resource
    "LocationNotAvailableForResourceGroup": (RejectedError, Scope.REGION),
    "LocationNotAvailableForResourceType": (RejectedError, Scope.REGION),
    "RequestDisallowedByAzure": (RejectedError, Scope.REGION),
    "RequestDisallowedByPolicy": (RejectedError, None),  # a 403, yet another offer may pass
    "MissingSubscriptionRegistration": (RejectedError, Scope.ACCOUNT),
}


def equals(**fields: str) -> str:
    """An OData filter in which every field has its value."""
    quoted = {name: value.replace("'", "''") for name, value in fields.items()}
    return " and ".join(f"{name} eq '{value}'" for name, value in quoted.items())


def retail_client() -> RestClient:
    address = endpoint("azure_prices", "https://prices.azure.com")
    return RestClient("Azure Retail Prices", address)


def retail_pages(client: RestClient, odata_filter: str) -> Iterator[dict[str, Any]]:
    """The pages of public prices that match. They are in USD unless asked for otherwise."""
    count, was_linked = 0, False

    def query_from(skip: int) -> str:
        return urlencode({"$filter": odata_filter, "$skip": skip}, safe="$", quote_via=quote)

    def hides_items(link: str) -> bool:
        """Of an empty page: whether its link skips some, or the list does not end there."""
        if link:
            return int(dict(parse_qsl(link)).get("$skip", count)) > count
        from_last = client.get(f"api/retail/prices?{query_from(max(0, count - 1))}")
        return len(_listed(client, from_last, "Items")) != 1

    def fetch(query: str | None) -> tuple[dict[str, Any], str | None]:
        nonlocal count, was_linked
        page = client.get(f"api/retail/prices?{query or query_from(0)}")
        items = _listed(client, page, "Items")
        count += len(items)
        link = urlsplit(page.get("NextPageLink") or "").query  # its host would bypass a proxy
        if not items and (link or was_linked) and hides_items(link):
            raise BadReplyError(f"{client.service} left a page of prices empty. Try again later.")
        if was_linked := bool(link):
            return page, link
        # The service has been known to leave the link off a full page, of 100 or 1,000 items.
        return page, query_from(count) if items and len(items) % 100 == 0 else None

    return pages(client.service, fetch)


def list_pages(client: RestClient, path: str, params: dict[str, str]) -> Iterator[dict[str, Any]]:
    """The pages of an ARM list. `params` must hold the `api-version`."""

    def fetch(link: str | None) -> tuple[dict[str, Any], str | None]:
        page = client.get(link) if link else client.get(path, **params)
        _listed(client, page, "value")
        return page, page.get("nextLink")

    return pages(client.service, fetch)


def list_all(client: RestClient, path: str, params: dict[str, str]) -> list[dict[str, Any]]:
    return [item for page in list_pages(client, path, params) for item in page["value"]]


def _listed(client: RestClient, page: Any, key: str) -> list[Any]:
    if not isinstance(page, dict) or not isinstance(page.get(key), list):
        raise BadReplyError(f"{client.service}: the reply is not a list. Try again later.")
    return page[key]


def typed_error(error: dict[str, Any]) -> CloudError | None:
    """From the `error` object of a reply or of a failed operation. The innermost cause counts."""
    for detail in error.get("details") or ():
        if found := typed_error(detail):
            return found
    code, text = error.get("code", ""), " ".join(str(error.get("message", "")).split())
    message = f"Azure: {code}: {text[:600]}"
    if code == "OperationNotAllowed" and "quota" in text.lower():
        return QuotaError(message)
    if code == "OperationNotAllowed" and "max price" in text.lower():
        return CapacityError(message)
    if code not in _ERROR_CODES:
        return None
    kind, scope = _ERROR_CODES[code]
    if kind is CredentialsError:
        message += " Check the credentials, their roles and the subscription id."
    return kind(message, scope=scope)


def translate_error(status: int, body: str) -> CloudError | None:
    if status == 429 or status >= 500:  # whatever the code, a change may have gone through a 5xx
        return None
    try:
        return typed_error(json.loads(body)["error"])
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


class Login(NamedTuple):
    description: str
    credential_class: str | None  # of azure.identity; None for a ready token


def find_login() -> Login:
    """Choose credentials from local evidence alone.

    DefaultAzureCredential would probe the metadata address on every machine that has none.
    """
    given = {name for name, value in os.environ.items() if value.strip()}
    if os.environ.get(TOKEN_VARIABLE, "").strip():
        return Login(f"the access token in {TOKEN_VARIABLE}", None)
    if os.environ.get("AZURE_TOKEN_CREDENTIALS", "").lower() == "managedidentitycredential":
        return Login("this machine's managed identity", "ManagedIdentityCredential")
    if {"AZURE_CLIENT_ID", "AZURE_TENANT_ID"} <= given:
        if given & {"AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PATH"}:
            return Login("the service principal in AZURE_CLIENT_ID", "EnvironmentCredential")
        if "AZURE_FEDERATED_TOKEN_FILE" in given:
            return Login("the workload identity in AZURE_CLIENT_ID", "WorkloadIdentityCredential")
    if _cli_subscriptions():
        return Login("the Azure CLI's login", "AzureCliCredential")
    raise CredentialsError(
        f"No Azure credentials. Run `az login`, or set {TOKEN_VARIABLE}, or AZURE_TENANT_ID, "
        "AZURE_CLIENT_ID and AZURE_CLIENT_SECRET."
    )


def _cli_subscriptions() -> list[dict[str, Any]]:
    folder = Path(os.environ.get("AZURE_CONFIG_DIR") or Path.home() / ".azure")
    try:
        profile = json.loads((folder / "azureProfile.json").read_bytes())
        return [it for it in profile["subscriptions"] if isinstance(it["id"], str)]
    except (OSError, ValueError, KeyError, TypeError):
        return []


class Session:
    """One login and one subscription. Nothing is loaded before its first use."""

    def __init__(self, subscription_id: str | None = None) -> None:
        self._subscription_id = subscription_id or os.environ.get(SUBSCRIPTION_VARIABLE)
        self._address = endpoint("azure_arm", "https://management.azure.com")
        self._token: Any = None
        self._renewing = threading.Lock()

    def check(self) -> str:
        """Name the login and subscription without touching the network."""
        login = find_login()
        if login.credential_class:
            import_sdk("azure.identity", "azure")
        return f"{login.description}, subscription {self.subscription_id}"

    @cached_property
    def subscription_id(self) -> str:
        defaults = (it["id"] for it in _cli_subscriptions() if it.get("isDefault"))
        found = (self._subscription_id or next(defaults, "")).strip().lower()
        if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", found):
            problem = "The Azure subscription id is no GUID" if found else "No Azure subscription"
            raise CredentialsError(
                f"{problem}. Set clouds.azure.subscription_id in config.yaml, or "
                f"{SUBSCRIPTION_VARIABLE}, to an id from `az account list`."
            )
        return found

    @cached_property
    def arm(self) -> RestClient:
        """Paths are relative to the subscription, such as `providers/Microsoft.Compute/skus`."""
        return RestClient(
            _ARM,
            f"{self._address}/subscriptions/{self.subscription_id}",
            headers=self._headers,
            translate=translate_error,
        )

    def expires_at(self) -> datetime | None:
        """When a ready token runs out, if it says. Every other login renews itself."""
        return token_expiry(os.environ.get(TOKEN_VARIABLE, ""))

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._access_token()}"}

    def _access_token(self) -> str:
        login = find_login()
        if login.credential_class is None:
            return find_key("Azure", [TOKEN_VARIABLE], {}, "run `az login`").value
        with self._renewing:
            if not self._token or self._token.expires_on < time.time() + _RENEW_SECONDS_EARLY:
                self._token = self._new_token(login)
            return self._token.token

    def _new_token(self, login: Login) -> Any:
        identity = import_sdk("azure.identity", "azure")
        errors = import_sdk("azure.core.exceptions", "azure")
        options = _patience() | {"retry_total": RETRIES, "retry_backoff_factor": backoff_seconds()}
        if login.credential_class == "AzureCliCredential":
            tenants = {it["id"]: it.get("tenantId", "") for it in _cli_subscriptions()}
            tenant = tenants.get(self.subscription_id, "")
            options = {"tenant_id": tenant, "process_timeout": timeout_seconds()}
        elif login.credential_class == "ManagedIdentityCredential":
            options["client_id"] = os.environ.get("AZURE_CLIENT_ID")
        try:
            with getattr(identity, str(login.credential_class))(**options) as credential:
                return credential.get_token(_SCOPE)
        except (errors.AzureError, OSError, ValueError) as error:
            # The library's text may quote a secret. Its error number is safe.
            number = re.search(r"AADSTS\d+", str(error))
            raise CredentialsError(
                f"Cannot get a token for {login.description}{f' ({number[0]})' if number else ''}. "
                "Check the network, then run `az login` or give new credentials."
            ) from None

    def rate_card(self, offer_id: str, country: str) -> dict[str, Any]:
        """An offer's rates in USD, in the API's JSON shape. `country` is where it was bought."""
        commerce = import_sdk("azure.mgmt.commerce", "azure")
        errors = import_sdk("azure.core.exceptions", "azure")
        policies = import_sdk("azure.core.pipeline.policies", "azure")
        wanted = equals(OfferDurableId=offer_id, Currency="USD", Locale="en-US", RegionInfo=country)
        token = self._access_token()
        client = commerce.UsageManagementClient(
            object(),  # never asked for a token, as the policy below carries ours
            self.subscription_id,
            base_url=self._address,
            authentication_policy=policies.HeadersPolicy({"Authorization": f"Bearer {token}"}),
            retry_total=0,  # the SDK's retries would obey any Retry-After, however long
            **_patience(),
        )
        failure: CloudError
        pause = 0.0
        with client:
            for attempt in range(RETRIES + 1):
                time.sleep(max(pause, backoff_seconds() * (2**attempt - 1)))
                try:
                    return client.rate_card.get(wanted, cls=_body_as_sent)
                except (errors.AzureError, ValueError) as error:
                    # The SDK's text may hold the signed link that the service redirects to.
                    failure, pause = _rate_card_error(getattr(error, "response", None), token)
                    if not isinstance(failure, UnavailableError):
                        break
        raise failure


def _patience() -> dict[str, Any]:
    return {"connection_timeout": timeout_seconds(), "read_timeout": timeout_seconds()}


def _body_as_sent(reply: Any, *_: Any) -> Any:
    """The SDK's models drop a meter's status."""
    return json.loads(reply.http_response.content)


def _rate_card_error(response: Any, token: str) -> tuple[CloudError, float]:
    """The error, and the pause that the service asks for."""
    if response is None or response.status_code < 400:
        problem = "cannot connect, or the reply was late, cut off or not JSON"
        return UnavailableError(f"{_RATE_CARD}: {problem}. Check the network and try again."), 0
    status, body = response.status_code, response.text().replace(token, "[hidden]")
    message = f"{_RATE_CARD}: HTTP {status}: {' '.join(body.split())[:300]}"
    if status == 429 or status >= 500:
        asked = response.headers.get("Retry-After", "")
        pause = min(int(asked), MAX_RETRY_AFTER_SECONDS) if asked.isdecimal() else 0
        return UnavailableError(f"{message} Try again later."), pause
    if status in (401, 403):
        return CredentialsError(f"{message} Check the credentials and their roles."), 0
    advice = "Check the offer id and country. Enterprise and CSP offers have no rate card."
    return translate_error(status, body) or RejectedError(f"{message} {advice}"), 0
