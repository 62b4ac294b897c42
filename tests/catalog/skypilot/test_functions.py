import pytest

import catalog
from tests.support.offers import offer, stock

pytestmark = pytest.mark.usefixtures("sample")


def test_a_listing_takes_both_prices_from_the_cheapest_on_demand_region():
    for _ in range(3):
        [row] = catalog.list_accelerators(name_filter="H100", clouds="aws")["H100"]
        assert row == ("aws", "p5.48xlarge", "H100", 8, 192, 80, 2048, 55, 20, "us-east-1")
        assert row.source == "test"


def test_listing_filters():
    listed = catalog.list_accelerators
    assert list(listed(name_filter="A10")) == ["A10", "A100-80GB"]
    assert list(listed(name_filter="^a10$", case_sensitive=False)) == ["A10"]
    assert list(listed(name_filter="tpu-v6e-8")) == ["tpu-v6e"]
    assert [listing.spot_price for listing in listed(region_filter="eu-w")["H100"]] == [9]
    assert [region.price for region in listed(quantity_filter=8, all_regions=True)["H100"]] == [
        55,
        70,
        93,
    ]
    assert listed()["H200"][0].price is None
    assert "Trainium" in listed(clouds=["aws"])
    assert catalog.list_accelerator_counts(name_filter="T4|A10$") == {
        "A10": [1 / 6, 1],
        "T4": [1, 2],
    }
    assert set(listed().df().cloud) == {"aws", "azure", "gcp"}
    with pytest.raises(ValueError, match="regular expression"):
        listed(name_filter="(")


@pytest.mark.parametrize(
    ("name", "count", "host", "surcharge"),
    [("T4", 1, 0.2, 0.35), ("T4", 2, 0.2, 0.7), ("H100", 8, 93, 0), ("tpu-v6e-8", 1, 21.6, 0)],
)
def test_host_plus_accelerator_cost_is_the_whole_machine(name, count, host, surcharge):
    [instance_type], _ = catalog.get_instance_type_for_accelerator(name, count, clouds="gcp")
    assert catalog.get_hourly_cost(instance_type, False, None, None, clouds="gcp") == host
    assert catalog.get_accelerator_hourly_cost(name, count, False, clouds="gcp") == surcharge


def test_hourly_cost_is_the_minimum_in_scope_and_never_a_guess():
    cost = catalog.get_hourly_cost
    assert cost("p5.48xlarge", True, None, None, "aws") == 9
    assert cost("p5.48xlarge", False, "eu-west-2", None, "aws") == 70
    assert cost("p5.48xlarge", False, None, "use1-az1", "aws") == 55
    assert cost("p5.48xlarge", clouds=["gcp", "aws"]) == [None, 55]
    with pytest.raises(ValueError, match="no known on_demand price"):
        cost("p5e.48xlarge", clouds="aws")
    with pytest.raises(ValueError, match=r"Did you mean p5\.48xlarge"):
        cost("p5.48xlarg", clouds="aws")


def test_type_for_accelerator_tells_no_such_device_from_filtered_out():
    find = catalog.get_instance_type_for_accelerator
    assert find("h100", 8, clouds="aws") == (["p5.48xlarge"], [])
    assert find("H100", 8, cpus="500+", clouds="aws") == ([], [])
    assert find("H100", 2, clouds="aws") == (None, ["H100:8"])
    assert find("T4", 1, local_disk="nvme", clouds="aws") == (["g4dn.xlarge"], [])
    assert find("T4", 1, local_disk="nvme:500+", clouds="aws") == ([], [])


def test_shapes():
    assert catalog.get_default_instance_type(clouds="aws") == "m7g.large"
    assert catalog.get_default_instance_type(cpus="999", clouds="aws") is None
    assert catalog.instance_type_exists("m7g.large", clouds=["aws", "gcp"]) == [True, False]
    assert catalog.get_vcpus_mem_from_instance_type("m7g.large", "aws") == (2, 8)
    assert catalog.get_accelerators_from_instance_type("p5.48xlarge", "aws") == {"H100": 8}
    assert catalog.get_accelerators_from_instance_type("n1-standard-4", "gcp") is None
    assert catalog.get_arch_from_instance_type("m7g.large", "aws") == "arm64"
    assert catalog.get_local_disk_from_instance_type("g4dn.xlarge", "aws") == "nvme:125"
    assert catalog.get_tpus() == ["tpu-v5p-8", "tpu-v6e-8"]


def test_places():
    assert [region.name for region in catalog.regions("aws")] == ["eu-west-2", "us-east-1"]
    validate = catalog.validate_region_zone
    assert validate(None, "US-CENTRAL1-A", "gcp") == ("us-central1", "us-central1-a")
    with pytest.raises(ValueError, match=r"do not cover.*us-central1"):
        validate("us-centrl1", None, "gcp")
    by_price = catalog.get_region_zones_for_instance_type("p5.48xlarge", True, "aws")
    assert [row.name for row in by_price] == ["eu-west-2", "us-east-1"]
    [iowa] = catalog.get_region_zones_for_accelerators("T4", 2, False, "gcp")
    assert iowa.zones[0].name == "us-central1-a"


def test_attachability():
    catalog.check_accelerator_attachable_to_host("n1-standard-4", {"T4": 2})
    with pytest.raises(ValueError, match="N1 machines of up to 48"):
        catalog.check_accelerator_attachable_to_host("a3-highgpu-1g", {"T4": 1})


def test_realtime_counts_each_kind_of_node_once():
    pool = {"devices_total": 16, "devices_free": 5, "offer_id": "pool-a"}
    stock([offer("kubernetes", f"L4-{n}", None, "L4", n, **pool) for n in (1, 2)])
    assert catalog.list_accelerator_realtime() == ({"L4": [1, 2]}, {"L4": 16}, {"L4": 5})


@pytest.mark.parametrize("all_regions", [False, True])
def test_a_listing_is_the_same_whichever_clouds_were_asked_for_before(all_regions):
    asking_on = catalog.Catalog()
    for clouds in ("aws", "aws", ["gcp", "aws"], None, "azure", "gcp"):
        first = catalog.Catalog().list_accelerators(clouds=clouds, all_regions=all_regions)
        assert (
            first and asking_on.list_accelerators(clouds=clouds, all_regions=all_regions) == first
        )
