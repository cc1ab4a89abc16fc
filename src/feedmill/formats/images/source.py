"""The Source over image files."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from feedmill import kernels, limits
from feedmill.casting import objects
from feedmill.core.columns import Batch
from feedmill.core.field import Schema
from feedmill.core.source import Source, digest
from feedmill.errors import FormatError, RowError
from feedmill.formats.images.transcoding import portable
from feedmill.kernels.codes import Array, Ints, offsets_of
from feedmill.storage.bombs import check_held
from feedmill.storage.files import File, read_ranges, sample_digest

T = TypeVar("T")

_SAMPLE_FILES = 64


class ImageSource(Source):
    """A row for each file. `schema` has the image column and then, with `labels`, theirs."""

    def __init__(
        self, files: Sequence[File], labels: Array | None, schema: Schema, rotates: bool
    ) -> None:
        self._files = files
        self._labels = labels
        self._rotates = rotates
        self.schema = schema

    def __len__(self) -> int:
        return len(self._files)

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        image = next(iter(self.schema))
        return {
            name: self._images(indices)
            if name == image or self._labels is None
            else self._labels[indices]
            for name in columns
        }

    def _images(self, indices: Ints) -> Array:
        files = [self._files[index] for index in indices.tolist()]
        blobs = []
        for file, blob in zip(files, contents(files), strict=True):
            try:
                blobs.append(portable(blob, self._rotates))
            except RowError as error:
                raise error.at(file.path, None) from None
        return objects(blobs)

    def fingerprint(self) -> bytes:
        labels = b"" if self._labels is None else self._labels.astype("<i8").tobytes()
        sample = sample_digest(spread(self._files, _SAMPLE_FILES))
        return digest(str(len(self)).encode(), labels, sample)

    def origin(self, row: int) -> tuple[str | None, int | None]:
        return self._files[row].path, None

    def stored_row_size(self) -> int:
        sizes = [file.size for file in spread(self._files, _SAMPLE_FILES)]
        return sum(sizes) // max(1, len(sizes))


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """Up to `most` items, evenly spaced."""
    return items[:: -(-len(items) // most) or 1]


def contents(files: Sequence[File]) -> list[bytes]:
    """The whole of each file."""
    if not files:
        return []
    sizes = np.array([file.size for file in files], np.int64)
    if sizes.max() > limits.RECORD_BYTES:
        problem = f"the file is over the limit of {limits.RECORD_BYTES:,} bytes for an image."
        raise FormatError(problem, files[int(sizes.argmax())].path)
    check_held(int(sizes.max()), files[int(sizes.argmax())])
    offsets = offsets_of(sizes)
    buffer, which = np.empty(offsets[-1], np.uint8), np.arange(len(files), dtype=np.int64)
    read_ranges(files, which, np.zeros_like(sizes), sizes, buffer, offsets[:-1])
    return kernels.run.slice_bytes(buffer, offsets[:-1], sizes)
