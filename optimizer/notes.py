"""What a plan says about itself: each task's notes, and the warnings on the whole."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import accumulate

from catalog.facts.billing import terms_of
from catalog.facts.endings import is_unverified
from catalog.facts.quirks import quirk
from catalog.facts.updating import OWN_RATES_ADVICE, import_command, is_from_dated_list
from catalog.query.search import is_own_list, machines_text
from catalog.schema import Offer
from catalog.times import age_text
from optimizer.alternatives import Alternatives, usd
from optimizer.candidate import Candidate
from optimizer.costs.interruptions import ASSUMED_MONTHLY_INTERRUPTION
from optimizer.costs.items import Sender
from optimizer.costs.model import Costing
from optimizer.costs.price_rules import idle_rules
from optimizer.costs.remarks import on_rates, on_recalled_rates
from optimizer.costs.transfer import Tariff
from optimizer.finder import Finder
from optimizer.gaps import gap_of
from optimizer.hosts import WorkableHost, prefers_workable
from optimizer.job.jobs import Task
from optimizer.needs import SKYPILOT_TAG
from optimizer.plans import Placement, TaskPlan
from optimizer.solvers.problem import Solution
from optimizer.task_requests import short_commitments

ESTIMATE_MARK = " [estimated rate]"


def task_notes(alternatives: Alternatives, position: int) -> tuple[str, ...]:
    task, chosen = alternatives.costing.tasks[position], alternatives.chosen[position]
    return (
        *_on_launching(alternatives, position),
        *_on_sharing(alternatives, position),
        *_on_the_host(alternatives, position),
        *_on_the_network(chosen),
        *_on_the_image(chosen),
        *_on_a_slice(alternatives, position),
        *_on_the_market(task, chosen, alternatives.is_first_rules),
        *_on_the_provider(chosen.offer, alternatives.closed_clouds),
        *_on_a_lost_discount(alternatives, position),
        *on_rates(alternatives.planned(position), alternatives.costing.counts_whole_bill),
    )


def machines_and_place(placement: Placement) -> str:
    mark = ESTIMATE_MARK if placement.has_recalled_rate else ""
    mark += "" if placement.launchable else " [not launchable]"
    return f"{machines_text(placement.offer, placement.num_nodes)} in {placement.offer.place}{mark}"


def _difference(placement: Placement) -> str:
    extra = placement.extra_cost
    return f"{usd(abs(extra))} {'less' if extra < 0 else 'more'}"


def _within_limits(alternatives: Alternatives, position: int) -> str:
    costing = alternatives.costing
    is_forced = costing.tasks[position].name in costing.leeway
    return " within the job's budget and deadline" if is_forced else ""


def _on_launching(alternatives: Alternatives, position: int) -> Iterator[str]:
    chosen = alternatives.chosen[position]
    if chosen.obstacle:
        yield f"this cannot be launched: {chosen.obstacle.reason}"
        if best := alternatives.best_launchable(position):
            machines = machines_and_place(best)
            yield f"the best that can be launched is {machines}, for {_difference(best)}"
        else:
            yield "nothing else that fits can be launched either"
    within = _within_limits(alternatives, position)
    if chosen.shortfall:
        yield f"nothing that the stored quotas allow fits{within}: {chosen.shortfall}"
    elif short := alternatives.cheaper_where(position, lambda others: others.is_over_quota):
        placement, candidate = short
        saving = usd(-placement.extra_cost)
        yield f"{machines_and_place(placement)} would save {saving}, but {candidate.shortfall}"
    if chosen.standing.preference:
        yield (
            f"this is preference {chosen.standing.preference + 1}, "
            f"as the earlier ones have no offer that can serve the task{within}"
        )


def _on_the_image(chosen: Candidate) -> Iterator[str]:
    image = chosen.resources.image_id
    names = image.values() if isinstance(image, dict) else [image or ""]
    if any(name.startswith(SKYPILOT_TAG) for name in names):
        yield (
            f"Offerbook's default image for {chosen.offer.cloud} stands in for SkyPilot's tag, "
            "and its system and CUDA may be newer"
        )


def _on_sharing(alternatives: Alternatives, position: int) -> Iterator[str]:
    if alternatives.has_lost_a_cheaper_machine(position):
        lower = "a lower " if alternatives.costing.job.max_parallel else ""
        yield (
            "cheaper machines go to tasks that run at the same time; "
            f"{lower}`max_parallel` makes tasks take turns on them"
        )


def _on_the_host(alternatives: Alternatives, position: int) -> Iterator[str]:
    task, chosen = alternatives.costing.tasks[position], alternatives.chosen[position]
    if alternatives.is_first_rules or not prefers_workable(chosen.resources):
        yield from _on_any_host(chosen)
        return
    offer, host = chosen.offer, WorkableHost.of(task, chosen.resources)
    if lacks := ", and ".join(host.shortcomings(offer)):
        within = _within_limits(alternatives, position)
        yield f"no workable host fits{within}, so this one serves: it {lacks}"
        return
    assumed = host.assumptions(offer)
    if assumed:
        yield f"for what the request leaves open, this assumes {', '.join(assumed)}"
    if offer.vcpus is None and not offer.instance_type.startswith("tpu-") and assumed:
        yield f"{offer.cloud} does not state this machine's host, which is taken to be workable"
    on_any_host = chosen.standing._replace(is_unworkable=True).rank

    def shortcomings(other: Candidate) -> list[str]:
        return WorkableHost.of(task, other.resources).shortcomings(other.offer)

    if cheaper := alternatives.cheaper_where(
        position, lambda others: others.standing == on_any_host, lambda one: bool(shortcomings(one))
    ):
        placement, candidate = cheaper
        lacks = ", and ".join(shortcomings(candidate))
        saving = usd(-placement.extra_cost)
        yield f"`host: any` would save {saving} with {machines_and_place(placement)}, which {lacks}"


def _on_any_host(chosen: Candidate) -> Iterator[str]:
    offer, wanted = chosen.offer, chosen.resources
    left_open = [name for name in ("cpus", "memory") if getattr(wanted, name) is None]
    if left_open and not wanted.instance_type and offer.vcpus and offer.memory_gib:
        yield (
            f"the request leaves {' and '.join(left_open)} open, so this is the cheapest host: "
            f"{offer.vcpus:g} vCPUs and {offer.memory_gib:g} GiB"
        )
    if offer.arch == "arm64" and not (wanted.arch or wanted.instance_type):
        yield "this is an Arm machine; set `arch: x86_64` if the software needs that"
    if offer.burstable:
        yield "this machine is burstable or shares its cores, so cannot work at full speed for long"
    if is_unverified(offer):
        yield f"{offer.cloud} has not verified this host"


def _on_the_network(chosen: Candidate) -> Iterator[str]:
    offer = chosen.offer
    if chosen.nodes == 1 or not offer.accelerator or offer.accelerator.startswith("tpu"):
        return
    if offer.fabric is None:
        yield (
            "these nodes have no known fabric, so training across them may be slow; "
            "`network_tier: best` asks for one"
        )
    elif chosen.resources.network_tier != "best":
        yield (
            f"their fabric ({offer.fabric}) may go unused; "
            "`network_tier: best` keeps to machines whose fabric a launch can set up"
        )


def _on_a_slice(alternatives: Alternatives, position: int) -> Iterator[str]:
    chosen = alternatives.chosen[position]
    whole = alternatives.whole_device(position)
    if whole and whole.price is not None and whole.price < (chosen.price or 0):
        yield (
            f"a whole {whole.offer.accelerator} costs less than this slice: "
            f"${whole.price:.4g} an hour for {whole.offer.instance_type} in {whole.offer.place}"
        )


def _on_the_market(task: Task, chosen: Candidate, is_first_rules: bool) -> Iterator[str]:
    offer = chosen.offer
    if offer.market.startswith("commit"):
        yield "this price needs a commitment, which is billed for its whole term"
    if not is_first_rules and (left_out := short_commitments(task, chosen.resources)):
        yield (
            f"{' and '.join(left_out)} prices are left out, as the task is shorter than the term; "
            "ask for that market alone if you hold the commitment"
        )
    if offer.market == "spot" and task.spot is None:
        yield "the cost assumes no interruption; add `spot: {checkpoint_hours: ...}` to count them"
    rate_is_given = task.spot is None or task.spot.interruptions_per_day is not None
    if offer.market == "spot" and not rate_is_given and offer.interruption_rate is None:
        assumed = f"{ASSUMED_MONTHLY_INTERRUPTION:.0%} a month"
        yield f"no interruption rate is published, so {assumed} is assumed"


def _on_the_provider(offer: Offer, closed_clouds: list[str]) -> Iterator[str]:
    if offer.cloud in closed_clouds:
        yield f"{offer.cloud} is closed to the public, and rents only to customers with a contract"
    if "exchange_rate" in (data := offer.launch_data) and "original_price" in data:
        yield (
            f"{offer.cloud} bills {data.get('currency')} {data['original_price']} an hour, "
            f"converted at {data['exchange_rate']} (ECB, {data.get('exchange_rate_date')})"
        )
    if own_remarks := quirk(offer.cloud, "remarks"):
        yield from own_remarks(offer)


def _on_a_lost_discount(alternatives: Alternatives, position: int) -> Iterator[str]:
    chosen, hours = alternatives.chosen[position], alternatives.billed_hours[position]
    terms = terms_of(chosen.offer)
    has_own_price = chosen.price != chosen.offer.price and alternatives.costing.counts_whole_bill
    if has_own_price and terms.sustained_use and (unpaid := terms.discounted_hours(hours)):
        yield (
            "your own price takes the place of the sustained-use discount, "
            f"which would take {unpaid / hours:.0%} off the list price"
        )


def _on_shared_allowances(alternatives: Alternatives, tasks: list[TaskPlan]) -> Iterator[str]:
    """Each task and input has a free first tier to itself, so the total can be too low."""
    senders_by_rate: dict[tuple[str, Tariff], list[Sender]] = defaultdict(list)
    for position, task in enumerate(tasks):
        if any(item.name == "transfer" for item in task.items):
            for sender, tariff in alternatives.tariffs_paid(position):
                if tariff.starts_free:
                    senders_by_rate[sender.place.cloud, tariff].append(sender)
    for (cloud, tariff), senders in senders_by_rate.items():
        counted = sum(tariff.cost(sender.gb, sender.sharers) for sender in senders)
        more = round(tariff.cost(sum(sender.gb for sender in senders)) - counted, 2)
        dearer = f"; together, these would cost {usd(more)} more" if more > 0 else ""
        yield f"each task is priced as if the free allowance of {cloud} were whole{dearer}"


def plan_warnings(
    alternatives: Alternatives, tasks: list[TaskPlan], finder: Finder
) -> Iterator[str]:
    costing, solution = alternatives.costing, alternatives.solution
    yield from costing.job.warnings()
    yield from finder.warnings
    if not solution.optimal:
        yield f"the solver ran out of time; the best plan may be up to {solution.gap:.2%} better"
    if costing.is_queued_for_supplies:
        waiting = sum(bool(task.waits_for) for task in tasks)
        yield (
            f"too few machines fit for all tasks to run at once, so {waiting:,} of the "
            f"{len(tasks):,} wait their turn; `max_parallel` keeps them to the cheapest machines"
        )
    yield from _on_quota_together(costing, tasks, solution, finder)
    for task in tasks:
        for text in task.unknown_costs:
            yield f"task {task.name}: the total leaves out {text}"
    yield from on_recalled_rates(tasks, costing.counts_whole_bill)
    yield from _on_shared_allowances(alternatives, tasks)
    yield from _on_old_prices([task.offer for task in tasks])
    if gap := gap_of(finder.inputs, finder.searches_solved):
        yield str(gap)
    yield from idle_rules(finder.inputs.engine, finder.inputs.prices)


def _on_quota_together(
    costing: Costing, tasks: list[TaskPlan], solution: Solution, finder: Finder
) -> Iterator[str]:
    """Tasks on one offer that each fit within a stored quota may not fit at once."""
    if not finder.inputs.circumstances.quotas:
        return
    sharers: dict[Hashable, list[int]] = defaultdict(list)
    for position, task in enumerate(tasks):
        sharers[task.offer.key].append(position)
    for positions in sharers.values():
        first = positions[0]
        chosen = costing.candidates[first].items[solution.ids[first]]
        nodes = _most_nodes_at_once([tasks[position] for position in positions])
        if not chosen.shortfall and (short := finder.shortfall(tasks[first].task, chosen, nodes)):
            yield (
                f"this runs {nodes:,} x {chosen.offer.instance_type} at once, but {short}. "
                "Or set `max_parallel`; else the tasks that do not fit go elsewhere or wait"
            )


def _most_nodes_at_once(tasks: list[TaskPlan]) -> int:
    starts = [(round(task.start_hours, 6), task.num_nodes) for task in tasks]
    ends = [(round(task.start_hours + task.hours, 6), -task.num_nodes) for task in tasks]
    return max(accumulate(change for _, change in sorted(starts + ends)))


def _on_old_prices(offers: list[Offer]) -> Iterator[str]:
    undated = {offer.cloud: offer for offer in offers if offer.undated}
    for cloud, offer in sorted(undated.items()):
        yield f"the {cloud} prices are undated, and may be of any age; run `{_update(offer)}`"
    old = {offer.cloud: offer for offer in offers if offer.stale and not offer.undated}
    for cloud, offer in sorted(old.items()):
        advice = OWN_RATES_ADVICE if is_from_dated_list(offer) else f"run `{_update(offer)}`"
        yield f"the {cloud} prices are {age_text(offer.observed_at)} old; {advice}"


def _update(offer: Offer) -> str:
    """The command that brings the offer's price up to date."""
    if not is_own_list(offer):
        return f"offerbook refresh {offer.cloud}"
    return import_command(offer.cloud)
