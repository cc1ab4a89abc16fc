"""Which files are JSON Lines. Spark, pandas and `datasets` often name theirs `.json`."""

import json
import re

from feedmill.formats.finding import is_worth_a_look
from feedmill.formats.protocol import Splits
from feedmill.formats.registry import format_by_suffix
from feedmill.formats.sampling import spread
from feedmill.formats.tables.hub import hub_splits
from feedmill.formats.tables.lines import marked_encoding
from feedmill.storage.compression import peek, without_suffix
from feedmill.storage.files import File
from feedmill.storage.places import SIDECAR_SUFFIX, Place

SUFFIXES = r"\.(jsonl|ndjson|jsonlines)"
_HEAD_BYTES = 1 << 16
_MOST_HEAD_BYTES = 8 << 20
_FILES_TRIED = 4


def find(place: Place) -> Splits:
    files = [file for file in place.files if not file.name.endswith(SIDECAR_SUFFIX)]
    if place.is_tree:
        files = [file for file in files if _has_suffix(file, SUFFIXES)] or _json_files(files, place)
    else:
        files = [
            file
            for file in files
            if _has_suffix(file, SUFFIXES) or (is_worth_a_look(file, place) and _has_lines(file, 1))
        ]
    return hub_splits(place, files)


def _has_suffix(file: File, pattern: str) -> bool:
    return "json" in file.name.lower() and bool(
        re.search(f"(?i){pattern}$", without_suffix(file.name))
    )


def _json_files(files: list[File], place: Place) -> list[File]:
    """A folder's `.json` files, if nothing else is data there and some have several lines."""
    named = [
        file
        for file in files
        if _has_suffix(file, r"\.json") and not any(p.startswith("_") for p in place.parts(file))
    ]
    if 4 * len(named) < len(files) or any(format_by_suffix(file.name) for file in files):
        return []
    if not any(_has_lines(file, 2) for file in spread(named, _FILES_TRIED)):
        return []
    # What describes a dataset is not a part of it, even if it is written in one line.
    return [f for f in named if not re.fullmatch(r"(dataset_\w+|state|features)\.json", f.name)]


def _has_lines(file: File, count: int) -> bool:
    """Whether the file begins with so many lines that are whole objects."""
    for size in (512, _HEAD_BYTES, _MOST_HEAD_BYTES):
        head = peek(file, size)[1]
        text = head.decode(marked_encoding(head) or "utf-8", "replace").lstrip("\ufeff \t\r\n")
        if not text.startswith("{"):
            return False
        lines = re.split(r"[\r\n]\s*", text, maxsplit=count)
        if len(lines) > count or len(head) < size:
            try:
                return sum(type(json.loads(line)) is dict for line in lines[:count]) == count
            except (ValueError, RecursionError):
                return False
    return False
