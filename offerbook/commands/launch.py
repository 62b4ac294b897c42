"""`offerbook launch` and `run`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

import provisioning
from catalog import InputError, OfferbookError
from offerbook.commands.clusters import (
    confirm,
    print_clusters,
    say_still_running,
    yes_option,
)
from offerbook.commands.launch_text import (
    announce,
    print_attempts,
    say_cost_of_forgetting,
    say_left_out,
)
from offerbook.commands.options import Seconds, together
from offerbook.commands.plan import (
    job_argument,
    job_from,
    reopened,
    report_warnings,
    request_options,
)
from offerbook.commands.signals import signals_as_ctrl_c
from offerbook.commands.work_checks import WorkChecks
from offerbook.commands.work_options import detach_option, variables_from, work_options
from offerbook.fresh_plans import DEFAULT_REFRESH_SECONDS, MAX_REFRESH_SECONDS, refreshed
from offerbook.output import (
    format_option,
    log_to,
    say,
)
from optimizer import Plan
from optimizer.saved_plans import is_saved_plan
from provisioning.errors import error_text
from provisioning.failover.eligibility import Launchable
from provisioning.failover.walk import refuse_taken_name
from provisioning.operations.launch import choose_task, invented_name
from provisioning.state.session import cluster_name
from provisioning.systems import require_launching_system

launch_options = together(
    job_argument,
    request_options,
    click.option("--retry-until-up", is_flag=True, help="Keep trying while there is no capacity."),
    click.option("--dry-run", is_flag=True, help="Show the attempts; needs no credentials."),
    click.option("--no-refresh", is_flag=True, help="Launch on the prices held, even if stale."),
    click.option(
        "--refresh-time-limit",
        type=Seconds(0, MAX_REFRESH_SECONDS, min_open=True),
        default=DEFAULT_REFRESH_SECONDS,
        metavar="SECONDS",
        help=f"For refreshing stale prices first.  [default: {DEFAULT_REFRESH_SECONDS:g}]",
    ),
    work_options,
    yes_option,
    format_option,
)


@click.command("launch")
@click.option("--name", "-n", help="For the cluster.  [default: made from the task's]")
@click.option("--task", "task_name", metavar="NAME", help="Which task, if the job has several.")
@detach_option
@launch_options
def launch_command(
    job_file: Path | None,
    name: str | None,
    task_name: str | None,
    detach: bool,
    retry_until_up: bool,
    dry_run: bool,
    no_refresh: bool,
    refresh_time_limit: float,
    env_flags: tuple[str, ...],
    env_files: tuple[Path, ...],
    allow_ignored: bool,
    yes: bool,
    output_format: str,
    **flags: Any,
) -> None:
    """Launch a cluster where it costs least, and leave it running.

    JOB is a job file or a saved plan. The task's workdir, setup and run are carried out on the
    cluster, which is billed until `offerbook down`.
    """
    if not dry_run:
        require_launching_system()
    name = name and cluster_name(name)
    launchable = Launchable(need_credentials=not dry_run)
    envs = variables_from(env_flags, env_files)
    checks = WorkChecks(launchable, envs, allow_ignored, dry_run)
    session = launchable.session

    def refuse_early(plan: Plan) -> None:
        """What cannot start is refused before a refresh and the question."""
        task = choose_task(plan, task_name)
        if name and not dry_run:
            refuse_taken_name(session, name)
        checks.check(plan, [task])

    refresh_seconds = None if dry_run or no_refresh else refresh_time_limit
    plan = plan_to_launch(launchable, job_file, flags, refresh_seconds, task_name, refuse_early)
    task = choose_task(plan, task_name)
    checks.say_notes()
    if dry_run:
        print_attempts(launchable, plan, [task], output_format)
        return
    name = name or invented_name(task.name)
    announced = announce(launchable, plan, [task])
    say_cost_of_forgetting(launchable, plan, task)
    confirm(f"Launch {name}?", yes)
    try:
        with signals_as_ctrl_c():
            cluster = provisioning.launch(
                plan,
                name,
                task=task.name,
                detach=detach,
                retry_until_up=retry_until_up,
                say=partial(say_news, announced),
                log=log_to(output_format),
                envs=envs,
                allow_ignored=allow_ignored,
            )
    except OfferbookError:
        raise
    except Exception as error:  # a driver's bug, whose traceback is in the launch's log
        raise OfferbookError(error_text(error)) from error
    finally:
        if left := session.database.find(name):
            say_still_running([left])
    print_clusters([cluster], output_format)
    if session.ssh.entry_path(name).exists():
        say(f"Connect with: ssh {name}")


def plan_to_launch(
    launchable: Launchable,
    job_file: Path | None,
    flags: dict[str, Any],
    refresh_seconds: float | None,
    task_name: str | None,
    check: Callable[[Plan], None],
) -> Plan:
    """The plan to launch. With `refresh_seconds`, a job's stale first attempts are refreshed."""
    if job_file and is_saved_plan(job_file):
        if any(flags.values()):
            raise InputError("A saved plan cannot be changed by flags. Launch its job file.")
        plan = reopened(job_file)
        check(plan)
        left_out = launchable.left_out(plan)
    else:
        job = job_from(job_file, flags)
        plan, left_out = launchable.plan(job)
        check(plan)
        left_out += launchable.left_out(plan)  # the check may have ruled more out
        if refresh_seconds:
            with signals_as_ctrl_c():
                plan, left_out = refreshed(
                    launchable,
                    job,
                    (plan, left_out),
                    task=task_name,
                    time_limit=refresh_seconds,
                    say=say,
                )
    say_left_out(plan, left_out)
    report_warnings(plan)
    return plan


def say_news(announced: set[str], message: str) -> None:
    if message not in announced:
        say(message)
