"""Prices of machines, GPUs and TPUs on every cloud. A query loads DuckDB and nothing else."""

from catalog.gc_pause import collector_paused

# These imports make many objects and no garbage.
with collector_paused():
    from catalog.api import Catalog, default_catalog, on_default_catalog
    from catalog.errors import InputError, OfferbookError, OfferbookWarning, StoreError
    from catalog.query.filters import Filters
    from catalog.query.search import Offers
    from catalog.schema import Offer
    from catalog.skypilot.accelerators import InstanceTypeInfo
    from catalog.skypilot.instances import Region, Zone

search = on_default_catalog(Catalog.search)
commit = on_default_catalog(Catalog.commit)
sql = on_default_catalog(Catalog.sql)
price_history = on_default_catalog(Catalog.price_history)
diff = on_default_catalog(Catalog.diff)
snapshots = on_default_catalog(Catalog.snapshots)
list_accelerators = on_default_catalog(Catalog.list_accelerators)
list_accelerator_counts = on_default_catalog(Catalog.list_accelerator_counts)
list_accelerator_realtime = on_default_catalog(Catalog.list_accelerator_realtime)
get_common_gpus = on_default_catalog(Catalog.get_common_gpus)
get_tpus = on_default_catalog(Catalog.get_tpus)
get_hourly_cost = on_default_catalog(Catalog.get_hourly_cost)
get_accelerator_hourly_cost = on_default_catalog(Catalog.get_accelerator_hourly_cost)
get_instance_type_for_accelerator = on_default_catalog(Catalog.get_instance_type_for_accelerator)
get_default_instance_type = on_default_catalog(Catalog.get_default_instance_type)
instance_type_exists = on_default_catalog(Catalog.instance_type_exists)
get_vcpus_mem_from_instance_type = on_default_catalog(Catalog.get_vcpus_mem_from_instance_type)
get_accelerators_from_instance_type = on_default_catalog(
    Catalog.get_accelerators_from_instance_type
)
get_arch_from_instance_type = on_default_catalog(Catalog.get_arch_from_instance_type)
get_local_disk_from_instance_type = on_default_catalog(Catalog.get_local_disk_from_instance_type)
regions = on_default_catalog(Catalog.regions)
validate_region_zone = on_default_catalog(Catalog.validate_region_zone)
get_region_zones_for_instance_type = on_default_catalog(Catalog.get_region_zones_for_instance_type)
get_region_zones_for_accelerators = on_default_catalog(Catalog.get_region_zones_for_accelerators)
check_accelerator_attachable_to_host = on_default_catalog(
    Catalog.check_accelerator_attachable_to_host
)

__all__ = [
    "Catalog",
    "Filters",
    "InputError",
    "InstanceTypeInfo",
    "Offer",
    "OfferbookError",
    "OfferbookWarning",
    "Offers",
    "Region",
    "StoreError",
    "Zone",
    "check_accelerator_attachable_to_host",
    "commit",
    "default_catalog",
    "diff",
    "get_accelerator_hourly_cost",
    "get_accelerators_from_instance_type",
    "get_arch_from_instance_type",
    "get_common_gpus",
    "get_default_instance_type",
    "get_hourly_cost",
    "get_instance_type_for_accelerator",
    "get_local_disk_from_instance_type",
    "get_region_zones_for_accelerators",
    "get_region_zones_for_instance_type",
    "get_tpus",
    "get_vcpus_mem_from_instance_type",
    "instance_type_exists",
    "list_accelerator_counts",
    "list_accelerator_realtime",
    "list_accelerators",
    "price_history",
    "regions",
    "search",
    "snapshots",
    "sql",
    "validate_region_zone",
]
