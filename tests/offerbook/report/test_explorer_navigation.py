"""Back, reload, bookmarks and a phone's screen, in real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.explorer import MACHINE, column, sort_by
from tests.support.offers import offer, stock

PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}


@pytest.fixture(autouse=True)
def offers():
    clouds = ("aws", "azure", "do", "gcp", "lambda", "nebius", "oci", "runpod")
    stock(
        [
            offer(cloud, f"{cloud}-{size}", 1.0 + size, "H100", vcpus=size + 1)
            for cloud in clouds
            for size in range(10)
        ],
        observed_at="2026-01-01",
    )


def expect_summary(page, text):
    expect(page.locator("#summary")).to_have_text(text.replace("-", "\N{EN DASH}"))


def test_back_and_forward_step_through_the_views(explore):
    with explore() as page:
        page.click("#next")
        page.select_option("[name=cloud]", "aws")
        page.locator("[name=cpus]").press_sequentially("10+")
        page.click("#clear")
        expect_summary(page, "Offers 1-25 of 80")
        page.go_back()
        expect_summary(page, "Offers 1-1 of 1")
        expect(page.locator("[name=cpus]")).to_have_value("10+")
        page.go_back()  # the three letters were one step
        expect_summary(page, "Offers 1-10 of 10")
        expect(page.locator("[name=cpus]")).to_have_value("")
        page.go_back()
        expect_summary(page, "Offers 26-50 of 80")
        page.go_back()
        expect_summary(page, "Offers 1-25 of 80")
        expect(page.locator("[name=accelerator]")).to_have_value("is:H100")
        page.go_forward()
        expect_summary(page, "Offers 26-50 of 80")


def test_a_reload_shows_the_same_rows(explore):
    with explore() as page:
        page.click("#clear")
        page.fill("[name=cpus]", "2+")
        page.check("[name=in_stock]")
        sort_by(page, "Machine")
        sort_by(page, "Machine")
        page.click("#next")
        page.click("#next")
        rows = column(page, MACHINE)
        page.reload()
        expect_summary(page, "Offers 51-72 of 72")
        assert column(page, MACHINE) == rows
        expect(page.locator("[name=in_stock]")).to_be_checked()
        expect(page.locator("[name=accelerator]")).to_have_value("")


def open_bookmark(page, fragment):
    page.goto(f"{page.url.partition('#')[0]}#{fragment}")
    page.reload()


def test_a_bookmark_of_what_the_page_lacks_gets_a_message_and_no_other_offers(explore):
    with explore() as page:
        for fragment, named in [
            ("accelerator=is%3AB200&market=on_demand&sort=device", "accelerator B200"),
            ("accelerator=B200", "accelerator B200"),
            ("cloud=vast", "cloud vast"),
            ("place=country:JP&count=8", "count 8, or with place Japan"),
            ("market=spot", "market spot"),
        ]:
            open_bookmark(page, fragment)
            expect(page.locator("#problems")).to_contain_text(f"holds no offer with {named}.")
            expect_summary(page, "No offer matches these filters")
        for typed in ("H100", "h100"):
            open_bookmark(page, f"accelerator={typed}")
            expect_summary(page, "Offers 1-25 of 80")
            expect(page.locator("#problems")).to_be_hidden()
        open_bookmark(page, "accelerator=is:H100&accelerator=is:B200&page=99&sort=nonsense")
        expect(page.locator("#problems")).to_contain_text("accelerator B200")
        expect_summary(page, "Offers 76-80 of 80")
        page.get_by_role("button", name="Remove B200").click()
        expect(page.locator("#problems")).to_be_hidden()


def test_a_phone_shows_an_offer_on_its_first_screen_and_pages_from_the_foot(explore):
    with explore(**PHONE) as page:
        first_offer = page.locator("#offers tbody tr").first
        expect(first_offer.locator("[data-label=Device-hour]")).to_be_in_viewport(ratio=1)
        page.locator("nav").get_by_text("Next").click()
        expect_summary(page, "Offers 26-50 of 80")
        expect(first_offer).to_be_in_viewport()
        page.select_option("#order", label="Cloud ↓")
        assert column(page, MACHINE)[0] == "runpod-0"


def test_a_phone_in_dark_mode_needs_no_sideways_scrolling(explore):
    with explore(**PHONE) as page:
        for fold in page.locator(".fold > summary").all():
            fold.click()
        expect(page.locator("[name=cpus]")).to_be_visible()
        expect(page.locator("#history .chart")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.eval_on_selector(".scroll", "table => table.scrollWidth <= table.clientWidth")
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert max(map(int, re.findall(r"\d+", background))) < 50
