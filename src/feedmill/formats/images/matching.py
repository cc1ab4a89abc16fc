"""Finding the image that a name in a label file means, with or without folders and suffix."""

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


def _key(path: str) -> str:
    """Without an image's suffix, and a number without the zeros that a table's reader drops."""
    stem = path.rpartition(".")[0] if is_image_name(path) else path
    return (stem.lstrip("0") or "0") if stem.isdigit() else stem


class NameIndex:
    def __init__(self, images: Listing, rows: Ints) -> None:
        """Only the images at `rows` can be meant."""
        self.images, self._rows = images, rows
        self._by_depth: dict[int, dict[str, list[int]]] = {}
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
            images = self.images.select(self._rows)
            for row, folder, name in zip(
                self._rows.tolist(), images.folder_of.tolist(), images.names.tolist(), strict=True
            ):
                index[_key(unicodedata.normalize("NFC", starts[folder] + name))].append(row)
            self._by_depth[depth] = index
        return self._by_depth[depth]

    def knows(self, name: str) -> bool:
        """Whether some image is called so, in any folder and with any suffix."""
        return _key(_tidy(name).rpartition("/")[2]) in self._index(0)

    def candidates(self, names: Sequence[str]) -> list[list[int]]:
        """For each name, the images that it fits.

        Folders that all names share may be another machine's, and the images may all have been
        converted. So those parts are let go, but only if nothing fits otherwise.
        """
        paths = list(map(_tidy, names))
        shared = wrappers_of({tuple(path.split("/")[:-1]) for path in paths})
        cuts = [0]
        for name in shared:
            # Without its last folder, `test/1.jpg` would be `train/1.jpg`.
            if len(cuts) < len(shared) or not split_in(name):
                cuts.append(cuts[-1] + len(name) + 1)
        for minds_suffix in (True, False):
            for cut in cuts:
                found = [self._fitting(path[cut:], minds_suffix) for path in paths]
                if any(found):
                    return found
        return found

    def _fitting(self, path: str, minds_suffix: bool) -> list[int]:
        rows = self._index(path.count("/")).get(_key(path), [])
        name = path.rpartition("/")[2].lower()
        if minds_suffix and is_image_name(name):
            ending = name[name.rindex(".") :]
            rows = [row for row in rows if self.images.names[row].lower().endswith(ending)]
        if len(rows) > 1:  # Such as 1.jpg and 01.jpg.
            spelled = ((row, self.images.names[row].lower()) for row in rows)
            rows = [row for row, own in spelled if name in (own, own.rpartition(".")[0])] or rows
        return rows


def images_meant(candidates: Sequence[list[int]], is_allowed: Array | None = None) -> Ints:
    """For each name its image's row, NO_IMAGE or SEVERAL_IMAGES."""
    if is_allowed is not None:
        allowed = is_allowed.tolist()
        candidates = [[row for row in rows if allowed[row]] for rows in candidates]
    meant = [SEVERAL_IMAGES if rows[1:] else rows[0] if rows else NO_IMAGE for rows in candidates]
    return np.array(meant, np.int64)
