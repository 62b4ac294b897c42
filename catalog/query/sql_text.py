"""Values as SQL. Every value in our queries goes through here, so that text stays text."""

import re
from collections.abc import Iterable
from pathlib import Path

from catalog.errors import InputError


def literal(value: str | float | None) -> str:
    if value is None:
        return "NULL"
    if not isinstance(value, str):
        return f"'{float(value)!r}'::DOUBLE"
    if "\0" in value or (not value.isascii() and re.search(r"[\ud800-\udfff]", value)):
        raise InputError(f"{value!r} is not valid text. Type it again.")
    return "'" + value.replace("'", "''") + "'"


def one_of(column: str, values: Iterable[str]) -> str:
    listed = ", ".join(map(literal, values))
    return f"{column} IN ({listed})" if listed else "false"


def matches(column: str, pattern: str) -> str:
    """Return a condition that matches a whole name in any letter case. `*` is any text."""
    pattern = pattern.strip().lower()
    if "*" not in pattern:
        return f"lower({column}) = {literal(pattern)}"
    expression = ".*".join(re.sub(r"([^\w\s])", _escaped, part) for part in pattern.split("*"))
    return f"regexp_full_match(lower({column}), {literal(expression)})"


def _escaped(match: re.Match[str]) -> str:
    return "\\" + match[0] if match[0].isascii() else match[0]


def any_of(clauses: Iterable[str]) -> str:
    return "(" + (" OR ".join(f"({clause})" for clause in clauses) or "false") + ")"


def all_of(clauses: Iterable[str]) -> str:
    return " AND ".join(f"({clause})" for clause in clauses) or "true"


def file_list(paths: Iterable[Path]) -> str:
    """Return paths as a SQL list. DuckDB reads each as a glob, so wildcards are escaped."""
    quoted = (literal(re.sub(r"([*?\[])", r"[\1]", str(path))) for path in paths)
    return f"[{', '.join(quoted)}]"
