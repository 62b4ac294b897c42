"""The snapshot store's layout, and reading it. Readers take no lock.

catalog/snapshots/cloud=aws/snapshot=<id>/offers.parquet, _snapshot.json
catalog/pointers/aws.json

catalog/rates is a store of its own, laid out alike, whose files are called rates.parquet.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from catalog.errors import NewerFormatError, StoreError, warn
from catalog.paths import DATA_DIR, Home, resolve_home
from catalog.times import parse_time

FORMAT_VERSION = 1
DATA_FILE = "offers.parquet"
RATES_FILE = "rates.parquet"
RECORD_FILE = "_snapshot.json"  # Parquet engines pass over names that start with "_"
# A word in `coverage`: the source gave no date. Unlike a new field or another `source`, it passes
# unharmed through the mirrors and homes that older releases share.
UNDATED_COVERAGE = "undated"
STAGED_POINTER_FILE = "pointer.json"
_CLOUD_PREFIX = "cloud="
_SNAPSHOT_PREFIX = "snapshot="
_PARQUET_TAIL_BYTES = 8  # the length of the footer, then "PAR1"
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, AttributeError)


class _Words(NamedTuple):
    """What tells a message about rates from one about offers."""

    prefix: str
    rows: str
    or_else: str  # what mends it, other than a refresh


_OF_OFFERS = _Words("", "prices", " or import it again")
_OF_RATES = _Words("rates ", "rates", "")


def _words_for(data_file: str) -> _Words:
    return _OF_RATES if data_file == RATES_FILE else _OF_OFFERS


class Snapshot(NamedTuple):
    """One cloud's offers, or its rates, at one time. Its file never changes."""

    cloud: str
    id: str
    source: str
    observed_at: datetime
    published_at: datetime
    rows: int
    sha256: str
    path: Path
    # Which parts of a source were read, such as zones. Only like is compared with like.
    coverage: str = ""

    @property
    def order(self) -> tuple[datetime, datetime, str]:
        """The key that sorts a cloud's snapshots, oldest first."""
        return self.observed_at, self.published_at, self.id

    @property
    def is_starter(self) -> bool:
        return self.path.is_relative_to(STARTER.root)

    @property
    def is_undated(self) -> bool:
        """Whether prices came with no date, so that `observed_at` is only the time of import."""
        return UNDATED_COVERAGE in self.coverage.split()

    @property
    def predates_network(self) -> bool:
        """Whether the file lacks the network columns, which must then come from the fact tables."""
        try:
            return b"network_gbps" not in _parquet_footer(self.path)
        except OSError:  # reading its rows will report it
            return False

    def record(self) -> dict[str, Any]:
        """Return what the pointer and the snapshot's own record hold."""
        return {
            "format_version": FORMAT_VERSION,
            "cloud": self.cloud,
            "snapshot": self.id,
            "source": self.source,
            "coverage": self.coverage,
            "observed_at": self.observed_at.isoformat(),
            "published_at": self.published_at.isoformat(),
            "rows": self.rows,
            "sha256": self.sha256,
        }

    def is_intact(self) -> bool:
        try:
            return checksum(self.path) == self.sha256
        except OSError:
            return False

    def check(self) -> bool:
        """Return whether the file is intact, and warn if it is not."""
        if self.is_intact():
            return True
        words = _words_for(self.path.name)
        warn(
            f"{self.cloud}: {words.prefix}snapshot {self.path} is damaged or missing, and earlier "
            f"{words.rows} serve in its place. Run `offerbook refresh {self.cloud}`{words.or_else}."
        )
        return False


@lru_cache(maxsize=64)  # snapshots never change
def _parquet_footer(path: Path) -> bytes:
    """Return the part of a file that names its columns. Loading pyarrow would slow each query."""
    with open(path, "rb") as file:
        file.seek(-_PARQUET_TAIL_BYTES, os.SEEK_END)
        length = int.from_bytes(file.read(4), "little")
        file.seek(-_PARQUET_TAIL_BYTES - length, os.SEEK_END)
        return file.read(length)


def checksum(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Store:
    """The snapshots and pointers under one folder."""

    def __init__(self, root: Path, data_file: str = DATA_FILE) -> None:
        self.root = root
        self.data_file = data_file
        self.pointers = root / "pointers"

    @classmethod
    def at(cls, home: Home = None) -> "Store":
        return cls(resolve_home(home) / "catalog")

    @property
    def rates(self) -> "Store":
        """The store of the rates that go with these offers."""
        return Store(self.root / "rates", RATES_FILE)

    @property
    def starter(self) -> "Store":
        """The shipped store of the same kind of rows."""
        return STARTER.rates if self.data_file == RATES_FILE else STARTER

    def pointer_path(self, cloud: str) -> Path:
        return self.pointers / f"{cloud}.json"

    def cloud_dir(self, cloud: str) -> Path:
        return self.root / "snapshots" / f"{_CLOUD_PREFIX}{cloud}"

    def staging_dir(self, cloud: str) -> Path:
        """Return the folder in which a publish prepares its files."""
        return self.root / "staging" / cloud

    def stamp(self) -> tuple[Any, ...]:
        """Return a cheap value that changes whenever any pointer moves."""
        stamps = []
        try:
            with os.scandir(self.pointers) as entries:
                for entry in entries:
                    info = entry.stat()
                    stamps.append((entry.name, info.st_ino, info.st_mtime_ns, info.st_size))
        except FileNotFoundError:
            return ()
        except OSError as error:
            raise StoreError(
                f"Cannot read {self.pointers}: {error.strerror}. "
                "Set OFFERBOOK_HOME to a folder that you can read."
            ) from None
        return tuple(stamps)

    def clouds(self) -> list[str]:
        """Return the clouds that have a pointer, or snapshots whose pointer is gone."""
        # On a shared or exFAT disk, macOS keeps a `._NAME` beside each file.
        files = [name for name, *_ in self.stamp() if not name.startswith(".")]
        found = {name.removesuffix(".json") for name in files if name.endswith(".json")}
        try:
            folders = os.listdir(self.root / "snapshots")
        except OSError:  # there are none yet, or `Snapshot.check` will name each unreadable one
            folders = []
        for folder in folders:
            cloud = folder.removeprefix(_CLOUD_PREFIX)
            if cloud != folder and cloud not in found and self.history(cloud):
                found.add(cloud)
        return sorted(found)

    def from_record(self, cloud: str, record: Any, where: object) -> Snapshot:
        """Read what `Snapshot.record` wrote. `where` names the file in an error."""
        if record["format_version"] > FORMAT_VERSION:
            raise NewerFormatError(where, record["format_version"], FORMAT_VERSION)
        name = record["snapshot"]
        if not name.replace("-", "").isalnum():  # it becomes a path, and may come from a mirror
            raise ValueError(f"bad snapshot id {name!r}")
        return Snapshot(
            cloud=cloud,
            id=name,
            source=str(record["source"]),
            observed_at=parse_time(record["observed_at"]),
            published_at=parse_time(record["published_at"]),
            rows=int(record["rows"]),
            sha256=str(record["sha256"]),
            path=self.cloud_dir(cloud) / f"{_SNAPSHOT_PREFIX}{name}" / self.data_file,
            coverage=str(record.get("coverage", "")),
        )

    def _read_record(self, cloud: str, path: Path) -> Snapshot | None:
        try:
            return self.from_record(cloud, json.loads(path.read_bytes()), path)
        except _UNREADABLE:
            return None

    def pointed_at(self, cloud: str) -> Snapshot | None:
        """Return the snapshot that the pointer names, without checking its file."""
        return self._read_record(cloud, self.pointer_path(cloud))

    def _recorded(self, cloud: str, known: Mapping[str, Snapshot]) -> Iterator[Snapshot]:
        """Yield the snapshot of each folder that has a readable record."""
        cloud_dir = self.cloud_dir(cloud)
        try:
            folders = os.listdir(cloud_dir)
        except OSError:
            return
        for folder in folders:
            name = folder.removeprefix(_SNAPSHOT_PREFIX)
            if name in known:
                yield known[name]
            elif name != folder:
                yield from filter(
                    None, [self._read_record(cloud, cloud_dir / folder / RECORD_FILE)]
                )

    def history(self, cloud: str, known: Mapping[str, Snapshot] | None = None) -> list[Snapshot]:
        """Return the cloud's published snapshots, oldest first, without checking their files.

        The records of those in `known`, which is by id, are not read again.
        """
        # A copied folder repeats a record.
        by_order = {snapshot.order: snapshot for snapshot in self._recorded(cloud, known or {})}
        found = [by_order[order] for order in sorted(by_order)]
        # The staged pointer becomes the pointer, so reading them in this order misses neither.
        staged = self._read_record(cloud, self.staging_dir(cloud) / STAGED_POINTER_FILE)
        head = self.pointed_at(cloud)
        if head is None:
            return [snapshot for snapshot in found if snapshot != staged]
        return [*(snapshot for snapshot in found if _precedes(snapshot, head)), head]

    def find(self, cloud: str, snapshot_id: str) -> Snapshot | None:
        return next((found for found in self.history(cloud) if found.id == snapshot_id), None)

    def current(self, cloud: str, as_of: datetime | None = None) -> Snapshot | None:
        """Return the newest intact snapshot, and warn of each damaged one that is newer."""
        for snapshot in self._newest_first(cloud):
            if as_of is not None and snapshot.observed_at > as_of:
                continue
            if snapshot.check():
                return snapshot
        return None

    def _newest_first(self, cloud: str) -> Iterator[Snapshot]:
        # The pointer comes first, so that a current query never lists the history.
        head = self.pointed_at(cloud)
        if head is not None:
            yield head
        others = [snapshot for snapshot in self.history(cloud) if snapshot != head]
        if head is None:
            self._warn_of_lost_pointer(cloud, has_snapshots=bool(others))
        yield from reversed(others)

    def _warn_of_lost_pointer(self, cloud: str, has_snapshots: bool) -> None:
        path = self.pointer_path(cloud)
        if self.pointed_at(cloud):  # a first publish has finished in the meantime
            return
        words = _words_for(self.data_file)
        pointer = f"{cloud}: {words.prefix}pointer {path}"
        advice = f"Run `offerbook refresh {cloud}`{words.or_else}."
        if path.exists():
            warn(f"{pointer} is damaged, so the newest intact snapshot serves. {advice}")
        elif has_snapshots:
            warn(
                f"{pointer} is missing, so the newest intact snapshot serves. {advice} "
                f"To drop these {words.rows}, delete {self.cloud_dir(cloud)}."
            )

    def history_or_starter(
        self, cloud: str, as_of: datetime | None = None, own: list[Snapshot] | None = None
    ) -> list[Snapshot]:
        """Return the cloud's own snapshots, else the starter's, up to `as_of` and oldest first.

        `own` is the result of `history`, if the caller has it already.
        """
        # Where the starter priced one recording twice, the first try is kept only for saved plans.
        held = own or self.history(cloud)
        held = held or list(
            {snapshot.observed_at: snapshot for snapshot in self.starter.history(cloud)}.values()
        )
        return [snapshot for snapshot in held if as_of is None or snapshot.observed_at <= as_of]

    def every_snapshot(self, cloud: str, as_of: datetime | None = None) -> list[Snapshot]:
        """Return the cloud's own snapshots and all the starter's, up to `as_of`, oldest first."""
        by_id = {
            found.id: found for store in (self.starter, self) for found in store.history(cloud)
        }
        held = sorted(by_id.values(), key=lambda snapshot: snapshot.order)
        return [snapshot for snapshot in held if as_of is None or snapshot.observed_at <= as_of]

    def current_or_starter(self, cloud: str, as_of: datetime | None = None) -> Snapshot | None:
        return self.current(cloud, as_of) or self.starter.current(cloud, as_of)

    def serving(self, as_of: datetime | None = None) -> dict[str, Snapshot]:
        """Return each cloud's snapshot for queries: its own, else the starter's."""
        own = self.clouds()
        found = {
            cloud: (self.current_or_starter if cloud in own else self.starter.current)(cloud, as_of)
            for cloud in sorted({*own, *self.starter.clouds()})
        }
        return {cloud: snapshot for cloud, snapshot in found.items() if snapshot}

    def pinned(self, ids: Mapping[str, str]) -> dict[str, Snapshot]:
        """Return the snapshots of these ids, by cloud. Raises StoreError if one is gone."""
        found = {}
        for cloud, name in sorted(ids.items()):
            snapshot = self.find(cloud, name) or self.starter.find(cloud, name)
            if snapshot is None or not snapshot.is_intact():
                raise StoreError(
                    f"{cloud}: {_words_for(self.data_file).prefix}snapshot {name} is missing or "
                    f"damaged in {self.root}. It may have expired under history.keep_days. "
                    "Plan again on current prices."
                )
            found[cloud] = snapshot
        return found


def _precedes(snapshot: Snapshot, head: Snapshot) -> bool:
    """Return whether a snapshot is history, and not part of a publish that has not finished."""
    if snapshot.order < head.order:
        return True
    # An undated import is past the pointer once the same prices have been given their real date.
    return snapshot.is_undated and snapshot.published_at < head.published_at


STARTER = Store(DATA_DIR / "starter")
