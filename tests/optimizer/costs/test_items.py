"""What a launch creates is in the plan, item by item."""

import json
import pickle
from dataclasses import replace
from datetime import UTC, datetime

import pytest

import optimizer
from catalog import Catalog, StoreError
from catalog.rates.publish import publish_rates
from catalog.rates.schema import Rate
from optimizer.circumstances import FIRST_RULES
from optimizer.job.job_files import parse_job
from tests.support.cli import run
from tests.support.offers import offer, stock
from tests.support.planning import first

JANUARY = datetime(2026, 1, 5, tzinfo=UTC)


def items_of(task):
    costs = {}
    for item in task.items:
        costs[item.name] = costs.get(item.name, 0) + item.cost
    for part, cost in task.cost._asdict().items():
        assert sum(item.cost for item in task.items if item.part == part) == pytest.approx(cost)
    return costs


def configure(home, text):
    (home / "config.yaml").write_text(text)


def fetched(cloud, *rates, at=JANUARY):
    return publish_rates(cloud, rates, source="test-list", observed_at=at, force=True)


def gp3(price, region="us-east-1"):
    return Rate("aws", "disk", "gp3", price, "gb_month", region)


def vast(listing, price, **rates):
    data = {"id": listing, "storage_cost": 0, "verification": "verified"} | rates
    fields = {"region": "US", "offer_id": str(listing), "provider_data": json.dumps(data)}
    return offer("vast", f"listing-{listing}", price, "H100", 1, **fields)


def test_each_node_has_an_address_unless_the_settings_turn_it_off(home):
    stock([offer("aws", "m", 1, region="us-east-1")])
    text = "{num_nodes: 3, hours: 100}"
    assert items_of(first(text))["address"] == pytest.approx(3 * 100 * 0.005)
    assert first(text).cost.compute == pytest.approx(301.5)

    configure(home, "clouds: {aws: {public_ip: false}}")
    plan = optimizer.plan(parse_job(text))
    assert "address" not in items_of(plan.tasks[0])
    assert any("NAT gateway" in text for text in plan.not_counted)


def test_a_spot_vm_has_its_own_rate_and_a_slice_an_address_for_each_host():
    stock(
        [
            offer("gcp", "e2-standard-8", 1, region="us-central1", market="spot"),
            offer("gcp", "tpu-v6e-8", 20, "tpu-v6e", 8, region="us-central1"),
            offer("gcp", "tpu-v6e-32", 80, "tpu-v6e", 32, region="us-central1"),
        ]
    )
    addresses = [
        items_of(first(f"resources: {resources}"))["address"]
        for resources in ("{use_spot: true}", "{gpus: tpu-v6e-8}", "{gpus: tpu-v6e-32}")
    ]
    assert addresses == pytest.approx([0.0025, 0.005, 8 * 0.005])


@pytest.mark.parametrize(
    ("settings", "gb", "monthly"),
    [("{}", 256, 195), ("{}", 2, 130), ("{io2_iops: 40000}", 256, 32_000 * 0.065 + 8000 * 0.0455)],
)
def test_io2_is_billed_for_the_iops_that_the_driver_provisions(home, settings, gb, monthly):
    configure(home, f"clouds: {{aws: {settings}}}")
    stock([offer("aws", "m", 1, region="us-east-1")])
    task = first(f"{{hours: 730, resources: {{disk_tier: ultra, disk_size: {gb}}}}}")
    assert items_of(task)["iops"] == pytest.approx(monthly)


def test_a_hyperdisk_is_billed_for_its_size_and_for_performance_beyond_the_baseline():
    stock([offer("gcp", "n4-standard-8", 1, region="us-central1")])
    items = items_of(first("{hours: 730, resources: {disk_size: 1000}}"))
    assert [items[name] for name in ("boot_disk", "iops", "throughput")] == pytest.approx(
        [80, 2000 * 0.005, 250 * 0.04]
    )


def test_a_dearer_machine_wins_if_its_kind_of_disk_is_cheaper():
    cheaper = [
        offer("gcp", f"e2-standard-{n}", 1 + n / 1000, region="us-east1") for n in (8, 16, 32)
    ]
    stock([*cheaper, offer("gcp", "n4-standard-8", 1.1, region="us-east1")])
    fetched("gcp", Rate("gcp", "disk", "pd-balanced", 0.3, "gb_month", "us-east1"))
    assert first("resources: {disk_size: 1000}").offer.instance_type == "n4-standard-8"


@pytest.mark.parametrize(
    ("name", "hours", "paid"),
    [
        ("n1-standard-8", 182.5, 182.5),
        ("n1-standard-8", 365, 365 * 0.9),
        ("n1-standard-8", 730, 730 * 0.7),
        ("custom-8-32768", 730 + 365, 730 * 0.7 + 365 * 0.9),
        ("n2-standard-8", 730, 730 * 0.8002),
        ("e2-standard-8", 730, 730),
    ],
)
def test_sustained_use_is_earned_by_the_quarter_of_a_month(name, hours, paid):
    stock([offer("gcp", name, 1, region="us-central1")])
    task = first(f"hours: {hours}")
    items = items_of(task)
    assert items["machine"] + items.get("sustained_use", 0) == pytest.approx(paid)
    assert any("self-serve" in note for note in task.notes) == (paid < hours)


@pytest.mark.parametrize("gpu", [None, "T4"])
def test_sustained_use_changes_the_winner_but_not_for_an_invoiced_account(home, gpu):
    def machine(name, price):
        return offer("gcp", name, price, gpu, gpu and 1, region="us-central1")

    stock([*(machine(f"e2-{n}", 1 + n / 100) for n in range(3)), machine("n1-standard-8", 1.2)])
    text = "{hours: %s, resources: {gpus: %s}}"
    assert first(text % (100, gpu or "null")).offer.instance_type == "e2-0"
    assert first(text % (730, gpu or "null")).offer.instance_type == "n1-standard-8"
    configure(home, "clouds: {gcp: {sustained_use: false}}")
    assert first(text % (730, gpu or "null")).offer.instance_type == "e2-0"


def test_sustained_use_is_for_on_demand_at_the_list_price(home):
    machine = offer("gcp", "n1-standard-8", 1, region="us-central1")
    stock([machine, machine._replace(market="spot")])
    assert "sustained_use" not in items_of(first("{hours: 730, resources: {use_spot: true}}"))
    configure(home, "prices: {discounts: [{cloud: gcp, percent: 10}]}")
    items = items_of(first("hours: 730"))
    assert (items["machine"], "sustained_use" in items) == (pytest.approx(657), False)
    assert "which would take 30% off the list price" in " ".join(first("hours: 730").notes)


@pytest.mark.parametrize(
    ("cloud", "name", "price", "hours", "compute"),
    [
        ("oci", "BM.Standard3.64", 6, "10m", 6),
        ("oci", "VM.Standard3.64", 6, "10m", 1),
        ("oci", "VM.Standard3.64", 6, "30s", 0.1),
        ("lambda", "big", 60, "90s", 2),
        ("lambda", "big", 60, "0.1", 6),
        ("do", "s-1vcpu-1gb", 0.009, "0.5", 0.01),
        ("do", "s-1vcpu-1gb", 0.009, "730", 0.009 * 672),
    ],
)
def test_time_is_billed_by_the_providers_terms(cloud, name, price, hours, compute):
    stock([offer(cloud, name, price)])
    task = first(f"hours: {hours}")
    assert task.cost.compute == pytest.approx(compute)
    assert (len(items_of(task)) == 3) == (compute != pytest.approx(price * task.hours))


def test_a_minimum_decides_a_short_task():
    metal = [offer("oci", f"BM.Standard.{n}", 1 + n / 100) for n in range(3)]
    stock([*metal, offer("oci", "VM.Standard", 2)])
    assert first("hours: 10m").offer.instance_type == "VM.Standard"
    assert first("hours: 40m").offer.instance_type == "BM.Standard.0"


def test_prepaid_hours_are_billed_whatever_the_use():
    def listing(name, price, prepaid):
        data = {"provider": "p", "cloudId": name, "gpuType": "H100", "socket": "SXM5"}
        data = json.dumps(data | {"prepaidTime": prepaid})
        return offer("primeintellect", name, price, "H100", 1, offer_id=name, provider_data=data)

    stock([listing("by-the-day", 1, 24), listing("by-the-hour", 2, None)])
    text = "{hours: %s, resources: {gpus: H100}}"
    assert first(text % 10).offer.instance_type == "by-the-hour"
    task = first(text % 20)
    assert items_of(task) == {"machine": 20, "prepaid_hours": 4, "boot_disk": 0}
    assert task.launchable


@pytest.mark.parametrize(
    ("settings", "cost"),
    [("{}", None), ("{load_balancer_hourly: 0.025}", 2.5), ("{service_type: NodePort}", 0)],
)
def test_a_load_balancer_is_counted_once_or_named_as_unknown(home, settings, cost):
    configure(home, f"clouds: {{kubernetes: {settings}}}")
    stock([offer("kubernetes", "node", 1)])
    task = first("{hours: 100, num_nodes: 2, resources: {ports: 8080}}")
    assert items_of(task).get("load_balancer", 0) == pytest.approx(cost or 0)
    assert task.compute_is_known == (cost is not None)
    assert first("hours: 100").compute_is_known


def test_a_vast_host_bills_traffic_both_ways():
    stock(
        [
            vast(1, 1.0, inet_down_cost=0.04, inet_up_cost=0.001),
            vast(2, 1.1, inet_down_cost=0.001, inet_up_cost=0.04),
            offer("aws", "m", 1, region="us-east-1"),
        ]
    )
    text = "{resources: {gpus: H100}, inputs: [{location: aws/us-east-1, gb: 100}]}"
    task = first(text)
    assert task.offer.offer_id == "2"
    bills = {(item.name, item.billed_by): item.cost for item in task.items if item.part == "egress"}
    assert bills == pytest.approx({("transfer", "aws"): 9, ("transfer_in", "vast"): 0.1})

    tasks = [
        {"name": "train", "resources": {"gpus": "H100"}, "output_gb": 1000},
        {"name": "pack", "resources": {"infra": "aws"}, "after": ["train"]},
    ]
    train, pack = optimizer.plan({"tasks": tasks}).tasks
    assert (train.offer.offer_id, pack.cost.egress) == ("1", pytest.approx(1))
    assert train.failover[1].extra_cost == pytest.approx(0.1 + 39)


def test_an_own_rate_replaces_a_hosts_and_a_missing_one_is_unknown(home):
    stock([vast(1, 1, inet_up_cost=0.001)])
    text = "{inputs: [{location: internet, gb: 5}], output_gb: 100, output_to: internet}"
    assert first(text).cost.egress == pytest.approx(0.1)
    assert first(text).unknown_costs == ("moving 5 GB into the vast host (rate unknown)",)
    configure(home, "prices: {egress: [{cloud: vast, per_gb: 0.02}]}")
    assert first(text).cost.egress == pytest.approx(2)


def test_included_transfer_counts_towards_later_tasks_elsewhere():
    small = [offer("do", f"s-2vcpu-2gb{kind}", 0.02, region="nyc1") for kind in ("", "-amd")]
    stock(
        [
            *small,
            offer("do", "s-2vcpu-2gb-intel", 0.021, region="nyc1"),
            offer("do", "s-4vcpu-8gb", 0.03, region="nyc1"),
            offer("aws", "m", 1, region="us-east-1"),
        ]
    )

    def plan(infra):
        make = {"name": "make", "hours": 336, "output_gb": 4000, "resources": {"infra": "do"}}
        use = {"name": "use", "after": ["make"], "resources": {"infra": infra}}
        return optimizer.plan({"tasks": [make, use]}).tasks

    make, use = plan("aws")
    assert make.offer.instance_type == "s-4vcpu-8gb"  # it earns 2,500 GB, and the others 1,500
    assert (items_of(use)["included_transfer"], use.cost.egress) == pytest.approx((-25, 15))
    make, use = plan("do")
    assert (make.hourly_price, use.cost.egress) == (0.02, 0)


def test_a_fetched_rate_outranks_the_table_and_is_pinned_by_a_saved_plan(home, tmp_path):
    stock([offer("aws", "m", 1, region=region) for region in ("us-east-1", "us-east-2")])
    job = parse_job("{hours: 730, resources: {disk_size: 1000}}")
    old = fetched("aws", gp3(0.07, "us-east-2")).snapshot
    plan = optimizer.plan(job)
    [task] = plan.tasks
    assert (task.offer.region, task.cost.disk) == ("us-east-2", pytest.approx(70))
    assert [(item.source, item.observed_at) for item in task.items if item.part == "disk"] == [
        ("test-list", JANUARY)
    ]
    optimizer.save_plan(plan, tmp_path / "plan.json")

    fetched("aws", gp3(0.09, "us-east-2"), at=JANUARY.replace(month=2))
    configure(home, "clouds: {aws: {public_ip: false}}")
    assert optimizer.plan(job).tasks[0].offer.region == "us-east-1"
    saved = optimizer.load_plan(tmp_path / "plan.json")
    assert saved.tasks[0].items == optimizer.reproduce(saved).tasks[0].items == task.items
    assert Catalog(as_of="2026-01-20").rate_book.snapshots == {"aws": old}

    pickled = pickle.dumps(plan)
    old.path.unlink()
    with pytest.raises(StoreError, match=old.id):
        optimizer.reproduce(saved)
    assert pickle.loads(pickled).tasks[0].failover[1].cost.disk == pytest.approx(80)


def test_a_saved_plan_keeps_the_settings_that_shaped_its_bill(home, tmp_path):
    stock([offer("gcp", "n1-standard-8", 1, region="us-central1")])
    configure(home, "clouds: {gcp: {public_ip: false, sustained_use: false}}")
    optimizer.save_plan(optimizer.plan({"hours": 730}), tmp_path / "plan.json")
    configure(home, "")
    assert (
        optimizer.reproduce(optimizer.load_plan(tmp_path / "plan.json")).tasks[0].cost.compute
        == 730
    )


def test_a_plan_of_the_first_rules_keeps_its_rates_and_says_what_it_leaves_out():
    stock([offer("aws", "m", 1, region="ap-southeast-5")])
    fetched("aws", gp3(0.5, "ap-southeast-5"))
    plan = optimizer.plan({"hours": 730, "output_gb": 100, "output_to": "internet"})
    assert plan.tasks[0].cost == pytest.approx((733.65, 128, 10.8))
    old = replace(plan, circumstances=replace(plan.circumstances, rules=FIRST_RULES))
    again = optimizer.reproduce(old)
    assert again.tasks[0].cost == pytest.approx((730, 20.48, 12))
    assert "public addresses" in again.not_counted
    assert any("recalled" in warning for warning in again.warnings)


def test_a_recalled_rate_is_named_until_a_fetched_one_takes_its_place():
    stock([offer("azure", "Standard_D8s_v5", 1, region="uaenorth")])
    job = {"output_gb": 100, "output_to": "internet"}
    [warning] = [text for text in optimizer.plan(job).warnings if "recalled" in text]
    assert "the azure rates for the boot disk and transfer are from a fallback table" in warning
    assert "offerbook refresh azure" in warning
    fetched(
        "azure",
        Rate("azure", "egress", "internet", 0.1, "gb", "uaenorth"),
        Rate("azure", "disk", "StandardSSD_LRS", 20, "disk_month", "uaenorth", up_to=256),
    )
    plan = optimizer.plan(job)
    assert plan.tasks[0].cost.egress == pytest.approx(10)
    assert not any("recalled" in text for text in plan.warnings)
    assert "the boot disk and transfer are of 2026-01-05" in " ".join(plan.tasks[0].notes)


def test_the_command_line_shows_the_items_and_what_is_not_counted():
    stock([offer("gcp", "n1-standard-8", 1, region="us-central1")])
    text = run("plan", "--hours", "730").stdout
    assert "machine $730.00, sustained use -$219.00, address $3.65, boot disk $20.00" in text
    assert "Not counted: tax; " in text
    assert "the gcp rates for the public address and the boot disk are from a fallback" in text
    plan = json.loads(run("plan", "--hours", "730", "--format", "json").stdout)
    [task] = plan["tasks"]
    assert sum(item["cost"] for item in task["items"]) == pytest.approx(plan["total_cost"])
    assert {item["billed_by"] for item in task["items"]} == {"gcp"}
    assert "tax" in plan["not_counted"]


def test_a_bucket_that_is_copied_is_counted_for_each_node():
    stock([offer("aws", "m", 5, region="us-east-1"), offer("lambda", "m", 1)])
    mount = "{source: s3://set/x, region: us-east-1, gb: 100, mode: %s}"
    text = f"{{num_nodes: 8, file_mounts: {{/data: {mount}}}, resources: {{infra: %s}}}}"
    assert first(text % ("COPY", "lambda")).cost.egress == pytest.approx(72)
    assert first(text % ("COPY", "null")).offer.cloud == "aws"
    assert first(text % ("MOUNT", "null")).cost.egress == pytest.approx(9)


def test_a_mistake_in_a_clouds_settings_is_named(home):
    stock([offer("aws", "m", 1, region="us-east-1")])
    configure(home, "clouds: {aws: {io2_iops: many, public_ip: false}}")
    [warning] = [text for text in optimizer.plan({}).warnings if "default settings" in text]
    assert "io2_iops" in warning


def test_transfers_that_share_a_free_allowance_say_what_they_cost_together():
    stock([offer("oci", "VM.m", 1, region="af-johannesburg-1")])
    task = {"output_gb": 10_000, "output_to": "internet"}
    warnings = " ".join(optimizer.plan({"tasks": [task] * 4}).warnings)
    assert "together, these would cost $1,488.00 more" in warnings


def fan_out(readers, **source):
    stock([offer("oci", "VM.m", 1, region="af-johannesburg-1")])
    stock([offer("aws", "m", 2, region="us-east-1")])
    reader = {"after": ["source"], "resources": {"infra": "aws"}}
    return optimizer.plan({"tasks": [{"name": "source", **source}, *[reader] * readers]})


@pytest.mark.parametrize(("readers", "cloud"), [(2, "oci"), (3, "aws")])
def test_a_free_tier_draws_a_task_only_while_it_covers_all_its_readers(readers, cloud):
    plan = fan_out(readers, output_gb=4000)
    assert plan.tasks[0].offer.cloud == cloud
    assert plan.optimal and sum(task.cost.egress for task in plan.tasks) == 0


def test_a_tasks_readers_and_final_output_share_one_free_tier():
    plan = fan_out(3, output_gb=4000, output_to="internet", resources={"infra": "oci"})
    each = (4 * 4000 - 10_240) * 0.05 / 4
    assert [task.cost.egress for task in plan.tasks] == pytest.approx([each] * 4)
    assert not any("together" in warning for warning in plan.warnings)


def test_a_failover_entry_counts_the_free_tier_as_the_plan_would():
    free = fan_out(3, output_gb=4000)
    pinned = fan_out(3, output_gb=4000, resources={"infra": "oci"})
    _, on_oci = free.tasks[0].failover
    assert on_oci.extra_cost == pytest.approx(pinned.total_cost - free.total_cost)


def test_an_estimated_rate_is_marked_on_the_frontier_and_on_a_runner_up():
    stock([offer("aws", "m", 1, region="us-east-1"), offer("aws", "m", 2, region="ap-southeast-5")])
    assert "ap-southeast-5 [estimated rate]: $" in run("plan", "--hours", "1").stdout
    frontier = run("plan", "--infra", "aws/ap-southeast-5", "--frontier")
    assert "[estimated rate]" in frontier.stdout
    assert "only recalled or estimated" in frontier.stderr


def test_an_allowance_stops_growing_with_the_bill():
    stock([offer("do", "s-2vcpu-4gb", 0.036, region="nyc1")])
    task = first("{hours: 1460, output_gb: 20000, output_to: internet}")
    assert items_of(task)["included_transfer"] == pytest.approx(-80)


def test_an_own_rate_holds_between_two_hosts_of_one_region(home):
    configure(home, "prices: {egress: [{cloud: vast, per_gb: 0.01}]}")
    stock([vast(1, 1, inet_up_cost=0.001, inet_down_cost=0)])
    plan = optimizer.plan({"tasks": [{"name": "a", "output_gb": 1000}, {"after": ["a"]}]})
    assert plan.tasks[1].cost.egress == pytest.approx(10)
