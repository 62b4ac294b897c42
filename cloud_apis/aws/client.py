"""Calls to one AWS service: retries, paging and typed errors."""

import random
from collections.abc import Callable, Iterator
from typing import Any

from cloud_apis.aws.errors import is_timeout, sdk_errors, sdk_failures, status_of, translate_failure
from cloud_apis.calls import logged_call
from cloud_apis.errors import BadReplyError, CloudError, UnavailableError, UnreadableReplyError
from cloud_apis.page_tokens import pages
from cloud_apis.retries import doubling_pauses, retry, spaced

# A region can be down for months, and every try would then wait its whole time.
_MOST_TIMEOUTS = 2


class Client:
    """Calls one service in one region, by boto3's names for operations and parameters."""

    def __init__(self, sdk_client: Any, redact: Callable[[str], str]) -> None:
        self._sdk = sdk_client
        self._redact = redact

    def call(self, operation: str, *, repeatable: bool | None = None, **params: Any) -> Any:
        """The reply, without its headers.

        Reads count as repeatable. Any other call that may have reached AWS without a clear answer
        raises OutcomeUnknownError, unless `repeatable` is set.
        """
        if repeatable is None:
            repeatable = operation.startswith(("describe_", "get_", "list_"))
        what = self._what(operation)
        timeouts = 0

        def is_worth_another_try(error: CloudError) -> bool:
            may_pass = isinstance(error, UnavailableError | UnreadableReplyError)
            return may_pass and timeouts < _MOST_TIMEOUTS

        def try_once() -> Any:
            nonlocal timeouts
            call.begin_try()
            try:
                reply = getattr(self._sdk, operation)(**params)
            except sdk_failures() as error:
                timeouts += is_timeout(error)
                if isinstance(error, sdk_errors().ClientError):
                    call.status = status_of(error.response, 400)
                raise translate_failure(what, error, self._redact) from None
            call.status = status_of(reply, 200)
            reply.pop("ResponseMetadata", None)
            return reply

        # Threads that were throttled together should not all come back together.
        pauses = [pause * random.uniform(0.5, 1) for pause in doubling_pauses()]
        with logged_call(what) as call:
            return retry(
                try_once, on=is_worth_another_try, tries=spaced(pauses), repeatable=repeatable
            )

    def items(self, operation: str, key: str, **params: Any) -> Iterator[Any]:
        """The items under `key` on every page of a list."""

        def fetch(token: str | None) -> tuple[list[Any], str | None]:
            request: dict[str, Any] = params | ({"NextToken": token} if token else {})
            page = self.call(operation, **request)
            if key not in page and not page.get("NextToken"):  # the SDK takes any XML for a reply
                raise BadReplyError(
                    f"{self._what(operation)}: the reply has no {key}; a proxy may be in the way."
                )
            return page.get(key, []), page.get("NextToken")

        for page in pages(self._what(operation), fetch):
            yield from page

    def _what(self, operation: str) -> str:
        meta = self._sdk.meta
        action = meta.method_to_api_mapping[operation]
        return f"AWS {meta.service_model.service_name}:{action} in {meta.region_name}"
