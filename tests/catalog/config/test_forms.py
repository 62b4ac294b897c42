"""config.yaml is read as people type it."""

import pytest

from catalog.config import load_config
from catalog.config.clouds import settings_model
from catalog.config.forms import seconds_in
from catalog.errors import InputError
from provisioning.storage.access import stores_in


@pytest.fixture
def load(home):
    def load(text):
        (home / "config.yaml").write_text(text)
        return load_config()

    return load


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        *(("90 Mins", 5400), ("1h30m", 5400), ("1 hour 30 minutes", 5400), (".5h", 1800)),
        *(("01:30:00", 5400), ("2-00:00:30", 172_830), ("1 month", 730 * 3600)),
        *((text, None) for text in ("1:30", "1h30", "1.2.3h", "500ms", "h", "-1h", "90", "")),
    ],
)
def test_lengths_of_time(written, seconds):
    assert seconds_in(written) == seconds


@pytest.mark.parametrize(
    ("cloud", "typed", "plain"),
    [
        ("aws", "subnet_ids: subnet-1a", "subnet_ids: [subnet-1a]"),
        ("aws", "allowed_cidrs: 10.0.0.0/8, 1.2.3.4", "allowed_cidrs: [10.0.0.0/8, 1.2.3.4/32]"),
        ("gcp", "source_ranges: 10.0.0.0/8", "source_ranges: [10.0.0.0/8]"),
        ("do", "vpcs: {NYC1: id}", "vpcs: {nyc1: id}"),
        ("kubernetes", "contexts: prod", "contexts: [prod]"),
        ("kubernetes", "contexts: prod, test,", "contexts: [prod, test]"),
        ("kubernetes", "service_type: nodeport", "service_type: NodePort"),
        ("kubernetes", "stuck_seconds: 2m", "stuck_seconds: 120"),
        ("lambda", "ending_key: {variable: $KEY}", "ending_key: {variable: KEY}"),
        ("nebius", "public_address: Static", "public_address: static"),
        ("slurm", "clusters: {a: {max_hours: '48:00:00'}}", "clusters: {a: {max_hours: 48}}"),
        ("slurm", "clusters: {a: {queue_minutes: 1h}}", "clusters: {a: {queue_minutes: 60}}"),
        ("slurm", "clusters: {a: {partitions: 'b,c'}}", "clusters: {a: {partitions: [b, c]}}"),
    ],
)
def test_a_clouds_setting_means_the_same_as_its_plain_form(load, cloud, typed, plain):
    def settings(line):
        return load(f"clouds:\n  {cloud}:\n    {line}").settings(cloud, settings_model(cloud))

    assert settings(typed) == settings(plain) != settings("enabled: true")


def test_history_is_kept_for_a_time_in_any_unit(load):
    assert load("history: {keep_days: 2 weeks}").history.keep_days == 14
    assert load("history: {keep_days: 12mo}").history.keep_days == 365


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("AWS: {public_buckets: s3://noaa/}", "s3: {public_buckets: [noaa]}"),
        ("gcp: {key_file: key.json}", "gcs: {key_file: key.json}"),
        ("r2: {endpoint: HTTPS://r2.example}", "r2: {endpoint: https://r2.example}"),
        (
            "azure: {account: OurData, key_from: '${KEY}'}",
            "azure: {account: ourdata, key_from: KEY}",
        ),
    ],
)
def test_a_stores_setting_means_the_same_as_its_plain_form(load, typed, plain):
    assert stores_in(load(f"storage:\n  {typed}")) == stores_in(load(f"storage:\n  {plain}"))


@pytest.mark.parametrize(
    ("setting", "secret"),
    [
        ("s3: {access_key_from: ID, secret_key_from: '%s'}", "made/up+secret"),
        ("s3: {access_key_from: ID, secret_key_from: '%s'}", "MadeUp1" * 6),
        ("s3: {access_key_from: '%s', secret_key_from: KEY}", "AKIA" + "X" * 16),
        ("azure: {sas_from: '%s'}", "sv=2024&sig=made-up"),
        ("azure: {account: '%s'}", "AccountKey=made-up"),
        ("r2: {endpoint: 'https://me:%s@r2.example'}", "made-up"),
    ],
)
def test_a_key_in_place_of_a_setting_is_refused_and_not_repeated(load, setting, secret):
    with pytest.raises(InputError, match=r"line 2: storage\..*: write ") as raised:
        load(f"storage:\n  {setting % secret}")
    assert secret[:12] not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("storage: {s3: {}, aws: {}}", "storage.aws is the store s3.*Merge the two"),
        ("storage: {s3: {public_buckets: [s3://noaa/csv]}}", "Write its name, with no path"),
        ("defaults: {autostop: 30m}", "goes under `defaults.resources`"),
        ("history: {keep_days: forever}", "Write a number of days"),
        ("history: {keep_days: 6m}", "months or minutes"),
        ("history: {keep_days: 1y 6 M}", "months or minutes"),
    ],
)
def test_a_slip_is_answered_with_its_fix(load, text, advice):
    with pytest.raises(InputError, match=advice):
        load(text)
