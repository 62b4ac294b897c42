"""Putting one request's offers through the rule of eligibility and the stored quotas."""

from datetime import timedelta
from operator import attrgetter
from typing import Any

from catalog.facts import eligibility
from catalog.facts.disks import Disk, boot_disk
from catalog.facts.endings import ends_at
from catalog.facts.needs import Needs, Obstacle, Severity, impossible
from catalog.facts.quirks import quirk
from catalog.quotas import Quota, Shortfall
from catalog.schema import Offer
from optimizer.circumstances import Circumstances
from optimizer.constraints import Request
from optimizer.hours import ANY_LENGTH, Lasting
from optimizer.needs import needs_of
from optimizer.zones import names_zones, needs_zone

_machine_of = attrgetter(
    *("cloud", "instance_type", "offer_id", "market", "provider_data"),
    *("accelerator", "accelerator_count", "arch", "fabric", "local_disk_gb"),
)


class Judge:
    """Judges each kind of machine once: most are sold in dozens of places."""

    def __init__(
        self, request: Request, circumstances: Circumstances, lasting: Lasting = ANY_LENGTH
    ) -> None:
        self._request, self._circumstances = request, circumstances
        self._lasting = lasting
        self.quotas_met: set[Quota] = set()  # those that a shortfall rested on
        self._has_regional_image = isinstance(request.resources.image_id, dict)
        self._names_zones = names_zones(request.resources)
        self._needs: dict[tuple[int, str | None, bool], Needs] = {}
        self._on_cloud: dict[tuple[str, int, str | None], Obstacle | None] = {}
        self._on_kind: dict[tuple[Any, ...], Obstacle | None] = {}

    def rules_out(self, obstacle: Obstacle | None) -> bool:
        """Whether an offer with this obstacle stays out of the plan and its failover lists."""
        if obstacle is None or self._circumstances.is_first_rules:
            return False
        return obstacle.severity is Severity.IMPOSSIBLE or self._circumstances.launchable_only

    def cloud_obstacle(self, cloud: str) -> Obstacle | None:
        """What stands in the way of every offer of the cloud."""
        return self._cloud_obstacle(cloud, self._request.num_nodes, None)

    def goes_by_region(self, cloud: str) -> bool:
        """Whether one machine of the cloud may be judged differently in two regions."""
        return self._has_regional_image or self._names_zones or cloud in self._circumstances.limits

    def obstacle(self, offer: Offer, nodes: int) -> Obstacle | None:
        is_regional = self.goes_by_region(offer.cloud)
        region = offer.region if is_regional else offer.region is None
        kind = _machine_of(offer), region, offer.zone is None, nodes
        if kind not in self._on_kind:
            self._on_kind[kind] = self._judged(offer, nodes)
        return self._on_kind[kind]

    def may_lack_fabric(self, offer: Offer, nodes: int) -> bool:
        return nodes > 1 and offer.cloud in self._request.fabrics_untold

    def disk_size(self, offer: Offer, disk: Disk, gb: float) -> float:
        """Under the first rules, every cloud had the same default."""
        wanted = self._request.resources
        is_stated = bool(wanted.disk_size) or self._circumstances.is_first_rules
        image = wanted.image_id and self._needs_in(offer.region, 1).image_id
        return disk.size_for(gb, is_stated=is_stated, has_own_image=bool(image))

    def shortfall(self, offer: Offer, nodes: int) -> Shortfall | None:
        """The stored limit that the cluster would be over. Use changes too fast to count."""
        quotas = self._circumstances.quotas
        if offer.cloud not in quotas.clouds:
            return None
        needs = self._needs_in(None, nodes)
        disk = boot_disk(offer, needs.disk_tier)
        disk_gb = self.disk_size(offer, disk, needs.disk_gb)
        shortfall = quotas.shortfall(offer, nodes, disk_gb, disk.type, count_use=False)
        if shortfall:
            self.quotas_met.update(shortfall.basis)
        return shortfall

    def _judged(self, offer: Offer, nodes: int) -> Obstacle | None:
        cloud, moment = offer.cloud, self._circumstances.moment
        region = offer.region if self._has_regional_image else None
        is_zonal = self._names_zones and needs_zone(self._request.resources, offer)
        needs = self._needs_in(region, nodes, is_zonal)
        on_offer = eligibility.offer_obstacle(
            offer,
            needs,
            self._circumstances.limits_on(cloud),
            moment,
            eligibility.known_abilities(cloud),
        )
        found = [self._cloud_obstacle(cloud, nodes, region), on_offer]
        if not self._circumstances.is_first_rules:
            found.append(eligibility.fixed_disk_obstacle(offer, needs))
        hours = self._lasting.on(offer)
        end = ends_at(offer) if hours else None
        if end and end < moment + timedelta(hours=hours):
            reason = f"{offer.instance_type} is gone on {end:%Y-%m-%d}, before the task would end"
            found.append(impossible(reason))
        longest_hours = quirk(cloud, "longest_hours")
        if longest_hours and hours > (limit := longest_hours(offer)):
            reason = f"{offer.place} ends a job after {limit:.4g} h, before the task would end"
            found.append(impossible(reason))
        return eligibility.worst(found)

    def _cloud_obstacle(self, cloud: str, nodes: int, region: str | None) -> Obstacle | None:
        key = cloud, nodes, region
        if key not in self._on_cloud:
            self._on_cloud[key] = eligibility.cloud_obstacle(
                cloud,
                self._needs_in(region, nodes),
                self._circumstances.limits_on(cloud),
                eligibility.known_abilities(cloud),
            )
        return self._on_cloud[key]

    def _needs_in(self, region: str | None, nodes: int, is_zonal: bool = False) -> Needs:
        key = nodes, region, is_zonal
        if key not in self._needs:
            self._needs[key] = needs_of(self._request.resources, *key)
        return self._needs[key]
