"""Checking a task's buckets before anything is paid for, making named ones, and deleting them."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from catalog.errors import OfferbookError
from cloud_apis.errors import CloudError
from optimizer.job.buckets import Bucket
from provisioning import clock
from provisioning.errors import PrecheckError
from provisioning.remote.task_files import BucketMount
from provisioning.remote.upload import files_by_key
from provisioning.remote.work import Work
from provisioning.state.session import Session
from provisioning.storage.access import Access, access_to
from provisioning.storage.made import MadeBucket, MadeBuckets

if TYPE_CHECKING:
    from provisioning.storage.client import BucketClient


def _client(access: Access) -> "BucketClient":
    from provisioning.storage.client import BucketClient  # Arrow is slow to load

    return BucketClient(access)


def open_buckets(session: Session, works_by_cluster: dict[str, Work]) -> None:
    """Make the named buckets that are missing, and try every key.

    Raises:
        PrecheckError: a bucket is missing or closed. Nothing else has been created.
    """
    named: dict[Access, list[tuple[str, BucketMount]]] = {}
    others: dict[Access, None] = {}
    for cluster_name, work in works_by_cluster.items():
        for mount in work.files.buckets:
            if mount.entry.is_named:
                named.setdefault(mount.access, []).append((cluster_name, mount))
        others |= dict.fromkeys(work.files.accesses())
    if not others:
        return
    _refuse_results_that_would_go(session, list(works_by_cluster.values()))
    try:
        for access, uses in named.items():
            _open_named(session, access, uses)
        _note_users(session, works_by_cluster)
        for access in others:
            # What a node's own identity allows cannot be tried from here.
            can_be_tried = access.keys or (access.is_public and access.store != "azure")
            if can_be_tried and access not in named and not _client(access).exists():
                raise PrecheckError(f"There is no bucket {access.bucket.root}. Check its name.")
    except CloudError as error:
        raise PrecheckError(f"{error} Check the keys and their rights.") from None


def _refuse_results_that_would_go(session: Session, works: Sequence[Work]) -> None:
    """A bucket that is deleted with the job may take results only for a later task to read."""
    named = [mount for work in works for mount in work.files.buckets if mount.entry.is_named]
    passing = {mount.access.bucket.root for mount in named}
    passing |= {one.bucket for one in MadeBuckets(session.home).records() if not one.persistent}
    passing -= {mount.access.bucket.root for mount in named if mount.entry.persistent}
    read_later: set[Bucket] = set()
    for work in reversed(works):
        for entry, access in work.files.results:
            if access and access.bucket.root in passing - read_later:
                raise PrecheckError(
                    f"`results` sends {entry.source} to {access.bucket.root}, which has "
                    "`persistent: false` and is deleted with the job. Send it elsewhere."
                )
        if work.task.after:
            read_later |= {mount.access.bucket.root for mount in work.files.buckets}


def _note_users(session: Session, works_by_cluster: dict[str, Work]) -> None:
    """A cluster that names a passing bucket by its URI must not have it deleted under it either."""
    made = MadeBuckets(session.home)
    if all(record.persistent for record in made.records()):
        return
    with made.changing() as records:
        for record in (record for record in records if not record.persistent):
            for name, work in works_by_cluster.items():
                is_user = any(_is_of(record, access) for access in work.files.accesses())
                if is_user and name not in record.used_by:
                    record.used_by.append(name)


def _open_named(session: Session, access: Access, uses: list[tuple[str, BucketMount]]) -> None:
    made, root = MadeBuckets(session.home), access.bucket.root
    region = next((mount.entry.region for _, mount in uses if mount.entry.region), access.region)
    # AWS's names are in lower case. Another store's, such as US-EAST-04A, must stay as typed.
    if region and access.store == "s3" and "amazonaws." in (access.endpoint or "amazonaws."):
        region = region.lower()
    client = _client(replace(access, region=region))
    persistent = any(mount.entry.persistent for _, mount in uses)
    is_new = not client.exists()
    with made.changing() as records:
        record = next((one for one in records if _is_of(one, access)), None)
        if record is None and is_new:
            record = MadeBucket(
                store=access.store,
                name=root.name,
                account=root.account,
                endpoint=access.endpoint,
                region=region,
                made_at=clock.now(),
                persistent=persistent,
            )
            records.append(record)
        if record:
            record.persistent |= persistent  # once any task wants it kept, it is
            users = [] if record.persistent else [*record.used_by, *(name for name, _ in uses)]
            record.used_by = list(dict.fromkeys(users))
    if is_new:
        session.say(f"Making the bucket {root}")
        try:
            client.make()
        except CloudError:
            # If the name is someone else's, their bucket must never count as ours.
            with made.changing() as records:
                records[:] = [one for one in records if not _is_of(one, access)]
            raise


def _is_of(record: MadeBucket, access: Access) -> bool:
    return record.bucket == access.bucket.root and record.endpoint == access.endpoint


def missing_buckets(work: Work) -> list[Bucket]:
    """The named buckets that `open_buckets` would make. Raises CloudError."""
    named = dict.fromkeys(mount.access for mount in work.files.buckets if mount.entry.is_named)
    return [access.bucket.root for access in named if not _client(access).exists()]


def fill_buckets(session: Session, work: Work) -> None:
    """Send each named bucket its local `source`. Raises PrecheckError."""
    for mount in work.files.buckets:
        if mount.entry.local:
            session.say(f"Sending local files to {mount.access.bucket}")
            try:
                _client(mount.access).upload(files_by_key(mount.entry.local))
            except CloudError as error:
                raise PrecheckError(f"{error} Check the keys and their rights.") from None


def release_buckets(
    session: Session, cluster_names: Collection[str], accesses: Iterable[Access] = ()
) -> None:
    """Delete the buckets with `persistent: false` that only these clusters, now gone, used.

    A failure is only told: the bucket stays listed, and the clusters are no less gone.
    """
    made, known, unused = MadeBuckets(session.home), list(accesses), []
    try:
        if not any(set(record.used_by) & set(cluster_names) for record in made.records()):
            return
        with made.changing() as records:
            for record in records:
                users = [name for name in record.used_by if name not in cluster_names]
                if record.used_by and not users:
                    unused.append(record)
                record.used_by = users
    except OfferbookError as error:
        session.say(f"Warning: {error}")
    for record in unused:
        try:
            delete_made(session, record, next((one for one in known if _is_of(record, one)), None))
        except OfferbookError as error:
            session.say(
                f"Warning: {error} It is billed until you run: "
                f"offerbook buckets --delete {record.name}"
            )


def delete_made(session: Session, record: MadeBucket, access: Access | None = None) -> None:
    """Delete the bucket, and then its record. Keys of a task's may be in our environment now."""
    access = access or access_to(record.bucket, session.require_config(), os.environ)
    access = replace(access, bucket=record.bucket, endpoint=record.endpoint, region=record.region)
    client = _client(access)
    if client.exists():
        session.say(f"Deleting the bucket {record.bucket}")
        client.delete()
    with MadeBuckets(session.home).changing() as records:
        records[:] = [one for one in records if not _is_of(one, access)]
