"""A price list's rows as offers: SkyPilot's vms.csv, our own exports, or a user's own list."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from typing import Any

from catalog import hardware
from catalog.errors import InputError
from catalog.facts.machines import machine_table
from catalog.facts.places import country_codes
from catalog.files import decode
from catalog.interchange.number_cells import Numbers
from catalog.interchange.readers import csv_table, json_table, parquet_table, xlsx_table
from catalog.interchange.skypilot_gcp import ACCELERATOR_COLUMNS, join_gcp_rows
from catalog.interchange.table import CONVERT_PRICES, NUMBERS, PRICES, UNITS, Row, Table, squash
from catalog.schema import (
    NO_FABRIC,
    NUMBER_COLUMNS,
    TRUTH_COLUMNS,
    Offer,
    arch_name,
    cloud_name,
    fabric_name,
    market_name,
    replacer,
)
from catalog.times import parse_time

# What SkyPilot's fetcher writes for a TPU whose price it does not know.
TPU_PLACEHOLDER_PRICE = 700

# The rest of a row describes a machine, which repeats from place to place.
_PLACE_AND_PRICE = ("region", "zone", *PRICES)
_placed = replacer("region", "zone", "market", "price")
_TEXTS = ("offer_id", "provider_data", "local_disk_type", "source")
# No other kind of list has all of these.
_EXPORT_COLUMNS = frozenset(
    {"cloud", "market", "source", "observed_at", "provider_data", *ACCELERATOR_COLUMNS}
)
_LOOKS_NEEDED = re.compile(r"(?i)price|cost|spot|gpu|cpu|memory|ram\b|region|location")
_NOTHING = ("-", "none", "n/a")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

_Values = dict[str, float | None]  # a row's numbers, by column


@dataclass
class PriceList:
    offers: dict[str, list[Offer]] = field(default_factory=dict)  # by cloud
    notes: list[str] = field(default_factory=list)


def read_price_list(data: bytes, name: str, cloud: str | None, max_bytes: int) -> PriceList:
    """Read a file in any of our formats, which its content tells apart. `name` is for errors.

    With `cloud`, read that cloud's rows. Without, read those of each cloud in the `cloud` column.
    """
    if parquet_table.recognises(data):
        return _offers(parquet_table.read(data, name, max_bytes), cloud)
    if xlsx_table.recognises(data):
        return _offers(xlsx_table.read(data, name), cloud)
    return parse_price_list(decode(data, name, max_bytes), name, cloud)


def parse_price_list(text: str, name: str, cloud: str | None) -> PriceList:
    """Read CSV or JSON text, as `read_price_list` does."""
    reader = json_table if json_table.recognises(text) else csv_table
    return _offers(reader.read(text, name), cloud)


def _offers(table: Table, cloud: str | None) -> PriceList:
    if cloud is None and "cloud" not in table.columns:
        raise InputError(f"{table.name} does not say whose prices it holds. Add --cloud NAME.")
    _check_units(table)
    is_export = _EXPORT_COLUMNS.issubset(table.columns)
    _note_unread_columns(table, is_export)
    result = PriceList({cloud: []} if cloud else {}, table.notes)
    numbers = Numbers(table)
    price_columns = [column for column in PRICES if column in table.columns]
    number_columns = [column for column in NUMBERS if column in table.columns]
    machine_columns = [column for column in table.columns if column not in _PLACE_AND_PRICE]
    machine_cells = itemgetter(*machine_columns)
    # In our own column 0 means no disk. In SkyPilot's it can mean that the size is unknown.
    zero_means_no_disk = "localdiskgb" in map(squash, table.header)
    machines: dict[object, Offer] = {}
    whole_gcp_types = set()
    for position, row in table.rows:
        key = machine_cells(row)
        machine = machines.get(key)
        needed = price_columns if machine else number_columns
        values = numbers.of_row(position, row, needed)
        try:
            owner = cloud_name(row.get("cloud") or cloud or "")
            if cloud in (None, owner):
                if machine is None:
                    machine = _machine(owner, row, values, is_export, zero_means_no_disk)
                    machines[key] = machine
                result.offers.setdefault(owner, []).extend(_row_offers(machine, row, values))
        except InputError as error:
            raise table.error(position, str(error)) from None
        if row.get("whole_machine") or "market" in row:
            whole_gcp_types.add(row["instance_type"])
    _check_cloud_column(table, cloud, result)
    gcp = result.offers.get("gcp", [])
    is_joined = is_export and all(offer.instance_type and offer.source for offer in gcp)
    if gcp and not is_joined:
        result.offers["gcp"] = join_gcp_rows(gcp, whole_gcp_types, result.notes)
    return result


def _check_units(table: Table) -> None:
    """Refuse other currencies and periods, which must never be taken for dollars an hour."""
    for heading in table.header:
        is_read = heading.strip() not in table.unread
        symbols = (char for char in heading if unicodedata.category(char) == "Sc")
        if is_read and any(symbol != "$" for symbol in symbols):
            raise InputError(
                f"{table.name}: the column {heading!r} is not in USD. {CONVERT_PRICES}"
            )
    for column in UNITS.keys() & table.columns:
        for position, row in table.rows:
            if not re.fullmatch(UNITS[column], row[column].lower()):
                raise table.error(position, f"the {column} is {row[column]!r}. {CONVERT_PRICES}")


def _note_unread_columns(table: Table, is_export: bool) -> None:
    needed = [repr(heading) for heading in table.unread if _LOOKS_NEEDED.search(heading)]
    if needed and not is_export:
        table.notes.append(
            f"not read: the columns {', '.join(needed)}. Ours are Price, SpotPrice, Region, "
            "AcceleratorName, AcceleratorCount, accelerator_memory_gb, vCPUs and MemoryGiB"
        )


def _check_cloud_column(table: Table, cloud: str | None, result: PriceList) -> None:
    if cloud and table.rows and not result.offers[cloud]:
        raise InputError(f"No row of {table.name} has the cloud {cloud!r}. Leave out --cloud.")
    if not result.offers:
        raise InputError(f"{table.name} has a header and no rows.")


def _machine(
    cloud: str, row: Row, values: _Values, is_export: bool, zero_means_no_disk: bool
) -> Offer:
    """Return the machine that a row describes, for `_row_offers` to give a place and a price."""
    columns: dict[str, Any] = {name: row[name] for name in _TEXTS if row.get(name)}
    columns |= {name: values[name] for name in NUMBER_COLUMNS if values.get(name) is not None}
    columns |= _converted_columns(row)
    for name in ("vcpus", "memory_gib", "network_gbps"):
        columns[name] = columns.get(name) or None
    if is_export and _is_as_exported(row, values):
        for name in ("accelerator", "accelerator_variant"):
            columns[name] = row[name] or None
        if "fabric" in row:  # the fact tables had their say before the export
            columns.setdefault("fabric", NO_FABRIC)
        return Offer(cloud, row["instance_type"], **columns)
    if columns.get("local_disk_gb"):
        columns["local_disk_gb"] *= values.get("local_disk_count") or 1
    elif not zero_means_no_disk:
        columns["local_disk_gb"] = None
    instance_type, device = row["instance_type"], row.get("accelerator", "")
    if device.lower() in _NOTHING:
        device = ""
    tpu = hardware.tpu_slice(device) if device else None
    if tpu:
        instance_type = device.lower() if instance_type in ("", "TPU-VM") else instance_type
        columns |= hardware.accelerator_columns(*tpu)
    elif device:
        columns |= _gpu_columns(cloud, row, values)
    else:
        count = columns.pop("accelerator_count", None)
        if count and "accelerator" not in row:
            raise InputError("it counts accelerators without naming them. Add AcceleratorName.")
    if not instance_type and not (cloud == "gcp" and device):
        raise InputError("the instance type is empty. Fill it in, or remove the row.")
    if cloud != "gcp":  # there, the join decides which machines have an accelerator
        columns = _corrected(columns, machine_table(cloud).get(instance_type, {}))
    return Offer(cloud, instance_type, **columns)


def _is_as_exported(row: Row, values: _Values) -> bool:
    """Return whether a row of our export can be taken as it is.

    One that somebody added, or whose accelerator they changed, is read like any other list's.
    """
    if not row["source"] or not row["instance_type"]:
        return False
    name = row["accelerator"]
    count = values["accelerator_count"]
    each, total = values["accelerator_memory_gb"], values["total_accelerator_memory_gb"]
    if not name:
        return count is None and each is None and total is None
    found = hardware.identify(name, each)
    if not count or found.name != name or found.memory_gb != each:
        return False
    return total == (round(each * count, 6) if each else None)


def _row_offers(machine: Offer, row: Row, values: _Values) -> list[Offer]:
    """Return an offer for the row's price, known or not, and one for any spot price."""
    region, zone = row.get("region") or None, row.get("zone") or None
    price, spot_price = values.get("price"), values.get("spot_price")
    has_spot = spot_price is not None
    if TPU_PLACEHOLDER_PRICE in (price, spot_price) and hardware.tpu_slice(
        row.get("accelerator", "")
    ):
        price = None if price == TPU_PLACEHOLDER_PRICE else price
        spot_price = None if spot_price == TPU_PLACEHOLDER_PRICE else spot_price
    offers = []
    if "price" in row:
        market = market_name(row.get("market") or "on_demand")
        offers.append(_placed(machine, region, zone, market, price))
    if has_spot:
        offers.append(_placed(machine, region, zone, "spot", spot_price))
    return offers


def _converted_columns(row: Row) -> dict[str, Any]:
    """Return the columns that are neither plain text nor numbers."""
    columns: dict[str, Any] = {}
    if row.get("arch"):
        columns["arch"] = arch_name(row["arch"].lower().removesuffix("_mac"))
    if fabric := row.get("fabric"):
        columns["fabric"] = NO_FABRIC if fabric.lower() in _NOTHING else fabric_name(fabric)
    if row.get("country"):
        codes = country_codes(row["country"])
        columns["country"] = codes[0] if len(codes) == 1 else None
    if row.get("observed_at"):
        columns["observed_at"] = parse_time(row["observed_at"])
    for name in TRUTH_COLUMNS:
        if row.get(name):
            if row[name].lower() not in _TRUTH:
                raise InputError(f"{name} {row[name]!r} should be true, false or empty.")
            columns[name] = _TRUTH[row[name].lower()]
    if _TRUTH.get(row.get("nvme", "").lower()) and row.get("local_disk_gb"):
        columns["local_disk_type"] = "nvme"
    return columns


def _gpu_columns(cloud: str, row: Row, values: _Values) -> dict[str, Any]:
    name, count = row["accelerator"], values.get("accelerator_count")
    if not count:
        listed = machine_table(cloud).get(row["instance_type"], {})
        if "accelerator" in listed:  # AWS reports 0 for a slice of a GPU
            return {}
        raise InputError(f"{name} has no count. Fill in AcceleratorCount.")
    memory = values.get("accelerator_memory_gb") or _device_memory(
        name, count, row.get("gpu_info", "")
    )
    variant = row.get("accelerator_variant") or _variant_in(name, row["instance_type"])
    columns = hardware.accelerator_columns(name, count, memory, variant)
    # RunPod's older catalogs hold the GPUs' memory in the host's column.
    if cloud == "runpod" and values.get("memory_gib") == columns["total_accelerator_memory_gb"]:
        columns["memory_gib"] = None
    return columns


@lru_cache(maxsize=4096)
def _variant_in(name: str, instance_type: str) -> str | None:
    """Return the variant that only the instance type names, as in `gpu_1x_h100_pcie`."""
    match = re.search(r"(?i)[-_](sxm\d?|pcie|nvl)($|[-_:])", instance_type)
    if match is None or hardware.identify(name).variant:
        return None
    return hardware.identify(f"{name} {match[1]}").variant


@lru_cache(maxsize=4096)
def _device_memory(name: str, count: float, gpu_info: str) -> float | None:
    """Return one device's memory in GB. Some clouds state it for each device, and some sum it."""
    sizes = [float(mib) / 1024 for mib in re.findall(r"InMiB['\"]: *(\d+(?:\.\d+)?)", gpu_info)]
    if not sizes or count < 1:
        return None
    stated, total = sizes[0], sizes[-1]
    if not stated:
        return None
    if stated != total:
        return stated

    def is_listed(memory: float) -> bool:
        found = hardware.identify(name, memory)
        listed = hardware.facts(found.name, found.variant)
        return listed is not None and listed.memory_gb == found.memory_gb

    # The likelier reading comes first: a figure that is repeated as the total is the sum.
    readings = (stated / count, stated) if len(sizes) > 1 else (stated, stated / count)
    if listed := next(filter(is_listed, readings), None):
        return listed
    # Two equal figures for several unlisted devices could both be one device's, or both the sum.
    return readings[0] if count == 1 or hardware.identify(name).known else None


def _corrected(columns: dict[str, Any], listed: dict[str, Any]) -> dict[str, Any]:
    """Fill gaps from our machine table, whose accelerators win as catalogs round slices up."""
    return columns | {
        name: value
        for name, value in listed.items()
        if "accelerator" in name or columns.get(name) is None
    }
