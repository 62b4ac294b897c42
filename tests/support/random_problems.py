"""Small random placement problems, and their outcomes by brute force."""

import itertools
import random
from dataclasses import replace

import numpy as np

from optimizer.solvers.problem import NO_SUPPLY, Draws, Edge, Options, Problem
from optimizer.solvers.solving import Solver


def random_problem(seed, tree=False, pools=False, tasks=None, places=None):
    """Small whole numbers, so that ties are common."""
    rng = random.Random(seed)
    count, places = tasks or rng.randint(1, 5), places or rng.randint(1, 5)
    kind_of = np.unique([rng.randrange(3) for _ in range(places)], return_counts=True)[1]
    kind_of = np.repeat(np.arange(len(kind_of)), kind_of)
    options = []
    for _ in range(count):
        size = places if tasks else rng.randint(1, 5)
        draw = lambda low, high: np.array([rng.randint(low, high) for _ in range(size)])  # noqa: B023, E731
        prepaid = draw(0, 2) * pools
        columns = (draw(0, 9) * 1.0, draw(1, 5) * 1.0, draw(0, places - 1))
        options.append(Options(*columns, np.where(prepaid, 0, -1), prepaid, np.arange(size)))
    edges, kinds = [], kind_of[-1] + 1
    for target in range(1, count):
        for source in sorted(
            rng.sample(range(target), 1 if tree else rng.randint(0, min(target, 4)))
        ):
            cost = np.array([[rng.randint(0, 6) * 1.0 for _ in range(kinds)] for _ in range(kinds)])
            has_data = rng.random() < 0.85
            edges.append(
                Edge(source, target, cost, rng.randint(0, 2) * 1.0)
                if has_data
                else Edge(source, target)
            )
    return Problem(options, edges, kind_of, {0: 2} if pools else {})


def with_supplies(problem, seed):
    """Most options draw on a listing, or on a cluster's two or three devices."""
    rng = random.Random(seed)
    sizes = {0: 1, 1: 1, 2: rng.randint(2, 3)}
    draws = []
    for options in problem.options:
        supplies = [rng.choice([NO_SUPPLY, 0, 1, 2, 2]) for _ in options.ids]
        amounts = [rng.randint(1, sizes[supply]) if supply in sizes else 0 for supply in supplies]
        draws.append(Draws(np.array(supplies), np.array(amounts, float)))
    return replace(problem, supply_sizes=sizes, draws=draws)


def with_forfeits(problem, seed):
    """Some senders lose a credit if their data stays, and it is no more than a move would cost."""
    rng = random.Random(seed)
    edges = [
        edge._replace(cost=None if edge.cost is None else edge.cost + 3) for edge in problem.edges
    ]
    options, forfeits = list(problem.options), {}
    for task in sorted({edge.source for edge in problem.data_edges}):
        forfeits[task] = np.array([rng.choice([0.0, 1, 3]) for _ in options[task].ids])
        receivers = sum(edge.source == task for edge in problem.data_edges)
        options[task] = options[task]._replace(cost=options[task].cost - forfeits[task] * receivers)
    return replace(problem, options=options, edges=edges, forfeits=forfeits)


def tasks_before(problem):
    before = [set() for _ in problem.options]
    for edge in problem.edges:
        before[edge.target] |= {edge.source} | before[edge.source]
    return before


def groups_at_once(problem):
    tasks, before = range(len(problem.options)), tasks_before(problem)
    for size in range(2, len(tasks) + 1):
        for group in itertools.combinations(tasks, size):
            if all(a not in before[b] for a, b in itertools.combinations(group, 2)):
                yield group


def overdraws(problem, choice):
    """Whether some tasks that can run at once take more of a pool or a supply than there is."""
    if not (problem.pool_sizes or problem.supply_sizes):
        return False
    for group in groups_at_once(problem):
        if sum(problem.options[task].prepaid[choice[task]] for task in group) > 2:
            return True
        for supply, size in problem.supply_sizes.items():
            drawn = (
                problem.draws[task].amount[choice[task]]
                for task in group
                if problem.draws[task].supply[choice[task]] == supply
            )
            if sum(drawn) > size:
                return True
    return False


def outcome(problem, choice):
    """Cost and hours, worked out with none of the solvers' code. None if it overdraws."""
    if overdraws(problem, choice):
        return None
    picked = [
        [column[index] for column in option]
        for option, index in zip(problem.options, choice, strict=True)
    ]
    cost, ends = sum(option[0] for option in picked), []
    for task, (_, hours, place, *_) in enumerate(picked):
        start = 0
        for edge in (edge for edge in problem.edges if edge.target == task):
            origin = picked[edge.source][2]
            if origin != place and edge.cost is not None:
                cost += edge.cost[problem.kind_of[origin], problem.kind_of[place]]
            elif edge.cost is not None and edge.source in problem.forfeits:
                cost += problem.forfeits[edge.source][choice[edge.source]]
            start = max(start, ends[edge.source] + edge.hours * (origin != place))
        ends.append(start + hours)
    return cost, max(ends)


def every_outcome(problem):
    choices = itertools.product(*(range(len(option.cost)) for option in problem.options))
    return set(filter(None, (outcome(problem, choice) for choice in choices)))


def assert_is_best(problem, outcomes, minimize, deadline, budget):
    """The solver finds the best of the `outcomes` within the limits, and proves it."""
    within = [
        (cost, hours)
        for cost, hours in outcomes
        if (deadline is None or hours <= deadline) and (budget is None or cost <= budget)
    ]
    found = Solver(problem, 60).best(minimize, deadline, budget)
    if not within:
        assert found is None
        return
    assert found.optimal
    assert outcome(problem, found.ids) == (found.cost, found.hours)
    assert (found.cost, found.hours) in within
    if minimize == "cost":
        assert found.cost == min(within)[0]
    else:
        assert (found.hours, found.cost) == min(entry[::-1] for entry in within)
