"""What a refresh says of a cloud whose prices are not all fresh."""

from catalog.store.publish import publish
from fetchers.refreshing.clouds import Outcome, _fetched
from fetchers.refreshing.runner import Fetched
from tests.support.offers import offer


def machines(region, count):
    return [offer("acme", f"m{number}", 1, region=region) for number in range(count)]


def test_a_failed_region_is_the_failure_whatever_the_notes_say():
    published = publish("acme", machines("east", 1), source="test")
    notes = ["a rate keeps its old rows"]
    assert _fetched(Fetched(published, {}, {}, notes)).failure is None
    outcome = _fetched(Fetched(published, {"west": "timed out"}, {}, notes))
    assert outcome.failure == "acme: west failed and keeps its old rows: timed out"


def test_so_is_a_region_that_the_checks_held_back():
    publish("acme", machines("east", 500) + machines("west", 100), source="test")
    published = publish("acme", machines("east", 500) + machines("west", 10), source="test")
    outcome = _fetched(Fetched(published, {}, {}, []))
    assert list(outcome.failed_regions) == ["west"]
    assert outcome.failure.endswith("run `offerbook refresh acme --force`")


def test_a_cloud_that_failed_whole_gives_its_detail():
    assert Outcome("acme", "failed", "no key").failure == "no key"
