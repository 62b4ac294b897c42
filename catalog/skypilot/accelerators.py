"""SkyPilot's `list_*` functions."""

import math
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import duckdb

from catalog.errors import InputError
from catalog.query.base import BaseCatalog
from catalog.query.engine import Engine
from catalog.query.filters import Names, names
from catalog.query.request_syntax import parse_count
from catalog.query.search import checked_clouds
from catalog.query.sql_text import all_of, literal, one_of

if TYPE_CHECKING:
    import pandas

_SHAPE = "cloud, instance_type, accelerator, accelerator_count, vcpus, memory_gib"
_COLUMNS_READ = (
    *("instance_type", "region", "market", "price", "vcpus", "memory_gib"),
    *("accelerator", "accelerator_variant", "accelerator_count", "accelerator_memory_gb"),
    *("source", "observed_at", "undated"),
)
_COMMON_GPUS = "A10 A10G A100 A100-80GB B200 H100 H200 K80 L4 L40S M60 P100 T4 V100 V100-32GB"


class _SkyPilotFields(NamedTuple):
    cloud: str
    instance_type: str
    accelerator_name: str
    accelerator_count: float
    cpu_count: float | None
    device_memory: float | None
    memory: float | None
    price: float | None
    spot_price: float | None
    region: str | None


class InstanceTypeInfo(_SkyPilotFields):
    """SkyPilot's ten fields, so that it unpacks alike. Ours are attributes outside the tuple."""

    source: str | None = None
    observed_at: datetime | None = None
    undated: bool = False  # the prices came with no date, so `observed_at` is only their import's


class Accelerators(dict[str, list[InstanceTypeInfo]]):
    """The machines that have each accelerator, by its name."""

    def df(self) -> "pandas.DataFrame":
        """Return every machine as one data frame, with its source and date."""
        import pandas

        machines = chain.from_iterable(self.values())
        rows = [(*machine, machine.source, machine.observed_at) for machine in machines]
        return pandas.DataFrame(rows, columns=[*InstanceTypeInfo._fields, "source", "observed_at"])


def _by_region(offers: str) -> str:
    """Return a query for each machine's lowest on-demand and spot price in each region."""
    return f"""
        SELECT {_SHAPE}, region, accelerator_variant, accelerator_memory_gb,
            min(price) FILTER (market = 'on_demand') AS price,
            min(price) FILTER (market = 'spot') AS spot_price,
            min(source) AS source, min(observed_at) AS observed_at, bool_or(undated) AS undated
        FROM {offers} WHERE accelerator IS NOT NULL GROUP BY ALL"""


def _cheapest(by_region: str) -> str:
    """Return a query that keeps each machine's cheapest region."""
    return f"""
        SELECT unnest(arg_min(priced, (price, spot_price, region, accelerator_variant)))
        FROM {by_region} AS priced GROUP BY {_SHAPE}"""


def _shapes(offers: str) -> str:
    return _cheapest(f"({_by_region(offers)})")


def _regex(column: str, pattern: str, case_sensitive: bool) -> str:
    return f"regexp_matches({column}, {literal(pattern)}, '{'c' if case_sensitive else 'i'}')"


def _conditions(
    name: str | None,
    region: str | None,
    quantity: float | None,
    clouds: list[str],
    exact_case: bool,
) -> list[str]:
    conditions = []
    if name is not None:
        # SkyPilot's names hold the variant (H100-MEGA) or the slice (tpu-v6e-8).
        long_name = (
            "CASE WHEN starts_with(instance_type, 'tpu-') THEN instance_type "
            "ELSE accelerator || '-' || accelerator_variant END"
        )
        conditions.append(
            f"{_regex('accelerator', name, exact_case)} OR {_regex(long_name, name, exact_case)}"
        )
    if quantity is not None:
        conditions.append(parse_count(quantity).sql("accelerator_count"))
    if clouds:
        conditions.append(one_of("cloud", clouds))
    if region is not None:
        conditions.append(_regex("region", region, exact_case))
    return conditions


def _filtered_rows(engine: Engine, query: str) -> list[tuple[Any, ...]]:
    try:
        return engine.rows(query)
    except (duckdb.InvalidInputException, duckdb.BinderException) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"A filter is not a valid RE2 regular expression: {reason}") from None


class Listings(BaseCatalog):
    def list_accelerators(
        self,
        gpus_only: bool = True,
        name_filter: str | None = None,
        region_filter: str | None = None,
        quantity_filter: float | None = None,
        clouds: Names = None,
        case_sensitive: bool = True,
        all_regions: bool = False,
        require_price: bool = True,
    ) -> Accelerators:
        """Return each accelerator's machines, from their cheapest on-demand region or from all.

        Both prices of a row are those of its region, and an unknown one is None. The name and
        region filters are unanchored regular expressions. `gpus_only` and `require_price` are
        accepted for SkyPilot's sake and remove no row, so Trainium is listed like any GPU.
        """
        engine = self.engine
        wanted = checked_clouds(engine, names(clouds))
        conditions = _conditions(
            name_filter, region_filter, quantity_filter, wanted, case_sensitive
        )
        where = f"WHERE {all_of(conditions)}"
        if all_regions or region_filter is not None:
            by_region = engine.table("by_region", _by_region, _COLUMNS_READ, wanted)
            rows = f"(FROM {by_region} {where})"
            rows = rows if all_regions else f"({_cheapest(rows)})"
        else:
            # One answer has to work out every machine's cheapest region, so keeping them is free.
            shapes = engine.table("shapes", _shapes, _COLUMNS_READ, wanted, at_once=True)
            rows = f"{shapes} {where}"
        query = f"""
            SELECT cloud, instance_type, accelerator, accelerator_count, vcpus,
                accelerator_memory_gb, memory_gib, price, spot_price, region,
                source, observed_at, undated
            FROM {rows}"""
        machines = []
        for *skypilot_fields, source, observed_at, undated in _filtered_rows(engine, query):
            machine = InstanceTypeInfo._make(skypilot_fields)
            machine.source, machine.observed_at = source, engine.zoned[observed_at]
            machine.undated = undated
            machines.append(machine)
        found = Accelerators()
        for machine in sorted(machines, key=_listing_order):
            found.setdefault(machine.accelerator_name, []).append(machine)
        return found

    def list_accelerator_counts(
        self,
        gpus_only: bool = True,
        name_filter: str | None = None,
        region_filter: str | None = None,
        quantity_filter: float | None = None,
        clouds: Names = None,
    ) -> dict[str, list[float]]:
        """Return the sizes in which each accelerator is sold."""
        found = self.list_accelerators(
            gpus_only, name_filter, region_filter, quantity_filter, clouds
        )
        return {
            name: sorted({row.accelerator_count for row in rows if row.accelerator_count})
            for name, rows in found.items()
        }

    def list_accelerator_realtime(
        self,
        gpus_only: bool = True,
        name_filter: str | None = None,
        region_filter: str | None = None,
        quantity_filter: float | None = None,
        clouds: Names = None,
        case_sensitive: bool = True,
    ) -> tuple[dict[str, list[float]], dict[str, float], dict[str, float | None]]:
        """Return the sizes, total devices and free devices of fixed clusters, as last refreshed.

        Free is None where the cluster did not let us see what is in use.
        """
        engine = self.engine
        wanted = checked_clouds(engine, names(clouds))
        conditions = _conditions(
            name_filter, region_filter, quantity_filter, wanted, case_sensitive
        )
        # Every size of one kind of node repeats that kind's totals.
        rows = _filtered_rows(
            engine,
            f"""
            SELECT accelerator, list(accelerator_count), max(devices_total), max(devices_free)
            FROM {engine.source(accelerated=True, clouds=wanted)}
            WHERE devices_total IS NOT NULL AND {all_of(conditions)}
            GROUP BY accelerator, accelerator_variant, cloud, region, zone, offer_id, market
            ORDER BY accelerator""",
        )
        counts: dict[str, list[float]] = {}
        total: dict[str, float] = {}
        free: dict[str, float | None] = {}
        for name, sizes, devices, idle in rows:
            counts[name] = sorted({*counts.get(name, ()), *sizes})
            total[name] = total.get(name, 0) + devices
            so_far = free.get(name, 0)
            free[name] = None if idle is None or so_far is None else so_far + idle
        return counts, total, free

    def get_common_gpus(self) -> list[str]:
        return _COMMON_GPUS.split()

    def get_tpus(self) -> list[str]:
        """Return the names of the TPU slices on offer, by generation and size."""
        rows = self.engine.rows(f"""
            SELECT DISTINCT accelerator, accelerator_count, instance_type
            FROM {self.engine.source(accelerated=True)}
            WHERE starts_with(instance_type, 'tpu-') ORDER BY ALL""")
        return [slice_name for _generation, _chips, slice_name in rows]


def _listing_order(machine: InstanceTypeInfo) -> tuple[str | float, ...]:
    return (
        machine.accelerator_name,
        machine.cloud,
        machine.accelerator_count or 0,
        machine.instance_type,
        machine.price or math.inf,
        machine.region or "",
        machine.cpu_count or 0,
        machine.memory or 0,
    )
