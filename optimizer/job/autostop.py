"""`resources.autostop`, in SkyPilot's forms."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, WrapSerializer

from catalog.config.forms import seconds_in
from catalog.yaml_files import Model, field_name

WaitFor = Literal["jobs_and_ssh", "jobs", "none"]

_ON = ("true", "yes", "on")
_OFF = ("false", "no", "off", "never", "none", "-1")  # SkyPilot cancels a rule with -1 minutes
_DEFAULT_MINUTES = 0  # as in SkyPilot
_MAX_MINUTES = 1e7
_HOOK_KEYS = ("hook", "hook_timeout")


def _minutes(value: Any) -> float:
    if (seconds := seconds_in(value)) is not None:
        return seconds / 60
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and float(value) >= 0:
            return float(value)
    raise ValueError(
        f"{str(value)[:40]!r} is not an idle time. Write minutes, or a time such as 30s or 2h."
    )


class Autostop(Model):
    """When an idle cluster ends itself."""

    # None is never, and 0 stands for a minute.
    idle_minutes: Annotated[float, BeforeValidator(_minutes), Field(le=_MAX_MINUTES)] | None = None
    down: bool = False  # delete it, and not only stop it
    wait_for: Annotated[WaitFor, BeforeValidator(field_name)] = "jobs_and_ssh"

    @property
    def is_on(self) -> bool:
        return self.idle_minutes is not None


def _from_any_form(given: Any) -> Any:
    if isinstance(given, Autostop):
        return given
    if isinstance(given, dict):  # it is on, whichever keys it has
        kept = {
            key: value
            for key, value in given.items()
            if value is not None and field_name(key) not in _HOOK_KEYS
        }
        has_time = "idle_minutes" in map(field_name, kept)
        return kept if has_time else kept | {"idle_minutes": _DEFAULT_MINUTES}
    word = str(given).strip().lower()
    if word in _OFF:
        return Autostop()
    return {"idle_minutes": _DEFAULT_MINUTES if word in _ON else _minutes(given)}


def _as_written(rule: Autostop, write: SerializerFunctionWrapHandler) -> Any:
    """A rule that is off has only defaults, and the `{}` that is left would be read as on."""
    return write(rule) if rule.is_on else False


AutostopForms = Annotated[Autostop, BeforeValidator(_from_any_form), WrapSerializer(_as_written)]


def has_hook(given: Any) -> bool:
    items = given.items() if isinstance(given, dict) else ()
    return any(field_name(key) == "hook" and value for key, value in items)


def is_readable(given: Any) -> bool:
    try:
        Autostop.model_validate(_from_any_form(given))
    except ValueError:
        return False
    return True
