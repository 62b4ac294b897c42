"""The small languages of a request: `H100:8`, `80GB+`, `32+`, `4x`."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from catalog import hardware
from catalog.errors import InputError
from catalog.query.sql_text import all_of, literal, one_of
from catalog.schema import Offer

MAX_AMOUNT = 1e9
# A slice's share of a device, or one device of a whole machine.
DEVICE_MEMORY = "least(accelerator_memory_gb, total_accelerator_memory_gb)"
_GIB_PER_UNIT = {"": 1, "k": 2**-20, "m": 2**-10, "g": 1, "t": 2**10, "p": 2**20}
_NUMBER = r"(?P<number>\d+(?:\.\d*)?|\.\d+)"
# Counts such as 1/6 are stored rounded, so amounts this close are equal.
_TOLERANCE = 1e-9
_FORMS = "H100, H100:8, H100:4+, A10:1/6, tpu-v6e-8 or 80GB+:8"


class Amount(NamedTuple):
    """An exact amount (`8`), a minimum (`8+`) or a minimum for each vCPU (`4x`)."""

    value: float
    at_least: bool = False
    per_vcpu: bool = False

    def sql(self, column: str) -> str:
        """Return the condition that `column` meets this amount."""
        if self.per_vcpu:
            return f"{column} >= vcpus * {literal(self.value)} - {_TOLERANCE}"
        lowest = literal(self.value - _TOLERANCE)
        if self.at_least:
            return f"{column} >= {lowest}"
        return f"{column} BETWEEN {lowest} AND {literal(self.value + _TOLERANCE)}"

    def bounds(self, vcpus: Any = None) -> tuple[Any, float]:
        """Return the least and the most that meet this amount. `vcpus` may be an array."""
        if self.per_vcpu:
            return vcpus * self.value - _TOLERANCE, math.inf
        return self.value - _TOLERANCE, math.inf if self.at_least else self.value + _TOLERANCE

    def holds_for(self, amount: float | None) -> bool:
        """Return whether a figure meets this amount. An unknown one does not."""
        if amount is None:
            return False
        is_enough = amount >= self.value - _TOLERANCE
        return is_enough and (self.at_least or amount <= self.value + _TOLERANCE)

    def distance(self, column: str) -> str:
        """Return SQL for how far a row is from this, as a ratio. Falling short counts double."""
        wanted = f"vcpus * {literal(self.value)}" if self.per_vcpu else literal(self.value)
        ratio = f"ln(greatest({column}, 1e-9) / greatest({wanted}, 1e-9))"
        return f"greatest({ratio}, -2 * {ratio})"

    def __str__(self) -> str:
        mark = "x" if self.per_vcpu else "+" if self.at_least else ""
        return hardware.count_text(self.value) + mark


def number(value: object, what: str) -> float:
    """Return `value` as a number from 0 to MAX_AMOUNT. `what` names it in the error."""
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        result = math.nan
    if not 0 <= result <= MAX_AMOUNT:
        raise InputError(f"{what} must be a number from 0 to {MAX_AMOUNT:,.0f}, not {value!r}.")
    return result


def parse_cpus(value: str | float) -> Amount:
    """Read `8` or `8+`."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?P<plus>\+?)", str(value).strip())
    if not match:
        raise InputError(f"{value!r} is not a number of vCPUs. Write 8, or 8+ for at least 8.")
    return Amount(number(match["number"], "cpus"), at_least=bool(match["plus"]))


def parse_size(value: str | float, *, per_vcpu: bool = False) -> Amount:
    """Read `32`, `32+` or `2TB+` as GB, and `4x` if `per_vcpu`. A GB here is 2^30 bytes."""
    pattern = rf"{_NUMBER}\s*(?:(?P<unit>[kmgtp])i?b?)?\s*(?P<mark>[+x]?)"
    match = re.fullmatch(pattern, str(value).strip().lower())
    if not match or (match["mark"] == "x" and not per_vcpu):
        ratio = ", or 4x for 4 GB a vCPU" if per_vcpu else ""
        raise InputError(f"{value!r} is not a size. Write 32, 32GB, or 32+ for at least 32{ratio}.")
    size = number(float(match["number"]) * _GIB_PER_UNIT[match["unit"] or ""], "A size")
    return Amount(size, at_least=match["mark"] == "+", per_vcpu=match["mark"] == "x")


class WantedSize(NamedTuple):
    """A request's `cpus` and `memory`, as written."""

    cpus: str | None
    memory: str | None

    def amounts(self) -> tuple[Amount | None, Amount | None]:
        cpus = None if self.cpus is None else parse_cpus(self.cpus)
        return cpus, None if self.memory is None else parse_size(self.memory, per_vcpu=True)


def parse_count(value: str | float) -> Amount:
    """Read `8`, `4+`, `1/6` or `0.167`, which is also a sixth."""
    pattern = rf"{_NUMBER}(?:\s*/\s*(?P<divisor>[1-9]\d*))?\s*(?P<plus>\+?)"
    match = re.fullmatch(pattern, str(value).strip())
    count = float(match["number"]) / float(match["divisor"] or 1) if match else 0
    if not match or not 0 < count <= MAX_AMOUNT:
        raise InputError(f"{value!r} is not a count of devices. Write 8, 4+, 1/6 or 0.5.")
    if not match["divisor"]:
        count = hardware.exact_count(count)
    return Amount(count, at_least=bool(match["plus"]))


@dataclass(frozen=True)
class AcceleratorRequest:
    """An accelerator as a user asks for it. A field that is None allows any value."""

    name: str | None = None
    variant: str | None = None
    vendor: str | None = None
    memory: Amount | None = None
    count: Amount | None = None

    def device_sql(self) -> str:
        """Return the condition on the kind of device, whatever the count."""
        clauses = []
        if self.name is not None and hardware.facts(self.name):
            clauses.append(f"accelerator = {literal(self.name)}")
        elif self.name is not None:
            clauses.append(f"lower(accelerator) = {literal(self.name.lower())}")
        if self.variant:
            clauses.append(f"accelerator_variant = {literal(self.variant)}")
        if self.vendor:
            clauses.append(vendor_sql(self.vendor))
        if self.memory:
            clauses.append(self.memory.sql("accelerator_memory_gb" if self.name else DEVICE_MEMORY))
        return all_of(clauses)

    def count_sql(self) -> str:
        return self.count.sql("accelerator_count") if self.count else "true"

    def sql(self) -> str:
        return f"{self.device_sql()} AND {self.count_sql()}"

    def covers(self, offer: Offer) -> bool:
        """Return whether an offer meets this request. It must agree with `sql`."""
        listed = hardware.facts(offer.accelerator)
        memory = offer.accelerator_memory_gb
        if self.name is None and memory and offer.total_accelerator_memory_gb:
            memory = min(memory, offer.total_accelerator_memory_gb)
        return (
            (self.name is None or self.name.lower() == (offer.accelerator or "").lower())
            and self.variant in (None, offer.accelerator_variant)
            and self.vendor in (None, listed and listed.vendor)
            and (self.memory is None or self.memory.holds_for(memory))
            and (self.count is None or self.count.holds_for(offer.accelerator_count))
        )

    def excludes(self, other: "AcceleratorRequest") -> bool:
        """Return whether the two requests contradict each other, so that no offer meets both."""
        words = (
            (self.name, other.name),
            (self.variant, other.variant),
            (self.vendor, other.vendor),
        )
        amounts = ((self.memory, other.memory), (self.count, other.count))
        return any(one and two and one.lower() != two.lower() for one, two in words) or any(
            one and two and not (one.holds_for(two.value) or two.holds_for(one.value))
            for one, two in amounts
        )

    @property
    def device(self) -> str:
        """The request as text, without the count."""
        memory = None
        if self.memory:
            memory = f"{self.memory.value:g}GB" + ("+" if self.memory.at_least else "")
        if self.name is None:
            return ":".join(filter(None, (self.vendor, memory)))
        return "-".join(filter(None, (self.name, self.variant, memory)))

    def __str__(self) -> str:
        return f"{self.device}:{self.count}" if self.count else self.device


@lru_cache(maxsize=1024)  # a large job repeats a few requests thousands of times
def parse_accelerator(text: str) -> AcceleratorRequest:
    """Read `NAME[:COUNT]` or `[VENDOR:]MEMORY[:COUNT]`."""
    parts = [part.strip() for part in text.split(":")]
    vendor = None
    if len(parts) > 1 and _is_memory_size(parts[1]):
        vendor = vendor_name(parts.pop(0))
    if len(parts) > 2 or not all(parts) or len(text) > 200:
        raise InputError(f"{text[:200]!r} is not an accelerator request. Write {_FORMS}.")
    device = parts[0]
    count = parse_count(parts[1]) if len(parts) == 2 else None
    if _is_memory_size(device):
        return AcceleratorRequest(vendor=vendor, memory=parse_size(device), count=count)
    if tpu := hardware.tpu_slice(device):
        if count not in (None, Amount(1)):
            raise InputError(f"{device} already states its size. Leave out ':{count}'.")
        generation, chips = tpu
        return AcceleratorRequest(generation, count=Amount(chips))
    found = hardware.identify(device)
    listed = hardware.facts(found.name, found.variant)
    memory = None
    if listed and found.memory_gb and found.memory_gb != listed.memory_gb:
        memory = Amount(found.memory_gb)  # the name states a size that the table does not list
    return AcceleratorRequest(found.name, found.variant, memory=memory, count=count)


def _is_memory_size(text: str) -> bool:
    return re.fullmatch(r"(?i)[\d.]+\s*[mgt]i?b\+?", text) is not None


def vendor_name(text: str) -> str:
    """Return a vendor's name as the accelerator table spells it."""
    vendors = {device.vendor for device in hardware.accelerator_table().values() if device.vendor}
    for vendor in vendors:
        if vendor.lower() == text.strip().lower():
            return vendor
    raise InputError(f"Unknown vendor {text!r}. The vendors are {', '.join(sorted(vendors))}.")


def vendor_sql(vendor: str) -> str:
    devices = hardware.accelerator_table().values()
    names = {device.name for device in devices if device.vendor == vendor}
    return one_of("accelerator", sorted(names))


def local_disk_sql(text: str | None) -> str:
    """Return the condition for a local disk such as `nvme:1000+` or `ssd:500`.

    With no size it is 100 GB or more, and with no type it is NVMe. NVMe counts as SSD.
    """
    if text is None:
        return "true"
    match = re.fullmatch(
        r"(?:(?P<type>nvme|ssd)\s*(?::|$))?(?P<size>.*)", str(text).strip().lower()
    )
    if not match or not (match["type"] or match["size"]):
        raise InputError(f"{text!r} is not a local disk. Write nvme:1000+, ssd:500 or nvme.")
    is_of_type = "IS DISTINCT FROM 'hdd'" if match["type"] == "ssd" else "= 'nvme'"
    size = parse_size(match["size"] or "100+")
    return f"local_disk_type {is_of_type} AND {size.sql('local_disk_gb')}"
