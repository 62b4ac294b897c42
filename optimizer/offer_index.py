"""A bitmap index of the offers that have an accelerator, for a process that plans again and again.

DuckDB takes longer to plan a request's dozen conditions than a plan takes for all else. Requests
have most conditions in common, so each is put to the whole table once, and its answer kept.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from catalog.query.engine import Engine
from catalog.query.search import TIE_BREAK
from catalog.query.sql_text import all_of
from catalog.schema import Offer
from optimizer.offer_table import Mask

_MOST_BITMAPS = 512


def offers_where(
    engine: Engine, source: str, conditions: Sequence[str], indexed: bool
) -> list[Offer]:
    """The offers of `source` that meet all the conditions, in the order of `TIE_BREAK`."""
    is_table = source.isidentifier()
    if (
        indexed
        and is_table
        and (index := engine.kept(f"index of {source}", partial(_Index, engine, source)))
    ):
        return index.offers(engine, conditions)
    return _queried(engine, source, conditions)


def _queried(engine: Engine, source: str, conditions: Sequence[str]) -> list[Offer]:
    return engine.offers(source, f"WHERE {all_of(conditions)} ORDER BY {TIE_BREAK}")


class _Index:
    """A row is known by its position in the order of `TIE_BREAK`."""

    def __init__(self, engine: Engine, table: str) -> None:
        self._table = table
        [(row_ids,)] = engine.rows(f"SELECT list(rowid ORDER BY {TIE_BREAK}) FROM {table}")
        self._row_ids = np.array(row_ids or [], np.intp)
        self._bitmaps: dict[str, Mask] = {}
        self._offers: dict[int, Offer] = {}

    def offers(self, engine: Engine, conditions: Sequence[str]) -> list[Offer]:
        if not len(self._row_ids):
            return []
        if len(self._bitmaps) > _MOST_BITMAPS:
            self._bitmaps = {}
        bitmaps = self._bitmaps
        if new := [condition for condition in conditions if condition not in bitmaps]:
            bitmaps.update(zip(new, self._read_bitmaps(engine, new), strict=True))
        meets_all = np.logical_and.reduce([bitmaps[condition] for condition in conditions])
        rows = np.flatnonzero(meets_all).tolist()
        if not all(map(self._offers.__contains__, rows)):
            self._offers.update(zip(rows, _queried(engine, self._table, conditions), strict=True))
        return [self._offers[row] for row in rows]

    def _read_bitmaps(self, engine: Engine, conditions: list[str]) -> list[Mask]:
        count = len(self._row_ids)
        bits = f"bitstring_agg(rowid, 0, {count - 1})"
        columns = ", ".join(f"{bits} FILTER ({condition})" for condition in conditions)
        [texts] = engine.rows(f"SELECT {columns} FROM {self._table}")
        digits = (np.frombuffer((text or "0" * count).encode(), np.uint8) for text in texts)
        return [of_row_id[self._row_ids] == ord("1") for of_row_id in digits]
