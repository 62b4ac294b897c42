"""Accelerator facts, and the mapping from each provider's spelling to one name."""

import math
import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

from catalog.paths import read_fact_table

# A workable host, which plans prefer. The vCPUs are for each device, or for a task with none.
WORKABLE_VCPUS = 4
WORKABLE_GIB_PER_VCPU = 3.75
# Providers report usable memory, and mix GB with GiB: 22,888 MiB is a 24 GB L4.
_MEMORY_TOLERANCE = 0.08
_FILLER_WORDS = frozenset(
    {"NVIDIA", "TESLA", "GEFORCE", "AMD", "INSTINCT", "INTEL", "HABANA", "AWS", "GOOGLE"}
    | {"QUADRO", "QUALCOMM", "XILINX", "GPU", "TENSOR", "CORE", "GENERATION", "EDITION"}
    | {"BLACKWELL", "OAM", "AC"}
)
_VARIANT_WORDS = {
    "PCIE": "PCIe",
    "NVL": "NVL",
    "MEGA": "MEGA",
    "SFF": "SFF",
    "SERVER": "Server",
    "WORKSTATION": "WS",
    "WS": "WS",
    "MAXQ": "MaxQ",
    "VWS": "vWS",
}
# The driver's name for the SXM card, which it alone does not say.
_IMPLIED_VARIANTS = {"H10080GBHBM3": "SXM"}
# Devices built on one chip, which are easily taken for each other.
_NEAR_TWINS = (
    ("A10", "A10G"),
    ("T4", "T4g"),
    ("L40", "L40S"),
    ("A40", "RTXA6000"),
    ("A100", "A100-80GB"),
    ("V100", "V100-32GB", "V100S"),
    ("MI250", "MI250X"),
)
_FIGURES = (
    "memory_gb",
    "compute_capability",
    "fp16_tflops",
    "fp8_tflops",
    "memory_bandwidth_gbps",
    "name_units_per_chip",
)
_SLICE_NAME = (
    r"(?i)(?:GRID[- ])?(?P<device>.+)[- ]"
    r"(?:MIG[- ](?:\dg\.)?(?P<mig>\d{1,3})gb|(?P<vgpu>\d{1,3})[CQ])"
)


class Accelerator(NamedTuple):
    """A row of data/accelerators.csv. Figures are for one whole device, or one TPU chip."""

    name: str
    variant: str | None
    vendor: str | None
    memory_gb: float | None
    compute_capability: float | None
    fp16_tflops: float | None  # dense; the better of FP16 and BF16
    fp8_tflops: float | None
    memory_bandwidth_gbps: float | None
    name_units_per_chip: float | None  # TPUs only: 2 where a slice's name counts cores
    aliases: tuple[str, ...]
    kind: str  # gpu, tpu, asic or fpga


class Identity(NamedTuple):
    """What a provider's name for a device means. `known` is false if the table lacks it."""

    name: str
    variant: str | None
    memory_gb: float | None
    known: bool


@cache
def accelerator_table() -> dict[tuple[str, str | None], Accelerator]:
    """Return the facts by name and variant. Every name has a row whose variant is None."""
    table = {}
    for row in read_fact_table("accelerators.csv"):
        figures = {name: float(row[name]) if row[name] else None for name in _FIGURES}
        entry = Accelerator(
            name=row["name"],
            variant=row["variant"] or None,
            vendor=row["vendor"] or None,
            aliases=tuple(filter(None, row["aliases"].split("|"))),
            kind=row["kind"],
            **figures,
        )
        table[entry.name, entry.variant] = entry
    return table


def facts(name: str | None, variant: str | None = None) -> Accelerator | None:
    """Return the facts for a canonical name: the variant's own if it has a row."""
    table = accelerator_table()
    return table.get((name or "", variant)) or table.get((name or "", None))


def near_twins(name: str) -> list[str]:
    """Return the devices that someone who asks for this one may have meant: A10G for an A10."""
    known = identify(name).name
    return [twin for group in _NEAR_TWINS if known in group for twin in group if twin != known]


def _words(text: str) -> list[str]:
    """Return the words that tell devices apart, in upper case."""
    joined = re.sub(r"(\d)\s+(GI?B)\b", r"\1\2", text.upper())
    joined = re.sub(r"MAX[-_ ]Q", "MAXQ", joined)
    return [word for word in re.findall(r"[A-Z0-9]+", joined) if word not in _FILLER_WORDS]


def _key(text: str) -> str:
    return "".join(_words(text))


@cache
def _by_spelling() -> dict[str, Accelerator]:
    spellings = {}
    for entry in accelerator_table().values():
        # The bare name belongs to the row that has no variant.
        own = entry.aliases if entry.variant else (entry.name, *entry.aliases)
        for spelling in own:
            spellings[_key(spelling)] = entry
    return spellings


def _split_name(text: str) -> tuple[str, str | None, float | None]:
    """Split a name such as `A100-SXM4-80GB` into its model, variant and memory."""
    model, variant, memory = "", None, None
    for word in _words(text):
        if re.fullmatch(r"SXM\d?", word):
            variant = "SXM"
        elif word in _VARIANT_WORDS:
            variant = variant or _VARIANT_WORDS[word]  # "Max-Q Workstation" is the Max-Q
        elif size := re.fullmatch(r"(\d{1,4})G(?:I?B)?", word):
            memory = float(size[1])
        elif not re.fullmatch(r"HBM\d?E?|NVLINK", word):
            model += word
    return model, variant, memory


def _model(text: str) -> str:
    model, _variant, _memory = _split_name(text)
    return model


def _is_about(reported: float, listed: float | None) -> bool:
    return listed is not None and abs(reported - listed) <= _MEMORY_TOLERANCE * listed


@cache
def _by_model() -> dict[str, list[Accelerator]]:
    """Return the rows that a model's name can mean, which their memory tells apart."""
    models: dict[str, list[Accelerator]] = {}
    for entry in accelerator_table().values():
        for model in {_model(spelling) for spelling in (entry.name, *entry.aliases)}:
            models.setdefault(model, []).append(entry)
    return models


def _with_memory(entry: Accelerator, memory_gb: float) -> Accelerator | None:
    """Return the row of this model that has so much memory: A100-80GB for an A100 with 80."""
    candidates = (entry, *_by_model()[_model(entry.name)])
    return next((other for other in candidates if _is_about(memory_gb, other.memory_gb)), None)


@lru_cache(maxsize=4096)
def identify(text: str, memory_gb: float | None = None) -> Identity:
    """Name an accelerator from a provider's spelling and, if given, one device's memory.

    A device missing from the table keeps its own name, with `known` false.
    """
    if memory_gb is not None and not 0.5 < memory_gb < math.inf:
        memory_gb = None
    if memory_gb is None and (listed := facts(text)):  # spares a query indexing every spelling
        return Identity(listed.name, None, listed.memory_gb, True)
    model, variant, named_memory = _split_name(text)
    entry = _by_spelling().get(_key(text))
    if entry and named_memory:
        named_memory = entry.memory_gb  # the 480 GB in "GH200 480GB" is the host's
    entry = entry or _by_spelling().get(model)
    memory_gb = named_memory or memory_gb
    if entry is None:
        return Identity(text.strip(), None, round(memory_gb, 1) if memory_gb else None, False)
    variant = variant or entry.variant or _IMPLIED_VARIANTS.get(_key(text))
    entry = facts(entry.name, variant) or entry
    if not memory_gb:
        return Identity(entry.name, variant, entry.memory_gb, True)
    if match := _with_memory(entry, memory_gb):
        return Identity(match.name, variant or match.variant, match.memory_gb, True)
    return Identity(entry.name, variant, float(round(memory_gb)), True)


def exact_count(count: float) -> float:
    """Undo the rounding of a slice's share: 0.167 is 1/6 and 0.33 is 1/3."""
    if 0 < count < 1:
        for parts in (2, 3, 4, 6, 7, 8, 12, 16, 24):
            shares = round(count * parts)
            if shares and abs(count - shares / parts) <= min(0.005, 0.025 * count):
                return shares / parts
    return float(count)


def count_text(count: float) -> str:
    """Return a count as people write it: `8` or `1/6`."""
    if count < 1:
        for parts in range(2, 25):
            if abs(count * parts - round(count * parts)) < 1e-9:
                return f"{round(count * parts)}/{parts}"
    return f"{count:g}"


def device_slice(text: str) -> tuple[Identity, float] | None:
    """Return the device, and the share of its memory, that a MIG or vGPU profile's name means.

    `identify` leaves such names unknown, so that a slice is never taken for a whole device.
    """
    match = re.fullmatch(_SLICE_NAME, text.strip())
    if match is None:
        return None
    device = identify(match["device"])
    memory_gb = int(match["mig"] or match["vgpu"])
    if not device.known or not device.memory_gb or not 0 < memory_gb <= device.memory_gb:
        return None
    return device, exact_count(memory_gb / device.memory_gb)


def accelerator_columns(
    text: str, count: float, memory_gb: float | None = None, variant: str | None = None
) -> dict[str, Any]:
    """Return the five accelerator columns of an Offer. `memory_gb` is of one whole device."""
    found = identify(f"{text} {variant}" if variant else text, memory_gb)
    if not found.known:
        found = identify(text, memory_gb)
    # Several slices do not make a device, so they stay under the slice's own name.
    if count <= 1 and (sliced := device_slice(text)):
        found, share = sliced
        count = share if count == 1 else count
    count = exact_count(count)
    total = round(found.memory_gb * count, 6) if found.memory_gb else None
    return {
        "accelerator": found.name,
        "accelerator_variant": variant or found.variant,
        "accelerator_count": count,
        "accelerator_memory_gb": found.memory_gb,
        "total_accelerator_memory_gb": total,
    }


def tpu_slice(text: str) -> tuple[str, float] | None:
    """Return the accelerator and chips of a slice's name: `tpu-v5p-8` is ("tpu-v5p", 4)."""
    match = re.fullmatch(r"(?P<generation>tpu.+)-(?P<units>\d{1,6})", text.strip().lower())
    if match is None:
        return None
    entry = _by_spelling().get(_key(match["generation"]))
    if entry is None or not entry.name_units_per_chip:
        return None
    return entry.name, int(match["units"]) / entry.name_units_per_chip
