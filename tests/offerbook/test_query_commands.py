import csv

import pytest

from catalog.schema import COLUMNS
from offerbook.cli import COMMANDS
from offerbook.output import money
from tests.support.cli import run, run_json
from tests.support.offers import offer, stock

pytestmark = pytest.mark.usefixtures("sample")


def test_json_and_csv_rows_have_every_column():
    rows = run_json("search", "H100:8", "--cloud", "aws,gcp", "--country", "US")
    assert [tuple(row) for row in rows] == [(*COLUMNS, "ends_at", "ended", "unverified")] * 2
    lines = run("search", "H100:8", "--country", "US", "--format", "csv").stdout.splitlines()
    assert [float(row["price"]) for row in csv.DictReader(lines)] == [55, 93]


@pytest.mark.parametrize("flags", [["--count", "1/6", "--count", "2"], ["--count", "1/6,2"]])
def test_several_counts_mean_any_of_them(flags):
    assert [row["accelerator_count"] for row in run_json("search", *flags)] == [1 / 6, 2]


def test_a_region_may_hold_a_comma():
    stock([offer("vast", "1x", 1.0, region="Oregon, US")])
    rows = run_json("search", "--region", "Oregon, US,northeurope", "--cloud", "vast, azure")
    assert {row["region"] for row in rows} == {"Oregon, US", "northeurope"}


def test_an_unknown_price_is_never_a_number():
    assert "unknown" in run("search", "H200").stdout
    assert run_json("search", "H200")[0]["price"] is None
    assert money(0.00004) == "0.000040"


def test_gpus_lists_names_and_then_machines():
    h100 = next(row for row in run_json("gpus") if row["accelerator"] == "H100")
    assert (h100["counts"], h100["price_per_device"], h100["cloud"]) == ([1, 8], 55 / 8, "aws")
    machines = [(row["price"], row["spot_price"]) for row in run_json("gpus", "h100")]
    assert machines == [(11, None), (55, 20), (93, None)]
    assert "1/6 1" in run("gpus").stdout
    assert "H100-MEGA:8" in run("gpus", "H100").stdout


def test_an_empty_result_keeps_stdout_clean():
    result = run("search", "H100", "--max-price", "1", "--format", "json")
    assert result.stdout == "[]\n"
    assert "max price 1" in result.stderr


def test_old_prices_show_their_age_and_the_cure():
    stock([offer("old", "x\x1b[2J", 1.0, "L4")], observed_at="2020-01-01")
    result = run("search", "L4")
    assert "offerbook refresh old" in result.stderr
    assert "x?[2J" in result.stdout


def test_sql():
    query = "select cloud, min(price) p, 1.5 p, 'nan'::double n from offers group by 1 order by 1"
    assert run_json("sql", query)[0] == {"cloud": "aws", "p": 0.08, "p_1": 1.5, "n": None}
    assert "describe offers" in run("sql", "select nope from offers", status=2).stderr


def test_typos_exit_with_status_2_and_a_suggestion():
    assert "H100" in run("search", "H1OO", status=2).stderr
    assert "Did you mean search" in run("serach", status=2).stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    assert f"offerbook {command}" in run(command, "--help").stdout


def test_an_empty_csv_listing_keeps_its_header():
    assert run("gpus", "--region", "nowhere", "--format", "csv").stdout.startswith("accelerator,")


@pytest.mark.parametrize("command", [["search"], ["plan", "--hours", "1"]])
def test_an_old_list_of_the_users_own_is_cured_by_importing(tmp_path, command):
    (tmp_path / "lab.csv").write_text("InstanceType,Price\nbox,1\n")
    run("import", tmp_path / "lab.csv", "--cloud", "lab", "--observed-at", "2020-01-01")
    assert "offerbook import FILE --cloud lab" in run(*command, "--cloud", "lab").stderr


@pytest.mark.parametrize(("name", "status"), [([], 0), (["H100"], 0), (["p5.48xlarge"], 2)])
def test_a_history_from_before_any_snapshot_says_so(name, status):
    said = run("history", *name, "--as-of", "2001-01-01", status=status).stderr
    assert "No snapshot is as old as --as-of" in said
    assert "--market" not in said
