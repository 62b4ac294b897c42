"""The explorer's filters, held to those of `search`, in real Chromium."""

from collections import Counter

import pytest
from playwright.sync_api import expect

import catalog
from offerbook.commands.query import search_command
from offerbook.commands.report import report_command
from offerbook.report.explorer import write_explorer
from tests.support.cli import run_json
from tests.support.explorer import (
    MACHINE,
    MEMORY,
    VCPUS,
    choose,
    column,
    identity,
    saved_rows,
    sort_by,
)
from tests.support.offers import SAMPLE, offer, stock

MORE = [
    offer("aws", "m7i.8xlarge", 1.6, vcpus=32, memory_gib=128, region="eu-central-1"),
    offer("aws", "c7i.8xlarge", 1.4, vcpus=32, memory_gib=64, network_gbps=12.5),
    offer("aws", "t3.large", 0.1, vcpus=2, memory_gib=8, burstable=True),
    offer("aws", "r7g.16xlarge", 3.4, vcpus=64, memory_gib=512, arch="arm64"),
    offer("lambda", "gpu_8x", 24.0, "H100", 8, fabric="infiniband", available=False),
    offer("lambda", "gpu_1x", 1.0, "A10", available=True),
    offer("runpod", "1x", 0.4, "L4", region=None, vcpus=None, memory_gib=None, arch=None),
]
OLD = offer("do", "old", 5.0, region="nyc1")
# The page's fields, and the same question for `search`.
QUESTIONS = [
    ({"cpus": "32"}, {"cpus": "32"}),
    ({"cpus": "32+", "memory": "128+"}, {"cpus": "32+", "memory": "128+"}),
    ({"memory": "15"}, {"memory": 15}),
    ({"memory": "8x"}, {"memory": "8x"}),
    ({"memory": " 0.5 TB+"}, {"memory": " 0.5 TB+"}),
    ({"gpu_memory": "24"}, {"min_accelerator_memory": 24}),  # not a sixth of an A10
    ({"gpu_memory": "81GB"}, {"min_accelerator_memory": "81GB"}),  # not 8 devices of 80
    ({"arch": "arm64"}, {"arch": "arm64"}),
    ({"arch": "x86_64"}, {"arch": "x86_64"}),
    ({"fabric": "any"}, {"fabric": "any"}),
    ({"fabric": "none"}, {"fabric": "none"}),
    ({"fabric": "infiniband"}, {"fabric": "infiniband"}),
    ({"in_stock": True}, {"available": True}),
    ({"fabric": "any", "in_stock": True}, {"fabric": "any", "available": True}),
    ({"total_gpu_memory": "32"}, {"min_total_accelerator_memory": 32}),
    ({"vendor": "NVIDIA"}, {"vendor": "NVIDIA"}),
    ({"capability": "8.6"}, {"min_compute_capability": 8.6}),
    ({"burstable": "yes"}, {"burstable": True}),
    ({"burstable": "no"}, {"burstable": False}),
    ({"network": "12.5"}, {"min_network_gbps": 12.5}),
    ({"not_cloud": "aws"}, {"exclude_cloud": "aws"}),
    ({"not_place": "eu"}, {"exclude_country": "EU"}),  # nor an offer that states no country
    ({"max_price": "1.4"}, {"max_price": 1.4}),
    ({"max_device_price": "2.7"}, {"max_price_per_device": 2.7}),
    ({"max_days": "7"}, {"max_age": "7d"}),
]


@pytest.fixture(autouse=True)
def offers():
    stock(SAMPLE + MORE)
    stock([OLD], observed_at="2026-01-01")


def fill_in(page, fields):
    page.click("#clear")
    for name, value in fields.items():
        field = page.locator(f"[name={name}]")
        if name == "in_stock":
            field.check()
        elif field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(value)
        else:
            field.fill(value)


def test_each_filter_gives_the_rows_of_search(explore):
    with explore() as page:
        for fields, filters in QUESTIONS:
            fill_in(page, fields)
            found = catalog.search(market="any", **filters)
            assert 0 < len(found) < len([*SAMPLE, *MORE, OLD]), filters
            expected = Counter(identity(row._asdict()) for row in found)
            assert Counter(map(identity, saved_rows(page))) == expected, fields


def test_the_command_takes_the_flags_of_search(explore):
    for flags in (
        ("--cpus", "32+", "--memory", "128+", "--arch", "x86_64", "--max-age", "7d"),
        ("--min-accelerator-memory", "24", "--fabric", "none", "--max-price", "3.5"),
        ("--fabric", "any", "--available", "--max-price-per-device", "7"),
    ):
        with explore(*flags) as page:
            choose(page)
            found = run_json("search", "--market", "any", *flags)
            assert Counter(map(identity, saved_rows(page))) == Counter(map(identity, found))


def test_the_command_lacks_none_of_the_filters_of_search():
    lacking = {flag.name for flag in search_command.params}
    lacking -= {flag.name for flag in report_command.params}
    assert lacking == {"sort", "limit", "fail_if_empty", "output_format"}


def test_the_function_takes_the_keywords_of_search(tmp_path):
    for _, filters in QUESTIONS:
        written = write_explorer(catalog.Catalog(), tmp_path / "prices.html", **filters)
        assert written.offers == catalog.search(market="any", **filters)


def test_a_large_cpu_machine_comes_first(explore):
    with explore("--cpus", "32+", "--memory", "128+") as page:
        assert column(page, MACHINE)[:2] == ["m7i.8xlarge", "r7g.16xlarge"]
        assert page.inner_text("#sizes") == ""
    with explore() as page:
        fill_in(page, {"cpus": "32+", "memory": "128+"})
        assert column(page, MACHINE)[:2] == ["m7i.8xlarge", "r7g.16xlarge"]
        assert "For sizes made to order (gcp), give --cpus" in page.inner_text("#sizes")


def test_cpu_only_drops_the_filters_on_devices_and_sorts_by_the_host(explore):
    with explore() as page:
        page.select_option("[name=count]", "8")
        page.fill("[name=gpu_memory]", "80")
        page.select_option("[name=accelerator]", label="CPU only")
        expect(page.locator("[name=count]")).to_be_disabled()
        sort_by(page, "vCPUs")
        assert column(page, VCPUS) == ["2", "2", "4", "8", "32", "32", "64"]
        sort_by(page, "GiB")
        sort_by(page, "GiB")
        assert column(page, MEMORY) == ["512", "128", "64", "32", "15", "8", "8"]


def test_an_amount_that_search_refuses_gets_a_message(explore):
    cases = [("cpus", "cpus", "4x"), ("cpus", "cpus", "8GB"), ("memory", "memory", "lots")]
    with explore() as page:
        for field, keyword, text in [*cases, ("gpu_memory", "min_accelerator_memory", "2x")]:
            with pytest.raises(catalog.InputError):
                catalog.search(**{keyword: text})
            fill_in(page, {field: text})
            assert f"“{text}” is not a" in page.inner_text("#problems")
            assert column(page, MACHINE) == []


def test_a_country_is_found_by_name_and_offers_with_no_place_are_announced(explore):
    announcement = "Left out for stating no country: 1 offer (runpod)."
    with explore() as page:
        fill_in(page, {"words": "Germany"})
        assert column(page, MACHINE) == ["m7i.8xlarge"]
        assert page.inner_text("#unplaced") == announcement
        choose(page, place="Germany")
        assert page.inner_text("#unplaced") == announcement
        choose(page, place="Germany", cloud="aws")
        assert page.inner_text("#unplaced") == ""
        fill_in(page, {"words": "m7i"})
        assert page.inner_text("#unplaced") == ""
