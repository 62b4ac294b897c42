"""A price's history over a year, against the same over a week."""

import json
import shutil

import pytest

from benchmarks.long_history import write_history
from benchmarks.measuring import in_turns
from catalog import Catalog
from catalog.interchange.importer import import_prices
from catalog.store import history_indexer

CLOUDS = ["aws", "azure", "gcp", "lambda", "runpod", "vast"]
SNAPSHOTS = {"week": 7 * 4, "year": 365 * 4}


@pytest.fixture
def homes(reference_data, tmp_path, monkeypatch):
    # Each cloud's year is stored in one go here, where real refreshes would index it bit by bit.
    monkeypatch.setattr(history_indexer, "CATCH_UP_SECONDS", 600)
    source = reference_data / "skypilot-catalog"
    for cloud in CLOUDS:
        [imported] = import_prices(source, cloud=cloud, observed_at="2026-06-01", home=tmp_path)
        for name, count in SNAPSHOTS.items():
            write_history(imported.published.snapshot, tmp_path / name, count)
    yield tmp_path / "week", tmp_path / "year"
    shutil.rmtree(tmp_path / "year")  # it takes gigabytes


def test_history_of_a_year(benchmark, table, process, command, homes):
    week, year = homes

    def history(home, *flags):
        return lambda _: process(command, "history", "H100", *flags, home=home)

    points = json.loads(history(year, "--format=json")(None).answer["output"])
    for cloud in CLOUDS:
        line = [point for point in points if point["cloud"] == cloud]
        assert len(line) == SNAPSHOTS["year"]
        assert len({point["price"] for point in line}) > 1
        for point in line[::487]:
            then = Catalog(year, as_of=point["observed_at"])
            [cheapest] = then.search("H100", cloud=cloud, sort="price_per_device", limit=1)
            assert cheapest.as_dict().items() <= point.items()
    ours, short = in_turns(benchmark, range(21), history(year), (history(week), 1))
    work = f"`offerbook history H100`, a year of {len(CLOUDS) * SNAPSHOTS['year']:,} snapshots"
    table.within(work, ours, "one week", short, at_most=3)
