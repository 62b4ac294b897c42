"""Lengths of time in a job file: a plain number of hours, or a time with its units."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from catalog.config.forms import in_units_of


def as_hours(value: Any) -> Any:
    return in_units_of("hour", value)


Hours = Annotated[float, BeforeValidator(as_hours), Field(gt=0, le=1e6)]
