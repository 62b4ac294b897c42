"""The `offerbook` command: finds subcommands, and turns errors into short messages.

Our other packages are imported inside functions, once `main` has made sure that they are ours.
"""

import atexit
import gc
import importlib
import os
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from offerbook import __version__
from offerbook.own_packages import prefer_own_packages

# Each command's module, imported only when it runs: a query must not wait for the rest.
COMMANDS = {
    "gpus": "query",
    "search": "query",
    "commit": "commit",
    "sql": "query",
    "import": "files",
    "export": "files",
    "refresh": "refresh",
    "history": "history",
    "diff": "history",
    "publish": "refresh",
    "plan": "plan",
    "check": "check",
    "quota": "quota",
    "selftest": "selftest",
    "launch": "launch",
    "run": "run",
    "runs": "runs",
    "exec": "jobs",
    "queue": "jobs",
    "logs": "jobs",
    "cancel": "jobs",
    "download": "jobs",
    "buckets": "jobs",
    "status": "clusters",
    "stop": "clusters",
    "start": "clusters",
    "down": "clusters",
    "autostop": "autostop",
    "cost": "cost",
    "report": "report",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            from catalog.errors import did_you_mean

            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No such command {cmd_name!r}.{did_you_mean(cmd_name, COMMANDS, 1)}")
        module = importlib.import_module(f"offerbook.commands.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _clear_usage_errors(ctx):
            return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            _warn_of_repeated_flags(ctx, command, arguments)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> Any:
        ctx.ensure_object(_Settings).debug = ctx.params["debug"]
        if not ctx.params["debug"]:
            return self._invoke_with_short_messages(ctx)
        from offerbook.diagnosis import debug_logging

        with debug_logging():
            return self._invoke_with_short_messages(ctx)

    def _invoke_with_short_messages(self, ctx: click.Context) -> Any:
        from catalog.errors import InputError, OfferbookError, OfferbookWarning
        from offerbook.output import say

        with warnings.catch_warnings(), _clear_usage_errors(ctx):
            warnings.simplefilter("default", OfferbookWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            try:
                return super().invoke(ctx)
            except OfferbookError as error:
                if ctx.params["debug"]:
                    from offerbook.diagnosis import say_traceback

                    say_traceback(error)
                say(f"Error: {error}")
                ctx.exit(2 if isinstance(error, InputError) else 1)


class _Settings:
    """What `main` needs to know of the flags, after click's context has closed."""

    debug = False


@contextmanager
def _clear_usage_errors(ctx: click.Context) -> Iterator[None]:
    """Say where --debug goes, and clean the arguments that click's errors quote as typed."""
    try:
        yield
    except click.UsageError as error:
        from offerbook.output import printable

        if isinstance(error, click.NoSuchOption) and error.option_name == "--debug":
            example = f"offerbook --debug {ctx.invoked_subcommand} ..."
            raise click.UsageError(
                f"--debug goes before the command: {example}", error.ctx
            ) from None
        message = error.format_message()
        if printable(message) != message:
            raise click.UsageError(printable(message), error.ctx) from None
        raise


def _warn_of_repeated_flags(
    ctx: click.Context, command: click.Command, arguments: list[str]
) -> None:
    """Say so when a flag that takes one value is repeated, as click keeps only the last."""
    from offerbook.output import say

    # Mistakes are left for the real parsing to report.
    parser = command.make_parser(click.Context(command, parent=ctx, resilient_parsing=True))
    values, _, flags_given = parser.parse_args(list(arguments))
    for flag, times in Counter(flags_given).items():
        if times > 1 and isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
            name, last_value = max(flag.opts, key=len), values[str(flag.name)]
            # The value of a flag such as --html may be left out.
            shown = f" ({last_value})" if isinstance(last_value, str) else ""
            say(f"Warning: {name} takes one value, so only the last{shown} is used.")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
@click.option("--debug", is_flag=True, help="Show logs and tracebacks on stderr, with no secret.")
def offerbook(debug: bool) -> None:
    """Find where a job costs least, and launch it there."""


def main() -> None:
    """Run the command line as this process's program. A bug ends it with status 1."""
    prefer_own_packages()
    # Imports make little garbage, and so many objects that a look through them costs a tenth of a
    # launch. This is above their number, even with a cloud's SDK.
    gc.set_threshold(750_000)
    atexit.register(gc.freeze)
    # NumPy starts a thread on each core, which would spin for a tenth of a second with no work.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # Pydantic would read a file of every installed package, for plug-ins that are not ours.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    settings = _Settings()

    def report_bug(error: BaseException | None) -> None:
        from offerbook.diagnosis import say_bug

        if isinstance(error, Exception):
            say_bug(error, debug=settings.debug)

    # Python's own report of an uncaught exception could show a secret.
    threading.excepthook = lambda failure: report_bug(failure.exc_value)
    try:
        offerbook(prog_name="offerbook", obj=settings)
    except Exception as error:
        report_bug(error)
        sys.exit(1)
