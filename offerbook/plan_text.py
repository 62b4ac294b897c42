"""A plan, for reading in a terminal."""

from collections.abc import Sequence

import click

from catalog.query.search import machines_text
from offerbook.output import cost_text, dollars, money, price_age_text, print_table, printable
from offerbook.plan_bill import PARTS, UNRECORDED_CLOUD, Bill, Line
from offerbook.sweep_text import Batch, batches, by_sweep, group_label
from optimizer import Placement, Plan, TaskPlan
from optimizer.notes import ESTIMATE_MARK, machines_and_place

_TASKS_EXPLAINED = 12
_NOTES_SHOWN = 10
_TASKS_IN_A_FRONTIER_ROW = 3
_PLAN_COLUMNS = ("task", "where", "machines", "hours", "$/node-hour", *PARTS, "total", "age")


def machine_text(placement: Placement) -> str:
    return machines_text(placement.offer, placement.num_nodes)


def marked(text: str, *placements: Placement) -> str:
    """The text, with marks if some of the placements are not launchable or rest on a guess."""
    if any(placement.has_recalled_rate for placement in placements):
        text += ESTIMATE_MARK
    count = sum(not placement.launchable for placement in placements)
    if count == 0:
        return text
    share = "" if count == len(placements) else f"{count:,} "
    return f"{text} [{share}not launchable]"


def price_text(placement: Placement) -> str:
    """One node's hourly price: the user's, with the list price beside it if they differ."""
    text = money(placement.hourly_price)
    if placement.hourly_price != placement.offer.price:
        text += f" (list {money(placement.offer.price)})"
    if placement.prepaid_nodes:
        text += f", {placement.prepaid_nodes} prepaid"
    return text


def batch_cells(batch: Batch) -> tuple[str, str, str, str]:
    """Where, on what, for how long and at what price each task of a batch runs."""
    first = batch.placements[0]
    if batch.kinds == 1:
        return first.offer.place, machine_text(first), f"{first.hours:.5g}", price_text(first)
    places = {one.offer.place for one in batch.placements}
    hours = sorted(one.hours for one in batch.placements)
    prices = sorted(one.hourly_price or 0 for one in batch.placements)  # None: all are prepaid
    return (
        first.offer.place if len(places) == 1 else f"{len(places):,} places",
        f"{batch.kinds:,} other offers",
        _range_text(f"{hours[0]:.5g}", f"{hours[-1]:.5g}"),
        _range_text(money(prices[0]), money(prices[-1])),
    )


def _range_text(least: str, most: str) -> str:
    return least if least == most else f"{least} to {most}"


def total_text(plan: Plan, bill: Bill, takes: str) -> str:
    least = "at least " if plan.unknown_costs else ""
    quality = "optimal" if plan.optimal else f"within {plan.gap:.2%} of optimal"
    return f"{least}${bill.known_text} over {takes} ({quality})"


def print_plan(plan: Plan) -> None:
    groups, bill = by_sweep(plan.tasks), Bill.of(plan)
    _print_tasks([batch for group in groups for batch in batches(group)], bill)
    total = total_text(plan, bill, f"{plan.total_hours:.5g} h")
    click.secho(f"\nTotal: {total}", bold=True)
    click.echo(printable(f"Not counted: {'; '.join(plan.not_counted)}."))
    if plan.job.max_parallel and any(task.waits_for for task in plan.tasks):
        click.echo(f"Tasks take turns: `max_parallel` lets {plan.job.max_parallel:,} run at once.")
    for group in groups[:_TASKS_EXPLAINED]:
        _explain(group, bill)
    if len(groups) > _TASKS_EXPLAINED:
        click.echo("\nFor the other tasks' runners-up, add --format json.")
    if len(groups) < len(plan.tasks):
        click.echo("\nA sweep's costs are summed. For each of its tasks, add --format csv or json.")


def _print_tasks(rows: Sequence[Batch], bill: Bill) -> None:
    first_in_row = {name: batch.names[0] for batch in rows for name in batch.names}
    bill_of = bill.split(lambda line: first_in_row[line.task])
    print_table(_PLAN_COLUMNS, (_batch_row(batch, bill_of[batch.names[0]]) for batch in rows))


def _batch_row(batch: Batch, bill: Bill) -> tuple[str, ...]:
    offers = [placement.offer for placement in batch.placements]
    oldest = max(offers, key=lambda offer: (offer.undated, offer.age_days or 0))
    where, machines, hours, price = batch_cells(batch)
    machines = marked(machines, *batch.placements)
    costs = [*(bill.part(name).text for name in PARTS), bill.text]
    return batch.label, where, machines, hours, price, *costs, price_age_text(oldest)


def _explain(group: Sequence[TaskPlan], bill: Bill) -> None:
    """Give the notes of a task or a sweep, and the runners-up of its first task."""
    notes = list(dict.fromkeys(note for task in group for note in task.notes))
    lines = [f"  Items: {items_text(group, bill)}"]
    lines += [f"  Note: {note}" for note in notes[:_NOTES_SHOWN]]
    if len(notes) > _NOTES_SHOWN:
        lines.append(f"  And {len(notes) - _NOTES_SHOWN:,} more notes; --format json has them all")
    if len(group) > 1 and group[0].runners_up:
        lines.append(f"  For {group[0].name}:")
    lines += [f"  Not {machines_and_place(loser)}: {why}" for loser, why in group[0].runners_up]
    click.echo(printable("\n".join(["", group_label(group), *lines])))


def items_text(group: Sequence[TaskPlan], bill: Bill) -> str:
    """Their items, summed. One that another cloud bills than the machine's says which."""
    cloud_of = {task.name: task.offer.cloud for task in group}

    def label(line: Line) -> str:
        is_own = line.cloud in (cloud_of[line.task], UNRECORDED_CLOUD)
        return line.name if is_own else f"{line.name} (billed by {line.cloud})"

    items = bill.where(lambda line: line.task in cloud_of).split(label)
    return ", ".join(f"{name} {item.dollar_text}" for name, item in items.items())


def print_placements(placements: Sequence[Placement]) -> None:
    rows = []
    for number, entry in enumerate(placements, 1):
        total = cost_text(entry.cost.total, not entry.unknown_costs)
        machines = marked(machine_text(entry), entry)
        rows.append((number, entry.offer.place, machines, price_text(entry), total))
    print_table(("#", "where", "machines", "$/node-hour", "total"), rows)


def print_frontier(plans: Sequence[Plan]) -> None:
    print_table(("hours", "cost", "machines"), map(_frontier_row, plans))


def _frontier_row(plan: Plan) -> tuple[str, ...]:
    cost = dollars(plan.total_cost) + ("+" if plan.unknown_costs else "")
    found = [batch for group in by_sweep(plan.tasks) for batch in batches(group)]
    machines = [_batch_text(batch) for batch in found[:_TASKS_IN_A_FRONTIER_ROW]]
    if len(found) > _TASKS_IN_A_FRONTIER_ROW:
        machines.append("...")
    return f"{plan.total_hours:.5g}", cost, "; ".join(machines)


def _batch_text(batch: Batch) -> str:
    where, machines, *_ = batch_cells(batch)
    count = len(batch.placements)
    tasks = f" for {count:,} tasks" if count > 1 else ""
    return marked(f"{machines} in {where}{tasks}", *batch.placements)
