"""A job: tasks, the order among them, and the limits on the whole."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from catalog.config import Dollars
from catalog.query.request_syntax import parse_accelerator, parse_size
from catalog.yaml_files import FieldError, Model, field_name
from optimizer.costs.places import parse_location
from optimizer.job import skypilot_fields
from optimizer.job.durations import Hours, as_hours
from optimizer.job.ordering import running_order
from optimizer.job.resources import Listed, Lower, Nodes, Resources, checked_by, plain_alternatives
from optimizer.job.secrets import holds_secret, looks_secret
from optimizer.job.sweeps import MAX_NAME_LENGTH, expanded, value_lists

JOB_FORMAT_VERSION = 1
MAX_TASKS = 1000
MAX_FILE_ENTRIES = 100  # of `file_mounts`, and of `results`
_IN_THOUSANDS = re.compile(r"\$?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def _gigabytes(value: Any) -> Any:
    has_unit = isinstance(value, str) and re.fullmatch(r"(?i)[\d.]+\s*[kmgtp]i?b?", value.strip())
    return parse_size(value).value if has_unit else value


def _without_thousands_commas(value: Any) -> Any:
    """Not for an hourly price, in which `1,250` may be a dollar and a quarter."""
    is_grouped = isinstance(value, str) and _IN_THOUSANDS.fullmatch(value.strip())
    return value.replace(",", "") if is_grouped else value


def _check_variable_names(variables: Any) -> Any:
    """Refuse a bad name without repeating it, as it may be a mistyped secret."""
    if not isinstance(variables, dict):
        return variables
    for number, name in enumerate(map(str, variables), 1):
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise FieldError(
                name,
                f"the key of entry {number} cannot name a variable. Write `NAME: value`, with a "
                "space after the colon, and only letters, digits and '_' in the name.",
            )
        if holds_secret(name):
            raise FieldError(
                name, f"entry {number} has a secret in place of a name. Write `NAME: value`."
            )
    return variables


Gigabytes = Annotated[float, BeforeValidator(_gigabytes), Field(ge=0, le=1e9)]
Budget = Annotated[Dollars, Field(gt=0, le=1e12), BeforeValidator(_without_thousands_commas)]
Location = Annotated[str, checked_by(parse_location)]
HoursByAccelerator = Annotated[
    dict[Annotated[str, checked_by(parse_accelerator)], Hours], Field(min_length=1, max_length=200)
]
Variables = Annotated[dict[str, str | None], BeforeValidator(_check_variable_names)]
# The last validator runs first, so the names are checked before an error can repeat one.
Sweep = Annotated[
    dict[str, list[str]], BeforeValidator(value_lists), BeforeValidator(_check_variable_names)
]


class Data(Model):
    """An amount of data at a place outside the job."""

    location: Location
    gb: Gigabytes


def _data_list(value: Any) -> Any:
    """Ours are `{location, gb}` entries; SkyPilot's are `{uri: GB}`."""
    if not isinstance(value, dict):
        return value
    if "location" in map(field_name, value):
        return [value]
    return [{"location": uri, "gb": gb} for uri, gb in value.items()]


class Spot(Model):
    """How a task lives through interruptions. Without it, spot is ranked by price alone."""

    checkpoint_hours: Hours
    restart_hours: Annotated[float, BeforeValidator(as_hours), Field(ge=0, le=1e6)] = 0
    interruptions_per_day: Annotated[float, Field(ge=0, le=1000)] | None = None  # of one node


class Task(Model):
    """One step of a job, which runs on one cluster. docs/job-files.md describes the fields."""

    internal_fields = frozenset({"ignored", "sweep_of", "git_workdir", "docker_run_options"})

    name: Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)] = "task"
    after: Annotated[list[str], Listed] = Field(default_factory=list)
    resources: Resources = Field(default_factory=Resources)
    num_nodes: Nodes | None = None
    hours: Annotated[
        Annotated[Hours, Tag("")] | Annotated[HoursByAccelerator, Tag("by accelerator")],
        Discriminator(lambda value: "by accelerator" if isinstance(value, dict) else ""),
    ] = 1.0
    spot: Spot | None = None

    inputs: Annotated[list[Data], BeforeValidator(_data_list)] = Field(default_factory=list)
    output_gb: Gigabytes = 0
    output_to: Location | None = None

    workdir: str | None = None
    envs: Variables = Field(default_factory=dict)  # None: take it from the environment
    secrets: Variables = Field(default_factory=dict, repr=False)
    setup: str | None = None
    run: str | None = None
    ignored: list[str] = Field(default_factory=list)  # the SkyPilot fields that were set aside

    sweep: Sweep = Field(default_factory=dict, repr=False)  # a Job replaces it with its tasks
    sweep_of: str | None = None  # the name of the task whose sweep made this one

    # These two are kept as written, and optimizer.job.file_mounts reads them.
    file_mounts: dict[str, Any] = Field(default_factory=dict)
    results: dict[str, str] = Field(default_factory=dict, max_length=MAX_FILE_ENTRIES)
    git_workdir: dict[str, str] | None = None  # `url` and perhaps `ref`, in place of `workdir`
    docker_run_options: list[str] = Field(default_factory=list)
    max_hours: Hours | None = None  # the cluster ends itself then, whatever is running

    @property
    def written_name(self) -> str:
        """Its name in the job file, which all the tasks of a sweep share."""
        return self.sweep_of or self.name

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        for field, value in super().__repr_args__():
            if field == "envs":
                value = self.envs | dict.fromkeys(self.secret_envs(), "[hidden]")
            yield field, value

    def secret_envs(self) -> list[str]:
        """The names under `envs` that are given a value which looks secret."""
        given = {name: value for name, value in self.envs.items() if value is not None}
        return [name for name, value in given.items() if looks_secret(name, value)]

    def secret_names(self) -> list[str]:
        """The names of all variables whose value is in the task, and is or looks secret."""
        declared = [name for name, value in self.secrets.items() if value is not None]
        return [*declared, *self.secret_envs()]

    def without_secrets(self) -> "Task":
        """A copy whose secrets have no value, so that a launch takes them from the environment."""
        if not self.secret_names():
            return self
        envs = self.envs | dict.fromkeys(self.secret_envs())
        return self.model_copy(update={"envs": envs, "secrets": dict.fromkeys(self.secrets)})

    @classmethod
    def accepted_keys(cls) -> set[str]:
        return {*cls.model_fields, *skypilot_fields.IGNORED_FIELDS, "outputs", "config"}

    @classmethod
    def home_of(cls, name: str) -> str | None:
        if name in Resources.public_keys():
            return "under `resources`"
        return "at the top of the file" if name in Job.public_keys() else None

    @classmethod
    def prepare(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = skypilot_fields.with_our_fields(values)
        if outputs := values.pop("outputs", None):
            if not isinstance(outputs, dict) or len(outputs) > 1 or "output_gb" in values:
                raise FieldError("outputs", "takes one `uri: GB`, in place of `output_gb`.")
            [(uri, values["output_gb"])] = outputs.items()
            if not uri.startswith("CLOUD://"):  # SkyPilot's word for "wherever the task runs"
                values["output_to"] = uri
        return values

    @model_validator(mode="after")
    def _is_consistent(self) -> "Task":
        if self.num_nodes is not None and self.resources.may_search_shapes:
            raise FieldError(
                "num_nodes", "a total leaves the node count to the planner. Use `max_nodes`."
            )
        if self.output_to and not self.output_gb:
            raise FieldError("output_to", "say how much goes there, with `output_gb`.")
        if both := sorted(self.sweep.keys() & self.secrets.keys()):
            raise FieldError("sweep", f"{both[0]} is under `secrets` too. Keep one of them.")
        return self

    def preferences(self, enforce_budget: bool = False) -> list[list[Resources]]:
        """Those of `resources`, with what the task's other fields, and its job, ask of a node."""
        resources = self.resources
        # A budget can only bring `max_hours` forward, so with both that is the longest deadline.
        if deadline := self.max_hours or ("budget" if enforce_budget else None):
            resources = resources.model_copy(update={"needs_deadline": deadline})
        groups = resources.preferences()
        if not self.may_need_a_machine:
            return groups
        from optimizer.job.task_data import with_kind_of_node  # most tasks can do without

        return [[with_kind_of_node(self, resources) for resources in group] for group in groups]

    @property
    def may_need_a_machine(self) -> bool:
        """Whether it has a field that a provider's container may be unable to serve."""
        login = skypilot_fields.REGISTRY_PASSWORD
        has_login = login in self.envs or login in self.secrets
        return bool(self.file_mounts or self.docker_run_options or has_login)

    def ignored_fields(self) -> list[str]:
        """The SkyPilot fields that were set aside, here and under `resources`."""
        fields = list(self.ignored)
        for resources in (self.resources, *self.resources.entries):
            fields += [f"resources.{name}" for name in resources.ignored]
        return list(dict.fromkeys(fields))

    def warnings(self) -> list[str]:
        found = [
            skypilot_fields.ignored_warning(name)
            for name in self.ignored_fields()
            if name != skypilot_fields.PARALLEL_GROUP  # a plan does have its tasks side by side
        ]
        scripts = f"{self.setup}\n{self.run}"
        for name in skypilot_fields.unset_variables(scripts, self.envs | self.secrets):
            found.append(f"${name} is not set here. If the task needs it, add it to `envs`")
        if self.max_hours and "hours" in self.model_fields_set:
            found += self._warnings_of_a_cut(self.max_hours)
        if isinstance(self.hours, dict):
            found += self._warnings_of_no_hours(self.hours)
        if self.may_need_a_machine or self.results:
            from optimizer.job.task_data import docker_warnings, mount_warnings, result_warnings

            found += [*mount_warnings(self), *result_warnings(self), *docker_warnings(self)]
        return [f"task {self.written_name}: {text}" for text in found]

    def _warnings_of_no_hours(self, hours: dict[str, float]) -> Iterator[str]:
        """Name the accelerators that are left out. If all are, the plan's error says so."""
        timed = [parse_accelerator(text) for text in hours]
        alternatives = plain_alternatives(self.resources)
        untimed = [
            text
            for alternative in alternatives
            for text in alternative.accelerators or ()
            if all(map(alternative.device_for_a_node(text).excludes, timed))
        ]
        if len(untimed) < len(alternatives):
            for text in dict.fromkeys(untimed):
                yield f"{text} is not considered, as `hours` has no entry for it. Add one"

    def _warnings_of_a_cut(self, max_hours: float) -> Iterator[str]:
        by_accelerator = self.hours if isinstance(self.hours, dict) else {"": self.hours}
        for accelerator, hours in by_accelerator.items():
            if hours > max_hours:
                where = f" on {accelerator}" if accelerator else ""
                yield (
                    f"`hours` is {hours:g}{where}, but `max_hours` ends its cluster after "
                    f"{max_hours:g}, before the work is done"
                )


class Job(Model):
    """Tasks, with the limits on their total cost and time."""

    version: int = JOB_FORMAT_VERSION
    name: str | None = None
    tasks: list[Task] = Field(min_length=1)
    minimize: Annotated[Literal["cost", "time"], Lower] = "cost"
    budget: Budget | None = None
    deadline_hours: Hours | None = None
    transfer_gbps: Annotated[float, Field(ge=0.001, le=1e6)] = 10
    max_parallel: Annotated[int, Field(ge=1, le=MAX_TASKS)] | None = None  # tasks at once
    enforce_budget: bool = False  # each cluster ends itself when its share of `budget` is spent

    @classmethod
    def accepted_keys(cls) -> set[str]:
        return {*cls.model_fields, "deadline"}

    @classmethod
    def home_of(cls, name: str) -> str | None:
        return "in each entry of `tasks`" if name in Task.public_keys() else None

    @classmethod
    def prepare(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "deadline" in values:
            if "deadline_hours" in values:
                raise FieldError("deadline", "give `deadline` or `deadline_hours`, not both.")
            values["deadline_hours"] = values.pop("deadline")
        tasks = values.get("tasks")
        if isinstance(tasks, list) and len(tasks) > MAX_TASKS:
            raise FieldError(
                "tasks", f"{len(tasks):,} tasks, over the limit of {MAX_TASKS:,}. Split the job."
            )
        if isinstance(tasks, list) and len(tasks) > 1:
            values["tasks"] = [_named(task, number) for number, task in enumerate(tasks, 1)]
        return values

    @field_validator("tasks")
    @classmethod
    def _with_sweeps_expanded(cls, tasks: list[Task]) -> list[Task]:
        return expanded(tasks, MAX_TASKS)

    @model_validator(mode="after")
    def _is_a_dag(self) -> "Job":
        self.in_order()
        return self

    @model_validator(mode="after")
    def _has_a_budget_to_enforce(self) -> "Job":
        if self.enforce_budget and self.budget is None:
            raise FieldError("enforce_budget", "there is no budget. Give `budget` (--budget) too.")
        return self

    def in_order(self) -> list[Task]:
        """The tasks, each after those that it waits for, and otherwise as written."""
        names = [task.name for task in self.tasks]
        order = running_order(names, [task.after for task in self.tasks])
        return [self.tasks[position] for position in order]

    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for task in self.tasks for warning in task.warnings()))

    def without_secrets(self) -> "Job":
        return self.model_copy(update={"tasks": [task.without_secrets() for task in self.tasks]})

    def unset_variables(self) -> list[str]:
        """The names of the variables that a launch takes from the environment."""
        names = set()
        for task in self.tasks:
            variables = task.envs | task.secrets
            names |= {name for name, value in variables.items() if value is None}
        return sorted(names)


def _named(task: Any, number: int) -> Any:
    """Give an entry of `tasks` its default name, unless it has one."""
    if isinstance(task, dict) and "name" not in map(field_name, task):
        return {"name": f"task{number}"} | task
    return task
