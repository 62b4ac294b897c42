"""What a plan was asked for: the job's limits, and what each task needs."""

from collections.abc import Iterator
from typing import Any

from catalog.yaml_files import Model
from offerbook.output import dollars
from offerbook.report.markup import Html, duration_text, folded, joined, tag
from offerbook.sweep_text import by_sweep, group_label
from optimizer import Job, Plan, Resources, Task

# Those that bear on the choice. A task's commands and variables may hold secrets.
_TASK_FIELDS = ("num_nodes", "hours", "max_hours", "spot", "inputs", "output_gb", "output_to")
_HIDDEN_RESOURCES = Resources.internal_fields | {"labels"}


def request(plan: Plan) -> Html:
    limits = [tag("div", tag("dt", name), tag("dd", value)) for name, value in _limits(plan)]
    needs = [
        tag("p", tag("b", group_label(group)), " ", _needs(group[0].task))
        for group in by_sweep(plan.tasks)
    ]
    return joined([tag("dl", *limits), folded(needs)])


def _limits(plan: Plan) -> Iterator[tuple[str, str]]:
    job = plan.job
    yield "Goal", f"least {job.minimize}"
    enforced = ", enforced" if job.enforce_budget else ""
    yield "Budget", f"${dollars(job.budget)}{enforced}" if job.budget else "none"
    yield "Deadline", duration_text(job.deadline_hours) if job.deadline_hours else "none"
    if not plan.circumstances.is_first_rules:  # the earliest saved plans lack the date
        yield "Planned as of", f"{plan.circumstances.moment:%Y-%m-%d %H:%M} UTC"
    if job.max_parallel:
        yield "Tasks at once", f"at most {job.max_parallel:,}"
    if job.transfer_gbps != Job.model_fields["transfer_gbps"].default:
        yield "Transfers", f"{job.transfer_gbps:g} Gbit/s"
    if plan.blocked:
        yield "Blocked", ", ".join("/".join(block.given().values()) for block in plan.blocked)
    if own_rules := [kind for kind, rules in plan.prices if rules]:
        yield "Your own prices", ", ".join(own_rules)


def _needs(task: Task) -> str:
    """Return the task's request in the job file's words."""
    fields = [_field(name, value) for name in _TASK_FIELDS if (value := getattr(task, name))]
    return "; ".join([*_resource_fields(task.resources), *fields])


def _resource_fields(resources: Resources) -> Iterator[str]:
    for name, value in resources:
        if name in _HIDDEN_RESOURCES or not value:
            continue
        if name in ("any_of", "ordered"):
            value = [f"({'; '.join(_resource_fields(entry))})" for entry in value]
        is_ranked = name == "ordered" or (
            name == "accelerators" and resources.accelerators_in_order
        )
        if is_ranked:
            yield f"{name}: {', then '.join(value)}"
        elif name in ("any_of", "accelerators"):
            yield f"{name}: {' or '.join(value)}"
        else:
            yield _field(name, value)


def _field(name: object, value: Any, in_hours: bool = False) -> str:
    return f"{name}: {_text(value, in_hours or str(name).endswith('hours'))}"


def _text(value: Any, in_hours: bool = False) -> str:
    if isinstance(value, Model):
        value = value.model_dump(exclude_defaults=True)
    if isinstance(value, dict):
        return f"({', '.join(_field(key, item, in_hours) for key, item in value.items())})"
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if in_hours and isinstance(value, float) and value % 1:
        return duration_text(value)
    return f"{value:.10g}" if isinstance(value, float) else str(value)
