"""Reading and working the price explorer in a browser."""

import csv

CLOUD, MACHINE, VCPUS, MEMORY, ACCELERATOR, COUNT = range(1, 7)
PLACE, MARKET, PRICE, PER_DEVICE, AGE = range(7, 12)


def choose(page, **labels):
    page.click("#clear")
    for name, label in labels.items():
        page.select_option(f"[name={name}]", label=label)


def column(page, number):
    cells = page.locator(f"#offers td:nth-child({number})").all_inner_texts()
    return [text.split("\n")[0] for text in cells]


def sort_by(page, label):
    page.locator("#offers thead").get_by_role("button", name=label, exact=True).click()


def saved_rows(page):
    with page.expect_download() as download:
        page.click("#export")
    with open(download.value.path(), newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def identity(row):
    """Tells offers apart, whether `row` is from the CSV or from `Offer.as_dict`."""
    names = ("cloud", "region", "zone", "instance_type", "accelerator", "market", "offer_id")
    numbers = (float(row[name] or 0) for name in ("accelerator_count", "price"))
    return *(row[name] or "" for name in names), *numbers
