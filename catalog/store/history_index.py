"""Reading the index that spares a long price history from opening every snapshot.

catalog/history/cloud=aws/<checksum>.json     the records of some snapshots
catalog/history/cloud=aws/<checksum>.parquet  the cheapest offer of each kind in each of them

Each such pair is a part. The index is only a short cut. The snapshots' folders still say what is
held, and a snapshot that no part has, or whose files have changed since, is read as usual.
"""

import hashlib
import json
import os
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from catalog.store.layout import RECORD_FILE, Snapshot, Store, checksum

# A part of any other version is passed over. Raise it when the offers get a new column.
INDEX_VERSION = 1
# A part has one offer for each value of these, so it can answer a filter on them and no other.
KIND_COLUMNS = (
    "accelerator",
    "accelerator_variant",
    "accelerator_count",
    "accelerator_memory_gb",
    "total_accelerator_memory_gb",
    "market",
)


class Entry(NamedTuple):
    """One snapshot in a part."""

    number: int  # in the `entry` column of its rows
    id: str
    source: str
    observed_at: str
    published_at: str
    rows: int
    sha256: str
    coverage: str
    predates_network: bool
    stamp: list[int]  # of its files, when they were last found intact


class Part(NamedTuple):
    """Some snapshots' entries, and the two files that hold them and their rows."""

    entries_path: Path
    rows_path: Path
    entries: list[Entry]


class Indexed(NamedTuple):
    """Where a snapshot's cheapest offers are."""

    rows_path: Path
    entry: Entry


def index_dir(store: Store, cloud: str) -> Path:
    return store.root / "history" / store.cloud_dir(cloud).name


def file_stamp(folder: str, data_file: str) -> list[int]:
    """Return the sizes and times of a snapshot's two files, or nothing if one is missing."""
    try:
        data, record = os.stat(f"{folder}/{data_file}"), os.stat(f"{folder}/{RECORD_FILE}")
    except OSError:
        return []
    return [data.st_size, data.st_mtime_ns, record.st_size, record.st_mtime_ns]


class CloudHistory:
    """One cloud's snapshots, and what the index holds of them."""

    def __init__(self, store: Store, cloud: str) -> None:
        self.parts = _read_parts(index_dir(store, cloud))
        self._indexed: dict[str, Indexed] = {}
        self._unchanged: dict[str, Snapshot] = {}
        cloud_dir = store.cloud_dir(cloud)
        for part in self.parts:
            for entry in part.entries:
                self._indexed[entry.id] = Indexed(part.rows_path, entry)
                folder = f"snapshot={entry.id}"
                if file_stamp(f"{cloud_dir}/{folder}", store.data_file) == entry.stamp:
                    path = cloud_dir.joinpath(folder, store.data_file)
                    self._unchanged[entry.id] = _snapshot(cloud, entry, path)
        self.snapshots = store.history(cloud, known=self._unchanged)

    def is_unchanged(self, snapshot: Snapshot) -> bool:
        """Return whether its files are as they were when last found intact."""
        return self._unchanged.get(snapshot.id) == snapshot

    def indexed(self, snapshot: Snapshot) -> Indexed | None:
        """Return where the index has the cheapest offers of a file with this checksum."""
        found = self._indexed.get(snapshot.id)
        return found if found and found.entry.sha256 == snapshot.sha256 else None


def _snapshot(cloud: str, entry: Entry, path: Path) -> Snapshot:
    return Snapshot(
        cloud,
        entry.id,
        entry.source,
        datetime.fromisoformat(entry.observed_at),
        datetime.fromisoformat(entry.published_at),
        entry.rows,
        entry.sha256,
        path,
        entry.coverage,
    )


def _read_parts(folder: Path) -> list[Part]:
    try:
        paths = sorted(folder.glob("*.json"))
    except OSError:
        return []
    return list(filter(None, map(_read_part, paths)))


def _read_part(path: Path) -> Part | None:
    """Return the part, unless it is damaged, gone or another release's."""
    try:
        data = path.read_bytes()
        if hashlib.sha256(data).hexdigest() != path.stem:
            return None
        part = json.loads(data)
        if part["version"] != INDEX_VERSION:
            return None
        rows_path = path.with_name(f"{part['rows']}.parquet")
        if checksum(rows_path) != part["rows"]:
            return None
        return Part(path, rows_path, list(map(Entry._make, part["entries"])))
    except (OSError, ValueError, KeyError, TypeError):
        return None
