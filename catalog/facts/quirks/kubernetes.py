"""What no pod can be made for."""

import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from catalog.facts.billing import BillingSettings
from catalog.facts.needs import Limits, Needs, Obstacle, impossible, no_access, unsupported
from catalog.schema import Offer

if TYPE_CHECKING:
    from catalog.config import Config

_TPU_TOPOLOGY = "cloud.google.com/gke-tpu-topology"
# https://kubernetes.io/docs/concepts/overview/working-with-objects/labels
_WORD = r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?"
_DOMAIN_PART = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_LABEL_KEY = re.compile(rf"(?:{_DOMAIN_PART}(?:\.{_DOMAIN_PART})*/)?{_WORD}", re.ASCII)
_LABEL_VALUE = re.compile(rf"(?:{_WORD})?", re.ASCII)

HAS_USABLE_FABRIC = True  # the machines' owner has set it up


def billing_settings(config: "Config") -> BillingSettings:
    from catalog.config.clouds.kubernetes import KubernetesSettings

    settings = config.settings("kubernetes", KubernetesSettings)
    return BillingSettings(
        load_balancer=settings.service_type == "LoadBalancer",
        load_balancer_hourly=settings.load_balancer_hourly,
    )


def cloud_obstacles(needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    for key, value in needs.labels.items():
        if not (_LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value)):
            yield unsupported(
                f"Kubernetes does not take the label {key!r}: use up to 63 letters, digits, "
                "'-', '_' and '.' in its name and value, with a letter or digit at each end",
                "labels",
            )


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    data = offer.launch_data
    selector = data.get("node_selector")
    if not (isinstance(selector, dict) and offer.vcpus and offer.memory_gib):
        yield no_access(
            "the offer does not say which nodes it is on; run `offerbook refresh kubernetes`"
        )
        return
    largest_gb = data.get("largest_disk_gb")
    if needs.is_disk_size_set and isinstance(largest_gb, int) and needs.disk_gb > largest_gb:
        yield impossible(f"these nodes give a pod at most {largest_gb:,} GB of disk", "disk_size")
    topology = selector.get(_TPU_TOPOLOGY)
    if topology and _chips_in(topology) > data.get("resource_count", 0):
        yield unsupported(
            f"a {topology} TPU slice spans several nodes, which Offerbook cannot join"
        )


def _chips_in(topology: str) -> int:
    """Return how many chips a TPU topology, such as "2x4", has."""
    return math.prod(int(side) for side in re.findall(r"\d+", topology))
