"""Which file names are data, and the order that they come in."""

import fnmatch
import os
import re
from collections.abc import Iterable, Sequence

import numpy as np

from feedmill.kernels.codes import Ints
from feedmill.storage.files import File

SIDECAR_SUFFIX = ".feedmill.json"
_SYSTEM_NAMES = {"__macosx", "__pycache__", "_success", "_temporary", "desktop.ini", "thumbs.db"}
_LONGEST_NUMBER = 64
_PATHS_AT_ONCE = 4096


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


def without_hidden(names: list[str]) -> list[str]:
    together = "\0".join(["", *names]).lower()  # One look clears most folders.
    if "\0." in together or any(name in together for name in _SYSTEM_NAMES):
        return [name for name in names if not is_hidden(name)]
    return names


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts `2.png` before `10.png`."""
    pieces = re.split(
        f"([0-9]{{1,{_LONGEST_NUMBER}}})", text.replace(os.sep, "\0").replace("/", "\0")
    )
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], text


def naturally_sorted(files: Iterable[File]) -> tuple[File, ...]:
    files = list(files)
    return tuple(map(files.__getitem__, natural_order([file.path for file in files]).tolist()))


def natural_order(paths: Sequence[str]) -> Ints:
    """The indices that sort paths by `natural_key`, found with no Python for each path."""
    keys: list[str] = []
    for first in range(0, len(paths), _PATHS_AT_ONCE):
        keys += _text_keys(paths[first : first + _PATHS_AT_ONCE])
    if len(keys) != len(paths):
        return np.array(sorted(range(len(paths)), key=lambda i: natural_key(paths[i])), np.int64)
    order = sorted(range(len(paths)), key=paths.__getitem__)  # It decides between 1 and 01.
    order.sort(key=keys.__getitem__)
    return np.array(order, np.int64)


def _text_keys(paths: Sequence[str]) -> list[str]:
    """Texts that compare as the natural keys do; none if a number is too long for that.

    All bytes are raised by one. A number becomes a zero byte, its length, and its digits from the
    first that is not 0.
    """
    joined = "\0".join([*paths, ""]).replace(os.sep, "/").encode(errors="surrogatepass")
    text = np.frombuffer(joined.translate(bytes.maketrans(b"\0/", b"\xfe\0")), np.uint8)
    edges = np.flatnonzero(np.diff(text - ord("0") < 10, prepend=False))
    starts, stops = edges[::2], edges[1::2]
    if (stops - starts > _LONGEST_NUMBER).any():
        return []
    is_kept, firsts = np.ones(len(text), bool), starts.copy()
    while (is_padded := text[firsts] == ord("0")).any():
        is_kept[firsts[is_padded]] = False
        firsts += is_padded
    places = np.repeat(firsts - np.cumsum(firsts - starts), 2)
    heads = np.stack([np.zeros_like(firsts), stops - firsts], axis=1).ravel()
    return (
        np.insert(text[is_kept] + 1, places, heads).tobytes().decode("latin-1").split("\xff")[:-1]
    )
