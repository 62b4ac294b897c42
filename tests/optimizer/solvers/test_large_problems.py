"""The methods for large problems, made to run on small ones and held to brute force."""

import itertools
import random
import time
from dataclasses import replace

import numpy as np
import pytest

from optimizer.solvers import cores, fronts, large_graphs, solving, sweep_paths, sweep_solver
from optimizer.solvers.bounds import bound_cost
from optimizer.solvers.descent import fast_placement, first_placement
from optimizer.solvers.limits import OutOfTimeError, Stop
from optimizer.solvers.priced_limits import price_limits
from optimizer.solvers.problem import Edge, Options, Problem
from optimizer.solvers.solving import Solver
from optimizer.solvers.split_sweep import SplitSweep
from optimizer.solvers.sweep_paths import sweep_cover
from tests.support.random_problems import (
    assert_is_best,
    every_outcome,
    outcome,
    random_problem,
    with_forfeits,
    with_supplies,
)

SEEDS = range(28)  # each shape with each kind of scarcity
# For each task, those that it waits for.
SHAPES = [
    [[], [0], [0], [0], [0]],
    [[], [0], [0], [0], [1, 2, 3]],
    [[], [0], [1], [0], [3], [2, 4]],
    [[], [0], [1], [1], [2, 3], [4]],
    [[], [0], [0, 1], [0], [0, 3], [2, 4]],
    [[], [], [0, 1], [2], [2]],
    [[], [], [], []],
]


@pytest.fixture
def all_are_large(monkeypatch):
    for module in (cores, solving, sweep_solver):
        monkeypatch.setattr(module, "SMALL_PROGRAM", 3)
    monkeypatch.setattr(sweep_paths, "_PATHS_OF_A_HUB", 2)


def soon():
    return Stop(time.monotonic() + 60)


def with_shape(problem, shape, rng):
    kinds = problem.kind_of[-1] + 1
    edges = []
    for target, sources in enumerate(shape):
        for source in sources:
            cost = np.array([[rng.randint(0, 6) * 1.0 for _ in range(kinds)] for _ in range(kinds)])
            moves_data = Edge(source, target, cost, rng.randint(0, 2) * 1.0)
            edges.append(moves_data if rng.random() < 0.85 else Edge(source, target))
    return replace(problem, edges=edges)


def small_sweep(seed):
    """By turns with nothing scarce, a pool, supplies and both; and a deadline that binds."""
    rng, shape = random.Random(seed), SHAPES[seed % len(SHAPES)]
    problem = random_problem(seed, pools=seed % 2 == 1, tasks=len(shape), places=3)
    problem = with_shape(problem, shape, rng)
    if seed % 4 >= 2:
        problem = with_supplies(problem, seed)
    return with_forfeits(problem, seed) if seed % 3 else problem


def every_placement(problem):
    choices = itertools.product(*(range(len(options.cost)) for options in problem.options))
    return {choice: found for choice in choices if (found := outcome(problem, choice))}


def some_limits(outcomes, seed):
    rng = random.Random(seed)
    costs, hours = (sorted(set(column)) for column in zip(*outcomes or [(9, 9)], strict=True))
    return rng.choice([hours[0] - 1, *hours[:4]]), rng.choice([costs[0] - 1, *costs[:8]])


def assert_exact(problem, seed):
    outcomes = every_outcome(problem)
    hours, cost = some_limits(outcomes, seed)
    for minimize, deadline, budget in [
        ("cost", None, None),
        ("cost", hours, None),
        ("time", None, None),
        ("time", None, cost),
    ]:
        assert_is_best(problem, outcomes, minimize, deadline, budget)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sweep_is_solved_exactly(all_are_large, monkeypatch, seed):
    monkeypatch.setattr(fronts, "_MOST_TIMES", 2 if seed % 5 < 2 else 128)
    problem = small_sweep(seed)
    assert sweep_cover(problem, is_timed=True)
    assert_exact(problem, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_graph_is_solved_exactly_in_cores(all_are_large, monkeypatch, seed):
    monkeypatch.setattr(solving, "sweep_cover", lambda problem, is_timed: None)
    assert_exact(small_sweep(seed), seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_floor_is_above_a_placement_with_its_option(all_are_large, seed):
    problem = small_sweep(seed)
    placements = every_placement(problem)
    hours = sorted(hours for _, hours in placements.values()) or [9]
    deadline = hours[len(hours) // 4]
    priced = price_limits(problem, bound_cost(problem, soon()), deadline, soon())
    bounds = [(priced.lower, priced.floors)]
    sweep = SplitSweep.evenly(problem, sweep_cover(problem, is_timed=True), deadline)
    for _ in range(4):
        floors = sweep.floors(soon())
        bounds.append((floors.lower, floors.by_task))
        if not placements:
            break
        rents = sweep.rents.best_for(problem, sweep.before_rent(floors), soon())
        sweep = replace(sweep.rebalanced(floors), rents=rents)
    for choice, (cost, hours) in placements.items():
        for lower, by_task in bounds if hours <= deadline else ():
            of_options = [of_task[pick] for of_task, pick in zip(by_task, choice, strict=True)]
            assert max(lower, *of_options) <= cost + 1e-6


def stop_after(times):
    """A stop that is due once it has been asked so often, to end a search at any point."""
    asked = itertools.count(1)

    class CountingStop(Stop):
        def is_due(self, best=None):
            return next(asked) > times

    return CountingStop(soon().at)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sweep_stopped_at_any_point_has_an_honest_gap(all_are_large, seed):
    problem = small_sweep(seed)
    outcomes = every_outcome(problem)
    deadline, _ = some_limits(outcomes, seed)
    least = min((cost for cost, hours in outcomes if hours <= deadline), default=None)
    cover, known = sweep_cover(problem, is_timed=True), first_placement(problem, deadline)
    for times in range(0, 40, 5):
        try:
            found = sweep_solver.solve_sweep(problem, cover, deadline, known, stop_after(times))
        except OutOfTimeError:
            assert known is None
            continue
        if least is None:
            assert found is None
            continue
        assert outcome(problem, found.ids) == (found.cost, found.hours)
        assert found.hours <= deadline
        assert found.lower <= least + 1e-6
        assert found.cost == least or not found.optimal


@pytest.mark.parametrize("seed", SEEDS)
def test_a_guess_is_within_the_limits(seed):
    problem = small_sweep(seed)
    deadline = max((hours for _, hours in every_outcome(problem)), default=9)
    guesses = [first_placement(problem, deadline), fast_placement(problem)]
    assert all(guesses) or problem.scarce_sizes
    for found in filter(None, guesses):
        assert outcome(problem, found.ids) == (found.cost, found.hours)
        assert found.hours <= deadline


@pytest.mark.parametrize("keeps_first_ties", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_fastest_in_a_hurry_keeps_to_the_budget(seed, keeps_first_ties):
    problem = random_problem(seed, tasks=12, places=5)
    options = [each._replace(hours=np.ones_like(each.hours)) for each in problem.options]
    edges = [edge._replace(hours=0) for edge in problem.edges]
    problem = replace(problem, options=options, edges=edges)  # all placements are equally fast
    budget = Solver(problem, 60).cheapest().cost
    hurried = Solver(problem, 0, overtime=60, keeps_first_ties=keeps_first_ties)
    assert hurried.best("time", None, budget).cost <= budget


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_halving_that_is_cut_short_has_an_honest_gap(all_are_large, seed):
    problem = small_sweep(seed)
    outcomes = every_outcome(problem)
    budget = min(outcomes, default=(0,))[0] + 4
    for times in range(0, 30, 6) if outcomes else ():
        solver = Solver(problem, 60)
        solver.cheapest(), solver.fastest()  # kept, so that the stop falls in the halving
        solver._stop = stop_after(times)
        found = solver.fastest(budget)
        least = min(hours for cost, hours in outcomes if cost <= budget)
        assert found.cost <= budget
        assert found.hours * (1 - found.gap) <= least + 1e-6


def test_a_deadline_that_nothing_meets_is_refuted_with_no_search_by_cost(monkeypatch):
    problem = wide_sweep(20)
    # Each task is fastest in one place only, so the fastest times add up but cannot be joined.
    hours = [
        each.hours + 0.5 * (each.place != task % 2) for task, each in enumerate(problem.options)
    ]
    options = [each._replace(hours=own) for each, own in zip(problem.options, hours, strict=True)]
    problem = problem.with_options(options)
    monkeypatch.delattr(sweep_solver, "solve_sweep")
    monkeypatch.delattr(large_graphs, "solve_large_graph")
    deadline = problem.total_hours(problem.least_hours(), None) + 0.01
    assert Solver(problem, 600).cheapest(deadline) is None
    monkeypatch.setattr(solving, "sweep_cover", lambda problem, is_timed: None)
    assert Solver(problem, 600).cheapest(deadline) is None


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plan_of_the_first_release_is_made_again_by_its_methods(all_are_large, monkeypatch, seed):
    monkeypatch.delattr(sweep_solver, "solve_sweep")
    monkeypatch.delattr(large_graphs, "solve_large_graph")
    for guess in ("first_placement", "fast_placement"):
        monkeypatch.delattr(solving, guess)
    problem = small_sweep(seed)
    least = min(every_outcome(problem), key=lambda each: each[::-1], default=None)
    found = Solver(problem, 60, keeps_first_ties=True).best("time", None, None)
    assert (found and (found.cost, found.hours)) == least


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_with_no_time_at_all_a_feasible_problem_is_placed_in_overtime(request, seed, large):
    if large:
        request.getfixturevalue("all_are_large")
    problem = small_sweep(seed)
    outcomes = every_outcome(problem)
    # The limits that only one trade of cost for time meets.
    for cost, hours in sorted(outcomes, key=lambda each: each[::-1])[:1]:
        for minimize in ("cost", "time"):
            found = Solver(problem, 0, overtime=60).best(minimize, hours, cost)
            assert outcome(problem, found.ids) == (cost, hours)


def wide_sweep(chains, places=30):
    """Between two hubs, chains of two tasks that each run fast and dear or slow and cheap."""
    rng = np.random.default_rng(0)

    def task(hours):
        speeds = np.repeat([1.0, 2.0, 4.0], places)
        cost = rng.uniform(1, 1.5, len(speeds)) * 8 * hours / speeds
        no_pool = np.full(len(speeds), -1)
        place = np.tile(np.arange(places), 3)
        return Options(cost, hours * speeds, place, no_pool, no_pool * 0, np.arange(len(speeds)))

    count = 2 * chains + 2
    pairs = [(0 if task % 2 else task - 1, task) for task in range(1, count - 1)]
    pairs += [(task, count - 1) for task in range(2, count - 1, 2)]
    edges = [Edge(*pair, rng.uniform(0.5, 1, (places, places)), 0.1) for pair in pairs]
    return Problem([task(rng.uniform(0.5, 2)) for _ in range(count)], edges, np.arange(places))


def test_a_wide_sweep_is_proven_with_no_large_program(monkeypatch):
    problem, sizes = wide_sweep(20), []
    solve = cores.solve_integer_program

    def counted(part, *arguments, **named):
        sizes.append(cores.count_variables(part))
        return solve(part, *arguments, **named)

    for module in (cores, solving):
        monkeypatch.setattr(module, "solve_integer_program", counted)
    found = Solver(problem, 600).cheapest(deadline=10)
    assert (found.optimal, found.solver) == (True, "decomposition")
    assert outcome(problem, found.ids) == pytest.approx((found.cost, found.hours))
    assert found.hours <= 10 < Solver(problem, 600).cheapest().hours
    assert max(sizes, default=0) <= cores.SMALL_PROGRAM < cores.count_variables(problem)


def test_a_graph_with_far_more_ways_through_than_paths_is_no_sweep():
    rounds = [[], *[[0]] * 6, list(range(1, 7)), *[[7]] * 6]
    problem = with_shape(random_problem(0, tasks=len(rounds), places=2), rounds, random.Random(0))
    assert sweep_cover(problem, is_timed=False)
    assert sweep_cover(problem, is_timed=True) is None
