"""Flags that several commands share."""

import re
from collections.abc import Callable
from typing import Any

import click

from catalog.query.filters import PLACE_KINDS
from catalog.schema import FABRICS, MARKETS

Decorator = Callable[[Any], Any]
TABLE_ROWS = 20


class Seconds(click.FloatRange):
    """A number of seconds, or a time as a job file takes it, such as `10s` or `2m`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from catalog.config.forms import in_units_of  # slow to load, and queries do without

        try:
            seconds = in_units_of("second", value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        return super().convert(seconds, param, ctx)


class Price(click.types.FloatParamType):
    """A number of dollars, with or without its `$`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str):
            value = value.strip().removeprefix("$")
        return super().convert(value, param, ctx)


def _split(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    # Vast's regions hold ", ", so there only a comma without a space after it separates.
    separator = ",(?! )" if "region" in (param.name or "") else ","
    parts = [part.strip() for value in values for part in re.split(separator, value)]
    return [part for part in parts if part]


def list_option(*names: str, help: str, metavar: str = "A,B", **more: Any) -> Decorator:
    """Return a flag that may be repeated, or given a list with commas."""
    return click.option(*names, multiple=True, callback=_split, metavar=metavar, help=help, **more)


def together(*options: Decorator) -> Decorator:
    """Return one decorator that adds all these flags, in this order."""

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_PLACE_HELP = {"country": " (ISO code or name; EU is the member states)", "region": " (* matches)"}
place_options = together(
    *(
        list_option(f"--{kind}", help=f"Only in this {kind}{_PLACE_HELP.get(kind, '')}.")
        for kind in PLACE_KINDS
    ),
    *(list_option(f"--exclude-{kind}", help=f"Not in this {kind}.") for kind in PLACE_KINDS),
)
device_options = together(
    list_option("--count", metavar="8|4+|1/6", help="Devices in one machine; several mean any."),
    click.option("--min-accelerator-memory", metavar="GB", help="Memory of each device."),
    click.option("--min-total-accelerator-memory", metavar="GB", help="Memory of all devices."),
    list_option("--vendor", help="NVIDIA, AMD, Google, AWS, Intel, ..."),
    click.option("--min-compute-capability", type=float, help="Such as 8.0; NVIDIA only."),
)
instance_type_option = list_option("--instance-type", help="The provider's name (* matches).")
limit_option = click.option(
    "--limit",
    type=click.IntRange(0),
    help=f"Rows to print; 0 for all.  [default: {TABLE_ROWS} in a table, else all]",
)
market_option = list_option(
    "--market", help=f"{', '.join(MARKETS)} or any.  [default: on_demand]", default=["on_demand"]
)
price_options = together(
    click.option("--max-price", type=Price(), help="USD an hour for the whole machine."),
    click.option("--max-price-per-device", type=Price(), help="USD an hour for one whole device."),
    click.option("--max-age", metavar="6h", help="Leave out older prices, and undated ones."),
    click.option("--available", is_flag=True, default=None, help="Leave out what is sold out."),
)
host_options = together(
    click.option("--cpus", metavar="8|8+", help="vCPUs, exactly or at least."),
    click.option("--memory", metavar="32|32+|4x", help="GiB: exactly, at least, or for each vCPU."),
    click.option("--arch", metavar="x86_64|arm64", help="The host's architecture."),
)
network_options = together(
    list_option("--fabric", help=f"Joined by {', '.join(FABRICS)}, any or none."),
    click.option("--min-network-gbps", type=float, metavar="N", help="Peak bandwidth in Gbit/s."),
    click.option(
        "--burstable/--no-burstable",
        default=None,
        help="Only burstable and shared-core machines, or none of them.",
    ),
)
