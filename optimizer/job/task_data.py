"""What a plan takes from a task's files and container: warnings, transfers and the kind of node."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from catalog.errors import InputError
from catalog.facts.providers import facts_of
from optimizer.job import file_mounts
from optimizer.job.file_mounts import FileMount
from optimizer.job.layers import clouds_of, layer_of
from optimizer.job.resources import Resources, names_a_container, plain_alternatives
from optimizer.job.skypilot_fields import REGISTRY_PASSWORD

if TYPE_CHECKING:
    from optimizer.job.jobs import Task


def _known_values(task: "Task") -> dict[str, str]:
    return {name: value for name, value in task.envs.items() if value}


def _with_stand_ins(task: "Task") -> dict[str, str]:
    """The known values, and a plausible one for each variable that the launch will give."""
    used = file_mounts.VARIABLE.findall(str(task.file_mounts))
    return {braced or bare: "later" for braced, bare in used} | _known_values(task)


def mount_warnings(task: "Task") -> Iterator[str]:
    """A faulty entry does not stop a plan. A launch refuses it."""
    for target, given in task.file_mounts.items():
        for key in file_mounts.unused_keys(given):
            yield f"`file_mounts.{target}.{key}` is valid in SkyPilot, but has no effect here"
        try:
            mount = file_mounts.parse_mount(target, given, _with_stand_ins(task))
        except InputError as error:
            if not file_mounts.VARIABLE.search(f"{target} {given}"):
                yield f"it cannot be launched: {error}"
        else:
            if mount.gb and mount.bucket and not mount.bucket.store:
                yield f"`file_mounts.{target}` needs a `store` for its `gb` to count in the plan"


def result_warnings(task: "Task") -> Iterator[str]:
    """Likewise. An entry with a variable can be judged only at the launch."""
    for source, target in task.results.items():
        if not file_mounts.VARIABLE.search(f"{source} {target}"):
            try:
                file_mounts.parse_result(source, target, {})
            except InputError as error:
                yield f"it cannot be launched: {error}"


def docker_warnings(task: "Task") -> Iterator[str]:
    with_image = [one for one in plain_alternatives(task.resources) if names_a_container(one)]
    if task.docker_run_options and not with_image:
        yield "`config.docker.run_options` has no effect without a `docker:` image"
    elif any(map(_asks_for_containers, with_image)):
        where = "where the provider starts the container"
        if task.docker_run_options:
            yield f"`config.docker.run_options` has no effect {where}"
        if REGISTRY_PASSWORD in task.envs | task.secrets:
            yield f"{REGISTRY_PASSWORD} has no effect {where}. Give the provider that login"


def sized_buckets(task: "Task") -> Iterator[FileMount]:
    """The entries whose store and size are given, less those that `inputs` counts."""
    counted = {data.location.strip().rstrip("/") for data in task.inputs}
    for target, given in task.file_mounts.items():
        with suppress(InputError):
            mount = file_mounts.parse_mount(target, given, _with_stand_ins(task))
            bucket = mount.bucket
            if mount.gb and bucket and bucket.store and str(bucket) not in counted:
                yield mount


def with_kind_of_node(task: "Task", resources: Resources) -> Resources:
    """One plain alternative, marked if the task needs what a provider's container cannot give."""
    reason = None
    known = _known_values(task)
    if any(file_mounts.asks_to_mount(given, known) for given in task.file_mounts.values()):
        reason = "mount a bucket; `mode: COPY` and `results` work there"
    elif names_a_container(resources) and not _asks_for_containers(resources):
        if task.docker_run_options:
            reason = "take `config.docker.run_options`"
        elif REGISTRY_PASSWORD in task.envs | task.secrets:
            reason = "use the task's login to a registry"
    return resources.model_copy(update={"needs_machine_to": reason}) if reason else resources


def _asks_for_containers(resources: Resources) -> bool:
    """Whoever names only such clouds has chosen to do without Docker's own settings."""
    clouds = clouds_of(layer_of(resources))
    return bool(clouds) and all(facts_of(cloud).abilities.containers for cloud in clouds)
