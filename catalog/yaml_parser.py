"""YAML text as documents whose scalars are text, with the line of each value."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from catalog.errors import InputError, warn
from catalog.yaml_files import (
    MAX_DEPTH,
    MAX_VALUES,
    Document,
    Location,
    field_name,
    is_private,
    without_value,
)

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
# What YAML writers emit, such as `!!str`. Any other tag is text that lacks its quotes.
_STANDARD_TAG = re.compile(
    r"tag:yaml\.org,2002:(str|int|float|bool|null|binary|timestamp|python/.+)"
)


def documents_in(text: str, name: str) -> list[Document]:
    """The non-empty documents in `text`."""
    # Text pasted from a web page often has no-break spaces, in its indents and after its keys.
    text = re.sub(r"(?m)^[ \xa0-]*(\w+:\xa0)?", _with_plain_spaces, text)
    try:
        documents = list(_Builder(name, yaml.parse(text, _Loader)).documents())
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{name}, line {mark.line + 1}" if mark else name
        raise InputError(
            f"{where}: not valid YAML: {_syntax_problem(error)}. Indent with spaces, not tabs, and "
            "quote values that hold ': ' or start with a sign such as '*', '!', '@' or '%'."
        ) from None
    return [document for document in documents if document.data is not None]


def _with_plain_spaces(match: re.Match[str]) -> str:
    return match[0].replace("\xa0", " ")


def _syntax_problem(error: yaml.YAMLError) -> str:
    """What the parser objects to, without the text that it met there."""
    problem = getattr(error, "problem", None) or getattr(error, "reason", "")
    return re.sub(
        r""", but (found|got) .*|(?:(?<=character)|(?<=handle)) ['"].*['"]""", "", problem
    )


class _Builder:
    """Builds values from parser events, which lets it stop at a limit before going past it."""

    def __init__(self, name: str, events: Iterator[Any]) -> None:
        self.name = name
        self.events = events
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.lines: dict[Location, int] = {}
        self.values = 0

    def documents(self) -> Iterator[Document]:
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                self.lines = {}
                yield Document(self.name, self._value(next(self.events), ()), self.lines)

    def _error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self.name}, line {event.start_mark.line + 1}: {message}")

    def _value(self, event: Any, location: Location) -> Any:
        self.lines.setdefault(location, event.start_mark.line + 1)
        if len(location) > MAX_DEPTH:
            raise self._error(event, f"nested more than {MAX_DEPTH} deep. Flatten it.")
        before = self.values
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self._error(
                    event,
                    "a value that starts with '*' needs a finished &anchor of that name above it. "
                    "If it is plain text, put it in quotes.",
                )
            value, size = self.anchors[event.anchor]
            self.values += size
        elif isinstance(event, yaml.ScalarEvent):
            if event.tag or event.anchor:
                self._check_nothing_is_lost(event, location)
            is_null = not event.style and event.value in _NULLS
            value = None if is_null else event.value
            self.values += 1 + len(event.value) // 1000
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                value.append(self._value(item, (*location, len(value))))
            self.values += 1
        else:
            value = self._mapping(location)
            self.values += 1
        if self.values > MAX_VALUES:
            raise self._error(
                event, f"over {MAX_VALUES:,} values once aliases are expanded. Use fewer aliases."
            )
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self.anchors[event.anchor] = (value, self.values - before)
        return value

    def _check_nothing_is_lost(self, event: Any, location: Location) -> None:
        """YAML takes a first word that starts with `!` or `&` for markup, and drops it."""
        is_empty = not event.value and not event.style
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            message = "YAML drops a first word that starts with '!'. Put the value in quotes."
        elif event.anchor and is_empty and is_private(location[:-1]):
            message = "YAML drops a first word that starts with '&'. Put the value in quotes."
        else:
            return
        # `!Ref name` keeps its last word, and files that rely on that still load.
        if is_empty or "secrets" in location:
            raise self._error(event, message)
        warn(str(self._error(event, message)))

    def _mapping(self, location: Location) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be plain text.")
            key = event.value
            if key in own:
                shown = "" if is_private(location) else f" {without_value(key)!r}"
                raise self._error(event, f"duplicate key{shown}. Keep one.")
            inner = (*location, field_name(key))
            self.lines[inner] = event.start_mark.line + 1 if event.start_mark else 0
            value = self._value(next(self.events), inner)
            if key != "<<":
                own[key] = value
                continue
            for part in value if isinstance(value, list) else [value]:
                if not isinstance(part, dict):
                    raise self._error(event, "`<<` takes a mapping or a list of mappings.")
                merged = part | merged
        return merged | own
