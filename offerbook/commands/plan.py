"""`offerbook plan`."""

from os import PathLike
from pathlib import Path
from typing import Any

import click

import optimizer
from catalog import Catalog, InputError, StoreError
from catalog.errors import warn
from catalog.yaml_files import Document
from offerbook.commands.options import Seconds, host_options, list_option, together
from offerbook.output import as_of_option, format_option, print_json, print_rows, say
from offerbook.plan_text import print_frontier, print_placements, print_plan
from offerbook.sweep_text import by_sweep, said_once
from optimizer.attempts import DEFAULT_TIME_LIMIT
from optimizer.costs.remarks import on_recalled_rates
from optimizer.job.autostop import Autostop
from optimizer.job.overrides import with_overrides
from optimizer.plan_forms import TASK_COLUMNS, task_row
from optimizer.planner import with_limits
from optimizer.saved_plans import JobOrPlanFile, frontier_to_dicts

_OUTER_FLAGS = ("hours", "num_nodes", "max_parallel", "max_hours")
_JOB_LIMITS = ("budget", "enforce_budget")
_WARNINGS_SHOWN = 20


def _read_once(
    context: click.Context, parameter: click.Parameter, path: Path | None
) -> JobOrPlanFile | None:
    return None if path is None else JobOrPlanFile(path)


job_argument = click.argument(
    "job_file",
    metavar="[JOB]",
    required=False,
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_read_once,
)
request_options = together(
    list_option("--gpus", "--accelerators", "accelerators", metavar="H100:8", help="Any of these."),
    click.option("--total-gpus", "total_accelerators", metavar="N", help="Over all nodes."),
    click.option(
        "--total-gpu-memory", "total_accelerator_memory", metavar="GB", help="Over all nodes."
    ),
    click.option("--num-nodes", metavar="N", help="[default: 1]"),
    click.option("--hours", metavar="N", help="[default: 1]"),
    click.option("--min-compute-capability", metavar="8.0", help="Of NVIDIA GPUs."),
    host_options,
    click.option("--host", metavar="workable|any", help="any allows the smallest hosts."),
    click.option("--instance-type", help="The provider's name."),
    list_option("--infra", "--cloud", "infra", metavar="CLOUD[/REGION[/ZONE]]", help="Only here."),
    list_option("--exclude", metavar="CLOUD[/REGION[/ZONE]]", help="Not here."),
    list_option("--country", help="ISO code or name; EU is the member states."),
    list_option("--continent", help="Name or code."),
    list_option("--market", help="Such as spot, or on_demand,spot.  [default: on_demand]"),
    click.option("--use-spot", "--spot", "use_spot", flag_value="true", help="--market spot."),
    click.option("--max-hourly-cost", metavar="USD", help="For one node."),
    click.option("--disk-size", metavar="GB", help="[default: 256; 200 on GCP]"),
    click.option("--network-tier", metavar="standard|best", help="best: a fabric between nodes."),
    click.option("--max-parallel", metavar="N", help="At most this many tasks at once."),
    click.option("--budget", metavar="USD", help="For the whole job."),
    click.option("--enforce-budget", is_flag=True, help="End clusters when it is spent."),
    click.option("--max-hours", metavar="TIME", help="A cluster ends itself then, busy or not."),
    click.option("--autostop", metavar="TIME", help="Stop when idle for these minutes; or false."),
    click.option("--autodown", "--down", is_flag=True, help="With --autostop: delete, not stop."),
    click.option(
        "--self-ending",
        metavar="required|optional",
        help="optional allows machines that cannot keep to those rules.",
    ),
)


def job_from(job_file: PathLike[str] | None, flags: dict[str, Any]) -> optimizer.Job:
    """The job in a file with the flags over it, or the one-task job that the flags describe."""
    given = {name: value for name, value in flags.items() if value not in (None, [], False)}
    limits = {name: given.pop(name) for name in _JOB_LIMITS if name in given}
    return with_limits(_with_task_flags(job_file, given), **limits)


def _with_task_flags(job_file: PathLike[str] | None, given: dict[str, Any]) -> optimizer.Job:
    job = None if job_file is None else JobOrPlanFile.of(job_file).job()
    if job is not None and not given:
        return job
    if not given:
        raise InputError("Give a job file, or a request such as --gpus H100:8 --hours 20.")
    if "accelerators" in given:
        given["accelerators"] = set(given["accelerators"])
    if given.keys() & {"autostop", "autodown"}:
        given["autostop"] = _idle_rule(given.get("autostop"), given.pop("autodown", False))
    outer = {name: given.pop(name) for name in _OUTER_FLAGS if name in given}
    fields = outer | {"resources": given}
    return optimizer.load_job(fields) if job is None else with_overrides(job, fields)


def _idle_rule(time: str | None, down: bool) -> Autostop:
    """Checked here, as a job only warns of an `autostop` that it cannot read."""
    rule = Document("The flags", {"autostop": time}).validate(optimizer.Resources).autostop
    if rule is None or (down and not rule.is_on):
        raise InputError("--autodown needs an idle time. Add one, as in --autostop 10m.")
    return rule.model_copy(update={"down": down})


def reopened(path: PathLike[str]) -> optimizer.Plan:
    """A saved plan, made again on its own snapshots if they are still held."""
    saved = JobOrPlanFile.of(path).plan()
    for warning in saved.job.warnings():  # as loading its job file would
        warn(warning)
    try:
        return optimizer.reproduce(saved)
    except StoreError as error:
        say(f"Warning: showing the plan as saved, as it cannot be made again. {error}")
        return saved


def report_warnings(plan: optimizer.Plan) -> None:
    already_said = set(plan.job.warnings())
    new = (warning for warning in plan.warnings if warning not in already_said)
    warnings = said_once(new, plan.job)
    for warning in warnings[:_WARNINGS_SHOWN]:
        say(f"Warning: {warning}")
    if len(warnings) > _WARNINGS_SHOWN:
        say(f"Warning: and {len(warnings) - _WARNINGS_SHOWN:,} more; --format json has them all")


@click.command("plan")
@job_argument
@request_options
@click.option("--minimize", type=click.Choice(["cost", "time"], case_sensitive=False))
@click.option("--deadline", metavar="HOURS", help="For the whole job.")
@click.option("--frontier", is_flag=True, help="Show every best trade of cost for time.")
@list_option("--block", metavar="CLOUD[/REGION[/ZONE]]", help="Keep every task away from here.")
@click.option("--failover", type=click.IntRange(0), metavar="N", help="List N entries; 0 for all.")
@click.option(
    "--time-limit",
    type=Seconds(0),
    help="Or a time, such as 2m.",
    default=DEFAULT_TIME_LIMIT,
    show_default=True,
    metavar="SECONDS",
)
@click.option("--save", type=click.Path(path_type=Path), help="Write the plan as JSON.")
@click.option(
    "--html",
    type=click.Path(path_type=Path),
    is_flag=False,
    flag_value="plan.html",
    help="Write the plan as a page.  [default: plan.html]",
)
@as_of_option
@format_option
def plan_command(
    job_file: JobOrPlanFile | None,
    minimize: str | None,
    deadline: str | None,
    frontier: bool,
    block: list[str],
    failover: int | None,
    time_limit: float,
    save: Path | None,
    html: Path | None,
    as_of: str | None,
    output_format: str,
    **flags: Any,
) -> None:
    """Find the cheapest way to run a job.

    JOB is a job file, a SkyPilot task file or a saved plan. Flags override a job file's fields,
    and a quick question needs only flags:

    offerbook plan --gpus H100:8 --hours 20
    """
    is_saved = job_file is not None and job_file.is_saved_plan
    for written in filter(None, (html, None if is_saved else save)):
        if job_file and written.resolve() == job_file.path.resolve():
            raise InputError(f"That would overwrite {job_file}. Choose another name.")
    if job_file and is_saved:
        if any((minimize, deadline, frontier, block, as_of, *flags.values())):
            raise InputError("A saved plan cannot be changed by flags. Plan from its job file.")
        plan = reopened(job_file)
    else:
        job = with_limits(job_from(job_file, flags), minimize=minimize, deadline_hours=deadline)
        how: dict[str, Any] = {
            "catalog": Catalog(as_of=as_of),
            "blocked": block,
            "time_limit": time_limit,
        }
        if frontier and (save or html):
            raise InputError("--save and --html take one plan. Pick one with --deadline.")
        if frontier:
            _print_frontier(optimizer.frontier(job, **how), output_format)
            return
        plan = optimizer.plan(job, **how)
    if save:
        _save(plan, save, failover)
    if html:
        from offerbook.report.plan_page import write_plan_page

        write_plan_page(plan, html)
        say(f"Wrote {html}")
    _print(plan, output_format, failover)
    report_warnings(plan)


def _save(plan: optimizer.Plan, path: Path, failover: int | None) -> None:
    left_out = optimizer.save_plan(plan, path, failover)
    if left_out:
        say(
            f"Left out of {path} as secret: {', '.join(left_out)}. To launch the saved plan, "
            f"set each in your environment first, as in `export {left_out[0]}=...`."
        )


def _print(plan: optimizer.Plan, output_format: str, failover: int | None) -> None:
    if output_format == "json":
        print_json(optimizer.plan_to_dict(plan, failover))
    elif output_format == "csv":
        print_rows("csv", TASK_COLUMNS, map(task_row, plan.tasks))
    else:
        print_plan(plan)
        if failover is None:
            return
        for task, *rest in by_sweep(plan.tasks):
            which = f" (the first of {len(rest) + 1:,} tasks)" if rest else ""
            click.echo(f"\nFailover for {task.name!r}{which}, of {len(task.failover):,} offers:")
            print_placements(task.failover[: failover or None])


def _print_frontier(plans: list[optimizer.Plan], output_format: str) -> None:
    if output_format == "json":
        print_json(frontier_to_dicts(plans))
    elif output_format == "csv":
        rows = (
            (plan.total_hours, plan.total_cost, plan.optimal, "; ".join(plan.unknown_costs))
            for plan in plans
        )
        print_rows("csv", ("total_hours", "total_cost", "optimal", "unknown_costs"), rows)
    else:
        print_frontier(plans)
    tasks = (task for plan in plans for task in plan.tasks)
    for warning in on_recalled_rates(tasks, is_refreshable=True):
        say(f"Warning: {warning}")
    if not all(plan.optimal for plan in plans):
        say("Warning: the time limit cut the frontier short. Raise --time-limit.")
