"""Jobs that a team really asks for and a solver finds hard, with every provider's prices held."""

import json
import sys

import pytest

from benchmarks import hard_jobs
from benchmarks.measuring import in_turns
from benchmarks.table import Row, duration

PLAN = """
import json, optimizer, sys, time
from catalog.config import Prices
job, prices = optimizer.load_job(sys.argv[1]), Prices.model_validate_json(sys.argv[2])
started = time.monotonic()
plan = optimizer.plan(job, prices=prices, time_limit=float(sys.argv[3]))
print(json.dumps({
    "seconds": time.monotonic() - started,
    "gap": plan.gap,
    "hours": plan.total_hours,
    "tasks": len(plan.tasks),
    "prepaid": sum(task.prepaid_nodes for task in plan.tasks[1:]),
}))
"""
SEEDS = range(3)
LARGEST_GAP = 0.01
DEFAULT_LIMIT = 60


@pytest.fixture(scope="module")
def every_provider(process, command, reference_data, tmp_path_factory):
    """A home with the whole reference catalog. The starter adds the clouds that it lacks."""
    folder = tmp_path_factory.mktemp("every_provider")
    process(command, "import", reference_data / "skypilot-catalog", home=folder)
    return folder


@pytest.fixture
def planned(benchmark, process, every_provider, tmp_path):
    """Plans a job for each seed in a new process. Returns the Runs, and what each plan was."""

    def run(make_job, tasks, limit, prices=None):
        files = [tmp_path / f"job{seed}.json" for seed in SEEDS]
        for seed, file in zip(SEEDS, files, strict=True):
            file.write_text(json.dumps(make_job(tasks, seed)))
        settings = json.dumps(prices or {}), str(limit)
        [runs] = in_turns(
            benchmark,
            files,
            lambda file: process(sys.executable, "-c", PLAN, file, *settings, home=every_provider),
        )
        plans = [json.loads(answer["output"]) for answer in runs.answers]
        assert {plan["tasks"] for plan in plans} == {tasks}
        return runs, plans

    return run


def add_rows(table, work, runs, plans, limit):
    """The verdict goes by the worst of the seeds, and by the clock, as the limit does."""
    gap, seconds = (max(plan[key] for plan in plans) for key in ("gap", "seconds"))
    is_met = gap < LARGEST_GAP and seconds <= limit
    target = f"gap under {LARGEST_GAP:.0%} in {limit} s"
    table.append(
        Row(work, duration(runs.cpu), "", f"gap {gap:.2%}", duration(seconds), target, is_met)
    )
    table.memory(work, runs, at_most=1024)


@pytest.mark.parametrize(("tasks", "limit"), [(200, 10), (1000, DEFAULT_LIMIT)])
def test_sweep_with_a_deadline(table, planned, tasks, limit):
    runs, plans = planned(hard_jobs.sweep_with_deadline, tasks, limit)
    assert all(plan["hours"] <= hard_jobs.DEADLINE_HOURS + 1e-6 for plan in plans)
    add_rows(table, f"A sweep of {tasks:,} tasks with a deadline", runs, plans, limit)


@pytest.mark.parametrize(("tasks", "limit"), [(200, 10), (1000, DEFAULT_LIMIT)])
def test_prepaid_nodes(table, planned, tasks, limit):
    runs, plans = planned(hard_jobs.fan_out, tasks, limit, hard_jobs.FOUR_PREPAID_NODES)
    assert {plan["prepaid"] for plan in plans} == {4}
    add_rows(table, f"{tasks:,} tasks with 4 prepaid nodes", runs, plans, limit)


def test_the_limit_covers_finding_candidates(table, planned):
    runs, plans = planned(hard_jobs.each_its_own_memory, 200, 5)
    add_rows(table, "200 CPU tasks, each with its own `memory`", runs, plans, 5)


def test_a_limit_that_cuts_the_search_short(table, planned):
    runs, plans = planned(hard_jobs.sweep_in_lanes, 200, 5)
    gap, seconds = (max(plan[key] for plan in plans) for key in ("gap", "seconds"))
    assert gap > 0, "This job no longer meets the limit, so it cannot show that the limit holds."
    work = "The sweep of 200 under `max_parallel`, cut short"
    cells = duration(runs.cpu), "", f"gap {gap:.2%}", duration(seconds), "a plan in 5 s"
    table.append(Row(work, *cells, seconds <= 5))
