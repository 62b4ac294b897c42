"""The types and stock of a Fluidstack customer's regions. Its API has no prices."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from catalog.hardware import accelerator_columns, identify
from catalog.schema import Offer
from cloud_apis.errors import CloudError, Scope
from cloud_apis.fluidstack import FluidstackClient, has_room
from cloud_apis.keyed_client import Item
from cloud_apis.quotes import positive
from fetchers.base import Download, Parsed
from fetchers.command import main
from fetchers.keyed_fetcher import KeyedFetcher
from fetchers.kubernetes.resources import quantity
from fetchers.listings import compact_json, count_from, host_arch, name_from
from fetchers.raw import RawReplies

_PREFIX = "region/"
_CHIP = re.compile(r"^[A-Z]{2}\d{3}[A-Z]*_")  # as in GH100_H100_SXM5_80GB


def offers_of(listing: Item) -> Iterator[Offer]:
    machine, region = listing["type"], name_from(listing["region"])
    name = name_from(machine["name"])
    gpus: dict[str, Any] = {}
    if machine.get("gpuCount") or machine.get("gpuModel"):
        model = name_from(machine["gpuModel"])
        if not identify(model).known:  # GH200 and GB200 are products' names too
            model = _CHIP.sub("", model)
        gpus = accelerator_columns(model, count_from(machine["gpuCount"]))
    yield Offer(
        "fluidstack",
        name,
        region=region,
        vcpus=positive(machine.get("cpu")),
        memory_gib=_gib(machine.get("memory")),
        arch=host_arch(gpus.get("accelerator")),
        available=has_room(listing["free"]),
        provider_data=compact_json({"type": name, "region": region}),
        **gpus,
    )


def _gib(memory: Any) -> float | None:
    """Read a size such as 960Gi."""
    try:
        return positive(round(float(quantity(memory)) / 2**30, 3))
    except ValueError:
        return None


class FluidstackFetcher(KeyedFetcher):
    """List the instance types of your Fluidstack regions. `prices.rates` prices them."""

    cloud = "fluidstack"
    source = "fluidstack-api"
    own_cluster = True
    client_class = FluidstackClient
    offers_of = staticmethod(offers_of)

    def download(self, download: Download) -> None:
        client = FluidstackClient()
        client.headers_for(client.key)  # signs in now, or each region would wait to fail at that
        regions = self.options.regions or tuple(client.projects)
        for done, region in enumerate(regions):
            download.progress("regions", done, len(regions))
            try:
                types = client.list_at(region, "instance-types")
                reply = {"region": region, "types": types, "free": client.free_machines(region)}
            except CloudError as error:
                if error.scope is Scope.ACCOUNT:  # a key that is refused is no fault of a region
                    raise
                download.failed_regions[region] = str(error)
            else:
                download.raw.save(_PREFIX + region, reply)

    def listings(self, raw: RawReplies) -> Iterable[Item]:
        for name in raw.names(_PREFIX):
            reply = raw.load(name)
            for machine in reply["types"]:
                free = reply["free"].get(machine.get("name"))
                yield {"region": reply["region"], "type": machine, "free": free}

    def parse(self, raw: RawReplies) -> Parsed:
        parsed = super().parse(raw)
        rate_for = self.config.prices.rate_for
        if parsed.offers and all(rate_for(offer) is None for offer in parsed.offers):
            parsed.notes.append(
                "Fluidstack lists no prices; put your contract's in `prices.rates` in config.yaml"
            )
        return parsed


FETCHER = FluidstackFetcher

if __name__ == "__main__":
    main(FETCHER)
