"""Which file names are data, and the order that they come in."""

import fnmatch
import os
import re
from collections.abc import Iterable, Sequence

import numpy as np

from feedmill import kernels
from feedmill.kernels.codes import Ints
from feedmill.storage.files import File

SIDECAR_SUFFIX = ".feedmill.json"
_SYSTEM_NAMES = {"__macosx", "__pycache__", "_success", "_temporary", "desktop.ini", "thumbs.db"}
_SYSTEM_NAMES |= {"$recycle.bin", "#recycle", "@eadir"}  # Deleted files, and a NAS's thumbnails.
_HIDDEN_STARTS = "." + "".join({name[0] + name[0].upper() for name in _SYSTEM_NAMES})
_LONGEST_NUMBER = 64
_OPENED_BY_FOLDER = re.compile(r"\.(parquet|arrow|feather|jsonl|ndjson)(\.(gz|zst|xz|bz2))?$")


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
    suspects = [name for name in names if name[0] in _HIDDEN_STARTS]
    if _SYSTEM_NAMES.isdisjoint(map(str.lower, suspects)) and "/." not in "/".join(["", *suspects]):
        return names
    return [name for name in names if not is_hidden(name)]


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
    # An archive may hold a name with a zero in it, which the key takes for a slash.
    text = "\0".join([*paths, ""])
    if text.count("\0") != len(paths):
        text = "".join(path.replace("\0", "/") + "\0" for path in paths)
    return order_of_joined(text.replace(os.sep, "/").encode(errors="surrogatepass"), len(paths))


def order_of_joined(paths: bytes, count: int) -> Ints:
    """`natural_order` of UTF-8 paths with forward slashes, each followed by a zero byte."""
    order = np.empty(count, np.int64)
    kernels.run.order_paths(paths, order)
    return order


def sidecar_name(set_name: str) -> str:
    """Hidden beside the tables that other tools open by folder, taking all they see for data."""
    name = os.path.basename(set_name)
    dot = "." if _OPENED_BY_FOLDER.search(name) else ""
    return set_name.removesuffix(name) + dot + name + SIDECAR_SUFFIX
