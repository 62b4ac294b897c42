"""Slips in a job file that either mean the obvious thing or are named with their fix."""

import pytest

import optimizer
from catalog.errors import InputError, OfferbookWarning
from optimizer.job.job_files import parse_job
from tests.support.offers import offer, stock


def test_a_compilers_special_target_is_its_compute_capability():
    assert optimizer.Resources(min_compute_capability="sm_90a").min_compute_capability == 9.0


@pytest.mark.parametrize("field", ["results", "file_mounts", "secrets"])
def test_a_tasks_field_under_resources_is_sent_to_its_place(field):
    with pytest.raises(InputError, match="beside `resources`"):
        optimizer.load_job({"resources": {field: {"a": "b"}}})


def test_a_containers_prefix_can_have_any_case():
    job = optimizer.load_job({"resources": {"image_id": "Docker:Org/Image:1"}})
    assert job.tasks[0].resources.image_id == "docker:Org/Image:1"


def test_a_container_image_without_its_prefix_is_shown_with_it():
    stock([offer("aws", "g4dn.xlarge", 0.5, "T4")])
    image = "nvcr.io/nvidia/pytorch:25.02-py3"
    [task] = optimizer.plan({"resources": {"gpus": "T4", "image_id": image}}).tasks
    assert f"write docker:{image}" in task.not_launchable_because


def test_a_plan_warns_of_results_that_a_launch_would_refuse():
    with pytest.warns(OfferbookWarning, match="cannot be launched.*patterns are not") as caught:
        optimizer.load_job({"results": {"*.pt": "out", "$LATER/a": "b"}})
    assert len(caught) == 1


@pytest.mark.parametrize("rest", ["run: x", "---\nrun: x\n---\nrun: y"])
@pytest.mark.parametrize(
    ("slip", "meant"),
    [("budgte", "budget"), ("deadline_hour", "deadline_hours"), ("max_paralel", "max_parallel")],
)
def test_a_misspelt_field_of_the_job_is_named_in_a_file_without_tasks(slip, meant, rest):
    with pytest.raises(InputError, match=f"line 2: {slip}: unknown field. Did you mean .?{meant}"):
        parse_job(f"name: a\n{slip}: 5\n{rest}")


def test_the_jobs_fields_are_listed_only_where_they_can_stand():
    with pytest.raises(InputError, match=r"The fields are after, budget, deadline_hours, .* run,"):
        optimizer.load_job({"zzz": 1})
    with pytest.raises(InputError, match="The fields are after, envs,"):
        optimizer.load_job({"tasks": [{"zzz": 1}]})


@pytest.mark.parametrize(
    ("timed", "left_out"),
    [
        (["H100", "L4"], ["A100-40GB:8"]),
        (["H100", "L4", "A100-80GB"], ["A100-40GB:8"]),
        (["H100:8", "L4", "A100:1"], ["A100-40GB:8", "H100"]),
        (["h100-sxm", "L4:1", "A100:4+"], []),
        (["16GB+"], []),
        (["T4"], []),  # there is no plan then, and its error says why
    ],
)
def test_an_accelerator_that_has_no_hours_is_warned_of(timed, left_out):
    resources = {"gpus": {"H100", "L4", "A100-40GB:8"}}
    task = optimizer.Task(hours=dict.fromkeys(timed, 1), resources=resources)
    assert task.warnings() == [
        f"task task: {name} is not considered, as `hours` has no entry for it. Add one"
        for name in left_out
    ]
