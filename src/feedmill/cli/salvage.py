"""`feedmill salvage`: copy what is intact in a damaged TFRecord."""

import click

from feedmill.cli.options import storage_option
from feedmill.cli.printing import counted, print_line
from feedmill.tools.salvage import salvage


@click.command("salvage")
@click.argument("inputs", metavar="SRC...", nargs=-1, required=True)
@click.argument("destination", metavar="DST")
@click.option("--split", metavar="NAME", help="The split, where SRC has several.")
@click.option("--overwrite", is_flag=True, help="Replace DST if it exists.")
@storage_option
def command(inputs: tuple[str, ...], destination: str, split: str | None, overwrite: bool) -> None:
    """Copy every intact record of damaged TFRecords into a new file.

    \b
    Example:
      feedmill salvage broken.tfrecord rescued.tfrecord
    """
    report = salvage(inputs, destination, split=split, overwrite=overwrite)
    for problem in report.problems:
        print_line(str(problem))
    damage = f"past {counted(len(report.problems), 'problem')}" if report.problems else "all sound"
    print_line(f"Copied {counted(report.records, 'record')} to {destination}, {damage}")
