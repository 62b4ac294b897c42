"""What Azure refuses, and which of its sizes can boot from a premium disk."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from catalog.facts import disks
from catalog.facts.billing import BillingSettings
from catalog.facts.fabrics import lacking_fabric
from catalog.facts.needs import Limits, Needs, Obstacle, impossible, unsupported
from catalog.facts.self_ending import Ways
from catalog.query.sql_text import literal
from catalog.schema import Offer

if TYPE_CHECKING:
    from catalog.config import Config

_PREMIUM_DISK = "Premium_LRS"
# An "s" among a size's letters means premium storage. The M series has it without the letter.
_PREMIUM_SIZES = r"(?i)^Standard_(M\d|[^_]*s)"
# A plan has only the name. A `_cc_` size hosts confidential VMs, and is not one itself.
_CONFIDENTIAL = re.compile(r"Standard_(NCC|[DE]C\d+i?[ae](?!.*_cc_))", re.IGNORECASE)
# Microsoft names neither a GRID nor a CUDA driver for this series.
# https://learn.microsoft.com/en-us/azure/virtual-machines/linux/n-series-driver-setup
_WITHOUT_DRIVER = re.compile(r"Standard_NC\d+ads_A10_v4", re.IGNORECASE)
# Of 50 tags, four are ours.
_MOST_LABELS = 46
_TAG_NAME = re.compile(r"[^<>%&\\?/]{1,512}")
# https://learn.microsoft.com/en-us/azure/virtual-machines/setup-infiniband
_MOST_IN_AVAILABILITY_SET = 200
# A shutdown schedule has a time of day and no date.
SCHEDULE_HOURS = 23.5

_HPC = "microsoft-dsvm:ubuntu-hpc:{}:latest"
# Plain Ubuntu lacks InfiniBand's drivers and libraries, which every HPC image has.
# https://learn.microsoft.com/en-us/azure/virtual-machines/azure-hpc-vm-images
INFINIBAND_IMAGE = _HPC.format("2204")
# The GRID driver does not build on the 6.11 kernel that 24.04 may bring.
GRID_IMAGE = "Canonical:0001-com-ubuntu-server-jammy:22_04-lts-gen2:latest"
ACCELERATOR_IMAGES = {
    "T4": _HPC.format("2204"),
    "A100": _HPC.format("2204"),
    "A100-80GB": _HPC.format("2204"),
    "H100": _HPC.format("2204"),
    "H200": _HPC.format("2204"),
    "V100": _HPC.format("2204-v100"),
    "V100-32GB": _HPC.format("2204-v100"),
    "MI300X": _HPC.format("2204-rocm"),
    # These are virtual GPUs, whole or not, which the CUDA driver in the HPC image cannot run.
    # https://learn.microsoft.com/en-us/azure/virtual-machines/extensions/hpccompute-gpu-linux
    "A10": GRID_IMAGE,
    "M60": GRID_IMAGE,
}

HAS_USABLE_FABRIC = True  # a launch sets InfiniBand up


def can_boot(size: str, disk_type: str | None) -> bool:
    """Whether a machine of this size takes a boot disk of this type."""
    return disk_type != _PREMIUM_DISK or bool(re.match(_PREMIUM_SIZES, size))


def unbootable_sql(disk_type: str) -> str | None:
    """The opposite of `can_boot`, as a condition on offers."""
    if disk_type != _PREMIUM_DISK:
        return None
    return f"NOT regexp_matches(instance_type, {literal(_PREMIUM_SIZES)})"


def limits(config: "Config") -> Limits:
    from catalog.config.clouds.azure import AzureSettings

    settings = config.settings("azure", AzureSettings)
    return Limits(regions=tuple(settings.subnets), has_ending_rights=bool(settings.ending_identity))


def billing_settings(config: "Config") -> BillingSettings:
    from catalog.config.clouds.azure import AzureSettings

    return BillingSettings(public_address=config.settings("azure", AzureSettings).public_ip)


def not_counted(offer: Offer, disk_tier: str | None) -> Iterator[str]:
    if disks.boot_disk(offer, disk_tier).type != _PREMIUM_DISK:
        yield "the operations that azure bills on a Standard disk"


def zone_names() -> list[str]:
    return list("123456789")


def ways_to_end(offer: Offer, limits: Limits) -> Ways:
    can_stop = offer.market != "spot"
    timer_hours = SCHEDULE_HOURS if can_stop else 0
    if limits.has_ending_rights:
        return Ways(stop=can_stop, delete=True, timer_hours=timer_hours)
    return Ways(timer_hours=timer_hours, advice="set `clouds.azure.ending_identity`")


def cloud_obstacles(needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    labels = needs.labels.items()
    all_fit = all(_TAG_NAME.fullmatch(name) and len(value) <= 256 for name, value in labels)
    if len(labels) > _MOST_LABELS or not all_fit:
        yield unsupported(
            f"azure takes {_MOST_LABELS} labels, with names of up to 512 characters and "
            "none of <>%&\\?/, and values of up to 256",
            "labels",
        )
    if needs.needs_fabric and needs.num_nodes > _MOST_IN_AVAILABILITY_SET:
        reason = f"`network_tier: best` joins at most {_MOST_IN_AVAILABILITY_SET} nodes on azure"
        yield unsupported(reason, "network_tier")


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    size, accelerator = offer.instance_type, offer.accelerator
    if limits.regions and offer.region not in limits.regions:
        yield unsupported(f"clouds.azure.subnets names subnets only in {', '.join(limits.regions)}")
    if _CONFIDENTIAL.match(size):
        yield unsupported("Offerbook cannot launch azure's confidential VMs")
    if needs.disk_tier and not can_boot(size, disks.boot_disk(offer, needs.disk_tier).type):
        reason = "azure sizes with no `s` in their name take `disk_tier: medium` at most"
        yield impossible(reason, "disk_tier")
    if accelerator and not needs.image_id and accelerator not in ACCELERATOR_IMAGES:
        yield unsupported(
            f"no stock azure image is known to have a driver for {accelerator}; set `image_id`"
        )
    if _WITHOUT_DRIVER.match(size) and not needs.image_id:
        yield unsupported("azure names no GPU driver for NCads A10 v4 sizes; set `image_id`")
    yield from lacking_fabric(offer, needs, "InfiniBand")
    if needs.needs_fabric and offer.market == "spot":
        # https://github.com/kubernetes-sigs/cluster-api-provider-azure/issues/4432
        reason = "azure's spot machines cannot join the availability set of `network_tier: best`"
        yield unsupported(reason, "network_tier")
    if needs.needs_fabric and (offer.zone or needs.needs_zone):
        yield unsupported(
            "on azure, `network_tier: best` needs an availability set, which cannot be held to a "
            "zone; name no zone of this region in `infra` or `exclude`"
        )
