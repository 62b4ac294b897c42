"""Keeping Python's cycle collector out of work that makes lasting objects in bulk."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_is_paused = False


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the collector. Offers form no cycles, yet its search takes a third of the time."""
    global _is_paused
    if not gc.isenabled():  # whoever paused it resumes it
        yield
        return
    _is_paused = True
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        _is_paused = False


def _resume_in_child() -> None:
    """The thread that paused it may not be in a forked child."""
    global _is_paused
    if _is_paused:
        gc.enable()
        _is_paused = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
