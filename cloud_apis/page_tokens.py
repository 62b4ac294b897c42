"""Walking a list by its page tokens. An SDK's client uses this without loading `requests`."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from cloud_apis.errors import BadReplyError

MAX_PAGES = 5000

T = TypeVar("T")


def pages(service: str, fetch: Callable[[Any], tuple[T, Any]]) -> Iterator[T]:
    """Walk a paged list. `fetch` takes a token (None at first), and returns a page and the next.

    An empty page does not end the walk; only an empty token does.
    """
    token, seen = None, set()
    for _ in range(MAX_PAGES):
        page, token = fetch(token)
        yield page
        if not token:
            return
        if token in seen:
            raise BadReplyError(f"{service} repeated a page token. Try again later.")
        seen.add(token)
    raise BadReplyError(f"{service} sent over {MAX_PAGES:,} pages. Try again later.")
