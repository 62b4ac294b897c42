"""Walking a task's failover list until a cluster is up."""

import gc
import math
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace

from catalog.errors import InputError, warn
from catalog.times import iso
from cloud_apis.errors import CloudError, Scope
from cloud_apis.logs import get_logger
from optimizer import Placement, Plan, TaskPlan
from optimizer.costs.charges import Billing
from optimizer.hosts import WorkableHost
from provisioning import clock
from provisioning.driver import Driver, Identity, Spec
from provisioning.errors import AlreadyRefusedError, LaunchError
from provisioning.failover.attempt import bring_up
from provisioning.failover.budget import Allowance
from provisioning.failover.exclusions import Exclusions
from provisioning.failover.paid_misses import PaidMisses
from provisioning.failover.pricing import agree_price
from provisioning.failover.quota_check import QuotaCheck
from provisioning.failover.repricing import repriced
from provisioning.failover.specs import (
    all_notes,
    before_first_launch,
    new_id,
    obstacle,
    out_of_reach,
    owner_name,
    spec_for,
    spec_text,
    with_host_minimums,
)
from provisioning.failover.zones import zones_to_try
from provisioning.state.cluster import Cluster
from provisioning.state.cost import hourly_cost, hours_on_the_calendar, spend_of
from provisioning.state.extras import Extras
from provisioning.state.session import Session
from provisioning.state.watches import Watch, watch_file
from provisioning.storage.access import Access
from provisioning.watch.rules import watch_for, watched_from_first_boot, ways_of

RETRY_PAUSE_SECONDS = 60

_logger = get_logger(__name__)


class Failover:
    """Launches one task under one name: once, or again after each preemption."""

    def __init__(
        self,
        session: Session,
        plan: Plan,
        task: TaskPlan,
        name: str,
        allowance: Allowance,
        buckets: Iterable[Access] = (),
        launcher_seconds: float | None = None,
    ) -> None:
        """Only a cloud whose nodes have a way into the `buckets` is tried.

        Args:
            launcher_seconds: how long a cluster with no work waits for us. None is for ever.
        """
        self.hours_used = 0.0  # of `max_hours`, by the task's earlier clusters
        self._launcher_seconds = launcher_seconds
        self._buckets = list(buckets)
        self.clouds_over_quota: set[str] = set()  # in the last pass through the list
        self._session = session
        self._plan = plan
        self._task = task
        self._name = name
        self._allowance = allowance
        self._launch_id = new_id()
        self._avoided: Spec | None = None
        self._quota_check = QuotaCheck(session, task.failover)
        self._misses = PaidMisses()
        self._caveats_said: set[str] = set()
        self._clouds_warned_of: set[str] = set()

    def logging(self) -> AbstractContextManager[None]:
        """Start this launch's log. Launch, work and tear down within it."""
        self._session.remove_old_logs()
        return self._session.logging_for(self._name, self._launch_id)

    def avoid(self, spec: Spec) -> None:
        """Have the next launch try this offer, which was preempted, only when no other comes up."""
        self._avoided = spec

    def launch(self, *, retry_until_up: bool = False) -> Cluster:
        """Try each offer in turn, and return the first cluster that comes up.

        Raises:
            LaunchError: none did, and nothing is left running.
            LeftRunningError: a failed attempt could not be cleaned up, so no other was made.
        """
        with self._session.database.lock(self._name):
            refuse_taken_name(self._session, self._name)
            self._misses = PaidMisses()  # a long job may be launched again many times
            while True:
                exclusions = Exclusions(self._session.database)
                self.clouds_over_quota = exclusions.clouds_over_quota
                self._quota_check.forget()
                if self._avoided:
                    exclusions.exclude(self._avoided, Scope.OFFER)
                for placement in self._task.failover:
                    if cluster := self._try_offer(placement, exclusions):
                        return cluster

                if self._avoided:
                    self._avoided = None
                elif retry_until_up and exclusions.waiting_may_help:
                    self._wait_for_next_round()
                else:
                    raise LaunchError(self._name, exclusions.failures)

    def _wait_for_next_round(self) -> None:
        self._session.say(f"{self._name}: trying again in {RETRY_PAUSE_SECONDS} s")
        clock.sleep(RETRY_PAUSE_SECONDS)
        self._session.forget_credentials()
        # An SDK's clients form cycles that hold sockets, and the command line collects seldom.
        gc.collect()

    def _try_offer(self, placement: Placement, exclusions: Exclusions) -> Cluster | None:
        """Try the offer in each of its zones that is not ruled out."""
        clock.raise_if_cancelled()
        spec = spec_for(self._name, placement)
        if exclusions.rules_out(spec, Scope.ACCOUNT, Scope.REGION):
            return None
        try:
            driver = self._session.driver(spec.offer.cloud)
            host = WorkableHost.of(self._task.task, placement.resources)
            spec = spec_for(self._name, placement, driver, self._plan)
            spec = with_host_minimums(spec, host, self._plan)
            limits = self._session.limits(spec.offer.cloud)
            if reason := obstacle(driver, spec, limits) or out_of_reach(driver, self._buckets):
                self._skip_for_obstacle(spec, reason, exclusions)
                return None
            if shortfalls := self._quota_check.shortfalls(spec):
                if reason := exclusions.add_shortfalls(spec, shortfalls):
                    self._session.say(f"{self._name}: skipping {spec_text(spec)}: {reason}")
                return None
            driver = self._session.driver(spec.offer.cloud)  # a stuck reading keeps the last one
            identity = self._session.identity(spec.offer.cloud, spec.offer.region)
            zones = zones_to_try(driver, spec, placement.resources)
        except AlreadyRefusedError as error:
            self._skip_for_obstacle(spec, str(error), exclusions)
            return None
        except CloudError as error:
            self._skip_for_error(spec, error, exclusions)
            return None
        if not zones:
            reason = f"no allowed zone of {spec.offer.place} is open to the account"
            self._skip_for_obstacle(spec, reason, exclusions)

        for zone in zones:
            clock.raise_if_cancelled()
            spec_in_zone = replace(spec, id=new_id(), zone=zone)
            if exclusions.rules_out(spec_in_zone, *Scope):
                continue
            if reason := self._misses.refusal(spec_in_zone):
                self._skip_for_obstacle(spec_in_zone, reason, exclusions)
            elif cluster := self._try_zone(driver, identity, spec_in_zone, placement, exclusions):
                return cluster
        return None

    def _try_zone(
        self,
        driver: Driver,
        identity: Identity,
        spec: Spec,
        placement: Placement,
        exclusions: Exclusions,
    ) -> Cluster | None:
        billing, placement, cost_notes = repriced(self._session, spec, placement)
        try:
            cluster = self._priced_cluster(driver, identity, spec, placement, billing)
            watch = self._watch_for(cluster, driver, placement)
            cluster.spec = watched_from_first_boot(cluster.spec, watch, driver, self._task.task)
            notes = all_notes(driver, spec, self._task.task, placement.resources, watch)
            self._say_once([*before_first_launch(self._session, driver.cloud), *notes, *cost_notes])
        except CloudError as error:
            self._skip_for_error(spec, error, exclusions)
            return None
        self._warn_of_expiry(driver.cloud, identity, placement.hours)
        _logger.info("Attempt %s, at %s USD a node-hour", spec.id, cluster.hourly_price)
        if watch.has_rules:
            watch_file(self._session.home, spec.id).write(watch)
        try:
            bring_up(self._session, cluster, driver, self._misses)
        except CloudError as error:
            exclusions.add_failure(spec, error)
            # Nodes that came up in vain were billed all the same.
            self._allowance.lose(self._task.name, spend_of(cluster).known_part)
            return None
        return cluster

    def _priced_cluster(
        self, driver: Driver, identity: Identity, spec: Spec, placement: Placement, billing: Billing
    ) -> Cluster:
        """Make the record of an attempt, which is not stored yet."""
        price = agree_price(driver, spec, placement, self._plan, self._task.name, self._allowance)
        spec = replace(spec, public_key=self._session.ssh.public_key(), owner=owner_name())
        return Cluster(
            replace(spec, offer=price.offer, max_price=price.max_bid),
            account=identity.account,
            launch_id=self._launch_id,
            launched_at=clock.now(),
            hourly_price=price.hourly_price,
            disk_hourly_price=billing.disk_hourly,
            prepaid_nodes=placement.prepaid_nodes,
            billed_when_stopped=driver.is_billed_when_stopped(spec),
            extras=Extras.of(billing, driver.keeps_address_when_stopped(spec)),
        )

    def _watch_for(self, cluster: Cluster, driver: Driver, placement: Placement) -> Watch:
        budget_hours = math.inf
        if self._plan.job.enforce_budget:
            hourly = hourly_cost(cluster)
            budget_hours = self._allowance.hours_for(self._task.name, placement, hourly)
            budget_hours = hours_on_the_calendar(cluster, placement.hours, budget_hours)
        return watch_for(
            self._task.task,
            placement.resources,
            ways_of(driver, cluster.spec),
            self._launcher_seconds,
            self.hours_used,
            budget_hours,
        )

    def _say_once(self, notes: Iterable[str]) -> None:
        for caveat in notes:
            if caveat not in self._caveats_said:
                self._caveats_said.add(caveat)
                self._session.say(f"Note: {caveat}")

    def _warn_of_expiry(self, cloud: str, identity: Identity, hours: float) -> None:
        risk = _expiry_risk(identity, hours)
        if risk and cloud not in self._clouds_warned_of:
            self._clouds_warned_of.add(cloud)
            warn(
                f"The {cloud} credentials {risk}. Renew them in time: without them "
                f"{self._name} cannot be torn down."
            )

    def _skip_for_obstacle(self, spec: Spec, reason: str, exclusions: Exclusions) -> None:
        if exclusions.add_obstacle(spec, reason):
            self._session.say(f"{self._name}: skipping {spec_text(spec)}: {reason}")

    def _skip_for_error(self, spec: Spec, error: CloudError, exclusions: Exclusions) -> None:
        self._session.say(f"{self._name}: skipping {spec_text(spec)}: {error}")
        exclusions.add_failure(spec, error)


def _expiry_risk(identity: Identity, hours: float) -> str | None:
    """Say how the credentials may run out within `hours`, or return None."""
    expiry = identity.expires_at
    if expiry is None:
        return "are temporary, and do not say when they expire" if identity.is_temporary else None
    if expiry.timestamp() < clock.now() + hours * 3600:
        return f"expire at {iso(expiry)}, before the task is due to finish"
    return None


def refuse_taken_name(session: Session, name: str) -> None:
    if taken := session.database.find(name):
        raise InputError(
            f"There is already a cluster {name} ({taken.status}). "
            f"Choose another name, or run `offerbook down {name}` first."
        )
