"""SQL that reads snapshots' files as rows of the `offers` view."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import compress
from typing import Any, TypeVar

import duckdb

from catalog.errors import StoreError
from catalog.query.connections import connect
from catalog.query.sql_text import file_list, literal
from catalog.schema import ADDED_COLUMNS, COLUMNS, NETWORK_COLUMNS, SQL_TYPES, Offer
from catalog.store.layout import Snapshot

Fetch = Callable[[str], list[tuple[Any, ...]]]
T = TypeVar("T")

SNAPSHOTS_AT_ONCE = 32  # DuckDB's memory grows with the files in one query
_LISTS_KEPT = 32
_listed_by_query: dict[str, str] = {}  # snapshots never change


def _column_schema(name: str) -> str:
    default = Offer._field_defaults[name] if name in ADDED_COLUMNS else None
    default_text = "NULL" if default is None else literal(str(default))
    return f"'{name}': {{name: '{name}', type: '{SQL_TYPES[name]}', default_value: {default_text}}}"


@cache
def _file_schema(names: tuple[str, ...]) -> str:
    """With this, DuckDB fills in the columns that an older snapshot lacks."""
    return "MAP {" + ", ".join(map(_column_schema, names)) + "}"


def stored_scan(
    snapshots: Collection[Snapshot],
    *,
    with_snapshot: bool = False,
    accelerated: bool = False,
    columns: tuple[str, ...] = COLUMNS[1:],
) -> str:
    """Return a query like `scan`'s, but with NULL in the network columns that a file lacks.

    It has the cloud and `columns`. DuckDB plans a query sooner if these are few.
    """
    if not snapshots:
        nulls = ", ".join(f"NULL::{SQL_TYPES[name]} AS {name}" for name in ("cloud", *columns))
        position = ", 0 AS snapshot" if with_snapshot else ""
        return f"SELECT {nulls}{position} WHERE false"
    # The files have no cloud column, so it is looked up by the file's position.
    clouds = ", ".join(literal(snapshot.cloud) for snapshot in snapshots)
    # DuckDB takes 6 ms to bind a schema, which only a file that lacks columns needs. The network
    # columns were the last to be added.
    is_any_older = any(snapshot.predates_network for snapshot in snapshots)
    schema = f", schema = {_file_schema(columns)}" if is_any_older else ""
    files = file_list(snapshot.path for snapshot in snapshots)
    position = ", file_index::INT AS snapshot" if with_snapshot else ""
    where = " WHERE accelerator IS NOT NULL" if accelerated else ""
    return (
        f"SELECT [{clouds}][file_index::INT + 1] AS cloud, {', '.join(columns)}{position} "
        f"FROM read_parquet({files}, hive_partitioning = false{schema}){where}"
    )


def scan(
    snapshots: Collection[Snapshot],
    *,
    with_snapshot: bool = False,
    accelerated: bool = False,
    fetch: Fetch | None = None,
) -> str:
    """Return a query for the rows of `snapshots`, with the columns of the `offers` view.

    Args:
        with_snapshot: add the column `snapshot`, a row's snapshot as a position in `snapshots`.
        accelerated: only the offers that have an accelerator.
        fetch: runs a query, which spares opening a database to look into the older snapshots.
    """
    is_older = [snapshot.predates_network for snapshot in snapshots]
    if not any(is_older):
        return stored_scan(snapshots, with_snapshot=with_snapshot, accelerated=accelerated)
    stored = stored_scan(snapshots, with_snapshot=True, accelerated=accelerated)
    older = stored_scan(list(compress(snapshots, is_older)), accelerated=accelerated)
    listed = _listed_by_query.get(older)
    if listed is None:
        if len(_listed_by_query) >= _LISTS_KEPT:
            _listed_by_query.clear()
        listed = _listed_by_query[older] = _listed_networks(older, fetch or _fetch_alone)
    network = ", ".join(
        f"CASE WHEN {is_older}[snapshot + 1] THEN listed.{name} ELSE stored.{name} END AS {name}"
        for name in NETWORK_COLUMNS
    )
    return (
        f"SELECT stored.* {'' if with_snapshot else 'EXCLUDE (snapshot)'} REPLACE ({network}) "
        f"FROM ({stored}) AS stored "
        f"LEFT JOIN ({listed}) AS listed USING (cloud, instance_type)"
    )


def in_batches(snapshots: Sequence[T]) -> Iterator[Sequence[T]]:
    """Yield a long history in pieces that are small enough for one query."""
    for start in range(0, len(snapshots), SNAPSHOTS_AT_ONCE):
        yield snapshots[start : start + SNAPSHOTS_AT_ONCE]


def with_snapshot_ids(query: str, snapshots: Collection[Snapshot]) -> str:
    """Return `query` with each position in its `snapshot` column turned into that snapshot's id."""
    ids = ", ".join(literal(snapshot.id) for snapshot in snapshots)
    return f"SELECT * REPLACE (([{ids}]::VARCHAR[])[snapshot + 1] AS snapshot) FROM ({query})"


def _fetch_alone(query: str) -> list[tuple[Any, ...]]:
    try:
        return connect().execute(query).fetchall()
    except duckdb.IOException as error:
        raise went_away(error) from None


def _listed_networks(offers: str, fetch: Fetch) -> str:
    """Return a query for what the fact tables say of each machine in the query `offers`."""
    # Imported here because reading the facts is slow, and most queries never need them.
    from catalog.facts.network import listed_network

    machines = fetch(f"SELECT cloud, instance_type, max(vcpus) FROM ({offers}) GROUP BY ALL")
    rows = [(cloud, name, *listed_network(cloud, name, vcpus)) for cloud, name, vcpus in machines]
    columns = []
    for position, name in enumerate(("cloud", "instance_type", *NETWORK_COLUMNS)):
        # DuckDB reads one JSON text far quicker than thousands of rows of VALUES.
        values = literal(json.dumps([row[position] for row in rows]))
        columns.append(f"""unnest(from_json({values}, '["{SQL_TYPES[name]}"]')) AS {name}""")
    return f"SELECT {', '.join(columns)}"


def went_away(error: duckdb.IOException) -> StoreError:
    return StoreError(f"A snapshot went away while in use: {error}")
