"""One request's offers, found and pruned, as candidates at the user's prices."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from catalog.query.sql_text import one_of
from catalog.schema import Offer
from optimizer.candidates import Candidates
from optimizer.constraints import Request
from optimizer.families import Families
from optimizer.hosts import WorkableHost, prefers_workable
from optimizer.hours import Lasting
from optimizer.job.resources import split_infra
from optimizer.offer_index import offers_where
from optimizer.offer_table import Rows
from optimizer.priced_table import Hosts, PricedTable
from optimizer.shortlist import shortlist
from optimizer.zones import pinned_to_zones


class OfferSearch:
    """A request for devices has few offers, and fetches them. Any other reads its family's tables,
    unless it names a zone, which is applied only to offers that are fetched."""

    def __init__(
        self, families: Families, request: Request, preference: int, lasting: Lasting
    ) -> None:
        self.request = request
        self.pricer = families.pricer(request, preference, lasting)
        self.judge = self.pricer.judge
        self.peers: Sequence[OfferSearch] = ()  # the task's alternatives of equal preference
        self._kept: dict[tuple[Hosts, bool, bool], Candidates] = {}
        self._families = families
        self._infra = [split_infra(text) for text in request.resources.infra or ()]
        self._names_a_zone = any(zone for _, _, zone in self._infra)
        is_current = not families.inputs.circumstances.is_first_rules
        self._prefers_workable = is_current and prefers_workable(request.resources)

    @property
    def clouds_ruled_out(self) -> list[str]:
        return self.pricer.clouds_ruled_out

    @property
    def _reads_tables(self) -> bool:
        return not (self.request.needs_accelerator or self._names_a_zone)

    def candidates(self, *, workable: bool, prune: bool) -> Candidates:
        """Those on a workable host, or those on any other. With no preference, all are workable."""
        if self._prefers_workable and not self._shuns_idle_devices:
            return self._found(Hosts(workable), workable, prune)
        if workable == self._prefers_workable:
            return Candidates.of(self._families.exemplars)
        return self._found(Hosts(), workable, prune)

    @cached_property
    def _shuns_idle_devices(self) -> bool:
        """Whether machines with no accelerator can serve the task, and none of them is workable.

        A task that uses no device must then not prefer eight GPUs to a shared core.
        """
        if self.request.needs_accelerator:
            return False
        peers = [peer for peer in self.peers if not peer.request.needs_accelerator]
        if any(peer._has_plain_machine(Hosts(workable=True)) for peer in peers):
            return False
        return any(peer._has_plain_machine(Hosts()) for peer in peers)

    def _has_plain_machine(self, hosts: Hosts) -> bool:
        # The first search is one that solving makes anyway, and it nearly always answers.
        for among in (hosts, hosts._replace(without_devices=True)):
            found = self._found(among, bool(hosts.workable), prune=True)
            if not (found.has_accelerator | found.is_last_resort).all():
                return True
        return False

    def _found(self, hosts: Hosts, workable: bool, prune: bool) -> Candidates:
        if self._reads_tables and not prune:  # these are quick to find again, and large to keep
            return self._find(hosts, workable, prune)
        key = (hosts, workable, prune)
        if key not in self._kept:
            self._kept[key] = self._find(hosts, workable, prune)
        return self._kept[key]

    def _find(self, hosts: Hosts, workable: bool, prune: bool) -> Candidates:
        wanted = self.request.resources
        if self._reads_tables:
            found = self._rows(hosts, workable, prune)
            return Candidates.joined(
                [table.candidates(rows, wanted, workable) for table, rows in found]
            )
        items = self.pricer.priced(self._offers(hosts, workable, prune), wanted, workable)
        return Candidates.of(self._families.exemplars, items)

    def cheapest_unjudged(self) -> list[Offer]:
        """The cheapest offers of each kind that meet the request's own fields, refused or not."""
        hosts = Hosts(even_ruled_out=True)
        if not self._reads_tables:
            return self._offers(hosts, workable=False, prune=True)
        found = self._rows(hosts, workable=False, prune=True)
        return [priced.table.offer(row) for priced, rows in found for row in rows.tolist()]

    def _rows(
        self, hosts: Hosts, workable: bool, prune: bool
    ) -> Iterator[tuple[PricedTable, Rows]]:
        wanted = self.request.resources
        family = self._families.family(self.pricer, wanted)
        for priced, request in family.tables(wanted, workable and self._prefers_workable):
            machines = priced.machines_for(wanted, request, hosts)
            rows = priced.shortlist(machines, workable) if prune else priced.rows_of(machines)
            yield priced, rows

    def _offers(self, hosts: Hosts, workable: bool, prune: bool) -> list[Offer]:
        """The list price says nothing on a cloud where the user has prices of their own, so that
        is never pruned."""
        pricer, tier = self.pricer, self.request.resources.disk_tier
        conditions = [*pricer.conditions(self.request), *self._host_conditions(hosts)]
        engine, indexed = pricer.inputs.engine, self.request.needs_accelerator
        found = []
        for source in self._sources(workable):
            offers = offers_where(engine, source, conditions, indexed)
            if self._names_a_zone:
                offers = pinned_to_zones(offers, self._infra)
            elif prune:
                offers = shortlist(offers, pricer.repriced, tier, pricer.is_held_back)
            found += offers
        return found

    def _host_conditions(self, hosts: Hosts) -> Iterator[str]:
        if self.clouds_ruled_out and not hosts.even_ruled_out:
            yield f"NOT {one_of('cloud', self.clouds_ruled_out)}"
        if hosts.workable is not None:
            condition = WorkableHost(self.request.resources, self.request.needs_accelerator).sql()
            yield condition if hosts.workable else f"NOT ({condition})"
        if hosts.without_devices:
            yield "accelerator IS NULL"

    def _sources(self, workable: bool) -> list[str]:
        """The stored offers, and any that exist only at the size asked for."""
        wanted, stored = self.request.resources, self.pricer.stored_offers()
        if not self.pricer.makes_sizes_for(wanted):
            return [stored]
        # Imported here because it is slow, and most tasks state no size.
        from catalog.sizing import made_to_size

        sized = made_to_size(
            self.pricer.inputs.engine,
            cpus=wanted.cpus,
            memory=wanted.memory,
            instance_type=wanted.instance_type,
            accelerated=self.request.needs_accelerator,
            workable=workable and self._prefers_workable,
        )
        return [stored, f"({sized})"] if sized else [stored]
