"""Saying why no offer fits a task, and what the nearest request that works is."""

import math
from collections import Counter

from catalog.facts.endings import why_ended
from catalog.facts.needs import Obstacle, impossible
from catalog.query.engine import Engine
from catalog.query.search import NO_PRICES, describe, explain_empty
from catalog.query.sql_text import all_of, literal
from catalog.schema import KEY_COLUMNS, Offer
from optimizer.constraints import Changes, Constraint, NoPlanError, Request
from optimizer.gaps import gap_of
from optimizer.hosts import WorkableHost, prefers_workable
from optimizer.job.resources import split_infra
from optimizer.offer_search import OfferSearch
from optimizer.pricing import Inputs
from optimizer.task_requests import Requests

_USUAL_NODE_DEVICES = 8
_ALTERNATIVES_EXPLAINED = 8  # each takes several queries
_REASONS_SHOWN = 4
_LISTINGS_ENDED = "the listings held have ended; run `offerbook refresh {}`"


def no_offers_error(requests: Requests, task: str, searches: list[OfferSearch]) -> NoPlanError:
    """Explain the alternative that takes the fewest changes to work."""
    inputs = requests.inputs
    errors = [
        _closed_error(task, search)
        or _refused_error(inputs, task, search)
        or _unmet_error(inputs, task, search, requests.widened(search.request))
        for search in searches[:_ALTERNATIVES_EXPLAINED]
    ]
    error = min(errors, key=lambda error: len(error.suggestion) or math.inf)
    if gap := gap_of(inputs, searches):
        return NoPlanError(f"{error}\n{gap}", error.constraint, error.suggestion)
    return error


def _closed_error(task: str, search: OfferSearch) -> NoPlanError | None:
    """The error for a request that names only clouds on which no offer could run it."""
    clouds = [split_infra(text)[0] for text in search.request.resources.infra or ()]
    if not clouds or not set(clouds) <= set(search.clouds_ruled_out):
        return None
    found = (search.judge.cloud_obstacle(cloud) for cloud in dict.fromkeys(clouds) if cloud)
    return _listing_error(f"Task {task!r}: no offer fits, as:", Counter(filter(None, found)))


def _listing_error(heading: str, counted: Counter[Obstacle]) -> NoPlanError:
    lines = [heading]
    lines += [f"  {obstacle.reason}" for obstacle, _ in counted.most_common(_REASONS_SHOWN)]
    if len(counted) > _REASONS_SHOWN:
        lines.append(f"  and {len(counted) - _REASONS_SHOWN:,} more reasons")
    commonest, _ = counted.most_common(1)[0]
    return NoPlanError("\n".join(lines), commonest.field or commonest.reason, {})


def _refusal(search: OfferSearch, offer: Offer) -> Obstacle | None:
    obstacle = search.judge.obstacle(offer, search.request.nodes(offer))
    return obstacle if search.judge.rules_out(obstacle) else None


def _refused_error(inputs: Inputs, task: str, search: OfferSearch) -> NoPlanError | None:
    """The error for a request that some offers meet, if the rule refuses every one of them."""
    offers = search.cheapest_unjudged()
    counted: Counter[Obstacle] = Counter()
    for offer in offers:
        refusal = _refusal(search, offer)
        if refusal is None:
            return None
        # Each listing ends on a day of its own.
        has_ended = offer.offer_id and refusal.reason == why_ended(
            offer, inputs.circumstances.moment
        )
        counted[impossible(_LISTINGS_ENDED.format(offer.cloud)) if has_ended else refusal] += 1
    heading = f"Task {task!r}: no offer fits. Those that meet the request cannot run it:"
    return _listing_error(heading, counted) if counted else None


def _unmet_error(inputs: Inputs, task: str, search: OfferSearch, request: Request) -> NoPlanError:
    engine = inputs.engine
    constraints = [
        *request.constraints(inputs.blocked),
        request.market(),
        *request.price_constraints(),
    ]
    conditions = [constraint.condition for constraint in constraints]
    why = explain_empty(engine, conditions, request.needs_accelerator)
    if why.filter is None and why.removed:
        message = (
            f"Task {task!r}: at the rates in config.yaml, every offer is over max_hourly_cost."
        )
        return NoPlanError(message, "max_hourly_cost", {"max_hourly_cost": None})
    if why.filter is None:
        return NoPlanError(f"Task {task!r}: {NO_PRICES}", None, {})
    message = f"Task {task!r}: no offer fits. `{why.filter}` rules out the last {why.removed:,}."
    count = request.accelerator and request.accelerator.count
    if count and count.value > _USUAL_NODE_DEVICES and why.filter.startswith("accelerator count"):
        message += (
            f" That count is for one node; over several, write `total_accelerators: "
            f"{count.value:g}` (--total-gpus) and leave it out of `accelerators`."
        )

    def can_run(offer: Offer) -> bool:
        return _refusal(search, offer) is None

    usable = why.nearest
    if not all(map(can_run, usable)):
        usable = explain_empty(engine, conditions, request.needs_accelerator, None, can_run).nearest
    # One that is refused stays in, as the change that admits it may lift the refusal too.
    for offer in dict.fromkeys([*why.nearest, *usable]):
        fixes = [constraint.admit(offer) for constraint in _unmet(engine, constraints, offer)]
        changes = {name: value for fix in fixes for name, value in (fix or {}).items()}
        refusal = _refusal(search, offer)
        if None not in fixes and (refusal is None or refusal.field in changes):
            message += f"\nThe nearest request that works has {_changes_text(changes)}, "
            # The plan of that request would prefer a workable host.
            host = WorkableHost(request.resources, request.needs_accelerator)
            is_passed_over = prefers_workable(request.resources) and host.shortcomings(offer)
            message += f"and {'allows' if is_passed_over else 'gets'} {describe(offer)}."
            return NoPlanError(message, why.filter, changes)
    for offer in (usable or why.nearest)[:1]:
        message += f"\nNearest: {describe(offer)}"
        if refusal := _refusal(search, offer):
            message += f", but {refusal.reason}"
    if why.filter == "a known price":
        message += "\nGive it a rate, or list it as prepaid, under `prices:` in config.yaml."
    return NoPlanError(message, why.filter, {})


def _changes_text(changes: Changes) -> str:
    return " and ".join(
        f"no `{name}`" if value is None else f"`{name}: {value}`" for name, value in changes.items()
    )


def _unmet(engine: Engine, constraints: list[Constraint], offer: Offer) -> list[Constraint]:
    same = (f"{name} IS NOT DISTINCT FROM {literal(getattr(offer, name))}" for name in KEY_COLUMNS)
    tests = ", ".join(f"({constraint.condition.sql})" for constraint in constraints)
    [met] = engine.rows(
        f"SELECT {tests} FROM ({engine.scan([offer.cloud])}) WHERE {all_of(same)} LIMIT 1"
    )
    return [constraint for constraint, is_met in zip(constraints, met, strict=True) if not is_met]
