"""Sweeps, and flags over a job file, in `plan`, `launch` and `run`."""

from dataclasses import replace

import pytest

import optimizer
from offerbook.plan_text import print_plan
from tests.support.cli import run, run_json

SWEEP = f"name: train\nresources: {{gpus: T4}}\nsweep: {{A: {list(range(10))}, B: [1, 2, 3, 4]}}\n"


@pytest.fixture
def job(toy, tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text(SWEEP)
    return path


def test_a_plan_sums_a_sweep_and_warns_once(job):
    shown = run("plan", job, "--failover", "2")
    assert shown.stdout.splitlines()[1].split()[:4] == ["train", "(40", "tasks)", "toy/north"]
    assert "40.00" in shown.stdout.splitlines()[1]
    assert len(shown.output.splitlines()) < 25
    assert shown.stderr.count("the total leaves out") == 1


def test_json_csv_and_a_saved_plan_keep_every_task(job, tmp_path):
    assert len(run_json("plan", job, "--save", tmp_path / "plan.json")["tasks"]) == 40
    assert len(run("plan", job, "--format", "csv").stdout.splitlines()) == 41
    assert len(run_json("run", job, "--dry-run")) == 80
    assert "train (40 tasks)" in run("plan", tmp_path / "plan.json").stdout


def test_a_dry_run_and_the_question_take_a_few_lines(job):
    rows = [line.split() for line in run("run", job, "--dry-run").stdout.splitlines()[1:]]
    assert [(row[0], row[-1]) for row in rows] == [("train", "40.00+"), ("train-A=0,B=1", "2.00+")]
    asked = run("run", job, typed="n\n", status=1).stderr
    assert "train (40 tasks): 1 x" in asked
    assert "$40.00+ in all for 1 h each" in asked
    assert len(asked.splitlines()) < 10


def test_a_sweep_on_many_machines_shows_the_commonest_and_sums_the_rest(job, capsys):
    plan = optimizer.plan(optimizer.load_job(job))
    scattered = [
        replace(task, offer=task.offer._replace(region=f"r{number}"), hourly_price=number)
        for number, task in enumerate(plan.tasks[10:], 1)
    ]
    print_plan(replace(plan, tasks=[*scattered, *plan.tasks[:10]]))
    rows = capsys.readouterr().out.partition("\n\n")[0].splitlines()[1:]
    assert [row.split()[1] for row in rows] == ["(10", "(1", "(1", "(1", "(27"]
    assert " ".join(rows[-1].split()[5:15]) == "27 places 27 other offers 1 4.0000 to 30.00 27.00"


def test_saving_a_sweep_over_secrets_is_refused_as_they_would_become_one(job, tmp_path):
    job.write_text("sweep: {API_KEY: [first-one, second-one]}\n")
    said = run("plan", job, "--save", tmp_path / "plan.json", status=2).stderr
    assert "goes over API_KEY" in said and "first-one" not in said
    assert not (tmp_path / "plan.json").exists()


@pytest.mark.parametrize("command", ["launch", "run"])
def test_flags_override_a_job_file_but_not_a_saved_plan(job, tmp_path, command):
    job.write_text("resources: {gpus: T4, infra: toy/north}\n")
    [attempt] = run_json(command, job, "--infra", "toy/south", "--dry-run")
    assert attempt["region"] == "south"
    run("plan", job, "--save", tmp_path / "plan.json")
    refused = run(command, tmp_path / "plan.json", "--host", "any", "--dry-run", status=2)
    assert "cannot be changed by flags" in refused.stderr
