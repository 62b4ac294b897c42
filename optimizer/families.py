"""Requests that differ only in `cpus` and `memory`, and so share the work of finding offers."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from catalog.query.request_syntax import WantedSize
from catalog.query.sql_text import all_of, any_of
from optimizer.constraints import Request
from optimizer.exemplars import Exemplars
from optimizer.hours import Lasting
from optimizer.job.resources import Resources
from optimizer.offer_table import FOR_ANY_REQUEST, OfferTable
from optimizer.priced_table import Outcomes, PricedTable
from optimizer.pricing import Inputs, Pricer
from optimizer.shortlist import TableShortlist, billed_apart_sql

_MOST_SIZES_IN_SQL = 8  # more would rule out few rows between them
_SIZES_MADE_AT_ONCE = 50  # each is some hundreds of rows, which are wide while they are priced

# By their SQL. Families that differ only in what no query asks about, such as `ports`, share them.
Tables = dict[Hashable, TableShortlist]


class Family:
    """The offers for all of some sizes of one request that uses no device."""

    def __init__(
        self, pricer: Pricer, sizes: Iterable[WantedSize], exemplars: Exemplars, tables: Tables
    ) -> None:
        self.pricer = pricer
        self._tables = tables
        self._sizes = list(sizes)
        self._outcomes = Outcomes(pricer, exemplars)
        self._made: dict[tuple[int, bool], PricedTable | None] = {}

    def tables(self, wanted: Resources, workable: bool) -> Iterator[tuple[PricedTable, int]]:
        """The stored offers, and any that exist only at the size asked for.

        Each table comes with the number by which it knows the request.
        """
        yield self._stored, FOR_ANY_REQUEST
        if self.pricer.makes_sizes_for(wanted):
            batch, request = divmod(self._sizes.index(size_of(wanted)), _SIZES_MADE_AT_ONCE)
            if (batch, workable) not in self._made:
                self._made[batch, workable] = self._made_to_sizes(batch, workable)
            if made := self._made[batch, workable]:
                yield made, request

    @cached_property
    def _stored(self) -> PricedTable:
        sizes = self._sizes
        is_wanted = any_of(map(_size_sql, sizes)) if len(sizes) <= _MOST_SIZES_IN_SQL else "true"
        source = self.pricer.stored_offers()
        return self._table(f"SELECT *, NULL::INTEGER AS request FROM {source} WHERE {is_wanted}")

    def _made_to_sizes(self, batch: int, workable: bool) -> PricedTable | None:
        # Imported here because it is slow, and most tasks state no size.
        from catalog.sizing import made_to_sizes

        first = batch * _SIZES_MADE_AT_ONCE
        sizes = self._sizes[first : first + _SIZES_MADE_AT_ONCE]
        instance_type = self.pricer.request.resources.instance_type
        query = made_to_sizes(self.pricer.inputs.engine, sizes, instance_type, workable)
        return self._table(query) if query else None

    def _table(self, source: str) -> PricedTable:
        # The price cap is left to `PricedTable`, or each cap would need a table of its own.
        request = self.pricer.request
        uncapped = request.resources.model_copy(update={"max_hourly_cost": None})
        request = request._replace(resources=uncapped)
        query = f"SELECT * FROM ({source}) WHERE {all_of(self.pricer.conditions(request))}"
        billed_apart = billed_apart_sql(request.clouds, request.resources.disk_tier)
        key = (query, *billed_apart)
        if key not in self._tables:
            table = OfferTable(self.pricer.inputs.engine, query, billed_apart)
            self._tables[key] = TableShortlist(table, self.pricer.repriced)
        return PricedTable(self._tables[key], self._outcomes)


class Families:
    """Those of one job."""

    def __init__(self, inputs: Inputs, expected: Iterable[Resources]) -> None:
        """`expected` are the job's alternatives that use no device, and is read when needed."""
        self.inputs, self._expected = inputs, expected
        self.exemplars = Exemplars()
        self._pricers: dict[Hashable, Pricer] = {}
        self._families: dict[Hashable, Family] = {}
        self._tables: Tables = {}

    def pricer(self, request: Request, preference: int, lasting: Lasting) -> Pricer:
        resources = _without_size(request.resources)
        request = request._replace(resources=resources)
        key = (resources.signature(), *request[1:], preference, lasting)
        if key not in self._pricers:
            self._pricers[key] = Pricer(self.inputs, request, preference, lasting)
        return self._pricers[key]

    def family(self, pricer: Pricer, wanted: Resources) -> Family:
        size, sizes = size_of(wanted), self._sizes[pricer.request.resources.signature()]
        key = pricer, None if size in sizes else size
        if key not in self._families:
            members = sizes if size in sizes else [size]
            self._families[key] = Family(pricer, members, self.exemplars, self._tables)
        return self._families[key]

    @cached_property
    def _sizes(self) -> dict[str, dict[WantedSize, None]]:
        """The sizes that the job asks for, by the rest of the request."""
        sizes: dict[str, dict[WantedSize, None]] = defaultdict(dict)
        for wanted in self._expected:
            sizes[_without_size(wanted).signature()][size_of(wanted)] = None
        return sizes


def size_of(wanted: Resources) -> WantedSize:
    return WantedSize(wanted.cpus, wanted.memory)


def _without_size(wanted: Resources) -> Resources:
    if wanted.cpus is None and wanted.memory is None:
        return wanted
    return wanted.model_copy(update={"cpus": None, "memory": None})


def _size_sql(size: WantedSize) -> str:
    amounts = zip(("vcpus", "memory_gib"), size.amounts(), strict=True)
    return all_of(amount.sql(column) for column, amount in amounts if amount)
