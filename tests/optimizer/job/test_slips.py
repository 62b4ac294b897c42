"""Slips in a job file that either mean the obvious thing or are named with their fix."""

import pytest

import optimizer
from catalog.errors import InputError, OfferbookWarning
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
