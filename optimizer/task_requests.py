"""From a task's alternatives to requests, with what the catalog says of their clouds."""

from functools import cached_property
from itertools import filterfalse

from catalog.facts import registry
from catalog.facts.eligibility import has_plugin_driver
from catalog.facts.providers import facts_of
from catalog.schema import HOURS_PER_MONTH
from optimizer.constraints import Request
from optimizer.job.jobs import Task
from optimizer.job.resources import Resources, split_infra
from optimizer.pricing import Inputs

TERM_HOURS = {"commit_1y": 12 * HOURS_PER_MONTH, "commit_3y": 36 * HOURS_PER_MONTH}


class Requests:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs

    def of(self, task: Task, resources: Resources, shuns_closed: bool = False) -> Request:
        """A request that knows only of the clouds that it allows, as reading facts is slow."""
        is_first_rules = self.inputs.circumstances.is_first_rules
        markets = resources.market or ["on_demand"]
        left_out = [] if is_first_rules else short_commitments(task, resources)
        wants_fabric = resources.network_tier == "best" and not is_first_rules
        request = Request(
            resources,
            task.num_nodes or 1,
            timed_accelerators(task),
            tuple(market for market in markets if market not in left_out),
            is_first_rules,
            clouds=(),
            fabrics_untold=self._fabrics_untold if wants_fabric else (),
            counts_devices=self._counts_devices,
        )
        return self._among(request, request.named_clouds, shuns_closed)

    def widened(self, request: Request) -> Request:
        """The same, knowing of every cloud, so that an offer on another can be suggested."""
        return self._among(request, [], shuns_closed=True)

    def _among(self, request: Request, only: list[str], shuns_closed: bool) -> Request:
        held = [
            cloud for cloud in sorted(self.inputs.engine.snapshots) if cloud in only or not only
        ]
        named = {split_infra(text)[0] for text in request.resources.infra or ()}
        unnamed = (cloud for cloud in held if cloud not in named)
        with_facts = (
            filterfalse(registry.is_later_addition, held) if request.is_first_rules else held
        )
        return request._replace(
            clouds=tuple(with_facts),
            closed=tuple(filter(self.is_closed, unnamed)) if shuns_closed else (),
            unlisted=tuple(filter(self._is_a_plugins_name, held)),
        )

    def is_closed(self, cloud: str) -> bool:
        """Whether it needs a contract, and has no settings or prices of the user's own."""
        circumstances = self.inputs.circumstances
        return (
            circumstances.shuns_closed_clouds
            and facts_of(cloud).needs_contract
            and not circumstances.limits_on(cloud).has_contract
            and cloud not in self.inputs.prices.clouds
        )

    def _is_a_plugins_name(self, cloud: str) -> bool:
        """Whether a plug-in has taken the name of a cloud of the starter. It never listed those
        offers."""
        return cloud in self._of_starter and registry.is_plugin(cloud)

    @cached_property
    def _of_starter(self) -> list[str]:
        engine = self.inputs.engine

        def find() -> list[str]:
            return [cloud for cloud, held in engine.snapshots.items() if held.is_starter]

        return engine.kept("the starter's clouds", find, at_once=True) or []

    @cached_property
    def _counts_devices(self) -> bool:
        """Unless some offer does, all node counts make the same conditions, which are indexed."""
        engine = self.inputs.engine

        def is_any_counted() -> bool:
            is_counted = "coalesce(devices_free, devices_total) NOTNULL"
            return bool(engine.rows(f"SELECT 1 FROM {engine.scan()} WHERE {is_counted} LIMIT 1"))

        return engine.kept("counts devices", is_any_counted) is not False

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


def short_commitments(task: Task, resources: Resources) -> list[str]:
    """The commitments that outlast the task. Each is billed for its whole term, so its rate is no
    price for the task, unless nothing but commitments is asked for."""
    markets = resources.market or []
    if set(markets) <= TERM_HOURS.keys():
        return []
    return [market for market in markets if longest_hours(task) < TERM_HOURS.get(market, 0)]


def longest_hours(task: Task) -> float:
    return max(task.hours.values()) if isinstance(task.hours, dict) else task.hours


def timed_accelerators(task: Task) -> tuple[str, ...]:
    """The accelerators that the task's `hours` are given for, if they go by accelerator."""
    return tuple(sorted(task.hours)) if isinstance(task.hours, dict) else ()
