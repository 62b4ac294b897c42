"""Removing from a mirror the snapshots that have expired, and those that a killed publish left.

A mirror has no lock, so time keeps its users apart: nothing written in the last hour is removed.
That spares a publish in progress. It also spares a reader who holds the last pointer, since a
publish writes the outgoing snapshot's record again before it moves the pointer.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import PurePosixPath

from catalog.store.layout import RECORD_FILE, Snapshot, Store
from catalog.times import now
from fetchers.refreshing.mirror_sites import Site

GRACE = timedelta(hours=1)
# The time is read from the name, which saves fetching a record for each snapshot.
_SNAPSHOT_FOLDER = re.compile(r"snapshot=(?P<observed_at>\d{8}T\d{6}Z)-[0-9a-f]+")

_WrittenAt = dict[str, datetime]  # by file name


def remove_unwanted(
    site: Site,
    layout: Store,
    cloud: str,
    keep_days: float | None,
    read_pointer: Callable[[], Snapshot | None],
) -> None:
    """Remove one cloud's expired and unfinished snapshots. Other people's files stay."""
    head = read_pointer()
    for folder, files in _snapshot_folders(site, layout, cloud).items():
        if _is_in_use(folder, files, head) or not _is_unwanted(folder, files, head, keep_days):
            continue
        # Another publish may have sent this very snapshot since the listing.
        if _is_in_use(folder, site.written_at(str(folder)), read_pointer()):
            continue
        # The record goes first, so that a removal which is cut short leaves an unfinished snapshot.
        for name in (RECORD_FILE, layout.data_file):
            site.delete(str(folder / name))


def _snapshot_folders(site: Site, layout: Store, cloud: str) -> dict[PurePosixPath, _WrittenAt]:
    cloud_dir = PurePosixPath(layout.cloud_dir(cloud).as_posix())
    folders: dict[PurePosixPath, _WrittenAt] = defaultdict(dict)
    for name, moment in site.written_at(str(cloud_dir)).items():
        path = PurePosixPath(name)
        if path.parent.parent == cloud_dir and path.name in (RECORD_FILE, layout.data_file):
            folders[path.parent][path.name] = moment
    return folders


def _is_in_use(folder: PurePosixPath, files: _WrittenAt, head: Snapshot | None) -> bool:
    is_current = head is not None and head.path.parent.name == folder.name
    return is_current or any(moment > now() - GRACE for moment in files.values())


def _is_unwanted(
    folder: PurePosixPath, files: _WrittenAt, head: Snapshot | None, keep_days: float | None
) -> bool:
    observed_at = _observed_at(folder)
    if observed_at is None:
        return False
    if RECORD_FILE not in files:
        return True
    if head is None:  # with the pointer lost, any of them may be the last good one
        return False
    was_never_current = observed_at > head.observed_at
    has_expired = keep_days is not None and observed_at < now() - timedelta(days=keep_days)
    return was_never_current or has_expired


def _observed_at(folder: PurePosixPath) -> datetime | None:
    """Return the time in a snapshot's name, or None if the folder is not one of ours."""
    match = _SNAPSHOT_FOLDER.fullmatch(folder.name)
    try:
        return datetime.fromisoformat(match["observed_at"]) if match else None
    except ValueError:
        return None
