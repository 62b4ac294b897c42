"""What an allocation cannot give."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from catalog.facts.needs import Limits, Needs, Obstacle, impossible, needs_refresh, unsupported
from catalog.schema import Offer

if TYPE_CHECKING:
    from catalog.config import Config

HAS_USABLE_FABRIC = True  # the machines' owner has set it up


def limits(config: "Config") -> Limits:
    from catalog.config.clouds.slurm import SlurmSettings

    return Limits(regions=tuple(config.settings("slurm", SlurmSettings).clusters))


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    data = offer.launch_data
    if not (isinstance(data.get("request"), dict) and offer.region):
        yield needs_refresh("slurm")
        return
    if limits.regions and offer.region not in limits.regions:
        yield impossible(f"the Slurm cluster {offer.region} is no longer in config.yaml")
    partition = f"the partition {offer.zone}"
    least, most = data.get("min_nodes", 1), data.get("max_nodes", math.inf)
    if needs.num_nodes > most:
        yield impossible(f"{partition} gives a job at most {most} of these nodes", "num_nodes")
    elif needs.num_nodes < least:
        yield impossible(f"{partition} takes only jobs of {least} nodes or more")
    # Slurm accepts such a job, and never starts it: EnforcePartLimits, in
    # https://slurm.schedmd.com/slurm.conf.html
    minutes = data.get("max_minutes")
    if minutes and needs.max_hours and minutes < needs.max_hours * 60 < math.inf:
        yield unsupported(f"{partition} ends a job after {minutes / 60:.4g} h, before `max_hours`")


def longest_hours(offer: Offer) -> float:
    return float(offer.launch_data.get("max_minutes") or math.inf) / 60


def remarks(offer: Offer) -> Iterator[str]:
    if (hours := longest_hours(offer)) < math.inf:
        yield f"Slurm ends a job in {offer.zone} after {hours:.4g} h, whatever is running"
