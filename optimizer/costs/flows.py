"""The data that a task receives and sends."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from catalog.errors import InputError, did_you_mean
from catalog.facts import places
from catalog.query.engine import Engine
from optimizer.costs.places import INTERNET, Place, parse_location, place
from optimizer.job.jobs import Task


class Transfer(NamedTuple):
    """Data that moves between a task and a place outside the job."""

    other: Place
    gb: float
    inbound: bool
    goes_to_each_node: bool = False

    def gb_for(self, nodes: int) -> float:
        return self.gb * nodes if self.goes_to_each_node else self.gb


class Flows(NamedTuple):
    """All of one task's transfers."""

    outside: list[Transfer]
    senders: list[int]  # the positions of the tasks that it waits for
    from_senders_gb: float
    receivers: int  # how many tasks get its output
    destinations: int  # the same, and its final location
    output_gb: float

    def received_gb(self, nodes: int) -> float:
        inbound = (transfer for transfer in self.outside if transfer.inbound)
        return self.from_senders_gb + sum(transfer.gb_for(nodes) for transfer in inbound)

    @property
    def amounts(self) -> Hashable:
        """All that it says but which tasks the senders are."""
        return tuple(self.outside), bool(self.senders), *self[2:]

    @property
    def sent_gb(self) -> float:
        return self.output_gb * self.destinations


def flows_of(tasks: Sequence[Task], counts_copies: bool) -> list[Flows]:
    """For each of the ordered tasks."""
    position = {task.name: position for position, task in enumerate(tasks)}
    senders = [sorted({position[name] for name in task.after}) for task in tasks]
    receivers = [0] * len(tasks)
    for sender in (sender for of_task in senders for sender in of_task):
        receivers[sender] += bool(tasks[sender].output_gb)
    found = []
    for task, its_senders, its_receivers in zip(tasks, senders, receivers, strict=True):
        outside = _outside_transfers(task, counts_copies)
        received_gb = sum(tasks[sender].output_gb for sender in its_senders)
        destinations = its_receivers + bool(task.output_to)
        found.append(
            Flows(outside, its_senders, received_gb, its_receivers, destinations, task.output_gb)
        )
    return found


def _outside_transfers(task: Task, counts_copies: bool) -> list[Transfer]:
    """The task's inputs, the buckets whose sizes it gives, and its final output."""
    transfers = [
        Transfer(parse_location(data.location), data.gb, True) for data in task.inputs if data.gb
    ]
    if task.file_mounts:
        from optimizer.job.task_data import sized_buckets  # most tasks can do without

        for mount in sized_buckets(task):
            cloud = parse_location(str(mount.bucket)).cloud
            region = None if cloud == INTERNET else mount.region
            is_copied = counts_copies and not mount.is_mounted
            transfers.append(Transfer(place(cloud, region), mount.gb, True, is_copied))
    if task.output_to:
        transfers.append(Transfer(parse_location(task.output_to), task.output_gb, False))
    return transfers


def check_locations(flows: Sequence[Flows], engine: Engine) -> None:
    """Refuse a misspelt place, which would silently be costed as somewhere else."""
    locations = {transfer.other for of_task in flows for transfer in of_task.outside}
    for cloud, region, *_ in sorted(locations):
        listed = places.region_countries()
        if cloud == INTERNET or (cloud, region) in listed:
            continue
        clouds = {name for name, _ in listed} | set(engine.snapshots)
        if cloud not in clouds and (hint := did_you_mean(cloud, clouds, 1)):
            raise InputError(f"A data location names the unknown cloud {cloud!r}.{hint}")
        rows = engine.rows(f"SELECT DISTINCT lower(region) FROM ({engine.scan([cloud])})")
        regions = {name for owner, name in listed if owner == cloud}
        if region and regions and (region,) not in rows:
            hint = did_you_mean(region, regions, 1)
            raise InputError(
                f"A data location names {cloud}/{region}, which is not a known region.{hint} "
                f"If it is new, write just `{cloud}`."
            )
