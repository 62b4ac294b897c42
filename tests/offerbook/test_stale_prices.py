from datetime import timedelta

import pytest

from catalog.times import now
from tests.support.cli import run
from tests.support.offers import offer, stock

CLOUDS = ("aws", "azure", "do", "gcp", "lambda", "oci", "runpod", "vast")


def test_of_many_stale_clouds_the_users_own_are_named_first(monkeypatch, home):
    old = now() - timedelta(days=30, hours=1)
    stock([offer(cloud, "box", 1.0, "T4", observed_at=old) for cloud in CLOUDS])
    monkeypatch.setenv("VAST_API_KEY", "key")
    (home / "config.yaml").write_text("clouds: {oci: {enabled: true}, runpod: {enabled: false}}")
    assert run("search", "T4").stderr.splitlines()[0] == (
        "Some prices are over 7 days old (oci 30d, vast 30d, aws 30d, azure 30d, and 4 more). "
        "Update them with: offerbook refresh"
    )
    (home / "config.yaml").write_text("clouds: [")
    assert "(vast 30d, aws 30d" in run("search", "T4").stderr


def test_a_list_that_no_refresh_renews_asks_for_the_users_rates():
    run("refresh", "paperspace")
    for command in (("search", "A100"), ("plan", "--gpus", "A100"), ("check", "paperspace")):
        said = run(*command).output
        assert "`prices.rates`" in said and "offerbook refresh" not in said, command


@pytest.mark.parametrize("command", ["search", "report"])
def test_the_advice_for_an_old_list_of_ones_own_keeps_it_dated(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab.csv").write_text(
        "InstanceType,AcceleratorName,AcceleratorCount,Price\nb,L4,1,1"
    )
    run("import", "lab.csv", "--cloud", "lab", "--observed-at", "2020-01-01")
    assert "import FILE --cloud lab --observed-at DATE" in run(command, "--cloud", "lab").stderr
