"""The `clouds.kubernetes` section of config.yaml."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from catalog.config.forms import WithoutBrackets, counted_in, in_any_case
from catalog.config.prices import Money
from catalog.yaml_files import Model

Names = Annotated[list[str], WithoutBrackets]
ServiceType = Literal["LoadBalancer", "NodePort", "ClusterIP"]


class KubernetesSettings(Model):
    contexts: Names = Field(default_factory=list)  # default: the current one
    tolerate: Names = Field(default_factory=list)  # keys of taints that jobs may ignore
    # Default: the context's own.
    namespace: str | None = Field(default=None, pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")
    image: str | None = None  # for jobs with no `image_id`
    image_pull_secrets: Names = Field(default_factory=list)
    service_account: str | None = None  # without one, a pod gets no token
    # For pods with a device. Default: `nvidia` for its GPUs, if the cluster has it. "" is for none.
    gpu_runtime_class: str | None = None
    # For `ports`.
    service_type: Annotated[ServiceType, in_any_case(*get_args(ServiceType))] = "LoadBalancer"
    load_balancer_hourly: Money | None = None  # what the cluster's own cloud bills for one
    apparmor_unconfined: bool = True
    # With no node, or no image.
    stuck_seconds: Annotated[float, counted_in("second")] = Field(default=15, ge=0, le=600)


SETTINGS = KubernetesSettings
