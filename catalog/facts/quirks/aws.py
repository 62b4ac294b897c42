"""What EC2 refuses, and which drivers a machine's image must have."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import TYPE_CHECKING

from catalog import hardware
from catalog.facts.billing import BillingSettings, Volume
from catalog.facts.fabrics import lacking_fabric
from catalog.facts.needs import Limits, Needs, Obstacle, no_access, unsupported
from catalog.facts.self_ending import Ways
from catalog.schema import Offer

if TYPE_CHECKING:
    from catalog.config import Config

# EC2 allows 50 tags, and four are ours.
# https://docs.aws.amazon.com/AWSEC2/latest/UserGuide/Using_Tags.html
_MOST_LABELS = 46
# Compute capabilities. NVIDIA's open kernel modules start at Turing.
_MAXWELL = 5.0
_TURING = 7.5
# These have EFA, and DescribeInstanceTypes gives them no `cluster` placement strategy.
_WITHOUT_CLUSTER_PLACEMENT = ("vt1.",)
# https://docs.aws.amazon.com/ebs/latest/userguide/ebs-volume-types.html
_IO2_IOPS_PER_GB = 1000

HAS_USABLE_FABRIC = True  # a launch sets EFA up


class Drivers(Enum):
    """The kinds of Deep Learning AMI."""

    NVIDIA_OPEN = auto()
    NVIDIA_PROPRIETARY = auto()
    NEURON = auto()


# The proprietary driver cannot be linked to EFA's, and plain Ubuntu lacks EFA's libraries.
# https://docs.aws.amazon.com/dlami/latest/devguide/important-changes.html
# https://awsdocs-neuron.readthedocs-hosted.com/en/latest/deploy/environments/dlami.html
_WITH_EFA = (Drivers.NVIDIA_OPEN, Drivers.NEURON)


def drivers_for(offer: Offer) -> Drivers | None:
    """The kind of image that can run the machine's accelerator, if any can."""
    device = hardware.facts(offer.accelerator, offer.accelerator_variant)
    if device is None or (offer.accelerator_count or 1) < 1:  # a slice needs NVIDIA's GRID driver
        return None
    if device.vendor == "AWS":
        return None if device.name == "Inferentia" else Drivers.NEURON  # it dropped the first chip
    capability = device.compute_capability or _TURING
    if device.vendor != "NVIDIA" or capability < _MAXWELL:
        return None
    return Drivers.NVIDIA_OPEN if capability >= _TURING else Drivers.NVIDIA_PROPRIETARY


def billing_settings(config: "Config") -> BillingSettings:
    from catalog.config.clouds.aws import AwsSettings

    settings = config.settings("aws", AwsSettings)
    return BillingSettings(public_address=settings.public_ip, io2_iops=settings.io2_iops)


def io2_iops(configured: int, disk_gb: int) -> int:
    """Return the IOPS to provision: the configured number, or the most that the size allows."""
    return min(configured, disk_gb * _IO2_IOPS_PER_GB)


def volume(instance_type: str, disk_type: str | None, gb: int, settings: BillingSettings) -> Volume:
    """A gp3 disk is left at the performance that comes with it."""
    return Volume(disk_type, io2_iops(settings.io2_iops, gb) if disk_type == "io2" else 0)


def ways_to_end(offer: Offer, limits: Limits) -> Ways:
    return Ways(stop=offer.market != "spot", delete=True)


def cloud_obstacles(needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    if len(needs.labels) > _MOST_LABELS:
        yield unsupported(f"aws takes at most {_MOST_LABELS} `labels`", "labels")
    for key, value in needs.labels.items():
        if not 0 < len(key) <= 128 or len(value) > 256 or key.lower().startswith("aws:"):
            yield unsupported(
                f"aws refuses the label {key[:40]!r}: a key has 1 to 128 characters and does not "
                "start with `aws:`, and a value has at most 256",
                "labels",
            )


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    if not offer.region:
        yield no_access("the offer names no region; run `offerbook refresh aws`")
    yield from lacking_fabric(offer, needs, "EFA")
    if needs.needs_fabric:
        yield from _efa_obstacles(offer, needs)


def _efa_obstacles(offer: Offer, needs: Needs) -> Iterator[Obstacle]:
    if offer.instance_type.startswith(_WITHOUT_CLUSTER_PLACEMENT):
        yield unsupported(
            f"{offer.instance_type} cannot join the placement group of `network_tier: best`",
            "network_tier",
        )
    if not needs.image_id and drivers_for(offer) not in _WITH_EFA:
        yield unsupported(
            "on aws, only the default images for Trainium and for NVIDIA's GPUs from the T4 on "
            "have the EFA software that `network_tier: best` needs; "
            "set `image_id` to an AMI that has it",
            "network_tier",
        )
