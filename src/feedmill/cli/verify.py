"""`feedmill verify`: read everything, and report each problem."""

from typing import Any

import click

from feedmill.cli.inputs import input_of
from feedmill.cli.options import format_options, open_options
from feedmill.cli.printing import counted, print_line
from feedmill.errors import FeedmillError
from feedmill.storage.places import SIDECAR_SUFFIX
from feedmill.storage.remote.urls import redacted


@click.command("verify")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@format_options
@click.pass_context
def command(context: click.Context, /, paths: tuple[str, ...], **options: Any) -> None:
    """Check every record, and exit with 1 if any is damaged.

    Each PATH is checked by itself, with all its splits.

    \b
    Example:
      feedmill verify "train-*.tfrecord" photos/
    """
    # A shell's `folder/*` brings the sidecars too, which are checked with their data.
    data = [path for path in paths if not path.endswith(SIDECAR_SUFFIX)] or paths
    outcomes = [_verify(path, open_options(**options)) for path in data]
    context.exit(0 if all(outcomes) else 1)


def _verify(typed: str, options: dict[str, Any]) -> bool:
    path = redacted(typed)
    try:
        report = input_of([typed], options).verify()
    except (FeedmillError, OSError, ValueError) as error:  # The other paths still get their turn.
        reason = error.strerror if getattr(error, "filename", None) == path else error  # type: ignore[union-attr]
        print_line(f"{path}: FAILED, not checked: {reason}")
        return False
    for problem in report.problems:
        print_line(str(problem))
    if report.ok:
        print_line(f"{path}: ok, {counted(report.records, 'record')}")
    else:
        problems = counted(len(report.problems), "problem")
        print_line(f"{path}: FAILED, {problems} and {counted(report.records, 'intact record')}")
    return report.ok
