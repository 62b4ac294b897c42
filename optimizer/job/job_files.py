"""Loading jobs: ours, SkyPilot's task files, and its pipelines of several YAML documents."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from catalog.errors import InputError, NewerFormatError, warn
from catalog.gc_pause import collector_paused
from catalog.json_text import mapping_in
from catalog.yaml_files import Document, Model, field_name, parse_yaml, text_of
from optimizer.job.jobs import JOB_FORMAT_VERSION, Job, Task
from optimizer.job.resources import Resources
from optimizer.job.skypilot_fields import PARALLEL_GROUP

_JOB_KEYS = Job.accepted_keys() - {"name"}
_PIPELINE_KEYS = {"name", "execution", "primary_tasks", "termination_delay", *_JOB_KEYS} - {"tasks"}


class _TopOfFile(Model):
    """Words the error for an unknown key where a task's fields and the job's can both stand."""

    @classmethod
    def public_keys(cls) -> set[str]:
        return Task.public_keys() | Job.public_keys()

    @classmethod
    def listed_keys(cls) -> set[str]:
        return Task.listed_keys() | Job.listed_keys()

    @classmethod
    def home_of(cls, name: str) -> str | None:
        return Task.home_of(name)


@collector_paused()
def load_job(source: str | os.PathLike[str] | Mapping[str, Any]) -> Job:
    """A job from a YAML or JSON file, or from a mapping of the same shape.

    Raises:
        InputError: with the line, the cause and the fix.
    """
    if isinstance(source, Mapping):
        return job_of_fields(source, "The job")
    return parse_job(text_of(Path(source)), str(source))


def job_of_fields(fields: Mapping[str, Any], name: str) -> Job:
    """A job from a mapping, which errors call by `name`."""
    return _job([Document(name, dict(fields))], name)


@collector_paused()
def parse_job(text: str, name: str = "The job") -> Job:
    """A job from YAML or JSON text. Errors call the text by `name`."""
    if (data := mapping_in(text)) and "tasks" in data:
        with suppress(InputError):  # the slower way gives the same error with its line
            return _job([Document(name, data)], name)
    return _job(parse_yaml(text, name), name)


def _job(documents: list[Document], name: str) -> Job:
    if not documents:
        raise InputError(f"{name} is empty. A job needs at least `resources:` or `tasks:`.")
    for document in documents:
        if not isinstance(document.data, dict):
            raise InputError(f"{document.where(())}: a job is made of `key: value` lines.")
    keys = {field_name(key): value for key, value in documents[0].data.items()}
    version = str(keys.get("version", ""))
    if version.isdecimal() and int(version) > JOB_FORMAT_VERSION:
        raise NewerFormatError(name, int(version), JOB_FORMAT_VERSION)
    if len(documents) > 1:
        whole = _from_pipeline(documents, keys)
    else:
        whole = documents[0] if "tasks" in keys else _from_one_task(documents[0])
    # A plan needs it built too, and pydantic reuses it inside Job only if it is built first.
    Resources.model_rebuild()
    job = whole.validate(Job)
    for warning in job.warnings():
        warn(warning)
    return job


def _refuse_unknown_keys(document: Document, job_keys: set[str]) -> None:
    known = Task.accepted_keys() | job_keys
    if unknown := [key for key in document.data if field_name(key) not in known]:
        document.validate_part((), dict.fromkeys(unknown), _TopOfFile)


def _as_task(document: Document, position: int) -> dict[Any, int]:
    """The document's line numbers, as if it were an entry under `tasks:`."""
    return {("tasks", position, *location): line for location, line in document.lines.items()}


def _from_one_task(document: Document) -> Document:
    """Rewrite a file that describes a single task as a job with `tasks:`."""
    _refuse_unknown_keys(document, _JOB_KEYS)
    job = {key: value for key, value in document.data.items() if field_name(key) in _JOB_KEYS}
    task = {key: value for key, value in document.data.items() if key not in job}
    name = next((value for key, value in task.items() if field_name(key) == "name"), None)
    lines = document.lines | {("tasks",): 1} | _as_task(document, 0) if document.lines else {}
    return Document(document.name, job | {"name": name, "tasks": [task]}, lines)


def _from_pipeline(documents: list[Document], first: dict[str, Any]) -> Document:
    """Rewrite a pipeline as a job. After an optional header, each document is a task."""
    _refuse_unknown_keys(documents[0], _PIPELINE_KEYS | _JOB_KEYS)
    has_header = first.keys() <= _PIPELINE_KEYS
    header = first if has_header else {}
    in_turn = str(header.get("execution")).lower() != "parallel"
    for key in sorted(header.keys() - Job.accepted_keys() - {"execution"}):
        warn(f"`{key}` is valid in SkyPilot, but has no effect here")
    lines = documents[0].lines | {("tasks",): 1}
    tasks: list[dict[str, Any]] = []
    task_documents = documents[1:] if has_header else documents
    for position, document in enumerate(task_documents):
        task = {field_name(key): value for key, value in document.data.items()}
        task.setdefault("name", f"task{position + 1}")
        if in_turn and tasks:
            task.setdefault("after", [tasks[-1]["name"]])
        if not in_turn and len(task_documents) > 1:
            task["ignored"] = [PARALLEL_GROUP]
        tasks.append(task)
        lines |= _as_task(document, position)
    job = {key: value for key, value in header.items() if key in Job.accepted_keys()}
    return Document(documents[0].name, job | {"tasks": tasks}, lines)
