"""`feedmill head`: the first rows."""

import contextlib
import json
import shutil
import sys
from collections.abc import Iterable
from typing import Any

import click
from rich.cells import cell_len

from feedmill.cli.inputs import input_of
from feedmill.cli.options import open_options, reading_options
from feedmill.cli.printing import print_line, print_table, table_lines
from feedmill.core.dataset import plan_of
from feedmill.core.field import Schema
from feedmill.storage.progress import printable
from feedmill.tools.preview import DEFAULT_WIDTH, as_json, cell_text, first_rows

_NARROWEST = 30


@click.command("head")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "-n", "--count", type=click.IntRange(0), default=5, help="How many rows; 5 if unsaid."
)
@click.option("--json", "wants_json", is_flag=True, help="One JSON object to a line.")
@click.option("--short", is_flag=True, help="Shorten long values in a pipe too.")
@reading_options
def command(
    paths: tuple[str, ...],
    count: int,
    wants_json: bool,
    short: bool,
    split: str | None,
    **options: Any,
) -> None:
    """Print the first rows.

    Long values are shortened on a terminal, and whole in a pipe or as JSON.

    \b
    Example:
      feedmill head "train-*.tfrecord" -n 3
    """
    dataset = input_of(paths, open_options(**options)).open_one(split)
    with contextlib.closing(first_rows(plan_of(dataset), count)) as rows:
        if wants_json:
            for row in rows:
                print(json.dumps({name: as_json(value) for name, value in row.items()}))
        elif sys.stdout.isatty():
            _print_to_fit(rows, dataset.schema, shutil.get_terminal_size().columns)
        else:
            print("\t".join(map(printable, dataset.schema)))
            for row in rows:
                print("\t".join(_cells(row, dataset.schema, DEFAULT_WIDTH if short else None)))


def _cells(row: dict[str, Any], schema: Schema, max_width: int | None) -> list[str]:
    return [cell_text(row[name], field, max_width) for name, field in schema.items()]


def _print_to_fit(rows: Iterable[dict[str, Any]], schema: Schema, width: int) -> None:
    """A table if there is room for one, and else each row as a list."""
    max_width = max(_NARROWEST, width - max(map(cell_len, schema), default=0) - 16)
    cells = [_cells(row, schema, max_width) for row in rows]
    lines = table_lines([["row", *schema], *([str(n), *row] for n, row in enumerate(cells))], [0])
    if max(map(cell_len, lines)) <= width or not cells:
        print_table([[line] for line in lines])
        return
    for number, row in enumerate(cells):
        print_line(f"row {number}")
        print_table(list(zip(schema, row, strict=True)), indent=2)
