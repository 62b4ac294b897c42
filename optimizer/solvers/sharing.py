"""Supplies: machines that several tasks could use, but not at once.

A marketplace's listing is a supply of one, and a cluster's free devices are a supply of that many.
A task hands what it has used on to any task that waits for it, however indirectly.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optimizer.solvers.problem import NO_SUPPLY, Choice, Edge, Indices, Problem, Solution

_ROUNDING = 1e-9


class _Holding:
    """What a task has drawn from a supply, and not yet handed on."""

    def __init__(self, task: int, amount: float) -> None:
        self.task, self.amount = task, amount


class Stock:
    """What is left of each supply, while tasks draw on it in their order.

    A set of tasks is an integer with a bit for each.
    """

    def __init__(self, sizes: dict[int, float]) -> None:
        self._untouched = dict(sizes)
        self.holdings: dict[int, list[_Holding]] = defaultdict(list)

    def within_reach(self, supply: int, earlier: int) -> float:
        """What a task can have that comes after the tasks `earlier`."""
        handed_on = sum(held.amount for held in self.holdings[supply] if earlier >> held.task & 1)
        return self._untouched[supply] + handed_on + _ROUNDING

    def try_to_draw(self, supply: int, amount: float, task: int, earlier: int) -> bool:
        """What is handed on is used first, as what is untouched can serve any task."""
        if supply == NO_SUPPLY:
            return True
        if amount > self.within_reach(supply, earlier):
            return False
        missing = amount
        for held in reversed(self.holdings[supply]):
            if earlier >> held.task & 1:
                taken = min(held.amount, missing)
                held.amount -= taken
                missing -= taken
        self._untouched[supply] -= missing
        left = [held for held in self.holdings[supply] if held.amount > _ROUNDING]
        self.holdings[supply] = [*left, _Holding(task, amount)]
        return True

    @classmethod
    def serves_all(cls, problem: Problem, choice: Choice) -> bool:
        """True only if nothing is overdrawn. Rarely, it is false though nothing is."""
        stock = cls(problem.scarce_sizes)
        return all(stock.try_to_serve(problem, task, pick) for task, pick in enumerate(choice))

    def can_serve(self, problem: Problem, task: int) -> NDArray[np.bool_]:
        """For each of the task's options, whether enough is left of all that it draws on."""
        is_served = np.ones(len(problem.options[task].ids), np.bool_)
        for supplies, amounts in problem.scarce_draws(task):
            for supply in set(supplies.tolist()) - {NO_SUPPLY}:
                left = self.within_reach(supply, problem.earlier[task])
                is_served &= (supplies != supply) | (amounts <= left)
        return is_served

    def try_to_serve(self, problem: Problem, task: int, pick: int) -> bool:
        """Draw all that one of the task's options takes."""
        return all(
            self.try_to_draw(int(supplies[pick]), amounts[pick], task, problem.earlier[task])
            for supplies, amounts in problem.scarce_draws(task)
        )


def first_come(problem: Problem, *, fastest: bool = False) -> Solution | None:
    """Give each task in turn the best option that is left. None if that leaves one with none."""
    stock = Stock(problem.supply_sizes)
    choice: Choice = []
    for task, options in enumerate(problem.options):
        cost = options.cost
        for edge in problem.inbound[task]:
            if edge.cost is not None:
                place = int(problem.options[edge.source].place[choice[edge.source]])
                cost = cost + problem.transfer_costs(edge, place, from_source=True)[options.place]
        order = np.lexsort((cost, options.hours) if fastest else (options.hours, cost))
        earlier = problem.earlier[task]
        for pick, supply, amount in _draws_in(order, problem, task):
            if stock.try_to_draw(supply, amount, task, earlier):
                choice.append(pick)
                break
        else:
            return None
    return problem.solution(choice, "first_come")


def least_cost(problem: Problem) -> float:
    """A lower bound, which is infinite if the supplies cannot serve the job.

    It counts no transfers, and lets only twins compete: tasks with the same options, that wait
    for the same tasks, as those of a sweep do.
    """
    twins: dict[tuple[bytes | int, ...], list[int]] = defaultdict(list)
    for task, options in enumerate(problem.options):
        supplies, amounts = problem.draws_of(task)
        key = (options.cost.tobytes(), supplies.tobytes(), amounts.tobytes(), problem.earlier[task])
        twins[key].append(task)
    return sum(_least_for_twins(problem, tasks[0], len(tasks)) for tasks in twins.values())


def _least_for_twins(problem: Problem, task: int, count: int) -> float:
    costs = problem.options[task].cost
    supplies, amounts = problem.draws_of(task)
    total, seen = 0.0, set()
    for pick, supply, _ in _draws_in(np.argsort(costs), problem, task):
        if supply in seen:
            continue
        seen.add(supply)
        served = count
        if supply != NO_SUPPLY:
            least_drawn = amounts[supplies == supply].min()
            served = min(count, math.floor(problem.supply_sizes[supply] / least_drawn + _ROUNDING))
        total += served * float(costs[pick])
        count -= served
        if not count:
            return total
    return math.inf


class _Turn(NamedTuple):
    """One way for a task to get at a supply. The best sorts first."""

    finish: float
    cost: float
    supply: int
    amount: float
    waits_for: tuple[int, ...]


def queue_for_supplies(problem: Problem) -> list[Edge]:
    """Make tasks that have only supplies to run on wait their turn, each for as short a time as
    the tasks before it allow. Returns the edges to add."""
    stock = Stock(problem.supply_sizes)
    earlier_than: list[int] = []
    finishes: list[float] = []
    waits = []
    for task, options in enumerate(problem.options):
        sources = [edge.source for edge in problem.inbound[task]]
        earlier = _with_all_before(sources, earlier_than)
        ready = max((finishes[source] for source in sources), default=0.0)
        supplies, _ = problem.draws_of(task)
        if (supplies == NO_SUPPLY).any():
            finishes.append(ready + float(options.hours.min()))
        else:
            turn = min(_turns(problem, task, stock, earlier, ready, finishes))
            waits += [Edge(source, task) for source in turn.waits_for]
            earlier |= _with_all_before(list(turn.waits_for), earlier_than)
            stock.try_to_draw(turn.supply, turn.amount, task, earlier)
            finishes.append(turn.finish)
        earlier_than.append(earlier)
    return waits


def _turns(
    problem: Problem, task: int, stock: Stock, earlier: int, ready: float, finishes: list[float]
) -> Iterator[_Turn]:
    options = problem.options[task]
    for pick, supply, amount in _draws_in(np.arange(len(options.cost)), problem, task):
        missing = amount - stock.within_reach(supply, earlier)
        others = [held for held in stock.holdings[supply] if not earlier >> held.task & 1]
        waits_for = []
        for held in sorted(others, key=lambda held: finishes[held.task]):
            if missing <= 0:
                break
            waits_for.append(held.task)
            missing -= held.amount
        start = max([ready, *(finishes[other] for other in waits_for)])
        finish = start + float(options.hours[pick])
        yield _Turn(finish, float(options.cost[pick]), supply, amount, tuple(waits_for))


def queue_in_lanes(problem: Problem, lanes: int) -> list[Edge]:
    """The edges to add so that no more than `lanes` tasks can run at once."""
    last_in_lane: list[int] = []
    earlier_than: list[int] = []
    finishes: list[float] = []
    waits = []
    for task, hours in enumerate(problem.least_hours()):
        sources = [edge.source for edge in problem.inbound[task]]
        earlier = _with_all_before(sources, earlier_than)
        behind = [last for last in last_in_lane if earlier >> last & 1]
        if behind:
            last_in_lane.remove(behind[-1])
        elif len(last_in_lane) == lanes:
            first_free = min(last_in_lane, key=finishes.__getitem__)
            last_in_lane.remove(first_free)
            waits.append(Edge(first_free, task))
            sources.append(first_free)
            earlier |= _with_all_before([first_free], earlier_than)
        last_in_lane.append(task)
        earlier_than.append(earlier)
        finishes.append(max((finishes[source] for source in sources), default=0.0) + hours)
    return waits


def _with_all_before(tasks: list[int], earlier_than: list[int]) -> int:
    found = 0
    for task in tasks:
        found |= earlier_than[task] | 1 << task
    return found


def _draws_in(order: Indices, problem: Problem, task: int) -> Iterator[tuple[int, int, float]]:
    """Each option's position, supply and amount."""
    supplies, amounts = problem.draws_of(task)
    return zip(order.tolist(), supplies[order].tolist(), amounts[order].tolist(), strict=True)
