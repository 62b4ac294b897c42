"""A listing's price and stock, read the same way by a fetcher and by a driver about to launch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from cloud_apis.errors import BadReplyError
from cloud_apis.logs import get_logger, redact

_log = get_logger(__name__)


class Quote(NamedTuple):
    """What a provider says of a listing now. None is unknown."""

    price: float | None  # USD an hour for the whole machine
    available: bool | None


DELISTED = Quote(None, False)


def positive(value: Any) -> float | None:
    """A price or size from a reply. Providers write 0 or null for one that they lack."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 < value < math.inf else None


def from_cents(value: Any) -> float | None:
    """Like `positive`, for a price that the reply gives in cents."""
    cents = positive(value)
    return cents / 100 if cents else None


def listed(service: str, reply: Any, key: str) -> list[Any]:
    """The list that a reply must hold. A reply without it is not an empty list."""
    items = reply.get(key) if isinstance(reply, dict) else None
    if not isinstance(items, list):
        raise BadReplyError(f"{service}: the reply has no list of {key}. Try again later.")
    return items


def bare_list(service: str, reply: Any, path: str) -> list[Any]:
    """Like `listed`, where the reply to `path` is the array itself."""
    if not isinstance(reply, list):
        raise BadReplyError(f"{service}: the reply to {path} is no list. Try again later.")
    return reply


@contextmanager
def expected_shape(service: str) -> Iterator[None]:
    """Turn the errors of reading a misshapen reply into a BadReplyError."""
    try:
        yield
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        _log.debug("%s: a reply has an unexpected shape", service, exc_info=True)
        raise BadReplyError(
            f"{service}: a reply has an unexpected shape ({redact(repr(error)):.200}). "
            "If it lasts, the API has changed: upgrade Offerbook."
        ) from error
