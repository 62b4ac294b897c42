"""Keeping Python's cycle collector out of work that makes lasting objects in bulk."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the collector. Offers form no cycles, yet its search takes a third of the time."""
    if not gc.isenabled():  # whoever paused it resumes it
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
