"""Every solver against brute force, on small random problems."""

import itertools
import random
import time
from dataclasses import replace

import numpy as np
import pytest

from optimizer.solvers import sharing
from optimizer.solvers.bounds import bound_cost
from optimizer.solvers.integer_program import solve_integer_program
from optimizer.solvers.limits import Stop
from optimizer.solvers.solving import Solver
from optimizer.solvers.tree_solver import solve_forest
from tests.support.random_problems import (
    assert_is_best,
    every_outcome,
    groups_at_once,
    outcome,
    random_problem,
    with_forfeits,
    with_supplies,
)

SEEDS = range(120)


@pytest.mark.parametrize("seed", SEEDS)
def test_dynamic_programming_is_exact_on_trees(seed):
    plain = random_problem(seed, tree=True)
    for problem in (plain, with_forfeits(plain, seed)):
        assert outcome(problem, solve_forest(problem).ids)[0] == min(every_outcome(problem))[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_integer_program_and_the_bounds_are_exact_without_pruning(seed):
    problem = random_problem(seed)
    best, stop = min(every_outcome(problem))[0], Stop(time.monotonic() + 60)
    assert outcome(problem, solve_integer_program(problem, "cost", stop=stop).ids)[0] == best
    bounded = bound_cost(problem, stop)
    assert bounded.lower <= best + 1e-9 <= bounded.best.cost + 2e-9
    for choice in itertools.product(*(range(len(option.cost)) for option in problem.options)):
        floor = max(floors[index] for floors, index in zip(bounded.floors, choice, strict=True))
        assert floor <= outcome(problem, choice)[0] + 1e-9


@pytest.mark.parametrize("shared", ["", "pools", "supplies", "pools and supplies"])
@pytest.mark.parametrize("seed", SEEDS)
def test_every_objective_and_limit_with_pruning(seed, shared):
    problem, rng = random_problem(seed, pools="pools" in shared), random.Random(seed)
    if "supplies" in shared:
        problem = with_supplies(problem, seed)
    if seed % 2:
        problem = with_forfeits(problem, seed)
    outcomes = every_outcome(problem)
    cost, hours = rng.choice(sorted(outcomes) or [(9, 9)])
    for minimize, deadline, budget in itertools.product(
        ("cost", "time"), (None, hours - 1), (None, cost - 1)
    ):
        assert_is_best(problem, outcomes, minimize, deadline, budget)


@pytest.mark.parametrize("supplies", [False, True])
@pytest.mark.parametrize("seed", SEEDS[:50])
def test_the_frontier_is_every_best_trade(seed, supplies):
    problem = with_supplies(random_problem(seed), seed) if supplies else random_problem(seed)
    outcomes = every_outcome(problem)
    best = [
        a for a in outcomes if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in outcomes)
    ]
    assert [
        (point.cost, point.hours) for point in Solver(problem, 60).frontier(None, None)
    ] == sorted(best)


def test_out_of_time_gives_the_best_so_far_and_an_honest_gap():
    problem = random_problem(1, tasks=40, places=8)
    hurried, exact = Solver(problem, 0).cheapest(), Solver(problem, 60).cheapest()
    assert exact.optimal
    assert not hurried.optimal
    assert 0 < hurried.gap < 1
    assert hurried.cost * (1 - hurried.gap) <= exact.cost <= hurried.cost


@pytest.mark.parametrize("seed", SEEDS)
def test_the_shortcuts_for_supplies_never_claim_too_much(seed):
    problem = with_supplies(random_problem(seed), seed)
    least = min(every_outcome(problem), default=(np.inf,))[0]
    assert sharing.least_cost(problem) <= least
    if guess := sharing.first_come(problem):
        assert outcome(problem, guess.ids) == (guess.cost, guess.hours)


@pytest.mark.parametrize("seed", SEEDS)
def test_tasks_that_queue_for_supplies_can_always_be_placed(seed):
    unordered = replace(random_problem(seed), edges=[])
    for problem in (with_supplies(unordered, seed), with_supplies(random_problem(seed), seed)):
        queued = problem.with_waits(sharing.queue_for_supplies(problem))
        assert Solver(queued, 60).cheapest().cost == min(every_outcome(queued))[0]


@pytest.mark.parametrize("lanes", [1, 2, 3])
@pytest.mark.parametrize("seed", SEEDS[:40])
def test_no_more_tasks_than_lanes_can_run_at_once(seed, lanes):
    problem = random_problem(seed, tree=True, tasks=8, places=2)
    queued = problem.with_waits(sharing.queue_in_lanes(problem, lanes))
    assert max(map(len, groups_at_once(queued)), default=1) <= lanes
