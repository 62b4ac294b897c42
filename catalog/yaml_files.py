"""Reading YAML that people type, into a checked model, with errors that name the line.

Scalars stay text until the model converts them, so `NO` is Norway and `1:30` is not 90.
No error repeats what is written under `secrets`, `envs` or `sweep`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import pydantic
import yaml

from catalog.errors import InputError, did_you_mean, warn
from catalog.files import decode, read_bytes

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000  # counted with aliases expanded

Location = tuple[str | int, ...]
ModelT = TypeVar("ModelT", bound="Model")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Under these keys, a slip of the hand can turn a secret into a key, a tag or an alias.
_PRIVATE_KEYS = ("secrets", "envs", "sweep")
_PLAIN_TEXT = re.compile(rb"[\t\n -_a-~]*")  # printable ASCII, with no Markdown fence
_NULLS = ("", "~", "null", "Null", "NULL")
# What YAML writers emit, such as `!!str`. Any other tag is text that lacks its quotes.
_STANDARD_TAG = re.compile(
    r"tag:yaml\.org,2002:(str|int|float|bool|null|binary|timestamp|python/.+)"
)


@dataclass
class StoredData:
    """The validation context for data that Offerbook wrote, perhaps in a later release.

    Under it, a Model notes a key that it does not know and goes on without it.
    """

    unknown_keys: set[str] = field(default_factory=set)


class Model(pydantic.BaseModel):
    """A mapping with fixed keys, written in any letter case. An empty value is an absent one."""

    model_config = pydantic.ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        hide_input_in_errors=True,
    )
    # Fields that the model fills in itself. Stored data holds them, but no message offers them.
    internal_fields: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def accepted_keys(cls) -> set[str]:
        return set(cls.model_fields)

    @classmethod
    def public_keys(cls) -> set[str]:
        """The accepted keys that people are meant to write."""
        return cls.accepted_keys() - cls.internal_fields

    @classmethod
    def home_of(cls, name: str) -> str | None:
        """Where a field belongs that is valid elsewhere in the file, such as "under `tasks`"."""
        return None

    @classmethod
    def prepare(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A subclass's chance to rewrite its keys before they are checked."""
        return values

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any, info: pydantic.ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        accepted = _accepted_keys(cls)
        values = {}
        for key, value in data.items():
            name = field_name(key)
            if name in values:
                raise FieldError(key, "this field is given twice. Keep one.")
            if name in accepted:
                values[name] = value
            elif isinstance(info.context, StoredData):
                info.context.unknown_keys.add(name)
            else:
                raise FieldError(str(key), cls._unknown_key_message(name))
        return cls.prepare({name: value for name, value in values.items() if value is not None})

    @classmethod
    def _unknown_key_message(cls, name: str) -> str:
        if home := cls.home_of(name):
            return f"this field goes {home}. Move it there."
        if ":" in name or "=" in name:
            return "unknown field. Write `key: value`, with a space after the colon."
        if hint := did_you_mean(name, cls.public_keys(), 1):
            return f"unknown field.{hint}"
        fields = sorted(cls.model_fields.keys() - cls.internal_fields)
        return f"unknown field. The fields are {', '.join(fields)}."


@cache
def _accepted_keys(model: type[Model]) -> frozenset[str]:
    return frozenset(model.accepted_keys())


class FieldError(ValueError):
    """Raised by a model's validator to blame one of its keys."""

    def __init__(self, key: str | Location, message: str) -> None:
        super().__init__(message)
        self.location: Location = (key,) if isinstance(key, str) else key

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.location, str(self))


def field_name(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


@dataclass
class Document:
    name: str
    data: Any
    lines: dict[Location, int] = field(default_factory=dict)

    def where(self, location: Location) -> str:
        """`job.yaml, line 4`, for the deepest part of `location` that the file has."""
        found: Location = ()
        for part in location:
            deeper = (*found, part if isinstance(part, int) else field_name(part))
            if deeper in self.lines:
                found = deeper
        return f"{self.name}, line {self.lines[found]}" if found in self.lines else self.name

    def validate(self, model: type[ModelT]) -> ModelT:
        return self.validate_part((), {} if self.data is None else self.data, model)

    def validate_part(self, location: Location, data: Any, model: type[ModelT]) -> ModelT:
        """Check `data`, which is what the file has at `location`."""
        try:
            return model.model_validate(data)
        except pydantic.ValidationError as error:
            problems = (self._describe(location, problem) for problem in error.errors()[:5])
            raise InputError("\n".join(dict.fromkeys(problems))) from None

    def _describe(self, outer: Location, problem: Any) -> str:
        location = shown_location = (*outer, *problem["loc"])
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, FieldError):
            if not _is_private(location):
                shown_location = (*location, *map(_without_value, cause.location))
            location = (*location, *cause.location)
        message = str(cause) if isinstance(cause, Exception) else _reworded(problem)
        parts = (self.where(location), _dotted_path(shown_location), message)
        return ": ".join(part for part in parts if part)


def _is_private(location: Location) -> bool:
    return any(part in _PRIVATE_KEYS for part in location)


def _without_value(key: str | int) -> str | int:
    """Cut a key such as `TOKEN:value`, which took in its value, down to the name."""
    return re.split(r"[:=]", key)[0] if isinstance(key, str) else key


def _dotted_path(location: Location) -> str:
    # The line says which entry of a list; pydantic's own labels would only confuse.
    keys = [part for part in location if isinstance(part, str)]
    names = [key for key in keys if re.fullmatch(r"[\w:+/.-]+", key)]
    if len(names) > 1 and names[0] == "tasks":
        del names[0]
    return ".".join(names)


def _reworded(problem: Any) -> str:
    """Put one of pydantic's own complaints in our words."""
    if problem["type"] == "missing":
        return "this field is required. Add it."
    if problem["type"] in ("model_type", "dict_type"):
        return "expected `key: value` lines here. Check the colons and the indentation."
    message = problem["msg"].replace("Input should", "should").split(", unable")[0]
    if _is_private(problem["loc"]):
        return f"{message}. Put the value in quotes."
    given = problem["input"]
    if isinstance(given, str | int | float):
        return f"{message}, not {str(given)[:40]!r}."
    return f"{message}."


def read_yaml(path: Path) -> list[Document]:
    data = read_bytes(path, MAX_BYTES)
    # Loading the library that tells encodings apart takes longer than reading most files.
    text = data.decode() if _PLAIN_TEXT.fullmatch(data) else decode(data, str(path), MAX_BYTES)
    return parse_yaml(text, str(path))


def parse_yaml(text: str, name: str) -> list[Document]:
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
        elif event.anchor and is_empty and _is_private(location[:-1]):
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
                shown = "" if _is_private(location) else f" {_without_value(key)!r}"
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
