"""The one rule that says whether an offer can run a task. Plans and launches both use it.

It needs no network, credentials or driver. What is particular to one provider is in its
provider.toml and its module in `catalog.facts.quirks`.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from catalog.facts import registry
from catalog.facts.disks import disk_of_tier, disks_by_tier, has_own_disk
from catalog.facts.endings import why_ended
from catalog.facts.needs import Limits, Needs, Obstacle, impossible, no_access, unsupported
from catalog.facts.providers import Abilities, clouds_where, facts_of
from catalog.facts.quirks import quirk
from catalog.facts.self_ending import ending_obstacle
from catalog.schema import Offer

if TYPE_CHECKING:
    from catalog.config import Config

_ARCH_IN_IMAGE_NAME = {
    "arm64": re.compile(r"(?i)(?<![a-z0-9])(arm64|aarch64)(?![a-z0-9])"),
    "x86_64": re.compile(r"(?i)(?<![a-z0-9])(amd64|x86[_-]64)(?![a-z0-9])"),
}
_CONTAINER_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:/@-]*")


def limits_of(config: "Config", cloud: str) -> Limits:
    """Read the cloud's limits from its settings. Raises InputError for a mistake in them."""
    own_rule = quirk(cloud, "limits")
    limits = own_rule(config) if own_rule and cloud in config.clouds else Limits()
    has_contract = facts_of(cloud).needs_contract and cloud in config.clouds
    return replace(limits, enabled=cloud not in config.disabled_clouds, has_contract=has_contract)


def obstacle(
    offer: Offer,
    needs: Needs,
    limits: Limits,
    moment: datetime,
    abilities: Abilities | None = None,
) -> Obstacle | None:
    """The worst reason why the offer cannot be launched at `moment`, or None if it can.

    Args:
        abilities: the driver's, where it is loaded. A plug-in's may not be among the facts.
    """
    abilities = abilities or known_abilities(offer.cloud)
    on_cloud = cloud_obstacle(offer.cloud, needs, limits, abilities)
    return worst([on_cloud, offer_obstacle(offer, needs, limits, moment, abilities)])


def cloud_obstacle(
    cloud: str, needs: Needs, limits: Limits, abilities: Abilities | None
) -> Obstacle | None:
    """The half of the rule that holds for every offer of a cloud."""
    return worst(_cloud_obstacles(cloud, needs_under(abilities, needs), limits, abilities))


def offer_obstacle(
    offer: Offer, needs: Needs, limits: Limits, moment: datetime, abilities: Abilities | None
) -> Obstacle | None:
    """The half of the rule that depends on the offer."""
    return worst(_offer_obstacles(offer, needs_under(abilities, needs), limits, moment, abilities))


def needs_under(abilities: Abilities | None, needs: Needs) -> Needs:
    """The needs as a driver with these abilities sees them."""
    return needs.where_nodes_are_containers() if abilities and abilities.containers else needs


def fixed_disk_obstacle(offer: Offer, needs: Needs) -> Obstacle | None:
    """A disk that is too small, with which the provider would rent the machine all the same.

    This keeps it out of a plan. A launch does not ask, as an older saved plan may rest on it.
    """
    cloud = offer.cloud
    is_fixed = not facts_of(cloud).abilities.disk_size and not has_own_disk(offer)
    fixed_gb = offer.local_disk_gb if is_fixed else None
    if needs.is_disk_size_set and fixed_gb is not None and needs.disk_gb > fixed_gb:
        reason = f"the {cloud} machine comes with under {needs.disk_gb} GB of disk, which is fixed"
        return impossible(reason, "disk_size")
    return None


def worst(obstacles: Iterable[Obstacle | None]) -> Obstacle | None:
    """The most severe, and the first of equals."""
    found = None
    for other in obstacles:
        if other and (found is None or other.severity > found.severity):
            found = other
    return found


def has_driver(cloud: str) -> bool:
    return cloud in registry.RESERVED_NAMES or cloud in _drivers(tuple(sys.path))


def has_plugin_driver(cloud: str) -> bool:
    return cloud not in registry.RESERVED_NAMES and _drivers(tuple(sys.path)).get(cloud, False)


@lru_cache(maxsize=1)
def _drivers(import_path: tuple[str, ...]) -> dict[str, bool]:
    """Each cloud that has a driver, and whether that is a plug-in's.

    The search for plug-ins is slow, so it is made again only when the path has changed.
    """
    from_plugins = registry.plugins(registry.DRIVERS_GROUP)
    providers = registry.providers().values()
    return {one.name: one.name in from_plugins for one in providers if one.driver}


def known_abilities(cloud: str) -> Abilities | None:
    """What the cloud's driver can do. None if it has none, or is a plug-in that does not say."""
    if not has_driver(cloud):
        return None
    abilities = facts_of(cloud).abilities
    return None if has_plugin_driver(cloud) and abilities == Abilities() else abilities


def _cloud_obstacles(
    cloud: str, needs: Needs, limits: Limits, abilities: Abilities | None
) -> Iterator[Obstacle]:
    if not limits.enabled:
        yield impossible(f"`clouds.{cloud}.enabled` is false in config.yaml")
    if abilities:
        yield from _beyond_abilities(cloud, needs, abilities)
    elif not has_driver(cloud):
        yield no_access(f"Offerbook has no driver for {cloud}")
    if needs.image_id:
        yield from _image_obstacles(cloud, needs.image_id, abilities)
    if needs.container and not _CONTAINER_IMAGE.fullmatch(needs.container):
        reason = "`image_id` must name a container image, as in docker:ubuntu:24.04"
        yield unsupported(reason, "image_id")
    if own_rule := quirk(cloud, "cloud_obstacles"):
        yield from own_rule(needs, limits)


def _beyond_abilities(cloud: str, needs: Needs, abilities: Abilities) -> Iterator[Obstacle]:
    if needs.num_nodes > 1 and not abilities.multi_node:
        yield impossible(f"{cloud} cannot join several nodes into a cluster", "num_nodes")
    if needs.ports and not abilities.ports:
        yield impossible(f"`ports` cannot be opened on {cloud}", "ports")
    elif needs.ports and 0 < facts_of(cloud).max_ports < needs.port_count:
        most = facts_of(cloud).max_ports
        yield impossible(f"at most {most} `ports` can be opened on {cloud}", "ports")
    if needs.image_id and not abilities.image_id:
        yield impossible(f"`image_id` cannot be set on {cloud}", "image_id")
    if needs.needs_machine_to and abilities.containers:
        yield unsupported(f"a node on {cloud} is a container, and cannot {needs.needs_machine_to}")
    if needs.needs_fabric and facts_of(cloud).fabric_left_unused:
        fabric = facts_of(cloud).fabric_left_unused
        reason = f"`network_tier: best` needs {fabric}, which Offerbook does not set up on {cloud}"
        yield unsupported(reason, "network_tier")


def _image_obstacles(cloud: str, image: str, abilities: Abilities | None) -> Iterator[Obstacle]:
    facts = facts_of(cloud)
    hint = f"on {cloud}, `image_id` is {facts.image_form}" if facts.image_form else ""
    # A plug-in's cloud may name its images as another does, as those built on EC2's API do.
    owner = None if has_plugin_driver(cloud) and not facts.image_pattern else _owner_of_image(image)
    if owner and owner != cloud:
        yield impossible(hint or f"`image_id` names an image of {owner}", "image_id")
    elif abilities and abilities.containers:
        if not _CONTAINER_IMAGE.fullmatch(image.removeprefix("docker:")):
            reason = f"`image_id` must name a container image on {cloud}, as in docker:ubuntu:24.04"
            yield unsupported(reason, "image_id")
    elif facts.image_pattern and not owner:
        if "/" in image and _CONTAINER_IMAGE.fullmatch(image):
            hint += f"; for a container image, write docker:{image}"
        yield unsupported(hint, "image_id")


def _owner_of_image(image: str) -> str | None:
    """The cloud whose way of naming images this is, if it is only one's."""
    if image.startswith("docker:"):
        return None
    owners = clouds_where(
        lambda facts: facts.image_pattern and re.fullmatch(facts.image_pattern, image)
    )
    return owners[0] if owners else None


def _offer_obstacles(
    offer: Offer, needs: Needs, limits: Limits, moment: datetime, abilities: Abilities | None
) -> Iterator[Obstacle]:
    cloud = offer.cloud
    if ended := why_ended(offer, moment):
        yield impossible(ended)
    for image in filter(None, (needs.image_id, needs.container)):
        image_arch = arch_of_image(image)
        if image_arch and offer.arch and image_arch != offer.arch:
            reason = f"`image_id` is for {image_arch}, and the machine is {offer.arch}"
            yield impossible(reason, "image_id")
    if not has_own_disk(offer):
        yield from _disk_obstacles(offer, needs)
    if abilities and offer.market not in abilities.markets:
        yield no_access(f"Offerbook cannot launch {offer.market} machines on {cloud}")
    if abilities and (cannot_end := ending_obstacle(offer, needs, limits, abilities)):
        yield cannot_end
    if own_rule := quirk(cloud, "offer_obstacles"):
        yield from own_rule(offer, needs, limits)


def arch_of_image(image: str) -> str | None:
    """The architecture that an image's name says it is for, if it names just one."""
    named = [name for name, pattern in _ARCH_IN_IMAGE_NAME.items() if pattern.search(image)]
    return named[0] if len(named) == 1 else None


def _disk_obstacles(offer: Offer, needs: Needs) -> Iterator[Obstacle]:
    cloud, facts = offer.cloud, facts_of(offer.cloud)
    sizes = facts.boot_disk_sizes
    if needs.disk_gb not in sizes:
        reason = f"on {cloud}, `disk_size` is from {sizes[0]} to {sizes[-1]:,} GB"
        yield impossible(reason, "disk_size")
    if disks_by_tier(cloud) and disk_of_tier(cloud, needs.disk_tier) is None:
        reason = f"{cloud} has no boot disk for `disk_tier: {needs.disk_tier}`; use `best`"
        yield impossible(reason, "disk_tier")
