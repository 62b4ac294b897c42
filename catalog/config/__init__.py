"""The user's config.yaml."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PrivateAttr

from catalog.config.defaults import Defaults
from catalog.config.enabled import is_enabled, refuse_bare_switch, without_switch
from catalog.config.forms import counted_in
from catalog.config.ignored import warn_of_ignored_settings
from catalog.config.prices import (
    Cloud,
    Discount,
    Dollars,
    EgressRate,
    Market,
    Money,
    Prepaid,
    Prices,
    Rate,
    Selector,
)
from catalog.errors import InputError, NewerFormatError
from catalog.files import read_text
from catalog.paths import Home, resolve_home
from catalog.schema import cloud_name
from catalog.yaml_files import MAX_BYTES, Document, Location, Model, ModelT, field_name, parse_yaml

__all__ = [
    "CONFIG_VERSION",
    "Cloud",
    "Config",
    "Defaults",
    "Discount",
    "Dollars",
    "EgressRate",
    "History",
    "Market",
    "Money",
    "Prepaid",
    "Prices",
    "Rate",
    "Selector",
    "load_cloud_config",
    "load_config",
]

CONFIG_VERSION = 1
_TOP_LEVEL_KEY = re.compile(r"([\w-]+)\s*:")
_Section = Annotated[dict[str, Any] | None, BeforeValidator(refuse_bare_switch)]


class _Lines(dict[str, dict[Location, int]]):
    """The line numbers within each cloud's section. Configs that differ only in them are equal."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Lines)


class History(Model):
    """How long old snapshots are kept. With no `keep_days`, they all are."""

    keep_days: Annotated[float, counted_in("day")] | None = Field(default=None, ge=0, le=36500)


class Config(Model):
    """The whole of config.yaml."""

    version: int = CONFIG_VERSION
    history: History = Field(default_factory=History)
    prices: Prices = Field(default_factory=Prices)
    clouds: dict[Cloud, _Section] = Field(default_factory=dict)
    defaults: Defaults = Field(default_factory=Defaults)
    storage: dict[str, Any] = Field(default_factory=dict)  # catalog.config.storage reads it

    _lines: _Lines = PrivateAttr(default_factory=_Lines)

    @classmethod
    def home_of(cls, name: str) -> str | None:
        return "under `defaults`" if name in Defaults.public_keys() else None

    @property
    def disabled_clouds(self) -> list[str]:
        """The clouds that `enabled: false` keeps out of plans, launches and a plain refresh."""
        document = Document("config.yaml", None)
        sections = self.clouds.items()
        return sorted(name for name, section in sections if not is_enabled(document, name, section))

    def mentions(self, cloud: str) -> bool:
        """Whether the cloud has a section, or a price of the user's own."""
        return cloud in self.clouds or cloud in self.prices.clouds

    def setting(self, cloud: str, name: str) -> Any:
        """One value under `clouds.<cloud>`, unchecked, however its name is written. Or None."""
        section = self.clouds.get(cloud) or {}
        return next((value for key, value in section.items() if field_name(key) == name), None)

    def settings(self, cloud: str, model: type[ModelT]) -> ModelT:
        """The section `clouds.<cloud>`, checked against the model that its reader declares."""
        section = self.clouds.get(cloud)
        if section and "enabled" not in model.accepted_keys():
            section = without_switch(section)
        lines = self._lines.get(cloud, {})
        return Document(f"config.yaml, clouds.{cloud}", section, lines).validate(model)

    def _remember_lines(self, document: Document) -> None:
        """Keep the line numbers under `clouds`, as a section is checked only when it is used."""
        for name in _cloud_sections(document):
            if any(_names_cloud(name, cloud) for cloud in self.clouds):
                section = ("clouds", field_name(name))
                self._lines[cloud_name(name)] = {
                    location[2:]: line
                    for location, line in document.lines.items()
                    if location[:2] == section
                }


def _empty_config() -> Config:
    """`Config()`, without the 20 ms that pydantic takes to build the validators."""
    return Config.model_construct(
        set(),
        history=History.model_construct(),
        prices=Prices.model_construct(set(), egress=[], discounts=[], rates=[], prepaid=[]),
        clouds={},
        storage={},
        defaults=Defaults.model_construct(),
    )


def load_config(home: Home = None) -> Config:
    """Read and check config.yaml. A setting that nothing will read gives a warning.

    Raises:
        InputError: with the line, the cause and the fix.
    """
    path = resolve_home(home) / "config.yaml"
    if not path.exists():
        return _empty_config()
    document = _parse(read_text(path, MAX_BYTES), path)
    config = document.validate(Config)
    config.defaults.remember_lines(document)
    config._remember_lines(document)
    sections = _cloud_sections(document)
    for name, section in sections.items():
        is_enabled(document, name, section)  # here, a mistake can be given its line
    if config.storage:
        from catalog.config.storage import read_stores  # most users can do without its models

        read_stores(document, config.storage)
    warn_of_ignored_settings(document, sections, home)
    return config


def load_cloud_config(cloud: str, home: Home = None) -> Config:
    """Read only `clouds.<cloud>`, so that a mistake elsewhere cannot keep a machine running.

    Raises:
        InputError: the mistake may be in that section.
    """
    path = resolve_home(home) / "config.yaml"
    if not path.exists():
        return Config()
    text = read_text(path, MAX_BYTES)
    try:
        document = _parse(text, path)
    except InputError:
        document = _parse(_only_lines_about_clouds(text), path)
    sections = _cloud_sections(document)
    own = {name: section for name, section in sections.items() if _names_cloud(name, cloud)}
    config = Document(document.name, {"clouds": own}, document.lines).validate(Config)
    config._remember_lines(document)
    return config


def _parse(text: str, path: Path) -> Document:
    documents = parse_yaml(text, str(path))
    if not documents:
        return Document(str(path), {})
    if len(documents) > 1:
        raise InputError(f"{path} holds several YAML documents. Remove the `---` between them.")
    data = documents[0].data
    version = str(data.get("version", "")) if isinstance(data, dict) else ""
    if version.isdecimal() and int(version) > CONFIG_VERSION:
        raise NewerFormatError(path, int(version), CONFIG_VERSION)
    return documents[0]


def _only_lines_about_clouds(text: str) -> str:
    """Blank out the sections that cannot bear on a cloud's settings. Line numbers stay."""
    kept = []
    is_needed = True
    for line in text.split("\n"):
        if key := _TOP_LEVEL_KEY.match(line):
            is_needed = field_name(key[1]) in ("clouds", "version")
        kept.append(line if is_needed else "")
    return "\n".join(kept)


def _cloud_sections(document: Document) -> dict[str, Any]:
    """What is under `clouds`, by each name as it is written."""
    if not isinstance(document.data, dict):
        return {}
    for key, sections in document.data.items():
        if field_name(key) == "clouds" and isinstance(sections, dict):
            return sections
    return {}


def _names_cloud(name: str, cloud: str) -> bool:
    try:
        return cloud_name(name) == cloud
    except InputError:
        return False
