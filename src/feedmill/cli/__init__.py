"""The `feedmill` command. A new command is a module with a click `command`, and a line here.

A command reports failure by raising; `main` words it and chooses the exit status.
"""

import contextlib
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn, cast

import click

from feedmill._version import VERSION
from feedmill.errors import FeedmillError, remedies_of
from feedmill.storage.progress import printable

# Each command's module, imported only when the command is run or listed.
COMMANDS: dict[str, str] = {
    "inspect": "feedmill.cli.inspect",
    "head": "feedmill.cli.head",
    "show": "feedmill.cli.show",
    "view": "feedmill.cli.view",
    "convert": "feedmill.cli.convert",
    "verify": "feedmill.cli.verify",
    "audit": "feedmill.cli.audit",
    "salvage": "feedmill.cli.salvage",
    "index": "feedmill.cli.index",
    "demo": "feedmill.cli.demo",
    "datasets": "feedmill.cli.datasets",
    "download": "feedmill.cli.download",
    "cache": "feedmill.cli.cache",
}

# What the library raises about a user's data and arguments. Anything else is a bug in feedmill,
# and keeps its traceback.
_USER_ERRORS = (FeedmillError, OSError, ValueError, TypeError, IndexError, ImportError, MemoryError)
_INTERRUPTED = 130  # As shells report SIGINT.


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return cast(click.Command, importlib.import_module(COMMANDS[cmd_name]).command)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except _USER_ERRORS as error:
            # The library's messages speak Python.
            command = self.get_command(ctx, ctx.invoked_subcommand or "")
            if command and (flags := _flags(command, remedies_of(error))):
                error.add_note(f"On the command line, see {' and '.join(flags)}.")
            raise


def _flags(command: click.Command, options: Sequence[str]) -> list[str]:
    """How a command takes each option: by a flag of its name, or else through --read."""
    own = {flag: [flag, *param.secondary_opts] for param in command.params for flag in param.opts}
    flags = []
    for option in options:
        if forms := own.get("--" + option.replace("_", "-")):
            flags.append(" or ".join(forms))
        elif "--read" in own:
            flags.append(f"--read {option}=VALUE")
    return flags


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, message="feedmill %(version)s")
def _feedmill() -> None:
    """Look into, check and convert training data."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command line and exit: with 0, with 1 after an error, or with 2 for wrong usage."""
    for stream in (sys.stdout, sys.stderr):
        if getattr(stream, "errors", None) == "strict" and hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # Data in any script, on any terminal.
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _print_message(f"warning: {message}")
        sys.exit(_run(arguments))


def _run(arguments: Sequence[str] | None) -> int:
    try:
        status = _feedmill.main(
            arguments, "feedmill", standalone_mode=False, windows_expand_args=False
        )
        sys.stdout.flush()  # A closed pipe or a full disk shows here rather than at shutdown.
    except (click.Abort, KeyboardInterrupt):
        _print_message("interrupted")
        return _INTERRUPTED
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        click.echo(_escaped(shown.getvalue()), err=True, nl=False)
        return error.exit_code
    except BrokenPipeError:
        _discard_output()
        return 1
    except _USER_ERRORS as error:
        message = "\n".join([f"error: {_describe(error)}", *getattr(error, "__notes__", ())])
        _print_message(message)
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        return 1
    return status if isinstance(status, int) else 0  # The status of a `ctx.exit`.


def _describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def _escaped(text: str) -> str:
    return "\n".join(printable(line) for line in text.split("\n"))


def _print_message(message: str) -> None:
    click.echo(f"feedmill: {_escaped(message)}", err=True)


def _discard_output() -> None:
    """Keep Python from failing once more on what is still buffered when it shuts down."""
    with contextlib.suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
