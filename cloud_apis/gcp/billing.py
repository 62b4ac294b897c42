"""The Cloud Billing Catalog's price lists, through its SDK."""

from collections.abc import Iterator
from typing import Any

import requests

from cloud_apis.calls import Call, logged_call
from cloud_apis.environment import endpoint, import_sdk, timeout_seconds
from cloud_apis.errors import (
    CloudError,
    CredentialsError,
    NotFoundError,
    RejectedError,
    UnavailableError,
    UnreadableReplyError,
)
from cloud_apis.gcp.credentials import refused_credentials
from cloud_apis.gcp.errors import translate_error
from cloud_apis.logs import hide, remember_token
from cloud_apis.netrc import ignore_netrc
from cloud_apis.page_tokens import pages
from cloud_apis.retries import retry

_SERVICE = "GCP Billing Catalog"
_SKUS_PER_PAGE = 5000


def sku_pages(credentials: Any, service_id: str) -> Iterator[dict[str, Any]]:
    """The pages of a service's public price list in USD, in the API's JSON shape.

    https://cloud.google.com/billing/docs/reference/rest/v1/services.skus/list
    """
    billing = import_sdk("google.cloud.billing_v1", "gcp")
    json_format = import_sdk("google.protobuf.json_format", "gcp")
    transport = billing.CloudCatalogClient.get_transport_class("rest")(
        host=endpoint("gcp_billing", "https://cloudbilling.googleapis.com"),
        credentials=credentials,
    )
    # The SDK takes no session of ours. It has one for calls, and one for renewing the token.
    ignore_netrc(transport._session)
    ignore_netrc(transport._session._auth_request.session)
    request = {
        "parent": f"services/{service_id}",
        "currency_code": "USD",
        "page_size": _SKUS_PER_PAGE,
    }
    with billing.CloudCatalogClient(transport=transport) as client:

        def fetch(token: str | None) -> tuple[dict[str, Any], str]:
            page_request = request | {"page_token": token or ""}
            with logged_call(f"{_SERVICE}: GET /v1/services/{service_id}/skus") as call:
                reply = retry(
                    lambda: _try_page(client, credentials, page_request, call),
                    on=(UnavailableError, UnreadableReplyError),
                    repeatable=True,
                )
            page = json_format.MessageToDict(billing.ListSkusResponse.pb(reply))
            return page, reply.next_page_token

        yield from pages(_SERVICE, fetch)


def _try_page(client: Any, credentials: Any, request: dict[str, Any], call: Call) -> Any:
    api_errors = import_sdk("google.api_core.exceptions", "gcp")
    auth_errors = import_sdk("google.auth.exceptions", "gcp")
    json_format = import_sdk("google.protobuf.json_format", "gcp")
    call.begin_try()
    try:
        page = next(client.list_skus(request, retry=None, timeout=timeout_seconds()).pages)
    except api_errors.GoogleAPICallError as error:
        call.status = error.response.status_code
        raise _typed_error(error.response, credentials.token or "") from None
    except (requests.RequestException, auth_errors.TransportError):
        raise UnavailableError(
            f"{_SERVICE}: cannot connect, or the reply was late or cut off. "
            "Check the network and try again."
        ) from None
    except auth_errors.GoogleAuthError as error:  # the SDK answers a 401 by renewing the token
        call.status = 401
        raise refused_credentials(error) from None
    except (json_format.ParseError, UnicodeDecodeError):
        call.status = "unreadable reply"
        raise UnreadableReplyError(
            f"{_SERVICE}: the reply is not a price list; a proxy may be in the way."
        ) from None
    finally:
        remember_token(credentials.token or "")  # the SDK may have renewed it
    call.status = 200
    return page


def _typed_error(response: requests.Response, token: str) -> CloudError:
    status, body = response.status_code, hide(response.text, [token])
    message = f"{_SERVICE}: HTTP {status}: {' '.join(body.split())[:300]}"
    if status == 429 or status >= 500:
        return UnavailableError(f"{message} Try again later.")
    if translated := translate_error(_SERVICE, status, body):
        return translated
    if status in (401, 403):
        return CredentialsError(f"{message} Check the credentials and their permissions.")
    return NotFoundError(message) if status == 404 else RejectedError(message)
