"""A job's candidates as a Problem for the solvers, and a chosen candidate as a Placement."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from catalog.config import Prices
from catalog.gc_pause import collector_paused
from catalog.schema import HOURS_PER_MONTH
from optimizer.candidate import Candidate, Supply
from optimizer.candidates import Candidates
from optimizer.costs.flows import Flows, Transfer, check_locations, flows_of
from optimizer.costs.interruptions import expected_hours
from optimizer.costs.items import Bill, Sender, offer_origin
from optimizer.costs.network import Network
from optimizer.costs.places import Place
from optimizer.costs.transfer import OWN_RATE, transfer_hours
from optimizer.finder import NO_LEEWAY, Finder, Leeway
from optimizer.hours import Lasting, hours_for
from optimizer.job.jobs import Job, Task
from optimizer.plans import Placement
from optimizer.solvers.problem import (
    NO_SUPPLY,
    Draws,
    Edge,
    Floats,
    Indices,
    Options,
    Problem,
    slack,
)
from optimizer.solvers.sharing import queue_for_supplies, queue_in_lanes


def runs_in_sequence(tasks: list[Task]) -> bool:
    """Whether each of the ordered tasks waits for the one before, so that no two run at once."""
    return all(earlier.name in later.after for earlier, later in pairwise(tasks))


class Costing:
    """The cost model for one job. It keeps no hold on the catalog, so that a plan can pickle."""

    @collector_paused()
    def __init__(self, job: Job, finder: Finder, leeway: Mapping[str, Leeway]) -> None:
        """`leeway` is by the name of a task, for those that have any."""
        inputs = finder.inputs
        self.job = job
        self.leeway = leeway
        self.counts_whole_bill = inputs.circumstances.counts_whole_bill
        self.tasks = job.in_order()
        self.position = {task.name: position for position, task in enumerate(self.tasks)}
        self.tariffs = inputs.tariffs
        self._least_prices: dict[Place, float] = {}
        self.flows = flows_of(self.tasks, counts_copies=self.counts_whole_bill)
        check_locations(self.flows, inputs.engine)
        links_tasks = any(flows.receivers for flows in self.flows)
        if links_tasks:
            inputs.book.read_all()
        self.candidates = [
            finder.for_solving(task, leeway.get(task.name, NO_LEEWAY)) for task in self.tasks
        ]
        all_places: set[Place] = set()
        for candidates in set(self.candidates):
            all_places.update(candidates.places.distinct)
        self.network = Network(all_places, self.tariffs, links_tasks)
        options, forfeits = self._options_and_forfeits()
        pool_sizes = _contested_pools(options, inputs.prices) if inputs.shared else {}
        self.problem = Problem(
            options, self._edges(), self.network.kind_of, pool_sizes, forfeits=forfeits
        )
        self.waits: list[Edge] = []  # beyond the job's own order
        self.is_queued_for_supplies = False
        if job.max_parallel:
            self._add_waits(queue_in_lanes(self.problem, job.max_parallel))
        self.shares_supplies = not (
            inputs.circumstances.is_first_rules or runs_in_sequence(self.tasks)
        )
        if self.shares_supplies:
            self.problem = _with_contested_supplies(self.problem, self.candidates)

    def queue_for_supplies(self) -> None:
        """Let tasks wait for each other where there are too few machines for all at once."""
        waits = queue_for_supplies(self.problem)
        self.is_queued_for_supplies = bool(waits)
        self._add_waits(waits)

    def _add_waits(self, waits: list[Edge]) -> None:
        self.waits += waits
        self.problem = self.problem.with_waits(waits)

    def _options_and_forfeits(self) -> tuple[list[Options], dict[int, Floats]]:
        """Tasks that are costed alike, as a sweep's are, share their arrays."""
        known: dict[Hashable, tuple[Options, Floats | None]] = {}
        costed = []
        for task, candidates, flows in zip(self.tasks, self.candidates, self.flows, strict=True):
            key = candidates, Lasting.of(task.hours), task.spot, flows.amounts
            if key not in known:
                options = self.options(task, candidates, self.network)
                known[key] = options, self.forfeits(task, candidates)
            costed.append(known[key])
        forfeits = {task: found for task, (_, found) in enumerate(costed) if found is not None}
        return [options for options, _ in costed], forfeits

    def _edges(self) -> list[Edge]:
        edges = []
        for target, flows in enumerate(self.flows):
            for source in flows.senders:
                gb = self.tasks[source].output_gb
                sharers = self.sharers(self.flows[source])
                cost = self.network.between_kinds(gb, sharers) if gb else None
                edges.append(Edge(source, target, cost, self.transfer_hours(gb)))
        return edges

    def transfer_hours(self, gb: float) -> float:
        return transfer_hours(gb, self.job.transfer_gbps)

    def billed_hours(self, task: Task, candidates: Candidates) -> Floats:
        """For each candidate, the hours of work plus the time that interruptions should add."""
        if isinstance(task.hours, dict):
            devices, which = candidates.devices
            hours = np.array([hours_for(task.hours, offer) for offer in devices])[which]
        else:
            hours = np.full(len(candidates.items), float(task.hours))
        if task.spot is None:
            return hours
        daily = task.spot.interruptions_per_day
        hazard = candidates.hazard if daily is None else candidates.spot_nodes * daily / 24
        return expected_hours(hours, hazard, task.spot)

    def billed_hours_on(self, task: Task, candidates: Candidates, position: int) -> float:
        if task.spot is None and not isinstance(task.hours, dict):
            return float(task.hours)
        return float(self.billed_hours(task, candidates)[position])

    def options(self, task: Task, candidates: Candidates, network: Network) -> Options:
        """Each candidate's cost and time, with all but what hangs on where the other tasks are."""
        flows = self.flows[self.position[task.name]]
        distinct, which = candidates.places
        place = np.array([network.index[where] for where in distinct], np.intp)[which]
        hours = self.billed_hours(task, candidates)
        cost = candidates.cost_of(hours)
        if (flows.outside or flows.senders or flows.sent_gb) and candidates.host_rates is not None:
            inbound_rate, outbound_rate = candidates.host_rates
            counts, which = candidates.node_counts
            received_gb = np.array([flows.received_gb(nodes) for nodes in counts])[which]
            cost += inbound_rate * received_gb + outbound_rate * flows.sent_gb
        if (forfeits := self.forfeits(task, candidates)) is not None:
            cost -= forfeits * flows.receivers  # as if all were elsewhere
        for transfer in flows.outside:
            sharers = 1 if transfer.inbound else self.sharers(flows)
            cost += _outside_costs(transfer, sharers, candidates, network, place)
            is_apart = place != network.index.get(transfer.other, -1)
            if not transfer.inbound and (credits := self._credits(task, candidates)) is not None:
                cost -= credits * is_apart
            hours = hours + is_apart * self.transfer_hours(transfer.gb)
        ids = np.arange(len(cost))
        return Options(cost, hours, place, candidates.pool, candidates.prepaid_nodes, ids)

    def forfeits(self, task: Task, candidates: Candidates) -> Floats | None:
        """The credit that each candidate loses for a later task in its own place."""
        receivers = self.flows[self.position[task.name]].receivers
        return self._credits(task, candidates) if receivers and self.counts_whole_bill else None

    def _credits(self, task: Task, candidates: Candidates) -> Floats | None:
        """For each candidate, the worth of its included transfer to one place. None for none."""
        flows = self.flows[self.position[task.name]]
        if not flows.sent_gb or candidates.allowances is None:
            return None
        distinct, which = candidates.places
        for where in set(distinct) - self._least_prices.keys():
            self._least_prices[where] = self.tariffs.least_price(where)
        prices = np.array([self._least_prices[where] for where in distinct])
        gb_an_hour, hours_a_month = candidates.allowances
        earned = earned_gb(gb_an_hour, hours_a_month, self.billed_hours(task, candidates))
        return self._share_of(earned, flows) * prices[which]

    def sharers(self, flows: Flows) -> int:
        """The places that get a task's output share equally whatever is free of its transfers."""
        return flows.destinations if self.counts_whole_bill else 1

    def _share_of(self, earned: Floats, flows: Flows) -> Floats:
        return np.minimum(earned / self.sharers(flows), flows.output_gb)

    def sender(self, task: Task, candidate: Candidate, hours: float) -> Sender:
        """The task on that candidate for `hours`, as the source of its output."""
        billing = candidate.billing
        flows = self.flows[self.position[task.name]]
        credit = 0.0
        if flows.sent_gb and billing.free_gb_an_hour:
            gb = self._share_of(earned_gb(*candidate.allowance, hours), flows)
            credit = float(gb) * self.tariffs.least_price(billing.place)
        sender = Sender(billing.place, flows.output_gb, self.sharers(flows), credit)
        if rates := billing.host_rates:
            origin = OWN_RATE if rates.is_own else offer_origin(candidate)
            return sender._replace(host_rate=rates.outbound, host_origin=origin)
        return sender

    def placement(
        self,
        task: Task,
        candidate: Candidate,
        hours: float,
        planned: Sequence[Sender],
        extra_cost: float = 0,
    ) -> Placement:
        """Cost a candidate. `planned` is how each task runs, so where its inputs come from."""
        bill = Bill()
        bill.add_machines(candidate, hours)
        for sender, target, other in self.transfers(task, candidate, hours, planned):
            bill.add_transfer(sender, target, self.tariffs, other)
        if candidate.billing.host_rates:
            flows = self.flows[self.position[task.name]]
            bill.add_inbound(candidate, flows.received_gb(candidate.nodes))
        return Placement(
            offer=candidate.offer,
            resources=candidate.resources,
            num_nodes=candidate.nodes,
            hours=hours,
            hourly_price=candidate.price,
            prepaid_nodes=candidate.prepaid_nodes,
            cost=bill.cost,
            unknown_costs=bill.unknown,
            extra_cost=extra_cost,
            not_launchable_because=candidate.obstacle.reason if candidate.obstacle else None,
            items=bill.items,
        )

    def transfers(
        self, task: Task, candidate: Candidate, hours: float, planned: Sequence[Sender]
    ) -> Iterator[tuple[Sender, Place, Place]]:
        """Those that a task pays for: the data that it receives, and its final output.

        Each comes with its target, and with whichever end the task is not at.
        """
        flows, here = self.flows[self.position[task.name]], candidate.billing.place
        for position in flows.senders:
            sender = planned[position]
            yield (
                sender if self.counts_whole_bill else sender._replace(credit=0),
                here,
                sender.place,
            )
        for transfer in flows.outside:
            other = transfer.other
            if transfer.inbound:
                yield Sender(other, transfer.gb_for(candidate.nodes)), here, other
            else:
                yield self.sender(task, candidate, hours), other, other


def _outside_costs(
    transfer: Transfer, sharers: int, candidates: Candidates, network: Network, place: Indices
) -> Floats:
    """For each candidate, what the sending side of the transfer bills."""

    def by_place(nodes: int) -> Floats:
        return network.with_outside(
            transfer.other, transfer.gb_for(nodes), sharers, inbound=transfer.inbound
        )

    if not transfer.goes_to_each_node:
        return by_place(1)[place]
    counts, which = candidates.node_counts
    return np.array([by_place(nodes) for nodes in counts])[which, place]


def earned_gb(gb_an_hour: ArrayLike, hours_a_month: ArrayLike, hours: ArrayLike) -> Floats:
    """The included transfer of so many hours, of which only some in each month earn any."""
    months, rest = np.divmod(hours, HOURS_PER_MONTH)
    earned: Floats = np.multiply(
        gb_an_hour, months * hours_a_month + np.minimum(rest, hours_a_month)
    )
    return earned


def _contested_pools(options_by_task: list[Options], prices: Prices) -> dict[int, int]:
    """The sizes of the prepaid pools that tasks running at once could overdraw."""
    sizes = {}
    for pool, rule in enumerate(prices.prepaid):
        most_drawn = sum(
            options.prepaid[options.pool == pool].max(initial=0) for options in options_by_task
        )
        if most_drawn > rule.nodes:
            sizes[pool] = rule.nodes
    return sizes


def _with_contested_supplies(problem: Problem, candidates_by_task: list[Candidates]) -> Problem:
    """Add the supplies that the tasks together could overdraw."""
    sharers = Counter(candidates_by_task)
    most_drawn: dict[Supply, float] = {}
    for candidates, tasks in sharers.items():
        by_one_task: dict[Supply, float] = {}
        for supply, amount in candidates.draws.values():
            by_one_task[supply] = max(by_one_task.get(supply, 0), amount)
        for supply, amount in by_one_task.items():
            most_drawn[supply] = most_drawn.get(supply, 0) + amount * tasks
    contested = [supply for supply, amount in most_drawn.items() if amount > slack(supply.size)]
    if not contested:
        return problem

    numbers = {supply: number for number, supply in enumerate(contested)}
    draws = {}
    for candidates in sharers:
        count = len(candidates.items)
        draws[candidates] = Draws(np.full(count, NO_SUPPLY, np.intp), np.zeros(count))
        for position, (supply, amount) in candidates.draws.items():
            draws[candidates].supply[position] = numbers.get(supply, NO_SUPPLY)
            draws[candidates].amount[position] = amount
    return replace(
        problem,
        supply_sizes={number: supply.size for supply, number in numbers.items()},
        draws=[draws[candidates] for candidates in candidates_by_task],
    )
