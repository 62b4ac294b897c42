"""A static mirror: the store's layout, plus an index of cloud names, since HTTP cannot list."""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from catalog.config import load_config
from catalog.errors import InputError, NewerFormatError, StoreError, did_you_mean, warn
from catalog.paths import Home
from catalog.schema import cloud_name
from catalog.store.layout import FORMAT_VERSION, RECORD_FILE, Snapshot, Store
from catalog.store.writer import writing
from catalog.times import now
from cloud_apis.errors import BadReplyError, CloudError
from fetchers.base import SHAPE_ERRORS
from fetchers.refreshing.mirror_expiry import GRACE, remove_unwanted
from fetchers.refreshing.mirror_files import holds_offers, holds_rates
from fetchers.refreshing.mirror_sites import open_site

PUSH_COLUMNS = ("cloud", "status")
_INDEX = "index.json"


class _Kind(NamedTuple):
    """Offers or rates."""

    layout: Store  # gives each file's name relative to the mirror's root
    is_readable: Callable[[bytes], bool]
    rows: str  # these two are for messages
    prefix: str


_OFFERS = _Kind(Store(Path()), holds_offers, "prices", "")
_RATES = _Kind(Store(Path()).rates, holds_rates, "rates", "rates ")


def push_rows(changed: Mapping[str, bool]) -> list[dict[str, str]]:
    """The objects that `offerbook publish --format json` prints for what `Mirror.push` returned."""
    return [
        {"cloud": cloud, "status": "published" if was_sent else "unchanged"}
        for cloud, was_sent in changed.items()
    ]


def _record_name(snapshot: Snapshot) -> str:
    return snapshot.path.with_name(RECORD_FILE).as_posix()


def _record(snapshot: Snapshot) -> bytes:
    return json.dumps(snapshot.record(), indent=2).encode()


class Mirror:
    """Pushes snapshots to a folder or bucket, and pulls them from there or from a web server."""

    def __init__(self, address: str) -> None:
        self.site = open_site(address)
        self._index: dict[str, Any] | None = None  # as last read

    def clouds(self) -> list[str] | None:
        """The clouds in the mirror's index, or None if nothing has been published there."""
        data = self.site.read(_INDEX)
        if data is None:
            return None
        try:
            index = json.loads(data)
            if index["format_version"] > FORMAT_VERSION:
                raise NewerFormatError("The mirror", index["format_version"], FORMAT_VERSION)
            self._index = index
            return sorted({cloud_name(name) for name in index["clouds"]})
        except SHAPE_ERRORS:
            raise BadReplyError(
                f"{_INDEX} there is not a mirror's index. Check the address."
            ) from None

    def _clouds_with_rates(self) -> set[str]:
        """By the index as last read. An older release's mirror has no such list."""
        listed = (self._index or {}).get("rates")
        return set(map(str, listed)) if isinstance(listed, list) else set()

    def pointed_at(self, cloud: str, kind: _Kind = _OFFERS) -> Snapshot | None:
        """The mirror's current snapshot of a cloud, if it has one."""
        data = self.site.read(kind.layout.pointer_path(cloud).as_posix())
        try:
            return kind.layout.from_record(cloud, json.loads(data), "The mirror") if data else None
        except SHAPE_ERRORS:
            raise BadReplyError(
                f"The mirror's {kind.prefix}pointer for {cloud} is damaged."
            ) from None

    def push(self, clouds: Collection[str] = (), home: Home = None) -> dict[str, bool]:
        """Copy current offers and rates there. Returns, for each cloud, whether either changed.

        It also removes these clouds' snapshots there that are past the home's `history.keep_days`,
        and what a killed publish left.
        """
        store = Store.at(home)
        wanted = [cloud_name(cloud) for cloud in clouds] or store.clouds()
        snapshots = {cloud: store.current(cloud) for cloud in wanted}
        if not snapshots or None in snapshots.values():
            lacking = [cloud for cloud, snapshot in snapshots.items() if snapshot is None]
            hint = did_you_mean(lacking[0], store.clouds(), 1) if lacking else ""
            raise InputError(
                f"You hold no prices for {', '.join(lacking) or 'any cloud'} to publish.{hint} "
                "Run `offerbook refresh` first."
            )
        rates = {cloud: held for cloud in wanted if (held := store.rates.current(cloud))}
        self.clouds()  # refuses a folder whose index is not ours, before anything is written
        # First, since a snapshot that was never current looks like history once a later one is.
        obstacle = self._tidy(wanted, home)
        changed = {cloud: self._push(held, _OFFERS) for cloud, held in snapshots.items() if held}
        for cloud, held in rates.items():
            # An older release's `publish` drops the index's list, which hides rates.
            changed[cloud] |= self._push(held, _RATES) or cloud not in self._clouds_with_rates()
        index = {
            "format_version": FORMAT_VERSION,
            "clouds": sorted({*(self.clouds() or ()), *wanted}),
            "rates": sorted({*self._clouds_with_rates(), *rates}),
        }
        self.site.write(_INDEX, json.dumps(index, indent=2).encode())
        self._index = index
        if obstacle:
            warn(f"The prices are published, but the mirror's old files stay: {obstacle}")
        return changed

    def _tidy(self, clouds: Collection[str], home: Home) -> Exception | None:
        """Remove the files that are no longer wanted, and return what prevented it, if anything."""
        obstacle = None
        try:
            keep_days = load_config(home).history.keep_days
        except InputError as error:  # the prices must still go out
            keep_days, obstacle = None, error
        try:
            self.site.clear_partial_writes(before=now() - GRACE)
            for cloud in clouds:
                for kind in (_OFFERS, _RATES):
                    read_pointer = partial(self.pointed_at, cloud, kind)
                    with suppress(BadReplyError):  # a damaged pointer might name any snapshot
                        remove_unwanted(self.site, kind.layout, cloud, keep_days, read_pointer)
        except (CloudError, StoreError, OSError) as error:
            return error
        return obstacle

    def _push(self, snapshot: Snapshot, kind: _Kind) -> bool:
        try:
            theirs = self.pointed_at(snapshot.cloud, kind)
        except BadReplyError:
            theirs = None
        is_ours_or_newer = theirs and (
            theirs.id == snapshot.id or theirs.observed_at > snapshot.observed_at
        )
        if theirs and is_ours_or_newer and self._download(theirs) is not None:
            return False
        sent = kind.layout.from_record(snapshot.cloud, snapshot.record(), "")
        data = snapshot.path.read_bytes()
        self._upload(sent, data)
        if theirs and (outgoing := self.site.read(_record_name(theirs))):
            self.site.write(_record_name(theirs), outgoing)  # starts its hour of grace
        if self._download(sent) is None:  # we stalled for so long that another publish cleared it
            self._upload(sent, data)
        self.site.write(kind.layout.pointer_path(snapshot.cloud).as_posix(), _record(sent))
        return True

    def _upload(self, snapshot: Snapshot, data: bytes) -> None:
        self.site.write(snapshot.path.as_posix(), data)
        self.site.write(_record_name(snapshot), _record(snapshot))

    def _download(self, snapshot: Snapshot) -> bytes | None:
        """The snapshot's file, if it is there and has its checksum."""
        data = self.site.read(snapshot.path.as_posix())
        return data if data and hashlib.sha256(data).hexdigest() == snapshot.sha256 else None

    def pull(self, cloud: str, home: Home = None) -> tuple[Snapshot, bool] | None:
        """Store the cloud's offers and say if they are now current. None if already held."""
        return self._pull(cloud, home, Store.at(home), _OFFERS)

    def pull_rates(self, cloud: str, home: Home = None) -> tuple[Snapshot, bool] | None:
        """The same for its rates. It is None too if the mirror has none."""
        if self._index is None:
            self.clouds()
        if cloud not in self._clouds_with_rates():
            return None
        return self._pull(cloud, home, Store.at(home).rates, _RATES)

    def _pull(
        self, cloud: str, home: Home, store: Store, kind: _Kind
    ) -> tuple[Snapshot, bool] | None:
        theirs = self.pointed_at(cloud, kind)
        if theirs is None:
            raise BadReplyError(f"The mirror has no {kind.rows} for {cloud}.")
        if (held := store.find(cloud, theirs.id)) and held.is_intact():
            return None
        if theirs.observed_at > now() + timedelta(hours=1):
            raise BadReplyError(
                f"The mirror's {cloud} {kind.rows} are from the future. Check clocks."
            )
        data = self._download(theirs)
        if data is None or not kind.is_readable(data):
            raise BadReplyError(
                f"The mirror's {cloud} {kind.prefix}snapshot is missing, unreadable or fails its "
                f"checksum. The old {kind.rows} stay. Run `offerbook publish` again where the "
                "mirror is made."
            )
        keep_days = load_config(home).history.keep_days
        with writing(store, cloud) as writer:
            added = writer.add(
                lambda path: path.write_bytes(data),
                source=theirs.source,
                observed_at=theirs.observed_at,
                rows=theirs.rows,
                coverage=theirs.coverage,
                snapshot_id=theirs.id,
            )
            if keep_days is not None:
                writer.expire(timedelta(days=keep_days))
        return added
