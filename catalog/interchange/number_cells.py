"""Reading a price list's numbers, with a decimal point or comma as its own values show."""

import re

from catalog.errors import InputError
from catalog.interchange.table import NUMBERS, Row, Table

_LARGEST = 1e12
_BLANKS = frozenset({"", "-", "--", "\u2013", "\u2014", "n/a", "#n/a", "na", "nan", "null", "none"})
# Means the same in any file, unlike 1.234, which may be thousands.
_PLAIN_NUMBER = re.compile(r"0\.[0-9]+|[0-9]{1,12}(\.([0-9]{1,2}|[0-9]{4,}))?")
_POINT_OR_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")


class Numbers:
    """Reads the number cells of one table."""

    def __init__(self, table: Table) -> None:
        self._table = table
        columns = [column for column in NUMBERS if column in table.columns]
        cells = {row[column] for _, row in table.rows for column in columns}
        texts = {cell for cell in cells if isinstance(cell, str)}
        plain = set(filter(_PLAIN_NUMBER.fullmatch, texts))
        self._known: dict[str | float, float | None] = {text: float(text) for text in plain}
        # The decimal marks that some number in the table proves.
        unsure = set(filter(_POINT_OR_THOUSANDS.fullmatch, texts - plain))
        self._marks = {_decimal_mark(_bare(text)) for text in texts - plain - unsure} - {None}
        if any("." in text for text in plain):
            self._marks.add(".")
        if "," not in self._marks:
            self._known |= {text: float(text) for text in unsure}

    def of_row(self, position: int, row: Row, columns: list[str]) -> dict[str, float | None]:
        """Return the numbers in some of a row's columns. A blank cell's is None."""
        values = {}
        for column in columns:
            cell = row[column]
            if cell not in self._known:
                self._learn(position, column, cell)
            values[column] = self._known[cell]
        return values

    def _learn(self, position: int, column: str, cell: str | float) -> None:
        try:
            self._known[cell] = self._parse(cell)
        except InputError as error:
            raise self._table.error(position, f"{column} {cell!r:.80} {error}") from None

    def _parse(self, cell: str | float) -> float | None:
        if isinstance(cell, str) and cell.lower() in _BLANKS:
            return None
        value = self._from_text(_bare(cell)) if isinstance(cell, str) else cell
        if value is None or not 0 <= value <= _LARGEST:
            raise InputError(
                "is not a plain number from 0 up. Prices are in USD an hour; "
                "leave the cell empty if the value is unknown."
            )
        return float(value)

    def _from_text(self, text: str) -> float | None:
        if fraction := re.fullmatch(r"(?P<parts>\d{1,3})/(?P<whole>[1-9]\d{0,2})", text):
            return int(fraction["parts"]) / int(fraction["whole"])
        point = self._point_of(text)
        separator = "," if point == "." else "."
        digits = rf"\d*|\d{{1,3}}({re.escape(separator)}\d{{3}})+"
        pattern = rf"({digits})({re.escape(point)}\d*)?(e[-+]?\d+)?"
        has_a_digit = re.match(r"[.,]?\d", text)
        if not has_a_digit or not re.fullmatch(pattern, text):
            return None
        return float(text.replace(separator, "").replace(point, "."))

    def _point_of(self, text: str) -> str:
        """Return a number's decimal mark. For one like 1,234, the rest of the table decides."""
        if mark := _decimal_mark(text):
            return mark
        if not re.fullmatch(r"\d+[.,]\d{3}", text):
            return "."
        if len(self._marks) == 2 or ("," in text and not self._marks):
            raise InputError(
                "is ambiguous: a decimal, or thousands? Write numbers with a decimal point and "
                "no separators."
            )
        return "," if "," in self._marks else "."


def _bare(text: str) -> str:
    """Remove a dollar sign, `/hr`, and the spaces and apostrophes that group digits."""
    unitless = re.sub(r"us\$|\$|usd|/\s*h(ou)?r?$|^\+", "", text.lower())
    return re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}\b)", "", unitless).strip()


def _decimal_mark(number: str) -> str | None:
    """Return the decimal mark that this number proves, if it proves one."""
    marks = re.findall(r"[.,]", number)
    if not marks or re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", number):
        return None
    if len(marks) > 1 and len(set(marks)) == 1:  # only thousands repeat a mark
        return "," if marks[0] == "." else "."
    return str(marks[-1])
