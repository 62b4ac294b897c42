"""Showing the many tasks of a sweep in a few lines."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from optimizer import Job, Placement, TaskPlan

MACHINES_SHOWN = 5


class Batch(NamedTuple):
    """Tasks that share a line: all on the same kind of machine, or else all the rest of a sweep."""

    label: str
    names: list[str]  # of the tasks
    placements: list[Placement]
    kinds: int = 1  # of machine, place and price


def by_sweep(tasks: Iterable[TaskPlan]) -> list[list[TaskPlan]]:
    """Each sweep's tasks together, and every other task alone."""
    groups: dict[str, list[TaskPlan]] = {}
    for task in tasks:
        groups.setdefault(task.task.written_name, []).append(task)
    return list(groups.values())


def group_label(group: Sequence[TaskPlan], count: int | None = None) -> str:
    """The name of a lone task, or of a sweep with how many of its tasks are meant."""
    if len(group) == 1:
        return group[0].name
    share = "" if count in (None, len(group)) else f"{count:,} of "
    return f"{group[0].task.written_name} ({share}{len(group):,} tasks)"


def batches(
    group: Sequence[TaskPlan], placement_of: Callable[[TaskPlan], Placement] = lambda task: task
) -> list[Batch]:
    """A group's placements by kind, the commonest first, in at most MACHINES_SHOWN batches."""
    placements = {task.name: placement_of(task) for task in group}
    names_by_kind: dict[tuple[object, ...], list[str]] = {}
    for name, placement in placements.items():
        names_by_kind.setdefault(_kind(placement), []).append(name)

    def batch_of(kinds: Sequence[list[str]]) -> Batch:
        names = [name for alike in kinds for name in alike]
        label = group_label(group, len(names))
        return Batch(label, names, [placements[name] for name in names], len(kinds))

    kinds = sorted(names_by_kind.values(), key=len, reverse=True)
    shown = kinds if len(kinds) <= MACHINES_SHOWN else kinds[: MACHINES_SHOWN - 1]
    found = [batch_of([alike]) for alike in shown]
    if others := kinds[len(shown) :]:
        found.append(batch_of(others))
    return found


def _kind(placement: Placement) -> tuple[object, ...]:
    offer = placement.offer
    machine = (offer.instance_type, offer.accelerator, offer.accelerator_count, offer.market)
    price = (placement.hourly_price, offer.price, placement.prepaid_nodes)
    return offer.place, *machine, placement.num_nodes, placement.hours, *price


def said_once(warnings: Iterable[str], job: Job) -> list[str]:
    """The warnings, with one that starts `task NAME: ` said once for a whole sweep."""
    sweep_of = {f"task {task.name}": task.sweep_of for task in job.tasks if task.sweep_of}
    merged = []
    for warning in warnings:
        subject, _, text = warning.partition(": ")
        merged.append(f"task {sweep_of[subject]}: {text}" if subject in sweep_of else warning)
    return list(dict.fromkeys(merged))
