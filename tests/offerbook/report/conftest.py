import pytest

from tests.support.browser import chromium, opened
from tests.support.cli import run


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def explore(browser, tmp_path):
    def write_and_open(*arguments, **device):
        run("report", "-o", tmp_path / "prices.html", *arguments)
        return opened(browser, tmp_path / "prices.html", **device)

    return write_and_open
