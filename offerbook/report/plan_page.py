"""A plan as a page: the request, where the money goes, the task graph and the reasons."""

import re
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

from catalog import Offer
from catalog.times import age_text, now
from offerbook.output import UNDATED
from offerbook.plan_bill import PARTS, Bill
from offerbook.plan_text import machine_text, marked, price_text, total_text
from offerbook.report import plan_costs
from offerbook.report.markup import (
    Html,
    counted,
    duration_text,
    folded,
    joined,
    tag,
    with_code,
    write_page,
)
from offerbook.report.plan_graph import task_graph
from offerbook.report.plan_reasons import reasons
from offerbook.report.plan_request import request
from offerbook.sweep_text import said_once
from optimizer import Plan, TaskPlan

_MOST_TASKS_UNFOLDED = 12  # a longer table would push the reasons out of reach


def write_plan_page(plan: Plan, path: Path) -> None:
    bill = Bill.of(plan)
    bill_of = bill.split(attrgetter("task"))
    not_launchable = [
        f"{task.name}: {task.not_launchable_because}" for task in plan.tasks if not task.launchable
    ]
    warnings = said_once(plan.warnings, plan.job)
    notices = [
        _notice("Offerbook cannot launch these", not_launchable),
        _notice("Unknown costs, left out of every total", plan.unknown_costs),
        _notice("Warnings", [_with_command_marked(warning) for warning in warnings]),
    ]
    rows = (_row(position, task, bill_of[task.name]) for position, task in enumerate(plan.tasks))
    write_page(
        path,
        "plan",
        ["plan.js"],
        title=f"Plan for {plan.job.name}" if plan.job.name else "Plan",
        total=total_text(plan, bill, duration_text(plan.total_hours)),
        scope=f"{counted(len(plan.tasks), 'task')}. Costs in USD. Written on {now():%Y-%m-%d}.",
        request=request(plan),
        notices=joined(notices),
        graph=task_graph(plan, bill_of),
        by_task=plan_costs.by_task(bill),
        by_cloud=plan_costs.by_cloud(bill),
        not_counted=with_code("; ".join(plan.not_counted)),
        task_count=counted(len(plan.tasks), "task"),
        open_if_short="open" if len(plan.tasks) <= _MOST_TASKS_UNFOLDED else "",
        rows=joined(rows),
        totals=_cost_cells(bill),
        reasons=reasons(plan, bill),
    )


def _number_cell(heading: str, text: str) -> Html:
    return tag("td", text, class_="number", data_label=heading)


def _cost_cells(bill: Bill) -> Html:
    parts = [_number_cell(name.title(), bill.part(name).text) for name in PARTS]
    return joined([*parts, _number_cell("Total", bill.text)])


def _row(position: int, task: TaskPlan, bill: Bill) -> Html:
    offer = task.offer
    earlier_tasks = [joined([name]) for name in dict.fromkeys([*task.task.after, *task.waits_for])]
    machines = marked(machine_text(task), task)
    return tag(
        "tr",
        tag("th", task.name, scope="row"),
        tag("td", folded(earlier_tasks, ", "), data_label="After"),
        tag("td", machines, tag("small", offer.place), data_label="Machines"),
        _number_cell("Starts at", duration_text(task.start_hours)),
        _number_cell("Takes", duration_text(task.hours)),
        _number_cell("$/node-hour", price_text(task)),
        _cost_cells(bill),
        tag("td", _seen_text(offer), tag("small", offer.source or ""), data_label="Price seen"),
        id=f"task-{position}",
    )


def _seen_text(offer: Offer) -> str:
    if offer.undated:
        return UNDATED
    if offer.observed_at is None:
        return "unknown"
    return f"{offer.observed_at:%Y-%m-%d} ({age_text(offer.observed_at)})"


def _with_command_marked(warning: str) -> str:
    """Put backticks round a command that ends the warning, as in `Fetch the prices with: ...`."""
    return re.sub(r"(?<=with: )offerbook [^`]+$", r"`\g<0>`", warning)


def _notice(heading: str, lines: Sequence[str]) -> Html:
    if not lines:
        return Html()
    paragraphs = [tag("p", with_code(line)) for line in lines]
    return tag("section", tag("h2", heading), folded(paragraphs), class_="notice")
