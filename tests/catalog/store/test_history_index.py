"""With the index or without it, a price's history is what the snapshots hold."""

import os
import random
import shutil
import warnings
from datetime import UTC, datetime, timedelta

import pytest

from catalog import Catalog, OfferbookWarning
from catalog.query import price_points, scans
from catalog.store import history_index, history_indexer
from catalog.store.layout import RECORD_FILE, Store
from tests.support.offers import offer, stock

DAYS = 9
FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
MACHINES = [("H100-SXM", 8), ("H100-SXM", 1), ("H100-PCIe", 1), ("T4", 1), (None, 1)]
FROM_THE_INDEX = [
    ("H100", {}),
    ("h100", {"market": "any"}),
    ("H100:8", {"market": "spot"}),
    ("H100-PCIe", {}),
    ("H100", {"count": "2+"}),
    ("H100", {"min_total_accelerator_memory": 100}),
]
FROM_THE_FILES = [
    ("H100", {"region": "west"}),
    ("H100", {"max_price": 2}),
    ("H100", {"burstable": False}),
    ("16GB+", {}),
    ("type*", {"market": "any"}),
]


def refresh(home, day, **options):
    """Prices are few, so that many tie, and some are unknown."""
    dice = random.Random(day)
    offers = [
        offer("acme", f"type{n}", price and price * count, gpu, count, region=region, market=market)
        for n, (gpu, count) in enumerate(MACHINES)
        for region in ("east", "west")
        for market in ("on_demand", "spot")
        for price in [dice.choice([1, 2, 3, None])]
    ]
    stock(offers, home, observed_at=FIRST_DAY + timedelta(days=day), **options)


@pytest.fixture(scope="module")
def indexed_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("indexed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history_indexer, "SNAPSHOTS_PER_PART", 4)
        for day in (*range(1, DAYS), 0):  # the last is added to the past
            refresh(home, day, regions=["east"] if day % 3 == 2 else None)
    return home


@pytest.fixture
def store(indexed_home, home):
    shutil.copytree(indexed_home / "catalog", home / "catalog")  # which keeps the files' times
    return Store.at(home)


@pytest.fixture
def files_read(monkeypatch):
    """The ids of the snapshots whose offers a history has read."""
    read = []

    def noting(snapshots, **options):
        read.extend(snapshot.id for snapshot in snapshots)
        return scans.stored_scan(snapshots, **options)

    monkeypatch.setattr(price_points, "stored_scan", noting)
    return read


def history(name="H100", as_of=None, **filters):
    return Catalog(as_of=as_of).price_history(name, cloud="acme", **filters)


def without_the_index(store, *arguments, **filters):
    folder = store.root / "history"
    aside = folder.rename(store.root / "aside")
    try:
        return history(*arguments, **filters)
    finally:
        aside.rename(folder)


def index_files(store):
    return sorted(history_index.index_dir(store, "acme").iterdir())


@pytest.mark.parametrize(("name", "filters"), FROM_THE_INDEX + FROM_THE_FILES)
def test_the_index_changes_no_answer(store, files_read, monkeypatch, name, filters):
    points = history(name, **filters)
    assert not files_read or (name, filters) in FROM_THE_FILES
    monkeypatch.setattr(scans, "SNAPSHOTS_AT_ONCE", 4)
    assert points and points == without_the_index(store, name, **filters)


def test_each_point_is_what_a_search_of_that_day_finds(store):
    points = {point.snapshot: point.offer for point in history()}
    assert len(points) > DAYS / 2
    for snapshot in store.history("acme"):
        then = Catalog(as_of=snapshot.observed_at)
        cheapest = then.search("H100", cloud="acme", sort="price_per_device")[0]
        is_carried_over = cheapest.observed_at < snapshot.observed_at
        assert points.get(snapshot.id, cheapest if is_carried_over else None) == cheapest


def test_as_of_ends_the_history(store):
    points = history(as_of="2026-01-04")
    assert points and points == [one for one in history() if one.snapshot < "20260105"]


@pytest.mark.parametrize("loss", ["folder", "record", "offers"])
def test_a_lost_snapshot_is_not_answered_from_the_index(store, loss):
    lost = store.find("acme", history()[1].snapshot)
    if loss == "folder":
        shutil.rmtree(lost.path.parent)
    elif loss == "record":
        lost.path.with_name(RECORD_FILE).write_text("{")
    else:
        lost.path.write_bytes(lost.path.read_bytes()[::-1])
    for _ in range(2):  # before the next publish, and after it
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", OfferbookWarning)
            points = history()
            assert len(caught) == (loss == "offers")
            assert points == without_the_index(store)
            assert lost.id not in [point.snapshot for point in points]
            refresh(None, DAYS)


@pytest.mark.parametrize("ending", [".json", ".parquet"])
def test_a_damaged_index_is_passed_over_and_then_mended(store, files_read, ending):
    whole = history()
    for path in index_files(store):
        if path.suffix == ending:
            path.write_bytes(path.read_bytes().replace(b"2026", b"2025") + b" ")
    assert history() == whole
    refresh(None, DAYS)
    files_read.clear()
    assert history()[:-1] == whole and not files_read
    assert len(index_files(store)) == 2


def test_a_part_that_is_replaced_during_a_query_is_done_without(store, monkeypatch):
    whole, read_parts = history(), history_index._read_parts

    def then_replaced(folder):
        parts = read_parts(folder)
        shutil.rmtree(folder)
        return parts

    monkeypatch.setattr(history_index, "_read_parts", then_replaced)
    assert history() == whole


def test_snapshots_from_a_writer_with_no_index_are_read_and_then_caught_up(
    store, files_read, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(history_indexer, "CATCH_UP_SECONDS", -1)
        refresh(None, DAYS)
    points = history()
    assert files_read == [store.current("acme").id]
    assert points == without_the_index(store)
    refresh(None, DAYS + 1)
    files_read.clear()
    assert history()[:-1] == points and not files_read


def test_a_copied_home_still_uses_the_index_and_a_query_writes_nothing(store, files_read):
    whole = history()
    for path in store.root.rglob("*"):
        os.utime(path, (0, 0))
    assert history() == whole and not files_read
    assert {path.stat().st_mtime for path in store.root.rglob("*")} == {0}


def test_the_index_shrinks_with_keep_days(store, home):
    (home / "config.yaml").write_text("history: {keep_days: 0}")
    refresh(None, DAYS)
    assert (len(history()), index_files(store)) == (1, [])


def test_an_index_that_cannot_be_written_stops_no_publish(store):
    shutil.rmtree(store.root / "history")
    (store.root / "history").write_text("in the way")
    refresh(None, DAYS)
    assert history()[-1].snapshot == store.current("acme").id


@pytest.mark.parametrize(("name", "filters"), [("H100", {"region": "west"}), ("type0", {})])
def test_a_file_that_rotted_unnoticed_is_checked_before_it_is_read(store, name, filters):
    rotten = store.find("acme", history(name, **filters)[1].snapshot)
    before = rotten.path.stat()
    rotten.path.write_bytes(rotten.path.read_bytes()[::-1])
    os.utime(rotten.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.warns(OfferbookWarning, match="damaged") as caught:
        points = history(name, **filters)
    assert len(caught) == 1
    assert points and rotten.id not in [point.snapshot for point in points]


def test_an_unlisted_accelerator_in_two_spellings_has_one_point_a_snapshot(home):
    for day in range(DAYS):
        offers = [offer("acme", "a", 1, "Zeta9"), offer("acme", "b", 2, "ZETA9")]
        stock(offers, observed_at=FIRST_DAY + timedelta(days=day))
    assert [point.offer.price for point in history("zeta9")] == [1] * DAYS


def test_parts_with_the_same_rows_stay_apart(home, monkeypatch):
    monkeypatch.setattr(history_indexer, "FEWEST_SNAPSHOTS", 1)
    monkeypatch.setattr(history_indexer, "SNAPSHOTS_PER_PART", 2)
    offers = [
        offer("acme", "gpu", 1, "H100", region="west"),
        offer("acme", "cpu", 1, region="east"),
    ]
    for day in range(5):  # only the first refreshes the H100
        regions = ["east"] if day else None
        stock(offers, observed_at=FIRST_DAY + timedelta(days=day), regions=regions)
    store = Store.at(home)
    assert history() == without_the_index(store)
    parts = history_index.CloudHistory(store, "acme").parts
    assert sorted(len(part.entries) for part in parts) == [1, 2, 2]


@pytest.mark.parametrize("name", ["{id}", "snapshot={id} copy"])
def test_a_copy_of_a_snapshots_folder_changes_no_answer(store, name):
    first = store.history("acme")[1]
    shutil.copytree(first.path.parent, store.cloud_dir("acme") / name.format(id=first.id))
    assert history() == without_the_index(store)
    assert Catalog().snapshot_history("acme") == store.history("acme")
