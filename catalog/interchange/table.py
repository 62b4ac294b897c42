"""A price list's cells under our names for its columns, whatever kind of file they came from."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any

from catalog.errors import InputError
from catalog.schema import COLUMNS, NUMBER_COLUMNS

MAX_TITLE_ROWS = 50
# For the formats whose size says little about their rows. Text is limited by its bytes alone.
MAX_ROWS = 1_000_000
MAX_CELL_LENGTH = 131_072  # as in the csv module
MAX_TEXT_LENGTH = 512 << 20  # over all cells: a file can store once what fills a million rows

CONVERT_PRICES = "Convert the prices to USD an hour for the whole machine."
# What may stand in these two columns, in lower case.
UNITS = {
    "currency": r"|usd|us\$|\$",
    "unit": r"(usd|\$)?\s*((/|per|1)?\s*(h|hrs?|hours?|hourly))?",
}
PRICES = ("price", "spot_price")
NUMBERS = (*NUMBER_COLUMNS, "spot_price", "local_disk_count")
_OTHER_HEADINGS = {
    "instance_type": ("instance", "machinetype"),
    "accelerator": ("acceleratorname", "gpu", "gpuname", "gpumodel", "gputype"),
    "accelerator_count": ("gpucount", "gpus"),
    "vcpus": ("vcpu", "cpus"),
    "memory_gib": ("memory", "memorygb", "ram", "ramgb"),
    "zone": ("availabilityzone",),
    "price": ("hourlyprice", "ondemandprice"),
    "currency": ("currency", "currencycode"),
    "unit": ("unit", "priceunit"),
    "spot_price": ("spotprice", "hourlyspotprice"),
    "gpu_info": ("gpuinfo",),
    "local_disk_gb": ("localdisksize", "storagegib"),
    "local_disk_count": ("localdiskcount",),
    "nvme": ("nvmesupported",),
    "whole_machine": ("wholemachine",),
}
_COLUMN_BY_HEADING = {column.replace("_", ""): column for column in COLUMNS} | {
    heading: column for column, headings in _OTHER_HEADINGS.items() for heading in headings
}
_TOTALS = frozenset({"total", "totals", "sum", "grand total"})
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")

# Cells by column. Each is text, but for one of NUMBERS that the file itself stores as a number.
Row = dict[str, Any]


def squash(heading: str) -> str:
    """Return a heading's letters and digits, less our unit: `Spot price ($/h)` is `spotprice`."""
    squashed = re.sub(r"[^a-z0-9]", "", heading.lower())
    return re.sub(r"(?<=price)(usd?)?((per)?h(ou)?r?)?$", "", squashed)


@lru_cache(maxsize=1024)
def column_of(heading: str) -> str | None:
    """Return our name for the column under a heading, or None if we do not read it."""
    return _COLUMN_BY_HEADING.get(squash(heading))


def is_header(cells: Iterable[str]) -> bool:
    """Return whether these headings name an instance type and a price."""
    columns = set(map(column_of, cells))
    return "instance_type" in columns and not columns.isdisjoint(PRICES)


def no_header_error(name: str) -> InputError:
    return InputError(
        f"{name} has no header row with the columns InstanceType and Price. Add one, such as "
        "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region"
    )


def check_row_count(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{name} is over the limit of {MAX_ROWS:,} rows. Split it by cloud.")


class Table:
    """The columns that we read, each row with its position in the file."""

    def __init__(self, name: str, header: list[str], unit: str, header_position: int = 0) -> None:
        """Start a table with no rows.

        Args:
            name: the file, for errors.
            header: the headings as they are written.
            unit: what a position counts: a `line`, a `row` or an `item`.
            header_position: the header's own position, if it has one.
        """
        self.name = name
        self.header = header
        self.unit = unit
        self.rows: list[tuple[int, Row]] = []
        self.notes: list[str] = []
        self._text_length = 0
        self.indexes: dict[str, int] = {}  # of each column that we read, in the header
        self.unread: list[str] = []
        for index, heading in enumerate(header):
            column = column_of(heading)
            if column is None:
                self.unread.append(heading.strip())
            elif column in self.indexes:
                twin = header[self.indexes[column]]
                message = f"{twin!r} and {heading!r} mean the same column. Keep one."
                raise self.error(header_position, message)
            else:
                self.indexes[column] = index
        self.columns = list(self.indexes)

    def error(self, position: int, message: str) -> InputError:
        where = f"{self.name}, {self.unit} {position}" if position else self.name
        return InputError(f"{where}: {message}")

    def passes_over(self, position: int, cells: list[str]) -> bool:
        """Return whether a sheet's row is blank, the header again, or a remark, which is noted."""
        if cells and cells[0] != self.header[0] and _starts_an_offer(cells[0]):
            return False  # nearly every row, which one cell is enough to tell
        filled = list(filter(str.strip, cells))
        if not filled or cells[: len(self.header)] == self.header:
            return True
        first = filled[0].strip().lower()
        is_sentence = len(filled) == 1 and " " in first
        if _starts_a_remark(first) or is_sentence:
            self.notes.append(f"{self.unit} {position} is a remark or a total, and was passed over")
            return True
        return False

    def add_values(self, position: int, values: Sequence[object]) -> None:
        """Add a row from a file that has types, given a value for each of `columns`."""
        row: Row = {}
        for column, value in zip(self.columns, values, strict=True):
            if isinstance(value, Decimal):
                value = float(value)
            if column in NUMBERS and _is_number(value):
                row[column] = value
                continue
            text = cell_text(value)
            if len(text) > MAX_CELL_LENGTH:
                raise self.error(position, f"{column} is over {MAX_CELL_LENGTH:,} characters long.")
            self._text_length += len(text)
            if self._text_length > MAX_TEXT_LENGTH:
                raise InputError(
                    f"{self.name} holds over {MAX_TEXT_LENGTH >> 20} MiB of text. "
                    "Split it by cloud."
                )
            if not text.isprintable() and _NOT_TEXT.search(text):
                raise self.error(position, f"{column} {text!r:.80} is not valid text. Fix it.")
            row[column] = text
        self.rows.append((position, row))


def _starts_a_remark(text: str) -> bool:
    return text.startswith("#") or text.rstrip(":") in _TOTALS


@lru_cache(maxsize=4096)
def _starts_an_offer(cell: str) -> bool:
    """Return whether a row with this first cell is surely neither blank nor a remark."""
    text = cell.strip().lower()
    return bool(text) and " " not in text and not _starts_a_remark(text)


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and not math.isnan(value))


def cell_text(value: object) -> str:
    """Return a typed value as a CSV file would hold it."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, dict | list):
        return json.dumps(value, separators=(",", ":"))
    return str(value)
