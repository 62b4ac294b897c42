"""Planning: beside SkyPilot on small jobs, and alone on large ones."""

import json
import random
import sys

import pytest

from benchmarks.measuring import CLOUDS, in_turns
from catalog import Catalog

ACCELERATORS = ("A100:8", "T4:1", "L4:1", "V100:1")
PLAN_A_FILE = """
import optimizer, sys
plan = optimizer.plan(optimizer.load_job(sys.argv[1]))
print(plan.optimal, len(plan.tasks))
"""


def tasks(count, parents, variation=0):
    """The accelerators in turn. `parents` gives the positions that a position waits for."""
    return [
        {
            "name": f"task{number}",
            "after": [f"task{before}" for before in parents(number) if before >= 0],
            "resources": {"accelerators": ACCELERATORS[number % 4], "infra": CLOUDS},
            "num_nodes": 1 + variation if count == 1 else 1,
            "output_gb": 100 + variation,
        }
        for number in range(count)
    ]


def previous(number):
    return [number - 1]


def previous_two(number):
    return [number - 2, number - 1]


def two_of_any_earlier(number):
    return random.Random(number).sample(range(number), min(number, 2))


@pytest.mark.parametrize(
    ("name", "count", "parents", "step", "target"),
    [
        ("one task", 1, previous, 7, 100),
        ("a chain of 10", 10, previous, 20, 300),
        ("a DAG of 6", 6, previous_two, 20, 50),
    ],
    ids=["one", "chain", "dag"],
)
def test_plan(benchmark, table, offerbook, skypilot, home, name, count, parents, step, target):
    for call in (offerbook, offerbook, skypilot):
        call("plan", tasks=tasks(1, parents, variation=50))
    jobs = [tasks(count, parents, variation) for variation in range(20)]
    ours, theirs = in_turns(
        benchmark,
        jobs,
        lambda job: offerbook("plan", tasks=job),
        (lambda job: skypilot("plan", tasks=job), step),
    )
    assert all(answer["optimal"] for answer in ours.answers)
    # The cost models differ, so the plans may. The price of any one machine may not.
    catalog = Catalog(home)
    for task, chosen in zip(jobs[0], theirs.answers[0], strict=True):
        price = chosen.pop("price")
        [offer] = catalog.search(task["resources"]["accelerators"], **chosen, limit=1)
        assert offer.price == pytest.approx(price)
        if count == 1:
            assert ours.answers[0]["prices"] == [pytest.approx(price)]
    table.faster(f"Plan {name}", ours, "SkyPilot", theirs, at_least=target)


@pytest.mark.parametrize(
    ("name", "count", "parents", "seconds"),
    [("a chain of 1,000", 1000, previous, 5), ("a sparse DAG of 100", 100, two_of_any_earlier, 10)],
    ids=["chain", "dag"],
)
def test_large_plan(benchmark, table, process, home, tmp_path, name, count, parents, seconds):
    files = [tmp_path / f"job{variation}.json" for variation in range(3)]
    for variation, file in enumerate(files):
        file.write_text(json.dumps({"tasks": tasks(count, parents, variation)}))
    [ours] = in_turns(
        benchmark, files, lambda file: process(sys.executable, "-c", PLAN_A_FILE, file, home=home)
    )
    assert {answer["output"].strip() for answer in ours.answers} == {f"True {count}"}
    table.seconds(f"New process, plan {name}", ours, under=seconds)
    table.memory(f"New process, plan {name}", ours, at_most=1024)
