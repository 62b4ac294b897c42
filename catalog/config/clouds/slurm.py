"""The `clouds.slurm` section of config.yaml."""

import re
from typing import Annotated, Any

from pydantic import Field, field_validator

from catalog.config.clouds.ssh import Address, check_identity_file, parse_address
from catalog.config.forms import WithoutBrackets, counted_in
from catalog.yaml_files import FieldError, Model

MAX_QUEUE_MINUTES = 24 * 60
_CLUSTER_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,62}")
_SLURM_NAME = re.compile(r"\w[\w.@+-]{0,127}")


class SlurmCluster(Model):
    login: str | None = None  # `[user@]host[:port]`. None: Slurm's commands are on this machine
    identity_file: str | None = None  # default: what the user's own ssh would offer
    # Default: all that the user may see.
    partitions: Annotated[list[str], WithoutBrackets] = Field(default_factory=list)
    account: str | None = None
    qos: str | None = None
    max_hours: Annotated[float, counted_in("hour")] | None = Field(
        default=None, ge=1 / 60, le=365 * 24
    )
    queue_minutes: Annotated[float, counted_in("minute")] = Field(
        default=5, gt=0, le=MAX_QUEUE_MINUTES
    )
    gpu_names: dict[str, str] = Field(default_factory=dict)  # by GRES type, or else by partition

    @property
    def address(self) -> Address | None:
        return parse_address(self.login) if self.login else None

    def longest_minutes(self, of_partition: int | None) -> int | None:
        """The time limit of an allocation with no deadline of its own. None is no limit."""
        limits = (of_partition, self.max_hours and round(self.max_hours * 60))
        return min((int(limit) for limit in limits if limit), default=None)

    @field_validator("login")
    @classmethod
    def _is_a_host(cls, login: str) -> str:
        parse_address(login)
        return login

    @field_validator("identity_file")
    @classmethod
    def _is_a_whole_path(cls, path: str) -> str:
        return check_identity_file(path)

    @field_validator("account", "qos")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not _SLURM_NAME.fullmatch(name):
            raise ValueError(f"{name[:80]!r} is not one name. Use letters, digits, '_', '.', '-'.")
        return name


class SlurmSettings(Model):
    clusters: dict[str, SlurmCluster] = Field(default_factory=dict)

    @classmethod
    def home_of(cls, name: str) -> str | None:
        is_of_a_cluster = name in SlurmCluster.public_keys()
        return "in a cluster, under `clusters: {NAME: ...}`" if is_of_a_cluster else None

    @classmethod
    def prepare(cls, values: dict[str, Any]) -> dict[str, Any]:
        clusters = values.get("clusters")
        if not isinstance(clusters, dict):
            return values
        for name, cluster in clusters.items():
            if not _CLUSTER_NAME.fullmatch(str(name)):
                raise FieldError(
                    ("clusters", str(name)),
                    "a cluster's name is up to 63 lower-case letters, digits, '-', '_' and '.'.",
                )
            if not isinstance(cluster, dict | None):
                message = "write `hpc: {login: alice@login1}`, or `hpc: {}` for this machine's."
                raise FieldError(("clusters", name), message)
        return values | {"clusters": {name: cluster or {} for name, cluster in clusters.items()}}


SETTINGS = SlurmSettings
