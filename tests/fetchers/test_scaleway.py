import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import optimizer
from catalog.errors import PublishRefusedError
from catalog.times import now
from cloud_apis.errors import UnavailableError
from cloud_apis.scaleway.client import ScalewayClient
from cloud_apis.scaleway.prices import catalog_prices
from fetchers.base import Download, Options
from fetchers.euro_rates import EuroRate
from fetchers.listings import parse_listings
from fetchers.refreshing.runner import run_fetcher
from fetchers.scaleway import Listing, ScalewayFetcher, offers_of
from scripts.loopback import Reply, serve
from scripts.replays import _ecb
from scripts.replays.scaleway import StandIn, recorded
from tests.support.fetching import FAULTS, Flaky, assert_survives, replay, stored_offers
from tests.support.ssh_server import free_port
from tests.support.stand_ins.scaleway_world import server_type


def product(name, nanos, unit, currency="EUR"):
    return {
        "product": name,
        "status": "general_availability",
        "price": {"retail_price": {"currency_code": currency, "units": 0, "nanos": nanos}},
        "unit_of_measure": {"unit": unit, "size": 1},
    }


@pytest.fixture
def api(monkeypatch):
    """The running stand-in is `api.handler`."""
    types = {
        "DEV1-S": server_type(0.01),
        "OLD-S": server_type(0.01) | {"end_of_service": True},
        "POP2-2C-8G-WIN": server_type(0.2),
        "L4-2-24G": server_type(1.6, "L4", 2),
    }
    stock = {"DEV1-S": {"availability": "scarce"}, "L4-2-24G": {"availability": "shortage"}}
    products = [product("L4-2-24G", 30_000_000, "minute"), product("DEV1-S", 20_000_000, "hour")]
    zones = {"fr-par-2": types, "pl-waw-2": {"DEV1-S": server_type(0.02)}}
    stand_in = StandIn(zones, {"fr-par-2": stock}, {"fr-par-2": products})
    stand_in.page_size = 3
    flaky = Flaky(stand_in)
    with serve(flaky) as url, _ecb.serving(_ecb.daily_file(1.25, now().date())) as ecb:
        monkeypatch.setenv("OFFERBOOK_SCALEWAY_ENDPOINT", url)
        monkeypatch.setenv(*ecb.popitem())
        yield flaky


@pytest.fixture
def lose_the_rate(monkeypatch):
    with _ecb.serving(None) as ecb:
        yield lambda: monkeypatch.setenv(*ecb.popitem())


def refresh(**options):
    run_fetcher(ScalewayFetcher(Options(**options)))
    return {(offer.region, offer.instance_type): offer for offer in stored_offers("scaleway")}


def test_every_page_is_priced_in_dollars_with_no_key(api):
    offers = refresh()
    assert {key: (offer.price, offer.available) for key, offer in offers.items()} == {
        ("fr-par-2", "DEV1-S"): (0.0125, True),
        ("fr-par-2", "L4-2-24G"): (2.0, False),
        ("pl-waw-2", "DEV1-S"): (0.025, None),
    }
    gpu = offers["fr-par-2", "L4-2-24G"]
    assert (gpu.accelerator, gpu.accelerator_count, gpu.accelerator_memory_gb) == ("L4", 2, 24)
    assert (gpu.country, gpu.memory_gib, gpu.network_gbps) == ("FR", 48, 2.5)


def test_a_price_of_zero_is_looked_up_in_the_catalog_by_refresh_and_quote(api):
    for types in api.handler.types.values():
        for fields in types.values():
            fields["hourly_price"] = 0.0
    offers = refresh()
    assert {key: offer.price for key, offer in offers.items()} == {
        ("fr-par-2", "DEV1-S"): 0.025,
        ("fr-par-2", "L4-2-24G"): 2.25,
        ("pl-waw-2", "DEV1-S"): None,
    }
    for offer in offers.values():
        quote = ScalewayClient(is_public=True).quote(offer.launch_data)
        assert quote == (offer.price, offer.available)


def test_a_doubtful_catalog_price_is_unknown():
    doubtful = [product("a", 5, "month"), product("b", 5, "hour", "USD"), product("c", 0, "hour")]
    assert catalog_prices([*doubtful, product("d", 5, "hour"), product("d", 6, "hour"), {}]) == {}


def test_with_no_rate_a_first_refresh_stores_euros_and_no_price(api, lose_the_rate):
    lose_the_rate()
    fetched = run_fetcher(ScalewayFetcher())
    assert "no exchange rate" in fetched.notes[0]
    kept = {(offer.price, offer.launch_data["currency"]) for offer in stored_offers("scaleway")}
    assert kept == {(None, "EUR")}


@pytest.mark.parametrize("regions", [(), ("pl-waw-2",)])
def test_with_no_rate_the_prices_already_held_stay(api, lose_the_rate, regions):
    refresh()
    before = stored_offers("scaleway")
    lose_the_rate()
    with pytest.raises(PublishRefusedError, match="no offer has a price"):
        refresh(regions=regions)
    assert stored_offers("scaleway") == before


@pytest.mark.parametrize(
    ("daily_file", "cause"),
    [
        (None, "no exchange rate, so prices in euros are unknown: The ECB"),
        (_ecb.daily_file(1.25, "2020-01-02"), "unknown, as the ECB's rate of 2020-01-02 is"),
    ],
    ids=["missing", "stale"],
)
def test_a_refusal_for_want_of_the_rate_names_that_cause(api, monkeypatch, daily_file, cause):
    refresh()
    with _ecb.serving(daily_file) as ecb, pytest.raises(PublishRefusedError) as raised:
        monkeypatch.setenv(*ecb.popitem())
        refresh()
    assert raised.value.reasons[0] == "no offer has a price"
    assert cause in str(raised.value)


def test_saved_replies_hold_the_rate(api, lose_the_rate, tmp_path):
    live = refresh(save_raw=tmp_path / "raw")
    api.handler = None
    lose_the_rate()
    assert refresh(from_raw=tmp_path / "raw") == live


def test_a_zone_whose_list_is_cut_short_keeps_its_rows(api):
    before, whole = refresh(), api.handler

    def without_second_pages(request):
        reply = whole(request)
        if request.query["page"] == "2":
            reply.body["servers"] = {}
        return reply

    api.handler = without_second_pages
    assert "sent 3 of 4 servers" in run_fetcher(ScalewayFetcher()).failed_regions["fr-par-2"]
    assert len(stored_offers("scaleway")) == len(before)


@pytest.mark.parametrize("fault", sorted(set(FAULTS) - {"time_out"}))
def test_faults_leave_the_prices_intact(api, fault, monkeypatch):
    options = Options(regions=("fr-par-2",))
    assert_survives(fault, api, lambda: ScalewayFetcher(options), monkeypatch)


@settings(max_examples=100)
@given(
    st.sampled_from([*server_type(1), "name"]),
    st.sampled_from([None, 0, -1, True, "", "1.5", [], {}, float("nan"), float("inf")]),
)
def test_an_odd_field_never_stops_the_parse_or_makes_a_bad_figure(name, odd):
    fields = server_type(1.6, "L4", 2) | {"name": "L4-2-24G"} | {name: odd}
    listing = Listing("fr-par-2", fields, None, {}, EuroRate(1.25, now().date()))
    for offer in parse_listings([listing], offers_of).offers:
        assert offer.price in (None, 2.0)
        assert offer.accelerator_count == 2
        assert (offer.vcpus or 8, offer.memory_gib or 48) == (8, 48)


def test_the_recorded_catalog_agrees_with_the_recorded_types(reference_data):
    stand_in = recorded(reference_data)
    types, catalog = stand_in.types["fr-par-1"], catalog_prices(stand_in.products["fr-par-1"])
    assert len(catalog) > 90
    listed = {name: pytest.approx(fields["hourly_price"]) for name, fields in types.items()}
    differing = [name for name in catalog if catalog[name] != listed[name]]
    assert differing == ["STANDARD2-A32C-128G"]  # the recordings are a month apart


@pytest.mark.filterwarnings("ignore::catalog.errors.OfferbookWarning")
def test_the_replay_prices_an_h100_in_fr_par_2(reference_data, home):
    replay("scaleway", home)
    offers = {(offer.region, offer.instance_type): offer for offer in stored_offers("scaleway")}
    h100 = offers["fr-par-2", "H100-1-80G"]
    assert (h100.price, h100.available) == (pytest.approx(2.8665 * 1.0992), False)
    assert h100.launch_data == {
        "commercial_type": "H100-1-80G",
        "zone": "fr-par-2",
        "original_price": 2.8665,
        "currency": "EUR",
        "exchange_rate": 1.0992,
        "exchange_rate_date": "2026-11-19",
    }
    wanted = {"infra": "scaleway/fr-par-2", "accelerators": "H100:2"}
    [task] = optimizer.plan({"resources": wanted}).tasks
    assert (task.offer.instance_type, task.launchable) == ("H100-SXM-2-80G", True)


def test_a_host_that_never_answers_is_tried_for_one_zone_only(api, monkeypatch):
    monkeypatch.setenv("OFFERBOOK_SCALEWAY_ENDPOINT", f"http://127.0.0.1:{free_port('127.0.0.1')}")
    begun = []
    download = Download(None, lambda stage, done, total: begun.append(done))
    with pytest.raises(UnavailableError, match="cannot connect"):
        ScalewayFetcher().download(download)
    assert begun == [0]


def test_a_first_zone_that_answers_with_a_fault_fails_alone(api):
    whole = api.handler
    api.handler = lambda request: Reply({}, 503) if "fr-par-1" in request.path else whole(request)
    assert list(run_fetcher(ScalewayFetcher()).failed_regions) == ["fr-par-1"]


def test_a_host_that_has_answered_is_not_given_up(api):
    client = ScalewayClient(is_public=True)
    list(client.type_pages("fr-par-2"))
    client.base_url = f"http://127.0.0.1:{free_port('127.0.0.1')}"
    with pytest.raises(UnavailableError, match="cannot connect"):
        list(client.type_pages("pl-waw-2"))
    assert not client.is_unreachable
