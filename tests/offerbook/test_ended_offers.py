"""`search` and `gpus` label what cannot be had, and keep its rows."""

import csv
import json

import pytest

from catalog.times import parse_time
from tests.support.cli import run, run_json
from tests.support.offers import offer, stock

BEFORE = ("--as-of", "2025-06-01")


def listing(name, price, verification, end):
    data = {"verification": verification, "end_date": parse_time(end).timestamp()}
    return offer("vast", "1x-V100", price, "V100", offer_id=name, provider_data=json.dumps(data))


@pytest.fixture(autouse=True)
def _prices():
    offers = [
        offer("azure", "Standard_NC6s_v3", 0.1, "V100", region="northeurope"),
        listing("gone", 0.2, "verified", "2025-08-01"),
        listing("risky", 0.3, "deverified", "2199-01-01"),
        offer("gcp", "n1-standard-8", 2.0, "V100"),
        offer("aws", "g3s.xlarge", 0.75, "M60"),
    ]
    stock(offers, observed_at="2025-05-01")


def labels(*arguments):
    rows = run(*arguments).stdout.splitlines()[1:]
    words = ("retired", "ended", "unverified")
    return [next((word for word in words if f"({word})" in row), None) for row in rows]


def test_a_search_labels_its_rows_as_of_its_day():
    assert labels("search", "V100") == ["retired", "ended", "unverified", None]
    assert labels("search", "V100", *BEFORE) == [None, None, "unverified", None]


def test_json_and_csv_end_with_the_same_facts():
    assert [list(row.values())[-3:] for row in run_json("search", "V100")] == [
        ["2025-09-30T00:00:00Z", True, False],
        ["2025-08-01T00:00:00Z", True, False],
        ["2199-01-01T00:00:00Z", False, True],
        [None, False, False],
    ]
    assert not any(row["ended"] for row in run_json("search", *BEFORE))
    heading = next(csv.reader(run("gpus", "V100", "--format", "csv").stdout.splitlines()))
    assert heading[-3:] == ["ends_at", "ended", "unverified"]


@pytest.mark.parametrize("output_format", ["csv", "json"])
def test_a_saved_search_still_imports_without_a_warning(tmp_path, output_format):
    saved = tmp_path / f"saved.{output_format}"
    saved.write_text(run("search", "V100", "--format", output_format).stdout)
    assert "not read" not in run("import", saved, "--force").stderr
    assert labels("search", "V100") == ["retired", "ended", "unverified", None]


def test_a_machine_is_shown_by_a_listing_that_has_not_ended():
    assert labels("gpus", "V100") == ["retired", "unverified", None]
    assert [row["price"] for row in run_json("gpus", "V100")] == [0.1, 0.3, 2.0]
    assert [row["price"] for row in run_json("gpus", "V100", *BEFORE)] == [0.1, 0.2, 2.0]


def test_an_accelerators_lowest_price_is_one_that_exists():
    m60, v100 = run_json("gpus")
    assert (v100["price_per_device"], v100["unverified"], v100["ended"]) == (0.3, True, False)
    assert v100["clouds"] == ["gcp", "vast"]
    assert (m60["price_per_device"], m60["ended"], m60["clouds"]) == (None, True, ["aws"])
    assert "(retired or ended)" in run("gpus").stdout.splitlines()[1]
    assert [row["price_per_device"] for row in run_json("gpus", *BEFORE)] == [0.75, 0.1]


def test_a_nearest_offer_that_has_ended_says_so():
    search = ("search", "V100", "--cloud", "azure", "--max-price", 0.01)
    assert "$0.1/h, but Standard_NC6s_v3 was retired on 2025-09-30" in run(*search).stderr
    assert run(*search, *BEFORE).stderr.endswith("$0.1/h\n")


def test_a_plan_names_the_nearest_offer_that_it_could_use():
    ended = [
        listing(f"gone{n}", 0.2, "verified", "2025-08-01")._replace(instance_type=f"{n}-V100")
        for n in range(4)
    ]
    live = listing("live", 0.3, "verified", "2199-01-01")._replace(instance_type="0-V100")
    stock([*ended, live])
    said = run("plan", "--gpus", "V100", "--max-hourly-cost", "0.05", status=1).stderr
    assert "The nearest request that works has `max_hourly_cost: 0.3`" in said


def test_a_plan_says_so_if_its_nearest_offer_has_ended():
    stock([listing("gone", 0.2, "verified", "2025-08-01")._replace(accelerator="L4")], force=True)
    said = run("plan", "--gpus", "L4", "--max-hourly-cost", "0.05", status=1).stderr
    assert "at $0.2/h, but the listing ended on 2025-08-01" in said
