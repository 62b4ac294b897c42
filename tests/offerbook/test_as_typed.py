"""Requests that once went wrong, as a user types them and with what the user is shown."""

import json
import subprocess
import sys

import openpyxl
import pytest

import catalog
from catalog.facts.endings import is_unverified, why_ended
from catalog.facts.providers import clouds_where
from catalog.times import now
from offerbook.commands.launch import launch_command
from offerbook.commands.plan import plan_command
from tests.support.cli import run, run_json
from tests.support.offers import offer, stock
from tests.support.optional import ROOT
from tests.support.planning import first

WITH_FIXED_DISKS = clouds_where(lambda facts: not facts.abilities.disk_size)


@pytest.fixture
def job(tmp_path):
    def write(text):
        (tmp_path / "job.yaml").write_text(text)
        return tmp_path / "job.yaml"

    return write


def test_saving_a_plan_says_which_variables_it_left_out(job, tmp_path):
    stock([offer("aws", "m", 1)])
    envs = 'envs: {MAX_TOKENS: 4096, TOKENIZERS_PARALLELISM: "false", GH_PAT: x, DB_PASS: y}'
    said = run("plan", job(envs), "--save", tmp_path / "plan.json").stderr
    assert "as secret: DB_PASS, GH_PAT." in said


def test_a_launch_keeps_no_secret_of_envs_in_the_home(toy, local_node, job, home):
    run("launch", job("envs: {GH_PAT: pat-71d0c2, DB_PASS: pass-5be9a4}\nrun: env"), "--yes")
    kept = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"`run` succeeded" in kept
    assert b"pat-71d0c2" not in kept and b"pass-5be9a4" not in kept


@pytest.mark.slow
def test_a_job_comes_on_standard_input():
    stock([offer("aws", "m", 1)])
    command = [sys.executable, "-m", "offerbook", "plan", "/dev/stdin", "--format", "json"]
    done = subprocess.run(command, input="hours: 3", capture_output=True, text=True)
    assert json.loads(done.stdout)["total_hours"] == 3, done.stderr


def test_a_workbook_is_imported(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["instance_type", "price"])
    book.active.append(["box", 1.5])
    book.save(tmp_path / "prices.xlsx")
    run("import", tmp_path / "prices.xlsx", "--cloud", "lab")
    assert [(row.instance_type, row.price) for row in catalog.search()] == [("box", 1.5)]


@pytest.mark.parametrize(
    "words", [("optimizer.py", "catalog.py", "ImportError"), ("offerbook sql", "read_text", "COPY")]
)
def test_the_manual_warns_of_hidden_packages_and_of_sql_on_files(words):
    pages = [path.read_text() for path in (ROOT / "docs").glob("*.md") if path.name != "api.md"]
    assert any(all(word in page for word in words) for page in pages)


@pytest.mark.parametrize("cloud", WITH_FIXED_DISKS)
def test_no_plan_rests_on_a_fixed_disk_that_is_too_small(cloud):
    stock([offer(cloud, "m", 1, "H100", local_disk_gb=500)])
    wanted = ("plan", "--gpus", "H100", "--infra", cloud, "--disk-size")
    assert run_json(*wanted, 500)["tasks"]
    assert "under 1000 GB of disk" in run(*wanted, 1000, status=1).stderr


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("resources: {gpus: H100, ordered: [{infra: aws}, {infra: lambda}]}", "preference 2"),
        ("resources: {gpus: H100}\nbudget: 5", "over the budget of $5.00"),
    ],
)
def test_the_table_says_that_a_preference_or_a_budget_decided(job, text, reason):
    stock([offer("aws", "h100", 7, "H100"), offer("lambda", "h100", 4, "H100")])
    shown = run("plan", job(text)).output
    assert reason in shown and "$3.03" in shown
    assert "nothing else fits" not in shown.lower()


def test_the_table_says_that_a_whole_device_costs_less():
    stock([offer("aws", "slice", 0.95, "L4", 0.5), offer("lambda", "l4", 0.39, "L4")])
    assert "$0.39 an hour" in run("plan", "--gpus", "L4:0.5", "--hours", 730).output


@pytest.mark.with_starter
@pytest.mark.filterwarnings("ignore::catalog.errors.OfferbookWarning")
class TestOnTheStarter:
    def test_eight_h100s_are_neither_ended_nor_unverified(self):
        planned = first("resources: {accelerators: 'H100:8'}")
        assert not is_unverified(planned.offer)
        assert not any(why_ended(entry.offer, now()) for entry in planned.failover)

    def test_every_vast_listing_of_a_plan_has_room_for_the_disk(self):
        def rooms(disk):
            job = f"resources: {{gpus: H100, infra: vast, disk_size: {disk}}}"
            planned = first(job, catalog=catalog.Catalog(as_of="2026-08-01"))
            return [entry.offer.launch_data["disk_space"] for entry in planned.failover]

        assert min(rooms(100)) < 1000 <= min(rooms(1000))

    @pytest.mark.parametrize(("name", "is_warned_of"), [("B100", False), ("B999", True)])
    def test_a_name_that_nobody_sells_does_not_refuse_a_set(self, job, name, is_warned_of):
        result = run("plan", job(f"resources: {{accelerators: {{H100:8, H200:8, {name}:8}}}}"))
        assert "H100" in result.stdout
        assert (name in result.stderr) == is_warned_of

    def test_a_region_with_no_price_list_says_so(self):
        said = run("plan", "--gpus", "H100:8", "--infra", "aws/us-west-2", status=1).stderr
        assert "no on-demand price" in said
        assert "offerbook refresh aws --regions us-west-2" in said


@pytest.mark.parametrize(("typed", "seconds"), [("10", 10), ("10s", 10), ("1m30s", 90)])
@pytest.mark.parametrize(
    ("command", "flag"), [(plan_command, "time_limit"), (launch_command, "refresh_time_limit")]
)
def test_a_time_limit_takes_a_unit(command, flag, typed, seconds):
    context = command.make_context("command", [f"--{flag.replace('_', '-')}", typed])
    assert context.params[flag] == seconds


def test_a_time_limit_that_is_no_time_is_refused_with_the_forms_that_work():
    assert "number of seconds" in run("plan", "--time-limit", "soon", status=2).stderr


def test_money_is_read_as_it_is_written():
    stock([offer("aws", "m", 1)])
    assert run_json("plan", "--hours", "1", "--budget", "$1,000")["job"]["budget"] == 1000
    assert len(run_json("search", "--max-price", "$1.50")) == 1
    for unclear in ("--budget=1,5", "--budget=0,500", "--max-hourly-cost=1,250"):
        run("plan", "--hours", "1", unclear, status=2)
