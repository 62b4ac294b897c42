"""Putting config.yaml's `defaults.resources` under every task's own fields."""

from catalog.config import Config
from catalog.errors import InputError, warn
from catalog.yaml_files import Document, field_name
from optimizer.job.jobs import Job, Task
from optimizer.job.layers import (
    Layer,
    asks_for_devices,
    is_elsewhere,
    is_portable,
    layer_of,
    showing_through,
    stacked,
    within_clouds,
)
from optimizer.job.resources import Resources


def with_defaults(job: Job, config: Config) -> Job:
    """The job, with what its tasks leave open taken from `defaults.resources`.

    Applying the same defaults again changes nothing.

    Raises:
        InputError: the defaults have a mistake, or cannot be combined with a task.
    """
    if not config.defaults.resources:
        return job
    defaults = default_resources(config)
    merged: dict[tuple[str, bool, bool], Resources] = {}  # a sweep's tasks all ask for the same
    tasks = []
    for task in job.tasks:
        key = (task.resources.signature(), task.num_nodes is None, isinstance(task.hours, dict))
        if key not in merged:
            try:
                merged[key] = _merged(task, defaults)
            except InputError as error:
                raise InputError(f"{config.defaults.where()}: {error}") from None
        tasks.append(task.model_copy(update={"resources": merged[key]}))
    return job.model_copy(update={"tasks": tasks})


def default_resources(config: Config) -> Resources:
    """`defaults.resources`, checked. A field that has no effect gives a warning."""
    for name in map(field_name, config.defaults.resources):
        if Resources.home_of(name):  # its advice is for a job file
            raise InputError(
                f"{config.defaults.where(name)}: `{name}` is no field of `resources`, so it "
                "cannot have a default. Put it in each job file."
            )
    defaults = config.defaults.checked_resources(Resources)
    for name in sorted({name for block in (defaults, *defaults.entries) for name in block.ignored}):
        warn(
            f"{config.defaults.where(name)}: `defaults.resources.{name}` is valid in SkyPilot, "
            "but has no effect here"
        )
    return defaults


def _merged(task: Task, defaults: Resources) -> Resources:
    own, base = task.resources, layer_of(defaults)
    outer = layer_of(own)
    if own.entries:
        entries = [layer_of(entry) | {"ignored": entry.ignored} for entry in own.entries]
    else:  # the defaults' alternatives serve only a task that has none
        entries = [_inherited(layer_of(entry), outer, task) for entry in defaults.entries]
        entries = entries if any(entries) else []

    if entries:
        entries = [entry | _inherited(base, _whole(outer, entry), task) for entry in entries]
    else:
        outer |= _inherited(base, outer, task)
    data = stacked(own if own.entries else defaults, outer | {"ignored": own.ignored}, entries)
    return Document(
        f"defaults.resources does not go with task {task.written_name!r}", data
    ).validate(Resources)


def _whole(outer: Layer, entry: Layer) -> Layer:
    """All that one entry of `any_of` or `ordered` asks for."""
    labels = outer.get("labels", {}) | entry.get("labels", {})
    return outer | entry | within_clouds(outer, entry) | ({"labels": labels} if labels else {})


def _inherited(default: Layer, own: Layer, task: Task) -> Layer:
    """What one alternative of a task gains from a layer of defaults."""
    nodes = {} if task.num_nodes is None else {"num_nodes": task.num_nodes}
    gained = showing_through(default, own | nodes) | within_clouds(default, own)
    if default.get("labels", {}).keys() - own.get("labels", {}).keys():
        gained["labels"] = default["labels"] | own.get("labels", {})

    if is_elsewhere(default, own):
        gained = {name: value for name, value in gained.items() if is_portable(name, value)}
    if not asks_for_devices(own | gained) and not isinstance(task.hours, dict):
        gained.pop("min_compute_capability", None)  # it must not make a CPU task rent a GPU
    return gained
