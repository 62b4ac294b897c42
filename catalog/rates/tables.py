"""The fallback tables in a provider's folder, as rates."""

from functools import cache, partial

from catalog.facts.disks import disks_by_tier
from catalog.facts.folders import folder_of, is_recalled, parse_rate, read_table
from catalog.rates.schema import FALLBACK_SOURCE, INTER_REGION, INTER_ZONE, INTERNET, UNITS, Rate

_SCOPES = (INTERNET, INTER_REGION, INTER_ZONE)
_FIRST_EGRESS = "first_egress.csv"
_MACHINE_KINDS = ("disk", "iops", "throughput", "address")


@cache
def machine_rates(cloud: str) -> list[Rate]:
    """The rows of rates.csv, and those of disks.csv, which hold wherever no other row does."""
    listed = read_table(cloud, "rates.csv", partial(_parse_machine_rate, cloud))
    keys = {rate.key for rate in listed}
    of_disks = {
        Rate(
            cloud,
            "disk",
            disk.type,
            disk.usd_per_gb_month,
            "gb_month",
            source=FALLBACK_SOURCE,
            recalled=disk.recalled,
        ): None
        for disk in disks_by_tier(cloud).values()
        if disk.type and disk.usd_per_gb_month is not None
    }
    return listed + [rate for rate in of_disks if rate.key not in keys]


def traffic_rates(cloud: str, *, uncorrected: bool = False) -> list[Rate]:
    """The rows of egress.csv.

    Args:
        uncorrected: as the first release had them, which the plans that it saved rest on.
    """
    folder, name = folder_of(cloud), "egress.csv"
    if uncorrected and folder and (folder / _FIRST_EGRESS).is_file():
        name = _FIRST_EGRESS
    rows = read_table(cloud, name, partial(_parse_egress, cloud))
    rates = [rate for of_row in rows for rate in of_row]
    # That table does not say which of its rows are recalled.
    return [rate._replace(recalled=True) for rate in rates] if name == _FIRST_EGRESS else rates


def _up_to(cell: str | None) -> float | None:
    return None if cell in (None, "", "inf") else parse_rate(cell or "")


def _parse_machine_rate(cloud: str, row: dict[str, str]) -> Rate:
    kind, unit = row["kind"], row["unit"]
    if kind not in _MACHINE_KINDS:
        raise ValueError(f"the kind {kind!r} is not one of {', '.join(_MACHINE_KINDS)}")
    if unit not in UNITS[kind]:
        raise ValueError(f"the unit of {kind} is {' or '.join(UNITS[kind])}, not {unit!r}")
    return Rate(
        cloud,
        kind,
        row["name"],
        parse_rate(row["price"]),
        unit,
        region=row.get("region") or None,
        up_to=_up_to(row.get("up_to")),
        market=row.get("market") or None,
        source=FALLBACK_SOURCE,
        recalled=is_recalled(row),
    )


def _parse_egress(cloud: str, row: dict[str, str]) -> list[Rate]:
    """A row may name several regions at either end, with spaces between."""
    if row["scope"] not in _SCOPES:
        raise ValueError(f"the scope {row['scope']!r} is not one of {', '.join(_SCOPES)}")
    rate = Rate(
        cloud,
        "egress",
        row["scope"],
        parse_rate(row["usd_per_gb"]),
        "gb",
        up_to=_up_to(row.get("up_to_gb")),
        continent=row.get("from_continent") or None,
        to_country=row.get("to_country") or None,
        to_continent=row.get("to_continent") or None,
        source=FALLBACK_SOURCE,
        recalled=is_recalled(row),
    )
    return [
        rate._replace(region=source or None, to_region=target or None)
        for source in row.get("from_region", "").split() or [""]
        for target in row.get("to_region", "").split() or [""]
    ]
