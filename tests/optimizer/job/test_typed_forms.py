"""Job files are read as people type them."""

import pytest

import optimizer
from catalog.errors import InputError
from optimizer.job.file_mounts import parse_mount, parse_result


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("max_hours: 1h30m", "max_hours: 1.5"),
        ("hours: 48:00:00", "hours: 48"),
        ("resources: {autostop: 1h 30m}", "resources: {autostop: 90}"),
        ("resources: {autostop: Never}", "resources: {autostop: false}"),
        ("resources: {autostop: {wait_for: Jobs-and-SSH}}", "resources: {autostop: true}"),
    ],
)
def test_a_field_means_the_same_as_its_plain_form(typed, plain):
    assert optimizer.parse_job(typed) == optimizer.parse_job(plain)


@pytest.mark.parametrize("written", ["1:30", "1,5", "1h30"])
def test_a_time_that_could_mean_two_things_is_refused_with_the_forms_that_work(written):
    with pytest.raises(InputError, match=r"line 1: max_hours: .* Write a number of hours, or"):
        optimizer.parse_job(f"max_hours: {written}")


@pytest.mark.parametrize(
    ("key", "typed", "plain"),
    [
        ("store", "AWS", "s3"),
        ("store", "gcp", "gcs"),
        ("mode", "mount-cached", "MOUNT_CACHED"),
        ("persistent", "0", "false"),
    ],
)
def test_a_buckets_key_means_the_same_as_its_plain_form(key, typed, plain):
    def mount(value):
        return parse_mount("/data", {"name": "ours", key: value}, {})

    assert mount(typed) == mount(plain) != mount(None)


@pytest.mark.parametrize("parse", [parse_mount, parse_result])
def test_a_uri_with_one_slash_is_not_taken_for_a_local_folder(parse):
    with pytest.raises(InputError, match="Write s3://BUCKET/PATH"):
        parse("out", "s3:/ours/out", {})


def test_a_tasks_own_field_among_the_defaults_is_sent_to_the_job_file(home, sample):
    (home / "config.yaml").write_text("defaults:\n  resources:\n    max_hours: 3")
    with pytest.raises(InputError, match=r"line 3: `max_hours` .* Put it in each job file"):
        optimizer.plan({"resources": {"accelerators": "T4"}})
