"""The rounding behind the plan page's figures."""

import random
from collections import defaultdict
from operator import attrgetter

import pytest

import optimizer
from offerbook.report.plan_bill import Bill
from tests.support.offers import offer, stock


def planned(tasks):
    return optimizer.plan({"tasks": tasks})


@pytest.mark.parametrize("is_sweep", [True, False])
def test_rounding_moves_no_task_by_a_cent_and_does_not_pile_up(is_sweep):
    stock([offer("aws", "m", 0.1337), offer("gcp", "n1-standard-8", 0.2113, region="us-central1")])
    seeded = random.Random(0)
    tasks = [{"name": "first", "resources": {"infra": "aws"}, "output_gb": 0.05}]
    for number in range(200):
        # The longest runs earn GCP's sustained-use discount, an item below zero.
        hours = 0.13 if is_sweep else seeded.choice([0.2, 3, 600]) * seeded.uniform(1, 1.2)
        resources = {"infra": ("aws", "gcp")[number % 2]}
        tasks.append(
            {"name": f"t{number}", "after": "first", "hours": hours, "resources": resources}
        )
    plan = planned(tasks)
    bill = Bill.of(plan)
    assert bill.text == f"{plan.total_cost:,.2f}"
    assert any(line.units < 0 for line in bill.lines) != is_sweep

    bill_of = bill.split(attrgetter("task"))
    exact = defaultdict(float)
    for task in plan.tasks:
        assert abs(bill_of[task.name].units - 100 * task.cost.total) < 1
        for item in task.items:
            exact[f"{item.billed_by} {item.name.replace('_', ' ')}"] += 100 * item.cost
    for name, own in bill.split(lambda line: f"{line.cloud} {line.name}").items():
        assert own.units == pytest.approx(exact[name], abs=2), name


def test_a_task_that_costs_under_a_cent_is_not_shown_as_free():
    stock([offer("lambda", "m", 0.0042)])
    assert Bill.of(planned([{"name": "tiny"}])).text == "0.0042"
