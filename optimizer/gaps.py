"""The prices that a plan would have drawn on, had the catalog held them."""

from collections.abc import Iterable

from catalog.query.coverage import Gap, Place, coverage_gap, merged
from optimizer.blocklist import Block
from optimizer.job.resources import split_infra
from optimizer.offer_search import OfferSearch
from optimizer.pricing import Inputs, Pricer


def gap_of(inputs: Inputs, searches: Iterable[OfferSearch]) -> Gap | None:
    return merged(_gap(inputs, pricer) for pricer in {search.pricer for search in searches})


def _gap(inputs: Inputs, pricer: Pricer) -> Gap | None:
    request = pricer.request
    wanted = request.resources
    excluded = [*map(split_infra, wanted.exclude or ()), *_whole_places(inputs.blocked)]
    return coverage_gap(
        inputs.engine,
        infra=map(split_infra, wanted.infra or ()),
        countries=wanted.country or (),
        continents=wanted.continent or (),
        markets=request.markets,
        exclude=excluded,
        exclude_clouds=pricer.clouds_ruled_out,
        exclude_countries=wanted.exclude_country or (),
        exclude_continents=wanted.exclude_continent or (),
        accelerators=[request.accelerator.name] if request.accelerator else (),
        instance_types=[wanted.instance_type] if wanted.instance_type else (),
    )


def _whole_places(blocked: Iterable[Block]) -> list[Place]:
    return [
        (block.cloud, block.region, block.zone)
        for block in blocked
        if block.given().keys() <= {"cloud", "region", "zone"}
    ]
