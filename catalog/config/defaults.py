"""The `defaults` section of config.yaml."""

import os
from pathlib import Path
from typing import Any

from pydantic import Field, PrivateAttr

from catalog.yaml_files import Document, Location, Model, ModelT

_RESOURCES: Location = ("defaults", "resources")


class Defaults(Model):
    """What holds unless a job or a flag says otherwise."""

    # As written: the model of `resources` belongs to the optimizer, which checks it on use.
    resources: dict[str, Any] = Field(default_factory=dict)
    mirror: str | None = Field(default=None, min_length=1, repr=False)  # may hold a password

    _document: Document | None = PrivateAttr(default=None)

    @classmethod
    def _unknown_key_message(cls, name: str) -> str:
        hint = "A default such as `country` or `autostop` goes under `defaults.resources`."
        return f"{super()._unknown_key_message(name)} {hint}"

    def remember_lines(self, document: Document) -> None:
        """Keep the file's line numbers, for a mistake that is found later."""
        if self.resources:
            self._document = Document(document.name, None, document.lines)

    def mirror_address(self, home: Path) -> str | None:
        """`mirror`, with a relative folder taken from config.yaml's own."""
        if self.mirror is None or "://" in self.mirror:
            return self.mirror
        return str(home / os.path.expanduser(self.mirror))

    def checked_resources(self, model: type[ModelT]) -> ModelT:
        """`resources` as a `model`. A mistake raises InputError, with its line."""
        return self._file().validate_part(_RESOURCES, self.resources, model)

    def where(self, *keys: str) -> str:
        """The file and line of `resources`, or of a key under it."""
        return self._file().where((*_RESOURCES, *keys))

    def _file(self) -> Document:
        return self._document or Document("config.yaml", None)
