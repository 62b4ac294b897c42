"""The `clouds.aws` section of config.yaml."""

from ipaddress import IPv4Network
from typing import Annotated

from pydantic import AfterValidator, Field

from catalog.config.forms import WithoutBrackets
from catalog.yaml_files import Model

Cidr = Annotated[str, AfterValidator(lambda text: str(IPv4Network(text)))]
SubnetId = Annotated[str, Field(pattern=r"^subnet-[0-9a-f]+$")]


class AwsSettings(Model):
    vpc: str | None = Field(default=None, min_length=1)  # an id or a Name tag
    # Of any regions.
    subnet_ids: Annotated[list[SubnetId], WithoutBrackets] = Field(default_factory=list)
    public_ip: bool = True
    allowed_cidrs: Annotated[list[Cidr], WithoutBrackets] = Field(
        default=["0.0.0.0/0"], min_length=1
    )
    instance_profile: str | None = None
    ssh_user: str = Field(default="ubuntu", pattern=r"^[a-z_][a-z0-9_-]{0,31}$")
    io2_iops: int = Field(default=3000, ge=100, le=256_000)


SETTINGS = AwsSettings
