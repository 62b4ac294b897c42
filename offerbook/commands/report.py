"""`offerbook report`."""

from pathlib import Path
from typing import Any

import click

from catalog import Catalog
from catalog.schema import MARKETS
from offerbook.commands import completion
from offerbook.commands.options import (
    device_options,
    host_options,
    instance_type_option,
    list_option,
    network_options,
    place_options,
    price_options,
)
from offerbook.output import as_of_option, say
from offerbook.stale_prices import warn_if_stale


@click.command("report")
@click.argument("accelerator", nargs=-1, shell_complete=completion.accelerators)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="prices.html",
    show_default=True,
    help="The page to write.",
)
@device_options
@host_options
@network_options
@instance_type_option
@list_option("--market", help=f"{', '.join(MARKETS)}.  [default: all of them]")
@price_options
@place_options
@as_of_option
def report_command(output: Path, as_of: str | None, **filters: Any) -> None:
    """Write a price explorer: one page that works offline.

    It holds every offer, unless ACCELERATOR (such as H100 or 80GB+:8) or a flag narrows it.
    The flags mean what they do in `offerbook search`. Several accelerators open side by side.
    """
    from offerbook.report.explorer import SIZE_TARGET, write_explorer

    # To the library, False means only what is sold out.
    filters["available"] = filters["available"] or None
    offers, size = write_explorer(Catalog(as_of=as_of), output, **filters)
    say(f"Wrote {output} (offers: {len(offers):,}; {size / 1e6:.2f} MB)")
    if size > SIZE_TARGET:
        say(
            f"Warning: the page is over {SIZE_TARGET / 1e6:g} MB, as it leaves no offer out. "
            "For a smaller one, name accelerators, or add --cloud or --market."
        )
    if as_of is None:
        warn_if_stale(offers)
