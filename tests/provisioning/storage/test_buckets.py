"""How a task gets into its buckets, and what becomes of those that it names."""

import json
from pathlib import Path

import pytest
import yaml

import optimizer
import provisioning
from catalog.config import load_config
from catalog.errors import InputError
from optimizer.job.buckets import parse_uri
from provisioning import PrecheckError
from provisioning.storage import lifecycle
from provisioning.storage.access import access_to
from tests.support.cli import run, run_json
from tests.support.machine_fixtures import KEYS, objects_in
from tests.support.offers import stock
from tests.support.stand_ins.toy_cloud import ToyWorld

GO = ("--yes", "--no-refresh")
TOY = {"infra": "toy"}


@pytest.fixture
def node(rent):
    [machine] = rent()
    machine.add_program("rclone")
    return machine


def configure(home, **config):
    (home / "config.yaml").write_text(yaml.safe_dump(config))


def names(s3):
    return [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]


def test_every_form_reaches_the_node(node, s3, write_job, home, monkeypatch):
    s3.create_bucket(Bucket="set")
    for key in ("a/1", "a/deep/2", "b"):
        s3.put_object(Bucket="set", Key=key, Body=key.encode())
    keys = {"access_key_from": "KEY_ID", "secret_key_from": "KEY"}
    configure(home, storage={"s3": keys, "r2": keys | {"endpoint": s3.meta.endpoint_url}})
    monkeypatch.setenv("KEY_ID", "an-id")
    monkeypatch.setenv("KEY", "a-named-key")
    job = write_job(
        {"local/x": "x", "local/.skyignore": "y", "local/y": "y", "file": "file"},
        resources=TOY,
        file_mounts={
            "/m/folder": "local",
            "/etc/file.conf": "file",
            "in-workdir/": "file",
            "/m/copied": "s3://set/a",
            "/m/object": "r2://set/b",
            "/m/mounted": {"source": "s3://set/a/deep", "mode": "MOUNT_CACHED"},
            "/m/filled": {"name": "${NAME}", "store": "s3", "source": ["local", "file"]},
        },
        run="find /m /etc/file.conf in-workdir -type f; env | grep -c a-named-key; :",
    )
    done = run("run", job, "--env", "NAME=new", *GO)
    assert set(done.stdout.split("\nname ")[0].split()) == {
        *("/m/folder/x", "/m/folder/.skyignore", "/etc/file.conf", "in-workdir/file"),
        *("/m/copied/1", "/m/copied/deep/2", "/m/object", "/m/mounted/2"),
        *("/m/filled/local/x", "/m/filled/local/.skyignore", "/m/filled/file", "0"),
    }
    assert node.sh("stat -c %U /etc") == "root"
    assert not [
        path for path in home.rglob("*") if path.is_file() and b"a-named-key" in path.read_bytes()
    ]


def test_a_path_with_nothing_at_it_fails_before_the_task_starts(node, s3, write_job):
    s3.create_bucket(Bucket="set")
    job = write_job(
        resources=TOY, secrets=KEYS, file_mounts={"/d": "s3://set/typo"}, run="echo ran"
    )
    failed = run("run", job, *GO, status=1)
    assert "nothing at s3://set/typo" in failed.output and "ran\n" not in failed.stdout


def test_a_named_bucket_is_made_after_the_prompt_and_deleted_only_on_request(node, s3, write_job):
    job = write_job(
        resources=TOY, secrets=KEYS, file_mounts={"/c": {"name": "ours"}}, run="echo > /c/a"
    )
    declined = run("launch", job, "--no-refresh", typed="n\n", status=1)
    assert ("if s3://ours is missing, it is made" in declined.stderr, names(s3)) == (True, [])

    run("launch", job, "--name", "demo", *GO)
    assert "offerbook down demo" in run("buckets", "--delete", "ours", "--yes", status=2).stderr
    run("down", "demo", "--yes")
    assert objects_in(s3, "ours") == {"a": "\n"}
    assert [(row["uri"], row["persistent"]) for row in run_json("buckets")] == [("s3://ours", True)]
    s3.create_bucket(Bucket="theirs")
    run("buckets", "--delete", "theirs", "--yes", status=2)
    run("buckets", "--delete", "s3://ours", "--yes")
    assert (names(s3), run_json("buckets")) == (["theirs"], [])


def test_a_passing_bucket_lasts_a_whole_job_and_goes_only_if_we_made_it(node, s3, write_job):
    s3.create_bucket(Bucket="theirs")
    passing = {
        name: {"name": name, "persistent": False, "mode": "COPY"} for name in ("ours", "theirs")
    }
    shared = {"resources": TOY, "secrets": KEYS, "file_mounts": passing}
    tasks = [
        shared | {"name": "a", "run": "echo handed on > note", "results": {"note": "s3://ours/"}},
        shared | {"name": "b", "after": "a", "run": "cat ours/note"},
    ]
    assert "b: handed on" in run("run", write_job(tasks=tasks), *GO).stdout
    assert (names(s3), run_json("buckets")) == (["theirs"], [])

    for name in ("one", "two"):
        run("launch", write_job(**shared), "--name", name, *GO)
    run("down", "one", "--yes")
    assert "ours" in names(s3)
    run("down", "two", "--yes")
    assert names(s3) == ["theirs"]


def test_a_launch_that_gets_no_machine_leaves_no_passing_bucket(toy, faults, s3, write_job):
    faults.inject("create_node", "capacity", times=10)
    mounts = {"/c": {"name": "ours", "persistent": False}}
    run("launch", write_job(resources=TOY, secrets=KEYS, file_mounts=mounts), *GO, status=1)
    assert names(s3) == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"file_mounts": {"/d": "s3://set"}}, "no way into s3://set; put AWS_ACCESS_KEY_ID"),
        ({"results": {"out": "gs://set"}}, "storage.gcs.key_file"),
        ({"file_mounts": {"/d": {"name": "set"}}}, "no way into the bucket set"),
        ({"file_mounts": {"/d": "r2://set"}}, "storage.r2.endpoint"),
        ({"file_mounts": {"/d": "az://set"}}, "storage.azure.account"),
        ({"file_mounts": {"/d": "s3://absent"}, "secrets": KEYS}, "no bucket s3://absent"),
        ({"file_mounts": {"/d": "absent"}}, "no file or folder"),
        ({"file_mounts": {"/d": {"name": "set"}, "/d/in": "."}}, "a place of its own"),
        ({"results": {"out": "job.yaml/inside"}}, "cannot be written"),
    ],
)
def test_with_no_way_in_nothing_is_paid_for(toy, s3, write_job, fields, message):
    job = write_job(resources=TOY, run="true", **fields)
    refused = run("run", job, *GO, "--format", "json", status=1)
    assert json.loads(refused.stdout)["state"] == "PRECHECK_FAILED"
    assert message in refused.output
    with pytest.raises(PrecheckError, match=message):
        provisioning.launch(optimizer.plan(optimizer.load_job(job)))
    assert (toy.attempts, names(s3)) == ([], [])


def test_a_dry_run_needs_no_way_in_and_says_that_a_launch_would(toy, write_job):
    job = write_job(resources=TOY, file_mounts={"/d": "s3://set"})
    assert "a launch would be refused" in run("run", job, "--dry-run").stderr


def test_only_a_cloud_whose_nodes_have_an_identity_is_tried(toy, faults, monkeypatch, write_job):
    other = ToyWorld(faults, monkeypatch, "dearer")
    stock([one._replace(price=one.price + 5) for one in other.offers()])
    other.driver.bucket_stores = lambda driver: {"gcs"}
    monkeypatch.setattr("provisioning.operations.launch.start_job", lambda *given: None)
    launched = run("launch", write_job(file_mounts={"/d": "gs://set"}), *GO)
    assert "no way into gs://set" in launched.stderr
    assert (toy.attempts, len(other.attempts)) == ([], 1)


def test_a_bucket_that_could_be_in_two_stores_is_not_guessed(toy, home, write_job):
    configure(home, storage={"gcs": {"node_identity": True}})
    job = write_job(resources=TOY, secrets=KEYS, file_mounts={"/d": {"name": "set"}})
    assert "could be in gcs or s3" in run("launch", job, *GO, status=1).stderr


def test_the_launching_machines_own_keys_never_go_to_a_node(s3, home):
    configure(home, storage={"s3": {"public_buckets": ["open"]}})
    closed, public = (
        access_to(parse_uri(f"s3://{name}"), load_config(), {}) for name in ("a1", "open")
    )
    assert closed.needs_identity and "testing" not in closed.rclone_config()
    assert not public.needs_identity and "env_auth" not in public.rclone_config()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"secret_key": "s3cret"}, "line 3.*name its variable in `secret_key_from`"),
        ({"access_key_from": "A"}, "give both"),
        ({"endpont": "http://a"}, "Did you mean"),
    ],
)
def test_a_mistake_under_storage_has_its_line(home, settings, message):
    configure(home, storage={"s3": settings})
    with pytest.raises(InputError, match=message) as raised:
        load_config()
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "lost"),
    [
        ("volumes: {/mnt: disk}", "volumes"),
        ("config: {kubernetes: {pod_config: {spec: {}}}}", "config.kubernetes.pod_config"),
        ("execution: parallel\n---\nname: a\n---\nname: b", "execution: parallel"),
    ],
)
def test_a_field_that_cannot_be_lost_is_refused_unless_the_user_goes_on(toy, write_job, text, lost):
    Path("job.yaml").write_text(text)
    for flags in (GO, ["--dry-run"]):
        assert f"would run without `{lost}`" in run("run", "job.yaml", *flags, status=1).output
    assert toy.attempts == []
    run("run", "job.yaml", "--allow-ignored", *GO)


def test_results_do_not_go_to_a_bucket_that_is_deleted_with_the_job(toy, s3, write_job):
    mounts = {"/c": {"name": "ours", "persistent": False}}
    job = write_job(resources=TOY, secrets=KEYS, file_mounts=mounts, results={"a": "s3://ours/b"})
    assert "is deleted with the job" in run("run", job, *GO, status=1).output
    assert (toy.attempts, names(s3)) == ([], [])


def test_a_passing_bucket_stays_for_a_cluster_that_names_its_uri(node, s3, write_job):
    shared = {"resources": TOY, "secrets": KEYS}
    named = {"c": {"name": "ours", "persistent": False, "mode": "COPY"}}
    run("launch", write_job(**shared, file_mounts=named), "--name", "one", *GO)
    run(
        "launch", write_job(**shared, file_mounts={"/m": {"source": "s3://ours"}}), "-n", "two", *GO
    )
    run("down", "one", "--yes")
    assert names(s3) == ["ours"]
    run("down", "two", "--yes")
    assert names(s3) == []


def test_a_later_job_puts_nothing_else_where_a_bucket_is_mounted(node, s3, write_job):
    for name in ("wrong", "right"):
        s3.create_bucket(Bucket=name)
    shared = {"resources": TOY, "secrets": KEYS, "run": "true"}
    half = {"/ckpt": {"source": "s3://wrong"}, "/data": "s3://wrong/absent"}
    run("launch", write_job(**shared, file_mounts=half), "--name", "demo", *GO, status=1)
    run("exec", "demo", write_job(**shared, file_mounts={"/ckpt": "."}), status=2)
    job = write_job(**shared, file_mounts={"/ckpt": {"source": "s3://right"}})
    assert "s3://wrong is mounted at /ckpt" in run("exec", "demo", job, status=1).stderr

    run("exec", "demo", write_job(**shared, file_mounts={"/ckpt": {"source": "s3://wrong"}}))
    for entry in ({"/ckpt": "."}, {"/ckpt/in": "job.yaml"}, {"/ckpt": "s3://right"}):
        refused = run("exec", "demo", write_job(**shared, file_mounts=entry), status=2)
        assert "a place of its own" in refused.stderr
    assert objects_in(s3, "wrong") == {}


def test_an_empty_folder_in_a_mount_shows_on_the_other_nodes(rent, s3, write_job):
    for machine in rent(2):
        machine.add_program("rclone")
    s3.create_bucket(Bucket="set")
    commands = """[ $OFFERBOOK_NODE_RANK = 1 ] || exec mkdir /ckpt/step
        timeout 30 sh -c 'until echo shard > /ckpt/step/1; do sleep 1; done'"""
    mounts = {"/ckpt": {"source": "s3://set/new/run"}}
    run(
        "run",
        write_job(num_nodes=2, resources=TOY, secrets=KEYS, file_mounts=mounts, run=commands),
        *GO,
    )
    assert objects_in(s3, "set")["new/run/step/1"] == "shard\n"


def test_each_exec_gets_what_its_own_copy_names(node, s3, write_job):
    s3.create_bucket(Bucket="set")
    for key in "ab":
        s3.put_object(Bucket="set", Key=f"{key}/file", Body=key.encode())
    run("launch", write_job(resources=TOY), "--name", "demo", *GO)
    for key in "aba":
        job = write_job(secrets=KEYS, file_mounts={"data": f"s3://set/{key}"}, run="cat data/file")
        assert run("exec", "demo", job).stdout == f"{key}\n"
    run("exec", "demo", "--", "sleep 1.1; echo the jobs own > data/file")
    assert run("exec", "demo", job).stdout == "the jobs own\n"


@pytest.mark.parametrize(
    ("store", "typed", "sent"),
    [("s3", "US-East-2", "us-east-2"), ("coreweave", "US-EAST-04A", "US-EAST-04A")],
)
def test_only_an_aws_buckets_region_is_put_in_lower_case(
    toy, home, monkeypatch, store, typed, sent
):
    def refuse(access):
        raise PrecheckError(f"asked in {access.region}")

    monkeypatch.setattr(lifecycle, "_client", refuse)
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.setenv("KEY", "a-named-key")
    keys = {"access_key_from": "KEY", "secret_key_from": "KEY"}
    configure(home, storage={"s3": keys, "coreweave": keys | {"endpoint": "http://127.0.0.1:1"}})
    mounts = {"/data": {"name": "ours", "store": store, "region": typed, "mode": "COPY"}}
    with pytest.raises(PrecheckError, match=f"asked in {sent}"):
        provisioning.launch(optimizer.plan({"resources": TOY, "file_mounts": mounts}), "demo")
