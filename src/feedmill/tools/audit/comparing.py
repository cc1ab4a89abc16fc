"""Grouping images: first those with equal pixels, then those that are the same picture."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, TypeAlias, TypeVar

import numpy as np

from feedmill.core.columns import Column
from feedmill.kernels.codes import Array, Ints
from feedmill.storage.progress import progress
from feedmill.tools.audit import digests, groups, likeness, neighbours
from feedmill.tools.audit.shrinking import squares_of, stacks_of

T = TypeVar("T")

# Reads the images of ascending rows again, and yields each batch's rows and a function's result.
Reread: TypeAlias = Callable[[Ints, Callable[[Ints, Column], T]], Iterator[tuple[Ints, T]]]

_SIGNATURE_SIDE = 12
_DRAFT_SIDE = 3 * _SIGNATURE_SIDE
_BLANK_RANGE = 2  # JPEG may leave a flat image so uneven.
_DRAFT_ERROR = 4  # A draft's mean brightness is within this of the whole image's.
_TREES = 12
_PAIRS_AT_ONCE = 128
_SQUARES_IN_MEMORY = 32 << 20  # Bytes. More go to a temporary file.

# All that is kept of each image. A draft's digest is of the draft, so it proves nothing yet.
IMAGE_FACTS = np.dtype(
    [
        ("digest", np.uint64, 2),
        ("file_digest", np.uint64, 2),
        ("size", np.int32, 2),
        ("is_draft", bool),
        ("is_blank", bool),
        ("signature", np.uint8, _SIGNATURE_SIDE**2),
    ],
    align=True,
)


def facts_of(images: Column) -> Array:
    facts = np.zeros(len(images), IMAGE_FACTS)
    for stack in stacks_of(images, _DRAFT_SIDE, grey=True):
        rows, pixels = stack.rows, stack.pixels
        squares = squares_of(stack, _SIGNATURE_SIDE, _DRAFT_SIDE, smooth=True)
        facts["signature"][rows] = squares[:, 0].reshape(len(rows), -1)
        facts["digest"][rows] = digests.of_pixels(pixels)
        facts["size"][rows] = stack.size
        facts["is_blank"][rows] = _are_blank(pixels, squares)
        if stack.scale > 1:
            facts["is_draft"][rows] = True
            facts["file_digest"][rows] = digests.of_bytes(images[row] for row in rows)
    return facts


def _are_blank(pixels: Array, squares: Array) -> Array:
    is_blank: Array = np.ptp(squares[:, 0], axis=(1, 2)) <= _BLANK_RANGE
    if is_blank.any():
        flat = pixels[is_blank]
        slack = _BLANK_RANGE if pixels.dtype == np.uint8 else 0
        ranges = flat.max(axis=(1, 2)).astype(float) - flat.min(axis=(1, 2))
        is_blank[is_blank] = (ranges <= slack).all(axis=1)
    return is_blank


def equal_images(facts: Array, sound: Ints, reread: Reread[Array]) -> Ints:
    """The grouping by pixels. A JPEG is decoded whole only if some other file may equal it."""
    is_draft = facts["is_draft"][sound]
    drafts, wholes = sound[is_draft], sound[~is_draft]
    originals = drafts[groups.by_digest(facts["file_digest"][drafts])]
    distinct = np.unique(originals)
    is_doubtful = groups.are_duplicated(groups.by_digest(facts["digest"][distinct]))
    if len(drafts) and len(wholes):
        shades, others = _size_and_shade(facts, distinct), _size_and_shade(facts, wholes)
        is_doubtful |= np.isin(shades, np.concatenate([others - 1, others, others + 1]))
    keys = facts["digest"].copy()
    keys[distinct] = facts["file_digest"][distinct]
    with progress("Comparing pixels", int(is_doubtful.sum()), "rows") as advance:
        for rows, whole_digests in reread(distinct[is_doubtful], _pixel_digests):
            keys[rows] = whole_digests
            advance(len(rows))
    keys[drafts] = keys[originals]
    firsts = np.arange(len(facts))
    firsts[sound] = sound[groups.by_digest(keys[sound])]
    return firsts


def _size_and_shade(facts: Array, rows: Ints) -> Ints:
    heights, widths = facts["size"][rows].astype(np.int64).T
    shades = facts["signature"].sum(axis=1, dtype=np.int32)[rows] // _SIGNATURE_SIDE**2
    keys: Ints = (heights << 36) + (widths << 8) + shades // _DRAFT_ERROR
    return keys


def _pixel_digests(_: Ints, images: Column) -> Array:
    found = np.empty((len(images), 2), np.uint64)
    for stack in stacks_of(images):
        found[stack.rows] = digests.of_pixels(stack.pixels)
    return found


def alike_images(facts: Array, equal: Ints, reread: Reread[list[bytes]]) -> Ints:
    """The grouping `equal`, with copies of one picture joined."""
    sizes, count = facts["size"], len(facts)
    is_comparable = ~facts["is_blank"] & (sizes.min(axis=1) >= likeness.SMALLEST_SIDE)
    rows = np.flatnonzero(is_comparable & (equal == np.arange(count)))
    if len(rows) < 2:
        return equal
    firsts, tried = equal, np.empty(0, np.int64)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(tempfile.SpooledTemporaryFile(_SQUARES_IN_MEMORY))
        advance = stack.enter_context(progress("Looking for copies", len(rows), "rows"))
        squares = _Squares(file, likeness.side_for(sizes.min(axis=1)), reread)
        for tree in range(_TREES):
            left, right = neighbours.candidates(facts["signature"], rows, firsts, tree)
            fresh = np.setdiff1d(left * count + right, tried)
            tried = np.concatenate([tried, fresh])
            left, right = np.divmod(fresh, count)
            is_alike = squares.are_alike(left, right, (sizes[left] != sizes[right]).any(axis=1))
            firsts = groups.joined(firsts, left[is_alike], right[is_alike])
            advance(len(rows) // _TREES)
    return firsts


class _Squares:
    """The candidates' pixels at the size for comparing, so that each is decoded only once more."""

    def __init__(self, file: IO[bytes], sides: Ints, reread: Reread[list[bytes]]) -> None:
        self._file = file
        self._sides = sides
        self._reread = reread
        self._offsets = np.full(len(sides), -1)

    def are_alike(self, left: Ints, right: Ints, is_resized: Array) -> Array:
        needed = np.union1d(left, right)
        self._file.seek(0, 2)
        for rows, squares in self._reread(needed[self._offsets[needed] < 0], self._make):
            for row, square in zip(rows.tolist(), squares, strict=True):
                self._offsets[row] = self._file.tell()
                self._file.write(square)
        is_alike = np.zeros(len(left), bool)
        is_read = (self._offsets[left] >= 0) & (self._offsets[right] >= 0)
        kinds = self._sides[left] << 8 | self._sides[right]
        for kind in np.unique(kinds):
            pairs = np.flatnonzero(is_read & (kinds == kind))
            for at in range(0, len(pairs), _PAIRS_AT_ONCE):
                some = pairs[at : at + _PAIRS_AT_ONCE]
                first, second = self._load(left[some]), self._load(right[some])
                is_alike[some] = likeness.are_alike(first, second, is_resized[some])
        return is_alike

    def _make(self, rows: Ints, images: Column) -> list[bytes]:
        made = [b""] * len(rows)
        for stack in stacks_of(images, 2 * int(self._sides[rows].max())):
            side = int(self._sides[rows[stack.rows[0]]])
            for at, square in zip(stack.rows, squares_of(stack, side, 2 * side), strict=True):
                made[at] = square.tobytes()
        return made

    def _load(self, rows: Ints) -> Array:
        side = self._sides[rows[0]]
        squares = np.empty((len(rows), 3, side, side), np.uint8)
        for square, offset in zip(squares, self._offsets[rows].tolist(), strict=True):
            self._file.seek(offset)
            self._file.readinto(square)  # type: ignore[attr-defined]
        return squares
