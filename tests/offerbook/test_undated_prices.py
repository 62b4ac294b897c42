"""A price that came with no date is never shown as minutes old."""

import json
import re

import pytest

from fetchers.refreshing.clouds import refresh
from offerbook.health import check_clouds
from tests.support.cli import run, run_json
from tests.support.offers import offer, stock

MINUTES_OLD = re.compile(r"\b\d+m\b")


@pytest.fixture(autouse=True)
def _undated_list(tmp_path):
    path = tmp_path / "lab.csv"
    path.write_text("InstanceType,AcceleratorName,AcceleratorCount,Price\nbox,L4,1,1\n")
    run("import", path, "--cloud", "lab")


@pytest.mark.parametrize("command", [["search"], ["gpus"], ["gpus", "L4"]])
def test_a_listing_says_so_in_place_of_the_age_and_warns(command):
    result = run(*command)
    assert "  undated  " in result.stdout
    assert not MINUTES_OLD.search(result.stdout)
    assert result.stderr == (
        "Some prices are undated, and may be of any age (lab). "
        "Update them with: offerbook import FILE --cloud lab --observed-at DATE\n"
    )


def test_the_advice_ends_the_warning(tmp_path):
    today = run_json("search")[0]["observed_at"][:10]
    run("import", tmp_path / "lab.csv", "--cloud", "lab", "--observed-at", today)
    assert "undated" not in run("search").output


def test_old_and_undated_prices_each_get_their_own_warning():
    stock([offer("aws", "old", 1.0)], observed_at="2020-01-01")
    stock([offer("gcp", "unknown", 1.0)], undated=True)
    stock([offer("azure", "fresh", 1.0)])
    old, undated = run("search", "--format", "json").stderr.splitlines()
    assert re.search(r"7 days old \(aws \d+d\)\. Update them with: offerbook refresh aws$", old)
    assert "(gcp, lab). Update them with: offerbook refresh gcp; offerbook import" in undated


@pytest.mark.parametrize("command", [["history"], ["history", "L4"]])
def test_history_gives_the_date_as_that_of_the_import(command):
    assert "undated (imported 2" in run(*command).stdout


def test_a_list_of_snapshots_as_data_says_so_on_stderr():
    assert "time of import: lab 2" in run("history", "--format", "csv").stderr


def test_diff_gives_the_date_as_that_of_the_import():
    stock([offer("lab", "box", 0.5, "L4", region=None)], observed_at="2020-01-01")
    result = run("diff")
    assert "lab: 2020-01-01 against undated (imported 2" in result.stderr
    assert "1 more expensive" in result.stderr
    assert run_json("diff")[0]["change"] == "dearer"


def test_check_says_so_and_what_to_do():
    shown = run("check", "lab").stdout
    assert "  undated  " in shown
    assert not MINUTES_OLD.search(shown)
    assert "--observed-at DATE" in run_json("check", "lab")[0]["next_step"]


def test_check_sees_undated_rows_that_a_refresh_of_one_region_kept():
    stock([offer("cudo", "m", 1.0, region=region) for region in ("a", "b")], undated=True)
    stock([offer("cudo", "m", 1.0, region="a")], regions=["a"])
    [health] = check_clouds(["cudo"])
    assert (health.source, health.undated) == ("test", True)
    assert "offerbook refresh cudo" in health.next_step


def test_the_plan_page_says_so(tmp_path):
    run("plan", "--gpus", "L4", "--html", tmp_path / "plan.html")
    assert ">undated<small>" in (tmp_path / "plan.html").read_text()


def test_json_says_which_prices_are_undated():
    stock([offer("cudo", "m", 1.0)], undated=True)
    [row] = json.loads(run("search", "--cloud", "cudo", "--format", "json").stdout)
    [health] = json.loads(run("check", "cudo", "--format", "json").stdout)
    assert (row["source"], row["undated"], health["undated"]) == ("test", True, True)


def test_a_pull_from_a_mirror_gives_them_no_date(tmp_path):
    run("publish", tmp_path / "site")
    [outcome] = refresh(mirror=str(tmp_path / "site"), home=tmp_path / "team")
    assert outcome.detail == "1 undated offers from the mirror"
