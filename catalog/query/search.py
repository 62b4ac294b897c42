"""Finding offers, and saying why there are none."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from catalog import hardware
from catalog.errors import InputError, close_matches, did_you_mean, warn
from catalog.facts import places
from catalog.query.engine import Engine
from catalog.query.filters import Condition, Filters, facts_sql, names
from catalog.query.request_syntax import AcceleratorRequest
from catalog.query.sql_text import all_of, matches
from catalog.schema import COLUMNS, Offer, cloud_name
from catalog.times import now

if TYPE_CHECKING:
    import pandas

    from catalog.query.coverage import Gap
    from catalog.store.layout import Snapshot

SORTS = ("price", "price_per_device", "price_per_gb", "price_per_flop")
# Completes any order, so that the same catalog always gives the same list.
TIE_BREAK = "cloud, instance_type, region, zone, accelerator, accelerator_count, market, offer_id"
_MADE_TO_ORDER = r"(?i)custom-|\.flex\$"  # in the name of every size that catalog.sizing makes
_MOST_NEAREST = 3
_MOST_JUDGED = 2000  # of the nearest, where only some will do
NO_PRICES = (
    "there are no prices, or none as old as --as-of. "
    "`offerbook history` lists them, and `offerbook refresh` fetches new ones."
)


class NoMatch(NamedTuple):
    """The filter that removed the last offers, how many, and the closest that it removed."""

    filter: str | None
    removed: int
    nearest: list[Offer]

    def __str__(self) -> str:
        return self.text(now())

    def text(self, moment: datetime) -> str:
        """Return the explanation, which says of a nearest offer if it had ended at `moment`."""
        from catalog.facts.endings import why_ended

        if self.filter is None:
            return f"No offers match: {NO_PRICES}"
        text = f"No offers match: the filter `{self.filter}` removed the last {self.removed:,}."
        for offer in self.nearest:
            text += f"\nNearest: {describe(offer)}"
            if reason := why_ended(offer, moment):
                text += f", but {reason}"
        return text


class Offers(list[Offer]):
    """A list of offers. If it is empty, `why_empty` says why."""

    why_empty: NoMatch | None = None
    # Not the engine, or a result that is kept would keep its tables in memory.
    _question: tuple[dict[str, "Snapshot"], Filters] | None = None

    @cached_property
    def gap(self) -> "Gap | None":
        """The price lists that the search would have drawn on and that we lack, if any."""
        # Found only when asked for, as it reads the providers' facts, which is slow.
        if self._question is None:
            return None
        snapshots, filters = self._question
        return _gap(Engine(snapshots), filters)

    def df(self) -> "pandas.DataFrame":
        """Return the offers as a data frame, with a column for each field."""
        import pandas

        return pandas.DataFrame(self, columns=list(COLUMNS))


def accelerator_text(offer: Offer) -> str:
    """Return text such as `H100-SXM:8`, which is empty if the offer has no accelerator."""
    if offer.accelerator is None:
        return ""
    name = "-".join(filter(None, (offer.accelerator, offer.accelerator_variant)))
    count = offer.accelerator_count
    return f"{name}:{hardware.count_text(count)}" if count else name


def machines_text(offer: Offer, count: int) -> str:
    """Return text such as `2 x g4dn.xlarge (T4:1, spot)`."""
    market = None if offer.market == "on_demand" else offer.market
    details = ", ".join(filter(None, (accelerator_text(offer), offer.offer_id, market)))
    machines = f"{count} x {offer.instance_type}"
    return f"{machines} ({details})" if details else machines


def describe(offer: Offer) -> str:
    """Return an offer's shape, place and price in one line."""
    parts = [
        accelerator_text(offer),
        f"{offer.vcpus:g} vCPUs" if offer.vcpus else "",
        f"{offer.memory_gib:g} GiB" if offer.memory_gib else "",
        offer.market,
    ]
    price = "an unknown price" if offer.price is None else f"${offer.price:.6g}/h"
    details = ", ".join(filter(None, parts))
    return f"{offer.instance_type} ({details}) in {offer.place} at {price}"


def sort_name(sort: str) -> str:
    """Return the one of SORTS that `sort` spells."""
    name = sort.strip().lower().replace("-", "_")
    # "gb" and "per_gb" are short for "price_per_gb".
    name = name if name.startswith("price") else f"price_per_{name.removeprefix('per_')}"
    if name not in SORTS:
        raise InputError(f"Cannot sort by {sort!r}. Use one of {', '.join(SORTS)}.")
    return name


def sort_figure(offer: Offer, name: str) -> float | None:
    """Return what one of SORTS orders by: USD an hour for the machine, a device, a GB of device
    memory or a dense FP16 TFLOPS. It is None if the price or the amount is unknown."""
    units = _units(offer, name)
    return offer.price / units if units and offer.price is not None else None


def _sort_key(sort: str) -> Callable[[Offer], tuple[float, float]]:
    """Return what puts offers in the order of `_sort_sql`."""
    name = sort_name(sort)

    def key(offer: Offer) -> tuple[float, float]:
        figure, price = sort_figure(offer, name), offer.price
        return math.inf if figure is None else figure, math.inf if price is None else price

    return key


def _units(offer: Offer, name: str) -> float | None:
    if name == "price":
        return 1
    if name == "price_per_device":
        return offer.accelerator_count
    if name == "price_per_gb":
        return offer.total_accelerator_memory_gb
    device = hardware.facts(offer.accelerator, offer.accelerator_variant)
    return (offer.accelerator_count or 0) * ((device and device.fp16_tflops) or 0)


def _sort_sql(sort: str) -> str:
    name = sort_name(sort)
    if name == "price":
        return "price"
    if name == "price_per_device":
        return "price / accelerator_count, price"
    if name == "price_per_gb":
        return "price / total_accelerator_memory_gb, price"
    tflops = facts_sql(lambda device: device.fp16_tflops)
    return f"price / (accelerator_count * {tflops}), price"


def check_limit(limit: int | None) -> None:
    if limit is not None and not (isinstance(limit, int) and 0 < limit < 2**62):
        raise InputError(f"The limit must be a whole number from 1 up, not {limit!r}.")


def search(engine: Engine, filters: Filters, sort: str, limit: int | None) -> Offers:
    check_limit(limit)
    conditions = filters.conditions()
    clouds = checked_clouds(engine, names(filters.cloud))
    check_names(engine, filters.requests)
    _check_exclusions(engine, filters)
    source = engine.source(accelerated=filters.needs_accelerator, clouds=clouds)
    where = all_of(condition.sql for condition in conditions)
    clauses = f"WHERE {where} ORDER BY {_sort_sql(sort)}, {TIE_BREAK}"
    if limit:
        clauses += f" LIMIT {limit}"
    found = Offers(engine.offers(source, clauses))
    made = None
    if _calls_for_a_size(filters, clouds):
        # Imported here because reading the facts is slow, and most queries never need them.
        from catalog.sizing import searches

        made = searches.made_for_search(engine, filters)
        # Queried apart, as the stored offers are read far quicker on their own.
        if made and (more := engine.offers(f"({made})", clauses)):
            found = Offers(sorted(found + more, key=_sort_key(sort))[:limit])
    if not found:
        found.why_empty = explain_empty(engine, conditions, filters.needs_accelerator, made)
    found._question = engine.snapshots, filters
    return found


def _gap(engine: Engine, filters: Filters) -> "Gap | None":
    from catalog.query.coverage import coverage_gap

    markets = names(filters.market)
    return coverage_gap(
        engine,
        clouds=names(filters.cloud),
        regions=names(filters.region),
        zones=names(filters.zone),
        countries=names(filters.country),
        continents=names(filters.continent),
        markets=() if {"any", "all"} & set(map(str.lower, markets)) else markets,
        exclude=[(None, region, None) for region in names(filters.exclude_region)],
        exclude_clouds=names(filters.exclude_cloud),
        exclude_countries=names(filters.exclude_country),
        exclude_continents=names(filters.exclude_continent),
        accelerators=[request.name for request in filters.requests],
        instance_types=names(filters.instance_type),
    )


def _calls_for_a_size(filters: Filters, clouds: list[str]) -> bool:
    """Return whether a machine that is made to order, and so in no snapshot, may match."""
    if clouds and {"gcp", "oci"}.isdisjoint(clouds):
        return False
    is_named = any(re.search(_MADE_TO_ORDER, name) for name in names(filters.instance_type))
    return is_named or filters.cpus is not None or filters.memory is not None


def explain_empty(
    engine: Engine,
    conditions: Sequence[Condition],
    accelerated: bool,
    made: str | None = None,
    is_usable: Callable[[Offer], bool] | None = None,
) -> NoMatch:
    """Apply the conditions in order, and report the one after which no offer is left.

    Args:
        made: a SELECT of made-to-order offers, to count with the stored ones.
        is_usable: which offers may be named as the nearest. By default, any.
    """
    source = engine.source(accelerated=accelerated)
    if made:
        source = f"(FROM {source} UNION ALL ({made}))"
    clauses = [condition.sql for condition in conditions]
    counts = (f"count(*) FILTER ({all_of(clauses[:end])})" for end in range(len(clauses) + 1))
    # left[n] is the number of offers that pass the first n conditions.
    [left] = engine.rows(f"SELECT {', '.join(counts)} FROM {source}")
    held, matching = left[0], left[-1]
    if held == 0 or matching > 0:
        return NoMatch(None, matching, [])
    position = left.index(0) - 1
    culprit = conditions[position]
    find = partial(_nearest, engine, source, is_usable)
    nearest = find(clauses[:position], clauses[position + 1 :], culprit.distance)
    if any(condition.twin_sql for condition in conditions):
        # A near twin that meets all the rest comes first, and one that gets past the culprit last.
        of_twins = [condition.twin_sql or condition.sql for condition in conditions]
        if twins := find(of_twins, []):
            nearest = [twins[0], *nearest]
        elif twins := find(of_twins[: position + 1], of_twins[position + 1 :]):
            nearest = [*nearest[: _MOST_NEAREST - 1], twins[0]]
    return NoMatch(culprit.label, left[position], list(dict.fromkeys(nearest))[:_MOST_NEAREST])


def _nearest(
    engine: Engine,
    source: str,
    is_usable: Callable[[Offer], bool] | None,
    required: list[str],
    wanted: list[str],
    distance: str = "0",
) -> list[Offer]:
    """Return the machines that meet `required`, and miss the fewest of `wanted`."""
    misses = " + ".join(f"(({clause}) IS NOT true)::INT" for clause in wanted) or "0"
    # In ORDER BY a bare number would name a column, hence the lists.
    order = f"price IS NULL, [{misses}], [{distance}], price, {TIE_BREAK}"
    # A listing that has ended must not stand for a live one of the same machine.
    machine = "cloud, instance_type, offer_id" if is_usable else "cloud, instance_type"
    offers = engine.offers(
        source,
        f"WHERE {all_of(required)} QUALIFY row_number() OVER (PARTITION BY {machine} "
        f"ORDER BY {order}) = 1 ORDER BY {order} "
        f"LIMIT {_MOST_JUDGED if is_usable else _MOST_NEAREST}",
    )
    return list(islice(filter(is_usable, offers), _MOST_NEAREST))


def known_clouds(engine: Engine) -> set[str]:
    """Return the clouds that have prices or are in the region table."""
    return {name for name, _ in places.region_countries()} | set(engine.snapshots)


def is_own_list(offer: Offer) -> bool:
    """Return whether the offer was imported under a cloud name that a refresh may not know."""
    from catalog.facts.folders import folder_of  # few queries need the providers' facts

    if offer.source != "import":
        return False
    folder = folder_of(offer.cloud)
    return folder is None or not (folder / "regions.csv").is_file()


def _refuse_region_as_cloud(engine: Engine, name: str) -> None:
    owners = sorted(cloud for cloud, region in places.region_countries() if region == name)
    if owners and name not in known_clouds(engine):
        raise InputError(
            f"{name!r} is a region, not a cloud. Write {owners[0]}/{name} in a plan, "
            "or use the region flags in a search."
        )


def checked_clouds(engine: Engine, given: Iterable[str]) -> list[str]:
    """Return canonical cloud names. A typo is an error, and a cloud with no prices a warning."""
    clouds = list(dict.fromkeys(map(cloud_name, given)))
    for cloud in clouds:
        if cloud in engine.snapshots:
            continue
        known = known_clouds(engine)
        _refuse_region_as_cloud(engine, cloud)
        if cloud not in known and (hint := did_you_mean(cloud, known, 1)):
            raise InputError(f"Unknown cloud {cloud!r}.{hint}")
        warn(f"There are no prices for {cloud}. Run `offerbook refresh {cloud}`, or import some.")
    return clouds


def check_names(engine: Engine, requests: Iterable[AcceleratorRequest]) -> None:
    """Refuse a name that neither the accelerator table nor any offer has."""
    requested = {request.name for request in requests if request.name}
    for name in sorted(requested):
        if hardware.facts(name):
            continue
        source = engine.source(accelerated=True)
        rows = engine.rows(f"SELECT DISTINCT accelerator FROM {source}")
        offered = {accelerator for (accelerator,) in rows}
        if name.lower() not in map(str.lower, offered):
            raise _unknown_accelerator(engine, name, offered)


def _unknown_accelerator(engine: Engine, name: str, offered: set[str]) -> InputError:
    listed = {device.name for device in hardware.accelerator_table().values()}
    near = _as_counted_request(name) or close_matches(name, offered) or close_matches(name, listed)
    is_type = matches("instance_type", name)
    if not near and engine.rows(f"SELECT 1 FROM {engine.source()} WHERE {is_type} LIMIT 1"):
        return InputError(f"{name!r} is an instance type. Give it as --instance-type.")
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    return InputError(f"Unknown accelerator {name!r}.{hint} `offerbook gpus` lists them.")


def _as_counted_request(name: str) -> list[str]:
    """Suggest `H100:8` for `8xH100` or `H100 x 8`."""
    count_first = re.fullmatch(r"(?i)(?P<count>\d+)\s*x[\s_-]*(?P<device>.+)", name)
    match = count_first or re.fullmatch(r"(?i)(?P<device>.+?)\s*x\s*(?P<count>\d)", name)
    if match is None:
        return []
    device = hardware.identify(match["device"])
    return [f"{device.name}:{match['count']}"] if device.known else []


def _check_exclusions(engine: Engine, filters: Filters) -> None:
    for kind in ("cloud", "region", "zone"):
        for value in names(getattr(filters, f"exclude_{kind}")):
            warn_if_absent(engine, kind, cloud_name(value) if kind == "cloud" else value)


def warn_if_absent(
    engine: Engine, kind: str, value: str, so: str = "excluding it changes nothing"
) -> None:
    """Warn if no offer is in an excluded place, since a misspelt one would exclude nothing."""
    if kind == "cloud":
        if value in known_clouds(engine):
            return
        _refuse_region_as_cloud(engine, value)
    rows = engine.rows(
        f"SELECT {kind}, {matches(kind, value)} FROM (SELECT DISTINCT {kind} "
        f"FROM {engine.source()} WHERE {kind} IS NOT NULL)"
    )
    if not any(matched for _, matched in rows):
        hint = did_you_mean(value, (name for name, _ in rows), 1)
        warn(f"No offer is in the {kind} {value!r}, so {so}.{hint}")
