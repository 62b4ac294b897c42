"""Keeping Python's cycle collector out of this package's import."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    """An import makes 50,000 objects that stay. The collector would search them once in each of
    its generations, for a tenth of a first plan's time, so they go straight to the oldest.

    This is not `catalog.gc_pause`, as most of those objects come with importing `catalog`.
    """
    if not gc.isenabled() or gc.get_freeze_count():  # the program manages the collector itself
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()
        gc.enable()
