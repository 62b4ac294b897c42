"""Which candidates a task is solved over: those of the best standing that has any."""

import logging
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import timedelta
from functools import cached_property, partial
from itertools import chain, filterfalse
from typing import Any, NamedTuple

from catalog.errors import InputError
from catalog.facts import registry
from catalog.facts.eligibility import has_plugin_driver
from catalog.facts.providers import facts_of
from catalog.gc_pause import collector_paused
from catalog.query.engine import Engine
from catalog.query.request_syntax import AcceleratorRequest, parse_accelerator
from catalog.query.search import check_names, checked_clouds, warn_if_absent
from catalog.quotas import Quota, Shortfall
from catalog.schema import HOURS_PER_MONTH
from optimizer.candidate import Candidate
from optimizer.candidates import Candidates
from optimizer.constraints import Request
from optimizer.families import Families
from optimizer.hours import ANY_LENGTH, Lasting
from optimizer.job.jobs import Job, Task
from optimizer.job.resources import Resources, split_infra
from optimizer.judge import Judge
from optimizer.no_offers import no_offers_error
from optimizer.offer_search import OfferSearch
from optimizer.pricing import Inputs

_TERM_HOURS = {"commit_1y": 12 * HOURS_PER_MONTH, "commit_3y": 36 * HOURS_PER_MONTH}
_MOST_CANDIDATES_KEPT = 500_000  # for failover lists

_log = logging.getLogger("offerbook.optimizer.finder")

Searches = list[list[OfferSearch]]  # groups of equal alternatives, the preferred group first


class Leeway(NamedTuple):
    """Which candidates of a lower standing may compete, where the job's limits force that."""

    any_host: bool = False
    later_preferences: bool = False
    over_quota: bool = False


NO_LEEWAY = Leeway()


class Finder:
    """Finds candidates on one fixed set of snapshots. Tasks that ask for the same share them."""

    def __init__(self, inputs: Inputs, job: Job) -> None:
        self.inputs = inputs
        self._enforce_budget = job.enforce_budget
        self._families = Families(inputs, _without_devices(job))
        self._lock = threading.RLock()  # a run reads its tasks' failover lists in several threads
        self.warnings: dict[str, None] = {}  # each once, in order
        self.searches_solved: dict[OfferSearch, None] = {}  # likewise
        self._quotas_met_together: set[Quota] = set()
        self._searches_made: dict[Any, Searches] = {}
        self._found: dict[Any, Candidates] = {}
        self._every_found: dict[Any, Candidates] = {}  # only the latest, as each can be large

    def quotas_met(self) -> set[Quota]:
        """The stored quotas that have held an offer back, or given a warning."""
        judges = (search.judge for search in self.searches_solved)
        return self._quotas_met_together.union(*(judge.quotas_met for judge in judges))

    def for_solving(self, task: Task, leeway: Leeway = NO_LEEWAY) -> Candidates:
        """The candidates of the best standing that has any, less those that cannot win.

        Raises:
            NoPlanError: no offer fits the task.
        """

        def find(searches: Searches) -> Candidates:
            self._check_spelling(task, searches)
            items = _best_standing(searches, leeway)
            self.searches_solved |= dict.fromkeys(chain(*searches))
            if not items:
                raise no_offers_error(self.inputs, task.name, self._spelt_right(searches[0]))
            _log.debug("Task %r has %d candidates", task.name, len(items))
            return items

        return self._kept(task, leeway, find, self._found)

    def shortfall(self, task: Task, chosen: Candidate, nodes: int) -> Shortfall | None:
        """The stored limit that so many of the chosen machines would be over together."""
        judge = Judge(self._request(task, chosen.resources), self.inputs.circumstances)
        shortfall = judge.shortfall(chosen.offer, nodes)
        self._quotas_met_together |= judge.quotas_met
        return shortfall

    def rivals(self, task: Task) -> Candidates:
        """The cheapest candidates of each kind, of every standing."""
        return self._kept(task, "rivals", partial(_all, prune=True), self._found)

    def every(self, task: Task) -> Candidates:
        """All of the task's candidates, of every standing."""
        kept = self._every_found
        with self._lock:
            while len(kept) > 2 and sum(map(len, kept.values())) > _MOST_CANDIDATES_KEPT:
                del kept[next(iter(kept))]
            return self._kept(task, "every", partial(_all, prune=False), kept)

    def whole_device(self, task: Task, chosen: Candidate) -> Candidate | None:
        """For a slice of a device, the cheapest candidate with all of one in its place."""
        offer = chosen.offer
        if (offer.accelerator_count or 1) >= 1 or chosen.resources.instance_type:
            return None
        resources = chosen.resources.model_copy(update={"accelerators": [f"{offer.accelerator}:1"]})
        rivals = self.rivals(task.model_copy(update={"resources": resources, "hours": 1})).items
        priced = [rival for rival in rivals if rival.price is not None and not rival.obstacle]
        return min(priced, key=lambda rival: (rival.standing, rival.price), default=None)

    def _kept(
        self,
        task: Task,
        purpose: Hashable,
        find: Callable[[Searches], Candidates],
        kept: dict[Any, Candidates],
    ) -> Candidates:
        """Find once for all lengths of task, and again only if an offer ends too soon for one."""
        hours = _longest_hours(task)
        terms = tuple(hours >= term for term in _TERM_HOURS.values())
        request = (_signature(task), task.num_nodes, _timed(task), terms)
        key = (request, purpose)

        def found(lasting: Lasting) -> Candidates:
            with self._lock:
                if (key, lasting) not in kept:
                    with collector_paused():
                        kept[key, lasting] = find(self._searches_for(task, request, lasting))
                return kept[key, lasting]

        circumstances, usual = self.inputs.circumstances, found(ANY_LENGTH)
        first_end = None if circumstances.is_first_rules else usual.first_end
        is_too_soon = first_end and first_end < circumstances.moment + timedelta(hours=hours)
        if is_too_soon or hours > usual.least_longest_hours:
            return found(Lasting.of(task.hours))
        return usual

    def _searches_for(self, task: Task, request: Hashable, lasting: Lasting) -> Searches:
        if (request, lasting) not in self._searches_made:
            peers = None if lasting == ANY_LENGTH else self._searches_for(task, request, ANY_LENGTH)
            self._searches_made[request, lasting] = self._open_searches(task, lasting, peers)
        return self._searches_made[request, lasting]

    def _open_searches(self, task: Task, lasting: Lasting, peers: Searches | None) -> Searches:
        """The searches that leave out the closed clouds, unless nothing else fits the task."""
        made = self._searches(task, lasting, peers, self.closed_clouds)
        if self.closed_clouds and not any(_in_order_of_standing(made, NO_LEEWAY)):
            with_closed = self._searches(task, lasting, peers, ())
            if any(_in_order_of_standing(with_closed, NO_LEEWAY)):
                return with_closed
        return made

    def _searches(
        self, task: Task, lasting: Lasting, peers: Searches | None, closed: Sequence[str]
    ) -> Searches:
        families = self._families
        made = [
            [
                OfferSearch(families, self._request(task, wanted, closed), preference, lasting)
                for wanted in group
            ]
            for preference, group in enumerate(task.preferences(self._enforce_budget))
        ]
        # All go by the same peers, so that a candidate has one standing for any purpose.
        for group, its_peers in zip(made, peers or made, strict=True):
            # A cycle would keep the tables of offers alive after their plan is gone.
            proxies = [weakref.proxy(peer) for peer in its_peers]
            for search in group:
                search.peers = proxies
        return made

    @cached_property
    def closed_clouds(self) -> list[str]:
        """Those held that need a contract, and have no settings or prices of the user's own."""
        circumstances, prices = self.inputs.circumstances, self.inputs.prices
        if not circumstances.shuns_closed_clouds:
            return []
        return [
            cloud
            for cloud in sorted(self.inputs.engine.snapshots)
            if facts_of(cloud).needs_contract
            and not (circumstances.limits_on(cloud).has_contract or cloud in prices.clouds)
        ]

    def _request(self, task: Task, resources: Resources, closed: Sequence[str] = ()) -> Request:
        is_first_rules = self.inputs.circumstances.is_first_rules
        markets = resources.market or ["on_demand"]
        left_out = [] if is_first_rules else short_commitments(task, resources)
        kept = tuple(market for market in markets if market not in left_out)
        wants_fabric = resources.network_tier == "best" and not is_first_rules
        untold = self._fabrics_untold if wants_fabric else ()
        nodes = task.num_nodes or 1
        named = {split_infra(text)[0] for text in resources.infra or ()}
        closed = tuple(cloud for cloud in closed if cloud not in named)
        return Request(
            resources,
            nodes,
            _timed(task),
            kept,
            is_first_rules,
            self._clouds_with_facts,
            untold,
            closed,
            self._not_a_plugins_own,
            self._counts_devices,
        )

    @cached_property
    def _counts_devices(self) -> bool:
        """Unless some offer does, all node counts make the same conditions, which are indexed."""
        engine = self.inputs.engine

        def is_any_counted() -> bool:
            is_counted = "coalesce(devices_free, devices_total) NOTNULL"
            return bool(engine.rows(f"SELECT 1 FROM {engine.scan()} WHERE {is_counted} LIMIT 1"))

        return engine.kept("counts devices", is_any_counted) is not False

    @cached_property
    def _clouds_with_facts(self) -> tuple[str, ...]:
        clouds = sorted(self.inputs.engine.snapshots)
        if self.inputs.circumstances.is_first_rules:
            return tuple(filterfalse(registry.is_later_addition, clouds))
        return tuple(clouds)

    @cached_property
    def _not_a_plugins_own(self) -> tuple[str, ...]:
        """The starter's clouds whose name a plug-in has taken. It never listed those offers."""
        engine = self.inputs.engine

        def of_starter() -> list[str]:
            return [cloud for cloud, held in engine.snapshots.items() if held.is_starter]

        clouds = engine.kept("the starter's clouds", of_starter, at_once=True) or []
        return tuple(filter(registry.is_plugin, clouds))

    @cached_property
    def _fabrics_untold(self) -> tuple[str, ...]:
        """The plug-ins' clouds with no fabric in any row, as from before there was such a column.

        Their drivers may set one up all the same, so their machines serve as a last resort.
        """
        engine = self.inputs.engine
        return tuple(
            cloud
            for cloud in filter(has_plugin_driver, engine.snapshots)
            if not engine.rows(
                f"SELECT 1 FROM ({engine.scan([cloud])}) WHERE fabric NOTNULL LIMIT 1"
            )
        )

    def _check_spelling(self, task: Task, searches: Searches) -> None:
        engine = self.inputs.engine
        requests = [search.request for group in searches for search in group]
        self._check_accelerators([request.accelerator for request in requests])
        check_names(engine, list(map(parse_accelerator, _timed(task))))
        for request in requests:
            places = map(split_infra, request.resources.infra or ())
            checked_clouds(engine, [cloud for cloud, _, _ in places if cloud])
            for text in request.resources.exclude or ():
                check_exclusion(engine, text)

    def _check_accelerators(self, choices: list[AcceleratorRequest | None]) -> None:
        """An unknown name is an error only if no other choice is left."""
        errors = list(filter(None, map(self._misspelling, choices)))
        if errors and len(errors) == len(choices):
            raise errors[0]
        for error in errors:
            self.warnings[f"{error} The plan goes on with the other choices."] = None

    def _misspelling(self, accelerator: AcceleratorRequest | None) -> InputError | None:
        try:
            check_names(self.inputs.engine, [accelerator] if accelerator else [])
        except InputError as error:
            return error
        return None

    def _spelt_right(self, group: list[OfferSearch]) -> list[OfferSearch]:
        known = [search for search in group if not self._misspelling(search.request.accelerator)]
        return known or group


def _without_devices(job: Job) -> Iterator[Resources]:
    """The alternatives of the job's tasks that use no device, each at least once."""
    tasks = (task for task in job.tasks if not (task.resources.asks_for_devices or _timed(task)))
    for task in {_signature(task): task for task in tasks}.values():
        for wanted in chain(*task.preferences(job.enforce_budget)):
            if not wanted.asks_for_devices:
                yield wanted


def _best_standing(searches: Searches, leeway: Leeway) -> Candidates | None:
    last_resorts = None
    for items in filter(None, _in_order_of_standing(searches, leeway)):
        is_usable = ~items.is_last_resort
        if leeway.over_quota:
            is_usable |= items.is_over_quota & ~items.has_obstacle
        if is_usable.any():
            return items.where(is_usable)
        last_resorts = last_resorts or items
    return last_resorts


def _in_order_of_standing(searches: Searches, leeway: Leeway) -> Iterator[Candidates]:
    for group in [list(chain(*searches))] if leeway.later_preferences else searches:
        if leeway.any_host:
            yield _all([group], prune=True)
            continue
        for workable in (True, False):
            parts = [search.candidates(workable=workable, prune=True) for search in group]
            yield Candidates.joined(parts)


def _all(searches: Searches, prune: bool) -> Candidates:
    return Candidates.joined(
        [
            search.candidates(workable=workable, prune=prune)
            for group in searches
            for workable in (True, False)
            for search in group
        ]
    )


def check_exclusion(engine: Engine, text: str) -> None:
    """Warn if an excluded place has no offers, as a typo would leave the real one in."""
    for kind, name in zip(("cloud", "region", "zone"), split_infra(text), strict=True):
        if name and kind == "zone":
            warn_if_absent(engine, kind, name, "it is left to the launch to keep out of it")
        elif name:
            warn_if_absent(engine, kind, name)


def short_commitments(task: Task, resources: Resources) -> list[str]:
    """The commitments that outlast the task. Each is billed for its whole term, so its rate is no
    price for the task, unless nothing but commitments is asked for."""
    markets = resources.market or []
    if set(markets) <= _TERM_HOURS.keys():
        return []
    return [market for market in markets if _longest_hours(task) < _TERM_HOURS.get(market, 0)]


def _longest_hours(task: Task) -> float:
    return max(task.hours.values()) if isinstance(task.hours, dict) else task.hours


def _timed(task: Task) -> tuple[str, ...]:
    """The accelerators that the task's `hours` are given for, if they go by accelerator."""
    return tuple(sorted(task.hours)) if isinstance(task.hours, dict) else ()


def _signature(task: Task) -> Hashable:
    """A value that is equal for tasks that ask for the same of a node."""
    groups = task.preferences() if task.may_need_a_machine else ()
    reasons = (resources.needs_machine_to for group in groups for resources in group)
    return task.resources.signature(), task.max_hours, *reasons
