"""`pattern=`: a glob below a folder, in which `{name}` captures a column.

`*`, `?`, `[a-z]` and `**` are a glob's, and `{a,b}` is either text. A capture stays within one
name and takes as much as it can, so `{label}_*.jpg` finds `shiba_inu` in `shiba_inu_7.jpg`.
"""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from feedmill.casting import objects
from feedmill.core.field import Field
from feedmill.errors import remedied_by
from feedmill.kernels.codes import Array, Ints

_TOKEN = re.compile(r"(?<![^/])\*\*(?:/|\Z)|\*+|\{[^{}/]*\}|\[!?[^/][^\]/]*\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:[^/]+/)*?", "?": "[^/]"}
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")
_PLAIN_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Matches(NamedTuple):
    """Which of some paths fit, and for each capture its text in each of those."""

    rows: Ints
    captured: dict[str, list[str]]


def match_paths(pattern: str, paths: Sequence[str]) -> Matches:
    """`paths` lie below the folder, with forward slashes. None fitting is no error here.

    The pattern may leave out folders that wrap everything, as an archive's top folder does.
    """
    regex = _compiled(pattern)
    shared = os.path.commonprefix(list(paths))  # noqa: RUF071  It is cut at slashes below.
    for start in [0, *(slash.end() for slash in re.finditer("/", shared))]:
        found = [regex.fullmatch(path, start) for path in paths]
        if any(found):
            break
    rows = np.flatnonzero(list(map(bool, found)))
    return Matches(rows, {name: [m[name] for m in found if m] for name in regex.groupindex})


def no_match_error(pattern: str, paths: Sequence[str], folder: str) -> ValueError:
    example = f", such as {paths[len(paths) // 2]}" if paths else ""
    message = f"pattern={pattern!r} fits none of the paths below {folder}{example}"
    return remedied_by(ValueError(message), "pattern")


def _compiled(pattern: str) -> re.Pattern[str]:
    if not isinstance(pattern, str):
        raise TypeError(f"pattern is text such as '{{label}}/*.jpg', not {pattern!r}")
    text = pattern.replace(os.sep, "/").removeprefix("./")
    pieces, names = [], set()
    for match in _TOKEN.finditer(text):
        token, inner = match[0], match[0][1:-1]
        if token[0] == "*" and token != "**/":
            is_everything = token == "**" and text[: match.start()][-1:] in ("", "/")
            pieces.append(".+" if is_everything else "[^/]*?")
        elif token[0] == "[" and inner:
            members = "-".join(map(re.escape, inner.removeprefix("!").split("-")))
            pieces.append(f"[^/{members}]" if inner[0] == "!" else f"[{members}]")
        elif token[0] == "{" and "," in inner:
            pieces.append(f"(?:{'|'.join(map(re.escape, inner.split(',')))})")
        elif token[0] == "{" and inner.isidentifier():
            pieces.append(f"(?P={inner})" if inner in names else f"(?P<{inner}>[^/]+)")
            names.add(inner)
        elif token[0] in "{}":
            raise ValueError(
                f"pattern is {pattern!r}, but braces hold a column's name, as in {{label}}, or "
                "choices, as in {jpg,png}. Write [{] for a brace in a file's name"
            )
        else:
            pieces.append(_WILDCARDS.get(token) or re.escape(token))
    try:
        return re.compile("".join(pieces), re.DOTALL)
    except re.error as error:
        raise ValueError(f"pattern is {pattern!r}, which has a {error.msg}") from None


def class_numbers(names: Iterable[str]) -> tuple[dict[str, int], Field]:
    """Classes are numbered in sorted order. If all their names are numbers, those are the labels.

    Give it the names of all splits, so that they agree.
    """
    ordered = sorted(set(names))
    if all(map(_WHOLE_NUMBER.fullmatch, ordered)) and len(set(map(int, ordered))) == len(ordered):
        return {name: int(name) for name in ordered}, Field("int64")
    return {name: label for label, name in enumerate(ordered)}, Field("int64", classes=ordered)


def captured_column(name: str, texts: Sequence[str]) -> tuple[Array, Field]:
    """A capture's texts, from all splits, as a column. `007` stays text unless it is a label."""
    if name == "label":
        labels, field = class_numbers(texts)
        return np.array([labels[text] for text in texts], np.int64), field
    if all(map(_PLAIN_NUMBER.fullmatch, set(texts))):
        return np.array(list(map(int, texts)), np.int64), Field("int64")
    return objects(list(texts)), Field(str)
