"""The options of every command that reads data."""

import ast
import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from feedmill.formats.registry import FORMAT_NAMES
from feedmill.storage.remote.urls import using_options

Command = TypeVar("Command", bound=Callable[..., None])

FORMAT = click.Choice(FORMAT_NAMES, case_sensitive=False)


def parse_size(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    """Parses `28x28` or `32,32,3`."""
    if text is None:
        return None
    if not re.fullmatch(r"[1-9][0-9]*([xX,][1-9][0-9]*){0,2}", text):
        raise click.BadParameter(f"{text!r} is not a size such as 28x28, height first")
    return tuple(map(int, re.split("[xX,]", text)))


def parse_names(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else text.split(",")


def parse_pairs(
    _: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    """Parses each `A=B`."""
    if wrong := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{wrong[0]!r} is not {parameter.metavar}")
    return dict(text.split("=", 1) for text in texts)


def parse_keywords(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, Any]:
    """Parses each `NAME=VALUE`, where the value is a Python literal or else text."""
    parsed = {}
    for name, text in parse_pairs(context, parameter, texts).items():
        try:
            value = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            value = text
        parsed[name.replace("-", "_")] = value
    return parsed


def _use_storage_options(
    context: click.Context, _: click.Parameter, texts: tuple[str, ...]
) -> None:
    """They hold until the command ends. Dots nest, as in `s3.client_kwargs.region_name`."""
    options: dict[str, Any] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        *outer, last = name.split(".")
        inner: Any = options
        for part in outer:
            inner = inner.setdefault(part, {}) if isinstance(inner, dict) else None
        if not equals or not isinstance(inner, dict):
            raise click.BadParameter(
                "each must be NAME=VALUE, and set a name once"
            )  # May be secret.
        inner[last] = _storage_value(name, value)
    context.with_resource(using_options(options or None))


def _storage_value(name: str, text: str) -> Any:
    """JSON or else text. A key of digits stays text."""
    if re.search(r"key|secret|token|headers\.", name) and not text.startswith("{"):
        return text
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


storage_option = click.option(
    "--storage-option",
    metavar="NAME=VALUE",
    multiple=True,
    expose_value=False,
    callback=_use_storage_options,
    help="For URLs: an fsspec option, such as anon=true.",
)


def _combined(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def open_options(read: dict[str, Any], **options: Any) -> dict[str, Any]:
    """The options that the user gave, as keyword arguments of `open`."""
    return {name: value for name, value in options.items() if value is not None} | read


format_options = _combined(
    click.option("--root", metavar="FOLDER", help="Where a named dataset's files are."),
    click.option("--format", "--from", type=FORMAT, help="Read as this format."),
    click.option("--labels", metavar="FILE", help="The file of labels: a table, list or array."),
    click.option("--label", metavar="WHERE", help="The label column: a name, first, last or none."),
    click.option("--pattern", metavar="GLOB", help="Columns from paths, as in '{label}.*.jpg'."),
    click.option(
        "--layout",
        metavar="NAME",
        help="Images: classes, pairs, numbered or unlabelled. NumPy: samples or parts.",
    ),
    click.option("--encoding", metavar="NAME", help="Of text, or of an archive's names."),
    click.option("--header/--no-header", default=None, help="CSV: whether a line names columns."),
    click.option(
        "--image-shape",
        metavar="HxW[xC]",
        callback=parse_size,
        help="CSV, raw TFRecord: an image's size.",
    ),
    click.option(
        "--read",
        metavar="NAME=VALUE",
        multiple=True,
        callback=parse_keywords,
        help="Any option of the format that is read.",
    ),
    storage_option,
)

reading_options = _combined(
    click.option("--split", metavar="NAME", help="Only this split."),
    click.option("--columns", metavar="A,B", callback=parse_names, help="Only these columns."),
    click.option(
        "--on-error",
        type=click.Choice(["raise", "skip"]),
        help="With skip, damaged rows are left out and counted.",
    ),
    format_options,
)
