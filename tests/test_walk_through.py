"""The walk-through works, command by command, with AWS's real fetcher and driver.

moto stands in for EC2 and S3, and each instance is a throwaway machine.
"""

import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import boto3
import pytest
import yaml

from provisioning import clock
from provisioning.driver import NODE
from provisioning.state.cluster import Cluster
from scripts.loopback import serve
from scripts.replays.aws import StandIn, bulk_file, environment
from tests.support.cli import run, run_json
from tests.support.machine_fixtures import objects_in
from tests.support.manual import commands_of, is_shown_as
from tests.support.optional import ROOT
from tests.support.stand_ins.aws_world import REGIONS, aws_world
from tests.support.watched_node import WatchedNode, wait_for

PAGE = (ROOT / "docs" / "walk-through.md").read_text()
BUCKET = "my-checkpoints"
MINUTE = 60
# Makes the epochs of train.py take no time, except for the one that is to be interrupted.
SITE_CUSTOMIZE = """
import sys, time
really_sleep = time.sleep
def sleep(seconds):
    if not sys.argv[0].endswith("train.py"):
        really_sleep(seconds)
    elif sys.modules["__main__"].state["epoch"] == {hangs_after_epoch}:
        really_sleep(600)
time.sleep = sleep
"""


class Reader:
    """Types the page's commands in order, and answers yes to every question."""

    def __init__(self, monkeypatch):
        self.monkeypatch = monkeypatch
        self.commands = list(commands_of(PAGE))

    def type_up_to(self, beginning):
        """Return the output of the next command that begins so."""
        while True:
            command, shown = self.commands.pop(0)
            output = self._type(command)
            assert not shown or is_shown_as(output, shown), f"{command}\n{output}"
            if command.startswith(beginning):
                return output

    def _type(self, command):
        program, *arguments = shlex.split(os.path.expandvars(command))
        if program == "offerbook":
            return run(*arguments, typed="y\n").stdout
        if program == "export":
            os.environ.update(argument.split("=") for argument in arguments)
        elif program == "cd":
            self.monkeypatch.chdir(*arguments)
        else:
            return subprocess.check_output([program, *arguments], text=True)
        return ""


class Instances:
    """Boots a throwaway machine, with the driver's user data, for each instance that comes up."""

    def __init__(self, aws, machines, monkeypatch):
        self.aws, self.machines = aws, machines
        self.nodes = {}
        note = Cluster.note

        def note_with_our_host(cluster, resource, at):
            if resource.kind == NODE and resource.hosts:
                if resource.id not in self.nodes:
                    self.nodes[resource.id] = self._boot()
                machine = self.nodes[resource.id].machine
                hosts = [machine.host(host.user) for host in resource.hosts]
                resource = replace(resource, hosts=hosts)
            return note(cluster, resource, at)

        monkeypatch.setattr(Cluster, "note", note_with_our_host)

    @property
    def newest(self):
        return list(self.nodes.values())[-1]

    def _boot(self):
        [machine] = self.machines(1)
        machine.allow_sudo()
        machine.add_pip()
        machine.add_program("rclone")
        machine.fake("nvidia-smi", 'case $* in *utilization*) echo "0 %" ;; esac')
        path = machine.sh("python3 -c 'import site; print(site.__file__)'")
        path = path.replace("site.py", "sitecustomize.py")
        machine.sh(f"rm -f {path}")
        machine.write(path, SITE_CUSTOMIZE.format(hangs_after_epoch=None if self.nodes else 2))
        node = WatchedNode(machine)
        node.catch_up_with(clock.now())
        node.first_boot("\n".join(yaml.safe_load(self.aws.user_data())["runcmd"]))
        return node


@pytest.fixture
def aws(faults, monkeypatch):
    faults.real_pause = 0.02
    rows = [{"Instance Type": "g4dn.xlarge", "PricePerUnit": "0.5"}]
    size = {"size": "g4dn.xlarge", "valueColumns": [{"name": "linux", "prices": {"USD": "0.2"}}]}
    spot = [{"region": region, "instanceTypes": [{"sizes": [size]}]} for region in REGIONS]
    files = {region: bulk_file(region, rows) for region in REGIONS}
    prices = StandIn(files, {"config": {"regions": spot}}, {})
    with aws_world(faults, monkeypatch) as world, serve(prices) as url:
        os.environ.update(environment(url), AWS_ENDPOINT_URL_S3=world.moto_url)
        yield world


def test_the_page_shows_the_examples_job_file():
    assert f"```yaml\n{(ROOT / 'examples/spot-training/job.yaml').read_text()}```" in PAGE


def test_the_job_is_kept_to_the_regions_that_are_refreshed():
    job = yaml.safe_load((ROOT / "examples/spot-training/job.yaml").read_text())
    regions = re.search(r"offerbook refresh aws --regions (\S+)", PAGE)[1].split(",")
    assert job["resources"]["infra"] == [f"aws/{region}" for region in regions]


def test_a_spot_job_goes_from_its_plan_to_its_results(
    aws, machines, faults, home, tmp_path, monkeypatch
):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    (home / "config.yaml").write_text(re.search(r"```yaml\n(storage:.*?)```", PAGE, re.S)[1])
    reader, instances = Reader(monkeypatch), Instances(aws, machines, monkeypatch)
    s3 = boto3.client("s3", endpoint_url=aws.moto_url, region_name="us-east-1")
    others = aws.others()

    def checkpoints():
        return objects_in(s3, BUCKET) if s3.list_buckets()["Buckets"] else {}

    def interrupt_the_third_epoch():
        wait_for(lambda: len(checkpoints()) == 2, seconds=90)
        aws.interrupt()
        instances.newest.machine.power_off()

    # moto is slow to list its thousand types, so the refresh goes by the public prices alone.
    aws.withheld.add("Prices")
    reader.type_up_to("offerbook refresh")
    aws.withheld.clear()
    assert "g4dn.xlarge (T4:1, spot)" in reader.type_up_to("offerbook plan")
    reader.type_up_to("offerbook run job.yaml --dry-run")
    assert (aws.ours(), s3.list_buckets()["Buckets"]) == ([], [])

    with ThreadPoolExecutor() as threads:
        interruption = threads.submit(interrupt_the_third_epoch)
        reader.type_up_to("offerbook run")
        interruption.result()
    reader.type_up_to("cat results/model.json")
    markets = [form["InstanceMarketOptions.MarketType"] for form in aws.sent("RunInstances")]
    assert markets == ["spot", "spot"]
    assert list(checkpoints()) == [f"epoch-000{epoch}.json" for epoch in (1, 2, 3, 4)]
    assert (aws.ours(), run_json("status")) == ([], [])

    reader.type_up_to("cat results/model.json")
    node = instances.newest
    for minutes in (8, 3):
        node.wait_for_look()
        assert not node.is_powered_off
        faults.skipped_seconds += minutes * MINUTE
        node.skip(minutes * MINUTE)
    wait_for(lambda: node.is_powered_off)
    aws.power_off(*aws.instances(), console=node.machine.path("/dev/console").read_text())
    status = reader.type_up_to("offerbook status")
    assert "GONE" in status and "it was idle for 10 min" in status
    assert checkpoints()["epoch-0006.json"] == '{"epoch": 6, "loss": 0.015625}'

    reader.type_up_to("offerbook buckets --delete")
    assert (aws.ours(), aws.others(), run_json("status")) == ([], others, [])
    assert (s3.list_buckets()["Buckets"], reader.commands) == ([], [])
