"""Reading YAML that people type, into a checked model, with errors that name the line.

Scalars stay text until the model converts them, so `NO` is Norway and `1:30` is not 90.
No error repeats what is written under `secrets`, `envs` or `sweep`.
"""

import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import pydantic

from catalog.errors import InputError, did_you_mean
from catalog.files import decode, read_bytes

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000  # counted with aliases expanded

Location = tuple[str | int, ...]
ModelT = TypeVar("ModelT", bound="Model")
# Under these keys, a slip of the hand can turn a secret into a key, a tag or an alias.
_PRIVATE_KEYS = ("secrets", "envs", "sweep")
_PLAIN_TEXT = re.compile(rb"[\t\n -_a-~]*")  # printable ASCII, with no Markdown fence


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
    def listed_keys(cls) -> set[str]:
        """The keys that a message lists: each field, under its own name only."""
        return cls.model_fields.keys() - cls.internal_fields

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
        return f"unknown field. The fields are {', '.join(sorted(cls.listed_keys()))}."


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
            if not is_private(location):
                shown_location = (*location, *map(without_value, cause.location))
            location = (*location, *cause.location)
        message = str(cause) if isinstance(cause, Exception) else _reworded(problem)
        parts = (self.where(location), _dotted_path(shown_location), message)
        return ": ".join(part for part in parts if part)


def is_private(location: Location) -> bool:
    return any(part in _PRIVATE_KEYS for part in location)


def without_value(key: str | int) -> str | int:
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
    if is_private(problem["loc"]):
        return f"{message}. Put the value in quotes."
    given = problem["input"]
    if isinstance(given, str | int | float):
        return f"{message}, not {str(given)[:40]!r}."
    return f"{message}."


def read_yaml(path: Path) -> list[Document]:
    return parse_yaml(text_of(path), str(path))


def text_of(path: Path) -> str:
    data = read_bytes(path, MAX_BYTES)
    # Loading the library that tells encodings apart takes longer than reading most files.
    return data.decode() if _PLAIN_TEXT.fullmatch(data) else decode(data, str(path), MAX_BYTES)


def parse_yaml(text: str, name: str) -> list[Document]:
    """The non-empty documents in `text`."""
    # Imported here because it is slow, and a job that is JSON or a mapping does without.
    from catalog.yaml_parser import documents_in

    return documents_in(text, name)
