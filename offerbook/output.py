"""Printing rows as a table, JSON or CSV. Results go to stdout, and all else to stderr."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from catalog.query.records import Records, json_value
from catalog.schema import Offer
from catalog.times import age_text, iso, parse_time

UNDATED = "undated"

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "json", "csv"], case_sensitive=False),
    default="table",
    show_default=True,
    help="How to print the rows.",
)
as_of_option = click.option(
    "--as-of", metavar="DATE", help="Use the prices that were current then."
)

# A column is set to the right if every cell is a price, an age, a percentage or empty.
_NUMERIC = re.compile(rf"[-+$]*[\d.,]+[%mhd+]?|unknown|never|{UNDATED}|")
# Control characters but tab and newline, and the marks that reverse the text after them.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Return the text with `?` for each character that could drive a terminal."""
    return _UNPRINTABLE.sub("?", text)


def without_secrets(text: str) -> str:
    """Return the text with every secret that this process has read hidden."""
    # Until that module is loaded no secret is remembered, and a query need not load `logging`.
    if "cloud_apis.logs" not in sys.modules:
        return text
    from cloud_apis.logs import redact

    return redact(text)


def say(message: str) -> None:
    """Print a line on stderr, with no secret and no control character."""
    click.echo(printable(without_secrets(message)), err=True)


def log_to(output_format: str) -> Callable[[str], None]:
    """Return a function that prints a line of a job's log: on stderr, if stdout is for data."""

    def log(line: str) -> None:
        with suppress(OSError):
            click.echo(printable(click.unstyle(line)), err=output_format != "table")

    return log


def money(amount: float | None) -> str:
    """Return dollars with as many decimals as it takes never to show a price as 0."""
    if amount is None:
        return "unknown"
    if amount == 0 or abs(amount) >= 10:
        return f"{amount:,.2f}"
    decimals_for_two_digits = 1 - math.floor(math.log10(abs(amount)))
    return f"{amount:.{max(4, decimals_for_two_digits)}f}"


def dollars(amount: float) -> str:
    """Return a cost to the cent, or finer if that would round it to nothing."""
    return money(amount) if 0 < amount < 0.01 else f"{amount:,.2f}"


def cost_text(known_part: float, is_whole: bool) -> str:
    """Return a cost. One with an unknown part never shows as a plain number."""
    if is_whole:
        return dollars(known_part)
    return f"{dollars(known_part)}+" if known_part else "unknown"


def price_age_text(offer: Offer) -> str:
    """Return the age of the offer's price, such as `3h`, or `undated` if it came with no date."""
    return UNDATED if offer.undated else age_text(offer.observed_at)


def cell_text(value: Any) -> str:
    if type(value) is str:
        return value
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, datetime):
        return iso(parse_time(value))
    return str(value)


def _on_one_line(text: str) -> str:
    return printable(text).replace("\n", " ").replace("\t", " ")


def _screen_width(text: str) -> int:
    if text.isascii():  # nearly always, which saves loading rich
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _aligned(column: Sequence[Any]) -> list[str]:
    """Pad a heading and the cells under it to one width. Cells repeat, so each is done once."""
    texts = list(map(cell_text, column))
    cells = {text: _on_one_line(text) for text in set(texts)}
    width = max(map(_screen_width, cells.values()))
    is_numeric = all(_NUMERIC.fullmatch(cells[text]) for text in set(texts[1:]))
    for text, cell in cells.items():
        padding = " " * (width - _screen_width(cell))
        cells[text] = padding + cell if is_numeric else cell + padding
    return [cells[text] for text in texts]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    # Laid out here because a rich Table cuts cells to fit, and a cut price is a wrong price.
    columns = [_aligned(column) for column in zip(headings, *rows, strict=True)]
    heading, *lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    click.secho(heading, bold=True)
    click.echo("".join(f"{line}\n" for line in lines), nl=False)


def print_json(value: Any) -> None:
    click.echo(json.dumps(json_value(value), indent=2))


def _printable_cells(row: Sequence[Any]) -> list[Any]:
    # The CSV writer shows a list or a dictionary by its repr, which is already escaped.
    return [printable(value) if isinstance(value, str) else value for value in row]


def _print_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print CSV. It is data in a pipe or a file, and changed only for a terminal."""
    from catalog.interchange.exporter import write_csv

    if sys.stdout.isatty():
        columns = _printable_cells(columns)
        rows = map(_printable_cells, rows)
    elif sys.platform == "win32" and hasattr(sys.stdout, "reconfigure"):
        # As in an exported file. The code page would turn most of Unicode into `?`.
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="")
    write_csv(sys.stdout, columns, rows)


def print_rows(output_format: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    if output_format == "table":
        print_table(columns, rows)
    elif output_format == "csv":
        _print_csv(columns, rows)
    else:
        # An object to a line: as easy to read as indented JSON, and far faster to write.
        body = ",\n ".join(map(json.dumps, Records(columns, rows).as_dicts()))
        click.echo(f"[{body}]")


def print_records(output_format: str, records: Records) -> None:
    print_rows(output_format, records.columns, records.rows)
