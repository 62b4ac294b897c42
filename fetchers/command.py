"""`python -m fetchers.<cloud>`: the flags and the report that every fetcher shares."""

import atexit
import gc
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from catalog.config import load_config
from catalog.errors import InputError, OfferbookError, OfferbookWarning
from catalog.times import parse_time
from cloud_apis.logs import log_to_stderr
from fetchers.base import Fetcher, Options, describe_bug
from fetchers.refreshing.progress import progress_bars
from fetchers.refreshing.runner import Fetched, run_fetcher

_FOLDER = click.Path(file_okay=False, path_type=Path)
_FLAGS = (
    click.Option(
        ["--regions"],
        multiple=True,
        metavar="A,B",
        help="Refresh only these regions; the others keep their rows.",
    ),
    click.Option(["--no-zones"], is_flag=True, help="Publish region-wide rows only."),
    click.Option(["--save-raw"], type=_FOLDER, help="Keep the provider's replies in this folder."),
    click.Option(["--from-raw"], type=_FOLDER, help="Price saved replies, with no network."),
    click.Option(["--observed-at"], metavar="DATE", help="When the prices were seen."),
    click.Option(["--force"], is_flag=True, help="Publish even if the checks fail."),
)
# These came after the first release, so a plug-in that has a flag of the same name keeps its own.
_LATER_FLAGS = (
    click.Option(
        ["--rates-observed-at", "offerbook_rates_observed_at"],
        metavar="DATE",
        help="When the disk, address and traffic rates were seen, if at another time.",
    ),
    click.Option(
        ["--debug", "offerbook_debug"],
        is_flag=True,
        help="Log each call and any traceback to stderr, with no secret.",
    ),
)


def split_commas(values: Iterable[str]) -> tuple[str, ...]:
    """The names given to a flag that may be repeated, and may hold several between commas."""
    return tuple(part.strip() for value in values for part in value.split(",") if part.strip())


def main(fetcher_class: type[Fetcher], arguments: Sequence[str] | None = None) -> None:
    """Run a fetcher from the command line, and exit with its status."""

    def run(offerbook_debug: bool = False, **flags: Any) -> None:
        with log_to_stderr() if offerbook_debug else nullcontext():
            sys.exit(_run(fetcher_class, flags))

    atexit.register(gc.freeze)  # or Python would look through every imported object as it exits
    name = f"python -m fetchers.{fetcher_class.cloud}"
    taken = {spelling for flag in fetcher_class.flags for spelling in flag.opts}
    later = [flag for flag in _LATER_FLAGS if taken.isdisjoint(flag.opts)]
    parameters: list[click.Parameter] = [*_FLAGS, *fetcher_class.flags, *later]
    command = click.Command(name, callback=run, params=parameters, help=fetcher_class.__doc__)
    command.main(arguments, prog_name=name)


def _run(fetcher_class: type[Fetcher], flags: dict[str, Any]) -> int:
    """Run the fetcher, report on it, and return the exit status."""
    try:
        with warnings.catch_warnings(), progress_bars() as add_bar:
            warnings.simplefilter("default", OfferbookWarning)
            warnings.showwarning = lambda message, *_, **__: _say(f"Warning: {message}")
            fetcher = fetcher_class(_options(flags), load_config())
            fetched = run_fetcher(fetcher, progress=add_bar(fetcher.cloud))
    except OfferbookError as error:
        _say(f"Error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except (click.ClickException, click.Abort, click.exceptions.Exit):
        raise  # a plug-in may end the command in click's own ways
    except Exception as error:  # Python's own traceback could show a secret
        _say(f"Error: a fault in the fetcher: {describe_bug(error, 300)}. --debug shows where.")
        return 1
    _report(fetcher.cloud, fetched)
    return 1 if fetched.is_partial else 0


def _options(flags: dict[str, Any]) -> Options:
    observed_at = flags.pop("observed_at")
    rates_observed_at = flags.pop("offerbook_rates_observed_at", None)
    return Options(
        regions=split_commas(flags.pop("regions")),
        zones=not flags.pop("no_zones"),
        save_raw=flags.pop("save_raw"),
        from_raw=flags.pop("from_raw"),
        observed_at=parse_time(observed_at) if observed_at else None,
        force=flags.pop("force"),
        extra=flags,
        rates_observed_at=parse_time(rates_observed_at) if rates_observed_at else None,
    )


def _say(message: str) -> None:
    click.echo(message, err=True)


def _report(cloud: str, fetched: Fetched) -> None:
    for remark in fetched.remarks():
        _say(f"{cloud}: {remark}")
    click.echo(f"{cloud}: {fetched.summary()}")
