"""The REST client that providers share: time-outs, bounded retries, paging and typed errors."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, Self, TypeVar
from urllib.parse import unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ConnectTimeoutError, HTTPError
from urllib3.util.retry import RequestHistory, Retry

from cloud_apis.calls import logged_call
from cloud_apis.environment import RETRIES, backoff_seconds, timeout_seconds
from cloud_apis.errors import (
    BadReplyError,
    CloudError,
    CredentialsError,
    NotFoundError,
    RejectedError,
    UnavailableError,
    UnreadableReplyError,
)
from cloud_apis.logs import hide, remember_secret, remember_token
from cloud_apis.netrc import ignore_netrc
from cloud_apis.page_tokens import MAX_PAGES as MAX_PAGES
from cloud_apis.page_tokens import pages as pages
from cloud_apis.retries import Interrupted, retry, spaced

MAX_RETRY_AFTER_SECONDS = 120
_SENT_VALUES_KEPT = 64  # for error messages; tokens are renewed, so the oldest must go
# The names of headers that carry a credential. An idempotency key is not one.
_CREDENTIAL_HEADER = re.compile(
    r"auth|token|secret|password|credential|signature|cookie|session|(?<!idempotency-)key",
    re.IGNORECASE,
)

T = TypeVar("T")
# Given a status and a body with secrets removed: the provider's own error, or None.
Translate = Callable[[int, str], CloudError | None]


# The tries that urllib3 has repeated by itself, within the request that is being sent.
_repeated_tries: ContextVar[list[RequestHistory]] = ContextVar("repeated_tries")


class _Retry(Retry):
    """urllib3 repeats a request until a reply begins; `retry` deals with the rest."""

    RETRY_AFTER_STATUS_CODES = frozenset({429})  # a 503 is retried only where it is listed

    def increment(self, *arguments: Any, **options: Any) -> Self:
        following = super().increment(*arguments, **options)  # raises if there is no further try
        _repeated_tries.get([]).append(following.history[-1])
        return following

    def get_retry_after(self, response: Any) -> float | None:
        # Azure has a header for each of its limits, as x-ms-ratelimit-retailprices-retry-after.
        # Replies that are not throttled carry it too.
        asked = [
            value
            for name, value in response.headers.items()
            if name.lower() == "retry-after"
            or (response.status == 429 and name.lower().endswith("-retry-after"))
        ]
        try:
            seconds = max(map(self.parse_retry_after, asked), default=None)
        except HTTPError:  # an unreadable header
            return None
        return None if seconds is None else min(seconds, MAX_RETRY_AFTER_SECONDS)


def _session(repeatable: bool) -> requests.Session:
    # A call that is not repeatable is sent again only if it surely had no effect.
    policy = _Retry(
        total=RETRIES,
        read=2 if repeatable else 0,
        other=0,
        status_forcelist=(429, 500, 502, 503, 504) if repeatable else (429,),
        allowed_methods=None,
        backoff_factor=backoff_seconds(),
        raise_on_status=False,
    )
    session = requests.Session()
    session.headers["User-Agent"] = "offerbook"
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=policy))
    return session


class RestClient:
    """Calls one service.

    Args:
        headers: sent with each call; a function is asked each time, for tokens that expire.
        secrets: hidden in logs and error messages, as are the credentials among `headers`.
        translate: turns a refusal into the provider's own error.
        min_interval: the least time between calls, in seconds, for a service's rate limit.
        use_netrc: whether ~/.netrc may supply a login. By default it may only if the client has
            no credentials: none among its headers, in its address, or as `secrets` or `auth`.
        options: passed to requests with each call, such as `auth`, `verify` and `cert`.

    Attributes:
        is_unreachable: the service has never answered this client, and the last call could not
            connect. Calls for other regions would only wait to fail in the same way.
    """

    is_unreachable = False
    _has_answered = False

    def __init__(
        self,
        service: str,
        base_url: str,
        *,
        headers: Mapping[str, str] | Callable[[], Mapping[str, str]] | None = None,
        secrets: Iterable[str] = (),
        translate: Translate | None = None,
        min_interval: float = 0,
        use_netrc: bool | None = None,
        **options: Any,
    ) -> None:
        self.service = service
        self.base_url = base_url.rstrip("/")
        self._headers = headers or {}
        self._secrets: set[str] = set()
        self._sent_values: tuple[str, ...] = ()  # from headers and `auth`, the latest first
        self._translate = translate
        self._use_netrc = use_netrc
        self._options = options
        self._limit = RateLimit(min_interval)
        self._sessions = {repeatable: _session(repeatable) for repeatable in (True, False)}
        password = _password_in(base_url)
        for secret in filter(None, (*secrets, password, unquote(password))):
            self._secrets.add(secret)
            remember_secret(secret)
        if self._secrets or use_netrc is False:
            self._ignore_netrc()
        if not callable(self._headers):
            self._note_credentials(options | {"headers": self._headers})

    def get(self, path: str, /, **params: Any) -> Any:
        """The JSON at a path, with `params` as the query."""
        return self.call("GET", path, params=params)

    def call(self, method: str, path: str, *, repeatable: bool | None = None, **send: Any) -> Any:
        """The reply's JSON, or None for an empty reply to a change.

        GET and DELETE count as repeatable. Any other call that may have reached the provider
        without a clear answer raises OutcomeUnknownError, unless `repeatable` is set.
        """

        def read_json(response: requests.Response) -> Any:
            return response.json() if response.content or method == "GET" else None

        return self.read(method, path, read_json, repeatable=repeatable, **send)

    def read(
        self,
        method: str,
        path: str,
        consume: Callable[[requests.Response], T],
        *,
        repeatable: bool | None = None,
        **send: Any,
    ) -> T:
        """Like `call`, but `consume` reads the streamed reply, afresh if the body is cut off."""
        if repeatable is None:
            repeatable = method in ("GET", "DELETE")
        url = self._url(path)
        what = f"{self.service}: {method} {urlsplit(url).path or '/'}"
        pauses = [backoff_seconds(), 2 * backoff_seconds()]

        def try_once() -> T:
            repeated: list[RequestHistory] = []
            outer = _repeated_tries.set(repeated)
            call.begin_try()
            try:
                with self._send(what, method, url, repeatable, send) as response:
                    call.status = response.status_code
                    return self._consume(what, response, consume, repeatable)
            except CloudError as error:
                if repeatable and any(map(_may_have_arrived, repeated)):
                    raise Interrupted(error) from None
                raise
            finally:
                _repeated_tries.reset(outer)
                call.retries += len(repeated)

        with logged_call(what) as call:
            return retry(
                try_once, on=UnreadableReplyError, tries=spaced(pauses), repeatable=repeatable
            )

    def _url(self, path: str) -> str:
        if "://" not in path.partition("?")[0]:
            return f"{self.base_url}/{path.lstrip('/')}" if path else self.base_url
        # A link in a reply must not lead our credentials to another host.
        if _origin(path) != _origin(self.base_url):
            raise BadReplyError(f"{self.service} linked to another host, {_origin(path)[1]}.")
        return path

    def _send(
        self, what: str, method: str, url: str, repeatable: bool, send: dict[str, Any]
    ) -> requests.Response:
        self._limit.wait()
        headers = dict(self._headers() if callable(self._headers) else self._headers)
        arguments = self._options | send | {"headers": headers | send.get("headers", {})}
        self._hide_in_replies(map(_last_word, headers.values()))
        self._note_credentials(arguments)
        try:
            response = self._sessions[repeatable].request(
                method, url, timeout=timeout_seconds(), stream=True, **arguments
            )
        except requests.RequestException as error:
            self._has_answered |= any(earlier.status for earlier in _repeated_tries.get([]))
            self.is_unreachable = not self._has_answered and _could_not_connect(error)
            # The library's own text holds the whole URL, which may hold a key.
            raise _connection_failure(what, url, error) from None
        self._has_answered, self.is_unreachable = True, False
        return response

    def _hide_in_replies(self, sent: Iterable[str]) -> None:
        """A reply may echo what was sent, and our error messages quote replies."""
        latest_first = dict.fromkeys([*sent, *self._sent_values])
        self._sent_values = tuple(latest_first)[:_SENT_VALUES_KEPT]

    def _note_credentials(self, arguments: Mapping[str, Any]) -> None:
        """Keep the credentials among requests' arguments out of logs, and ~/.netrc off them."""
        found = [
            _last_word(value)
            for name, value in arguments["headers"].items()
            if _CREDENTIAL_HEADER.search(name) and isinstance(value, str)
        ]
        auth = arguments.get("auth")
        password = auth[-1] if auth and isinstance(auth, tuple) else getattr(auth, "password", None)
        if isinstance(password, str):
            found.append(password)
        for credential in found:
            remember_token(credential)
        self._hide_in_replies(found)
        if found or auth:
            self._ignore_netrc()

    def _ignore_netrc(self) -> None:
        if not self._use_netrc:
            for session in self._sessions.values():
                ignore_netrc(session)

    def _consume(
        self,
        what: str,
        response: requests.Response,
        consume: Callable[[requests.Response], T],
        repeatable: bool,
    ) -> T:
        try:
            if response.status_code >= 400:
                raise self._status_failure(what, response, repeatable)
            return consume(response)
        except requests.JSONDecodeError:
            kind = response.headers.get("Content-Type", "no content type")
            problem = f"the reply is not JSON ({kind}); a proxy may be in the way"
        except (requests.RequestException, HTTPError):
            problem = "the reply was cut off"
        raise Interrupted(UnreadableReplyError(f"{what}: {problem}. Try again later."))

    def _status_failure(
        self, what: str, response: requests.Response, repeatable: bool
    ) -> CloudError | Interrupted:
        status, body = response.status_code, self.redact(response.text[:20_000])
        if self._translate and (translated := self._translate(status, body)):
            return translated
        message = f"{what}: HTTP {status}: {' '.join(body.split())[:300]}"
        if status in (401, 403):
            return CredentialsError(f"{message} Check the credentials and their permissions.")
        if status in (404, 410):
            return NotFoundError(message)
        if status == 429:
            return UnavailableError(f"{message} Try again later.")
        if status >= 500:
            advice = " Try again later." if repeatable else ""
            return Interrupted(UnavailableError(message + advice))
        return RejectedError(message)

    def redact(self, text: str) -> str:
        """The text without this client's secrets and the values of its headers."""
        return hide(text, (*self._secrets, *self._sent_values))


def _last_word(header_value: str) -> str:
    """Drops a scheme such as `Bearer`."""
    words = header_value.split()
    return words[-1] if words else ""


def _password_in(url: str) -> str:
    try:
        return urlsplit(url).password or ""
    except ValueError:  # a bad address is reported by the first call
        return ""


def _may_have_arrived(repeated: RequestHistory) -> bool:
    return repeated.status != 429 and not isinstance(repeated.error, ConnectTimeoutError)


def _was_never_sent(error: requests.RequestException) -> bool:
    cause = getattr(error.args[0], "reason", None) if error.args else None
    return isinstance(cause, ConnectTimeoutError)  # also refused, or no such name


def _could_not_connect(error: requests.RequestException) -> bool:
    on_the_way = (requests.exceptions.SSLError, requests.exceptions.ProxyError)
    return _was_never_sent(error) or isinstance(error, on_the_way)


def _connection_failure(
    what: str, url: str, error: requests.RequestException
) -> CloudError | Interrupted:
    if isinstance(error, ValueError) and not isinstance(error, requests.JSONDecodeError):
        return RejectedError(f"{what}: the address or a header is not valid.")
    never_sent = _was_never_sent(error)
    if isinstance(error, requests.exceptions.SSLError):
        problem = "TLS failed with"
    elif never_sent:
        problem = "cannot connect to"
    else:
        problem = "timed out or lost the connection to"
    failure = UnavailableError(
        f"{what}: {problem} {urlsplit(url).hostname}. Check the network and try again."
    )
    return failure if never_sent else Interrupted(failure)


def read_bytes(response: requests.Response, max_bytes: int) -> bytes:
    """The reply's body. Raises BadReplyError as soon as it is over the limit."""
    data = bytearray()
    for chunk in response.iter_content(1 << 20):
        data += chunk
        if len(data) > max_bytes:
            raise BadReplyError(f"A download is over the limit of {max_bytes >> 20} MiB.")
    return bytes(data)


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


class RateLimit:
    """Spaces calls out, across threads."""

    def __init__(self, min_interval: float) -> None:
        self._interval = min_interval
        self._next_call = 0.0
        self._lock = threading.Lock()

    def wait(self) -> None:
        with self._lock:
            time.sleep(max(0, self._next_call - time.monotonic()))
            self._next_call = time.monotonic() + self._interval * backoff_seconds()
