"""`offerbook history` and `diff`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import click

from catalog import Catalog, Offer
from catalog.query.history import CHANGES, NONE_SO_OLD, Change, PricePoint
from catalog.query.records import change_records, history_records, snapshot_records
from catalog.query.search import accelerator_text
from catalog.store.layout import Snapshot
from catalog.times import iso
from offerbook.commands import completion
from offerbook.commands.options import list_option, market_option, network_options, place_options
from offerbook.output import (
    UNDATED,
    as_of_option,
    format_option,
    money,
    print_records,
    print_table,
    say,
)

_TABLE_ROWS_PER_KIND = 15
_MACHINE_HEADINGS = ("cloud", "instance type", "accelerator", "region", "market")
# JSON and CSV keep the library's word, which programs compare with.
_CHANGE_WORDS = {"dearer": "more expensive"}


def _percent(value: float | None) -> str:
    return f"{value:+.1f}%" if value else ""


def _date_text(date: str, is_undated: bool) -> str:
    """Return a price's date, which for an undated price is only that of its import."""
    return f"{UNDATED} (imported {date})" if is_undated else date


def _machine_cells(offer: Offer) -> list[str | None]:
    return [offer.cloud, offer.instance_type, accelerator_text(offer), offer.region, offer.market]


@click.command("history")
@click.argument("name", required=False, shell_complete=completion.accelerators)
@network_options
@market_option
@place_options
@as_of_option
@format_option
def history_command(
    name: str | None, as_of: str | None, output_format: str, **filters: Any
) -> None:
    """Show how a price has moved.

    NAME is an instance type, or an accelerator request, which is followed by its lowest price
    for a device on each cloud. Without NAME, the snapshots are listed.
    """
    catalog = Catalog(as_of=as_of)
    if name is None:
        snapshots = catalog.snapshot_history(filters["cloud"])
        _print_snapshots(snapshots, output_format)
        if as_of and not snapshots:
            say(NONE_SO_OLD)
        return
    points = catalog.price_history(name, **filters)
    if output_format != "table":
        print_records(output_format, history_records(points))
    elif points:
        print_table(
            ("observed", *_MACHINE_HEADINGS, "$/hour", "$/device", "change", "source"),
            map(_point_cells, points),
        )
    if points:
        return
    if as_of and not catalog.snapshot_history(filters["cloud"]):
        say(NONE_SO_OLD)
    else:
        advice = "fewer filters" if "any" in filters["market"] else "--market any, or fewer filters"
        say(f"No snapshot has {name} in that market and place. Try {advice}.")


def _print_snapshots(snapshots: Sequence[Snapshot], output_format: str) -> None:
    if output_format == "table":
        headings = ("cloud", "observed_at", "source", "rows", "snapshot")
        print_table(headings, map(_snapshot_cells, snapshots))
        return
    print_records(output_format, snapshot_records(snapshots))
    undated = [f"{snapshot.cloud} {snapshot.id}" for snapshot in snapshots if snapshot.is_undated]
    if undated:
        say(f"These are undated, so observed_at is the time of import: {', '.join(undated)}")


def _snapshot_cells(snapshot: Snapshot) -> list[Any]:
    observed = _date_text(iso(snapshot.observed_at), snapshot.is_undated)
    return [snapshot.cloud, observed, snapshot.source, snapshot.rows, snapshot.id]


def _point_cells(point: PricePoint) -> list[str | None]:
    offer = point.offer
    minute = str(offer.observed_at)[: len("2026-04-30 12:00")]  # far quicker than strftime
    return [
        _date_text(minute, offer.undated),
        *_machine_cells(offer),
        money(offer.price),
        money(offer.price_per_device) if offer.accelerator else "",
        _percent(point.change_percent),
        offer.source,
    ]


@click.command("diff")
@click.argument("accelerator", nargs=-1, shell_complete=completion.accelerators)
@click.option("--from", "--since", "since", metavar="DATE", help="[default: the previous snapshot]")
@click.option("--to", "--as-of", "as_of", metavar="DATE", help="[default: now]")
@click.option("--min-change", type=float, default=0, metavar="PERCENT", help="Hide smaller moves.")
@list_option("--instance-type", help="The provider's name (* matches).")
@network_options
@market_option
@place_options
@format_option
def diff_command(
    accelerator: tuple[str, ...],
    since: str | None,
    as_of: str | None,
    min_change: float,
    output_format: str,
    **filters: Any,
) -> None:
    """Show what became cheaper, more expensive, new or gone."""
    catalog = Catalog(as_of=as_of)
    changes = catalog.diff(accelerator, since=since, min_change_percent=min_change, **filters)
    if output_format != "table":
        print_records(output_format, change_records(changes))
    elif changes:
        _print_changes(changes)
    compared = catalog.compared_snapshots(since, filters["cloud"])
    if not compared:
        say("There is no earlier snapshot to compare with. `offerbook history` lists them.")
        return
    for old, new in compared:
        say(f"{old.cloud}: {_snapshot_day(old)} against {_snapshot_day(new)}")
    counts = Counter(map(_change_word, changes))
    say(", ".join(f"{count:,} {word}" for word, count in counts.items()) or "Nothing changed.")


def _print_changes(changes: Sequence[Change]) -> None:
    shown = []
    for kind in CHANGES:
        of_this_kind = [change for change in changes if change.change == kind]
        shown += of_this_kind[:_TABLE_ROWS_PER_KIND]
    print_table(("change", *_MACHINE_HEADINGS, "was", "now", "by"), map(_change_cells, shown))
    if len(shown) < len(changes):
        say(f"These are the first {_TABLE_ROWS_PER_KIND} of each kind; --format csv has all.")


def _change_cells(change: Change) -> list[str | None]:
    return [
        _change_word(change),
        *_machine_cells(change.offer),
        "" if change.change == "new" else money(change.old_price),
        "" if change.change == "gone" else money(change.new_price),
        _percent(change.change_percent),
    ]


def _change_word(change: Change) -> str:
    return _CHANGE_WORDS.get(change.change, change.change)


def _snapshot_day(snapshot: Snapshot) -> str:
    return _date_text(f"{snapshot.observed_at:%Y-%m-%d}", snapshot.is_undated)
