"""Calling Nebius's services: credentials, retries and paging."""

import json
import logging
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from cloud_apis.calls import Call, logged_call
from cloud_apis.environment import (
    RETRIES,
    backoff_seconds,
    endpoint,
    import_sdk,
    timeout_seconds,
)
from cloud_apis.errors import (
    CloudError,
    CredentialsError,
    UnreadableReplyError,
)
from cloud_apis.keys import find_key
from cloud_apis.logs import HIDDEN
from cloud_apis.nebius.errors import INTERRUPTED, translate
from cloud_apis.nebius.messages import Message, as_dict, client_class, message_classes, readable
from cloud_apis.page_tokens import pages
from cloud_apis.retries import Interrupted, retry, spaced

TOKEN_VARIABLE = "NEBIUS_IAM_TOKEN"
TOKEN_FILE = "~/.nebius/NEBIUS_IAM_TOKEN.txt"
KEY_FILE = "~/.nebius/credentials.json"
PAGE_SIZE = 200
OPERATIONS = "common.v1.OperationService"

_READS = ("Get", "List", "Estimate")

# The SDK logs tracebacks for failures that we report ourselves.
logging.getLogger("nebius").addHandler(logging.NullHandler())


class Connection:
    """A connection to Nebius, made on first use. Close it, as the SDK runs threads."""

    def __init__(self, credentials_file: str | None = None) -> None:
        self._key_file = credentials_file
        self._token = ""
        if credentials_file:
            return
        # A key outranks a saved token, which expires within hours.
        if not os.environ.get(TOKEN_VARIABLE, "").strip() and Path(KEY_FILE).expanduser().is_file():
            self._key_file = KEY_FILE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if sdk := self.__dict__.pop("sdk", None):
            with suppress(TimeoutError):
                sdk.sync_close(timeout_seconds())

    def check(self) -> str:
        """Say which credentials would be used, without touching the network."""
        self._credentials()
        import_sdk("nebius", "nebius")
        return f"service account key {self._key_file}" if self._key_file else "IAM token"

    @property
    def uses_token(self) -> bool:
        """A token lasts some hours and does not say how many; a key renews its own."""
        return not self._key_file

    def _credentials(self) -> Any:
        if self._key_file:
            readers = import_sdk("nebius.base.service_account.credentials_file", "nebius")
            try:
                return readers.Reader(self._key_file)
            except Exception:  # of many types, and the text may quote the key
                raise CredentialsError(
                    f"{self._key_file} is missing or is not a Nebius service account's key. "
                    "Make one with `nebius iam auth-public-key generate`."
                ) from None
        if not (os.environ.get(TOKEN_VARIABLE) or Path(TOKEN_FILE).expanduser().is_file()):
            raise CredentialsError(
                f"No Nebius credentials. Save a service account's key as {KEY_FILE}, or set "
                f"{TOKEN_VARIABLE} to the output of `nebius iam get-access-token`."
            )
        advice = f"save the output of `nebius iam get-access-token` in {TOKEN_FILE}"
        self._token = find_key("Nebius", [TOKEN_VARIABLE], {TOKEN_FILE: str.strip}, advice).value
        return self._token

    def fingerprint(self) -> tuple[object, ...]:
        """Changes when the credentials or the endpoint do."""
        self._credentials()
        key = self._key_file and Path(self._key_file).expanduser().read_bytes()
        return endpoint("nebius", ""), self._token, key

    @cached_property
    def sdk(self) -> Any:
        routing: dict[str, Any] = {}
        if address := endpoint("nebius", ""):
            # One address for every service, the token exchange and operations included.
            resolvers = import_sdk("nebius.base.resolver", "nebius")
            routing["resolver"] = resolvers.Constant(re.sub(r"^https?://", "", address))
            if address.startswith("http://"):
                routing["options"] = [("nebius.insecure", True), ("grpc.enable_http_proxy", 0)]
        return import_sdk("nebius.sdk", "nebius").SDK(
            credentials=self._credentials(), user_agent_prefix="offerbook", **routing
        )

    def call(
        self,
        method: str,
        request: Message,
        *,
        idempotency_key: str | None = None,
        served_by: str | None = None,
    ) -> Message:
        """Call a method such as `iam.v2.ProjectService/Get`, retrying passing faults.

        Every attempt at a change carries the same key, by which Nebius applies it once. Give
        `idempotency_key` to extend that across calls. If a change fails after an attempt that may
        have arrived, the error is an OutcomeUnknownError. The methods of OPERATIONS have no address
        of their own: `served_by` is the service whose operations they read.
        """
        if not method.partition("/")[2].startswith(_READS):
            idempotency_key = idempotency_key or str(uuid.uuid4())
        pauses = [backoff_seconds() * 2**retries for retries in range(RETRIES)]
        with logged_call(f"Nebius {method}") as call:
            return retry(
                lambda: self._try(method, request, idempotency_key, served_by, call),
                tries=spaced(pauses),
                repeatable=not idempotency_key,
                has_token=bool(idempotency_key),
            )

    def _try(
        self, method: str, request: Message, key: str | None, served_by: str | None, call: Call
    ) -> Message:
        call.begin_try()
        service, _, name = method.partition("/")
        request_class, reply_class = message_classes(method)
        client, seconds = client_class(served_by or service)(self.sdk), timeout_seconds()
        if served_by:
            client = client.operation_service()
        pending = client.request(
            name,
            request_class.from_json(json.dumps(request)),
            reply_class,
            metadata=[("x-idempotency-key", key)] if key else None,
            timeout=seconds,
            per_retry_timeout=seconds,
            retries=1,  # the SDK's own retries do not pause
            auth_timeout=2 * seconds,  # covers the token exchange and the call
            # Otherwise a refused key shows as a time-out.
            auth_options={"token_renew_report_error": "1"},
        )
        try:
            reply = readable(pending.wait())
        except import_sdk("nebius.aio.service_error", "nebius").RequestError as error:
            code, text = error.status.code.name, str(error.status)
            details = [as_dict(detail) for detail in error.status.service_errors]
        except TimeoutError:
            code, text, details = "DEADLINE_EXCEEDED", "timed out", []
        except Exception as error:  # the SDK has no one type for a reply that it cannot read
            problem = f"the reply cannot be read ({type(error).__name__})"
            failure = UnreadableReplyError(f"Nebius {method}: {problem}. Try again later.")
            raise Interrupted(failure) from None
        else:
            call.status = "OK"
            return reply
        call.status = code
        raise self._failure(method, code, text, details)

    def _failure(
        self, method: str, code: str, text: str, details: list[Message]
    ) -> CloudError | Interrupted:
        text = re.sub(r"Bearer \S+", HIDDEN, " ".join(text.split()))
        if self._token:
            text = text.replace(self._token, HIDDEN)
        error = translate(code, f"Nebius {method}: {text[:400].rstrip('.')}.", details)
        return Interrupted(error) if code in INTERRUPTED else error

    def items(self, service: str, **request: Any) -> Iterator[Message]:
        """Everything that a service's List method returns, to the last page."""
        return self.paged(f"{service}/List", request)

    def operations(self, service: str, resource_id: str) -> Iterator[Message]:
        """The operations that a service has run on a resource."""
        return self.paged(f"{OPERATIONS}/List", {"resource_id": resource_id}, "operations", service)

    def operation(self, service: str, operation_id: str) -> Message:
        """The present state of one of a service's operations."""
        return self.call(f"{OPERATIONS}/Get", {"id": operation_id}, served_by=service)

    def paged(
        self, method: str, request: Message, field: str = "items", served_by: str | None = None
    ) -> Iterator[Message]:
        """The items under `field` on every page of a method's replies."""

        def fetch(token: str | None) -> tuple[list[Message], str | None]:
            paging = {"page_size": PAGE_SIZE, "page_token": token or ""}
            reply = self.call(method, request | paging, served_by=served_by)
            return reply.get(field, []), reply.get("next_page_token")

        for page in pages(f"Nebius {method.partition('/')[0]}", fetch):
            yield from page
