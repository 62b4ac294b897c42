import json

import pytest

import optimizer
from catalog.config import load_config
from catalog.interchange.importer import import_text
from cloud_apis.errors import CredentialsError, UnavailableError
from cloud_apis.fluidstack import FluidstackClient
from fetchers import fluidstack
from fetchers.refreshing.runner import run_fetcher
from scripts.loopback import Reply
from tests.support.fetching import stored_offers
from tests.support.keyed_api import KeyedApiTests
from tests.support.ssh_server import free_port
from tests.support.stand_ins.fluidstack_world import PROJECTS, instance_type

NORTH = PROJECTS["north"]


class TestFluidstack(KeyedApiTests):
    fetcher, client, variable = fluidstack.FETCHER, FluidstackClient, "FLUIDSTACK_ATLAS_KEY"
    key_files = (("~/.fluidstack/token", "KEY\n"),)
    offers_of = staticmethod(fluidstack.offers_of)

    def environment(self, url):
        return super().environment(url + "/{region}") | {"FLUIDSTACK_PROJECTS": f"north={NORTH}"}

    def sample(self):
        return {"region": "north", "type": instance_type(), "free": 2}

    def stand_in(self):
        replies = {
            "/north/instance-types": [
                instance_type(),
                instance_type("gh200.1x", "GH200_96GB", 1),
                instance_type("cpu.2x", None),
            ],
            "/north/capacity": [
                {"name": "h100.8x", "capacity": 2},
                {"name": "gh200.1x", "capacity": 0},
            ],
        }

        def answer(request):
            if request.headers["Authorization"] != f"Bearer {self.key}":
                return Reply({"message": "invalid token"}, 401)
            return replies.get(request.path) or Reply({"message": "down"}, 500)

        return answer

    def test_types_have_hardware_and_stock_and_no_price(self, api):
        offers = {offer.instance_type: offer for offer in self.refresh()}
        h100, gh200, cpu = offers["h100.8x"], offers["gh200.1x"], offers["cpu.2x"]
        assert (h100.accelerator, h100.accelerator_variant, h100.memory_gib) == ("H100", "SXM", 960)
        assert (gh200.accelerator, gh200.arch, cpu.accelerator) == ("GH200", "arm64", None)
        assert (h100.available, gh200.available, cpu.available) == (True, False, None)
        assert {offer.price for offer in offers.values()} == {None}
        assert "`prices.rates`" in self.fetched.notes[0]

    def test_the_users_rates_price_them_in_place_of_imported_prices(self, api, home):
        text = "InstanceType,AcceleratorName,AcceleratorCount,Price,Region\nH::8,H100,8,24,CANADA\n"
        import_text(text, "vms.csv", "fluidstack", "skypilot-catalog", None, home, False)
        job = {"hours": 2, "resources": {"infra": "fluidstack", "accelerators": "H100:8"}}
        assert not optimizer.plan(job).tasks[0].launchable
        rates = [{"cloud": "fluidstack", "accelerator": "H100", "per_device": 2}]
        (home / "config.yaml").write_text(json.dumps({"prices": {"rates": rates}}))
        run_fetcher(self.fetcher(config=load_config()))
        assert {offer.price for offer in stored_offers("fluidstack")} == {16, None}
        [task] = optimizer.plan(job).tasks
        assert (task.launchable, task.cost.total) == (True, 32)
        assert any("private address" in note for note in task.notes)

    def test_a_region_that_fails_stops_no_other(self, api, monkeypatch):
        monkeypatch.setenv("FLUIDSTACK_PROJECTS", f"south={PROJECTS['south']}, north={NORTH}")
        assert {offer.region for offer in self.refresh()} == {"north"}
        assert list(self.fetched.failed_regions) == ["south"]


@pytest.mark.parametrize(
    "projects", ["", NORTH, "north=7", f"example.com/={NORTH}", f"north={NORTH},north={NORTH}"]
)
def test_projects_that_cannot_be_read_are_refused_offline(projects, monkeypatch):
    monkeypatch.setenv("FLUIDSTACK_ATLAS_KEY", "a-token")
    monkeypatch.setenv("FLUIDSTACK_PROJECTS", projects)
    with pytest.raises(CredentialsError, match="REGION=PROJECT_UUID"):
        FluidstackClient.credentials()


def test_a_sign_in_that_cannot_connect_is_not_tried_for_each_region(monkeypatch):
    closed = f"http://127.0.0.1:{free_port('127.0.0.1')}"
    monkeypatch.setenv("OFFERBOOK_FLUIDSTACK_ENDPOINT", closed)
    monkeypatch.setenv("OFFERBOOK_FLUIDSTACK_TOKEN_ENDPOINT", closed)
    monkeypatch.setenv("FLUIDSTACK_ATLAS_KEY", "client:s3cret-of-it")
    monkeypatch.setenv("FLUIDSTACK_PROJECTS", f"north={NORTH},south={NORTH}")
    with pytest.raises(UnavailableError, match=r"^Fluidstack: POST /: cannot connect"):
        run_fetcher(fluidstack.FETCHER())
