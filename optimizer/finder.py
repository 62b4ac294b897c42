"""Which candidates a task is solved over: those of the best standing that has any."""

import logging
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from datetime import timedelta
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from catalog.errors import InputError
from catalog.gc_pause import collector_paused
from catalog.query.engine import Engine
from catalog.query.request_syntax import AcceleratorRequest, parse_accelerator
from catalog.query.search import check_names, checked_clouds, warn_if_absent
from catalog.quotas import Quota, Shortfall
from optimizer.candidate import Candidate
from optimizer.candidates import Candidates
from optimizer.families import Families
from optimizer.hours import ANY_LENGTH, Lasting
from optimizer.job.jobs import Job, Task
from optimizer.job.resources import Resources, split_infra
from optimizer.judge import Judge
from optimizer.offer_search import OfferSearch
from optimizer.pricing import Inputs
from optimizer.task_requests import TERM_HOURS, Requests, longest_hours, timed_accelerators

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
        self.requests = Requests(inputs)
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
                from optimizer.no_offers import no_offers_error  # most plans can do without

                raise no_offers_error(self.requests, task.name, self._spelt_right(searches[0]))
            _log.debug("Task %r has %d candidates", task.name, len(items))
            return items

        return self._kept(task, leeway, find, self._found)

    def shortfall(self, task: Task, chosen: Candidate, nodes: int) -> Shortfall | None:
        """The stored limit that so many of the chosen machines would be over together."""
        judge = Judge(self.requests.of(task, chosen.resources), self.inputs.circumstances)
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
        hours = longest_hours(task)
        terms = tuple(hours >= term for term in TERM_HOURS.values())
        request = (_signature(task), task.num_nodes, timed_accelerators(task), terms)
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
        made = self._searches(task, lasting, peers, shuns_closed=True)
        leaves_some_out = any(search.request.closed for search in chain(*made))
        if leaves_some_out and not any(_in_order_of_standing(made, NO_LEEWAY)):
            with_closed = self._searches(task, lasting, peers, shuns_closed=False)
            if any(_in_order_of_standing(with_closed, NO_LEEWAY)):
                return with_closed
        return made

    def _searches(
        self, task: Task, lasting: Lasting, peers: Searches | None, shuns_closed: bool
    ) -> Searches:
        families = self._families
        made = [
            [
                OfferSearch(
                    families, self.requests.of(task, wanted, shuns_closed), preference, lasting
                )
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

    def _check_spelling(self, task: Task, searches: Searches) -> None:
        engine = self.inputs.engine
        requests = [search.request for group in searches for search in group]
        self._check_accelerators([request.accelerator for request in requests])
        check_names(engine, list(map(parse_accelerator, timed_accelerators(task))))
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
    tasks = (
        task
        for task in job.tasks
        if not (task.resources.asks_for_devices or timed_accelerators(task))
    )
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


def _signature(task: Task) -> Hashable:
    """A value that is equal for tasks that ask for the same of a node."""
    groups = task.preferences() if task.may_need_a_machine else ()
    reasons = (resources.needs_machine_to for group in groups for resources in group)
    return task.resources.signature(), task.max_hours, *reasons
