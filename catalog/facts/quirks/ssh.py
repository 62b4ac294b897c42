"""What a pool of the user's own hosts cannot give."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from catalog.facts.needs import Limits, Needs, Obstacle, impossible, needs_refresh
from catalog.schema import Offer

if TYPE_CHECKING:
    from catalog.config import Config

HAS_USABLE_FABRIC = True  # the machines' owner has set it up


def limits(config: "Config") -> Limits:
    from catalog.config.clouds.ssh import SshSettings

    return Limits(regions=tuple(config.settings("ssh", SshSettings).pools))


def offer_obstacles(offer: Offer, needs: Needs, limits: Limits) -> Iterator[Obstacle]:
    hosts = offer.launch_data.get("hosts")
    if not (isinstance(hosts, list) and offer.region):
        yield needs_refresh("ssh")
    elif limits.regions and offer.region not in limits.regions:
        yield impossible(f"the pool {offer.region} is no longer in config.yaml")
    elif needs.num_nodes > len(hosts):
        count = "1 host" if len(hosts) == 1 else f"{len(hosts)} hosts"
        reason = f"the pool {offer.region} had {count} of this kind at the last refresh"
        yield impossible(reason, "num_nodes")
