"""Launches instances on Fluidstack's Atlas."""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import MappingProxyType
from urllib.parse import quote

from catalog.facts.providers import facts_of
from cloud_apis.errors import CapacityError, CredentialsError
from cloud_apis.fluidstack import AUDIENCE, PROJECT_HEADER, TOKEN_URL, FluidstackClient, is_token
from cloud_apis.keyed_client import Item
from cloud_apis.keys import ApiKey
from cloud_apis.quotes import Quote
from provisioning import clock
from provisioning.driver import (
    Created,
    EndingScripts,
    Host,
    Identity,
    Resource,
    Spec,
    State,
    Tagged,
)
from provisioning.drivers._kit.account_key import AccountKeyDriver
from provisioning.drivers._kit.first_boot import FirstBoot
from provisioning.drivers._kit.node_calls import token_for_client
from provisioning.drivers._kit.node_tags import node_tags
from provisioning.drivers._kit.owner_tags import named_by, with_owner
from provisioning.drivers._kit.rest_driver import Request
from provisioning.drivers._kit.sweep import sweep

_USER = "ubuntu"  # made at the first boot, since the spec does not name an image's own
_CREATED_TAG = "offerbook-created"  # Atlas does not say how old an instance is
_OUT_OF_STOCK = "out-of-stock"
_STATES = {
    "creating": (State.PENDING, ""),
    "starting": (State.PENDING, ""),
    "running": (State.RUNNING, ""),
    "stopping": (State.STOPPING, ""),
    "stopped": (State.STOPPED, "stopped, and taken to be still billed"),
    "deleting": (State.DELETING, "deleting"),
    _OUT_OF_STOCK: (State.FAILED, "out of stock"),
    "error": (State.FAILED, "error"),
}
_DELETE_ITSELF = rf"""
{token_for_client(TOKEN_URL, audience=AUDIENCE)}
call DELETE "$api/instances/${{NODE_ID:?}}" -H "{PROJECT_HEADER}: $project"
"""


class FluidstackDriver(AccountKeyDriver[FluidstackClient]):
    cloud = "fluidstack"
    abilities = facts_of(cloud).abilities
    boot_seconds = 1800  # some types are bare metal
    client_class = FluidstackClient
    collections = MappingProxyType({})  # each region has its own, and a node needs nothing else
    state_field = "state"
    states = _STATES
    identity_path = "projects"
    region_field = "region"
    delete_command = _DELETE_ITSELF

    def caveats(self, spec: Spec) -> Iterator[str]:
        yield from super().caveats(spec)
        yield (
            "Fluidstack gives a node only a private address, so launch from within its network "
            "or over a VPN; a node that cannot be reached is billed all the same"
        )

    def identity(self, region: str | None) -> Identity:
        """Tokens come and go, and the project alone decides which instances are seen."""
        region = region or next(iter(self.client.projects))
        project = self.client.project_in(region)
        self.client.at(region).get(f"projects/{project}")
        return Identity(f"project {project}", is_temporary=is_token(self.client.key))

    def quote(self, spec: Spec) -> Quote | None:
        """Only a lack of stock is news: the price is the user's own."""
        found = self.client.quote(spec.offer.launch_data, spec.num_nodes)
        return found if found.available is False else None

    def prepare(self, spec: Spec, created: Created) -> Request:
        first_boot = FirstBoot(spec, user=_USER).as_cloud_config()
        request = {
            "type": spec.offer.launch_data["type"],
            "preemptible": False,
            "ephemeral": False,
            "userData": base64.b64encode(first_boot.encode()).decode(),
        }
        return request | {"image": spec.image_id} if spec.image_id else request

    def create_machine(self, spec: Spec, rank: int, request: Request) -> Item:
        tags = with_owner(node_tags(spec, rank), spec) | {_CREATED_TAG: str(int(clock.now()))}
        named = request | {"name": spec.node_name(rank), "tags": tags}
        machine: Item = self.client.at(spec.offer.region).call("POST", "instances", json=named)
        return machine

    def list_machines(self, spec: Spec | None) -> Iterable[Item]:
        if spec:
            return self._machines_in(spec.offer.region)
        return sweep(self.client.projects, self._machines_in)

    def _machines_in(self, region: str | None) -> Iterator[Item]:
        for machine in self.client.list_at(region, "instances"):
            yield machine | {"region": region}

    def read_node(self, machine: Item, rank: int | None) -> Resource:
        """A create succeeds with no stock, and leaves an instance that has to be deleted."""
        node = super().read_node(machine, rank)
        if machine.get("state") != _OUT_OF_STOCK:
            return node
        return replace(node, error=CapacityError("Fluidstack: the type is out of stock"))

    def hosts_of(self, machine: Item) -> tuple[Host, ...]:
        return (Host(machine["ip"], machine["ip"], _USER),) if machine.get("ip") else ()

    def with_details(self, found: Tagged, machine: Item) -> Tagged:
        tags = machine.get("tags") or {}
        created = tags.get(_CREATED_TAG, "")
        return replace(
            named_by(tags, found),
            created_at=int(created) if created.isdecimal() else None,
            instance_type=machine.get("type"),
            market="on_demand",
        )

    def delete(self, spec: Spec, resource: Resource) -> None:
        path = f"instances/{quote(resource.id, safe='')}"
        self.client.at(spec.offer.region).call("DELETE", path)

    def ending_scripts(self, spec: Spec) -> EndingScripts:
        scripts = super().ending_scripts(spec)
        if not scripts.delete:
            return scripts
        project = self.client.project_in(spec.offer.region)
        api = FluidstackClient.url.format(region=spec.offer.region)
        return replace(scripts, delete=f"api={api}\nproject={project}\n{scripts.delete}")

    def _ending_key(self) -> ApiKey:
        key = super()._ending_key()
        if is_token(key):
            raise CredentialsError(
                f"{self._setting} names a token, which may expire before the node needs it. "
                f"Put an OAuth client in {key.origin}, as ID:SECRET."
            )
        return key


DRIVER = FluidstackDriver
