"""Launches instances on Verda."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from catalog.facts.providers import facts_of
from catalog.facts.quirks.verda import MOST_TAGS
from cloud_apis.errors import CapacityError, RejectedError
from cloud_apis.keyed_client import Item
from cloud_apis.quotes import Quote, expected_shape
from cloud_apis.refusals import InUseError, one_line
from cloud_apis.verda import VerdaClient, default_image
from provisioning.driver import (
    NODE,
    Created,
    Host,
    Resource,
    Spec,
    State,
    Tagged,
    parse_node_name,
)
from provisioning.drivers._kit.account import SSH_KEY, Account, Collection, id_in
from provisioning.drivers._kit.account_key import AccountKeyDriver
from provisioning.drivers._kit.first_boot import FirstBoot
from provisioning.drivers._kit.listed_times import seconds_in
from provisioning.drivers._kit.node_calls import token_for_client
from provisioning.drivers._kit.node_tags import node_tags
from provisioning.drivers._kit.owner_tags import named_by, with_owner
from provisioning.drivers._kit.rest_driver import Owner, Request, owner_by_tags

VOLUME, SCRIPT = "volume", "startup script"
_COLLECTIONS = {
    NODE: Collection("instances"),
    VOLUME: Collection("volumes"),
    SCRIPT: Collection("scripts"),
    SSH_KEY: Collection("ssh-keys"),
}
# https://docs.verda.com/cpu-and-gpu-instances/shutdown-hibernate-and-delete/
_STATES = {
    **dict.fromkeys(("new", "ordered", "validating", "provisioning"), (State.PENDING, "")),
    "running": (State.RUNNING, ""),
    "offline": (State.STOPPED, "shut down, and still billed"),
    "error": (State.FAILED, "error"),
    "installation_failed": (State.FAILED, "its image failed to install"),
    "no_capacity": (State.FAILED, "no capacity"),
    "deleting": (State.DELETING, "deleting"),
    "discontinued": (State.GONE, "discontinued"),
    "notfound": (State.GONE, "not found"),
}
_DELETE_ITSELF = rf"""
{token_for_client(f"{VerdaClient.url}/oauth2/token")}
reply=$(call PUT {VerdaClient.url}/instances \
-d '{{"action":"delete","id":"'"${{NODE_ID:?}}"'","delete_permanently":true}}') || exit
! printf %s "$reply" | grep '"status" *: *"error"'
"""


class _Project(Account):
    _client: VerdaClient

    def post(self, kind: str, request: Item) -> Item:
        return {"id": self._client.create(_COLLECTIONS[kind].path, request)}

    def named_for_clusters(self, kind: str) -> Iterator[Tagged]:
        if kind != VOLUME:
            yield from super().named_for_clusters(kind)
            return
        for cluster_id, volume in self.boot_volumes():
            state = State.DELETING if volume.get("status") == "deleting" else State.RUNNING
            resource = Resource(VOLUME, id_in(volume["id"]), state)
            yield Tagged(cluster_id, resource, volume.get("location"))

    def boot_volumes(self) -> Iterator[tuple[str, Item]]:
        """Yield each volume that has a node's name, after its cluster's id.

        One in the trash is free, but counts against the quota.
        https://docs.verda.com/storage/deleting-storage/
        """
        listed = self.items(VOLUME) + self._client.array("volumes/trash")
        for volume in {volume["id"]: volume for volume in listed}.values():
            named = parse_node_name(volume.get("name"))
            if named and not volume.get("is_permanently_deleted"):
                yield named[0], volume


class VerdaDriver(AccountKeyDriver[VerdaClient]):
    cloud = "verda"
    abilities = facts_of(cloud).abilities
    delete_order = (NODE, VOLUME, SCRIPT, SSH_KEY)
    client_class = VerdaClient
    collections = _COLLECTIONS
    states = _STATES
    identity_path = "ssh-keys"
    region_field = "location"
    price_field = "price_per_hour"
    delete_command = _DELETE_ITSELF

    @cached_property
    def account(self) -> _Project:
        return _Project(self.client, self.collections)

    def caveats(self, spec: Spec) -> Iterator[str]:
        yield from super().caveats(spec)
        # https://docs.verda.com/cpu-and-gpu-instances/securing-your-instance/
        yield "Verda has no firewall, so every port that the job listens on is open to all"
        yield "Verda deletes the machine and its disk if the prepaid balance runs out"

    def zones(self, spec: Spec) -> Sequence[str | None]:
        """For a price that names no location, those with stock are tried as if they were zones."""
        offer = spec.offer
        if offer.region or offer.zone:
            return [offer.zone]
        listing = self.client.instance_type(offer.instance_type)
        locations = self.client.locations_in_stock(listing, offer.market) if listing else []
        return locations or [None]  # whose quote says that it is sold out

    def quote(self, spec: Spec) -> Quote:
        return self.client.quote(_type_and_location(spec) | {"market": spec.offer.market})

    def prepare(self, spec: Spec, created: Created) -> Request:
        request = _type_and_location(spec)
        if not request["location_code"]:
            raise CapacityError(f"No location of Verda's had {spec.offer.instance_type} free.")
        request |= {"image": self._image(spec), "is_spot": spec.offer.market == "spot"}
        request["ssh_key_ids"] = [self.account.add_ssh_key(spec, created, "key")["id"]]
        first_boot = FirstBoot(spec)
        if not first_boot.is_empty:
            script = self.account.add(SCRIPT, spec, created, script=first_boot.as_script())
            request["startup_script_id"] = script["id"]
        return request

    def _image(self, spec: Spec) -> str:
        name = spec.offer.instance_type
        if (listing := self.client.instance_type(name)) is None:
            raise CapacityError(f"Verda no longer lists {name}.")
        with expected_shape(self.client.service):
            image, supported = spec.image_id or default_image(listing), listing["supported_os"]
            if image is None or image not in supported:
                choices = one_line(", ".join(supported))
                raise RejectedError(f"For {name}, set `image_id` to one of: {choices}")
        return image

    def create_machine(self, spec: Spec, rank: int, request: Request) -> Item:
        name = spec.node_name(rank)
        volume = {"name": name, "size": spec.disk_gb}
        if request["is_spot"]:  # or the volume of a reclaimed machine would go on being billed
            volume["on_spot_discontinue"] = "delete_permanently"
        tags = with_owner(node_tags(spec, rank), spec, MOST_TAGS)
        pairs = [{"key": key} | ({"value": value} if value else {}) for key, value in tags.items()]
        own = {"hostname": name, "description": spec.name, "os_volume": volume, "tags": pairs}
        return self.account.post(NODE, request | own)

    def owner_of(self, machine: Item) -> Owner | None:
        if named := parse_node_name(machine.get("hostname")):
            return Owner(*named)
        return owner_by_tags(_tags(machine))

    def with_details(self, found: Tagged, machine: Item) -> Tagged:
        """Its `price_per_hour` names no currency, and an account may be in euros."""
        return replace(
            named_by(_tags(machine), found),
            created_at=seconds_in(machine.get("created_at")),
            instance_type=machine["instance_type"],
            market="spot" if machine.get("is_spot") else "on_demand",
        )

    def ended_at(self, spec: Spec, node: Resource) -> float | None:
        return seconds_in(self.client.deleted_at(node.id))

    def read_node(self, machine: Item, rank: int | None) -> Resource:
        node = super().read_node(machine, rank)
        if machine.get("status") == "no_capacity":
            return replace(node, error=CapacityError("Verda took the order, and had no capacity."))
        return node

    def hosts_of(self, machine: Item) -> tuple[Host, ...]:
        address = machine.get("ip")
        return (Host(address, machine.get("private_ip"), user="root"),) if address else ()

    def delete(self, spec: Spec, resource: Resource) -> None:
        if resource.kind == NODE:
            # With no `volume_ids`, its own volume goes, and any that a user added is detached.
            with suppress(InUseError):  # while it is provisioning; a teardown asks again
                self.client.act("delete", resource.id, repeatable=True, delete_permanently=True)
        elif resource.kind == VOLUME:
            self._delete_volume(resource)
        else:
            self.account.delete(resource)

    def _delete_volume(self, resource: Resource) -> None:
        """One that is no longer listed has gone with its node, or been renamed to keep it."""
        with expected_shape(self.client.service):
            volumes = {volume["id"]: volume for _, volume in self.account.boot_volumes()}
            if (volume := volumes.get(resource.id)) is None:
                return
            if volume["status"] not in ("attaching", "attached", "detaching", "deleting"):
                path = self.account.path_of(VOLUME, resource.id)
                self.client.call("DELETE", path, json={"is_permanent": True})
                return
            for machine in self.list_machines(None):
                if machine["id"] == volume.get("instance_id") and not self.owner_of(machine):
                    raise RejectedError(
                        f"The volume {volume['name']} is now attached to {machine['id']}, which "
                        "Offerbook did not make. Detach the volume, or rename it to keep it."
                    )

    def stop(self, spec: Spec, node: Resource) -> None:
        self.client.act("shutdown", node.id, repeatable=False)

    def start(self, spec: Spec, node: Resource) -> None:
        self.client.act("start", node.id, repeatable=False)


def _type_and_location(spec: Spec) -> Request:
    offer = spec.offer
    return {"instance_type": offer.instance_type, "location_code": offer.region or spec.zone}


def _tags(machine: Item) -> dict[str, str]:
    return {tag.get("key"): tag.get("value") or "" for tag in machine.get("tags") or ()}


DRIVER = VerdaDriver
