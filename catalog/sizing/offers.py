"""The made-to-order offers that meet a request, as SQL."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from catalog.errors import InputError, warn
from catalog.facts.network import listed_network
from catalog.hardware import WORKABLE_GIB_PER_VCPU, WORKABLE_VCPUS
from catalog.query.engine import Engine
from catalog.query.filters import sizes_of
from catalog.query.request_syntax import MAX_AMOUNT, Amount, WantedSize
from catalog.query.sql_text import literal, matches
from catalog.schema import COLUMNS
from catalog.sizing import gcp
from catalog.sizing.family import Family, Order, compact_json
from catalog.sizing.names import order_named
from catalog.sizing.templates import CLOUDS, SAME_BUT_FOR_SIZE, families, priced_families, templates

_RESULTS_KEPT = 64  # as tables; the query of any further request is run each time
_ANY = Amount(0, at_least=True)
_ORDER_COLUMNS = {
    "request": "INTEGER",
    "ordered_family": "VARCHAR",
    "template": "VARCHAR",
    "ordered_name": "VARCHAR",
    "ordered_data": "VARCHAR",
    "gpus": "DOUBLE",
    "ordered_vcpus": "DOUBLE",
    "ordered_gib": "DOUBLE",
    "extended_gib": "DOUBLE",
    "ordered_gbps": "DOUBLE",
    "ordered_burstable": "BOOLEAN",
    "least_vcpus": "DOUBLE",
    "most_vcpus": "DOUBLE",
    "least_gib": "DOUBLE",
    "most_gib": "DOUBLE",
    "least_gib_per_vcpu": "DOUBLE",
}


class _Serving(NamedTuple):
    """What a stored size must have to serve a request as well as the size that is made for it."""

    least_vcpus: float = 0
    most_vcpus: float = 0
    least_gib: float = 0
    most_gib: float = 0
    least_gib_per_vcpu: float = 0


class _Line(NamedTuple):
    """An order for a host of so many GPUs, and the request that it meets."""

    order: Order
    gpus: int
    serving: _Serving = _Serving()
    request: int | None = None


def made_to_size(
    engine: Engine,
    *,
    cpus: str | None,
    memory: str | None,
    instance_type: str | None,
    accelerated: bool,
    workable: bool = True,
    accelerator: str | None = None,
) -> str | None:
    """Return a SELECT of the offers, with the columns of `offers`, that are made for a request.

    For each family, place, market and set of GPUs there is at most one: the cheapest legal size
    that meets the request, unless a stored size does so for no more. None repeats a stored key.
    The result is None if the request calls for no such size.

    Args:
        accelerated: return hosts with GPUs attached, and not machines without.
        workable: fill in open `cpus` or `memory` as for a workable host, and not with the least.
        accelerator: the name of the device asked for, if any. It only saves work.

    Raises:
        InputError: `instance_type` names a size that the provider does not make.
    """
    if (cpus, memory, instance_type) == (None, None, None):
        return None
    if not any(cloud in engine.snapshots for cloud in CLOUDS):
        return None
    if accelerator is not None and accelerator not in gcp.gpu_names():
        return None
    name = instance_type and sizes_of(instance_type).strip()

    def query() -> str | None:
        if name and "*" not in name:
            made = _named(engine, name, accelerated)
        else:
            made = _sized(engine, [WantedSize(cpus, memory)], name, accelerated, workable)
        return made and f"SELECT {', '.join(COLUMNS)} FROM ({made})"

    key = f"made to size: {(cpus, memory, name, accelerated, workable)!r}"
    return engine.kept(key, lambda: _in_memory(engine, query()), at_once=True)


def made_to_sizes(
    engine: Engine, sizes: Sequence[WantedSize], instance_type: str | None, workable: bool
) -> str | None:
    """Return what `made_to_size` would for each of the sizes, with no GPUs, as one SELECT.

    Its column `request` is the position of a row's size, or NULL if the row is made for all.
    """
    if not any(cloud in engine.snapshots for cloud in CLOUDS):
        return None
    name = instance_type and sizes_of(instance_type).strip()
    if name and "*" not in name:
        made = made_to_size(engine, cpus=None, memory=None, instance_type=name, accelerated=False)
        return made and f"SELECT *, NULL::INTEGER AS request FROM ({made})"
    return _sized(engine, sizes, name, accelerated=False, workable=workable)


def _in_memory(engine: Engine, query: str | None) -> str | None:
    """Return a quicker query for the same rows, as a plan reads them several times."""
    tables: list[str] | None = engine.kept("made-to-size tables", list, at_once=True)
    if query is None or tables is None or len(tables) >= _RESULTS_KEPT:
        return query
    table = f"made_to_size_{len(tables)}"
    [(count,)] = engine.rows(f"CREATE TABLE {table} AS {query}")
    tables.append(table)
    return f"SELECT * FROM {table}" if count else None


def _named(engine: Engine, name: str, accelerated: bool) -> str | None:
    try:
        order = order_named(name)
    except InputError:
        # The user's own list, or a newer one than our limits, may have it all the same.
        if engine.rows(f"FROM ({engine.scan()}) WHERE {matches('instance_type', name)} LIMIT 1"):
            return None
        raise
    if order is None:
        return None
    accelerated = accelerated or all(order.family.gpu_counts)  # a G2 cannot be had without
    if not (counts := order.family.hosted_gpus(accelerated)):
        return None
    source = templates(engine, accelerated)
    _warn_if_unpriced(engine, source, order)
    return _select(source, [_Line(order, gpus) for gpus in counts], "false")


def _warn_if_unpriced(engine: Engine, source: str, order: Order) -> None:
    family = order.family
    part = "extended_gib_price" if family.extended_gib(order.size) else "gib_price"
    if family.cloud not in engine.snapshots:
        return
    has_parts = f"SELECT 1 FROM {source} WHERE family = {literal(family.name)} AND {part} > 0"
    is_listed = (
        f"SELECT 1 FROM {engine.scan([family.cloud])} "
        f"WHERE {matches('instance_type', order.instance_type)} AND price > 0"
    )
    if not any(engine.rows(f"{query} LIMIT 1") for query in (has_parts, is_listed)):
        warn(
            f"The prices held for {family.cloud} lack those of the parts of "
            f"{order.instance_type}. Run `offerbook refresh {family.cloud}`."
        )


def _sized(
    engine: Engine,
    sizes: Sequence[WantedSize],
    pattern: str | None,
    accelerated: bool,
    workable: bool,
) -> str | None:
    stated = {request: size.amounts() for request, size in enumerate(sizes) if size != (None, None)}
    if not stated:
        return None
    priced = priced_families(engine, accelerated)
    lines = [
        _Line(order, gpus, serving, request)
        for family in families()
        if family.name in priced
        if not family.only_by_name or (pattern or "").lower().startswith(family.name.lower())
        for gpus in family.hosted_gpus(accelerated)
        for request, (cpus, memory) in stated.items()
        for order, serving in _orders(family, gpus, cpus, memory, workable)
    ]
    serves = [
        "size.vcpus BETWEEN least_vcpus AND most_vcpus",
        "size.gib BETWEEN least_gib AND most_gib",
        "size.gib >= size.vcpus * least_gib_per_vcpu",
    ]
    if pattern:
        serves.append(matches("size.name", pattern))
    return _select(templates(engine, accelerated), lines, " AND ".join(serves)) if lines else None


def _orders(
    family: Family, gpus: int, cpus: Amount | None, memory: Amount | None, workable: bool
) -> Iterator[tuple[Order, _Serving]]:
    """Yield the sizes that may be the cheapest: workable ones, or else any that are legal."""
    attempts = [(cpus or _ANY, memory or _ANY)]
    if workable:
        enough_cpus = cpus or Amount(WORKABLE_VCPUS * max(gpus, 1), at_least=True)
        enough_memory = memory or Amount(enough_cpus.value * WORKABLE_GIB_PER_VCPU, at_least=True)
        attempts.insert(0, (enough_cpus, enough_memory))
    for wanted_cpus, wanted_memory in attempts:
        sizes = family.cheapest_sizes(wanted_cpus, wanted_memory)
        for size in sizes:
            order = Order(family, size, family.instance_type(size))
            yield order, _serving(wanted_cpus, wanted_memory)
        if sizes:
            return


def _serving(cpus: Amount, memory: Amount) -> _Serving:
    def most(amount: Amount) -> float:
        return min(amount.bounds(vcpus=0)[1], MAX_AMOUNT)  # JSON has no infinity

    if memory.per_vcpu:
        return _Serving(cpus.value, most(cpus), 0, most(memory), memory.value)
    return _Serving(cpus.value, most(cpus), memory.value, most(memory))


def _orders_sql(lines: list[_Line]) -> str:
    rows = []
    for (family, size, name), gpus, serving, request in lines:
        data = family.launch_data(size)
        network = listed_network(family.cloud, name, size.vcpus)
        texts = (family.name, family.ladder.template, name, compact_json(data) if data else None)
        numbers = (gpus, *size, family.extended_gib(size))
        rows.append((request, *texts, *numbers, network.network_gbps, network.burstable, *serving))
    # DuckDB reads a JSON text far quicker than hundreds of rows of VALUES.
    columns = (
        f"""unnest(from_json({literal(json.dumps(values))}, '["{kind}"]')) AS {name}"""
        for (name, kind), values in zip(
            _ORDER_COLUMNS.items(), zip(*rows, strict=True), strict=True
        )
    )
    return f"(SELECT {', '.join(columns)})"


def _select(source: str, lines: list[_Line], serves: str) -> str:
    """Price the lines. `serves` is the condition that a stored `size` meets the request too."""
    replaced = {
        "instance_type": "ordered_name",
        "price": "total",
        "vcpus": "ordered_vcpus",
        "memory_gib": "ordered_gib",
        "provider_data": "coalesce(ordered_data, provider_data)",
        "network_gbps": "ordered_gbps",
        "burstable": "ordered_burstable",
    }
    columns = (f"{replaced[name]} AS {name}" if name in replaced else name for name in COLUMNS)
    # A part with no price makes the total NULL, and then there is no offer.
    total = """round(ordered_vcpus * vcpu_price + (ordered_gib - extended_gib) * gib_price
        + if(extended_gib > 0, extended_gib * extended_gib_price, 0) + gpus_price, 9)"""
    is_needless = f"size.name = ordered_name OR size.price <= total + 1e-7 AND {serves}"
    return f"""SELECT {", ".join(columns)}, request FROM (
        SELECT *, {total} AS total FROM {source} JOIN {_orders_sql(lines)}
            ON family = ordered_family AND instance_type = template
            AND coalesce(accelerator_count, 0) = gpus
        WHERE total > 0
            AND (ordered_vcpus > max_vcpus OR ordered_gib > max_memory_gib) IS NOT true
        QUALIFY row_number() OVER (
            PARTITION BY request, family, {SAME_BUT_FOR_SIZE} ORDER BY total, ordered_vcpus) = 1
    ) WHERE len(list_filter(stored, lambda size: {is_needless})) = 0"""
