"""Importing price lists into the store."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from catalog.errors import InputError, OfferbookError
from catalog.files import read_bytes
from catalog.gc_pause import collector_paused
from catalog.interchange.price_list import PriceList, parse_price_list, read_price_list
from catalog.paths import Home
from catalog.schema import IMPORT_SOURCE, Offer, cloud_name
from catalog.store.layout import STARTER, Snapshot, Store
from catalog.store.parquet import read_columns
from catalog.store.publish import Published, publish
from catalog.times import parse_time

logger = logging.getLogger("offerbook.catalog.import")

MAX_FILE_BYTES = 256 << 20
PUBLIC_CATALOG_SOURCE = "skypilot-catalog"
FAR_APART = 0.2
_MAX_EXAMPLES = 6
_COMPARED = ("instance_type", "region", "accelerator", "accelerator_count", "market", "price")
_FILE_NAMES = ("vms.csv", "vms.csv.gz")


@dataclass
class Imported:
    """What became of one cloud: `published`, or else `error`."""

    cloud: str
    published: Published | None = None
    error: OfferbookError | None = None
    notes: list[str] = field(default_factory=list)


class _Machine(NamedTuple):
    """A machine in a region, as two sources would both name it."""

    instance_type: str
    region: str
    accelerator: str
    accelerator_count: float


def is_first_hand(snapshot: Snapshot) -> bool:
    """Return whether the prices came from the provider itself."""
    return snapshot.source not in (IMPORT_SOURCE, PUBLIC_CATALOG_SOURCE)


@collector_paused()
def import_prices(
    path: str | Path,
    *,
    cloud: str | None = None,
    observed_at: datetime | str | None = None,
    home: Home = None,
    force: bool = False,
) -> list[Imported]:
    """Import a catalog folder or one file. One cloud's failure does not stop the others.

    Without `observed_at`, a price that has no date of its own is stored as undated.
    """
    moment = parse_time(observed_at) if observed_at else None
    results = []
    for owner, file in _files(Path(path), cloud and cloud_name(cloud)):
        try:
            owner = owner and cloud_name(owner)
            data = read_bytes(file, MAX_FILE_BYTES)
            logger.info("read %d bytes from %s", len(data), file)
            price_list = read_price_list(data, str(file), owner, MAX_FILE_BYTES)
        except OfferbookError as error:
            logger.debug("%s was not imported", file, exc_info=True)
            results.append(Imported(owner or file.name, error=error))
            continue
        for result in _publish_each(price_list, IMPORT_SOURCE, moment, home, force):
            if result.published and result.published.snapshot.is_undated:
                result.notes.append(
                    "these prices are undated, so they count as stale. If you know when they "
                    "were seen, import them again with --observed-at DATE"
                )
            results.append(result)
    return results


@collector_paused()
def import_text(
    text: str,
    name: str,
    cloud: str | None,
    source: str,
    observed_at: datetime | None,
    home: Home = None,
    force: bool = False,
) -> list[Imported]:
    """Import a price list that is already text. `name` is for errors."""
    return _publish_each(parse_price_list(text, name, cloud), source, observed_at, home, force)


def _publish_each(
    price_list: PriceList, source: str, observed_at: datetime | None, home: Home, force: bool
) -> list[Imported]:
    results = []
    for owner, offers in price_list.offers.items():
        result = Imported(owner, notes=list(price_list.notes))
        try:
            result.published = publish(
                owner,
                offers,
                source=source,
                observed_at=observed_at,
                home=home,
                force=force,
                undated=observed_at is None,
            )
            result.notes += [*result.published.notes(), *_disagreements(owner, offers, home)]
        except OfferbookError as error:
            logger.debug("%s: the import was not published", owner, exc_info=True)
            result.error = error
        results.append(result)
    return results


def _files(path: Path, cloud: str | None) -> list[tuple[str | None, Path]]:
    """Return the files to import, each with its cloud unless the file itself must say."""
    if not path.is_dir():
        if cloud is None and path.name.lower() in _FILE_NAMES:
            cloud = path.absolute().parent.name
        return [(cloud, path)]
    found: list[tuple[str | None, Path]] = []
    try:
        if own := _price_file(path):
            return [(cloud or path.resolve().name, own)]
        for folder in sorted(path.iterdir()):
            is_wanted = cloud in (None, folder.name.lower()) and not folder.name.startswith(
                (".", "_")
            )
            if is_wanted and folder.is_dir() and (file := _price_file(folder)):
                found.append((folder.name, file))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if not found:
        raise InputError(
            f"{path} has no {cloud or '<cloud>'}/vms.csv. Give a SkyPilot catalog folder, such as "
            "~/.sky/catalogs/v8, or one file with --cloud."
        )
    return found


def _price_file(folder: Path) -> Path | None:
    files = sorted(file for file in folder.iterdir() if file.name.lower() in _FILE_NAMES)
    if len(files) > 1:
        raise InputError(f"{folder} has both {files[0].name} and {files[1].name}. Keep one.")
    return files[0] if files else None


def _disagreements(cloud: str, offers: list[Offer], home: Home) -> Iterator[str]:
    """Yield a warning if imported on-demand prices are far from the provider's own."""
    held = [*STARTER.history(cloud), *Store.at(home).history(cloud)]
    first_hand = filter(is_first_hand, reversed(held))
    own = next(filter(Snapshot.is_intact, first_hand), None)
    if own is None:
        return
    ours = _regional_prices(read_columns(own, _COMPARED))
    regions = {region for _, region, _, _ in ours}  # often far fewer than a catalog has
    comparable = (
        offer for offer in offers if offer.market == "on_demand" and (offer.region or "") in regions
    )
    theirs = _regional_prices(map(attrgetter(*_COMPARED), comparable))
    shared = ours.keys() & theirs.keys()
    far = sorted(_Machine(*key) for key in shared if abs(theirs[key] / ours[key] - 1) > FAR_APART)
    if not far:
        return
    # One example for each type, from the region where it is cheapest. The largest gaps come first.
    cheapest_last = sorted(far, key=lambda machine: -ours[machine])
    by_type = {machine.instance_type: machine for machine in cheapest_last}
    examples = sorted(by_type.values(), key=lambda machine: -abs(theirs[machine] - ours[machine]))
    shown = "; ".join(
        f"{machine.instance_type} in {machine.region} is {theirs[machine]:.4g}, "
        f"against {ours[machine]:.4g}"
        for machine in examples[:_MAX_EXAMPLES]
    )
    yield (
        f"{len(far):,} of {len(shared):,} on-demand prices differ by over {FAR_APART:.0%} from "
        f"the first-hand prices of {own.observed_at:%Y-%m-%d}: {shown}"
    )


def _regional_prices(rows: Iterable[tuple[Any, ...]]) -> dict[tuple[Any, ...], float]:
    """Return the lowest on-demand prices, from the _COMPARED columns, by a _Machine's fields."""
    prices: dict[tuple[Any, ...], float] = {}
    for instance_type, region, accelerator, count, market, price in rows:
        if market == "on_demand" and price:
            machine = instance_type, region or "", accelerator or "", count or 0
            if prices.setdefault(machine, price) > price:
                prices[machine] = price
    return prices
