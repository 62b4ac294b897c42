"""Rules of one provider that no table can hold, in a module of its name.

Each of these functions is used where the module has it:

- `boot_disk(offer) -> Disk`, for a provider whose disks differ from one offer to another;
- `unbootable_sql(disk_type) -> str | None`, true of the machines that cannot boot that type;
- `billing_settings(config)`, `volume(instance_type, disk_type, gb, settings)` with its
  `volume_sql(disk_type)`, `addresses(instance_type)` and `prepaid_hours(offer)`, for
  `catalog.facts.billing`;
- `host_rates(offer)`, for a GB in and a GB out, where each host sets its own;
- `not_counted(offer, disk_tier)`, which yields what may be billed and is in no plan;
- `remarks(offer)`, which yields what a plan should say of a machine, such as whose it is;
- `longest_hours(offer)`, where the provider ends any machine after some time;
- `zone_names()`, where zones have the same names in every region;
- `limits(config) -> Limits`, for settings that narrow what can be launched;
- `ways_to_end(offer, limits) -> Ways`, where `self_stop` and `self_delete` do not say it all;
- `cloud_obstacles(needs, limits)` and `offer_obstacles(offer, needs, limits)`, which yield the
  provider's own part of the rule in `catalog.facts.eligibility`. A plan asks once for each kind of
  machine, so the answer must not depend on the price, on which zone it is or, unless `limits` do,
  on the region.

Two rules hold with no code of the provider's. Without `limits`, its nodes may end themselves if its
settings name an `ending_key`. And its driver is taken to set up no fabric, unless the module has
`HAS_USABLE_FABRIC = True`.
"""

import sys
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from catalog.facts import registry


def quirk(cloud: str, name: str) -> Any:
    """The cloud's function of that name, with the defaults, or None."""
    return _found(cloud, name, tuple(sys.path))


@cache
def _found(cloud: str, name: str, import_path: tuple[str, ...]) -> Any:
    """With another import path, a plug-in may have taken the cloud's name or given it back."""
    if not registry.is_built_in(cloud):
        return None
    path = f"{__name__}.{cloud}"
    module = import_module(path) if find_spec(path) else None
    own_rule = getattr(module, name, None)
    if name == "limits" and own_rule is None:
        from catalog.facts.quirks import _defaults  # it needs modules that import this one

        return partial(_defaults.limits, cloud)
    if name == "offer_obstacles" and not getattr(module, "HAS_USABLE_FABRIC", False):
        from catalog.facts.quirks import _defaults

        return _defaults.without_fabric(cloud, own_rule)
    return own_rule
