"""Solving a job on the offers of the best standing, and on others as far as its limits force."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from catalog.query.request_syntax import number
from optimizer.constraints import NoPlanError, cents_up
from optimizer.costs.model import Costing
from optimizer.finder import NO_LEEWAY, Finder, Leeway
from optimizer.job.jobs import Job
from optimizer.solvers.limits import OutOfTimeError
from optimizer.solvers.problem import Solution
from optimizer.solvers.solving import Solver

Solve = Callable[[Solver], list[Solution]]  # gives none if the job's limits cannot be met

DEFAULT_TIME_LIMIT = 60.0
_SHARE_FOR_SOLVING = 0.9  # of the time limit; the rest is for stopping, and writing up the plan
_MOST_TRIED_WITHOUT = 20  # each try solves the whole job

_log = logging.getLogger("offerbook.optimizer.attempts")


class Attempt(NamedTuple):
    costing: Costing
    solver: Solver
    solutions: list[Solution]


def solve_job(job: Job, finder: Finder, solve: Solve, time_limit: float, started: float) -> Attempt:
    """Solve the job, within `time_limit` seconds of the monotonic time `started`.

    A limit below the default is overrun, up to the default, for as long as there is no plan.

    Raises:
        NoPlanError: no placement meets the job's limits, or none was found in time.
    """
    time_limit = number(time_limit, "The time limit")
    preferred = _costing(job, finder, {})
    stop_at = started + time_limit * _SHARE_FOR_SOLVING
    longest = max(time_limit, DEFAULT_TIME_LIMIT)

    def attempt(costing: Costing, overtime: float = longest - time_limit) -> Attempt:
        def solver() -> Solver:
            return Solver(
                costing.problem,
                stop_at - time.monotonic(),
                overtime=overtime,
                keeps_first_ties=finder.inputs.circumstances.is_first_rules,
            )

        return _attempt(costing, solve, solver)

    try:
        first = loosest = attempt(preferred)
        if first.solutions:
            return first
        for leeway in _leeways(preferred, finder):
            loosest = attempt(_costing(job, finder, {task.name: leeway for task in job.tasks}))
            if loosest.solutions:
                break
        else:
            raise _limits_error(job, loosest)
        names = _by_gain(first, loosest.costing)
    except OutOfTimeError:
        message = f"No plan within the limits was found in {longest:g} s. Raise the time limit."
        raise NoPlanError(message, "time_limit", {}) from None

    def with_leeway_for(names: list[str]) -> Attempt | None:
        if time.monotonic() < stop_at:
            with suppress(OutOfTimeError):
                tried = attempt(_costing(job, finder, dict.fromkeys(names, leeway)), overtime=0)
                return tried if tried.solutions else None
        return None

    return _with_least_leeway(names, loosest, with_leeway_for)


def _with_least_leeway(
    names: list[str], loosest: Attempt, with_leeway_for: Callable[[list[str]], Attempt | None]
) -> Attempt:
    """Find how many of the first tasks need it. Then see if any of those can do without."""
    too_few, enough, best = 0, len(names), loosest
    while enough - too_few > 1:
        count = (too_few + enough) // 2
        if tried := with_leeway_for(names[:count]):
            enough, best = count, tried
        else:
            too_few = count

    job, needy = best.costing.job, names[:enough]
    if job.deadline_hours is None:  # savings add up, so no fewer will do
        return best
    sweep_of = {task.name: task.written_name for task in job.tasks}
    sweeps = list(dict.fromkeys(sweep_of[name] for name in reversed(needy)))
    for sweep in sweeps[:_MOST_TRIED_WITHOUT]:
        others = [name for name in needy if sweep_of[name] != sweep]
        if others and (tried := with_leeway_for(others)):
            needy, best = others, tried
    return best


def _leeways(preferred: Costing, finder: Finder) -> Iterator[Leeway]:
    """What to give way on, the least first.

    A stored quota comes last, but it must not stop a launch, which reads it afresh.
    """
    if finder.inputs.circumstances.is_first_rules:
        return
    has_order = any(len(task.resources.preferences()) > 1 for task in preferred.tasks)
    for over_quota, later_preferences, any_host in product((False, True), repeat=3):
        leeway = Leeway(any_host, later_preferences, over_quota)
        is_moot = (later_preferences and not has_order) or (over_quota and not finder.quotas_met())
        if leeway != NO_LEEWAY and not is_moot:
            yield leeway


def _costing(job: Job, finder: Finder, leeway: Mapping[str, Leeway]) -> Costing:
    started = time.monotonic()
    costing = Costing(job, finder, leeway)
    _log.debug(
        "Costed %d candidates for %d tasks in %d places, in %.3f s",
        sum(len(candidates.items) for candidates in costing.candidates),
        len(costing.tasks),
        len(costing.network.places),
        time.monotonic() - started,
    )
    return costing


def _attempt(costing: Costing, solve: Solve, new_solver: Callable[[], Solver]) -> Attempt:
    """Tasks wait for a machine only if there are too few for all that could run at once."""
    solver = new_solver()
    solutions = solve(solver)
    if not solutions and costing.problem.supply_sizes and solver.cheapest() is None:
        costing.queue_for_supplies()
        solver = new_solver()
        solutions = solve(solver)
    return Attempt(costing, solver, solutions)


def _by_gain(strict: Attempt, loosest: Costing) -> list[str]:
    """The tasks by what leeway gains them, most first: in time if that is short, else in cost."""
    costing = strict.costing
    is_late = strict.solver.cheapest(costing.job.deadline_hours) is None
    waiting = {end for edge in costing.waits for end in (edge.source, edge.target)}
    gains = {}
    for position, task in enumerate(costing.tasks):
        before, after = costing.problem.options[position], loosest.problem.options[position]
        hours = float(before.hours.min() - after.hours.min())
        in_time = (hours, position in waiting) if is_late else (0, False)
        gains[task.name] = (*in_time, float(before.cost.min() - after.cost.min()))
    return sorted(gains, key=gains.__getitem__, reverse=True)


def _limits_error(job: Job, attempt: Attempt) -> NoPlanError:
    """Say which of the job's limits cannot be met, and what it would have to be."""
    solver = attempt.solver
    changes: dict[str, Any] = {}
    cheapest = solver.cheapest(job.deadline_hours)
    if cheapest is None:
        cheapest = solver.best("time", None, None)
        if cheapest is None:
            return NoPlanError(
                "Tasks that can run at once need more prepaid nodes than there are. "
                "Order them with `after`, or give those machines a rate in config.yaml.",
                "prepaid",
                {},
            )
        changes["deadline_hours"] = math.ceil(round(cheapest.hours * 100, 7)) / 100
        problem = (
            f"No plan meets the deadline of {job.deadline_hours:g} h: "
            f"the fastest takes {cheapest.hours:.5g} h."
        )
    else:
        in_time = " that meets the deadline" if job.deadline_hours else ""
        problem = (
            f"No plan fits the budget of ${job.budget:,.2f}: "
            f"the cheapest{in_time} needs ${cents_up(cheapest.cost):,.2f}."
        )
    if job.budget is not None and cheapest.cost > job.budget:
        changes["budget"] = cents_up(cheapest.cost)
    problem += _why_not_at_once(job, attempt.costing, "budget" in changes)
    figure = cheapest if "budget" in changes else solver.fastest()
    if figure and not figure.optimal:
        problem += " The solver ran out of time, so a better one may exist."
    told = " and ".join(f"`{name}: {value}`" for name, value in changes.items())
    constraint = next(iter(changes), None)
    return NoPlanError(
        f"{problem}\nThe nearest request that works has {told}.", constraint, changes
    )


def _why_not_at_once(job: Job, costing: Costing, is_over_budget: bool) -> str:
    if costing.is_queued_for_supplies:
        why = " Too few machines fit for all tasks to run at once, so some wait their turn."
        return f"{why} `max_parallel` keeps them to the cheapest." if is_over_budget else why
    if costing.problem.supply_sizes and is_over_budget:
        return (
            " Tasks that run at once cannot share a listing or a cluster's devices;"
            " `max_parallel` makes them take turns on the cheapest."
        )
    if costing.waits and not is_over_budget:
        return f" `max_parallel` lets {job.max_parallel} run at once, in the order listed."
    return ""
