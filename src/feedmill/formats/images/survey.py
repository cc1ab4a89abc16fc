"""Passes over many image files: for the Field that holds them, and for the broken ones."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from feedmill.codecs.pixels import Header
from feedmill.codecs.transcoding import (
    distinct_kinds,
    palette_as_indices,
    portable_header,
    upright_pixels,
)
from feedmill.core.decoding import common_field
from feedmill.core.field import Field
from feedmill.errors import FormatError, RowError, warn
from feedmill.formats import sampling
from feedmill.formats.images.source import ImageColumn, contents, stepped
from feedmill.kernels.codes import Array, Ints
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.files import UnskippableError
from feedmill.storage.listing import Listing
from feedmill.storage.progress import progress

T = TypeVar("T")

_WHOLE_FILES = 250_000  # Up to these and `sampling.WHOLE_BYTES`, every image is looked at.
_SAMPLE_FILES = 256  # For each suffix, so that a few PNGs among photos are seen.
_FILES_PER_STAT = 4096
_BYTES_PER_TASK, _MOST_FILES_PER_TASK = 2 << 20, 512


def image_field(column: ImageColumn) -> Field:
    """The Field that holds these images. Broken ones have no say; reading reports them."""
    files, most = column.files, sampling.WHOLE_BYTES
    is_small = len(files) <= _WHOLE_FILES and total_size(files, most) <= most
    seen = files if is_small else files.select(_sample(files))

    def survey() -> bytes:
        found = _each(seen, "Looking at images", lambda blobs: _headers(blobs, column))
        return json.dumps(sorted({header for _, own in found for header in own})).encode()

    kind = "mask" if column.holds_masks else "image" if column.rotates else "stored-image"
    stored = seen.cache_entry(f"{kind}-headers", version=3).get_or_compute(survey)
    headers = [Header(*header) for header in json.loads(bytes(stored))]
    if len({header.dtype for header in headers}) > 1:
        warn(
            f"{seen[0].path} is among both 8-bit and 16-bit images. All become uint16 and keep "
            "their values, so white is 255 in some and 65535 in others. Pass schema= to accept it."
        )
    if not headers:
        return Field("uint8", (None, None), encoding="png")
    return common_field(headers, sizes_may_vary=not is_small)


def _headers(blobs: list[bytes], column: ImageColumn) -> set[Header]:
    headers = set()
    for blob in distinct_kinds(blobs):
        with contextlib.suppress(RowError):
            stored = palette_as_indices(blob) if column.holds_masks else blob
            headers.add(portable_header(stored, column.rotates))
    return set(filter(None, headers))


def total_size(files: Listing, enough: float = np.inf) -> int:
    """The sizes of those that exist, added up until they are more than enough."""
    firsts = range(0, len(files), _FILES_PER_STAT)
    parts = (np.arange(first, min(first + _FILES_PER_STAT, len(files))) for first in firsts)
    total = 0
    with contextlib.closing(ordered_map(files.sizes, parts, None if firsts[1:] else 0)) as results:
        for sizes in results:
            if (total := total + int(sizes.clip(0).sum())) > enough:
                break
    return total


def are_sound(files: Listing) -> Array:
    """A mask of the files that exist and can be decoded."""

    def is_sound(blob: bytes) -> bool:
        with contextlib.suppress(RowError):
            return upright_pixels(blob, rotates=False).size > 0
        return False

    def check() -> bytes:
        flags = np.zeros(len(files), bool)
        for rows, own in _each(files, "Checking images", lambda blobs: list(map(is_sound, blobs))):
            flags[rows] = own
        return flags.tobytes()

    return np.frombuffer(files.cache_entry("sound-images", version=3).get_or_compute(check), bool)


def _sample(files: Listing) -> Ints:
    rest, chosen = np.arange(len(files)), []
    while len(rest):
        suffix = "." + files.names[rest[len(rest) // 2]].rpartition(".")[2].lower()
        is_alike = files.select(rest).has_suffix((suffix,))
        is_alike[len(rest) // 2] = True  # A file that was named by itself may have no suffix.
        chosen.append(stepped(rest[is_alike], _SAMPLE_FILES))
        rest = rest[~is_alike]
    return np.concatenate(chosen)


def _each(files: Listing, label: str, look: Callable[[list[bytes]], T]) -> Iterator[tuple[Ints, T]]:
    """Some rows at a time, and `look` at their contents, less those that cannot be had."""

    def work(rows: Ints) -> list[tuple[Ints, T]]:
        try:
            blobs = files.read_local(rows) if sizes[rows].max(initial=0) < _BYTES_PER_TASK else []
            blobs += contents(files.as_first_seen(rows[len(blobs) :]))
            return [(rows, look(blobs))]
        except UnskippableError:
            raise
        except FormatError:  # As from a damaged archive.
            return [one for row in rows[:, None] for one in work(row)] if len(rows) > 1 else []

    sizes = files.sizes(np.arange(len(files)))
    rows = np.flatnonzero(sizes >= 0)
    costs = np.cumsum(sizes[rows].clip(_BYTES_PER_TASK // _MOST_FILES_PER_TASK)) // _BYTES_PER_TASK
    results = ordered_map(work, np.split(rows, np.flatnonzero(np.diff(costs)) + 1))
    with contextlib.closing(results), progress(label, len(rows), "files") as advance:
        for result in results:
            yield from result
            advance(sum(len(own) for own, _ in result))
