"""A task's failover list, which builds an entry when it is read: there can be 100,000."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import overload

import numpy as np

from optimizer.plans import Placement
from optimizer.solvers.problem import Indices
from optimizer.swaps import Swap, Swaps

_FIRST_SWAPS = 16


class FailoverList(Sequence[Placement]):
    """Few callers read far, so all but the first entries are forgotten until one is asked for."""

    def __init__(
        self, find_swaps: Callable[[], Swaps], placement: Callable[[Swap], Placement]
    ) -> None:
        self._find_swaps, self._placement = find_swaps, placement
        swaps = find_swaps()
        ids = np.sort(swaps.candidates.offer_ids[swaps.is_allowed])
        self._length = 1 + int(np.count_nonzero(np.diff(ids)))
        self._first = [swaps[position] for position in _in_order(swaps, _FIRST_SWAPS).tolist()]

    @cached_property
    def _all(self) -> tuple[Swaps, Indices]:
        swaps = self._find_swaps()
        return swaps, _in_order(swaps, None)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Placement: ...
    @overload
    def __getitem__(self, index: slice) -> list[Placement]: ...
    def __getitem__(self, index: int | slice) -> Placement | list[Placement]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        position = range(len(self))[index]
        if position < len(self._first):
            return self._placement(self._first[position])
        swaps, order = self._all
        return self._placement(swaps[int(order[position])])


def _in_order(swaps: Swaps, count: int | None) -> Indices:
    """An offer may meet several alternatives of the request. Only its best entry stays."""
    order = swaps.best(swaps.is_allowed, count)
    _, firsts = np.unique(swaps.candidates.offer_ids[order], return_index=True)
    return order[np.sort(firsts)]
