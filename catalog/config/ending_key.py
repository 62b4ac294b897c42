"""The setting `ending_key`, for clouds where only an account-wide key can delete a machine."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from catalog.config.clouds import settings_model
from catalog.config.forms import variable_name
from catalog.yaml_files import Model, field_name

if TYPE_CHECKING:
    from catalog.config import Config

_HOW_TO_WRITE = (
    "write `{file: ~/PATH}`, `{file: /PATH}` or `{variable: NAME_IN_CAPITALS}`, "
    "and never the key itself."
)


class KeyPlace(Model):
    """Where a key is kept. No message quotes a wrong value, since that may be the key."""

    file: str | None = None
    variable: Annotated[str, AfterValidator(variable_name)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_fields(cls, data: Any) -> Any:
        if isinstance(data, dict) and list(map(field_name, data)) in (["file"], ["variable"]):
            return data
        raise ValueError(_HOW_TO_WRITE)

    @model_validator(mode="after")
    def _check_value(self) -> Self:
        is_path = (self.file or "").startswith(("/", "~/"))
        if not (is_path or re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.variable or "")):
            raise ValueError(_HOW_TO_WRITE)
        return self

    def __str__(self) -> str:
        return self.file or f"${self.variable}"


class EndingKeySettings(Model):
    ending_key: KeyPlace | None = None  # nodes get a copy, with which to delete themselves


class EndingKeyOnly(EndingKeySettings):
    """For a cloud that had no settings in release 0.1.0, where any other key gave a warning."""

    @model_validator(mode="before")
    @classmethod
    def _drop_other_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if field_name(key) in cls.model_fields}


def ending_key_place(config: "Config", cloud: str) -> KeyPlace | None:
    """Where config.yaml says that the key for a cloud's nodes is. Raises InputError."""
    model = settings_model(cloud)
    assert model and issubclass(model, EndingKeySettings)
    return config.settings(cloud, model).ending_key
