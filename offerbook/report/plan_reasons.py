"""Why each task runs where it does: the notes and runners-up that the text plan gives."""

from collections.abc import Sequence

from offerbook.plan_bill import Bill
from offerbook.plan_text import items_text, machine_text
from offerbook.report.markup import Html, folded, joined, tag, with_code
from offerbook.sweep_text import by_sweep, group_label
from optimizer import Plan, TaskPlan
from optimizer.notes import machines_and_place

_TASKS_EXPLAINED = 12  # finding a task's runners-up takes a search of its own
_NOTES_IN_VIEW = 10


def reasons(plan: Plan, bill: Bill) -> Html:
    """Explain the most expensive tasks, in the plan's order. A sweep counts as one."""
    groups = by_sweep(plan.tasks)
    by_cost = sorted(groups, key=lambda group: -sum(task.cost.total for task in group))
    explained = {group[0].name for group in by_cost[:_TASKS_EXPLAINED]}
    parts = [_explained(group, bill) for group in groups if group[0].name in explained]
    if len(groups) > _TASKS_EXPLAINED:
        shown = f"These are the {_TASKS_EXPLAINED} most expensive tasks"
        parts.append(tag("p", with_code(f"{shown}; `--format json` has the others.")))
    return joined(parts)


def _explained(group: Sequence[TaskPlan], bill: Bill) -> Html:
    first = group[0]
    whose = f" for {first.name}" if len(group) > 1 else ""
    runners_up = [
        tag("li", tag("b", f"Not {machines_and_place(loser)}:"), " ", with_code(why))
        for loser, why in first.runners_up
    ]
    notes = dict.fromkeys(note for task in group for note in task.notes)
    return tag(
        "article",
        tag("h3", group_label(group)),
        tag("p", f"Chosen{whose}: {machine_text(first)} in {first.offer.place}"),
        tag("ul", *runners_up),
        folded([tag("p", "Note: ", with_code(note)) for note in notes], shown=_NOTES_IN_VIEW),
        tag("p", f"Items: {items_text(group, bill)}", class_="items muted"),
    )
