import os
import time
from datetime import timedelta

import boto3
import pytest

import catalog
from fetchers.refreshing import mirror_expiry, mirror_sites
from fetchers.refreshing.mirror import Mirror
from tests.support.cli import run
from tests.support.offers import offer, stock
from tests.support.stand_ins.aws_policy import MIRROR_PAGE, GuardedS3, Policy
from tests.support.stand_ins.moto_server import moto_server

WRITES_IN_A_PUBLISH = 5  # the offers, their record, the outgoing record, the pointer, the index


class Killed(BaseException):
    pass


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


def keep_days(home, days):
    (home / "config.yaml").write_text(f"history: {{keep_days: {days}}}")


def publish(site, year, cloud="acme", home=None):
    stock([offer(cloud, "a", year)], observed_at=f"{year}-01-01", home=home)
    Mirror(str(site)).push([cloud], home)


def years(site, cloud="acme"):
    folders = site.glob(f"snapshots/cloud={cloud}/*")
    return sorted(int(folder.name.removeprefix("snapshot=")[:4]) for folder in folders)


def let_hours_pass(site):
    earlier = time.time() - 7200
    for path in site.rglob("*"):
        os.utime(path, (earlier, earlier))


def pulled_price(site, home):
    Mirror(str(site)).pull("acme", home)
    return catalog.Catalog(home).search(cloud="acme")[0].price


def test_a_mirror_follows_keep_days_for_the_clouds_published(site, home, tmp_path):
    for year in (2001, 2020, 2021):
        publish(site, year)
        publish(site, year, "other")
    let_hours_pass(site)
    run("publish", site)
    assert years(site) == [2001, 2020, 2021]
    keep_days(home, (time.gmtime().tm_year - 2010) * 365)
    run("publish", site, "--cloud", "acme")
    assert years(site) == [2020, 2021]
    keep_days(home, 0)
    run("publish", site, "--cloud", "acme")
    assert (years(site), years(site, "other")) == ([2021], [2001, 2020, 2021])
    assert pulled_price(site, tmp_path / "team") == 2021


def test_rates_expire_too(site, home):
    publish(site, 2020)
    publish(site, 2021)
    for source in site.glob("snapshots/*/*/*"):
        name = source.relative_to(site).as_posix().replace("offers", "rates")
        Mirror(str(site)).site.write(f"rates/{name}", source.read_bytes())
    Mirror(str(site)).site.write(
        "rates/pointers/acme.json", (site / "pointers/acme.json").read_bytes()
    )
    let_hours_pass(site)
    keep_days(home, 1)
    run("publish", site)
    assert years(site / "rates") == [2021]


def test_a_reader_who_holds_the_last_pointer_finds_its_file(site, home):
    publish(site, 2020)
    keep_days(home, 0)
    let_hours_pass(site)
    held = Mirror(str(site)).pointed_at("acme")
    publish(site, 2021)
    publish(site, 2022)
    assert (site / held.path).exists()
    let_hours_pass(site)
    run("publish", site)
    assert years(site) == [2022]


@pytest.mark.parametrize("step", range(WRITES_IN_A_PUBLISH))
def test_what_a_killed_publish_left_is_cleared(site, tmp_path, monkeypatch, step):
    publish(site, 2020)
    moves, move_over = iter(range(100)), mirror_sites.move_over

    def killed_at_the_step(source, target):
        if next(moves) == step:
            os.link(source, target.with_name(f".{'0' * 32}.partial"))  # a kill cleans nothing up
            raise Killed
        move_over(source, target)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(mirror_sites, "move_over", killed_at_the_step)
        publish(site, 2021)
    moved_the_pointer = step == WRITES_IN_A_PUBLISH - 1
    assert pulled_price(site, tmp_path / "team") == (2021 if moved_the_pointer else 2020)
    let_hours_pass(site)
    publish(site, 2022)
    assert years(site) == ([2020, 2021, 2022] if moved_the_pointer else [2020, 2022])
    assert not list(site.rglob("*.partial"))


@pytest.mark.parametrize("step", range(WRITES_IN_A_PUBLISH))
def test_a_publish_in_progress_is_not_harmed(site, home, tmp_path, monkeypatch, step):
    publish(site, 2020)
    keep_days(home, 0)
    let_hours_pass(site)
    moves, move_over = iter(range(100)), mirror_sites.move_over

    def overtaken_at_the_step(source, target):
        if next(moves) == step:
            Mirror(str(site)).push()
        move_over(source, target)

    monkeypatch.setattr(mirror_sites, "move_over", overtaken_at_the_step)
    publish(site, 2021, home=tmp_path / "slow")
    assert pulled_price(site, tmp_path / "team") == 2021


def test_a_publish_that_stalled_for_hours_sends_its_file_again(site, tmp_path):
    publish(site, 2020)
    stock([offer("acme", "a", 2021)], observed_at="2021-01-01", home=tmp_path / "slow")
    slow = Mirror(str(site))
    write, seen = slow.site.write, []

    def stalling(name, data):
        write(name, data)
        if not seen:
            let_hours_pass(site)
            Mirror(str(site)).push()
            seen.append(years(site))

    slow.site.write = stalling
    slow.push(home=tmp_path / "slow")
    assert seen == [[2020]]
    assert pulled_price(site, tmp_path / "team") == 2021


@pytest.mark.parametrize("pointer", [None, "{"])
def test_nothing_expires_without_a_sound_pointer(site, home, pointer):
    publish(site, 2020)
    publish(site, 2021)
    path = site / "pointers/acme.json"
    path.write_text(pointer) if pointer else path.unlink()
    keep_days(home, 0)
    let_hours_pass(site)
    run("publish", site)
    assert years(site) == [2020, 2021]


def test_other_peoples_files_stay(site, home):
    publish(site, 2020)
    [old] = site.glob("snapshots/*/*")
    publish(site, 2021)
    theirs = [site / ".film.partial", old / "notes.txt", old.parent / "mine" / "offers.parquet"]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    keep_days(home, 0)
    let_hours_pass(site)
    run("publish", site)
    assert all(path.exists() for path in theirs)
    assert not (old / "offers.parquet").exists()


def test_a_mistake_in_the_config_stops_no_publish(site, home):
    stock([offer("acme", "a", 1)])
    keep_days(home, "soon")
    assert "keep_days" in run("publish", site).stderr
    assert Mirror(str(site)).clouds() == ["acme"]


def test_on_s3_removal_needs_the_right_on_the_page(home, tmp_path, monkeypatch):
    address, policy = "s3://prices/team", Policy(MIRROR_PAGE)
    with moto_server():
        client = boto3.client("s3", region_name="us-east-1")
        client.create_bucket(Bucket="prices")
        s3 = GuardedS3(policy, monkeypatch)

        def snapshot_files():
            return client.list_objects_v2(Bucket="prices", Prefix="team/snapshots")["KeyCount"]

        keep_days(home, 0)
        for year in (2020, 2021, 2022):
            publish(address, year)
        assert snapshot_files() == 6
        monkeypatch.setattr(mirror_expiry, "GRACE", timedelta(hours=-1))
        s3.withheld = policy.actions("Tidy")
        assert "s3:DeleteObject" in run("publish", address).stderr
        s3.withheld = set()
        monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")  # so that the listing has pages
        assert run("publish", address).stderr == ""
        monkeypatch.delenv("MOTO_S3_DEFAULT_MAX_KEYS")
        assert snapshot_files() == 2
        assert pulled_price(address, tmp_path / "team") == 2022


def test_a_homes_own_history_stays_when_its_folder_is_published_to(home, tmp_path):
    theirs = tmp_path / "theirs"
    for year in (2001, 2020):
        stock([offer("acme", "a", year)], observed_at=f"{year}-01-01", home=theirs)
    let_hours_pass(theirs)
    stock([offer("acme", "a", 2021)], observed_at="2021-01-01")
    keep_days(home, 0)
    with pytest.warns(catalog.OfferbookWarning, match="is a home's catalog"):
        Mirror(str(theirs / "catalog")).push()
    assert years(theirs / "catalog") == [2001, 2020, 2021]
