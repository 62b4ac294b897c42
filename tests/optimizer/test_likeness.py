"""Offers and tasks that are alike are costed once. Any difference that counts keeps them apart."""

from datetime import UTC, datetime

import pytest

import catalog
import optimizer
from catalog.quotas import Quota, store_quotas
from catalog.times import now
from tests.support.offers import offer, stock

pytestmark = pytest.mark.filterwarnings("ignore::catalog.errors.OfferbookWarning")

SELDOM_SAVED = {"hours": 100, "spot": {"checkpoint_hours": 100}}


def type_planned(task, **options):
    return optimizer.plan(task, **options).tasks[0].offer.instance_type


def test_a_machine_that_will_be_retired_is_unlike_one_that_will_not():
    prices = {"Standard_D8s_v5": 2, "Standard_NC6s_v3": 1}  # the second went on 2025-09-30
    machines = [offer("azure", name, price, region="eastus") for name, price in prices.items()]
    stock(machines, observed_at=datetime(2025, 6, 1, tzinfo=UTC))
    past = catalog.Catalog(as_of="2025-07-01")
    assert type_planned({"hours": 1}, catalog=past) == "Standard_NC6s_v3"
    assert type_planned({"hours": 5000}, catalog=past) == "Standard_D8s_v5"


def test_a_machine_over_quota_is_unlike_one_within_it(home):
    stock([offer("aws", "m5.2xlarge", 1), offer("aws", "m5.xlarge", 2, vcpus=4)])
    quota = Quota("aws", "us-east-1", "L-1216C47A", "vCPUs", 4, 0, now())
    store_quotas(home, "aws", ["us-east-1"], [quota])
    assert type_planned({"hours": 1}) == "m5.xlarge"


def test_machines_that_are_alike_in_one_region_may_differ_in_another():
    stock(
        [
            offer("acme", arch, 1, region=region, arch=arch)
            for arch in ("arm64", "x86_64")
            for region in ("east", "west")
        ]
    )
    for region, other in (("east", "west"), ("west", "east")):
        images = {region: "linux-arm64", other: "linux"}
        [task] = optimizer.plan({"resources": {"image_id": images, "host": "any"}}).tasks
        listed = {(entry.offer.instance_type, entry.offer.region) for entry in task.failover}
        assert listed == {("arm64", region), ("arm64", other), ("x86_64", other)}


@pytest.mark.parametrize(
    "steady", [{"market": "spot", "interruption_rate": 0.01}, {"interruption_rate": 0.9}], ids=str
)
def test_machines_are_unlike_if_one_is_interrupted_more(steady):
    shaky = offer("acme", "shaky", 1, market="spot", interruption_rate=0.9)
    stock([shaky, offer("acme", "steady", 1.01, **steady)])
    task = {"resources": {"market": ["spot", "on_demand"]}, **SELDOM_SAVED}
    assert type_planned(task) == "steady"


@pytest.mark.parametrize(
    "difference",
    [SELDOM_SAVED, {"inputs": [{"location": "aws/eu-west-2", "gb": 5000}]}],
    ids=["spot", "inputs"],
)
def test_tasks_that_share_candidates_are_each_costed_by_their_own_fields(difference):
    east = offer("aws", "east", 1, market="spot", interruption_rate=0.9)
    west = offer("aws", "west", 1.02, market="spot", interruption_rate=0.01, region="eu-west-2")
    stock([east, west])
    usual = {"resources": {"market": "spot"}, "hours": 100}
    plan = optimizer.plan({"tasks": [usual, usual | difference]})
    assert [task.offer.instance_type for task in plan.tasks] == ["east", "west"]
