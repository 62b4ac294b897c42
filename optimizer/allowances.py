"""Free transfer allowances, which are one for each account though each transfer is priced alone."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from catalog.gc_pause import collector_paused
from optimizer.alternatives import Alternatives, usd
from optimizer.constraints import NoPlanError
from optimizer.costs.transfer import Tariff, Tariffs
from optimizer.solvers.problem import slack

_HALF_A_CENT = 0.005


@collector_paused()
def overruns(alternatives: Alternatives) -> dict[str, float]:
    """For each cloud whose allowance a plan uses, how much more its transfers cost together."""
    amounts: dict[tuple[str, Tariff], list[float]] = defaultdict(list)
    for position, placement in enumerate(alternatives.placements):
        if any(item.name == "transfer" for item in placement.items):
            for source, tariff, gb in alternatives.tariffs_paid(position):
                if tariff.starts_free:
                    amounts[source.cloud, tariff].append(gb)
    more: dict[str, float] = defaultdict(float)
    for (cloud, tariff), gbs in amounts.items():
        extra = tariff.cost(sum(gbs)) - sum(map(tariff.cost, gbs))
        more[cloud] += extra if extra > _HALF_A_CENT else 0
    return dict(more)


def cheaper_on_the_bill(
    first: Alternatives, solved_with: Callable[[Tariffs], Alternatives]
) -> Alternatives:
    """The first plan, unless it overruns an allowance and one that counts on none costs less."""
    more = {cloud: extra for cloud, extra in overruns(first).items() if extra}
    if not more:
        return first
    try:
        second = solved_with(first.costing.tariffs.without_allowances(more))
    except NoPlanError:
        return first
    is_slower = second.solution.hours > slack(first.solution.hours)
    if is_slower and first.costing.job.minimize == "time":
        return first
    return second if second.solution.cost < first.solution.cost + sum(more.values()) else first


def on_allowances(alternatives: Alternatives) -> Iterator[str]:
    for cloud in sorted(alternatives.costing.tariffs.spent_allowances):
        yield f"the free allowance of {cloud} cannot cover this job's transfers, so none is counted"
    for cloud, more in overruns(alternatives).items():
        dearer = f"; together, these would cost {usd(more)} more" if more else ""
        yield f"each transfer out of {cloud} is priced as if its free allowance were whole{dearer}"
