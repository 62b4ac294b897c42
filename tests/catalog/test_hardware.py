import csv
import gzip
import json
import re
from fractions import Fraction

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from catalog.facts.machines import machine_table
from catalog.facts.providers import clouds_with_facts
from catalog.hardware import (
    accelerator_columns,
    accelerator_table,
    count_text,
    device_slice,
    exact_count,
    facts,
    identify,
    near_twins,
    tpu_slice,
)
from catalog.paths import read_fact_table

ROWS = list(accelerator_table().values())
NAMES = sorted({row.name for row in ROWS})
CLOUDS_WITH_MACHINES = [cloud for cloud in clouds_with_facts() if machine_table(cloud)]


@pytest.mark.parametrize(
    ("text", "name", "variant", "memory_gb"),
    [
        ("NVIDIA H100 80GB HBM3", "H100", "SXM", 80),
        ("H100_SXM5_80GB", "H100", "SXM", 80),
        ("nvidia-h100-mega-80gb", "H100", "MEGA", 80),
        ("H100 NVL", "H100", "NVL", 94),
        ("A100 (80 GB SXM4)", "A100-80GB", "SXM", 80),
        ("NVIDIA A100 80GB PCIe", "A100-80GB", "PCIe", 80),
        ("A100_40GB", "A100", None, 40),
        ("Tesla V100-SXM2-32GB", "V100-32GB", "SXM", 32),
        ("nvidia-tesla-t4", "T4", None, 16),
        ("nvidia-l4-vws", "L4", "vWS", 24),
        ("T4g", "T4g", None, 16),
        ("a10g", "A10G", None, 24),
        ("L40", "L40", None, 48),
        ("L40S_48GB", "L40S", None, 48),
        ("A6000", "RTXA6000", None, 48),
        ("Quadro RTX 6000", "RTX6000", None, 24),
        ("NVIDIA RTX 6000 Ada Generation", "RTX6000-Ada", None, 48),
        ("NVIDIA RTX 4000 SFF Ada Generation", "RTX4000-Ada", "SFF", 20),
        ("RTXPRO6000WS", "RTXPRO6000", "WS", 96),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTXPRO6000", "MaxQ", 96),
        ("RTX PRO Server 6000", "RTXPRO6000", "Server", 96),
        ("NVIDIA B300 SXM6 AC", "B300", "SXM", 270),
        ("GH200_480GB", "GH200", None, 96),
        ("GH200_624GB", "GH200", "144GB", 144),
        ("AMD Instinct MI300X OAM", "MI300X", None, 192),
        ("Radeon Pro V520", "RadeonProV520", None, 8),
        ("Gaudi HL-205", "Gaudi", None, 32),
        ("Virtex UltraScale+ (VU47P)", "VU47P", None, 80),
        ("tpu-v5-lite-podslice", "tpu-v5e", None, 16),
        ("tpu-v6e-slice", "tpu-v6e", None, 32),
    ],
)
def test_a_providers_spelling_gets_the_common_name(text, name, variant, memory_gb):
    assert identify(text) == (name, variant, memory_gb, True)


@pytest.mark.parametrize(
    ("text", "reported", "name", "memory_gb"),
    [
        ("A100", 80, "A100-80GB", 80),
        ("RTX6000", 24, "RTX6000", 24),
        ("RTX6000", 48, "RTX6000-Ada", 48),
        ("RTX6000", 96, "RTXPRO6000", 96),
        ("RTXPRO6000", 24, "RTXPRO6000", 24),
        ("L4", 22888 / 1024, "L4", 24),
        ("L40S", 45776 / 1024, "L40S", 48),
        ("RTX3080", 12, "RTX3080", 12),
        ("H100", 0, "H100", 80),
        ("H100", float("nan"), "H100", 80),
    ],
)
def test_reported_memory_tells_models_apart(text, reported, name, memory_gb):
    found = identify(text, reported)
    assert (found.name, found.memory_gb) == (name, memory_gb)


@pytest.mark.parametrize("text", ["Z9000", "NVIDIA", "A1000", "RTX 4090 Laptop", "GRID-A100-4C"])
def test_a_device_missing_from_the_table_keeps_its_own_name(text):
    assert identify(text) == (text, None, None, False)


@pytest.mark.parametrize(
    ("text", "name", "share"),
    [
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition MIG 1g.24gb", "RTXPRO6000", 1 / 4),
        ("PRO 6000 MIG 48GB", "RTXPRO6000", 1 / 2),
        ("NVIDIA-A100-SXM4-80GB-MIG-1g.10gb", "A100-80GB", 1 / 8),
        ("GRID-A100-4C", "A100", 1 / 10),
        ("NVIDIA A10-4Q", "A10", 1 / 6),
    ],
)
def test_a_slice_is_a_share_of_its_device(text, name, share):
    for count in (1, share):
        columns = accelerator_columns(text, count)
        assert (columns["accelerator"], columns["accelerator_count"]) == (name, share)


def test_several_slices_are_not_a_whole_device():
    columns = accelerator_columns("PRO 6000 MIG 48GB", 2)
    assert columns["accelerator"] == "PRO 6000 MIG 48GB"
    assert columns["total_accelerator_memory_gb"] == 96


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tpu-v5p-8", ("tpu-v5p", 4)),
        ("tpu-v5litepod-8", ("tpu-v5e", 8)),
        ("TPU-v6e-8", ("tpu-v6e", 8)),
        ("tpu-v6e", None),
        ("tpu-v99-8", None),
    ],
)
def test_a_tpu_slice_is_counted_in_chips(text, expected):
    assert tpu_slice(text) == expected


def test_a_variant_without_a_row_has_its_names_figures():
    assert facts("H100", "MEGA") == facts("H100")
    assert facts("H100", "PCIe").fp16_tflops < facts("H100").fp16_tflops
    assert facts("Z9000") is None


def test_every_name_and_alias_leads_to_its_own_row():
    assert len(ROWS) == len(read_fact_table("accelerators.csv"))
    for row in ROWS:
        assert " " not in row.name
        assert (row.name, None) in accelerator_table()
        for spelling in (f"{row.name} {row.variant or ''}", *row.aliases):
            assert identify(spelling) == (row.name, row.variant, row.memory_gb, True)


def test_figures_suit_the_kind_of_device():
    for row in ROWS:
        assert (row.compute_capability is not None) == (row.vendor == "NVIDIA"), row
        assert (row.name_units_per_chip is not None) == row.name.startswith("tpu-"), row
        if row.fp8_tflops:
            assert row.fp8_tflops >= row.fp16_tflops, row
            assert row.vendor != "NVIDIA" or row.compute_capability >= 8.9, row


@given(st.text(), st.none() | st.floats())
def test_any_text_is_a_listed_device_or_keeps_its_name(text, memory_gb):
    found = identify(text, memory_gb)
    assert found.name in NAMES if found.known else found.name == text.strip()
    assert found.memory_gb is None or found.memory_gb > 0


@given(
    st.sampled_from(NAMES),
    st.sampled_from(["", "NVIDIA ", "nvidia-tesla-", " "]),
    st.sampled_from([str.lower, str.upper]),
    st.sampled_from("-_ "),
)
def test_case_separators_and_brand_do_not_matter(name, brand, case, separator):
    assert identify(case(brand + name).replace("-", separator)).name == name


@given(st.sampled_from([2, 3, 4, 6, 7, 8, 12, 16, 24]), st.data())
def test_a_rounded_share_is_restored(parts, data):
    share = Fraction(data.draw(st.integers(1, parts - 1)), parts)
    assert exact_count(round(float(share), 3)) == float(share)
    assert count_text(float(share)) == str(share)


@given(st.floats(0, 1024))
def test_restoring_a_count_barely_moves_it(count):
    assert exact_count(count) == pytest.approx(count, rel=0.0251)
    assert exact_count(exact_count(count)) == exact_count(count)


@pytest.mark.parametrize(
    ("cloud", "instance_type", "name", "count", "total_memory_gb"),
    [
        ("azure", "Standard_NV6ads_A10_v5", "A10", 1 / 6, 4),
        ("azure", "Standard_NV4as_v4", "MI25", 1 / 8, 2),
        ("azure", "Standard_NC40ads_H100_v5", "H100", 1, 94),
        ("azure", "Standard_ND96isr_H100_v5", "H100", 8, 640),
        ("azure", "Standard_ND96isr_H200_v5", "H200", 8, 1128),
        ("azure", "Standard_ND128isr_GB300_v6", "GB300", 4, 1116),
        ("azure", "Standard_ND96is_MI300X_v5", "MI300X", 8, 1536),
        ("aws", "p5en.48xlarge", "H200", 8, 1128),
        ("aws", "g6.48xlarge", "L4", 8, 192),
        ("aws", "g6e.12xlarge", "L40S", 4, 192),
        ("aws", "g6f.large", "L4", 1 / 8, 3),
        ("aws", "inf2.24xlarge", "Inferentia2", 6, 192),
        ("nebius", "gpu-rtx6000_1gpu-24vcpu-218gb", "RTXPRO6000", 1, 96),
    ],
)
def test_machines_that_sources_get_wrong(cloud, instance_type, name, count, total_memory_gb):
    machine = machine_table(cloud)[instance_type]
    assert (machine["accelerator"], machine["accelerator_count"]) == (name, count)
    assert machine["total_accelerator_memory_gb"] == total_memory_gb


@pytest.mark.parametrize("cloud", CLOUDS_WITH_MACHINES)
def test_machine_tables_list_each_type_once_under_a_common_name(cloud):
    rows = read_fact_table(f"providers/{cloud}/machines.csv")
    assert len(rows) == len(machine_table(cloud))
    assert {row["accelerator"] for row in rows} - {""} <= set(NAMES)


def read_csv(path, **options):
    with open(path, newline="") as file:
        return list(csv.DictReader(file, **options))


def values_of(document, key):
    if isinstance(document, dict):
        if key in document:
            yield document[key]
        document = list(document.values())
    if isinstance(document, list):
        for item in document:
            yield from values_of(item, key)


def unplaced(spellings):
    assert spellings
    return {
        text
        for text in spellings
        if not (identify(text).known or tpu_slice(text) or device_slice(text))
    }


def test_every_name_in_skypilots_catalog_is_known(reference_data):
    files = (reference_data / "skypilot-catalog").glob("*/vms.csv")
    assert unplaced({row["AcceleratorName"] for path in files for row in read_csv(path)}) == {""}


@pytest.mark.parametrize(
    ("path", "key", "not_devices"),
    [
        ("lambda/instance-types.json", "gpu_description", {"N/A"}),
        ("runpod/graphql-gpuTypes.json", "id", {"unknown"}),
        ("runpod/graphql-gpuTypes.json", "displayName", {"unknown"}),
        ("vast/bundles-h100.json", "gpu_name", set()),
        ("digitalocean/sizes-gpu-excerpt.json", "model", set()),
        ("kubernetes/node-labels-nvidia-gpu-operator.json", "nvidia.com/gpu.product", set()),
    ],
)
def test_every_name_in_recorded_replies_is_known(reference_data, path, key, not_devices):
    reply = json.loads((reference_data / "replies" / path).read_text())
    assert unplaced(set(values_of(reply, key))) == not_devices


def test_every_gcp_accelerator_type_is_known(reference_data):
    path = reference_data / "replies/gcp/export-gcloud-acceleratortyperegion.csv"
    assert not unplaced({row["NAME"] for row in read_csv(path, delimiter=";")})


def test_every_prime_intellect_type_that_exists_is_known(reference_data):
    path = reference_data / "replies/primeintellect/openapi-compute.yaml"
    types = yaml.safe_load(path.read_text())["components"]["schemas"]["GPUType"]["enum"]
    assert unplaced(types) == {"CPU_NODE", "RTX4080Ti_16GB"}  # NVIDIA never made a 4080 Ti


def test_aws_machines_agree_with_ec2s_descriptions(reference_data):
    compared = 0
    for path in (reference_data / "replies/aws/describe-instance-types-2025-03").iterdir():
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
            descriptions = json.load(file)
        for described in descriptions:
            kinds = ("Gpus", "Fpgas", "NeuronDevices")
            for (device,) in (found for kind in kinds for found in values_of(described, kind)):
                memory_gb = device["MemoryInfo"]["SizeInMiB"] / 1024
                expected = accelerator_columns(device["Name"], device["Count"], memory_gb)
                listed = machine_table("aws")[described["InstanceType"]]
                for column in ("accelerator", "accelerator_count", "accelerator_memory_gb"):
                    assert listed[column] == expected[column], described["InstanceType"]
                compared += 1
    assert compared > 60


def test_every_azure_accelerator_size_in_skypilots_catalog_is_listed(reference_data):
    rows = read_csv(reference_data / "skypilot-catalog/azure/vms.csv")
    sizes = {row["InstanceType"] for row in rows if row["InstanceType"].startswith("Standard_N")}
    assert sizes
    assert sizes <= set(machine_table("azure"))


def test_near_twins_are_mutual_and_are_known_devices():
    assert near_twins("nvidia a10") == ["A10G"]
    assert near_twins("H100") == near_twins("") == []
    for name, _variant in accelerator_table():
        for twin in near_twins(name):
            assert facts(twin)
            assert name in near_twins(twin)


@pytest.mark.parametrize("name", ["MI300", "MI325", "MI350", "MI355"])
def test_an_instinct_card_can_be_named_without_its_x(name):
    assert identify(name).name == f"{name}X"


def test_a_constrained_azure_size_has_the_vcpus_that_its_name_states():
    for name, columns in machine_table("azure").items():
        if stated := re.match(r"Standard_[A-Z]+\d+-(\d+)", name):
            assert columns["vcpus"] == int(stated[1]), name


def test_every_accelerator_that_skypilots_catalog_names_is_known(reference_data):
    with open(reference_data / "skypilot-catalog/common/accelerators.csv") as file:
        names = [row["AcceleratorName"] for row in csv.DictReader(file)]
    assert names
    assert [name for name in names if not (identify(name).known or tpu_slice(name))] == []


def test_the_short_cut_for_a_listed_name_gives_what_its_spelling_does():
    for name, _variant in accelerator_table():
        assert identify(name) == identify(f" {name}")
