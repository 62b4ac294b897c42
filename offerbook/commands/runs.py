"""`offerbook runs`, and what `logs` and `cancel` do with a run's name."""

import sys
from collections.abc import Sequence

import click

import provisioning
from catalog.paths import resolve_home
from catalog.times import age_text, iso
from offerbook.commands import completion
from offerbook.commands.clusters import confirm, print_named_rows, say_still_running
from offerbook.commands.launch_text import print_result, way_on
from offerbook.commands.signals import signals_as_ctrl_c
from offerbook.output import cost_text, format_option, log_to, print_json, print_table, say
from provisioning import EndState
from provisioning.json_shapes import Row, moment
from provisioning.launcher.store import run_named

RUN_COLUMNS = (
    "name",
    "state",
    "tasks",
    "succeeded",
    "under_way",
    "cost",
    "started_at",
    "ended_at",
    "detail",
    "log",
)
_RESUMABLE = (EndState.INTERRUPTED, EndState.OUTCOME_UNKNOWN)


def run_row(run: "provisioning.RunSummary") -> Row:
    """`cost` is None while a cluster is up, or if a price is unknown."""
    started_at, ended_at = moment(run.started_at), moment(run.ended_at)
    return {
        "name": run.name,
        "state": run.state,
        "tasks": run.tasks,
        "succeeded": run.succeeded,
        "under_way": run.under_way,
        "cost": run.known_cost if run.is_cost_whole else None,
        "started_at": started_at and iso(started_at),
        "ended_at": ended_at and iso(ended_at),
        "detail": run.detail,
        "log": str(run.log),
    }


def _run_cells(run: "provisioning.RunSummary") -> tuple[object, ...]:
    cost, age = cost_text(run.known_cost, run.is_cost_whole), age_text(moment(run.started_at))
    return run.name, run.state, run.tasks, run.succeeded, run.under_way, cost, age, run.detail


@click.command("runs")
@click.argument("names", metavar="[RUN]...", nargs=-1, shell_complete=completion.runs)
@format_option
def runs_command(names: tuple[str, ...], output_format: str) -> None:
    """List the runs of whole jobs, and which of them have lost their launchers."""
    runs = provisioning.runs(names)
    if output_format != "table":
        print_named_rows(output_format, RUN_COLUMNS, map(run_row, runs))
    elif runs:
        headings = ("name", "state", "tasks", "succeeded", "under way", "cost", "age", "detail")
        print_table(headings, map(_run_cells, runs))
        for run in runs:
            if run.state in _RESUMABLE:
                say(f"{run.name} has no launcher. {way_on(run.name, run.state)}")
    else:
        say("No runs. `offerbook run` starts one.")


def print_detached(names: Sequence[str], output_format: str, is_a_list: bool = False) -> None:
    """In a table only the names go to stdout, so that a script can take them."""
    runs = provisioning.runs(names) if names else []
    if output_format == "table":
        for name in names:
            click.echo(name)
    elif output_format == "json" and not is_a_list:
        print_json(run_row(runs[0]))
    else:
        print_named_rows(output_format, RUN_COLUMNS, map(run_row, runs))
    for run in runs:
        if run.ended_at is None:
            say(
                f"{run.name} goes on in the background. "
                f"See `offerbook logs {run.name}` and `offerbook cancel {run.name}`."
            )


def follow_run(name: str, follow: bool) -> None:
    try:
        run = provisioning.run_logs(name, follow=follow, say=say, log=log_to("table"))
    except KeyboardInterrupt:
        say(f"\nThe run goes on. `offerbook cancel {name}` ends it.")
        raise
    if run.state in _RESUMABLE:
        say(f"{run.name} has no launcher. {way_on(run.name, run.state)}")


def cancel_whole_run(name: str, yes: bool, output_format: str) -> None:
    """Exit with 1 if something is left running."""
    store = run_named(resolve_home(), name)
    if store.has_ended:
        say(f"The run {store.name} had ended.")
    else:
        confirm(f"Cancel the run {store.name}, and tear down its clusters?", yes)
    with signals_as_ctrl_c(is_resumable=True):
        result = provisioning.cancel_run(store.name, say=say)
    print_result(result, output_format)
    say_still_running(result.left_running)
    if result.left_running:
        sys.exit(1)
