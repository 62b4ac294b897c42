"""The `clouds.gcp` section of config.yaml."""

from ipaddress import IPv4Network
from typing import Annotated

from pydantic import Field

from catalog.config.forms import WithoutBrackets
from catalog.yaml_files import Model

Name = Annotated[str, Field(pattern=r"^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$")]
Network = Annotated[IPv4Network, Field(strict=False)]


class GcpSettings(Model):
    project: str | None = None  # default: the environment's, then the credentials' own
    network: Name = "default"
    subnetwork: Name | None = None  # needed where the network has several in a region
    public_ip: bool = True
    # Who may reach SSH and the job's ports.
    source_ranges: Annotated[list[Network], WithoutBrackets] = Field(
        default=[IPv4Network("0.0.0.0/0")], min_length=1
    )
    service_account: str | None = None  # the e-mail address that the machines act as
    sustained_use: bool = True  # an invoiced account gets no such discount


SETTINGS = GcpSettings
