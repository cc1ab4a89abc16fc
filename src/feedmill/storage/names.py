"""Which file names are data, and the order that they come in."""

import fnmatch
import os
import re
from collections.abc import Iterable, Sequence

from feedmill.storage.files import File

SIDECAR_SUFFIX = ".feedmill.json"
_SYSTEM_NAMES = {"__macosx", "__pycache__", "_success", "_temporary", "desktop.ini", "thumbs.db"}


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the system's or a tool's, and never data."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def fits_glob(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a path, or a folder that it lies in, matches."""
    if not pattern or not names:
        return not pattern
    if pattern[0] == "**":
        return any(fits_glob(names[skipped:], pattern[1:]) for skipped in range(len(names)))
    return fnmatch.fnmatchcase(names[0], pattern[0]) and fits_glob(names[1:], pattern[1:])


def shared_depth(paths: Iterable[Sequence[str]]) -> int:
    """How many first folders all these paths have in common."""
    levels = [len(set(names)) == 1 for names in zip(*paths, strict=False)]
    return [*levels, False].index(False)


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts `2.png` before `10.png`."""
    pieces = re.split(r"([0-9]{1,64})", text.replace(os.sep, "\0").replace("/", "\0"))
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], text


def naturally_sorted(files: Iterable[File]) -> tuple[File, ...]:
    return tuple(sorted(files, key=lambda file: natural_key(file.path)))
