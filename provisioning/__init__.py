"""Launches what a plan chose, keeps track of it, and cleans it up."""

# ruff: noqa: E402
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

# Python's own error would not name a user's file that hides one of our packages. Each package
# checks for itself, as a shared module could be hidden too.
for _name in ("catalog", "cloud_apis", "optimizer"):
    _spec = find_spec(_name)
    if _spec and _spec.origin and Path(_spec.origin).parent != Path(__file__).parents[1] / _name:
        raise ImportError(f"{_spec.origin} hides Offerbook's package `{_name}`. Rename or move it.")

from provisioning.errors import (
    BusyError,
    CommandFailedError,
    LaunchError,
    LeftRunningError,
    NodeLostError,
    NodeNotReadyError,
    OutOfTimeError,
    PrecheckError,
    ResultsNotSavedError,
    WrongAccountError,
)
from provisioning.operations.launch import launch
from provisioning.operations.run_results import Decision, EndState, RunResult
from provisioning.operations.status import events, status
from provisioning.remote.fetch import Fetched
from provisioning.remote.jobs import JobState, QueuedJob
from provisioning.state.cluster import Cluster, Status
from provisioning.state.cost import Spend, cost
from provisioning.storage.made import MadeBucket

if TYPE_CHECKING:
    from provisioning.operations.autostop import EndRules, autostop
    from provisioning.operations.buckets import buckets, delete_bucket
    from provisioning.operations.jobs import cancel, download, logs
    from provisioning.operations.jobs import exec as exec
    from provisioning.operations.jobs import queue as queue
    from provisioning.operations.orphan_search import orphans
    from provisioning.operations.quota import QuotaReport, quota
    from provisioning.operations.run import (
        resume_all,
        resume_detached,
        resume_run,
        run,
        run_detached,
    )
    from provisioning.operations.run_control import cancel_run, run_logs
    from provisioning.operations.run_listing import RunSummary, runs
    from provisioning.operations.stop_start_down import down, start, stop

# A command needs only one or two of these operations, so each loads on first use.
_LOADED_LATE = {
    "autostop": ("EndRules", "autostop"),
    "buckets": ("buckets", "delete_bucket"),
    "jobs": ("cancel", "download", "exec", "logs", "queue"),
    "orphan_search": ("orphans",),
    "quota": ("QuotaReport", "quota"),
    "run": ("resume_all", "resume_detached", "resume_run", "run", "run_detached"),
    "run_control": ("cancel_run", "run_logs"),
    "run_listing": ("RunSummary", "runs"),
    "stop_start_down": ("down", "start", "stop"),
}

# Public too. In `__all__`, they would hide Python's own from a program that imports `*`.
_NOT_FOR_STAR_IMPORTS = ["exec", "queue"]
__all__ = [
    "BusyError",
    "Cluster",
    "CommandFailedError",
    "Decision",
    "EndRules",
    "EndState",
    "Fetched",
    "JobState",
    "LaunchError",
    "LeftRunningError",
    "MadeBucket",
    "NodeLostError",
    "NodeNotReadyError",
    "OutOfTimeError",
    "PrecheckError",
    "QueuedJob",
    "QuotaReport",
    "ResultsNotSavedError",
    "RunResult",
    "RunSummary",
    "Spend",
    "Status",
    "WrongAccountError",
    "autostop",
    "buckets",
    "cancel",
    "cancel_run",
    "cost",
    "delete_bucket",
    "down",
    "download",
    "events",
    "launch",
    "logs",
    "orphans",
    "quota",
    "resume_all",
    "resume_detached",
    "resume_run",
    "run",
    "run_detached",
    "run_logs",
    "runs",
    "start",
    "status",
    "stop",
]


def __getattr__(name: str) -> Any:
    for module, names in _LOADED_LATE.items():
        if name in names:
            return getattr(import_module(f"provisioning.operations.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_NOT_FOR_STAR_IMPORTS})
