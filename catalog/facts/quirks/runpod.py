"""Which pods RunPod makes, and how much disk they take."""

from collections.abc import Iterator

from catalog.facts.disks import Disk, disks_by_tier
from catalog.facts.needs import Limits, Needs, Obstacle, impossible, needs_refresh, unsupported
from catalog.hardware import facts
from catalog.schema import Offer

# By the generation in a CPU flavour's name: https://docs.runpod.io/flash/configuration/cpu-types
_DISK_GB_PER_VCPU = {"cpu3": 10, "cpu5": 15}


def boot_disk(offer: Offer) -> Disk:
    """There is one kind of disk, and a CPU pod's is limited by its vCPUs."""
    disk = disks_by_tier("runpod")["medium"]
    if offer.accelerator or not offer.vcpus:
        return disk
    known = (gb for name, gb in _DISK_GB_PER_VCPU.items() if name in offer.instance_type)
    per_vcpu = next(known, min(_DISK_GB_PER_VCPU.values()))
    return disk._replace(most_gb=int(per_vcpu * offer.vcpus))


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    data = offer.launch_data
    if not (data.get("cloud") and (data.get("gpu") or data.get("cpu"))):
        yield needs_refresh(offer.cloud)
    if offer.arch == "arm64" and not needs.image_id:
        yield unsupported("RunPod has no image for Arm hosts; set `image_id`")
    # https://docs.runpod.io/pods/networking
    if needs.num_nodes > 1 and not (offer.region and _is_nvidia(offer)):
        reason = "RunPod joins only NVIDIA pods in a named data centre into a cluster"
        yield impossible(reason, "num_nodes")
    if needs.is_disk_size_set and needs.disk_gb > boot_disk(offer).most_gb:
        reason = "a RunPod CPU pod takes 10 or 15 GB of disk a vCPU; lower `disk_size` or add vCPUs"
        yield impossible(reason, "disk_size")


def _is_nvidia(offer: Offer) -> bool:
    device = facts(offer.accelerator)
    return device is not None and device.vendor == "NVIDIA"
