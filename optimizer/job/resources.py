"""A task's `resources:` block, in SkyPilot's forms and ours."""

import re
from collections.abc import Callable, Set
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from catalog.config import Dollars
from catalog.facts import places
from catalog.facts.providers import facts_of
from catalog.query.request_syntax import (
    AcceleratorRequest,
    Amount,
    local_disk_sql,
    parse_accelerator,
    parse_cpus,
    parse_size,
)
from catalog.schema import arch_name, cloud_name, market_name
from catalog.yaml_files import FieldError, Model
from optimizer.job.autostop import AutostopForms, has_hook

MAX_NODES = 10_000
MAX_ALTERNATIVES = 200
DEFAULT_DISK_GB = 256
# Valid in SkyPilot, and without effect here.
IGNORED_FIELDS = frozenset(
    {"job_recovery", "spot_recovery", "priority", "priority_class", "volumes", "hooks"}
    | {"ephemeral_storage", "_no_missing_accel_warnings", "_docker_login_config"}
    | {"_is_image_managed", "_requires_fuse", "_cluster_config_overrides"}
)
_PLACE_FIELDS = ("cloud", "region", "zone")
_OUTER_FIELDS = (
    *("hours", "num_nodes", "inputs", "output_gb", "workdir", "envs", "setup", "run"),
    *("sweep", "max_parallel", "max_hours", "enforce_budget", "results", "file_mounts", "secrets"),
)
_IMPLAUSIBLE_CAPABILITY = 20  # from here on, it is a name such as sm_86 with the point left out


def checked_by(parse: Callable[[str], object]) -> AfterValidator:
    """A validator that keeps the text as written, once `parse` has accepted it."""

    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def set_aside(values: dict[str, Any], names: Set[str]) -> dict[str, Any]:
    """Remove the fields with these names, and list the names under `ignored`."""
    if not names:
        return values
    kept = {key: value for key, value in values.items() if key not in names}
    listed_before = map(str, as_list(values.get("ignored", [])))
    return kept | {"ignored": sorted({*names, *listed_before})}


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def split_infra(text: str) -> tuple[str | None, str | None, str | None]:
    """`cloud[/region[/zone]]` as its parts, with None for one left out or `*`."""
    cloud, _, rest = text.strip().strip("/").partition("/")
    name = None if cloud.strip() == "*" else cloud_name(cloud)
    parts = [rest] if name and facts_of(name).regions_hold_slashes else rest.split("/")
    if len(parts) > 2:
        raise ValueError(
            f"{text!r} has too many parts. Write cloud, cloud/region or cloud/region/zone."
        )
    region, zone = [*parts, ""][:2]
    return name, _unless_wildcard(region), _unless_wildcard(zone)


def _unless_wildcard(part: str) -> str | None:
    return None if part.strip() in ("", "*") else part.strip()


def port_range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,5})(?:\s*-\s*(\d{1,5}))?", text.strip())
    first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 1 <= first <= last <= 65535:
        raise ValueError(f"{text!r} is not a port. Write 8080 or 8000-8010.")
    return first, last


def _port_list(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else as_list(value)


def _compute_capability(value: Any) -> float:
    """`8.6`, `8.6+` or the compiler's `sm_86`."""
    text = str(value).strip().lower()
    if match := re.fullmatch(r"sm_?(\d{2,3})[af]?\+?", text):
        return int(match[1]) / 10
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\+?", text)
    if not match or not 0 < float(match[1]) < _IMPLAUSIBLE_CAPABILITY:
        raise ValueError(f"{text[:40]!r} is not a compute capability. Write 8.6 or sm_86.")
    return float(match[1])


Listed = BeforeValidator(as_list)
Lower = BeforeValidator(_lower)
Infra = Annotated[str, checked_by(split_infra)]
Countries = Annotated[list[Annotated[str, checked_by(places.country_codes)]], Listed]
Continents = Annotated[list[Annotated[str, checked_by(places.continent_code)]], Listed]
Size = Annotated[str, checked_by(parse_size)]
Nodes = Annotated[int, Field(ge=1, le=MAX_NODES)]


class Resources(Model):
    """What a task needs of each node. docs/job-files.md describes the fields."""

    internal_fields = frozenset(
        {"ignored", "accelerators_in_order", "needs_machine_to", "needs_deadline"}
    )

    infra: Annotated[list[Infra], Listed] | None = None
    exclude: Annotated[list[Infra], Listed] | None = None
    country: Countries | None = None
    continent: Continents | None = None
    exclude_country: Countries | None = None
    exclude_continent: Continents | None = None

    accelerators: list[Annotated[str, checked_by(parse_accelerator)]] | None = None
    accelerators_in_order: bool | None = None  # true for a list, as against a set
    total_accelerators: Annotated[float, Field(gt=0, le=1e6)] | None = None
    total_accelerator_memory: Size | None = None
    max_nodes: Nodes | None = None

    cpus: Annotated[str, checked_by(parse_cpus)] | None = None
    memory: Annotated[str, checked_by(partial(parse_size, per_vcpu=True))] | None = None
    arch: Annotated[str, AfterValidator(arch_name)] | None = None
    instance_type: str | None = None
    offer_id: str | None = None
    local_disk: Annotated[str, checked_by(local_disk_sql)] | None = None
    market: Annotated[list[Annotated[str, AfterValidator(market_name)]], Listed] | None = None
    max_hourly_cost: Annotated[Dollars, Field(gt=0, le=1e9)] | None = None

    disk_size: Size | None = None
    disk_tier: (
        Annotated[Literal["low", "medium", "high", "ultra", "best", "none"], Lower] | None
    ) = None
    network_tier: Annotated[Literal["standard", "best"], Lower] | None = None
    image_id: str | dict[str, str] | None = None
    ports: (
        Annotated[list[Annotated[str, checked_by(port_range)]], BeforeValidator(_port_list)] | None
    ) = None
    labels: dict[str, str] | None = None
    accelerator_args: dict[str, Any] | None = None

    any_of: list["Resources"] | None = Field(default=None, min_length=1)
    ordered: list["Resources"] | None = Field(default=None, min_length=1)
    ignored: list[str] = Field(default_factory=list)  # the SkyPilot fields that were set aside

    min_compute_capability: Annotated[float, BeforeValidator(_compute_capability)] | None = None
    host: Annotated[Literal["workable", "any"], Lower] | None = None
    autostop: AutostopForms | None = None
    needs_machine_to: str | None = None  # what the task does that a provider's container cannot
    self_ending: Annotated[Literal["required", "optional"], Lower] | None = None
    needs_deadline: float | Literal["budget"] | None = None  # the task's, in hours if it is known

    @classmethod
    def accepted_keys(cls) -> set[str]:
        return {*cls.model_fields, *IGNORED_FIELDS, *_PLACE_FIELDS, "gpus", "use_spot"}

    @classmethod
    def home_of(cls, name: str) -> str | None:
        return "beside `resources`, not under it" if name in _OUTER_FIELDS else None

    @classmethod
    def prepare(cls, values: dict[str, Any]) -> dict[str, Any]:
        if isinstance(image := values.get("image_id"), str):
            values["image_id"] = re.sub("(?i)^docker:", "docker:", image)
        if _lower(values.get("instance_type")) == "tpu-vm":  # SkyPilot's name for any TPU's host
            del values["instance_type"]
        values = set_aside(values, IGNORED_FIELDS & values.keys())
        if has_hook(values.get("autostop")):
            values = set_aside(values, {"autostop.hook"})
        for old, new in (("gpus", "accelerators"), ("use_spot", "market")):
            if old in values and new in values:
                raise FieldError(old, f"give `{old}` or `{new}`, not both.")
        if "use_spot" in values:
            values["market"] = _markets_for(values.pop("use_spot"))
        if "gpus" in values:
            values["accelerators"] = values.pop("gpus")
        if "accelerators" in values:
            given = values["accelerators"]
            values.setdefault("accelerators_in_order", isinstance(given, list | tuple))
            values["accelerators"] = _accelerator_list(given)
        if given_places := [name for name in _PLACE_FIELDS if name in values]:
            if "infra" in values:
                raise FieldError(given_places[0], "`infra` already says where. Keep one of them.")
            parts = [values.pop(name, "*") for name in _PLACE_FIELDS]
            if not all(isinstance(part, str) for part in parts):
                raise FieldError(
                    given_places[0], "takes one name. For several, give `infra` a list."
                )
            values["infra"] = "/".join(parts).removesuffix("/*").removesuffix("/*")
        return values

    @field_validator("disk_size", "total_accelerator_memory")
    @classmethod
    def _not_zero(cls, text: str) -> str:
        if not parse_size(text).value:
            raise ValueError("should be greater than 0.")
        return text

    @model_validator(mode="after")
    def _choices_are_simple(self) -> "Resources":
        if self.any_of and self.ordered:
            raise FieldError("ordered", "give `any_of` or `ordered`, not both.")
        if any(entry.entries for entry in self.entries):
            raise ValueError("`any_of` and `ordered` cannot be nested. List the entries flat.")
        merged = self._merged_entries()
        if self.any_of and any(entry._ranks_accelerators for entry in merged):
            raise FieldError(
                "any_of",
                "a list of accelerators is an order of preference, which `any_of` does not have. "
                "Write a set instead, such as {H100:8, A100:8}.",
            )
        alternatives = sum(len(entry.accelerators) if entry.accelerators else 1 for entry in merged)
        if alternatives > MAX_ALTERNATIVES:
            raise ValueError(f"over {MAX_ALTERNATIVES} alternatives. Use wildcards or lists.")
        return self

    @property
    def entries(self) -> list["Resources"]:
        """The entries of `any_of` or `ordered`, as written."""
        return self.any_of or self.ordered or []

    @property
    def _ranks_accelerators(self) -> bool:
        return bool(self.accelerators_in_order) and len(self.accelerators or ()) > 1

    def _merged_entries(self) -> list["Resources"]:
        """Each entry with the outer fields filled in, or just this block if it has no entries."""
        return [self._overridden_by(entry) for entry in self.entries] or [self]

    def _overridden_by(self, entry: "Resources") -> "Resources":
        changes = {name: value for name, value in entry if value is not None}
        changes |= {
            "any_of": None,
            "ordered": None,
            "labels": (self.labels or {}) | (entry.labels or {}),
        }
        if entry.infra and self.infra and len(entry.infra) == len(self.infra) == 1:
            # An entry that names only a region stays in the outer cloud.
            inner, outer = split_infra(entry.infra[0]), split_infra(self.infra[0])
            if inner[0] is None and any(inner):
                parts = (
                    own or inherited or "*" for own, inherited in zip(inner, outer, strict=True)
                )
                changes["infra"] = ["/".join(parts).removesuffix("/*")]
        return self.model_copy(update=changes)

    def preferences(self) -> list[list["Resources"]]:
        """Plain alternatives with one accelerator each: groups of equals, best group first."""
        groups: list[list[Resources]] = []
        for entry in self._merged_entries():
            singles = [
                entry.model_copy(update={"accelerators": [accelerator]})
                for accelerator in entry.accelerators or ()
            ]
            if not singles:
                groups.append([entry])
            elif entry.accelerators_in_order:
                groups += [[single] for single in singles]
            else:
                groups.append(singles)
        if self.any_of:
            groups = [[alternative for group in groups for alternative in group]]
        # Sorted, so that the order in which equals are written cannot change the plan.
        return [sorted(group, key=Resources.signature) if group[1:] else group for group in groups]

    def device_for_a_node(self, accelerator: str) -> AcceleratorRequest:
        """One of `accelerators`. With no count it means one, unless the planner picks the shape."""
        request = parse_accelerator(accelerator)
        open_count = self.searches_shapes or self.instance_type
        return replace(request, count=request.count or (None if open_count else Amount(1)))

    def signature(self) -> str:
        """Text that is equal for blocks that ask for the same."""
        return self.model_dump_json(exclude_defaults=True)

    @property
    def disk_gb(self) -> float:
        return parse_size(self.disk_size).value if self.disk_size else DEFAULT_DISK_GB

    @property
    def searches_shapes(self) -> bool:
        """Whether the planner chooses the size and number of the nodes."""
        return self.total_accelerators is not None or self.total_accelerator_memory is not None

    @property
    def may_search_shapes(self) -> bool:
        """Whether it or any of its entries does."""
        return any(block.searches_shapes for block in (self, *self.entries))

    @property
    def asks_for_devices(self) -> bool:
        return bool(self.accelerators or self.min_compute_capability or self.searches_shapes)


def plain_alternatives(resources: Resources) -> list[Resources]:
    """Those of `preferences`, in one list."""
    return [alternative for group in resources.preferences() for alternative in group]


def names_a_container(resources: Resources) -> bool:
    return "docker" in str(resources.image_id).lower()


def _markets_for(use_spot: Any) -> list[str]:
    text = str(use_spot).strip().lower()
    if text in ("true", "yes", "on", "1"):
        return ["spot"]
    if text in ("false", "no", "off", "0"):
        return ["on_demand"]
    if text in ("any", "either"):
        return ["on_demand", "spot"]
    raise FieldError("use_spot", f"should be true, false or any, not {text[:40]!r}.")


def _accelerator_list(given: Any) -> list[Any]:
    """`H100:8`, `{H100: 8}`, `{H100:8, A100:8}` or a list of those."""
    if isinstance(given, dict):
        return sorted(name if count is None else f"{name}:{count}" for name, count in given.items())
    if isinstance(given, set | frozenset):
        return sorted(given)
    if isinstance(given, list | tuple):
        return [text for item in given for text in _accelerator_list(item)]
    if isinstance(given, str) and "," in given:
        raise FieldError(
            "accelerators", f"write {{{given}}} for the cheapest, or [{given}] for that order."
        )
    return [given]
