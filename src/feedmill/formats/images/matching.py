"""Finding the image that a name in a label file means, with or without folders and suffix."""

import functools
import itertools
import unicodedata
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from feedmill.formats.images.names import is_image_name, without_line_number
from feedmill.formats.images.tree import wrappers_of
from feedmill.formats.split_names import split_in
from feedmill.kernels.codes import Array, Ints
from feedmill.storage.listing import Listing

NO_IMAGE, SEVERAL_IMAGES = -1, -2
Rows: TypeAlias = Sequence[int]  # The images that a name fits.
_Form: TypeAlias = Literal["whole", "stem", "key"]  # A path as it is, or by `_stem`, or by `_key`.


def _composed(names: list[str]) -> list[str]:
    """Some file systems take accented letters apart."""
    if "".join(names).isascii():
        return names
    return list(map(functools.partial(unicodedata.normalize, "NFC"), names))


def _tidy(names: Sequence[str]) -> list[str]:
    """Windows turns the slashes, and `1.jpg#2` is one of several lines about an image."""
    if "#" in "".join(names):
        names = list(map(without_line_number, names))
    return _composed([n.strip().replace("\\", "/").removeprefix("./").lstrip("/") for n in names])


def _stem(path: str) -> str:
    return path.rpartition(".")[0] if is_image_name(path) else path


def _key(stem: str) -> str:
    """In lower case, and a number without the zeros that a table's reader drops."""
    return (stem.lstrip("0") or "0") if stem.isdigit() else stem.lower()


class NameIndex:
    def __init__(self, images: Listing, rows: Ints) -> None:
        """Only the images at `rows` can be meant."""
        self.images, self._rows = images, rows
        self._tables: dict[tuple[int, _Form], dict[str, Rows]] = {}
        # A table may name the very folder that was opened, and those above it.
        first = images.select(rows[:1])
        self._above = _tidy([first[0].address])[0].split("/")[: -len(first.paths()[0].split("/"))]

    def _table(self, depth: int, form: _Form) -> dict[str, Rows]:
        """The images by the end of their paths, with so many folders."""
        if (depth, form) not in self._tables:
            keys, rows = self._ends(depth, form), self._rows.tolist()
            # Tuples, since a million lists would keep the garbage collector busy.
            table: dict[str, Rows] = dict(zip(keys, zip(rows), strict=True))
            if len(table) < len(keys):
                lists: dict[str, list[int]] = {key: [] for key in table}
                for key, row in zip(keys, rows, strict=True):
                    lists[key].append(row)
                table.update(lists)
            self._tables[depth, form] = table
        return self._tables[depth, form]

    def _ends(self, depth: int, form: _Form) -> list[str]:
        images = self.images.select(self._rows)
        ends = images.names.tolist()
        if form != "whole":
            ends = [name.rpartition(".")[0] or name for name in ends]
        if depth:
            starts = [
                "/".join([*self._above, *parts, ""][-depth - 1 :]) for parts in images.folders
            ]
            ends = [starts[n] + end for n, end in zip(images.folder_of.tolist(), ends, strict=True)]
        return list(map(_key, _composed(ends))) if form == "key" else _composed(ends)

    @functools.cached_property
    def _keys(self) -> set[str]:
        return set(self._ends(0, "key"))

    def knows(self, name: str) -> bool:
        """Whether some image is called so, in any folder and with any suffix."""
        return _key(_stem(_tidy([name])[0].rpartition("/")[2])) in self._keys

    def candidates(self, names: Sequence[str]) -> list[Rows]:
        """For each name, the images that it fits.

        Folders that all names share may be another machine's, and the images may have been
        converted. So those parts, and case, are let go, but only if nothing fits otherwise.
        """
        paths = _tidy(names)
        folders = {path[: path.rfind("/") + 1] for path in paths}
        shared = wrappers_of({tuple(folder.split("/")[:-1]) for folder in folders})
        cuts = [0]
        for name in shared:
            # Without its last folder, `test/1.jpg` would be `train/1.jpg`.
            if len(cuts) < len(shared) or not split_in(name):
                cuts.append(cuts[-1] + len(name) + 1)
        for is_strict in (True, False):
            for cut in cuts:
                ends = [path[cut:] for path in paths]
                if any(found := self._all_fitting(ends, is_strict)):
                    return self._completed(found, ends)
        return found

    def _all_fitting(self, paths: list[str], is_strict: bool) -> list[Rows]:
        """Most names are spelled just as their images are, and in the way of the first."""
        first = next(iter(paths), "")
        exact = self._table(first.count("/"), "whole" if is_image_name(first) else "stem")
        return [exact.get(path) or self._fitting(path, is_strict) for path in paths]

    def _completed(self, found: list[Rows], paths: list[str]) -> list[Rows]:
        """A name in another case, or with another suffix, takes an image that no other has."""
        if all(found):
            return found
        taken = set(itertools.chain.from_iterable(found))
        return [
            rows or [row for row in self._fitting(path, False) if row not in taken]
            for rows, path in zip(found, paths, strict=True)
        ]

    def _fitting(self, path: str, is_strict: bool) -> Rows:
        """If strict, the case must agree, and so must a suffix that is given."""
        depth, stem = path.count("/"), _stem(path)
        rows = self._table(depth, "key").get(_key(stem), [])
        if is_strict and stem != path:
            ending = path[len(stem) :].lower()
            rows = [row for row in rows if self.images.names[row].lower().endswith(ending)]
        if len(rows) > 1 or (is_strict and not stem.isdigit()):  # Such as 1.jpg and 01.jpg.
            exact = [row for row in self._table(depth, "stem").get(stem, []) if row in rows]
            rows = exact if exact or (is_strict and not stem.isdigit()) else rows
        return rows


def images_meant(candidates: Sequence[Rows], is_allowed: Array | None = None) -> Ints:
    """For each name its image's row, NO_IMAGE or SEVERAL_IMAGES."""
    if is_allowed is not None:
        allowed = is_allowed.tolist()
        candidates = [[row for row in rows if allowed[row]] for rows in candidates]
    meant = [SEVERAL_IMAGES if len(r) > 1 else r[0] if r else NO_IMAGE for r in candidates]
    return np.array(meant, np.int64)
