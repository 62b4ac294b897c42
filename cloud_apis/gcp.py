"""Google Cloud: credentials, the Billing Catalog, and REST clients for Compute and TPU."""

import os
import re
import threading
import time
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import requests

from cloud_apis.environment import (
    RETRIES,
    backoff_seconds,
    endpoint,
    import_sdk,
    timeout_seconds,
)
from cloud_apis.errors import (
    BadReplyError,
    CloudError,
    CredentialsError,
    NotFoundError,
    RejectedError,
    UnavailableError,
)
from cloud_apis.gcp_errors import translate_error
from cloud_apis.keys import find_key
from cloud_apis.rest import RestClient, pages

TOKEN_VARIABLE = "CLOUDSDK_AUTH_ACCESS_TOKEN"
_FILE_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_PROJECT_VARIABLES = ("GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT")
_PRODUCT_NAME_FILE = Path("/sys/class/dmi/id/product_name")
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_LOG_IN = "Run `gcloud auth application-default login`"
_NO_PROJECT = "No GCP project. Set clouds.gcp.project in config.yaml, or GOOGLE_CLOUD_PROJECT."
_BILLING = "GCP Billing Catalog"
_SKUS_PER_PAGE = 5000


def find_credentials() -> str:
    """Name the credentials that a Session would use, from local evidence alone."""
    if os.environ.get(TOKEN_VARIABLE, "").strip():
        return f"the access token in {TOKEN_VARIABLE}"
    if named := os.environ.get(_FILE_VARIABLE):
        if not os.path.isfile(named):  # not quoted: people paste the key itself there
            raise CredentialsError(f"{_FILE_VARIABLE} does not name a file. Correct or unset it.")
        return f"the credentials file in {_FILE_VARIABLE}"
    if os.path.isfile(_gcloud_folder() / "application_default_credentials.json"):
        return "application default credentials"
    if _on_compute_engine():
        return "this VM's service account"
    raise CredentialsError(
        f"No GCP credentials. {_LOG_IN}, or set {_FILE_VARIABLE} or {TOKEN_VARIABLE}."
    )


def _gcloud_folder() -> Path:
    if folder := os.environ.get("CLOUDSDK_CONFIG"):
        return Path(folder)
    if os.name == "nt":
        return Path(os.environ.get("APPDATA", ""), "gcloud")
    return Path.home() / ".config" / "gcloud"


def _on_compute_engine() -> bool:
    if os.environ.get("NO_GCE_CHECK", "").lower() == "true":
        return False
    try:
        return _PRODUCT_NAME_FILE.read_bytes().startswith(b"Google")
    except OSError:
        return False


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


class Session:
    """One set of credentials and one project. Nothing is loaded before its first use."""

    def __init__(self, project: str | None = None) -> None:
        self._project = project or next(filter(None, map(os.getenv, _PROJECT_VARIABLES)), None)
        self._refreshing = threading.Lock()

    def check(self) -> str:
        """Like `find_credentials`, and also checks the SDK and what is known of the project."""
        found = find_credentials()
        import_sdk("google.auth", "gcp")
        if self._project or TOKEN_VARIABLE in found:  # a bare token names no project
            return f"{found}, project {self.project}"
        return found

    @cached_property
    def project(self) -> str:
        project = self._project or self._identity[1]
        if not project:
            raise CredentialsError(_NO_PROJECT)
        if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", project):  # it becomes part of URLs
            raise CredentialsError(f"{project!r} is not a GCP project id. Give the id, not a name.")
        return project

    @cached_property
    def compute(self) -> RestClient:
        """Paths are relative to the project, such as `aggregated/machineTypes`."""
        address = endpoint("gcp_compute", "https://compute.googleapis.com")
        return self._client("GCP Compute", f"{address}/compute/v1")

    @cached_property
    def tpu(self) -> RestClient:
        """Paths are relative to the project, such as `locations`."""
        return self._client("GCP TPU", f"{endpoint('gcp_tpu', 'https://tpu.googleapis.com')}/v2")

    def _client(self, service: str, address: str) -> RestClient:
        return RestClient(
            service,
            f"{address}/projects/{self.project}",
            headers=self._headers,
            translate=partial(translate_error, service),
        )

    @cached_property
    def _identity(self) -> tuple[Any, str | None]:
        """The credentials, and the project that they name."""
        # Without local evidence, google-auth would go on to probe the metadata address.
        if TOKEN_VARIABLE in find_credentials():
            token = find_key("GCP", [TOKEN_VARIABLE], {}, "log in with gcloud").value
            return import_sdk("google.oauth2.credentials", "gcp").Credentials(token), None
        auth = import_sdk("google.auth", "gcp")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about a quota project; the API's error is clearer
                credentials, project = auth.default(scopes=_SCOPES)
        except (auth.exceptions.GoogleAuthError, OSError, ValueError, AttributeError):
            # The library's text may quote the file.
            raise CredentialsError(f"Cannot read {find_credentials()}. {_LOG_IN}.") from None
        return credentials, project or credentials.quota_project_id

    def _valid_credentials(self) -> Any:
        credentials = self._identity[0]
        errors = import_sdk("google.auth.exceptions", "gcp")
        with self._refreshing:
            if not credentials.valid:
                request = import_sdk("google.auth.transport.requests", "gcp").Request()
                try:
                    credentials.refresh(partial(request, timeout=timeout_seconds()))
                except errors.TransportError:
                    raise UnavailableError(
                        "Cannot reach Google to renew the access token. Check the network."
                    ) from None
                except errors.GoogleAuthError:
                    raise _refused_credentials() from None
        return credentials

    def _headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        self._valid_credentials().apply(headers)
        return headers

    def expiry(self) -> datetime | None:
        """When a bare access token runs out, if Google says. Other credentials renew themselves."""
        if TOKEN_VARIABLE not in find_credentials():
            return None
        # A token that was meant for a proxy is sent nowhere else.
        address = endpoint("gcp_compute", "https://www.googleapis.com")
        client = RestClient("GCP OAuth", address, headers=self._headers)
        try:
            seconds = int(client.call("POST", "oauth2/v2/tokeninfo")["expires_in"])
        except (CloudError, KeyError, TypeError, ValueError):
            return None
        return datetime.now(UTC) + timedelta(seconds=seconds)

    def sku_pages(self, service_id: str) -> Iterator[dict[str, Any]]:
        """The pages of a service's public price list in USD, in the API's JSON shape."""
        billing = import_sdk("google.cloud.billing_v1", "gcp")
        json_format = import_sdk("google.protobuf.json_format", "gcp")
        transport = billing.CloudCatalogClient.get_transport_class("rest")(
            host=endpoint("gcp_billing", "https://cloudbilling.googleapis.com"),
            credentials=self._valid_credentials(),
        )
        request = {
            "parent": f"services/{service_id}",
            "currency_code": "USD",
            "page_size": _SKUS_PER_PAGE,
        }
        with billing.CloudCatalogClient(transport=transport) as client:

            def fetch(token: str | None) -> tuple[dict[str, Any], str]:
                reply = self._list_skus(client, request | {"page_token": token or ""})
                page = json_format.MessageToDict(billing.ListSkusResponse.pb(reply))
                return page, reply.next_page_token

            yield from pages(_BILLING, fetch)

    def _list_skus(self, client: Any, request: dict[str, Any]) -> Any:
        api_errors = import_sdk("google.api_core.exceptions", "gcp")
        auth_errors = import_sdk("google.auth.exceptions", "gcp")
        json_format = import_sdk("google.protobuf.json_format", "gcp")
        failure: CloudError
        for attempt in range(RETRIES + 1):
            time.sleep(backoff_seconds() * (2**attempt - 1))
            try:
                return next(client.list_skus(request, retry=None, timeout=timeout_seconds()).pages)
            except api_errors.GoogleAPICallError as error:
                failure = self._billing_error(error.response)
                if not isinstance(failure, UnavailableError):
                    break
            except (requests.RequestException, auth_errors.TransportError):
                failure = UnavailableError(
                    f"{_BILLING}: cannot connect, or the reply was late or cut off. "
                    "Check the network and try again."
                )
            except auth_errors.GoogleAuthError:  # the SDK answers a 401 by renewing the token
                raise _refused_credentials() from None
            except (json_format.ParseError, UnicodeDecodeError):
                failure = BadReplyError(
                    f"{_BILLING}: the reply is not a price list; a proxy may be in the way."
                )
        raise failure

    def _billing_error(self, response: requests.Response) -> CloudError:
        status, body = response.status_code, response.text
        if token := self._identity[0].token:
            body = body.replace(token, "[hidden]")
        message = f"{_BILLING}: HTTP {status}: {' '.join(body.split())[:300]}"
        if status == 429 or status >= 500:
            return UnavailableError(f"{message} Try again later.")
        if translated := translate_error(_BILLING, status, body):
            return translated
        if status in (401, 403):
            return CredentialsError(f"{message} Check the credentials and their permissions.")
        return NotFoundError(message) if status == 404 else RejectedError(message)


def _refused_credentials() -> CredentialsError:
    return CredentialsError(
        f"Google refused {find_credentials()}, which may have expired. {_LOG_IN}, or give new ones."
    )


def list_pages(client: RestClient, path: str, **params: Any) -> Iterator[dict[str, Any]]:
    """The pages of a Compute or TPU list."""

    def fetch(token: str | None) -> tuple[dict[str, Any], str | None]:
        page = client.get(path, **params, pageToken=token)
        if not isinstance(page, dict):
            raise BadReplyError(f"{client.service}: {path} is not a list. Try again later.")
        return page, page.get("nextPageToken")

    return pages(client.service, fetch)
