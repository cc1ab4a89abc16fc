"""`feedmill index`: do the first pass ahead of a run."""

from typing import Any

import click

from feedmill.cli.inputs import input_of
from feedmill.cli.options import open_options, reading_options
from feedmill.cli.printing import counted, print_line
from feedmill.tools.indexing import build_index


@click.command("index")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--unpack", is_flag=True, help="Also unpack compressed files, for a full shuffle.")
@reading_options
def command(paths: tuple[str, ...], unpack: bool, split: str | None, **options: Any) -> None:
    """Build the schema, counts and index ahead of a run.

    \b
    Example:
      feedmill index "train-*.tfrecord"
    """
    data = input_of(paths, open_options(**options))
    for name in data.splits(split):
        records = counted(build_index(data.open(name), random_access=unpack), "record")
        print_line(f"{data.label}{f', split {name}' if name else ''}: {records}, indexed")
