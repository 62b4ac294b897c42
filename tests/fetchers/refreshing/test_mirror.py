import json

import boto3
import pytest

import catalog
from fetchers.refreshing.clouds import refresh
from fetchers.refreshing.mirror import Mirror
from scripts.loopback import Reply, serve
from tests.support.cli import run
from tests.support.offers import offer, stock
from tests.support.stand_ins.aws_policy import MIRROR_PAGE, GuardedS3, Policy
from tests.support.stand_ins.moto_server import moto_server

pytestmark = pytest.mark.usefixtures("sample")


def everything(home=None):
    return catalog.Catalog(home).search(market="any")


def statuses(address, home):
    return {outcome.cloud: outcome.status for outcome in refresh(mirror=str(address), home=home)}


def test_a_pull_over_http_downloads_only_what_changed(tmp_path):
    site, team, asked = tmp_path / "site", tmp_path / "team", []

    def files(request):
        assert request.query == {"signature": "s3cret"}
        asked.append(request.path)
        return Reply((site / request.path.lstrip("/")).read_bytes())

    run("publish", site)
    with serve(files) as url:
        assert set(statuses(f"{url}?signature=s3cret", team).values()) == {"updated"}
        stock([offer("aws", "new", 1.0)])
        assert Mirror(str(site)).push() == {"aws": True, "azure": False, "gcp": False}
        asked.clear()
        assert statuses(f"{url}?signature=s3cret", team)["gcp"] == "unchanged"
    assert [path.split("/")[2] for path in asked if path.endswith("parquet")] == ["cloud=aws"]
    assert everything(team) == everything()


def test_a_mirror_on_s3_needs_just_the_rights_on_the_page(tmp_path, monkeypatch):
    policy, address = Policy(MIRROR_PAGE), "s3://prices/team a"
    with moto_server():
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket="prices")
        s3 = GuardedS3(policy, monkeypatch)
        needed = policy.actions("Pull", "Publish")
        for action in needed:
            s3.withheld = {action}
            assert action in run("publish", address, status=1).stderr
        s3.withheld = set()
        run("publish", address)
        assert s3.rights_used == needed
        assert "s3://absent" in run("publish", "s3://absent", status=1).stderr
        s3.withheld = policy.actions("Publish")
        statuses(address, tmp_path)
    assert everything(tmp_path) == everything()


def test_a_damaged_file_is_refused_until_it_is_published_again(tmp_path):
    site, team = tmp_path / "site", tmp_path / "team"
    run("publish", site)
    next(site.glob("snapshots/cloud=aws/*/*.parquet")).write_bytes(b"PAR1")
    assert statuses(site, team) == {"aws": "failed", "azure": "updated", "gcp": "updated"}
    run("publish", site)
    assert statuses(site, team)["aws"] == "updated"


@pytest.mark.parametrize(
    "change", [{"snapshot": "../../x"}, {"format_version": 9}, {"observed_at": "2999-01-01"}]
)
def test_a_bad_pointer_is_refused(tmp_path, change):
    run("publish", tmp_path / "site")
    pointer = tmp_path / "site" / "pointers" / "aws.json"
    pointer.write_text(json.dumps(json.loads(pointer.read_text()) | change))
    assert statuses(tmp_path / "site", tmp_path / "team")["aws"] == "failed"


def test_older_prices_do_not_move_a_mirror_back(tmp_path):
    run("publish", tmp_path / "site")
    stock([offer("aws", "old", 1.0)], home=tmp_path / "behind", observed_at="2020-01-01")
    mirror = Mirror(str(tmp_path / "site"))
    assert mirror.push(home=tmp_path / "behind") == {"aws": False}
    assert mirror.clouds() == ["aws", "azure", "gcp"]


def test_a_wrong_address_is_named(tmp_path):
    assert "no mirror" in run("refresh", "--mirror", tmp_path, status=2).stderr


def test_a_misspelt_cloud_is_named_with_the_one_that_is_held(tmp_path):
    stock([offer("aws", "m5.large", 0.1)])
    with pytest.raises(catalog.InputError, match="Did you mean aws"):
        Mirror(str(tmp_path / "site")).push(["asw"])
