"""The prices of each family's parts, in every place and market, beside an offer to copy.

A fetcher keeps them in the `provider_data` of one stored size, the template. In a snapshot
without them they follow from three stored sizes, in the markets of a family's `multiples`.
"""

from catalog.query.engine import Engine
from catalog.query.scans import stored_scan
from catalog.query.sql_text import any_of, literal, one_of
from catalog.sizing import gcp, oci
from catalog.sizing.family import UNIT_PRICES, Family, compact_json

CLOUDS = ("gcp", "oci")
_MARKETS = ("on_demand", "spot", "flex_start")  # the parts have no prices in the others
# Offers of one family that differ only in size.
SAME_BUT_FOR_SIZE = "region, zone, market, accelerator, accelerator_count"


def families() -> list[Family]:
    return [*gcp.families(), *oci.families()]


def templates(engine: Engine, accelerated: bool) -> str:
    """Return the name of a table in memory. It has the columns of `offers`, and these:

    `family`; the hourly `vcpu_price`, `gib_price`, `extended_gib_price` and `gpus_price`;
    `max_vcpus` and `max_memory_gib` for a host of GPUs; `stored`, the sizes that are listed.
    """
    name = "gpu_host_templates" if accelerated else "machine_templates"

    def load() -> str:
        engine.rows(f"CREATE TABLE {name} AS {_query(engine, accelerated)}")
        return name

    return engine.kept(name, load, at_once=True) or name


def priced_families(engine: Engine, accelerated: bool) -> set[str]:
    """Return the names of the families that have a template."""
    table = templates(engine, accelerated)

    def read() -> set[str]:
        return {name for (name,) in engine.rows(f"SELECT DISTINCT family FROM {table}")}

    return engine.kept(f"families of {table}", read, at_once=True) or set()


def _family_row(family: Family) -> str:
    markets = ", ".join(f"{literal(market)}: {by}" for market, by in family.multiples.items())
    texts = (family.name, family.stored_as, *family.ladder, f'$.{UNIT_PRICES}."{family.name}"')
    return f"({', '.join(map(literal, texts))}, MAP {{{markets}}}::MAP(VARCHAR, DOUBLE))"


def _query(engine: Engine, accelerated: bool) -> str:
    wanted = [family for family in families() if family.hosted_gpus(accelerated)]
    clouds = sorted({family.cloud for family in wanted} & set(engine.snapshots))
    offers = stored_scan([engine.snapshots[cloud] for cloud in clouds], accelerated=accelerated)
    # Others' lists may price a size by other rules, and so cannot be taken apart.
    is_fetched = any_of(
        f"starts_with(source, {literal(name)})" for name in (gcp.SOURCE, oci.SOURCE)
    )
    # The two hyphens leave out the shared-core types, such as e2-medium.
    stored_as = """CASE
        WHEN cloud = 'oci' THEN split_part(instance_type, '$', 1)
        WHEN instance_type LIKE '%-%-%' THEN split_part(instance_type, '-', 1) END"""
    without_prices = f"json_merge_patch(data, {literal(compact_json({UNIT_PRICES: None}))})"
    return f"""
        WITH families(family, stored_as, template, more_memory, doubled, path, multiples) AS (
            VALUES {", ".join(map(_family_row, wanted))}
        ), listed AS (
            SELECT *, {stored_as} AS stored_as FROM ({offers})
            WHERE (accelerator IS NOT NULL) = {accelerated} AND {one_of("market", _MARKETS)}
        ), ladders AS (
            SELECT family, template, {SAME_BUT_FOR_SIZE},
                list({{'name': instance_type, 'vcpus': vcpus, 'gib': memory_gib, 'price': price}})
                    AS stored,
                min(price) FILTER (instance_type = more_memory) AS larger_price,
                min(memory_gib) FILTER (instance_type = more_memory) AS larger_gib,
                min(price) FILTER (instance_type = doubled) AS doubled_price
            FROM listed JOIN families USING (stored_as) GROUP BY ALL
        ), parts AS (
            SELECT offer.* EXCLUDE (stored_as), families.family, stored,
                if(json_valid(provider_data), provider_data, '{{}}')::JSON AS data,
                json_extract(data, path) AS kept,
                CASE WHEN {is_fetched} AND json_extract(data, '$.{UNIT_PRICES}') IS NULL
                    THEN multiples[offer.market] END AS multiple,
                (larger_price - price) / (larger_gib - memory_gib) AS ladder_gib,
                (doubled_price - price - ladder_gib * memory_gib) / vcpus AS ladder_vcpu,
                2 * price - doubled_price AS ladder_gpus
            FROM listed AS offer
            JOIN families ON instance_type = families.template
            JOIN ladders ON ladders.family = families.family
                AND ladders.template = families.template AND {_same_place("offer", "ladders")}
        )
        SELECT * EXCLUDE (data, kept, multiple, ladder_gib, ladder_vcpu, ladder_gpus)
            REPLACE (nullif({without_prices}::VARCHAR, '{{}}') AS provider_data),
            coalesce({_kept("vcpu")}, ladder_vcpu * multiple) AS vcpu_price,
            coalesce({_kept("gib")}, ladder_gib * multiple) AS gib_price,
            {_kept("extended_gib")} AS extended_gib_price,
            CASE WHEN accelerator IS NULL THEN 0 WHEN multiple IS NULL THEN {_kept("gpus")}
                ELSE ladder_gpus END AS gpus_price,
            {gcp.host_limit_sql("max_vcpus")} AS max_vcpus,
            {gcp.host_limit_sql("max_memory_gib")} AS max_memory_gib
        FROM parts WHERE vcpu_price > 0 AND gib_price > 0
    """


def _kept(part: str) -> str:
    return f"TRY_CAST(json_extract_string(kept, '$.{part}') AS DOUBLE)"


def _same_place(left: str, right: str) -> str:
    columns = SAME_BUT_FOR_SIZE.split(", ")
    return " AND ".join(f"{left}.{name} IS NOT DISTINCT FROM {right}.{name}" for name in columns)
