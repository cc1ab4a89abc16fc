"""Finding the image that a name in a label file means, with or without folders and suffix."""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from feedmill.formats.images.names import is_image_name
from feedmill.formats.images.tree import wrappers_of
from feedmill.formats.split_names import split_in
from feedmill.kernels.codes import Array, Ints
from feedmill.storage.listing import Listing

NO_IMAGE, SEVERAL_IMAGES = -1, -2


def _tidy(name: str) -> str:
    """Some file systems take accented letters apart, and Windows turns the slashes."""
    name = unicodedata.normalize("NFC", name.strip()).replace("\\", "/")
    return name.removeprefix("./").lstrip("/")


def _stem(path: str) -> str:
    return path.rpartition(".")[0] if is_image_name(path) else path


def _key(stem: str) -> str:
    """In lower case, and a number without the zeros that a table's reader drops."""
    return (stem.lstrip("0") or "0") if stem.isdigit() else stem.lower()


class NameIndex:
    def __init__(self, images: Listing, rows: Ints) -> None:
        """Only the images at `rows` can be meant."""
        self.images, self._rows = images, rows
        self._by_depth: dict[int, dict[str, list[int]]] = {}
        self._stems: dict[int, dict[int, str]] = {}  # By depth and row, as they are spelled.
        # A table may name the very folder that was opened, and those above it.
        first = images.select(rows[:1])
        self._above = _tidy(first[0].address).split("/")[: -len(first.paths()[0].split("/"))]

    def _index(self, depth: int) -> dict[str, list[int]]:
        """The images by the end of their paths, with so many folders."""
        if depth not in self._by_depth:
            folders = (
                [*self._above, *parts][-depth:] if depth else [] for parts in self.images.folders
            )
            starts = ["/".join([*parts, ""]) for parts in folders]
            index: defaultdict[str, list[int]] = defaultdict(list)
            images, stems = self.images.select(self._rows), self._stems.setdefault(depth, {})
            for row, folder, name in zip(
                self._rows.tolist(), images.folder_of.tolist(), images.names.tolist(), strict=True
            ):
                stems[row] = unicodedata.normalize("NFC", starts[folder] + _stem(name))
                index[_key(stems[row])].append(row)
            self._by_depth[depth] = index
        return self._by_depth[depth]

    def knows(self, name: str) -> bool:
        """Whether some image is called so, in any folder and with any suffix."""
        return _key(_stem(_tidy(name).rpartition("/")[2])) in self._index(0)

    def candidates(self, names: Sequence[str]) -> list[list[int]]:
        """For each name, the images that it fits.

        Folders that all names share may be another machine's, and the images may have been
        converted. So those parts, and case, are let go, but only if nothing fits otherwise.
        """
        paths = list(map(_tidy, names))
        shared = wrappers_of({tuple(path.split("/")[:-1]) for path in paths})
        cuts = [0]
        for name in shared:
            # Without its last folder, `test/1.jpg` would be `train/1.jpg`.
            if len(cuts) < len(shared) or not split_in(name):
                cuts.append(cuts[-1] + len(name) + 1)
        for is_strict in (True, False):
            for cut in cuts:
                found = [self._fitting(path[cut:], is_strict) for path in paths]
                if any(found):
                    return self._completed(found, [path[cut:] for path in paths])
        return found

    def _completed(self, found: list[list[int]], paths: list[str]) -> list[list[int]]:
        """A name in another case, or with another suffix, takes an image that no other has."""
        if all(found):
            return found
        taken = set(itertools.chain.from_iterable(found))
        return [
            rows or [row for row in self._fitting(path, False) if row not in taken]
            for rows, path in zip(found, paths, strict=True)
        ]

    def _fitting(self, path: str, is_strict: bool) -> list[int]:
        """If strict, the case must agree, and so must a suffix that is given."""
        depth, stem = path.count("/"), _stem(path)
        rows = self._index(depth).get(_key(stem), [])
        if is_strict and stem != path:
            ending = path[len(stem) :].lower()
            rows = [row for row in rows if self.images.names[row].lower().endswith(ending)]
        if len(rows) > 1 or (is_strict and not stem.isdigit()):  # Such as 1.jpg and 01.jpg.
            exact = [row for row in rows if self._stems[depth][row] == stem]
            rows = exact if exact or (is_strict and not stem.isdigit()) else rows
        return rows


def images_meant(candidates: Sequence[list[int]], is_allowed: Array | None = None) -> Ints:
    """For each name its image's row, NO_IMAGE or SEVERAL_IMAGES."""
    if is_allowed is not None:
        allowed = is_allowed.tolist()
        candidates = [[row for row in rows if allowed[row]] for rows in candidates]
    meant = [SEVERAL_IMAGES if rows[1:] else rows[0] if rows else NO_IMAGE for rows in candidates]
    return np.array(meant, np.int64)
