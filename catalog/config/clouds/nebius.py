"""The `clouds.nebius` section of config.yaml."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from catalog.config.forms import in_any_case
from catalog.yaml_files import Model

AddressKind = Literal["dynamic", "static", "none"]


class Filesystem(Model):
    """An existing shared filesystem, which every node mounts."""

    id: str = Field(min_length=1)
    path: str = Field(pattern=r"^/.*[^/]")
    read_only: bool = False


class RegionSettings(Model):
    subnet: str | None = None  # default: the project's default subnet
    security_group: str | None = None  # default: a new one for each cluster
    fabrics: dict[str, str] = Field(default_factory=dict)  # InfiniBand fabrics, by platform
    gpu_clusters: dict[str, str] = Field(default_factory=dict)  # ids of those to reuse, by fabric
    filesystems: list[Filesystem] = Field(default_factory=list)


class NebiusSettings(Model):
    credentials_file: str | None = None  # a service account's key
    tenant: str | None = None  # default: the only one that the credentials can see
    projects: dict[str, str] = Field(default_factory=dict)  # ids by region; default: looked up
    public_address: Annotated[AddressKind, in_any_case(*get_args(AddressKind))] = "dynamic"
    regions: dict[str, RegionSettings] = Field(default_factory=dict)

    def of_region(self, region: str | None) -> RegionSettings:
        return self.regions.get(region or "") or RegionSettings()


SETTINGS = NebiusSettings
