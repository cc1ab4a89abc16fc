"""Text files that people keep beside images: lists of `NAME NUMBER` lines, and of class names."""

import contextlib
import json
import re
from collections.abc import Callable, Sequence

import numpy as np

from feedmill.casting import objects
from feedmill.core.columns import Batch
from feedmill.errors import FormatError
from feedmill.formats.images.names import IMAGE_SUFFIXES, is_image_name
from feedmill.kernels.codes import Array

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,18}")
_NAME_FIRST = re.compile(
    rf'"?(.*?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))"?(?:\s+(.*))?', re.IGNORECASE
)
_NUMBERED_NAMES = (
    re.compile(r"(?P<number>[0-9]{1,6})\s*[\s,;:]\s*(?P<name>.+)"),
    re.compile(r"(?P<name>.+?)\s*[\t,;:]\s*(?P<number>[0-9]{1,6})"),
)
_LOOKED_AT_LINES = 50


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def lines_of(text: str) -> list[tuple[int, str]]:
    """With their numbers, and without blank lines and comments."""
    lines = enumerate(map(str.strip, re.split(r"\r\n?|\n", text.rstrip("\x1a"))), 1)
    return [(n, line) for n, line in lines if line and (line[0] != "#" or _has_name(line))]


def _has_name(line: str) -> bool:
    return is_image_name(line.split()[0])


def read_list(text: str, path: str, knows: Callable[[str], bool]) -> tuple[Batch, bool]:
    """The columns of a list, and whether a header names them. `knows` tells an image's name."""
    lines = lines_of(text)
    rows = _cells([line for _, line in lines], knows)
    # A count or a header may stand above the rows.
    top = 0
    while top < min(len(rows) - 1, 5) and _is_heading(lines[top][1], rows[top], rows[-1], knows):
        top += 1
    body = _with_rest_divided(rows[top:])
    width = len(body[0]) if body else 1
    for (number, line), row in zip(lines[top:], body, strict=True):
        if len(row) != width:
            raise FormatError(
                f"line {number} ({line:.80}) has {len(row)} values, but line {lines[top][0]} has "
                f"{width}. Give each line an image's name and as many values.",
                path,
            )
    header = lines[top - 1][1].split("\t" if "\t" in lines[top - 1][1] else None) if top else []
    header = ["name", *header] if len(header) == width - 1 and len(header) > 1 else header
    has_header = len(set(header)) == len(header) == width
    names = header if has_header else [f"column{i}" for i in range(width)]
    return dict(zip(names, map(_typed, zip(*body, strict=True)), strict=False)), has_header


def _cells(lines: Sequence[str], knows: Callable[[str], bool]) -> list[list[str]]:
    """A name may have spaces, so it reaches up to a tab or to the end of its suffix."""
    sample = lines[-_LOOKED_AT_LINES:]
    if all("\t" in line for line in sample[len(sample) // 2 :]):
        return [[cell.strip() for cell in line.split("\t")] for line in lines]
    if any((match := _NAME_FIRST.fullmatch(line)) and knows(match[1]) for line in sample):
        matches = ((line, _NAME_FIRST.fullmatch(line)) for line in lines)
        return [list(filter(None, m.groups())) if m else line.split() for line, m in matches]
    if any(map(knows, sample)) and not any(is_image_name(line) for line in sample):
        return [[line] for line in lines]
    if all(is_number(line.split()[0]) and _NAME_FIRST.fullmatch(line) for line in sample):
        return [line.split() for line in lines]
    return [line.split(None, 1) for line in lines]


def _with_rest_divided(rows: list[list[str]]) -> list[list[str]]:
    """What follows a name is several values if it ends with numbers, and otherwise one text."""
    if any(len(row) != 2 for row in rows):
        return rows
    rests = [row[1].split() for row in rows]
    if all(len(rest) == 1 for rest in rests):
        return rows
    are_numbers = all(is_number(cell) for rest in rests for cell in rest[1:])
    if are_numbers and (len(set(map(len, rests))) == 1 or all(is_number(r[0]) for r in rests)):
        return [[row[0], *rest] for row, rest in zip(rows, rests, strict=True)]
    return rows


def _is_heading(line: str, row: list[str], last: list[str], knows: Callable[[str], bool]) -> bool:
    words = line.split()
    if any(knows(cell) or is_image_name(cell) for cell in row):
        return len(words) == 1 and is_number(line) and len(last) > 1
    if any(map(is_image_name, last)) or (len(words) == 1 and len(last) > 1):
        return True
    return any(map(is_number, last[1:])) and not any(map(is_number, words))


def _typed(cells: Sequence[str]) -> Array:
    distinct = set(cells)
    if all(map(_WHOLE_NUMBER.fullmatch, distinct)):
        return np.array(list(map(int, cells)), np.int64)
    if all(map(is_number, distinct)) and any("." in cell for cell in distinct):
        return np.array(list(map(float, cells)))
    return objects(list(cells))


def class_names_in(text: str) -> dict[int, str]:
    """A name on each line, with or without its number, or JSON's list or mapping of names."""
    with contextlib.suppress(ValueError, RecursionError):
        content = json.loads(text)
        if isinstance(content, dict):
            text = "\n".join(f"{key}\t{value}" for key, value in content.items())
            if not all(isinstance(value, str | int) for value in content.values()):
                return {}
        elif isinstance(content, list):
            return dict(enumerate(content)) if all(isinstance(n, str) for n in content) else {}
    lines = [line for _, line in lines_of(text)]
    for form in _NUMBERED_NAMES:
        matches = [form.fullmatch(line) for line in lines]
        matches = matches[1:] if len(matches) > 2 and not matches[0] else matches  # A header.
        names = {int(match["number"]): match["name"].strip('"') for match in matches if match}
        if len(names) == len(matches):
            return names
    return dict(enumerate(lines))
