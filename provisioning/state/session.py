"""What every operation needs: the user's state, config, drivers and logs."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path

from catalog import Catalog
from catalog.config import Config, load_cloud_config, load_config
from catalog.errors import (
    InputError,
    NewerFormatError,
    OfferbookError,
    OfferbookWarning,
    PluginError,
    StoreError,
    close_matches,
    did_you_mean,
)
from catalog.facts import registry
from catalog.facts.eligibility import limits_of
from catalog.facts.needs import Limits
from catalog.paths import Home, resolve_home
from catalog.rates.book import RateBook
from cloud_apis.errors import CloudError, Scope
from cloud_apis.logs import get_logger, redact
from provisioning import launch_log
from provisioning.driver import Driver, Identity, State
from provisioning.errors import WrongAccountError
from provisioning.state.cluster import Cluster, Status
from provisioning.state.database import Database
from provisioning.state.ssh_config import SshFiles

MAX_NAME_LENGTH = 40
Say = Callable[[str], None]

_logger = get_logger(__name__)


def cluster_name(text: str) -> str:
    """The name in lower case, which is safe in a path, a tag and an SSH config."""
    name = text.strip().lower()
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(r"[a-z]([a-z0-9_-]*[a-z0-9])?", name):
        raise InputError(
            f"{text[:80]!r} cannot name a cluster. Use up to {MAX_NAME_LENGTH} letters, digits, "
            "'-' and '_', starting with a letter and ending with a letter or digit."
        )
    return name


class Session:
    """One operation's view of a home. Each thread that calls providers needs its own."""

    def __init__(self, home: Home = None, say: Say | None = None) -> None:
        self.home = resolve_home(home)
        self.database = Database(self.home / "clusters")
        self.ssh = SshFiles(self.home / "ssh")
        self.log_folder = self.home / "logs"
        self._say = say
        self._config: Config | None = None
        self._limits: dict[str, Limits] = {}
        self._drivers: dict[str, Driver] = {}
        self._identities: dict[tuple[str, str | None], Identity] = {}

    def for_another_thread(self) -> "Session":
        """A session with the same settings, and drivers of its own."""
        session = Session(self.home, self._say)
        session._config = self._config
        return session

    def say(self, message: str) -> None:
        """Tell the user, and the log."""
        _logger.info("%s", message)
        if self._say:
            with suppress(OSError):  # a closed terminal or pipe must not cut a teardown short
                self._say(redact(message))

    # Settings and drivers

    def require_config(self) -> Config:
        """Read all of config.yaml, as a launch must. Later edits do not affect this session.

        Raises:
            InputError: there is a mistake anywhere in the file.
        """
        if self._config is None:
            self._config = load_config(self.home)
        return self._config

    @cached_property
    def catalog(self) -> Catalog:
        return _catalog_of(self.home)

    @cached_property
    def rate_book(self) -> RateBook:
        """The rates of disks and addresses, as they stood when first asked for."""
        return self.catalog.rate_book

    @cached_property
    def clouds_proved(self) -> set[str]:
        """Those on which a machine has run, from this home."""
        clusters = self.database.clusters(ended_too=True)
        return {cluster.spec.offer.cloud for cluster in clusters if cluster.has_run}

    def limits(self, cloud: str) -> Limits:
        """What config.yaml allows on the cloud. A launch asks for each of thousands of offers."""
        if cloud not in self._limits:
            self._limits[cloud] = limits_of(self.require_config(), cloud)
        return self._limits[cloud]

    def _config_for(self, cloud: str) -> Config:
        """All of config.yaml, which a plug-in may read. Failing that, the cloud's part."""
        try:
            return self.require_config()
        except (OfferbookError, OfferbookWarning) as error:  # a program may raise its warnings
            _logger.info("Using only the settings of %s: %s", cloud, error)
            return load_cloud_config(cloud, self.home)

    def mistake_hiding_settings(self, cloud: str) -> str | None:
        """If the cloud has no section in config.yaml, a mistake there that could be the reason."""
        if cloud in self._config_for(cloud).clouds:
            return None
        try:
            unknown_names = self.require_config().clouds.keys() - registry.providers().keys()
        except (OfferbookError, OfferbookWarning) as error:
            return str(error)
        if misspelt := close_matches(cloud, unknown_names):
            return f"config.yaml has settings for {misspelt[0]!r}, and none for {cloud}."
        return None

    def driver(self, cloud: str) -> Driver:
        """Raises CloudError if there is none, and InputError if its own settings are wrong."""
        if cloud not in self._drivers:
            self._drivers[cloud] = _driver_class(cloud)(self._config_for(cloud))
        return self._drivers[cloud]

    def identity(self, cloud: str, region: str | None) -> Identity:
        if (cloud, region) not in self._identities:
            self._identities[cloud, region] = self.driver(cloud).identity(region)
        return self._identities[cloud, region]

    def forget_credentials(self) -> None:
        """Read the credentials afresh at their next use, since they may have been renewed."""
        self._drivers.clear()
        self._identities.clear()

    def abandon_driver(self, cloud: str) -> None:
        """Leave the cloud's driver to a thread that is stuck in it. The next use makes another."""
        self._drivers.pop(cloud, None)
        self._identities = {key: who for key, who in self._identities.items() if key[0] != cloud}

    def owners_driver(self, cluster: Cluster) -> Driver:
        """A driver that is proved to look where the cluster is.

        Under another account or other settings it would find nothing, and that must never be
        taken for "gone".

        Raises:
            WrongAccountError: the credentials are someone else's.
            InputError: the cloud's settings cannot be read, and the defaults will not do.
        """
        try:
            return self._configured_driver(cluster)
        except (InputError, NewerFormatError) as config_error:
            driver = _default_driver_that_sees(cluster)
            if driver is None:
                raise
            self.say(f"{cluster.name}: reached with default settings, because of: {config_error}")
            return driver

    def _configured_driver(self, cluster: Cluster) -> Driver:
        offer = cluster.spec.offer
        driver = self.driver(offer.cloud)
        identity = self.identity(offer.cloud, offer.region)
        if identity.account != cluster.account:
            if identity.exact or not driver.resources(cluster.spec):
                raise WrongAccountError(
                    f"{cluster.name} belongs to {cluster.account} on {offer.cloud}, but the "
                    f"credentials are for {identity.account}. Switch back to its owner's."
                )
            cluster.account = identity.account  # a new key that sees the cluster is its owner's
        return driver

    # Clusters

    def find(self, name: str) -> Cluster:
        """Raises InputError if there is no such cluster."""
        cluster = self.database.find(cluster_name(name))
        if cluster is None:
            names = [other.name for other in self.database.entries()]
            hint = did_you_mean(name, names, 1)
            raise InputError(f"There is no cluster {name!r}.{hint} `offerbook status` lists them.")
        return cluster

    @contextmanager
    def holding(self, name: str, wait: float = 10) -> Iterator[Cluster]:
        """Yield the cluster, which no other process can change meanwhile, and write to its log."""
        with self.database.lock(cluster_name(name), wait):
            cluster = self.find(name)
            with self.logging_for(cluster.name, cluster.launch_id):
                yield cluster

    def save(self, cluster: Cluster, event: str | None = None) -> None:
        """A full disk must not keep machines running, so stopping and deleting go on unrecorded."""
        try:
            self.database.save(cluster, event)
        except StoreError:
            if cluster.status not in (Status.STOPPING, Status.TERMINATING):
                raise

    def record(self, cluster: Cluster, event: str) -> None:
        """Save the cluster with an event, and tell the user of it."""
        self.save(cluster, event)
        self.say(f"{cluster.name}: {event}")

    # Logs

    def log_path(self, name: str, launch_id: str) -> Path:
        return self.log_folder / f"{name}.{launch_id}.log"

    def logging_for(self, name: str, launch_id: str) -> AbstractContextManager[None]:
        """Within this, what the thread logs is added to the log of that launch."""
        return launch_log.writing_to(self.log_path(name, launch_id))

    def remove_old_logs(self) -> None:
        in_use = {self.log_path(live.name, live.launch_id) for live in self.database.clusters()}
        launch_log.remove_old_logs(self.log_folder, in_use)


@lru_cache(maxsize=1)
def _catalog_of(home: Path) -> Catalog:
    """A launch plans in one session and creates in another, and need open only one database."""
    return Catalog(home)


def _driver_class(cloud: str) -> type[Driver]:
    # These are scoped to the account so that a launch goes on to other clouds.
    try:
        driver_class: type[Driver] | None = registry.load("driver", cloud)
    except PluginError as error:
        raise CloudError(str(error), scope=Scope.ACCOUNT) from error
    if driver_class is None:
        raise CloudError(
            f"Offerbook has prices for {cloud}, but cannot launch there.", scope=Scope.ACCOUNT
        )
    return driver_class


def _default_driver_that_sees(cluster: Cluster) -> Driver | None:
    """A driver with no settings, if it has the owner's account and lists all that is recorded."""
    offer = cluster.spec.offer
    try:
        driver = _driver_class(offer.cloud)(Config())
        if driver.identity(offer.region).account != cluster.account:
            return None
        listed = {(resource.kind, resource.id) for resource in driver.resources(cluster.spec)}
    except OfferbookError as error:
        _logger.info("The default settings do not reach %s: %s", cluster.name, error)
        return None
    recorded = {
        (resource.kind, resource.id)
        for resource in cluster.resources
        if resource.state is not State.GONE
    }
    return driver if listed and listed >= recorded else None
