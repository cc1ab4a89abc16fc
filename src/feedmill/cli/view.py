"""`feedmill view`: a local page for looking through the data."""

import contextlib
import threading
import webbrowser
from typing import Any

import click

from feedmill.cli.audit import openers
from feedmill.cli.options import open_options, reading_options
from feedmill.cli.show import box_format_option
from feedmill.storage.remote.urls import is_url, redacted


@click.command("view")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--port", type=click.IntRange(0, 65535), help="By default 8377, or any that is free.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--column", metavar="NAME", help="The column of images, or what the audit compares.")
@box_format_option
@reading_options
def command(
    paths: tuple[str, ...],
    port: int | None,
    no_browser: bool,
    column: str | None,
    box_format: str | None,
    split: str | None,
    **options: Any,
) -> None:
    """Look through the data in a browser. Ctrl-C ends it.

    \b
    Example:
      feedmill view fashion-mnist
    """
    try:
        from feedmill.tools.viewer import server
        from feedmill.tools.viewer.jobs import StillWorkingError
        from feedmill.tools.viewer.library import Library
    except ModuleNotFoundError as error:
        remedy = 'In a clone of feedmill, run: pip install ".[view]"'
        raise ImportError(f"view needs {error.name}. {remedy}") from None
    with server.listen(port) as listener:
        title = redacted(paths[0]) + f" and {len(paths) - 1} more" * (len(paths) > 1)
        splits = openers(paths, split, open_options(**options))
        library = Library(title, splits, column, box_format, is_remote=any(map(is_url, paths)))
        with contextlib.suppress(StillWorkingError):
            library.rows(
                None
            )  # An error that comes at once ends the command. The page shows others.
        address = server.address_of(listener)
        with contextlib.suppress(KeyboardInterrupt):
            click.echo(address)
            if not no_browser:  # Some browsers are waited for.
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            server.serve(library, listener)
