"""Finds the cheapest way to run a whole job, and says why. It never uses the network."""

# ruff: noqa: E402
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

# Python's own error would not name a user's file that hides one of our packages. Each package
# checks for itself, as a shared module could be hidden too.
_spec = find_spec("catalog")
if _spec and _spec.origin and Path(_spec.origin).parent != Path(__file__).parents[1] / "catalog":
    raise ImportError(f"{_spec.origin} hides Offerbook's package `catalog`. Rename or move it.")

from optimizer.blocklist import Block
from optimizer.constraints import NoPlanError
from optimizer.job.job_files import load_job, parse_job
from optimizer.job.jobs import Job, Task
from optimizer.job.resources import Resources
from optimizer.planner import frontier, plan
from optimizer.plans import Cost, Item, Placement, Plan, RunnerUp, TaskPlan

if TYPE_CHECKING:
    from optimizer.saved_plans import load_plan, plan_to_dict, reproduce, save_plan

__all__ = [
    "Block",
    "Cost",
    "Item",
    "Job",
    "NoPlanError",
    "Placement",
    "Plan",
    "Resources",
    "RunnerUp",
    "Task",
    "TaskPlan",
    "frontier",
    "load_job",
    "load_plan",
    "parse_job",
    "plan",
    "plan_to_dict",
    "reproduce",
    "save_plan",
]


def __getattr__(name: str) -> Any:
    # The models of saved plans are slow to load, and making a plan does not need them.
    if name in ("load_plan", "plan_to_dict", "reproduce", "save_plan"):
        from optimizer import saved_plans

        return getattr(saved_plans, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
