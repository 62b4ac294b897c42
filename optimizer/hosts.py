"""A workable host: what a plan prefers for the fields that a task leaves open."""

from typing import NamedTuple

import numpy as np

from catalog.facts.eligibility import arch_of_image
from catalog.facts.endings import is_unverified, unverified_sql
from catalog.hardware import WORKABLE_GIB_PER_VCPU, WORKABLE_VCPUS
from catalog.query.request_syntax import parse_cpus
from catalog.query.sql_text import all_of, literal, one_of
from catalog.schema import Offer
from optimizer.job.jobs import Task
from optimizer.job.resources import Resources
from optimizer.offer_table import Mask, OfferTable

_ARM_ONLY_ACCELERATORS = ("GB200", "GB300", "GH200", "T4g")
_ROUNDING = 1e-6


class Minimums(NamedTuple):
    """For one machine. Each is None where the task states that field itself."""

    vcpus: float | None
    memory_gib: float | None


def prefers_workable(wanted: Resources) -> bool:
    return not (wanted.instance_type or wanted.offer_id or wanted.host == "any")


class WorkableHost(NamedTuple):
    """The host that one alternative of a task should get.

    To a task that uses no device, a machine with one is a machine like any other: a slice of a
    GPU does not excuse a single vCPU.
    """

    wanted: Resources
    uses_devices: bool

    @classmethod
    def of(cls, task: Task, wanted: Resources) -> "WorkableHost":
        return cls(wanted, wanted.asks_for_devices or isinstance(task.hours, dict))

    def minimums(self, offer: Offer) -> Minimums:
        return self._minimums_for(offer.accelerator_count if self.uses_devices else None)

    def is_large_enough(self, table: OfferTable) -> Mask:
        """For a task that uses no device, which machines have no shortcoming of size."""
        is_enough = np.ones(len(table.machines), np.bool_)
        columns = table.vcpus, table.memory_gib
        for column, least in zip(columns, self._minimums_for(None), strict=True):
            if least is not None:
                is_enough &= column >= least - _ROUNDING
        return is_enough

    def _minimums_for(self, devices: float | None) -> Minimums:
        wanted = self.wanted
        assumed_vcpus = WORKABLE_VCPUS * (devices or 1)
        vcpus = parse_cpus(wanted.cpus).value if wanted.cpus else assumed_vcpus
        return Minimums(
            None if wanted.cpus else assumed_vcpus,
            None if wanted.memory else WORKABLE_GIB_PER_VCPU * vcpus,
        )

    def sql(self) -> str:
        """A condition, never NULL, that is true of the offers that have no `shortcomings`."""
        wanted = self.wanted
        devices = "coalesce(accelerator_count, 1)" if self.uses_devices else "1"
        assumed_vcpus = f"{WORKABLE_VCPUS} * {devices}"
        vcpus = literal(parse_cpus(wanted.cpus).value) if wanted.cpus else assumed_vcpus
        clauses = ["burstable IS NOT true", f"NOT {unverified_sql()}"]
        if not wanted.cpus:
            clauses.append(self._at_least("vcpus", vcpus))
        if not wanted.memory:
            clauses.append(self._at_least("memory_gib", f"{WORKABLE_GIB_PER_VCPU} * {vcpus}"))
        if self._is_arch_open:
            arm_only = one_of("accelerator", self._arm_only_accelerators)
            clauses.append(f"arch IS DISTINCT FROM 'arm64' OR coalesce({arm_only}, false)")
        return all_of(clauses)

    def _at_least(self, column: str, least: str) -> str:
        """The host of a device that is asked for has the benefit of the doubt."""
        if_unstated = "true" if self.uses_devices else "false"
        return f"coalesce({column} >= {least} - {_ROUNDING}, {if_unstated})"

    def shortcomings(self, offer: Offer) -> list[str]:
        """Each way in which the offer is not a workable host, to follow "it"."""
        least = self.minimums(offer)
        found = []
        for has, needs, unit in (
            (offer.vcpus, least.vcpus, "vCPUs"),
            (offer.memory_gib, least.memory_gib, "GiB"),
        ):
            if needs is None:
                continue
            if has is None and not self.uses_devices:
                found.append(f"does not state its {unit}")
            elif has is not None and has < needs - _ROUNDING:
                found.append(f"has {has:.4g} of the {needs:.4g} {unit} assumed")
        return found + self.flaws(offer)

    def flaws(self, offer: Offer) -> list[str]:
        """The shortcomings that are not of size."""
        found = []
        if offer.arch == "arm64" and self._prefers_x86(offer):
            found.append("is an Arm machine")
        if offer.burstable:
            found.append("is burstable or shares its cores")
        if is_unverified(offer):
            found.append("is on an unverified host")
        return found

    def assumptions(self, offer: Offer) -> list[str]:
        """What was assumed for the fields that the task leaves open."""
        least = self.minimums(offer)
        assumed = []
        if least.vcpus:
            assumed.append(f"{least.vcpus:.4g}+ vCPUs")
        if least.memory_gib:
            assumed.append(f"{least.memory_gib:.4g}+ GiB")
        if self._prefers_x86(offer):
            assumed.append("x86_64")
        return assumed

    def _prefers_x86(self, offer: Offer) -> bool:
        return self._is_arch_open and offer.accelerator not in self._arm_only_accelerators

    @property
    def _arm_only_accelerators(self) -> tuple[str, ...]:
        return _ARM_ONLY_ACCELERATORS if self.uses_devices else ()

    @property
    def _is_arch_open(self) -> bool:
        image = self.wanted.image_id
        is_arm_image = isinstance(image, str) and arch_of_image(image) == "arm64"
        return not (self.wanted.arch or is_arm_image)
