"""The ways in which people write a length of time, a list or a choice."""

import re
from contextlib import suppress
from typing import Any

from pydantic import BeforeValidator

from catalog.schema import HOURS_PER_MONTH

_SECONDS_BY_UNIT = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 24 * 3600),
    **dict.fromkeys(("w", "week"), 7 * 24 * 3600),
    **dict.fromkeys(("mo", "month"), HOURS_PER_MONTH * 3600),
    **dict.fromkeys(("y", "yr", "year"), 12 * HOURS_PER_MONTH * 3600),
}
_PART = re.compile(r"(\d{1,6}(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*")
# As Slurm writes it. With only two parts, `1:30` could be hours or minutes.
_CLOCK = re.compile(r"(?:(\d{1,4})-)?(\d{1,4}):([0-5]\d):([0-5]\d)")
# Among days, `6m` is as likely to mean months.
_BARE_M = re.compile(r"(?i)(?<![a-z])m(?![a-z])")
_LONGEST_TIME = 100  # characters


def seconds_in(value: Any) -> float | None:
    """The length of a time such as `90m`, `1h 30m` or `01:30:00`. None for anything else."""
    text = value.strip().lower() if isinstance(value, str) else ""
    if not text or len(text) > _LONGEST_TIME:
        return None
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = map(int, clock.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if not re.fullmatch(f"(?:{_PART.pattern})+", text):
        return None
    total = 0.0
    for number, unit in _PART.findall(text):
        if len(unit) > 2:  # a plural, as `ms` is not
            unit = unit.removesuffix("s")
        if unit not in _SECONDS_BY_UNIT:
            return None
        total += float(number) * _SECONDS_BY_UNIT[unit]
    return total


def in_units_of(unit: str, value: Any) -> Any:
    """A time as a number of `unit`s, such as "hour". A plain number is left as it is."""
    if (seconds := seconds_in(value)) is not None:
        if unit == "day" and _BARE_M.search(value):
            raise ValueError(f"`m` in {value!r} could be months or minutes. Write `mo` or `min`.")
        return seconds / _SECONDS_BY_UNIT[unit]
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        float(value)
        return value
    examples = "2 weeks or 6 months" if unit == "day" else "90m, 1h30m or 2 days"
    raise ValueError(
        f"{value[:40]!r} is not a length of time. Write a number of {unit}s, or a time such as "
        f"{examples}."
    )


def counted_in(unit: str) -> BeforeValidator:
    """For a field that is a number of `unit`s, and may be written as any time."""
    return BeforeValidator(lambda value: in_units_of(unit, value))


def in_any_case(*choices: str) -> BeforeValidator:
    """For a field that is one of these words."""
    spellings = {choice.lower(): choice for choice in choices}
    return BeforeValidator(lambda value: spellings.get(str(value).strip().lower(), value))


def _names(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [name.strip() for name in value.split(",") if name.strip()]


# For a list of names that hold no comma: `a` and `a, b` need no brackets.
WithoutBrackets = BeforeValidator(_names)


def variable_name(text: str) -> str:
    """`NAME`, also where it is written as `$NAME` or `${NAME}`."""
    named = re.fullmatch(r"\$(\w+)|\$\{(\w+)\}", text.strip())
    return (named[1] or named[2]) if named else text.strip()
