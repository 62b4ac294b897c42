"""What `launch` and `run` say before they ask, in a dry run, and at the end."""

from collections.abc import Mapping, Sequence
from itertools import islice

from offerbook.commands.clusters import (
    print_named_rows,
)
from offerbook.output import (
    cost_text,
    money,
    print_json,
    print_table,
    say,
)
from offerbook.plan_text import batch_cells, marked
from offerbook.sweep_text import Batch, batches, by_sweep
from optimizer import Placement, Plan, TaskPlan
from optimizer.costs.charges import ADDRESS, LOAD_BALANCER
from optimizer.costs.remarks import on_rates
from provisioning import json_shapes
from provisioning.failover.eligibility import Launchable, LeftOut
from provisioning.operations.run_results import Decision, EndState, RunResult, TaskResult

_ATTEMPTS_SHOWN = 20
_ATTEMPTS_SHOWN_FOR_A_SWEEP = 5
_LEFT_OUT_SHOWN = 12
_NOTES_SHOWN = 20
_TASKS_WITH_NOTES = 5
# The highest price is looked for among the last offers: reading all of a CPU task's takes a second.
_LAST_OFFERS_READ = 3000


def say_left_out(plan: Plan, left_out: Sequence[LeftOut]) -> None:
    written_name = {task.name: task.task.written_name for task in plan.tasks}
    lines: dict[tuple[str, str], str] = {}  # a sweep gives each reason once
    for entry in left_out:
        name = written_name[entry.task]
        for_task = f" for {name}" if len(plan.tasks) > 1 else ""
        lines.setdefault((name, entry.reason), f"Left out{for_task}: {entry}")
    for line in islice(lines.values(), _LEFT_OUT_SHOWN):
        say(line)
    if len(lines) > _LEFT_OUT_SHOWN:
        say(f"Left out: {len(lines) - _LEFT_OUT_SHOWN:,} more")


def announce(
    launchable: Launchable,
    plan: Plan,
    tasks: Sequence[TaskPlan],
    launcher_seconds: float | None = None,
) -> set[str]:
    """Say what will be paid for. Return the notes, which need not be said again."""
    first_attempts = {task.name: launchable.first_attempt(plan, task) for task in tasks}
    for group in by_sweep(tasks):
        for batch in batches(group, lambda task: first_attempts[task.name]):
            say(_batch_sentence(batch))
        # The tasks of a sweep ask for the same, so the first one's offers stand for all.
        highest = _highest_uncapped_price(plan, group[0])
        if highest > min(first_attempts[task.name].hourly_price or 0 for task in group):
            say(
                f"  Failover may go on to ${money(highest)} a node-hour. "
                "Set `max_hourly_cost` to limit that."
            )
    _say_plan_notes(tasks, first_attempts)
    _say_ending_notes(launchable, plan, tasks, launcher_seconds)
    return _say_caveats(launchable, plan, tasks, first_attempts, launcher_seconds)


def say_cost_of_forgetting(launchable: Launchable, plan: Plan, task: TaskPlan) -> None:
    """For a `launch` whose cluster nothing would end."""
    first = launchable.first_attempt(plan, task)
    if plan.job.enforce_budget or launchable.watch(task, first).has_rules:
        return
    paid_nodes = first.num_nodes - first.prepaid_nodes
    beside = sum(item.cost for item in first.items if item.name in (ADDRESS, LOAD_BALANCER))
    hourly = paid_nodes * (first.hourly_price or 0) + (first.cost.disk + beside) / first.hours
    if daily := 24 * hourly:
        ways, advice = launchable.ways(first), ""
        if ways.stop:
            advice = " `--autostop` or `--max-hours` lets it end itself."
        elif ways.delete or ways.timer_hours:
            advice = " `--max-hours` gives it a deadline."
        say(f"It stays up until `offerbook down`: a forgotten day costs ${daily:,.2f}.{advice}")


def _batch_sentence(batch: Batch) -> str:
    where, machines, hours, price = batch_cells(batch)
    if batch.kinds == 1:
        hours = f"{batch.placements[0].hours:.4g}"
    undated = " (an undated price)" if any(one.offer.undated for one in batch.placements) else ""
    in_all, each = (" in all", " each") if len(batch.placements) > 1 else ("", "")
    return (
        f"{batch.label}: {machines} in {where}, ${price} a node-hour{undated}, "
        f"${_total_text(batch)}{in_all} for {hours} h{each}"
    )


def _say_plan_notes(tasks: Sequence[TaskPlan], first_attempts: Mapping[str, Placement]) -> None:
    """What the plan says of its picks. A sweep's last task stands for all."""
    groups = by_sweep(tasks)
    for group in groups[:_TASKS_WITH_NOTES]:
        task = group[-1]
        first = first_attempts[task.name]
        subject = f" on {task.task.written_name}" if len(groups) > 1 else ""
        is_planned = first.offer == task.offer
        for note in task.notes if is_planned else on_rates(first, is_refreshable=False):
            say(f"Note{subject}: {note}")


def _say_ending_notes(
    launchable: Launchable, plan: Plan, tasks: Sequence[TaskPlan], launcher_seconds: float | None
) -> None:
    """What the notes on the first attempts cannot say."""
    if plan.job.enforce_budget:
        say("Note: a cluster ends itself when its share of the budget is spent, busy or not")
    if launcher_seconds is None:
        return
    clouds = {
        placement.offer.cloud: None
        for task, *_ in by_sweep(tasks)[:_TASKS_WITH_NOTES]
        for placement in islice(launchable.attempts(task), 1, _ATTEMPTS_SHOWN)
        if launchable.watch(task, placement, launcher_seconds).launcher_seconds is None
    }
    if clouds:
        say(
            "Note: failover may reach machines that stay billed if this run dies, "
            f"as on {', '.join(clouds)}"
        )


def _say_caveats(
    launchable: Launchable,
    plan: Plan,
    tasks: Sequence[TaskPlan],
    first_attempts: Mapping[str, Placement],
    launcher_seconds: float | None,
) -> set[str]:
    caveats = []
    for task in tasks:
        first = first_attempts[task.name]
        caveats += launchable.cost_notes(plan, first)
        caveats += launchable.caveats(task, first, launcher_seconds)
    notes = [f"Note: {caveat}" for caveat in dict.fromkeys(caveats)]
    for note in notes[:_NOTES_SHOWN]:
        say(note)
    if len(notes) > _NOTES_SHOWN:
        say(f"Note: {len(notes) - _NOTES_SHOWN:,} more are given as their tasks launch")
    return set(notes[:_NOTES_SHOWN])


def _total_text(batch: Batch) -> str:
    known_part = sum(one.cost.total for one in batch.placements)
    return cost_text(known_part, not any(one.unknown_costs for one in batch.placements))


def _highest_uncapped_price(plan: Plan, task: TaskPlan) -> float:
    """The most that failover may pay for a node where the user has set no limit, or else 0."""
    if plan.job.budget:
        return 0
    prices = [
        placement.hourly_price or 0
        for placement in task.failover[-_LAST_OFFERS_READ:]
        if not placement.resources.max_hourly_cost
    ]
    return max(prices, default=0)


def print_attempts(
    launchable: Launchable,
    plan: Plan,
    tasks: Sequence[TaskPlan],
    output_format: str,
    launcher_seconds: float | None = None,
) -> None:
    first_attempts = {task.name: launchable.first_attempt(plan, task) for task in tasks}
    _say_plan_notes(tasks, first_attempts)
    _say_ending_notes(launchable, plan, tasks, launcher_seconds)
    _say_caveats(launchable, plan, tasks, first_attempts, launcher_seconds)
    if output_format == "table":
        _print_attempt_table(launchable, by_sweep(tasks), first_attempts)
    else:
        rows = (
            json_shapes.attempt_row(task.name, number, placement)
            for task in tasks
            for number, placement in enumerate(launchable.attempts(task), 1)
        )
        print_named_rows(output_format, json_shapes.ATTEMPT_COLUMNS, rows)
    say("Nothing was launched. A launch also passes over the clouds that lack credentials.")


def _print_attempt_table(
    launchable: Launchable, groups: Sequence[Sequence[TaskPlan]], first: Mapping[str, Placement]
) -> None:
    """Every first attempt, with a sweep's summed; then the next ones of each group's first task."""
    rows = []
    is_cut_short = False
    for group in groups:
        rows += [
            _attempt_cells(1, batch) for batch in batches(group, lambda task: first[task.name])
        ]
        name = group[0].name
        limit = _ATTEMPTS_SHOWN if len(group) == 1 else _ATTEMPTS_SHOWN_FOR_A_SWEEP
        for number, placement in enumerate(islice(launchable.attempts(group[0]), 1, limit), 2):
            rows.append(_attempt_cells(number, Batch(name, [name], [placement])))
            is_cut_short |= number == _ATTEMPTS_SHOWN
    print_table(("task", "attempt", "where", "machines", "$/node-hour", "total"), rows)
    if is_cut_short:
        say(f"These are the first {_ATTEMPTS_SHOWN} attempts; --format json lists them all.")
    if any(len(group) > 1 for group in groups):
        say("A sweep's first attempts are summed; --format json lists every attempt of each task.")


def _attempt_cells(number: int, batch: Batch) -> tuple[str | int, ...]:
    where, machines, _, price = batch_cells(batch)
    machines = marked(machines, *batch.placements)
    return batch.label, number, where, machines, price, _total_text(batch)


def print_result(result: RunResult, output_format: str) -> None:
    tasks = [task for task in result.tasks if task.name]
    if output_format == "json":
        print_json(json_shapes.run_to_dict(result))
    elif tasks:
        make_row = _task_table_row if output_format == "table" else json_shapes.task_row
        print_named_rows(output_format, json_shapes.TASK_COLUMNS, map(make_row, tasks))
    for task in result.tasks:
        if "\n" in task.detail or not task.name:  # the table does not show all of these
            say(f"Error: {task.detail}")
    if logged := [task.cluster_name for task in tasks if task.log]:
        more = " --format json names the other tasks' logs." if len(logged) > 1 else ""
        say(f"What it printed is kept: `offerbook logs {logged[-1]}`.{more}")
    if result.name and result.state in (EndState.INTERRUPTED, EndState.OUTCOME_UNKNOWN):
        say(f"The run {result.name} is {result.state}. {way_on(result.name, result.state)}")
    else:
        say(f"The job ended as {result.state}.")


def way_on(name: str, state: str) -> str:
    """What the user can do about a run that has not ended, and has no launcher."""
    decision = f" --if-unknown {'|'.join(Decision)}" if state == EndState.OUTCOME_UNKNOWN else ""
    return (
        f"Go on with `offerbook run --resume {name}{decision}`, "
        f"or end it with `offerbook cancel {name}`."
    )


def _task_table_row(task: TaskResult) -> json_shapes.Row:
    return json_shapes.task_row(task) | {
        "cost": cost_text(task.known_cost, task.total_cost is not None),
        "detail": task.detail.partition("\n")[0],
    }
