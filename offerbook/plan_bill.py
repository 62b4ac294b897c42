"""A plan's bill, rounded once, so that every sum of the figures shown is itself as shown."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from optimizer import Plan, TaskPlan
from optimizer.plans import Cost, Item

PARTS = Cost._fields
UNRECORDED_CLOUD = "not recorded"  # an early saved plan does not say who bills a transfer
_MOST_DECIMALS = 8
_UNKNOWN_TRANSFER = re.compile(r"moving \S+ GB from (?P<cloud>[^/ ]+)")


class Line(NamedTuple):
    task: str
    cloud: str  # that bills it
    part: str  # one of PARTS
    name: str
    units: int | None  # of the last decimal shown, so cents as a rule; None if the rate is unknown


@dataclass(frozen=True)
class Bill:
    """Some of a plan's lines, or all of them."""

    lines: Sequence[Line]
    decimals: int

    @classmethod
    def of(cls, plan: Plan) -> Self:
        decimals = _decimals_for(plan.tasks)
        return cls(_rounded_lines(plan, decimals), decimals)

    @property
    def units(self) -> int:
        return sum(line.units or 0 for line in self.lines)

    @property
    def is_whole(self) -> bool:
        return all(line.units is not None for line in self.lines)

    @property
    def known_text(self) -> str:
        return f"{self.units / 10**self.decimals:,.{self.decimals}f}"

    @property
    def text(self) -> str:
        """The sum. One with an unknown part never shows as a plain number."""
        if self.is_whole:
            return self.known_text
        return f"{self.known_text}+" if self.units else "unknown"

    @property
    def dollar_text(self) -> str:
        """The same with a dollar sign, for use in a sentence."""
        if self.text == "unknown":
            return self.text
        return f"-${self.text[1:]}" if self.units < 0 else f"${self.text}"

    def where(self, is_wanted: Callable[[Line], bool]) -> "Bill":
        return Bill([line for line in self.lines if is_wanted(line)], self.decimals)

    def part(self, name: str) -> "Bill":
        return self.where(lambda line: line.part == name)

    def split(self, key: Callable[[Line], str]) -> dict[str, "Bill"]:
        """A bill for each value of `key`, in the order of their first lines."""
        lines_of = defaultdict(list)
        for line in self.lines:
            lines_of[key(line)].append(line)
        return {name: Bill(lines, self.decimals) for name, lines in lines_of.items()}


def _decimals_for(tasks: Iterable[TaskPlan]) -> int:
    """Cents, or finer if they would show some task as free."""
    smallest = min((task.cost.total for task in tasks if task.cost.total > 0), default=1)
    if smallest >= 0.01:
        return 2
    return min(max(4, 1 - math.floor(math.log10(smallest))), _MOST_DECIMALS)


def _apportioned(total: int, amounts: Sequence[float], owed: Sequence[float] = ()) -> list[int]:
    """Round each amount down or up so that they add up to `total`.

    Those with the largest remainder go up, counting what each is `owed` from earlier roundings.
    """
    rounded = [math.floor(amount) for amount in amounts]

    def claim(position: int) -> tuple[bool, float]:
        remainder = amounts[position] - rounded[position]
        is_exact = remainder < 1e-6
        is_all_but_whole = remainder > 1 - 1e-6
        extra = owed[position] if owed else 0
        return not is_exact, math.inf if is_all_but_whole else remainder + extra

    by_claim = sorted(range(len(amounts)), key=claim, reverse=True)
    for position in by_claim[: total - sum(rounded)]:
        rounded[position] += 1
    return rounded


def _task_units(plan: Plan, decimals: int) -> dict[str, int]:
    """Share the total out by cloud and then by task, so that no cloud's sum drifts."""
    scale = 10**decimals
    tasks_on = defaultdict(list)
    for task in plan.tasks:
        tasks_on[task.offer.cloud].append(task)
    groups = list(tasks_on.values())
    costs = [[task.cost.total * scale for task in group] for group in groups]
    total = round(round(plan.total_cost, decimals) * scale)
    shares = _apportioned(total, [sum(group_costs) for group_costs in costs])
    return {
        task.name: units
        for group, group_costs, share in zip(groups, costs, shares, strict=True)
        for task, units in zip(group, _apportioned(share, group_costs), strict=True)
    }


def _rounded_lines(plan: Plan, decimals: int) -> list[Line]:
    task_units = _task_units(plan, decimals)
    # Without this, a thousand disks of 0.4 cents each would add up to nothing.
    owed_to: dict[tuple[str | None, str], float] = defaultdict(float)
    lines_of: dict[str, list[Line]] = defaultdict(list)
    # Like tasks that round up come in a run, which would be too long for `owed_to` to even out.
    for task in random.Random(0).sample(plan.tasks, len(plan.tasks)):
        items = [item for item in task.items if item.cost or item.name == "machine"]
        amounts = [item.cost * 10**decimals for item in items]
        owed = [owed_to[item.billed_by, item.name] for item in items]
        rounded = _apportioned(task_units[task.name], amounts, owed)
        for item, amount, units in zip(items, amounts, rounded, strict=True):
            owed_to[item.billed_by, item.name] += amount - units
            lines_of[task.name].append(_line(task, item, units))
        lines_of[task.name] += _unknown_lines(task)
    return [line for task in plan.tasks for line in lines_of[task.name]]


def _line(task: TaskPlan, item: Item, units: int) -> Line:
    cloud = item.billed_by or UNRECORDED_CLOUD
    return Line(task.name, cloud, item.part, item.name.replace("_", " "), units)


def _unknown_lines(task: TaskPlan) -> Iterator[Line]:
    """A line for each cost with no rate. The sender bills a transfer."""
    own_cloud = task.offer.cloud
    if not task.compute_is_known:
        yield Line(task.name, own_cloud, "compute", "load balancer", None)
    if not task.disk_is_known:
        yield Line(task.name, own_cloud, "disk", "boot disk", None)
    for text in task.unknown_costs:
        if text.startswith("moving"):
            sent = _UNKNOWN_TRANSFER.match(text)
            yield Line(task.name, sent["cloud"] if sent else own_cloud, "egress", "transfer", None)
