"""Offers to and from a snapshot's Parquet file."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from catalog.facts.network import with_network
from catalog.schema import ADDED_COLUMNS, COLUMNS, SQL_TYPES, Offer
from catalog.store.layout import FORMAT_VERSION, Snapshot

VERSION_KEY = "offerbook_format_version"
ARROW_TYPES = {
    "VARCHAR": pa.string(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "TIMESTAMP": pa.timestamp("us"),
}
ARROW_SCHEMA = pa.schema(
    [(name, ARROW_TYPES[SQL_TYPES[name]]) for name in COLUMNS],
    metadata={VERSION_KEY: str(FORMAT_VERSION)},
)
_ORDER = ("accelerator", "instance_type", "market", "region", "zone", "accelerator_count")
_ROWS_PER_GROUP = 65536


def to_arrow(offers: Sequence[Offer]) -> pa.Table:
    rows = pa.array(offers, pa.struct(ARROW_SCHEMA))
    return pa.Table.from_arrays(rows.flatten(), schema=ARROW_SCHEMA)


def write_offers(offers: Sequence[Offer], path: Path) -> None:
    # The cloud is in the folder's name; some engines refuse to find it in the file as well.
    table = to_arrow(offers).drop_columns("cloud").sort_by([(name, "ascending") for name in _ORDER])
    with_accelerator = len(table) - table["accelerator"].null_count
    with (
        open(path, "wb") as file,
        pq.ParquetWriter(file, table.schema, compression="zstd") as writer,
    ):
        # Separate row groups let an accelerator query skip the CPU machines unread.
        for part in (table.slice(0, with_accelerator), table.slice(with_accelerator)):
            if len(part):
                writer.write_table(part, row_group_size=_ROWS_PER_GROUP)


def oldest_by_region(snapshot: Snapshot) -> dict[str | None, datetime]:
    """Return when each region's oldest row was observed. An undated row counts as very old."""
    with open(snapshot.path, "rb") as file:
        table = pq.ParquetFile(file).read(["region", "observed_at", "undated"])
    grouped = table.group_by("region").aggregate([("observed_at", "min")]).to_pylist()
    oldest = {row["region"]: row["observed_at_min"].replace(tzinfo=UTC) for row in grouped}
    if "undated" in table.column_names:
        undated_regions = table.filter(table["undated"])["region"].unique().to_pylist()
        oldest |= dict.fromkeys(undated_regions, datetime.min.replace(tzinfo=UTC))
    return oldest


def read_columns(snapshot: Snapshot, names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """Return each offer's values of a few of FIRST_COLUMNS, far sooner than `read_offers` would."""
    with open(snapshot.path, "rb") as file:
        table = pq.ParquetFile(file).read(names)
    return zip(*(table[name].to_pylist() for name in names), strict=True)


def read_offers(snapshot: Snapshot) -> list[Offer]:
    with open(snapshot.path, "rb") as file:
        table = pq.ParquetFile(file).read()
    columns = {name: _values(table, name) for name in COLUMNS if name != "cloud"}
    zoned = {moment: moment.replace(tzinfo=UTC) for moment in set(columns["observed_at"])}
    columns["observed_at"] = [zoned[moment] for moment in columns["observed_at"]]
    offers = [Offer(snapshot.cloud, *row) for row in zip(*columns.values(), strict=True)]
    return list(map(with_network, offers)) if snapshot.predates_network else offers


def _values(table: pa.Table, name: str) -> list[Any]:
    if name in ADDED_COLUMNS and name not in table.column_names:
        return [Offer._field_defaults[name]] * len(table)
    values: list[Any] = table[name].to_pylist()
    return values
