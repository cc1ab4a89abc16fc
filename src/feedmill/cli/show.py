"""`feedmill show`: a contact sheet, saved as a picture."""

import io
import itertools
import os
import re
import sys
from typing import Any

import click

from feedmill.cli.inputs import input_of
from feedmill.cli.options import open_options, reading_options
from feedmill.cli.printing import print_line
from feedmill.core import boxes
from feedmill.storage.output import publish
from feedmill.storage.places import as_output
from feedmill.tools.subsets import rows_of_class

_ENCODINGS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp"}

box_format_option = click.option(
    "--box-format",
    type=click.Choice(boxes.FORMATS),
    help="The order of a box's four numbers, where the usual one for its column's name is wrong.",
)


def _parse_rows(
    _: click.Context, __: click.Parameter, text: str | None
) -> slice | list[int] | None:
    if text is None:
        return None
    if match := re.fullmatch(r"(-?[0-9]+)?:(-?[0-9]+)?(?::(-?[1-9][0-9]*))?", text):
        return slice(*(None if number is None else int(number) for number in match.groups()))
    if re.fullmatch(r"-?[0-9]+(,-?[0-9]+)*", text):
        return [int(number) for number in text.split(",")]
    raise click.BadParameter(
        f"{text!r} is neither a range such as 100:164 nor a list such as 3,1,4"
    )


@click.command("show")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", help="By default sheet.png, then sheet-2.png.")
@click.option("-n", "--count", type=click.IntRange(1), help="How many images; 64 if unsaid.")
@click.option("--rows", metavar="A:B|A,B", callback=_parse_rows, help="These rows, counted from 0.")
@click.option("--class", "class_name", metavar="NAME", help="Only this class, by name or number.")
@click.option("--column", metavar="NAME", help="The column of images.")
@click.option("--caption", metavar="NAME", help="The column of labels.")
@click.option("--spread", is_flag=True, help="Rows from all over the data, not the first.")
@click.option("--font", metavar="FILE", help="A font for the captions and class names.")
@box_format_option
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
@reading_options
def command(
    paths: tuple[str, ...],
    output: str | None,
    count: int | None,
    rows: slice | list[int] | None,
    class_name: str | None,
    column: str | None,
    caption: str | None,
    spread: bool,
    font: str | None,
    box_format: str | None,
    overwrite: bool,
    split: str | None,
    **options: Any,
) -> None:
    """Save a contact sheet of labelled images.

    \b
    Example:
      feedmill show fashion-mnist --class Sneaker -o sneakers.png
    """
    from feedmill.tools.sheet import contact_sheet  # Pillow would slow down --help.

    path = _unused_name(overwrite) if output is None else as_output(output)
    encoding = _ENCODINGS.get(os.path.splitext(path)[1].lower())
    if encoding is None:
        raise click.BadParameter(f"the name must end in {', '.join(_ENCODINGS)}", param_hint="-o")
    dataset = input_of(paths, open_options(**options)).open_one(split)
    if rows is not None:
        dataset = dataset.select(rows)
    is_bounded = isinstance(rows, list) or (rows is not None and rows.stop is not None)
    count = count or (max(1, len(dataset)) if is_bounded else 64)
    if class_name is not None:
        dataset = rows_of_class(dataset, class_name, sys.maxsize if spread else count, caption)
    sheet = io.BytesIO()
    contact_sheet(
        dataset,
        count,
        column=column,
        label=caption,
        spread=spread,
        font=font,
        box_format=box_format,
    ).save(sheet, encoding)
    publish(path, sheet.getvalue(), overwrite=overwrite)
    print_line(f"Wrote {path}")


def _unused_name(overwrite: bool) -> str:
    names = itertools.chain(["sheet.png"], (f"sheet-{n}.png" for n in itertools.count(2)))
    return next(name for name in names if overwrite or not os.path.lexists(name))
