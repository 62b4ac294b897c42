"""What clients take from their surroundings: SDKs, endpoints and patience."""

import importlib
import os
from types import ModuleType

from cloud_apis.errors import CloudError, MissingSdkError

RETRIES = 4


def import_sdk(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MissingSdkError(
            f"The {extra} SDK is not installed. In the Offerbook checkout, "
            f'run: pip install ".[{extra}]"'
        ) from None


def endpoint(name: str, default: str) -> str:
    """The service's address: $OFFERBOOK_<NAME>_ENDPOINT if set, as for a proxy or a test."""
    return os.environ.get(f"OFFERBOOK_{name.upper()}_ENDPOINT", default).rstrip("/")


def timeout_seconds() -> float:
    """How long one call may wait for the next byte."""
    return _seconds("OFFERBOOK_HTTP_TIMEOUT", 60) or 60


def backoff_seconds() -> float:
    """The first pause between retries, and the unit of rate limits and polling."""
    return _seconds("OFFERBOOK_HTTP_BACKOFF", 1)


def _seconds(variable: str, default: float) -> float:
    try:
        seconds = float(os.environ.get(variable) or default)
    except ValueError:
        seconds = -1
    if not 0 <= seconds <= 3600:
        raise CloudError(f"{variable} must be a number of seconds from 0 to 3600.")
    return seconds
