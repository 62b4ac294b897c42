"""Large jobs on the reference catalog. How long they take is measured in `benchmarks/`."""

import pytest

import optimizer
from benchmarks import hard_jobs
from catalog import Catalog
from catalog.config import Prices
from optimizer import attempts
from optimizer.solvers import solving

AMPLE = 3600  # seconds, so that no result here depends on the machine's speed
PREPAID = Prices.model_validate(hard_jobs.FOUR_PREPAID_NODES)


@pytest.fixture(scope="module")
def catalog(reference_home):
    return Catalog(reference_home)


def test_a_sweep_with_a_deadline_is_proven_and_beats_one_region(catalog):
    job = hard_jobs.sweep_with_deadline(200)
    plan = optimizer.plan(job, catalog=catalog, time_limit=AMPLE)
    assert (plan.optimal, plan.gap, plan.solver) == (True, 0, "decomposition")
    assert max(task.start_hours + task.hours for task in plan.tasks) <= job["deadline_hours"] + 1e-6

    for task in job["tasks"]:
        task["resources"]["infra"] = "gcp/us-central1"
    assert plan.total_cost < optimizer.plan(job, catalog=catalog, time_limit=AMPLE).total_cost


def test_a_sweep_costs_what_the_whole_integer_program_finds(catalog, monkeypatch):
    job = hard_jobs.sweep_with_deadline(8)
    for task in job["tasks"]:
        task["resources"] |= {"infra": hard_jobs.BIG_CLOUDS, "country": "US"}
    monkeypatch.setattr(solving, "SMALL_PROGRAM", 0)
    by_paths = optimizer.plan(job, catalog=catalog, time_limit=AMPLE)
    monkeypatch.setattr(solving, "SMALL_PROGRAM", 10**9)
    by_highs = optimizer.plan(job, catalog=catalog, time_limit=AMPLE)
    assert by_highs.solver == "highs"
    assert by_paths.optimal and by_highs.optimal
    assert by_paths.total_cost == pytest.approx(by_highs.total_cost)


def test_prepaid_nodes_go_to_the_longest_tasks(catalog):
    job = hard_jobs.fan_out(200)
    plan = optimizer.plan(job, catalog=catalog, prices=PREPAID, time_limit=AMPLE)
    hours = sorted(task["hours"] for task in job["tasks"][1:])
    assert plan.optimal
    assert sorted(task.task.hours for task in plan.tasks[1:] if task.prepaid_nodes) == hours[-4:]


@pytest.mark.parametrize(
    ("job", "prices", "minimize"),
    [
        (hard_jobs.sweep_with_deadline(40), None, "cost"),
        (hard_jobs.sweep_in_lanes(80), None, "cost"),
        (hard_jobs.fan_out(40), PREPAID, "cost"),
        (hard_jobs.fan_out(40), PREPAID, "time"),
    ],
    ids=["sweep", "lanes", "prepaid", "prepaid-fastest"],
)
def test_a_limit_that_is_up_before_solving_starts_still_gives_a_plan(
    catalog, job, prices, minimize
):
    plan = optimizer.plan(job, catalog=catalog, prices=prices, minimize=minimize, time_limit=1e-6)
    assert plan.total_hours <= job.get("deadline_hours", 100) + 1e-6
    assert sum(task.prepaid_nodes for task in plan.tasks[1:]) <= 4
    assert not plan.optimal
    assert any("ran out of time" in warning for warning in plan.warnings)


def test_the_time_spent_on_candidates_comes_off_the_limit(catalog, monkeypatch):
    now, limits = [0.0], []
    costing, solver = attempts._costing, attempts.Solver

    def slow_costing(*arguments):
        now[0] += 7
        return costing(*arguments)

    def watched_solver(problem, time_limit, **options):
        limits.append(time_limit)
        return solver(problem, time_limit, **options)

    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr(attempts, "_costing", slow_costing)
    monkeypatch.setattr(attempts, "Solver", watched_solver)
    optimizer.plan({"resources": {"accelerators": "T4"}}, catalog=catalog, time_limit=10)
    assert 0 < limits[0] <= 3
