"""`exec`, `queue`, `logs`, `cancel` and `download`: the daily loop on a cluster that is up."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from catalog.errors import InputError, OfferbookError
from catalog.facts.providers import facts_of
from catalog.paths import Home
from optimizer import Job, Task, load_job
from optimizer.job.file_mounts import node_path
from optimizer.job.resources import plain_alternatives
from optimizer.needs import needs_of
from provisioning.errors import (
    CommandFailedError,
    JobCancelledError,
    PrecheckError,
)
from provisioning.failover.specs import out_of_reach
from provisioning.launcher.store import find_run
from provisioning.operations.launch import task_named
from provisioning.operations.status import status
from provisioning.remote.execute import leave_running, see_through, start_job
from provisioning.remote.fetch import Fetched, Placing, fetch
from provisioning.remote.following import Follower
from provisioning.remote.jobs import QueuedJob, cancel_job, jobs_of
from provisioning.remote.nodes import RECONNECT_SECONDS, SHORT_RECONNECT_SECONDS, Nodes
from provisioning.remote.prepare import install_scripts
from provisioning.remote.variables import TaskIds
from provisioning.remote.work import Work
from provisioning.state.cluster import Cluster, Status
from provisioning.state.session import Say, Session, cluster_name
from provisioning.state.task_logs import kept_lines, kept_logs, log_path
from provisioning.state.watches import watch_file
from provisioning.storage.lifecycle import fill_buckets, open_buckets
from provisioning.systems import require_launching_system
from provisioning.watch.arming import attending

_MAX_NAME_LENGTH = 60
_ADVICE = {Status.STOPPED: "Run `offerbook start {}` first."}


def exec(
    name: str,
    job: Job | Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    command: str | Sequence[str] | None = None,
    task: str | None = None,
    workdir: str | None = None,
    num_nodes: int | None = None,
    envs: Mapping[str, str] | None = None,
    detach: bool = False,
    allow_ignored: bool = False,
    home: Home = None,
    say: Say | None = None,
    log: Say = print,
) -> QueuedJob:
    """Send what has changed, and run a job or a command once the earlier ones have ended.

    A job that fails is returned as FAILED. Its `setup` runs only if it has not succeeded there.

    Args:
        job: what `optimizer.load_job` takes or gives. `task` says which, if it has several.
        command: in place of a job, as shell text or as words. It runs on every node, after the
            workdir that was sent last has been sent again.
        workdir: in place of that one, or of the job's.
        num_nodes: run on only the first so many.
        detach: return once it is in the queue.

    Raises:
        PrecheckError, NodeNotReadyError: it could not be started.
        ResultsNotSavedError: it succeeded, and its `results` did not arrive.
    """
    require_launching_system()
    session = Session(home, say)
    nodes = _nodes_of(session, name, every_one=True)
    if (job is None) == (command is None):
        raise InputError("Give either a job file or, after `--`, a command.")
    if job is None:
        chosen = _task_of_command(nodes, command or "")
    else:
        chosen = task_named((job if isinstance(job, Job) else load_job(job)).tasks, task, "exec")
        _refuse_other_image(nodes, chosen)
        if not any(one.searches_shapes for one in plain_alternatives(chosen.resources)):
            num_nodes = num_nodes or _hosts_for(nodes, chosen.num_nodes or 1)
    if workdir:
        chosen = chosen.model_copy(update={"workdir": workdir, "git_workdir": None})
    if (num_nodes or 0) > len(nodes.remotes):
        raise InputError(f"The job needs {num_nodes} nodes, and {name} has {len(nodes.remotes)}.")
    if not (chosen.setup or chosen.run):
        raise InputError("There is nothing to run. Give the job a `run`, or a command after `--`.")

    cluster = nodes.cluster
    work = Work.of(session, chosen, envs, allow_ignored=allow_ignored)
    assert work
    if reason := out_of_reach(session.driver(cluster.spec.offer.cloud), work.files.accesses()):
        raise PrecheckError(f"{cluster.name} cannot run this: {reason}.")
    open_buckets(session, {cluster.name: work})
    fill_buckets(session, work)
    with session.logging_for(cluster.name, cluster.launch_id), attending(nodes):
        [ids] = TaskIds.new([cluster.name])
        follower = start_job(nodes, work, ids, log, num_nodes)
        assert follower
        try:
            (leave_running if detach else see_through)(nodes, work, follower)
        except (CommandFailedError, JobCancelledError) as error:
            session.say(f"Error: {error}")
    return follower.job


def queue(name: str, *, home: Home = None) -> list[QueuedJob]:
    """The cluster's jobs, oldest first, as its nodes have them."""
    return jobs_of(_nodes_of(Session(home), name))


def logs(
    name: str,
    job_id: int | None = None,
    *,
    follow: bool = True,
    home: Home = None,
    say: Say | None = None,
    log: Say = print,
) -> QueuedJob | None:
    """Give `log` each line that a job has printed, by default the latest, and follow it to its end.

    For a cluster of `run` that is gone, give the log that was kept. For a run, see `run_logs`.

    Returns:
        The job as it stands at the end; None for a kept log or a run.
    """
    session = Session(home, say)
    name = cluster_name(name)
    if is_a_run(session, name, job_id):
        from provisioning.operations.run_control import run_logs  # `exec` need not load runs

        run_logs(name, follow=follow, home=home, say=say, log=log)
        return None
    cluster = session.database.find(name)
    kept = [] if cluster else kept_logs(session.home, name)
    if cluster and cluster.status is Status.STOPPED:  # as `run` leaves one with unsaved results
        kept = [path for path in [log_path(session.home, name)] if path.exists()]
    if kept:
        for line in kept_lines(kept):
            log(line)
        return None
    nodes = _nodes_of(session, name)
    jobs = jobs_of(nodes)
    job = _job_with(job_id, jobs, name) if job_id is not None or not jobs else jobs[-1]
    follower = Follower(nodes, job.id, job.num_nodes, log, secrets=None)
    if follow and not job.has_ended:
        nodes.patience = RECONNECT_SECONDS
        with suppress(CommandFailedError, JobCancelledError):  # the job's state says so
            follower.to_the_end()
    else:
        follower.catch_up()
    return follower.job


def cancel(
    name: str, job_id: int | None = None, *, every_one: bool = False, home: Home = None
) -> list[QueuedJob]:
    """End a job, by default the latest that has not ended. Its processes get 10 s after SIGTERM.

    Given the name of a run, do as `cancel_run` does, and return no jobs.

    Args:
        every_one: end all that are running or waiting.

    Returns:
        Those jobs as they are now. One that had ended is left as it was.
    """
    if is_a_run(Session(home), name, job_id):
        from provisioning.operations.run_control import cancel_run  # `exec` need not load runs

        cancel_run(name, home=home)
        return []
    nodes = _nodes_of(Session(home), name)
    jobs = jobs_of(nodes)
    chosen = [job for job in jobs if not job.has_ended]
    if job_id is not None:
        chosen = [_job_with(job_id, jobs, name)]
    elif not every_one:
        chosen = chosen[-1:]
    for job in reversed(chosen):  # or ending one would start the next
        cancel_job(nodes, job)
    ids = {job.id for job in chosen}
    return [job for job in jobs_of(nodes) if job.id in ids] if ids else []


def download(
    name: str,
    remote: str,
    local: str | os.PathLike[str],
    *,
    node: int = 0,
    home: Home = None,
    say: Say | None = None,
) -> Fetched:
    """Fetch a file, or a folder's contents, from where the cluster's jobs run.

    Args:
        remote: absolute, under `~`, or else in the workdir.
        local: a file goes inside it if it is a folder, or ends with a slash.
        node: the rank of the one to fetch from.
    """
    nodes = _nodes_of(Session(home, say), name)
    if not 0 <= node < len(nodes.remotes):
        raise InputError(f"{name} has no node {node}. Its last is {len(nodes.remotes) - 1}.")
    if not (remote.strip() and os.fspath(local).strip()):
        raise InputError("A path is empty. Write `.` for the workdir, or for this folder.")
    host = nodes.remotes[node]
    target, placing = Path(os.path.expanduser(local)), Placing(os.fspath(local).endswith("/"))
    with attending(nodes):
        install_scripts(nodes, [host])
        fetched = fetch(nodes, host, node_path(remote), target, placing)
    if fetched is None:
        raise OfferbookError(
            f"Node {node} of {name} has no {remote}. A relative path starts at the workdir, and "
            "`~` needs quotes."
        )
    return fetched


def is_a_run(session: Session, name: str, job_id: int | None) -> bool:
    """Whether the name is that of a run, and of no cluster. Raises InputError if it has an id."""
    if session.database.find(cluster_name(name)) or not find_run(session.home, name):
        return False
    if job_id is not None:
        raise InputError(f"{name} is a run, and only a cluster's jobs have ids. Leave the id out.")
    return True


def _nodes_of(session: Session, name: str, *, every_one: bool = False) -> Nodes:
    cluster = session.find(name)
    if every_one and _may_have_freed_its_hosts(session, cluster):
        status([cluster.name], refresh=True, home=session.home)
        cluster = session.find(name)
    can_answer = (Status.UP,) if every_one else (Status.UP, Status.DEGRADED, Status.UNKNOWN)
    if cluster.status not in can_answer or not cluster.ssh_hosts:
        advice = _ADVICE.get(cluster.status, "See `offerbook status --refresh {}`.")
        raise OfferbookError(f"{cluster.name} is {cluster.status}. {advice.format(cluster.name)}")
    return Nodes(session, cluster, SHORT_RECONNECT_SECONDS)


def _may_have_freed_its_hosts(session: Session, cluster: Cluster) -> bool:
    """Such hosts still answer, and may be another cluster's by now."""
    is_borrowed = facts_of(cluster.spec.offer.cloud).abilities.borrowed_hosts
    return is_borrowed and watch_file(session.home, cluster.spec.id).read().has_rules


def _job_with(job_id: int | None, jobs: Sequence[QueuedJob], name: str) -> QueuedJob:
    for job in jobs:
        if job.id == job_id:
            return job
    if not jobs:
        raise InputError(f"{name} has had no jobs. `offerbook exec` starts one.")
    raise InputError(f"{name} has no job {job_id}. `offerbook queue {name}` lists them.")


def _task_of_command(nodes: Nodes, command: str | Sequence[str]) -> Task:
    text = command if isinstance(command, str) else shlex.join(command)
    workdir = nodes.setup.read().workdir
    if workdir and not os.path.isdir(workdir):
        nodes.session.say(f"Warning: {workdir} is gone, so no workdir is sent")
        workdir = None
    # The name is shown and kept, and the command's other words may be secret.
    program = os.path.basename(next((word for word in text.split() if "=" not in word), ""))
    name = program[:_MAX_NAME_LENGTH] or "command"
    return Task.model_construct(name=name, run=text.strip(), workdir=workdir)


def _hosts_for(nodes: Nodes, num_nodes: int) -> int:
    """A TPU slice is one node with several hosts."""
    return num_nodes * len(nodes.remotes) // nodes.cluster.spec.num_nodes


def _refuse_other_image(nodes: Nodes, task: Task) -> None:
    spec = nodes.cluster.spec
    alternatives = plain_alternatives(task.resources)
    wanted = [needs_of(one, 1, spec.offer.region).container for one in alternatives]
    running = nodes.setup.read().container or (spec.image_id or "").removeprefix("docker:")
    if None not in wanted and running not in wanted:
        raise InputError(
            f"The job is for the image {wanted[0]}, which {spec.name} does not run. "
            "Launch a new cluster for it, or drop `image_id`."
        )
