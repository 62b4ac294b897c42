import itertools
import json
import logging
import os
import random
import re
import subprocess
import sys
from collections import defaultdict
from functools import partial

import pytest

import optimizer
from optimizer import planner
from optimizer.costs.model import Costing
from optimizer.costs.places import place
from optimizer.costs.transfer import Tariffs
from tests.support.offers import offer, stock
from tests.support.planning import ADDRESS, DISK, first


def test_a_faster_gpu_can_win_and_a_deadline_can_force_it(offers):
    job = "resources: {accelerators: {H100:8, A100-80GB:8}}\nhours: {H100: 10, A100-80GB: %s}\n"
    assert first(job % 20).offer.accelerator == "H100"
    assert first(job % 15).offer.accelerator == "A100-80GB"
    assert first(job % 15, minimize="time").offer.accelerator == "H100"
    hurried = first(job % 15 + "deadline: 12")
    assert [option.offer.accelerator for option in hurried.failover] == ["H100"]
    assert "cheaper, but the job would take 15 h" in hurried.runners_up[0].reason
    assert [point.total_hours for point in optimizer.frontier(optimizer.parse_job(job % 15))] == [
        15,
        10,
    ]


@pytest.mark.parametrize(
    "limits", [{"budget": 1}, {"deadline_hours": 1}, {"budget": 1, "deadline_hours": 1}]
)
def test_an_impossible_limit_names_one_that_works(offers, limits):
    job = {"resources": {"gpus": "H100:8"}, "hours": 3}
    with pytest.raises(optimizer.NoPlanError) as caught:
        optimizer.plan(job, **limits)
    assert caught.value.suggestion.keys() == limits.keys()
    assert optimizer.plan(job, **caught.value.suggestion).total_hours == 3


@pytest.mark.parametrize("seed", range(15))
def test_pruned_plans_match_brute_force_over_the_catalog(seed):
    rng = random.Random(seed)
    regions = [
        "aws/us-east-1",
        "aws/us-east-2",
        "aws/us-west-2",
        "gcp/us-east1",
        "gcp/europe-west4",
        "lambda/us-east-1",
    ]
    rows = [
        offer(
            where.split("/")[0],
            f"n1-standard-{n}",  # a series that boots from pd-balanced on GCP
            rng.randint(1, 20),
            rng.choice(["T4", "L4"]),
            region=where.split("/")[1],
        )
        for n, where in enumerate(rng.choices(regions, k=12))
    ]
    stock(rows)
    tasks = [
        {
            "name": str(n),
            "after": [str(number) for number in range(n) if rng.random() < 0.8],
            "output_gb": rng.choice([0, 30, 200]),
        }
        | {"resources": {"gpus": rng.choice(rows).accelerator}}
        for n in range(4)
    ]

    beside = {cloud: defaultdict(partial(float, DISK[cloud] + ADDRESS[cloud])) for cloud in DISK}
    beside["gcp"]["europe-west4"] = 0.11 * 200 / 730 + ADDRESS["gcp"]

    def cost(chosen):
        places = [place(option.cloud, option.region) for option in chosen]
        moves = ((int(parent), n) for n, task in enumerate(tasks) for parent in task["after"])
        egress = sum(
            Tariffs().between(places[a], places[b]).cost(tasks[a]["output_gb"]) for a, b in moves
        )
        return egress + sum(option.price + beside[option.cloud][option.region] for option in chosen)

    fitting = (
        [row for row in rows if row.accelerator == task["resources"]["gpus"]] for task in tasks
    )
    plan = optimizer.plan({"tasks": tasks})
    assert plan.total_cost == pytest.approx(min(map(cost, itertools.product(*fitting))))
    chosen = [task.offer for task in plan.tasks]
    for other in plan.tasks[1].failover:
        assert cost([chosen[0], other.offer, *chosen[2:]]) == pytest.approx(
            plan.total_cost + other.extra_cost
        )


def test_the_plan_depends_on_neither_the_order_of_any_of_nor_the_hash_seed(tmp_path):
    stock(
        [
            offer(cloud, "m", 1, gpu, region=r)
            for cloud in "abc"
            for r in "xy"
            for gpu in ("T4", "L4")
        ]
    )
    outputs = set()
    for seed, order in enumerate(("abc", "cab")):
        task = {
            "output_gb": 1,
            "resources": {
                "gpus": {"T4": 1, "L4": 1},
                "any_of": [{"infra": name} for name in order],
            },
        }
        (tmp_path / "job.json").write_text(json.dumps({"tasks": [task, task | {"after": "task1"}]}))
        command = [
            sys.executable,
            "-m",
            "offerbook",
            "plan",
            tmp_path / "job.json",
            "--failover",
            "0",
        ]
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        outputs.add(subprocess.check_output([*command, "--format", "csv"], env=environment))
    assert len(outputs) == 1


def test_the_log_tells_the_candidates_the_solver_and_the_time(offers, caplog):
    with caplog.at_level(logging.DEBUG, "offerbook.optimizer"):
        optimizer.plan({"resources": {"gpus": "H100:8"}, "envs": {"HF_TOKEN": "hunter2"}})
    assert "Task 'task' has 1 candidates" in caplog.text
    assert re.search(r"Planned in [\d.]+ s by dynamic_programming", caplog.text)
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("seed", range(8))
def test_plans_are_exact_with_discounts_minimums_allowances_and_hosts_rates(seed):
    """Each choice is costed by its items, which share no sums with the solvers' arrays."""
    rng = random.Random(seed)
    names = {
        "gcp/us-east1": ["e2-a", "e2-b", "e2-c", "n1-a", "n2-a", "n4-a"],
        "do/nyc1": ["s-1vcpu-1gb", "s-2vcpu-2gb", "s-2vcpu-2gb-amd", "s-4vcpu-8gb"],
        "do/ams3": ["s-1vcpu-1gb", "s-4vcpu-8gb"],
        "oci/us-ashburn-1": ["BM.a", "VM.a"],
    }
    rows = [
        offer(where.split("/")[0], name, rng.randint(40, 60) / 1000, region=where.split("/")[1])
        for where, types in names.items()
        for name in types
    ]
    for number in range(2):
        rates = {name: rng.choice([0, 0.002, 0.02]) for name in ("inet_up_cost", "inet_down_cost")}
        data = json.dumps({"id": number, "storage_cost": 0.01} | rates)
        rows.append(offer("vast", f"v{number}", 0.05, offer_id=str(number), provider_data=data))
    stock(rows)
    tasks = [
        {
            "name": str(position),
            "after": [
                str(before) for before in range(position) if before == position - 1 or seed % 2
            ],
            "hours": rng.choice([0.2, 300, 730]),
            "output_gb": rng.choice([100, 3000]),
            "output_to": rng.choice([None, "internet"]),
            "resources": {"host": "any", "disk_size": 50},
        }
        for position in range(3)
    ]
    job = optimizer.load_job({"tasks": tasks})
    job, finder = planner._today(job, None, None, (), launchable_only=False)
    costing, every = Costing(job, finder, {}), finder.every(job.tasks[0]).items
    assert len(every) == len(rows)

    def total(chosen):
        picks = [(task, one, task.hours) for task, one in zip(job.tasks, chosen, strict=True)]
        senders = [costing.sender(*pick) for pick in picks]
        placements = [costing.placement(*pick, senders) for pick in picks]
        assert not any(placement.unknown_costs for placement in placements)
        return sum(placement.cost.total for placement in placements)

    plan = optimizer.plan(job)
    assert plan.optimal
    assert plan.total_cost == pytest.approx(min(map(total, itertools.product(every, repeat=3))))
    by_key = {candidate.offer.key: candidate for candidate in every}
    before, _, after = (by_key[task.offer.key] for task in plan.tasks)
    for other in plan.tasks[1].failover:
        swapped = total([before, by_key[other.offer.key], after])
        assert swapped == pytest.approx(plan.total_cost + other.extra_cost)
