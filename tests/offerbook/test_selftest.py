"""What `offerbook selftest` does when things go wrong. Each driver's tests have a whole pass."""

import json
import shutil
import signal
from dataclasses import replace
from types import SimpleNamespace

import pytest

import provisioning
from catalog.config import Config
from catalog.schema import IMPORT_SOURCE
from cloud_apis.errors import CredentialsError, Scope
from cloud_apis.logs import remember_secret
from offerbook.selftest import choice, node_checks, trial
from offerbook.selftest.privacy import Privacy
from offerbook.selftest.steps import Step
from provisioning.driver import EndingScripts, Identity, Resource, State
from provisioning.failover.eligibility import Launchable
from provisioning.state.session import Session
from provisioning.state.watches import Watch, watch_file
from tests.support.cli import run
from tests.support.offers import offer, stock
from tests.support.stand_ins.toy_cloud import Thing
from tests.support.watched_node import WatchedNode, wait_for


def selftest(*flags, status=1):
    """The steps by name."""
    result = run("selftest", "toy", "--yes", "--format", "json", *flags, status=status)
    return {step["step"]: step for step in json.loads(result.stdout)}


def failed(steps):
    return [name for name, step in steps.items() if step["status"] == "failed"]


def report_in(home):
    [path] = home.glob("selftests/*")
    return path.read_text()


@pytest.fixture
def no_node_work(toy, monkeypatch):
    """For tests of what comes before and after the work on the node."""
    monkeypatch.setattr(trial.Trial, "_use_machine", lambda self: None)


def test_it_shows_the_cost_and_buys_nothing_until_it_is_agreed(toy, home):
    result = run("selftest", "toy", typed="n", status=1)
    assert "in toy/north, $1.0000 a node-hour, $0.25+ for 0.25 h" in result.stderr
    assert "up to $2.0000 an hour may be paid" in result.stderr
    assert "Add --yes" in run("selftest", "toy", typed="", status=2).stderr
    assert toy.attempts == [] and not (home / "selftests").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["tooy"], "Did you mean toy?"),
        (["linode"], "has prices for linode, but cannot launch there"),
        (["*"], "There is no cloud '*'"),
        (["toy/a/b/c"], "too many parts"),
        (["toy", "--gpus", "T4:many"], "many"),
    ],
)
def test_a_wrong_request_is_refused_before_any_call(toy, faults, arguments, said):
    assert said in run("selftest", *arguments, "--yes", status=2).stderr
    assert faults.calls == []


def test_a_report_that_cannot_be_written_is_found_out_before_the_launch(toy, tmp_path):
    (tmp_path / "file").touch()
    result = run("selftest", "toy", "--yes", "--report", tmp_path / "file/report.txt", status=1)
    assert "Cannot write" in result.stderr and toy.attempts == []


def test_without_credentials_it_goes_no_further_and_still_reports(toy, home):
    toy.has_credentials = False
    steps = selftest()
    assert failed(steps) == ["credentials"] and steps["launch"]["detail"] == "not reached"
    report = report_in(home)
    assert "failed at: credentials. Nothing was bought." in report
    assert "No toy key. Set one.\n    Likely fix: Set up the credentials" in report


@pytest.mark.parametrize(
    ("refusal", "fix"),
    [("quota", "`offerbook quota toy`"), ("capacity", "Try again later"), ("rejected", "toy.md")],
)
def test_a_refused_launch_gives_the_providers_words_and_a_fix(toy, faults, refusal, fix):
    stock([*toy.offers(), offer("toy", "huge", 50.0, "H100", region="west")])
    faults.inject("create_node", refusal, times=99)
    steps = selftest()
    assert failed(steps) == ["launch"] and steps["leftovers"]["status"] == "passed"
    assert f"the toy says: {refusal}" in steps["launch"]["detail"] and fix in steps["launch"]["fix"]
    assert "--retry-until-up" not in steps["launch"]["detail"]
    assert [spec.offer.price for spec in toy.attempts] == [1.0, 2.0]
    assert toy.ours() == []


def test_the_machine_is_the_cheapest_with_room_to_install_a_package(toy):
    tiny = {"vcpus": 1, "region": "north", "burstable": True}
    stock([offer("toy", f"{gib}g", gib / 100, memory_gib=gib, **tiny) for gib in (1, 2, 4, 64)])
    plan = choice.cheapest_plan(Launchable(), choice.Request("toy", "toy", None))
    assert [one.offer.instance_type for one in plan.tasks[0].failover] == ["2g", "4g"]

    stock([offer("toy", "slice", 9.0, "T4", vcpus=None, memory_gib=None)])
    plan = choice.cheapest_plan(Launchable(), choice.Request("toy", "toy", "T4"))
    assert plan.tasks[0].offer.instance_type == "slice"


def test_a_region_that_is_closed_to_the_account_is_not_the_one_refreshed(toy, monkeypatch):
    def zones(driver, spec):
        if spec.offer.region == "north":
            raise CredentialsError("Opt in first.", scope=Scope.REGION)
        return [] if spec.offer.region == "east" else [None]

    stock([*toy.offers(), offer("toy", "small", 1.5, "T4", region="east")])
    monkeypatch.setattr(toy.driver, "zones", zones)
    assert choice.region_to_refresh(Launchable(), choice.Request("toy", "toy", None)) == "south"


@pytest.mark.parametrize("source", [IMPORT_SOURCE, "azure-rate-card"])
def test_the_users_own_prices_are_not_refreshed(monkeypatch, source):
    stock([offer("lambda", "gpu_1x_a10", 0.5, "A10")], source=source)
    monkeypatch.setenv("LAMBDA_API_KEY", "a-dummy-key")
    monkeypatch.setattr("provisioning.state.session.Session.identity", lambda *_: Identity("team"))
    said = run("selftest", "lambda", typed="n", status=1).stderr
    assert "refresh skipped: it would replace prices of your own" in said


def test_a_node_that_cannot_be_reached_is_torn_down(toy, monkeypatch):
    monkeypatch.setattr("provisioning.remote.nodes.RECONNECT_SECONDS", 0.1)
    steps = selftest()
    assert failed(steps) == ["ssh"] and steps["teardown"]["status"] == "passed"
    assert "Connection refused" in steps["ssh"]["detail"] and "firewall" in steps["ssh"]["fix"]
    assert toy.ours() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("step", ["_connect", "_tear_down"])
def test_an_interrupt_does_not_keep_it_from_tearing_down(toy, home, monkeypatch, number, step):
    take_step = getattr(trial.Trial, step)

    def interrupted(self):
        signal.raise_signal(number)
        return take_step(self)

    if step == "_tear_down":
        monkeypatch.setattr(trial.Trial, "_use_machine", lambda self: None)
    monkeypatch.setattr(trial.Trial, step, interrupted)
    run("selftest", "toy", "--yes", status=1)
    assert toy.attempts and toy.ours() == []
    assert "teardown: passed" in report_in(home) and "did not finish" in report_in(home)


def test_a_teardown_that_is_interrupted_again_says_what_is_left(no_node_work, toy, monkeypatch):
    def impatient(*arguments, **options):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(provisioning, "down", impatient)
    said = run("selftest", "toy", "--yes", status=1).stderr
    assert f"until you run: offerbook down {toy.attempts[0].name}" in said


def test_the_report_is_true_at_each_step_for_the_sake_of_a_kill(toy, home, monkeypatch):
    seen = []
    monkeypatch.setattr(trial.Trial, "_use_machine", lambda _: seen.append(report_in(home)))
    selftest(status=0)
    assert "launch: passed" in seen[0] and toy.attempts[0].name in seen[0].splitlines()[0]


def test_a_lower_cap_among_the_users_defaults_holds(toy, home):
    (home / "config.yaml").write_text("defaults: {resources: {max_hourly_cost: 1.5}}")
    assert "up to $1.5000 an hour" in run("selftest", "toy", typed="n", status=1).stderr


def test_a_teardown_that_fails_says_what_may_be_billed(no_node_work, faults):
    faults.inject("delete", "error", times=999)
    steps = selftest()
    [cluster] = provisioning.status()
    assert failed(steps) == ["teardown", "leftovers"]
    assert "may still be billed" in steps["teardown"]["detail"]
    assert f"offerbook down {cluster.name}" in steps["teardown"]["fix"]


def test_what_only_the_search_finds_fails_the_test_and_is_deleted(no_node_work, toy, monkeypatch):
    tear_down = trial.Trial._tear_down

    def leaving_a_firewall(self):
        detail = tear_down(self)
        toy.things["stray"] = Thing(toy.attempts[-1], Resource("firewall", "stray"))
        return detail

    monkeypatch.setattr(trial.Trial, "_tear_down", leaving_a_firewall)
    steps = selftest()
    assert failed(steps) == ["leftovers"] and "firewall stray" in steps["leftovers"]["detail"]
    assert toy.ours() == []


def test_a_search_that_is_cut_short_says_so_and_is_no_failure(no_node_work, toy, monkeypatch):
    def tagged(driver):
        raise CredentialsError("A policy denies the west.")

    monkeypatch.setattr(toy.driver, "tagged", tagged)
    leftovers = selftest(status=0)["leftovers"]
    assert leftovers["status"] == "skipped" and "denies the west" in leftovers["detail"]


def test_a_disk_that_is_wiped_by_a_stop_is_noticed(local_node, toy, monkeypatch):
    stop = toy.driver.stop

    def stop_and_wipe(*arguments):
        shutil.rmtree(local_node / ".offerbook")
        stop(*arguments)

    monkeypatch.setattr(toy.driver, "stop", stop_and_wipe)
    monkeypatch.setattr(node_checks, "_PYTHON", "true")
    monkeypatch.setattr(node_checks, "_LIST_DEVICES", {})
    steps = selftest()
    assert failed(steps) == ["start"] and "files of its jobs are gone" in steps["start"]["detail"]


def test_a_node_that_could_only_stop_in_place_of_a_delete_fails(toy, monkeypatch):
    def autostop(name, *_, **__):
        cluster = Session().find(name)
        watch_file(Session().home, cluster.spec.id).write(Watch(idle_minutes=1, deletes=True))
        toy.faults.skipped_seconds += 90
        toy.change(cluster.nodes[0], state=State.STOPPED)

    toy.driver.abilities = replace(toy.driver.abilities, self_stop=True, self_delete=True)
    monkeypatch.setattr(provisioning, "autostop", autostop)
    monkeypatch.setattr(
        trial.Trial, "_use_machine", lambda one: one._take(Step.SELF_ENDING, one._see_it_end_itself)
    )
    assert "could only stop" in selftest()["self_ending"]["detail"]


def test_each_fault_of_the_node_is_told_in_its_own_words(rent, toy, faults, monkeypatch):
    [machine] = rent(self_delete=True)
    toy.driver.abilities = replace(toy.driver.abilities, stop=False)
    node = WatchedNode(machine)
    machine.fake("python", "echo 'error: externally-managed-environment'; exit 1")
    machine.write("/etc/profile.d/banner.sh", "echo Welcome\n")
    machine.sh("rm -r /opt/packages/python3-pip")
    machine.fake("nvidia-smi", "echo 'could not communicate with the NVIDIA driver'; exit 9")
    refused = EndingScripts(delete="echo '403: this key may not delete'; false")
    monkeypatch.setattr(toy.driver, "ending_scripts", lambda driver, spec: refused)
    monkeypatch.setattr(node_checks, "_DRIVER_MINUTES", 2)
    monkeypatch.setattr(trial, "_ENDING_MINUTES", 0.1)
    watchdog_log = node_checks.watchdog_log

    def once_it_has_tried(*arguments):
        node.wait_for_look()
        node.skip(120)
        wait_for(lambda: (log := node.folder / "log").exists() and log.read_text().strip())
        return watchdog_log(*arguments)

    monkeypatch.setattr(node_checks, "watchdog_log", once_it_has_tried)
    steps = selftest()
    assert failed(steps) == ["python", "gpu", "self_ending"]
    assert "externally-managed-environment" in steps["python"]["detail"]
    assert "gave status 9: could not communicate" in steps["gpu"]["detail"]
    assert "403: this key may not delete" in steps["self_ending"]["detail"]
    assert toy.ours() == []


def test_neither_the_report_nor_the_rows_name_the_account(toy, home, monkeypatch):
    toy.identity = Identity("project sunflower")
    remember_secret("hunter2-the-key")

    def refuse(driver, spec, created):
        raise CredentialsError("Sunflower may not use north with hunter2-the-key.")

    monkeypatch.setattr(toy.driver, "create", refuse)
    for text in (json.dumps(selftest()), report_in(home)):
        assert "[hidden] may not use north with [hidden]." in text
        assert "unflower" not in text and "hunter2" not in text


@pytest.mark.parametrize(
    ("text", "private"),
    [
        ("User: {} is not authorized", "arn:aws:sts::123456789012:assumed-role/Admin/alice"),
        ("The account {} is blocked", "123456789012"),
        ("The key {} is invalid", "AKIAABCDEFGHIJKLMNOP"),
        ("Encoded authorization failure message: {}", "Zx9_" * 30),
        ("The resource 'projects/{}/zones/us-east1-b' was not found", "sunflower"),
        ("API has not been used in project {} before", "acme-prod-7"),
        ("Enable it at /apis/api/tpu?project={} then retry", "sunflower"),
        ("The client '{}' may not", "alice@example.com"),
        ("over scope '/subscriptions/{}/providers'", "11111111-2222-3333-4444-555555555555"),
        ("in /resourceGroups/{}/providers", "acme"),
        ("{} was not found", "ocid1.tenancy.oc1..aaaabbbb"),
        ("no access to {}", "serviceaccount-e00abcdefgh12345"),
        ('in the namespace "{}"', "vision"),
        ('User "{}" cannot list', "system:serviceaccount:vision:launcher"),
        ("ssh: connect to host {} port 22", "gpu1.corp.example"),
        ("Connection closed by {} port 22", "203.0.113.7"),
        ("Connection closed by {} port 22", "2001:db8::7"),
        ("Cannot reach https://{}/api", "k8s.corp.example:6443"),
        ("cannot connect to {}.", "api.k8s.acme.com"),
        ("{} has 0 of 1 GPUs free", "esx01.acme.de"),
        ("GCP has no project {}. Correct it.", "sunflower"),
        ("{} keeps its old rows", "ml"),
        ("The subnet {} does not exist", "subnet-of-ours"),
        ("The {} has expired", "profile-of-alice"),
    ],
)
def test_an_id_is_hidden_and_the_rest_stays(text, private, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "profile-of-alice")
    privacy = Privacy("aws", Config(clouds={"aws": {"subnets": {"ml": ["subnet-of-ours"]}}}))
    assert privacy.clean(text.format(private)) == text.format("[hidden]")


def test_what_a_bug_report_needs_stays():
    text = (
        "p5.48xlarge in aws/us-east-1: ec2:RunInstances gave VcpuLimitExceeded, as the account "
        "quota is 0 at 2026-01-02T03:04:05Z. Python 3.11.2, driver 580.178.04, ob-012345678901. "
        "The project is denied Microsoft.Resources/subscriptions/resourceGroups/write, "
        "roles/iam.serviceAccountUser, tpu.googleapis.com and nvidia.com/gpu. See config.yaml, "
        "http://aws.amazon.com/contact-us and i-0123456789abcdef0."
    )
    privacy = Privacy("aws", Config(clouds={"aws": {"regions": ["us-east-1"]}}))
    privacy.show(["us-east-1"])
    assert privacy.clean(text) == text


def test_the_contexts_that_the_credentials_name_are_hidden_wherever_they_stand():
    privacy = Privacy("kubernetes", Config())
    privacy.hide_owners_in("contexts vision, speech; install kubectl")
    assert privacy.clean("speech: kubectl failed") == "[hidden]: kubectl failed"


@pytest.mark.parametrize("command", ["selftest toy --yes", "refresh ssh"])
def test_windows_is_told_to_use_wsl_before_any_call(toy, faults, home, monkeypatch, command):
    (home / "config.yaml").write_text("clouds: {ssh: {pools: {lab: {hosts: [127.0.0.1]}}}}")
    for module in ("provisioning.systems", "cloud_apis.ssh.logins"):
        monkeypatch.setattr(f"{module}.sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr("subprocess.Popen", None)
    assert "WSL" in run(*command.split(), status=1).output and faults.calls == []
