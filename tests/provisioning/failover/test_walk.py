import weakref
from contextlib import suppress
from datetime import timedelta

import pytest

import optimizer
import provisioning
from catalog.errors import InputError, OfferbookWarning, StoreError
from catalog.gc_pause import collector_paused
from catalog.times import now
from cloud_apis.errors import CredentialsError, RejectedError, Scope
from cloud_apis.quotes import Quote
from provisioning import LaunchError, LeftRunningError, PrecheckError, Status
from provisioning.driver import Abilities, Identity, State
from provisioning.failover.eligibility import Launchable
from tests.support.fault_suite import ALWAYS
from tests.support.offers import offer, stock
from tests.support.stand_ins.toy_cloud import ToyWorld


def launch(name="demo", job=None, retry_until_up=False, **resources):
    plan = optimizer.plan({"resources": {"accelerators": "T4"} | resources} | (job or {}))
    return provisioning.launch(plan, name, retry_until_up=retry_until_up)


def tried(world):
    return [(attempt.offer.region, attempt.offer.instance_type) for attempt in world.attempts]


@pytest.fixture
def three_offers(toy):
    stock([*toy.offers(), offer("toy", "large", 1.5, "T4", region="north")])


@pytest.fixture
def other(toy, faults, monkeypatch):
    world = ToyWorld(faults, monkeypatch, "other")
    stock([offer("other", "box", 5.0, "T4")])
    return world


def test_no_capacity_moves_on_to_another_type_in_the_same_region(toy, faults, three_offers):
    faults.inject("create_node", "capacity")
    cluster = launch()
    assert tried(toy) == [("north", "small"), ("north", "large")]
    assert cluster.hourly_price == 1.5
    assert "failed: the toy says: capacity" in [
        event.text for event in provisioning.events(cluster)
    ]


def test_quota_rules_out_the_family_in_the_region(toy, faults, three_offers):
    faults.inject("create_node", "quota")
    launch()
    assert tried(toy) == [("north", "small"), ("south", "small")]


def test_bad_credentials_rule_out_the_cloud(toy, other, faults):
    faults.inject("create_node", "credentials")
    assert launch().spec.offer.cloud == "other"
    assert len(toy.attempts) == 1


def test_credentials_that_may_not_even_list_do_not_stop_the_failover(toy, other, faults):
    faults.inject("any", "credentials", after=1, times=2)
    assert launch().spec.offer.cloud == "other"
    assert [cluster.name for cluster in provisioning.status()] == ["demo"]


def test_each_zone_of_a_region_wide_offer_is_tried(toy, faults):
    toy.zones = ["a", "b"]
    faults.inject("create_node", "capacity")
    assert launch(job={"num_nodes": 2}).place == "toy/north/b"
    assert {thing.spec.zone for thing in toy.things.values()} == {"b"}


@pytest.mark.parametrize(
    ("where", "zones"),
    [
        ({"infra": "toy/north/b2"}, ["b2"]),
        ({"infra": "toy/north/b*"}, ["b1", "b2"]),
        ({"infra": ["toy/north/b2", "toy/north"]}, ["a", "b1", "b2"]),
        ({"infra": "toy/north", "exclude": "toy/north/a"}, ["b1", "b2"]),
        ({"infra": "toy/north/c"}, []),
    ],
)
@pytest.mark.filterwarnings("ignore::catalog.errors.OfferbookWarning")
def test_a_region_wide_offer_launches_only_in_the_zones_asked_for(toy, faults, where, zones):
    toy.zones = ["a", "b1", "b2"]
    faults.inject("create_node", "capacity", times=ALWAYS)
    with pytest.raises(LaunchError):
        launch(**where)
    assert [attempt.zone for attempt in toy.attempts] == zones


def test_a_shortage_is_remembered_for_a_few_minutes(toy, faults):
    faults.inject("create_node", "capacity")
    launch("first")
    assert launch("second").spec.offer.region == "south"
    faults.skipped_seconds += 200
    assert launch("third").spec.offer.region == "north"


def test_the_cap_is_never_passed_and_every_attempt_is_listed(toy, faults, three_offers):
    faults.inject("create_node", "capacity", times=ALWAYS)
    with pytest.raises(LaunchError) as raised:
        launch(max_hourly_cost=1.6)
    assert str(raised.value).splitlines()[1:3] == [
        "  1. 1 x small (T4:1) in toy/north: the toy says: capacity",
        "  2. 1 x large (T4:1) in toy/north: the toy says: capacity",
    ]
    assert [attempt.max_price for attempt in toy.attempts] == [1.6, 1.6]


@pytest.mark.parametrize(
    ("live", "limits", "region"),
    [
        (Quote(1.05, True), {}, "north"),
        (Quote(1.2, True), {}, "south"),
        (Quote(2.4, True), {"max_hourly_cost": 2.5}, "north"),
        (Quote(2.6, True), {"max_hourly_cost": 2.5}, "south"),
        (Quote(2.4, True), {"job": {"budget": 25, "hours": 10}}, "north"),
        (Quote(2.6, True), {"job": {"budget": 25, "hours": 10}}, "south"),
        (Quote(1.0, False), {}, "south"),
        (Quote(None, True), {}, "south"),
    ],
)
def test_the_live_price_and_stock_decide(toy, live, limits, region):
    toy.quote = lambda spec: live if spec.offer.region == "north" else Quote(2.0, True)
    cluster = launch(**limits)
    assert tried(toy) == [(region, "small")]
    assert cluster.hourly_price == (live.price if region == "north" else 2.0)


@pytest.mark.parametrize(("budget", "regions"), [(2.1, ["north"]), (2.5, ["north", "south"])])
def test_what_a_failed_attempt_cost_comes_out_of_the_budget(toy, budget, regions):
    look = toy.driver._look

    def hang_in_the_north(driver):
        found = look(driver)
        for node in toy.nodes():
            if node.spec.offer.region == "north" and node.resource.state is State.RUNNING:
                toy.change(node.resource, hosts=())
        return found

    toy.driver._look = hang_in_the_north
    with suppress(LaunchError):
        launch(job={"budget": budget})
    assert [region for region, _ in tried(toy)] == regions
    assert provisioning.cost()[0].compute == pytest.approx(0.25, abs=0.02)


def test_a_node_that_ran_is_charged_although_another_found_no_capacity(toy, faults):
    stock(toy.offers()[:1])
    look = toy.driver._look

    def preempt_one_while_the_other_boots(driver):
        found = look(driver)
        nodes = [entry.resource for entry in found if entry.resource.kind == "node"]
        if len(nodes) == 2 and nodes[0].state is State.RUNNING:
            toy.change(nodes[0], state=State.FAILED)
        if len(nodes) == 2 and nodes[1].state is State.PENDING:
            toy.change(nodes[1], state=State.PENDING)
        return found

    toy.driver._look = preempt_one_while_the_other_boots
    with pytest.raises(LaunchError, match="did not come up"):
        launch(job={"num_nodes": 2})
    assert provisioning.cost()[0].compute > 0


def test_a_discount_turns_the_cap_into_a_bid_in_list_prices(toy, home):
    (home / "config.yaml").write_text("prices: {discounts: [{cloud: toy, percent: 50}]}")
    cluster = launch(max_hourly_cost=0.75)
    assert (cluster.hourly_price, cluster.spec.max_price) == (0.5, 1.5)


def test_retry_until_up_outlasts_a_shortage(toy, faults):
    faults.inject("create_node", "capacity", times=5)
    assert launch(retry_until_up=True).status is Status.UP
    assert len(toy.attempts) == 6


def test_retry_until_up_does_not_pile_up_the_clients_of_past_rounds(toy, faults, monkeypatch):
    alive, make = weakref.WeakSet(), toy.driver.__init__

    def make_with_a_cycle(driver, *arguments):
        make(driver, *arguments)
        driver.itself = driver
        alive.add(driver)

    monkeypatch.setattr(toy.driver, "__init__", make_with_a_cycle)
    stock(toy.offers()[:1])
    faults.inject("create_node", "capacity", times=8)
    with collector_paused():
        assert launch(retry_until_up=True).status is Status.UP
        assert 1 <= len(alive) <= 3


def test_retry_until_up_gives_up_when_waiting_cannot_help(toy, faults):
    faults.inject("create_node", "credentials")
    with pytest.raises(LaunchError, match="Fix the causes"):
        launch(retry_until_up=True)


def test_a_request_that_is_always_refused_is_not_sent_for_every_offer(toy, faults):
    stock([offer("toy", f"type{index}", 1 + index, "T4") for index in range(30)])
    faults.inject("create_node", "rejected", times=ALWAYS)
    with pytest.raises(LaunchError, match=r"5 in a row were refused.*accelerator T4"):
        launch()
    assert len(toy.attempts) == 5


def many(count, *, regions=1, gpus=("T4",), markets=("on_demand",)):
    """Offers that take the regions, the accelerators and the markets in turn."""
    return [
        offer(
            "toy",
            f"type{index}",
            1 + index / 100,
            gpus[index % len(gpus)],
            region=f"region{index % regions}",
            market=markets[index % len(markets)],
        )
        for index in range(count)
    ]


BOTH_GPUS, BOTH_MARKETS = ["T4", "L4"], ["spot", "on_demand"]
ANY_OF_THEM = [
    {"accelerators": gpu, "market": market} for gpu in BOTH_GPUS for market in BOTH_MARKETS
]


@pytest.mark.parametrize(
    ("refused", "refusals"),
    [
        pytest.param(many(8, gpus=BOTH_GPUS, markets=BOTH_MARKETS), 5, id="one region"),
        pytest.param(many(12, regions=2), 10, id="two regions"),
        pytest.param(many(8, regions=8, gpus=["L4"]), 5, id="one family"),
        pytest.param(many(8, regions=8, gpus=BOTH_GPUS, markets=["spot"]), 5, id="one market"),
    ],
)
def test_refusals_rule_out_only_what_they_have_in_common(toy, faults, refused, refusals):
    stock([*refused, offer("toy", "open", 9.0, "T4", region="north")])
    faults.inject("create_node", "rejected", times=refusals)
    assert launch(any_of=ANY_OF_THEM).spec.offer.instance_type == "open"
    assert len(toy.attempts) == refusals + 1


def test_refusals_with_nothing_in_common_end_the_cloud(toy, faults):
    stock(many(12, regions=12, gpus=["T4", "T4", "L4"], markets=BOTH_MARKETS))
    faults.inject("create_node", "rejected", times=ALWAYS)
    with pytest.raises(LaunchError, match="5 in a row were refused"):
        launch(any_of=ANY_OF_THEM)
    assert len(toy.attempts) == 5


def test_a_refusal_that_holds_everywhere_is_not_met_in_every_family(toy, faults):
    gpus = ["T4", "L4", "A10", "L40S", "A100", "H100"]
    stock(
        [
            offer("toy", gpu, 1 + rank + place / 10, gpu, region=f"region{rank}-{place}")
            for rank, gpu in enumerate(gpus)
            for place in range(6)
        ]
    )
    faults.inject("create_node", "rejected", times=ALWAYS)
    with pytest.raises(LaunchError, match="no more offers are tried with cloud toy"):
        launch(accelerators=gpus)
    assert len(toy.attempts) == 20


@pytest.mark.parametrize("kind", [CredentialsError, RejectedError])
def test_a_region_that_is_denied_is_not_waited_for(toy, monkeypatch, kind):
    def refuse(driver, spec, created):
        toy.attempts.append(spec)
        assert len(toy.attempts) <= 2
        raise kind("A policy forbids it.", scope=Scope.REGION)

    monkeypatch.setattr(toy.driver, "create", refuse)
    with pytest.raises(LaunchError, match="A policy forbids it"):
        provisioning.launch(optimizer.plan({"resources": {}}), "demo", retry_until_up=True)


def test_failures_that_are_billed_get_no_more_tries_for_being_in_few_regions(toy):
    stock(many(12, regions=2))
    change = toy.change
    toy.change = lambda thing, **new: new["state"] is State.RUNNING or change(thing, **new)
    with pytest.raises(LaunchError, match="not up after"):
        launch()
    assert len(toy.attempts) == 5


def test_nothing_else_is_tried_while_a_failed_attempt_may_be_running(toy, faults):
    faults.inject("create_node", "capacity", after=1)
    faults.inject("delete", "error", times=ALWAYS)
    with pytest.raises(LeftRunningError, match="node node-1"):
        launch(job={"num_nodes": 2})
    assert len(toy.attempts) == 1
    assert provisioning.status()[0].status is Status.UNKNOWN


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_ctrl_c_or_a_fault_in_the_driver_cleans_up(toy, error):
    def host(rank):
        toy.host = lambda rank: None
        raise error

    toy.host = host
    with pytest.raises(error):
        launch()
    assert (toy.ours(), provisioning.status()) == ([], [])


def test_a_node_that_never_comes_up_is_deleted(toy, monkeypatch):
    change = toy.change
    monkeypatch.setattr(
        toy, "change", lambda thing, **new: new["state"] is State.RUNNING or change(thing, **new)
    )
    with pytest.raises(LaunchError, match="not up after 900 s: node 0 is PENDING"):
        launch()
    assert toy.ours() == []


def test_credentials_that_expire_too_soon_are_warned_of(toy):
    toy.identity = Identity("team", now() + timedelta(hours=2))
    launch("short", {"hours": 1})
    with pytest.warns(OfferbookWarning, match="credentials expire"):
        launch("long", {"hours": 3})


def test_temporary_credentials_are_warned_of_unless_they_are_known_to_last(toy):
    toy.identity = Identity("team", now() + timedelta(hours=2), is_temporary=True)
    launch("known")
    toy.identity = Identity("team", is_temporary=True)
    with pytest.warns(OfferbookWarning, match="do not say when they expire"):
        launch("unknown")


def test_a_name_in_use_is_refused(toy):
    launch()
    with pytest.raises(InputError, match="already a cluster demo"):
        launch("DEMO")
    assert toy.running() == 1


@pytest.mark.parametrize("name", ["../up", "a b", "-x", "github.com", "x" * 41, "a\nHost *", "9"])
def test_a_name_that_is_unsafe_anywhere_is_refused(toy, name):
    with pytest.raises(InputError, match="cannot name a cluster"):
        launch(name)


def test_a_launch_plans_over_usable_clouds_and_names_what_that_left_out(toy, other):
    stock([offer("linode", "cheap", 0.1, "T4")])
    toy.has_credentials = False
    job = optimizer.load_job({"resources": {"accelerators": "T4"}})
    plan, left_out = Launchable().plan(job)
    assert plan.tasks[0].offer.cloud == "other"
    assert [(entry.placement.hourly_price, entry.reason) for entry in left_out] == [
        (0.1, "Offerbook has prices for linode, but cannot launch there."),
        (1.0, "No toy key. Set one."),
    ]
    assert Launchable(need_credentials=False).plan(job)[0].tasks[0].offer.cloud == "toy"
    other.has_credentials = False
    with pytest.raises(PrecheckError, match="No other key"):
        Launchable().plan(job)


def test_what_a_driver_cannot_do_is_skipped_without_a_call(toy, other):
    toy.driver.abilities = Abilities(multi_node=False)
    assert launch(job={"num_nodes": 2}).spec.offer.cloud == "other"
    assert toy.attempts == []


def test_a_disk_that_fills_during_a_launch_leaves_no_machine(toy, fill_disk):
    host = toy.host
    toy.host = lambda rank: fill_disk() or host(rank)
    with pytest.raises(StoreError, match="demo is deleted"):
        launch()
    assert toy.ours() == []


def test_a_closed_pipe_does_not_stop_a_clean_up(toy, faults):
    def say(message):
        if toy.attempts:
            raise BrokenPipeError

    faults.inject("create_node", "capacity", after=1)
    provisioning.launch(optimizer.plan({"num_nodes": 2}), "demo", say=say)
    assert {thing.spec.offer.region for thing in toy.things.values()} == {"south"}
