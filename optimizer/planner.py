"""`plan` and `frontier`: from a job to plans."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from catalog import Catalog, default_catalog
from catalog.config import Config, Prices, load_config
from catalog.errors import InputError, warn
from catalog.gc_pause import collector_paused
from catalog.quotas import Quotas
from catalog.rates.book import RateBook
from catalog.yaml_files import Document
from optimizer.alternatives import Alternatives
from optimizer.attempts import DEFAULT_TIME_LIMIT, solve_job
from optimizer.blocklist import Block, Blocked
from optimizer.circumstances import Circumstances, unusable_settings
from optimizer.constraints import NoPlanError
from optimizer.costs.charges import Biller, FirstBiller
from optimizer.costs.model import Costing, runs_in_sequence
from optimizer.costs.transfer import Tariffs
from optimizer.finder import Finder, check_exclusion
from optimizer.job.defaults import with_defaults
from optimizer.job.job_files import load_job
from optimizer.job.jobs import Job
from optimizer.notes import plan_warnings, task_notes
from optimizer.plans import Plan, TaskPlan
from optimizer.pricing import Inputs
from optimizer.solvers.problem import Solution
from optimizer.solvers.solving import Solver

_log = logging.getLogger("offerbook.optimizer.planner")


def plan(
    job: Job | Mapping[str, Any],
    *,
    catalog: Catalog | None = None,
    prices: Prices | None = None,
    blocked: Iterable[Blocked] = (),
    minimize: Literal["cost", "time"] | None = None,
    budget: float | None = None,
    deadline_hours: float | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    launchable_only: bool = False,
) -> Plan:
    """The best way to run the whole job, under config.yaml's rules. It never uses the network.

    Args:
        prices: the user's own prices; by default those in config.yaml.
        blocked: offers to leave out: Blocks, offers, or places such as "aws/us-east-1".
        minimize, budget, deadline_hours: in place of the job's own.
        time_limit: seconds for the whole plan, after which the best so far comes back as not
            `optimal`. If there is none yet, the search goes on until there is one.
        launchable_only: leave out the offers that Offerbook cannot launch, and not just mark them.

    Raises:
        NoPlanError: naming the constraint at fault and the nearest request that works.
    """
    started = time.monotonic()
    job = with_limits(job, minimize=minimize, budget=budget, deadline_hours=deadline_hours)
    whole, finder = _today(job, catalog, prices, blocked, launchable_only)
    try:
        return _best_plan(whole, finder, time_limit, started)
    except NoPlanError as error:
        is_about_a_task = error.constraint not in ("budget", "deadline_hours", "time_limit")
        if is_about_a_task and (added := _added_by_defaults(job, whole)):
            error.args = (f"{error}\nFrom `defaults.resources` in config.yaml: {added}.",)
        raise


def _added_by_defaults(job: Job, whole: Job) -> str:
    names: set[str] = set()
    for written, merged in zip(job.tasks, whole.tasks, strict=True):
        own = written.resources.model_dump(exclude_defaults=True)
        names |= merged.resources.model_dump(exclude_defaults=True).keys() - own.keys()
    return ", ".join(f"`{name}`" for name in sorted(names))


def plan_again(saved: Plan, catalog: Catalog) -> Plan:
    """The plan for the same job, own prices and circumstances. It reads no config.yaml."""
    finder = _finder(saved.job, catalog, saved.prices, saved.blocked, saved.circumstances)
    return _best_plan(saved.job, finder, DEFAULT_TIME_LIMIT, time.monotonic())


def _best_plan(job: Job, finder: Finder, time_limit: float, started: float) -> Plan:
    def solve(solver: Solver) -> list[Solution]:
        best = solver.best(job.minimize, job.deadline_hours, job.budget)
        return [best] if best else []

    costing, _, [solution] = solve_job(job, finder, solve, time_limit, started)
    _log.info(
        "Planned in %.3f s by %s: $%.2f over %.5g h, with a gap of %.2f%%",
        time.monotonic() - started,
        solution.solver,
        solution.cost,
        solution.hours,
        solution.gap * 100,
    )
    return _as_plan(costing, solution, finder)


def frontier(
    job: Job | Mapping[str, Any],
    *,
    catalog: Catalog | None = None,
    prices: Prices | None = None,
    blocked: Iterable[Blocked] = (),
    time_limit: float = DEFAULT_TIME_LIMIT,
) -> list[Plan]:
    """The plans that trade cost for time, from the cheapest to the fastest."""
    started = time.monotonic()
    whole, finder = _today(with_limits(job), catalog, prices, blocked, launchable_only=False)

    def solve(solver: Solver) -> list[Solution]:
        return solver.frontier(whole.deadline_hours, whole.budget)

    costing, _, points = solve_job(whole, finder, solve, time_limit, started)
    _log.info("Found a frontier of %d plans in %.3f s", len(points), time.monotonic() - started)
    return [_as_plan(costing, point, finder) for point in points]


def with_limits(job: Job | Mapping[str, Any], **limits: Any) -> Job:
    """The job, with those of `limits` that are not None in place of its own."""
    job = job if isinstance(job, Job) else load_job(job)
    given = {name: value for name, value in limits.items() if value is not None}
    return Document("The request", dict(job) | given).validate(Job) if given else job


def _today(
    job: Job,
    catalog: Catalog | None,
    prices: Prices | None,
    blocked: Iterable[Blocked],
    launchable_only: bool,
) -> tuple[Job, Finder]:
    """The job with the team's defaults, and a finder that goes by today's settings."""
    catalog = catalog or default_catalog()
    try:
        config = load_config(catalog.home)
    except InputError as error:
        if prices is None:
            raise
        # A caller that brings its own prices has never needed the file.
        warn(f"This plan goes without the rules in config.yaml. {error}")
        config = Config()
    job = with_defaults(job, config)
    circumstances = Circumstances.today(catalog, config, launchable_only)
    prices = config.prices if prices is None else prices
    finder = _finder(job, catalog, prices, blocked, circumstances)
    finder.warnings |= dict.fromkeys(unusable_settings(config))
    return job, finder


def _finder(
    job: Job,
    catalog: Catalog,
    prices: Prices,
    blocked: Iterable[Blocked],
    circumstances: Circumstances,
) -> Finder:
    engine = catalog.engine
    given = [blocked] if isinstance(blocked, str) else list(blocked)
    blocks = tuple(map(Block.of, given))
    for entry in given:
        if isinstance(entry, str):
            check_exclusion(engine, entry)
    shared = bool(prices.prepaid) and not runs_in_sequence(job.in_order())
    biller: Biller | FirstBiller
    if circumstances.counts_whole_bill:
        book = catalog.rate_book
        tariffs = Tariffs(prices.egress, book)
        biller = Biller(book, circumstances.billing, tariffs)
    else:
        book = RateBook()
        tariffs = Tariffs(prices.egress, book, uncorrected=True)
        biller = FirstBiller(circumstances.is_first_rules)
    inputs = Inputs(engine, prices, blocks, circumstances, shared, book, tariffs, biller)
    return Finder(inputs, job)


@collector_paused()
def _as_plan(costing: Costing, solution: Solution, finder: Finder) -> Plan:
    inputs = finder.inputs
    alternatives = Alternatives(costing, solution, finder)
    waits_for = defaultdict(list)
    for edge in costing.waits:
        waits_for[edge.target].append(costing.tasks[edge.source].name)
    tasks = [
        TaskPlan(
            **vars(alternatives.planned(position)),
            task=task,
            start_hours=alternatives.starts[position],
            notes=partial(task_notes, alternatives, position),
            find_failover=partial(alternatives.failover, position),
            find_runners_up=partial(alternatives.runners_up, position),
            waits_for=tuple(waits_for[position]),
        )
        for position, task in enumerate(costing.tasks)
    ]
    return Plan(
        tasks=tasks,
        total_hours=solution.hours,
        optimal=solution.optimal,
        gap=solution.gap,
        solver=solution.solver,
        warnings=list(plan_warnings(alternatives, tasks, finder)),
        job=costing.job,
        snapshots={cloud: snapshot.id for cloud, snapshot in inputs.engine.snapshots.items()},
        prices=inputs.prices,
        blocked=tuple(inputs.blocked),
        circumstances=_as_far_as_used(inputs.circumstances, finder),
        rate_snapshots={cloud: snapshot.id for cloud, snapshot in inputs.book.snapshots.items()},
    )


def _as_far_as_used(circumstances: Circumstances, finder: Finder) -> Circumstances:
    """An account has thousands of quotas. Only those that held an offer back shaped the plan."""
    if not circumstances.quotas:
        return circumstances
    return replace(circumstances, quotas=Quotas(sorted(finder.quotas_met(), key=repr)))
