"""What the engine keeps from one plan changes no later plan, and does not grow without end."""

import json

import pytest

import catalog
import optimizer
from catalog.config import Prices
from tests.support.offers import offer, stock

pytestmark = pytest.mark.filterwarnings("ignore::catalog.errors.OfferbookWarning")


def planned(resources):
    [task] = optimizer.plan({"resources": resources}).tasks
    return task


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"zone": "a"}, {"zone": "b"}),
        ({"zone": "a", "count": 1}, {"zone": "a", "count": 2}),
    ],
    ids=["zone", "devices"],
)
def test_a_listing_is_not_billed_for_the_disk_of_its_namesake(first, second):
    def listing(rate, columns):
        data = json.dumps({"storageGibPriceHr": rate})
        return offer("cudo", "epyc", 1, "A40", provider_data=data, **columns)

    def disk_cost(columns):
        place = f"cudo/us-east-1/{columns['zone']}"
        devices = f"A40:{columns.get('count', 1)}"
        return planned({"infra": place, "accelerators": devices, "disk_size": 100}).cost.disk

    stock([listing(0.001, first), listing(0.005, second)])
    assert disk_cost(first) == pytest.approx(0.1)
    assert disk_cost(second) == pytest.approx(0.5)


def test_a_plan_is_billed_by_its_own_request_and_prices():
    data = json.dumps({"inet_up_cost": 0.01})
    stock([offer("azure", "nc4", 1, "T4"), offer("vast", "1x", 1, "T4", provider_data=data)])
    own_rate = Prices.model_validate({"egress": [{"cloud": "vast", "per_gb": 2}]})
    cases = [
        ({"infra": "azure"}, None),
        ({"infra": "azure", "disk_size": 900}, None),
        ({"infra": "azure", "disk_tier": "low"}, None),
        ({"infra": "vast"}, None),
        ({"infra": "vast"}, own_rate),
    ]

    def cost(source, resources, prices):
        job = {"resources": {"accelerators": "T4", **resources}, "output_gb": 10}
        job["output_to"] = "internet"
        return optimizer.plan(job, catalog=source, prices=prices).tasks[0].cost

    warm = catalog.Catalog()
    costs = [cost(warm, *case) for case in cases]
    assert costs == [cost(catalog.Catalog(), *case) for case in cases]
    assert len(set(costs)) == len(cases)


def test_the_smaller_default_disk_is_not_kept_for_a_task_with_its_own_image():
    stock([offer("gcp", "n1-standard-8", 1, region="us-central1")])
    usual = planned({}).cost.disk
    with_image = planned({"image_id": "projects/ours/global/images/trainer"}).cost.disk
    assert usual < with_image == planned({"disk_size": 256}).cost.disk


def test_only_so_many_billings_are_kept(monkeypatch):
    monkeypatch.setattr("optimizer.pricing._MOST_BILLINGS", 3)
    names = [f"type{number}" for number in range(8)]
    stock([offer("aws", name, 1, "T4") for name in names])
    for name in names:
        planned({"accelerators": "T4", "instance_type": name})
    [billings] = catalog.default_catalog().engine.kept("billings", dict).values()
    assert 0 < len(billings) <= 3
