"""Where a request reaches beyond the prices that we hold, and the refresh that would fetch them.

A gap needs evidence. The starter is known to be partial, and so is a snapshot that still carries
its rows. Any other snapshot is taken to be whole, unless a request names a region that it lacks.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import product
from typing import NamedTuple, cast

from catalog.facts import places
from catalog.facts.registry import RESERVED_NAMES
from catalog.query.engine import Engine
from catalog.query.sql_text import file_list
from catalog.schema import MARKETS, cloud_name, market_name

# A cloud, a region and a zone, each None for any. A region or a zone may hold `*`.
Place = tuple[str | None, str | None, str | None]

_IS_CARRIED = "ends_with(source, ' (starter)')"
_MOST_REGIONS_NAMED = 3
_MOST_ANSWERS_KEPT = 1024


class Missing(NamedTuple):
    """A price list that we lack: that of one market in one region."""

    cloud: str
    region: str
    market: str


class Gap(NamedTuple):
    """The price lists that a request would have drawn on, had we held them. `str` is one line."""

    missing: tuple[Missing, ...]

    @property
    def regions(self) -> dict[str, list[str]]:
        """The regions to fetch, by cloud."""
        found = defaultdict(list)
        for cloud, region in sorted({(part.cloud, part.region) for part in self.missing}):
            found[cloud].append(region)
        return dict(found)

    @property
    def what(self) -> str:
        """The sentence that says what is missing."""
        regions = defaultdict(list)
        for cloud, region, market in self.missing:
            regions[market, cloud].append(region)
        markets_by_place = defaultdict(list)
        for market, cloud in sorted(regions, key=lambda key: (key[1], MARKETS.index(key[0]))):
            name = "on-demand" if market == "on_demand" else market
            markets_by_place[_regions_text(cloud, regions[market, cloud])].append(name)
        places_by_markets = defaultdict(list)
        for place, markets in markets_by_place.items():
            places_by_markets[" or ".join(markets)].append(place)
        clauses = (
            f"no {markets} price list for {' or '.join(where)}"
            for markets, where in places_by_markets.items()
        )
        return f"We hold {', and '.join(clauses)}."

    @property
    def command(self) -> str:
        """The shell command that fills the gap. Once most regions are missing, it fetches all."""
        whole, commands = [], []
        for cloud, regions in self.regions.items():
            if 2 * len(regions) > len(places.priced_regions(cloud)):
                whole.append(cloud)
            else:
                commands.append(f"offerbook refresh {cloud} --regions {','.join(regions)}")
        if whole:
            commands.insert(0, f"offerbook refresh {' '.join(whole)}")
        return "; ".join(commands)

    def __str__(self) -> str:
        return f"{self.what} Fetch the prices with: {self.command}"


def _regions_text(cloud: str, regions: list[str]) -> str:
    if len(regions) > _MOST_REGIONS_NAMED:
        return f"{len(regions)} {cloud} regions"
    return " or ".join(f"{cloud}/{region}" for region in regions)


def merged(gaps: Iterable[Gap | None]) -> Gap | None:
    """One gap for several requests, such as the tasks of a job."""
    missing = {part for gap in set(gaps) if gap for part in gap.missing}
    return Gap(tuple(sorted(missing))) if missing else None


class _Request(NamedTuple):
    places: tuple[Place, ...]
    exclude: tuple[Place, ...]
    countries: tuple[str, ...]
    continents: tuple[str, ...]
    exclude_countries: tuple[str, ...]
    exclude_continents: tuple[str, ...]
    markets: tuple[str, ...]
    accelerators: tuple[str | None, ...]
    instance_types: tuple[str, ...]


def coverage_gap(
    engine: Engine,
    *,
    clouds: Iterable[str] = (),
    regions: Iterable[str] = (),
    zones: Iterable[str] = (),
    infra: Iterable[Place] = (),
    countries: Iterable[str] = (),
    continents: Iterable[str] = (),
    markets: Iterable[str] = ("on_demand",),
    exclude: Iterable[Place] = (),
    exclude_clouds: Iterable[str] = (),
    exclude_countries: Iterable[str] = (),
    exclude_continents: Iterable[str] = (),
    accelerators: Iterable[str | None] = (),
    instance_types: Iterable[str] = (),
) -> Gap | None:
    """Return what a request cannot see for want of prices, or None. An empty list means any.

    Args:
        infra: the places allowed, in place of each pairing of `clouds`, `regions` and `zones`.
        accelerators: canonical names, with None for a request that names no device. A cloud that
            sells none of them, or none of `instance_types`, has no gap.
    """
    request = _Request(
        places=tuple(infra) or tuple(product(_or_any(clouds), _or_any(regions), _or_any(zones))),
        exclude=(*exclude, *((cloud, None, None) for cloud in exclude_clouds)),
        countries=tuple(countries),
        continents=tuple(continents),
        exclude_countries=tuple(exclude_countries),
        exclude_continents=tuple(exclude_continents),
        markets=tuple(markets),
        accelerators=tuple(accelerators),
        instance_types=tuple(instance_types),
    )
    answers = cast("dict[_Request, Gap | None]", engine.kept("gaps", dict, at_once=True))
    try:
        return answers[request]
    except KeyError:
        pass
    missing = tuple(sorted(_missing(engine, request)))
    if len(answers) >= _MOST_ANSWERS_KEPT:
        answers.clear()
    gap = answers[request] = Gap(missing) if missing else None
    return gap


def _or_any(names: Iterable[str]) -> tuple[str | None, ...]:
    return tuple(names) or (None,)


def _missing(engine: Engine, request: _Request) -> Iterator[Missing]:
    # A gap in commitments is told only to those who ask for them.
    markets = {market_name(market) for market in request.markets} or {"on_demand", "spot"}
    # Only built-in clouds have a starter, and the search for plug-ins' facts is slow.
    for cloud in sorted(RESERVED_NAMES & engine.snapshots.keys()):
        wanted = [place for place in request.places if _is_of_cloud(place, cloud)]
        is_named = any(region or zone for _, region, zone in wanted)
        if not wanted or (engine.snapshots[cloud].source == "import" and not is_named):
            continue
        found = [
            Missing(cloud, region.name, market)
            for region in _allowed_regions(cloud, wanted, request)
            for market in markets & _lacking(engine, cloud, region, _is_named(region, wanted))
        ]
        if found and _may_sell(cloud, request):
            yield from found


def _may_sell(cloud: str, request: _Request) -> bool:
    from catalog.facts.machines import may_sell  # slow to load, and only a gap needs it

    return may_sell(cloud, request.accelerators, request.instance_types)


def _is_of_cloud(place: Place, cloud: str) -> bool:
    return place[0] is None or cloud_name(place[0]) == cloud


def _allowed_regions(
    cloud: str, wanted: list[Place], request: _Request
) -> Iterator[places.PricedRegion]:
    # Excluding a zone leaves the rest of its region.
    barred = [place for place in request.exclude if _is_of_cloud(place, cloud) and not place[2]]
    countries, not_countries = (
        {code for name in names for code in places.country_codes(name)}
        for names in (request.countries, request.exclude_countries)
    )
    continents = set(map(places.continent_code, request.continents))
    not_continents = set(map(places.continent_code, request.exclude_continents))
    for region in places.priced_regions(cloud):
        continent = places.continent_of(region.country) if continents or not_continents else None
        if (
            any(_holds(place, region.name) for place in wanted)
            and not any(_holds(place, region.name) for place in barred)
            and (not countries or region.country in countries)
            and (not continents or continent in continents)
            and region.country not in not_countries
            and continent not in not_continents
        ):
            yield region


def _holds(place: Place, region: str) -> bool:
    """Whether the place takes in the region, or one of its zones."""
    _, pattern, zone = place
    if pattern is not None:
        return _matches(region, pattern)
    return zone is None or _matches(region, zone.rstrip()[:-1]) or _matches(f"{region}a", zone)


def _matches(name: str, pattern: str) -> bool:
    pattern = pattern.strip().lower()
    if "*" not in pattern:
        return name == pattern
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


def _is_named(region: places.PricedRegion, wanted: list[Place]) -> bool:
    return any(
        "*" not in (place[1] or place[2] or "*") and _holds(place, region.name) for place in wanted
    )


def _lacking(
    engine: Engine, cloud: str, region: places.PricedRegion, is_named: bool
) -> frozenset[str]:
    """The markets that a refresh prices in the region, and that we hold no list for."""
    if engine.snapshots[cloud].is_starter:
        return region.starter_lacks
    carries_starter = _carries_starter(engine, cloud)
    if not (carries_starter or is_named):
        return frozenset()
    held = _own_markets(engine, cloud).get(region.name, set())
    if carries_starter and not held:
        return region.starter_lacks
    return region.markets - held if is_named else frozenset()


def _file(engine: Engine, cloud: str) -> str:
    # Read directly, since `Engine.scan` takes longer to bind than these queries take to run.
    return f"read_parquet({file_list([engine.snapshots[cloud].path])}, hive_partitioning = false)"


def _carries_starter(engine: Engine, cloud: str) -> bool:
    """Whether the cloud's first refresh left regions out, and none has taken them in since."""

    def find() -> bool:
        return bool(
            engine.rows(f"SELECT 1 FROM {_file(engine, cloud)} WHERE {_IS_CARRIED} LIMIT 1")
        )

    return bool(engine.kept(f"{cloud} carries the starter", find, at_once=True))


def _own_markets(engine: Engine, cloud: str) -> dict[str, set[str]]:
    """The markets of the rows that are not the starter's, by region."""

    def find() -> dict[str, set[str]]:
        query = (
            f"SELECT DISTINCT region, market FROM {_file(engine, cloud)} WHERE NOT {_IS_CARRIED}"
        )
        held: dict[str, set[str]] = {}
        for region, market in engine.rows(query):
            held.setdefault(region, set()).add(market)
        return held

    return engine.kept(f"{cloud}'s own markets", find, at_once=True) or {}
