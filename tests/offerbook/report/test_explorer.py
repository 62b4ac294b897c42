"""The price explorer, in real Chromium."""

import csv
import random
import re
from collections import Counter
from datetime import timedelta
from itertools import islice

import pytest
from playwright.sync_api import expect

import optimizer
from catalog import Catalog
from catalog.times import iso, now
from offerbook.report import explorer
from tests.support.cli import run
from tests.support.explorer import (
    ACCELERATOR,
    AGE,
    CLOUD,
    COUNT,
    MACHINE,
    MARKET,
    PER_DEVICE,
    PLACE,
    PRICE,
    choose,
    column,
    identity,
    saved_rows,
    sort_by,
)
from tests.support.offers import SAMPLE, offer, stock

MARKUP = '</script><img src=x onerror="alert(1)"><!-- $title'
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(1)", '=CONCAT("a","b")']


def block_of(page, row=0):
    page.locator("#offers tbody button").nth(row).dispatch_event("click")
    expect(page.locator("#copied")).to_be_visible()
    block = page.input_value("#block")
    page.keyboard.press("Escape")
    return block


def planned(block):
    return optimizer.plan(optimizer.parse_job(block)).tasks[0].offer


def test_it_opens_on_the_accelerator_that_most_clouds_offer(explore, sample):
    stock([offer("lambda", "gpu_1x", None, "H100")])
    with explore() as page:
        assert column(page, PER_DEVICE) == ["$6.8750", "$8.7500", "$11.00", "$11.63", "unknown"]
        assert set(column(page, MARKET)) == {"on-demand"}
        assert page.locator("#bars b").all_inner_texts() == ["$6.8750", "$11.00", "unknown"]
        widths = [bar.bounding_box()["width"] for bar in page.locator("#bars rect").all()]
        assert widths[0] / widths[1] == pytest.approx(6.875 / 11, abs=0.01)


def test_each_filter_narrows_the_rows(explore, sample):
    cases = [
        ({"accelerator": "A10"}, ["$0.4500", "$3.2000"]),
        ({"accelerator": "A10", "count": "1/6"}, ["$0.4500"]),
        ({"accelerator": "CPU only"}, ["$0.0800", "$0.2000"]),
        ({"accelerator": "T4", "cloud": "gcp"}, ["$0.9000", "$0.5500"]),
        ({"place": "European Union"}, ["$0.4500", "$3.2000", "$16.80"]),
        ({"place": "Europe", "cloud": "aws"}, ["$9.0000", "$70.00"]),
        ({"place": "Norway"}, ["$3.6000"]),
        ({"market": "spot"}, ["$9.0000", "$20.00"]),
        ({"accelerator": "T4", "cloud": "azure"}, []),
    ]
    with explore() as page:
        for filters, prices in cases:
            choose(page, **filters)
            assert column(page, PRICE) == prices, filters
        expect(page.locator("#summary")).to_have_text("No offer matches these filters")
        choose(page)
        page.fill("[name=words]", "P5.48 az1")
        assert column(page, PRICE) == ["$55.00"]
        page.reload()
        expect(page.locator("#summary")).to_contain_text("1 of 1")


def test_columns_sort_both_ways_with_unknown_prices_last(explore, sample):
    with explore() as page:
        choose(page, cloud="aws")
        rising = ["$0.0800", "$0.5000", "$1.3000", "$9.0000", "$20.00", "$55.00", "$70.00"]
        assert column(page, PRICE) == [*rising, "unknown"]
        sort_by(page, "Machine-hour")
        assert column(page, PRICE) == [*reversed(rising), "unknown"]
        choose(page, accelerator="Any accelerator")
        for label, number, first, last in [
            ("Cloud", CLOUD, "aws", "gcp"),
            ("Accelerator", ACCELERATOR, "A10", "Trainium"),
            ("Count", COUNT, "1/6", "8"),
            ("Place", PLACE, "eu-west-2", "us-east-1"),
            ("Market", MARKET, "on-demand", "spot"),
        ]:
            for expected in (first, last):
                sort_by(page, label)
                assert column(page, number)[0] == expected


def test_an_unknown_price_is_never_drawn(explore, sample):
    with explore() as page:
        choose(page, accelerator="H200")
        assert column(page, PER_DEVICE) == page.locator("#bars b").all_inner_texts() == ["unknown"]
        assert page.locator("#bars rect, #history circle").count() == 0
        assert [(row["price"], row["price_per_device"]) for row in saved_rows(page)] == [("", "")]
        assert "price is unknown" in block_of(page)


def test_each_price_shows_its_age_and_source(explore):
    for cloud, days in (("aws", 30), ("gcp", 2)):
        seen = now() - timedelta(days=days, hours=1)
        stock([offer(cloud, "m", days, "T4")], observed_at=seen, source=f"{cloud}-list")
    with explore() as page:
        ages = page.locator(f"#offers td:nth-child({AGE})").all_inner_texts()
        assert ages == ["2d\ngcp-list", "30d\naws-list"]
        assert page.inner_text("#stale code") == "offerbook refresh aws"


def test_an_undated_price_is_said_to_be_so(explore):
    stock([offer("aws", "m", 1.0, "T4")], undated=True)
    stock([offer("gcp", "m", 2.0, "T4")], observed_at=now() - timedelta(days=2, hours=1))
    with explore() as page:
        assert column(page, AGE) == ["undated", "2d"]
        bars = page.locator("#bars small").all_inner_texts()
        assert [text.partition(", ")[2] for text in bars] == ["undated", "2d old"]
        assert "aws: undated (imported 2" in page.text_content("#history details")
        assert "undated, and may be of any age (aws)" in page.inner_text("#undated")
        assert page.inner_text("#undated code") == "offerbook refresh aws"
        assert page.inner_text("#stale") == ""
        sort_by(page, "Age, source")
        assert column(page, AGE) == ["2d", "undated"]


def test_the_advice_for_an_imported_list_works(explore, tmp_path):
    prices = tmp_path / "lab.csv"
    prices.write_text("instance_type,price\nbox,2\n")
    run("import", prices, "--cloud", "lab", "--observed-at", "2026-01-01")
    run("import", prices, "--cloud", "shed")
    with explore() as page:
        commands = page.locator("#stale code, #undated code").all_inner_texts()
    assert len(commands) == 2
    blanks = {"FILE": prices, "DATE": iso(now())}
    for command in commands:
        run(*(blanks.get(word, word) for word in command.split()[1:]))
    with explore() as page:
        assert page.inner_text("#stale") == page.inner_text("#undated") == ""


def test_refresh_is_advised_only_where_it_brings_new_prices(explore):
    for cloud, source in (("aws", "import"), ("own", "script"), ("paperspace", "paperspace-list")):
        stock([offer(cloud, "m", 1.0)], observed_at="2026-01-01", source=source)
    with explore() as page:
        assert page.locator("#stale code").all_inner_texts() == [
            "offerbook refresh aws",
            "offerbook import FILE --cloud own --observed-at DATE",
        ]
        assert "paperspace has no price API" in page.inner_text("#stale")
    with explore("--as-of", "2026-01-02") as page:
        assert page.inner_text("#stale") == ""


def test_every_block_plans_to_its_own_row(explore):
    awkward = [
        offer("runpod", "1x", 2.0, "L4", region=None),
        offer("runpod", "1x", 1.0, "L4", region="CA-MTL-1"),
        offer("vast", "1x", 1.0, "L4", region="Oregon, US", offer_id="1", vcpus=4),
        offer("vast", "1x", 1.5, "L4", region="Oregon, US", offer_id="2"),
        offer("own", "null", 3.0, "My card: #2", region="rack/7"),
        offer("own", MARKUP, 3.0, region='a: "b" #c', market="commit_1y"),
    ]
    for_sale = [row for row in SAMPLE if row.price and row.instance_type != "a3-highgpu-1g"]
    stock(for_sale + awkward)
    with explore() as page:
        choose(page)
        rows = saved_rows(page)
        assert len(rows) == len(for_sale) + len(awkward)
        for index, row in enumerate(rows):
            assert identity(planned(block_of(page, index)).as_dict()) == identity(row)


def test_a_block_says_when_it_cannot_plan_to_its_row(explore):
    stock(
        [
            offer("runpod", "1x", 1.0, "L4", offer_id="community"),
            offer("runpod", "1x", 2.0, "L4", offer_id="secure"),
            offer("runpod", "1x", 3.0, "L4"),
            offer("runpod", "2x", 6.0, "L4", 2, available=False),
        ]
    )
    with explore() as page:
        page.click("#show-hidden")
        cheapest, secure, unnamed, sold_out = (block_of(page, index) for index in range(4))
    assert cheapest.startswith("resources:")
    assert planned(secure).offer_id == "secure"
    assert "A plan takes the cheapest, at $1.0000 an hour" in unnamed
    assert planned(unnamed).price == 1
    assert "sold out" in sold_out


def test_what_is_retired_or_ended_is_hidden_at_first_and_then_labelled(explore):
    ended = offer("vast", "1x", 3.5, "V100", offer_id="1", provider_data='{"end_date": 1700000000}')
    stock([offer("azure", "Standard_NC6s_v3", 3.0, "V100"), ended, offer("gcp", "n1", 4.0, "V100")])
    with explore() as page:
        assert column(page, MACHINE) == ["n1"]
        assert page.inner_text("#out-of-stock span") == "Hidden by “In stock”: 2 ended or retired."
        page.click("#show-hidden")
        expect(page.locator("#out-of-stock")).to_be_hidden()
        assert page.locator("tbody small.warning").all_inner_texts() == ["retired", "ended"]
        assert "Standard_NC6s_v3 was retired on 2025-09-30" in block_of(page, 0)


def test_the_keyboard_alone_filters_and_copies(explore, sample):
    with explore(permissions=["clipboard-read", "clipboard-write"]) as page:
        page.keyboard.press("Tab")
        page.keyboard.type("tpu-v6e")
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.locator("#offers tbody button:focus").count():
                break
        page.keyboard.press("Enter")
        expect(page.locator("#copy-status")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == (
            "resources:\n  infra: gcp/us-central1/us-central1-a\n  instance_type: tpu-v6e-8\n"
            "  accelerators: tpu-v6e:8\n  market: on_demand\n"
        )
        page.keyboard.press("Escape")
        expect(page.locator("#offers tbody button")).to_be_focused()


def test_without_a_clipboard_the_block_is_offered_for_copying(explore, sample):
    with explore() as page:
        page.evaluate("delete Navigator.prototype.clipboard")
        page.locator("#offers tbody button").first.click()
        expect(page.locator("#copy-status")).to_have_text("Copy this block")
        expect(page.locator("#block")).to_be_focused()


def test_markup_in_a_price_list_stays_text(explore):
    stock([offer("own", MARKUP, 1.0, MARKUP, region=MARKUP, offer_id=MARKUP)], source=MARKUP)
    with explore("--region", MARKUP) as page:
        assert [column(page, columns) for columns in (MACHINE, ACCELERATOR, PLACE)] == [
            [MARKUP]
        ] * 3
        assert MARKUP in page.inner_text("header")
        assert MARKUP in page.inner_text("#bars h2")
        assert page.locator("img").count() == 0


def test_no_export_carries_a_formula(explore, tmp_path):
    stock(
        [
            offer("own", formula, 1.0, formula, region=formula, offer_id=formula)
            for formula in FORMULAS
        ],
        source="=2+2",
    )
    with explore() as page:
        choose(page)
        exports = [saved_rows(page)]
    assert {row["instance_type"] for row in exports[0]} == {f"'{formula}" for formula in FORMULAS}
    run("export", tmp_path / "offers.csv")
    run("export", tmp_path, "--format", "skypilot")
    for path in (tmp_path / "offers.csv", tmp_path / "own" / "vms.csv"):
        with open(path, newline="", encoding="utf-8") as file:
            exports.append(list(csv.DictReader(file)))
    for rows in exports:
        assert len(rows) == len(FORMULAS)
        assert not [cell for row in rows for cell in row.values() if re.match(r"\s*[=+@-]", cell)]


def test_flags_narrow_the_page_and_it_says_how(explore, sample):
    with explore("H100:8", "--cloud", "aws", "--market", "spot") as page:
        assert column(page, PRICE) == ["$9.0000", "$20.00"]
        assert "cloud aws; market spot" in page.inner_text("header")


def test_bad_requests_write_nothing(sample, tmp_path):
    path = tmp_path / "prices.html"
    assert "Did you mean H100" in run("report", "H1000", "-o", path, status=2).stderr
    assert "market spot" in run("report", "T4", "--market", "spot", "-o", path, status=2).stderr
    assert not path.exists()
    path.write_text("kept")
    assert "Cannot write" in run("report", "-o", path / "inside.html", status=1).stderr


def test_an_oversized_page_is_written_with_a_warning(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(explorer, "SIZE_TARGET", 1000)
    said = run("report", "-o", tmp_path / "prices.html").stderr
    assert f"offers: {len(SAMPLE)};" in said
    assert "leaves no offer out" in said


# A plan for an imported size of a flexible shape says that the shape's parts have no prices.
@pytest.mark.with_starter
@pytest.mark.parametrize("prices", ["starter", "reference"])
def test_a_whole_catalog_fits_and_its_blocks_plan(explore, prices, request, tmp_path, monkeypatch):
    if prices == "reference":
        monkeypatch.setenv("OFFERBOOK_HOME", str(request.getfixturevalue("reference_home")))
    offers = Catalog().search(market="any")
    with explore() as page:
        assert (tmp_path / "prices.html").stat().st_size < 3_000_000
        choose(page)
        saved = saved_rows(page)
        assert Counter(map(identity, saved)) == Counter(identity(row._asdict()) for row in offers)
        page.click("#next")
        expect(page.locator("#summary")).to_contain_text(f"50 of {len(offers):,}")
        seeded = random.Random(0)
        for cloud in sorted({row.cloud for row in offers}):
            page.select_option("[name=cloud]", cloud)
            rows = list(islice((entry for entry in saved if entry["cloud"] == cloud), 25))
            at = seeded.choice(
                [index for index, row in enumerate(rows) if row["available"] != "false"]
            )
            block = block_of(page, at)
            if rows[at]["label"].startswith(("retired", "ended")):
                assert block.startswith("# A plan skips this offer")
            elif block.startswith("#"):
                assert f"at ${planned(block).price:.4f}" in block
            else:
                assert identity(planned(block).as_dict()) == identity(rows[at])
