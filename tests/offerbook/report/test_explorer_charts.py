"""The explorer's bars and history, in real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from catalog import Catalog, Filters
from offerbook.report import price_history
from tests.support.cli import run_json
from tests.support.explorer import ACCELERATOR, PRICE, choose, column
from tests.support.offers import offer, stock


def stock_history(prices):
    for day, price in enumerate(prices, 1):
        stock([offer("aws", "p5", price, "H100", 8)], observed_at=f"2026-01-{day:02}")


def test_history_has_a_gap_where_the_price_is_unknown(explore):
    stock_history([80, 64, None, 48])
    with explore() as page:
        assert page.text_content("#history details p") == (
            "aws: 2026-01-01 $10.00, 2026-01-02 $8.0000, 2026-01-03 unknown, 2026-01-04 $6.0000"
        )
        line = page.get_attribute("#history g path", "d")
        assert re.findall("[ML]", line) == ["M", "L", "M"]
    with explore("--as-of", "2026-01-02") as page:
        assert column(page, PRICE) == ["$64.00"]
        assert page.locator("#history circle").count() == 2


@pytest.mark.parametrize(
    "limit", [{"max_age": "1h"}, {"max_price": 70}, {"max_price_per_device": 9}], ids=str
)
def test_a_limit_on_age_or_price_leaves_the_history_whole(limit):
    stock_history([80, 64])
    history = price_history.device_history(Catalog(), Filters(**limit), ["aws"])
    assert [point.price_per_device for point in history["aws"]["series"][0]["points"]] == [10, 8]


def test_a_long_history_is_thinned_and_says_so(explore, monkeypatch):
    monkeypatch.setattr(price_history, "MAX_SNAPSHOTS", 3)
    stock_history([80, 72, 64, 56, 48])
    with explore() as page:
        assert "aws: 3 of 5 snapshots" in page.inner_text(".history-note")
        figures = re.findall(r"\$[\d.]+", page.text_content("#history details"))
        assert figures == ["$10.00", "$8.0000", "$6.0000"]


def charted(page):
    """Each dot's date and price, as its tooltip gives them."""
    titles = page.locator("#history circle title").all_text_contents()
    found = (re.fullmatch(r"aws, (\S+): \$(\S+)", title).groups() for title in titles)
    return [(day, float(price)) for day, price in found]


def listed(request):
    rows = run_json("history", request)
    return [(row["observed_at"][:10], row["price"] / row["accelerator_count"]) for row in rows]


def test_after_a_partial_refresh_the_chart_has_the_points_of_the_history_command(explore):
    def east(price):
        return offer("aws", "p5.48xlarge", price, "H100", 8)

    west = offer("aws", "p5.4xlarge", 6.0, "H100", region="us-west-2")
    stock([east(56.0), west], observed_at="2026-01-01")
    # The west is not seen again. It is the cheapest, then is undercut, then is the cheapest again.
    for day, price in ((2, 64.0), (3, 40.0), (4, 72.0), (5, 72.0)):
        stock([east(price)], observed_at=f"2026-01-0{day}", regions=["us-east-1"])
    with explore() as page:
        assert charted(page) == [("2026-01-01", 6), ("2026-01-03", 5), ("2026-01-01", 6)]
        assert charted(page) == listed("H100")
        assert re.findall("[ML]", page.get_attribute("#history g path", "d")) == ["M", "L", "M"]
        for count, points in ((1, 1), (8, 5)):
            page.select_option("[name=count]", str(count))
            assert charted(page) == listed(f"H100:{count}")
            assert len(charted(page)) == points


def test_the_history_says_which_filters_it_goes_without(explore, sample):
    with explore() as page:
        page.uncheck("[name=in_stock]")
        assert "filters apply" not in page.inner_text(".history-note")
        page.fill("[name=cpus]", "100+")
        assert "Only the count, cloud and market filters apply" in page.inner_text(".history-note")


def test_figures_stay_open_through_a_resize_and_a_new_filter(explore):
    stock_history([80, 64])
    with explore() as page:
        page.get_by_text("Figures", exact=True).click()
        for width in (900, 380):
            page.set_viewport_size({"width": width, "height": 700})
            page.evaluate("new Promise(requestAnimationFrame)")
            expect(page.locator("#history details p")).to_be_visible()
            last_dot = page.locator("#history circle").last.bounding_box()
            assert width - 50 < last_dot["x"] < width
        page.select_option("[name=market]", label="All")
        expect(page.locator("#history details p")).to_be_visible()


def test_a_bar_is_the_lowest_price_that_can_be_bought(explore):
    stock(
        [
            offer("lambda", "gpu_1x", 2.0, "H100", available=False),
            offer("lambda", "gpu_8x", 24.0, "H100", 8, available=True),
            offer("runpod", "1x", 1.0, "H100", available=False),
            offer("aws", "p5", 7.0, "H100"),
        ]
    )
    with explore() as page:
        assert page.inner_text("#out-of-stock span").endswith(": 2 sold out.")
        page.uncheck("[name=in_stock]")
        assert page.locator("#bars b").all_inner_texts() == ["$3.0000", "$7.0000", "sold out"]
        assert page.locator("#bars rect").count() == 2
        assert len(column(page, PRICE)) == 4
        page.check("[name=in_stock]")
        assert column(page, PRICE) == ["$24.00", "$7.0000"]


def stock_small_gpus():
    prices = {"L4": 0.5, "A10": 1.0, "L40S": 2.0, "T4": 0.3}
    stock([offer("aws", f"with-{name}", price, name) for name, price in prices.items()])


def compared(page):
    return [title.partition(":")[0] for title in page.locator("#bars h2").all_inner_texts()]


def test_several_accelerators_stand_side_by_side_on_one_scale(explore):
    stock_small_gpus()
    with explore() as page:
        choose(page, accelerator="L4")
        for name in ("A10", "L40S"):
            page.select_option("[name=compare]", label=name)
        page.reload()
        expect(page.locator("#history .chart")).to_have_count(3)
        assert compared(page) == column(page, ACCELERATOR) == ["L4", "A10", "L40S"]
        bars = [bar.bounding_box() for bar in page.locator("#bars rect").all()]
        assert len({bar["y"] for bar in bars}) == 1
        widths = [bar["width"] / bars[0]["width"] for bar in bars]
        assert widths == pytest.approx([1, 2, 4], abs=0.05)
        page.get_by_role("button", name="Remove A10").click()
        assert compared(page) == column(page, ACCELERATOR) == ["L4", "L40S"]


def test_a_page_of_several_accelerators_opens_on_them_all(explore):
    stock_small_gpus()
    with explore("l40s", "L4", "A10:1") as page:
        assert compared(page) == ["L40S", "L4", "A10"]
