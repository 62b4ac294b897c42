"""What else a task could run on, with every other task left where the plan puts it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from catalog.schema import Offer
from optimizer.candidate import Candidate, Supply
from optimizer.candidates import Candidates
from optimizer.costs.items import Sender
from optimizer.costs.model import Costing
from optimizer.costs.network import Network
from optimizer.costs.places import Place
from optimizer.costs.transfer import Tariff
from optimizer.failover_list import FailoverList
from optimizer.finder import Finder
from optimizer.offer_table import Mask
from optimizer.plans import Cost, Placement, RunnerUp
from optimizer.solvers.problem import Edge, Floats, Options, Solution, slack
from optimizer.swaps import DECIMALS, SAME_COST, Swap, Swaps

RUNNERS_UP = 3
_SMALLEST_SHOWN = 5e-5  # less would be shown as $0.0000


class Alternatives:
    """Works out failover lists and runners-up when asked. A task is known by its position."""

    def __init__(self, costing: Costing, solution: Solution, finder: Finder) -> None:
        self.costing, self.solution = costing, solution
        self.chosen: list[Candidate] = []
        self.hours: list[float] = []
        place_numbers = []
        for task, pick in enumerate(solution.ids):
            options = costing.problem.options[task]
            self.chosen.append(costing.candidates[task].items[pick])
            self.hours.append(float(options.hours[pick]))
            place_numbers.append(int(options.place[pick]))
        self.places = [candidate.billing.place for candidate in self.chosen]
        self.starts = costing.problem.starts(self.hours, place_numbers)
        self.tails = costing.problem.tails(self.hours, place_numbers)
        self._networks: dict[frozenset[Place], Network] = {}
        self._finder: Finder | None = finder
        self._found: dict[int, Candidates] = {}
        self._rivals_found: dict[int, Candidates] = {}
        self._whole_devices: dict[int, Candidate | None] = {}
        self._last_rivals: tuple[int, Swaps] | None = None
        clouds = {candidate.offer.cloud for candidate in self.chosen}
        self.closed_clouds = list(filter(finder.requests.is_closed, clouds))
        self.is_first_rules = finder.inputs.circumstances.is_first_rules

    def __getstate__(self) -> dict[str, Any]:
        """Query now what failover will need, as a database connection cannot be pickled.

        Tasks that ask for the same share their candidates, so this is far smaller than the lists.
        """
        tasks = range(len(self.chosen))
        return vars(self) | {
            "_finder": None,
            "_found": {task: self._every_candidate(task) for task in tasks},
            "_rivals_found": {task: self._rival_candidates(task) for task in tasks},
            "_whole_devices": {task: self.whole_device(task) for task in tasks},
            "_networks": {},
            "_last_rivals": None,
        }

    def _every_candidate(self, task: int) -> Candidates:
        if self._finder is None:  # this came out of a pickle
            return self._found[task]
        return self._finder.every(self.costing.tasks[task])

    def _rival_candidates(self, task: int) -> Candidates:
        if self._finder is None:
            return self._rivals_found[task]
        return self._finder.rivals(self.costing.tasks[task])

    def whole_device(self, task: int) -> Candidate | None:
        """If the task is planned on a slice of a device, the cheapest way to have all of one."""
        if self._finder is None:
            return self._whole_devices[task]
        return self._finder.whole_device(self.costing.tasks[task], self.chosen[task])

    def _rivals(self, task: int) -> Swaps:
        """The swaps that could be the best of their kind. One task's are asked for in a row."""
        last = self._last_rivals
        if last is None or last[0] != task:
            last = self._last_rivals = task, self._swaps(task, self._rival_candidates(task))
        return last[1]

    def best_launchable(self, task: int) -> Placement | None:
        """The first entry of the task's failover list that can be launched."""
        swaps = self._rivals(task)
        best = swaps.best(swaps.is_allowed & ~swaps.candidates.has_obstacle, 1)
        return self.placement(task, swaps[best[0]]) if len(best) else None

    def cheaper_where(
        self,
        task: int,
        among: Callable[[Candidates], Mask],
        is_wanted: Callable[[Candidate], bool] = bool,
    ) -> tuple[Placement, Candidate] | None:
        """The cheapest swap that passes both tests, if it saves money within the job's limits."""
        swaps = self._rivals(task)
        for position in swaps.saving_most(among(swaps.candidates)):
            swap = swaps[position]
            if is_wanted(swap.candidate):
                return self.placement(task, swap), swap.candidate
        return None

    def has_lost_a_cheaper_machine(self, task: int) -> bool:
        """Whether one that stands as well as the task's own has gone to another task."""
        swaps = self._rivals(task)
        stands_as_well = swaps.candidates.standing <= self.chosen[task].standing.rank
        return bool((swaps.is_taken & (swaps.extra_cost < -SAME_COST) & stands_as_well).any())

    @cached_property
    def _edges_of(self) -> list[list[Edge]]:
        edges: list[list[Edge]] = [[] for _ in self.chosen]
        for edge in self.costing.problem.edges:
            edges[edge.source].append(edge)
            edges[edge.target].append(edge)
        return edges

    @cached_property
    def billed_hours(self) -> list[float]:
        costing = self.costing
        picks = self.solution.ids
        return list(map(costing.billed_hours_on, costing.tasks, costing.candidates, picks))

    @cached_property
    def _senders(self) -> list[Sender]:
        return list(map(self.costing.sender, self.costing.tasks, self.chosen, self.billed_hours))

    def planned(self, task: int) -> Placement:
        costing, hours = self.costing, self.billed_hours[task]
        return costing.placement(costing.tasks[task], self.chosen[task], hours, self._senders)

    def tariffs_paid(self, task: int) -> Iterator[tuple[Sender, Tariff]]:
        """The sender and the tariff of each transfer that the planned task pays for."""
        costing, hours = self.costing, self.billed_hours[task]
        for sender, target, _ in costing.transfers(
            costing.tasks[task], self.chosen[task], hours, self._senders
        ):
            yield sender, costing.tariffs.between(sender.place, target)

    def failover(self, task: int) -> Sequence[Placement]:
        return FailoverList(partial(self._every_swap, task), partial(self.placement, task))

    def _every_swap(self, task: int) -> Swaps:
        return self._swaps(task, self._every_candidate(task))

    def runners_up(self, task: int) -> list[RunnerUp]:
        """The next best other machines, one for each type, and those that a limit ruled out."""
        swaps = self._rivals(task)
        winner = self.planned(task)
        runners_up = []
        for position in self._worth_showing(task, swaps):
            swap = swaps[position]
            loser = self.placement(task, swap)
            reason = self._limit_met(winner, loser, float(swaps.total_hours[position]))
            reason = reason or self._standing_lost(task, swap.candidate, loser)
            reason = reason or _costs_more(winner, loser)
            runners_up.append(RunnerUp(loser, reason))
        return runners_up

    def _worth_showing(self, task: int, swaps: Swaps) -> list[int]:
        """Each other machine counts once, and the winning machine once more in another place."""
        winning_machine = _machine(self.chosen[task].offer)
        seen = {winning_machine}
        seen_elsewhere = False
        found = []
        for position in self._in_order_of_interest(task, swaps):
            candidate = swaps.candidates.items[position]
            machine = _machine(candidate.offer)
            if machine not in seen:
                seen.add(machine)
                found.append(position)
            elif machine == winning_machine and not seen_elsewhere:
                seen_elsewhere = candidate.billing.place != self.places[task]
                if seen_elsewhere:
                    found.append(position)
            if len(found) == RUNNERS_UP:
                break
        return found

    def _in_order_of_interest(self, task: int, swaps: Swaps) -> Iterator[int]:
        """First what would have won but for a limit or a preference, then the next best.

        Hosts that are not workable, and last resorts, are left to the notes unless one has won.
        """
        candidates, won = swaps.candidates, self.chosen[task].standing
        comparable = (candidates.is_last_resort <= won.is_last_resort) & (
            candidates.is_unworkable <= won.is_unworkable
        )
        less_preferred = swaps.saving_most(comparable & (candidates.preference > won.preference))
        over_budget = swaps.over_budget(comparable)
        is_faster = swaps.billed_hours[over_budget] < self.hours[task] - SAME_COST
        faster = over_budget[is_faster & (self.costing.job.minimize == "time")]
        for decided in (swaps.too_slow(comparable), less_preferred, faster):
            yield from decided[:1].tolist()
        yield from swaps.best(comparable & swaps.is_allowed).tolist()
        yield from over_budget[:1].tolist()

    def placement(self, task: int, swap: Swap) -> Placement:
        candidate, hours, extra_cost = swap
        costing = self.costing
        return costing.placement(costing.tasks[task], candidate, hours, self._senders, extra_cost)

    def _swaps(self, task: int, candidates: Candidates) -> Swaps:
        """Try every candidate in place of the planned one."""
        costing, job = self.costing, self.costing.job
        network = self._network_of(candidates)
        options = costing.options(costing.tasks[task], candidates, network)
        planned = candidates.position_of(self.chosen[task])

        cost = self._cost_with_transfers(task, candidates, options, network)
        extra_cost = cost - cost[planned]
        total_hours = self._longest_path(task, options, network)
        job_hours = None
        if job.minimize == "time":
            job_hours = np.maximum(total_hours, self.solution.hours).round(DECIMALS)
        is_taken = self._is_taken(task, candidates)
        return Swaps(
            candidates=candidates,
            planned=planned,
            billed_hours=costing.billed_hours(costing.tasks[task], candidates),
            extra_cost=extra_cost,
            total_hours=total_hours,
            job_hours=job_hours,
            in_time=total_hours <= slack(job.deadline_hours or np.inf),
            in_budget=self.solution.cost + extra_cost <= slack(job.budget or np.inf),
            is_taken=is_taken,
            is_free=self._takes_no_more_prepaid(task, candidates) & ~is_taken,
        )

    def _network_of(self, candidates: Candidates) -> Network:
        places = frozenset(candidates.places.distinct)
        if places not in self._networks:
            self._networks[places] = Network(places, self.costing.tariffs, links_tasks=False)
        return self._networks[places]

    def _cost_with_transfers(
        self, task: int, candidates: Candidates, options: Options, network: Network
    ) -> Floats:
        """Each option's cost, plus its transfers from and to the neighbouring tasks."""
        costing, cost = self.costing, options.cost
        own_forfeits = costing.forfeits(costing.tasks[task], candidates)
        for edge in self._edges_of[task]:
            if edge.cost is None:  # no data moves to a task that only waits its turn
                continue
            gb = costing.tasks[edge.source].output_gb
            inbound = edge.target == task
            neighbour = self.places[edge.source if inbound else edge.target]
            sharers = costing.sharers(costing.flows[edge.source])
            by_place = network.with_outside(neighbour, gb, sharers, inbound=inbound)
            cost = cost + by_place[options.place]
            forfeit = own_forfeits
            if inbound:
                of_sender = costing.problem.forfeits.get(edge.source)
                forfeit = None if of_sender is None else of_sender[self.solution.ids[edge.source]]
            if forfeit is not None and neighbour in network.index:
                cost = cost + forfeit * (options.place == network.index[neighbour])
        return cost

    def _longest_path(self, task: int, options: Options, network: Network) -> Floats:
        """For each option, the hours of the longest path through the task."""
        before = np.zeros(len(options.hours))
        after = np.zeros(len(options.hours))
        for edge in self._edges_of[task]:
            inbound = edge.target == task
            neighbour = edge.source if inbound else edge.target
            is_apart = options.place != network.index.get(self.places[neighbour], -1)
            moving = is_apart * edge.hours
            if inbound:
                before = np.maximum(before, self.starts[neighbour] + self.hours[neighbour] + moving)
            else:
                after = np.maximum(after, moving + self.hours[neighbour] + self.tails[neighbour])
        return before + options.hours + after

    def _takes_no_more_prepaid(self, task: int, candidates: Candidates) -> Mask:
        """Other tasks may be using the rest of a contested pool, so a swap must not draw on it."""
        chosen, contested = self.chosen[task], list(self.costing.problem.pool_sizes)
        if not contested:
            return np.ones(len(candidates), np.bool_)
        pool, prepaid = candidates.pool, candidates.prepaid_nodes
        in_own_share = (pool == chosen.pool) & (prepaid <= chosen.prepaid_nodes)
        allowed: Mask = ~np.isin(pool, contested) | in_own_share
        return allowed

    def _is_taken(self, task: int, candidates: Candidates) -> Mask:
        """A swap must not take a listing or devices from a task that may run at the same time."""
        is_taken = np.zeros(len(candidates), np.bool_)
        if not self._holders:
            return is_taken
        overlaps = self.costing.problem.may_overlap
        own = self.chosen[task].draw
        for position, (supply, amount) in candidates.draws.items():
            holders = self._holders.get(supply, ())
            taken = sum(held for other, held in holders if overlaps(task, other))
            in_own_share = own is not None and own[0] == supply and amount <= own[1]
            is_taken[position] = not in_own_share and taken + amount > slack(supply.size)
        return is_taken

    @cached_property
    def _holders(self) -> dict[Supply, list[tuple[int, float]]]:
        """For each supply, the tasks that the plan puts on it and how much each takes."""
        holders: dict[Supply, list[tuple[int, float]]] = {}
        for task, chosen in enumerate(self.chosen if self.costing.shares_supplies else ()):
            if draw := chosen.draw:
                supply, amount = draw
                holders.setdefault(supply, []).append((task, amount))
        return holders

    def _standing_lost(self, task: int, loser: Candidate, placement: Placement) -> str | None:
        if loser.standing.preference <= self.chosen[task].standing.preference:
            return None
        extra = placement.extra_cost
        difference = f"{usd(-extra)} cheaper, but" if extra < 0 else f"{usd(extra)} more, and"
        return f"{difference} it is preference {loser.standing.preference + 1} in your order"

    def _limit_met(self, winner: Placement, loser: Placement, total_hours: float) -> str | None:
        job, extra = self.costing.job, loser.extra_cost
        if job.budget and self.solution.cost + extra > slack(job.budget):
            faster = winner.hours - loser.hours
            gain = f"{faster:.4g} h faster, but " if faster > SAME_COST else ""
            return f"{gain}{usd(extra)} more, which is over the budget of ${job.budget:,.2f}"
        if job.deadline_hours and total_hours > slack(job.deadline_hours):
            late = f"the job would take {total_hours:.4g} h, past the deadline"
            return f"{usd(-extra)} cheaper, but {late}"
        if job.minimize == "time" and total_hours > slack(self.solution.hours):
            return f"the job would take {total_hours - self.solution.hours:.4g} h longer"
        return None


def _costs_more(winner: Placement, loser: Placement) -> str:
    extra = loser.extra_cost
    if abs(extra) < SAME_COST:
        return "the same cost; a tie goes to the faster, then by name"
    if extra < 0:
        return f"{usd(-extra)} cheaper, but the solver ran out of time"
    slower = f"; takes {loser.hours:.4g} h" if loser.hours != winner.hours else ""
    return f"{usd(extra)} more ({_cost_differences(winner, loser)}){slower}"


def _cost_differences(winner: Placement, loser: Placement) -> str:
    """What makes up the loser's extra cost, such as `compute +$2.00, egress -$0.50`."""
    parts = {name: getattr(loser.cost, name) - getattr(winner.cost, name) for name in Cost._fields}
    if winner.egress_is_known and loser.egress_is_known:
        rest = "transfer to later tasks"
    else:
        rest = "an allowance for unknown transfer rates"
    parts[rest] = loser.extra_cost - sum(parts.values())
    return ", ".join(
        f"{name} {'+' if amount > 0 else '-'}{usd(abs(amount))}"
        for name, amount in parts.items()
        if abs(amount) > _SMALLEST_SHOWN
    )


def _machine(offer: Offer) -> tuple[Any, ...]:
    return (
        offer.cloud,
        offer.instance_type,
        offer.accelerator,
        offer.accelerator_count,
        offer.market,
    )


def usd(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}"
