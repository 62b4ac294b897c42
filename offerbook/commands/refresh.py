"""`offerbook refresh` and `publish`."""

import sys
from pathlib import Path

import click

from catalog.errors import InputError
from catalog.times import parse_duration
from fetchers.base import Options
from fetchers.refreshing.clouds import Outcome, Source, refresh
from fetchers.refreshing.mirror import PUSH_COLUMNS, Mirror, push_rows
from fetchers.refreshing.progress import progress_bars
from offerbook.commands import completion
from offerbook.commands.files import force_option
from offerbook.commands.options import list_option
from offerbook.output import format_option, print_rows, printable, say, without_secrets
from offerbook.refresh_report import Report


@click.command("refresh")
@click.argument("clouds", nargs=-1, shell_complete=completion.clouds)
@click.option("--older-than", metavar="6h", help="Leave alone what was refreshed more recently.")
@click.option("--mirror", metavar="URL", help="Pull from a mirror: https, s3 or a folder.")
@click.option("--no-mirror", is_flag=True, help="Leave out config.yaml's defaults.mirror.")
@click.option(
    "--source",
    type=click.Choice(["auto", "provider", "skypilot"], case_sensitive=False),
    default="auto",
    show_default=True,
    help="auto asks the provider if it can, and else takes SkyPilot's public catalog.",
)
@list_option("--regions", help="Only these regions of one cloud; the others keep their rows.")
@click.option("--report-to", type=click.Path(path_type=Path), hidden=True)  # for a launch
@force_option
@format_option
def refresh_command(
    clouds: tuple[str, ...],
    older_than: str | None,
    mirror: str | None,
    no_mirror: bool,
    source: Source,
    regions: list[str],
    report_to: Path | None,
    force: bool,
    output_format: str,
) -> None:
    """Fetch current prices for some clouds, or for all that are enabled."""
    if no_mirror and mirror is not None:
        raise InputError("Give --mirror or --no-mirror, not both.")
    with progress_bars() as add_bar:
        outcomes = refresh(
            clouds,
            source=source,
            mirror=mirror,
            older_than=parse_duration(older_than) if older_than else None,
            options=Options(regions=tuple(regions), force=force),
            add_bar=add_bar,
            default_mirror=not no_mirror,
            before_rates=lambda outcome: _report(outcome, report_to, is_final=False),
        )
    for outcome in outcomes:
        _report(outcome, report_to, is_final=True)
        for note in outcome.notes:
            say(f"{outcome.cloud}: {note}")
    _print(output_format, Outcome.COLUMNS, [outcome.as_dict() for outcome in outcomes])
    if failed := [outcome.cloud for outcome in outcomes if not outcome.ok]:
        say(f"Error: not fully refreshed: {', '.join(failed)}. What failed keeps its old prices.")
        sys.exit(1)


def _report(outcome: Outcome, path: Path | None, *, is_final: bool) -> None:
    if path is None:
        return

    def safe(text: str) -> str:  # the reader does not know this process's secrets
        return printable(without_secrets(text))

    failure = safe(outcome.failure) if outcome.failure else None
    Report(failure, list(map(safe, outcome.rate_notes)), is_final).write(path)


@click.command("publish")
@click.argument("dest")
@list_option("--cloud", help="Only this cloud.")
@format_option
def publish_command(dest: str, cloud: list[str], output_format: str) -> None:
    """Write your current prices as a static mirror.

    DEST is a folder or s3://bucket/prefix. Others pull it with `offerbook refresh --mirror`.
    """
    _print(output_format, PUSH_COLUMNS, push_rows(Mirror(dest).push(cloud)))


def _print(output_format: str, columns: tuple[str, ...], rows: list[dict[str, str]]) -> None:
    print_rows(output_format, columns, [[row[column] for column in columns] for row in rows])
