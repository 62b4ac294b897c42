"""Changing the store: under one cloud's lock, whole files first and the pointer last."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from filelock import FileLock, Timeout

from catalog.errors import StoreError
from catalog.files import move_over
from catalog.store.history_indexer import update_index
from catalog.store.layout import (
    DATA_FILE,
    RECORD_FILE,
    STAGED_POINTER_FILE,
    Snapshot,
    Store,
    checksum,
)
from catalog.times import now

LOCK_TIMEOUT_SECONDS = 600


class CloudWriter:
    """The right to change one cloud's snapshots. Get one from `writing`."""

    def __init__(self, store: Store, cloud: str) -> None:
        self.store = store
        self.cloud = cloud
        self.staging = store.staging_dir(cloud)

    def add(
        self,
        write_data: Callable[[Path], object],
        *,
        source: str,
        observed_at: datetime,
        rows: int,
        coverage: str = "",
        snapshot_id: str | None = None,
        replaces_current: bool = False,
    ) -> tuple[Snapshot, bool]:
        """Store a snapshot, and return it with whether it is now the current one.

        One that is older than the current one only joins the history, unless `replaces_current`.
        """
        head = self.store.current(self.cloud)
        folder = self.staging / "snapshot"
        folder.mkdir(parents=True)
        data_path = folder / self.store.data_file
        write_data(data_path)
        _flush(data_path)
        digest = checksum(data_path)
        name = snapshot_id or f"{observed_at:%Y%m%dT%H%M%SZ}-{digest[:12]}"
        target = self.store.cloud_dir(self.cloud) / f"snapshot={name}"
        # The order of publishing must survive a clock that steps back.
        published_at = max(now(), head.published_at + timedelta.resolution) if head else now()
        snapshot = Snapshot(
            cloud=self.cloud,
            id=name,
            source=source,
            observed_at=observed_at,
            published_at=published_at,
            rows=rows,
            sha256=digest,
            path=target / self.store.data_file,
            coverage=coverage,
        )
        if head is None or replaces_current or observed_at >= head.observed_at:
            head = snapshot
        # Everything that needs disk space is written before anything is moved into place.
        _write_record(snapshot, folder / RECORD_FILE)
        pointer = self.staging / STAGED_POINTER_FILE
        _write_record(head, pointer)
        self.store.pointers.mkdir(exist_ok=True)
        self._move_into_place(folder, target)
        move_over(pointer, self.store.pointer_path(self.cloud))
        _flush(self.store.pointers)
        return snapshot, head is snapshot

    def _move_into_place(self, folder: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():  # the same prices again, which also repairs a damaged copy
            for name in (self.store.data_file, RECORD_FILE):
                move_over(folder / name, target / name)
        else:
            move_over(folder, target)
        _flush(target)
        _flush(target.parent)

    def expire(self, keep: timedelta) -> list[Snapshot]:
        """Remove the snapshots observed longer ago than `keep`, but never the current one."""
        kept = {self.store.current(self.cloud), self.store.pointed_at(self.cloud)}
        expired = [
            snapshot
            for snapshot in self.store.history(self.cloud)
            if snapshot.observed_at < now() - keep and snapshot not in kept
        ]
        return [snapshot for snapshot in expired if self._remove(snapshot)]

    def _remove(self, snapshot: Snapshot) -> bool:
        try:
            os.replace(snapshot.path.parent, self.staging / snapshot.id)
        except PermissionError:
            if sys.platform != "win32":
                raise
            return False  # a program is reading it, so it is left to the next publish
        return True


@contextmanager
def writing(store: Store, cloud: str) -> Iterator[CloudWriter]:
    """Hold a cloud's lock and yield its writer. A failure to write becomes a StoreError."""
    writer = CloudWriter(store, cloud)
    try:
        (store.root / "locks").mkdir(parents=True, exist_ok=True)
        with FileLock(store.root / "locks" / f"{cloud}.lock", timeout=LOCK_TIMEOUT_SECONDS):
            shutil.rmtree(writer.staging, ignore_errors=True)  # what a killed writer left
            writer.staging.mkdir(parents=True)
            try:
                yield writer
                if store.data_file == DATA_FILE:
                    update_index(store, cloud)
            finally:
                shutil.rmtree(writer.staging, ignore_errors=True)
    except Timeout:
        raise StoreError(
            f"{cloud}: another process has been publishing for over {LOCK_TIMEOUT_SECONDS} s. "
            "Wait for it or end it, then try again."
        ) from None
    except OSError as error:
        raise StoreError(
            f"{cloud}: cannot write to {store.root}: {error.strerror or error}. The old prices "
            "stay. Free some space, or set OFFERBOOK_HOME to a folder that you can write to."
        ) from error


def _write_record(snapshot: Snapshot, path: Path) -> None:
    path.write_text(json.dumps(snapshot.record(), indent=2) + "\n", encoding="utf-8")
    _flush(path)


def _flush(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
