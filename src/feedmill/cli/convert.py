"""`feedmill convert`: from any format to any other."""

import contextlib
import importlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import click

from feedmill.cli.inputs import input_of
from feedmill.cli.options import (
    FORMAT,
    open_options,
    parse_keywords,
    parse_pairs,
    parse_size,
    reading_options,
)
from feedmill.cli.printing import counted, print_line
from feedmill.formats.writing import output_format
from feedmill.formats.writing import write as write_here
from feedmill.storage.compression import SUFFIXES
from feedmill.storage.places import as_output
from feedmill.tools.conversion import Changes, apply_changes, warn_of_stale_splits, write_splits

_LISTED_PATHS = 6
_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)


@contextlib.contextmanager
def _writer(cluster: str | None) -> Iterator[Callable[..., list[str]]]:
    if cluster is None:
        yield write_here
        return
    from feedmill.ray import write  # First, since it says how to install Ray.

    with importlib.import_module("ray").init(cluster or None, logging_level="error"):
        yield write


@click.command("convert")
@click.argument("inputs", metavar="SRC...", nargs=-1, required=True)
@click.argument("destination", metavar="DST")
@click.option("--to", type=FORMAT, help="The format to write, if DST's suffix does not tell it.")
@click.option("--limit", metavar="N", type=click.IntRange(0), help="The first rows of each split.")
@click.option("--holdout", metavar="SHARE", type=_SHARE, help="Split off this share of train.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Chooses the rows held out.")
@click.option(
    "--resize", "size", metavar="N|HxW", callback=parse_size, help="The images' new size."
)
@click.option(
    "--fit",
    type=click.Choice(["stretch", "crop", "pad"]),
    default="stretch",
    help="How --resize meets other proportions.",
)
@click.option("--grey", "--gray", is_flag=True, help="Make the images grey.")
@click.option("--rgb", is_flag=True, help="Give the images three channels.")
@click.option("--invert", is_flag=True, help="Swap dark and light.")
@click.option("--encode", type=click.Choice(["png", "jpeg"]), help="Store the images as these.")
@click.option(
    "--quality", metavar="N", type=click.IntRange(1, 100), help="Of the JPEGs; 95 if unsaid."
)
@click.option(
    "--rename", metavar="OLD=NEW", multiple=True, callback=parse_pairs, help="Rename a column."
)
@click.option("--shards", metavar="N", type=click.IntRange(1), help="Files for each split.")
@click.option(
    "--compression",
    type=click.Choice([*SUFFIXES, "none"], case_sensitive=False),
    help="Compress the files, if DST's suffix does not say so.",
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier output.")
@click.option(
    "--ray",
    "cluster",
    metavar="[ADDRESS]",
    is_flag=False,
    flag_value="",
    help="Write each shard as a task on a Ray cluster.",
)
@reading_options
@click.option(
    "--write",
    metavar="NAME=VALUE",
    multiple=True,
    callback=parse_keywords,
    help="Any option of the format that is written.",
)
def command(
    inputs: tuple[str, ...],
    destination: str,
    to: str | None,
    split: str | None,
    cluster: str | None,
    write: dict[str, Any],
    **options: Any,
) -> None:
    """Convert every split to another format.

    The output appears whole or not at all. --layout describes DST if that is images. The other
    options of a format describe SRC if its format takes them, and otherwise DST.

    \b
    Examples:
      feedmill convert mnist out --to images
      feedmill convert photos digits --to idx --resize 28 --grey --holdout 0.2
      feedmill convert photos small --to images --resize 512 --encode jpeg --quality 90
      feedmill convert train.csv train.tfrecord --shards 4
    """
    if options["quality"] and options["encode"] != "jpeg":
        raise click.UsageError("--quality goes with --encode jpeg")
    changes = Changes(**{name: options.pop(name) for name in Changes.__annotations__})
    if changes.grey and changes.rgb:
        raise click.UsageError("choose --grey or --rgb, not both")
    if changes.size and len(changes.size) > 2:
        raise click.UsageError("--resize takes one side or two; --grey and --rgb set the channels")
    if cluster and cluster not in ("auto", "local") and os.path.exists(cluster):
        raise click.UsageError(f"{cluster} was taken for a cluster's address; put --ray last")
    path = as_output(destination)
    format = output_format(path, to)
    if changes.encode and not format.keeps_encoded_images:
        raise click.UsageError(f"{format.name} holds plain pixels, so it takes no --encode")
    writing = {name: options.pop(name) for name in ("shards", "compression", "overwrite")}
    shared = [name for name in format.write_options if options.get(name) is not None]
    if shared:
        data = input_of(inputs, open_options({}, format=options["format"]))
        for name in shared:
            if name == "layout" or not data.has_option(name):
                writing[name] = options.pop(name)
    data = input_of(inputs, open_options(**options))
    splits = apply_changes({name: data.open(name) for name in data.splits(split)}, changes)
    files = [file for name in data.splits(None) for file in data.files(name)]
    with _writer(cluster) as writer:
        outputs = write_splits(splits, changes, path, format, files, writer, **writing | write)
    for output in outputs:
        of_split = f" of {output.split}" if output.split else ""
        print_line(f"Wrote {counted(output.rows, 'row')}{of_split} as {format.name}:")
        for written in output.paths[:_LISTED_PATHS]:
            print_line(f"  {written}")
        if len(output.paths) > _LISTED_PATHS:
            print_line(f"  ... and {counted(len(output.paths) - _LISTED_PATHS, 'more file')}")
    if writing["overwrite"]:
        warn_of_stale_splits(path, format, outputs)
