"""The rounding behind a plan's figures, as text and as a page."""

import random
import re
from collections import defaultdict
from decimal import Decimal
from operator import attrgetter

import pytest

import optimizer
from offerbook.plan_bill import Bill
from tests.support.cli import run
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


def test_the_text_plans_figures_add_up_as_they_are_shown(tmp_path):
    stock([offer("aws", "m", 0.1337)])
    job = tmp_path / "job.yaml"
    job.write_text(
        "tasks: [{name: a, hours: 0.41}, {name: b, hours: 0.78}, {name: c, hours: 1.3},"
        " {name: d, hours: 0.17, sweep: {SEED: [1, 2, 3]}}]"
    )
    shown = run("plan", job).stdout
    rows = shown.partition("\n\n")[0].splitlines()[1:]
    totals = []
    for row, items in zip(rows, re.findall("Items: .*", shown), strict=True):
        *parts, total = map(Decimal, row.split()[-5:-1])
        assert sum(parts) == total == sum(map(Decimal, re.findall(r"\$([\d.]+)", items)))
        totals.append(total)
    assert f"Total: ${sum(totals)} over" in shown


def test_the_text_plan_keeps_decimal_hours_for_scripts_that_read_it():
    stock([offer("aws", "m", 0.1337)])
    shown = run("plan", "--cpus", "1+", "--hours", "25.122").stdout
    assert " 25.122 " in shown.splitlines()[1]
    assert "over 25.122 h (optimal)" in shown
