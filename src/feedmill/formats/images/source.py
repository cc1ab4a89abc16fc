"""The Source over image files."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from feedmill import limits
from feedmill.casting import objects
from feedmill.codecs import images
from feedmill.codecs.transcoding import colours_as_indices, palette_as_indices, portable_all
from feedmill.core import columns as ops
from feedmill.core.columns import Batch
from feedmill.core.field import Schema
from feedmill.core.in_memory import ArraySource
from feedmill.core.source import Source, digest
from feedmill.errors import FormatError, RowError
from feedmill.formats.diagnosis import describe
from feedmill.kernels.codes import Array, Ints
from feedmill.storage.bombs import check_held
from feedmill.storage.files import File, read_whole, sample_digest, sizes_of
from feedmill.storage.listing import Listing

_SAMPLE_FILES = 64


class ImageColumn(NamedTuple):
    files: Listing
    rotates: bool
    holds_masks: bool = False  # Then a palette's indices are the values.
    has_one_channel: bool = False  # As asked. Then that holds for palettes with colours.

    def take(self, indices: Ints) -> Array:
        files = self.files.as_first_seen(indices)
        blobs = contents(files)
        try:
            return objects(portable_all(self._stored(blobs), self.rotates))
        except RowError as error:
            path, blob = files[error.row].path, blobs[error.row]
            if images.is_image(blob):
                raise error.at(path, None) from None
            problem = f"this is no {images.FORMATS} image. {describe(blob[:512])}"
            raise FormatError(problem, path) from None

    def _stored(self, blobs: list[bytes]) -> list[bytes]:
        if not (self.holds_masks or self.has_one_channel):
            return blobs
        masks: list[bytes] = []
        try:
            masks.extend(map(palette_as_indices if self.holds_masks else colours_as_indices, blobs))
        except RowError as error:
            raise RowError(str(error), len(masks), error.is_damage) from None
        return masks

    def sample(self) -> list[File]:
        return self.files.as_first_seen(stepped(np.arange(len(self.files)), _SAMPLE_FILES))


class ImageSource(Source):
    """A row for each image, with its other `values` in memory, and its path if `schema` has one."""

    def __init__(
        self, columns: Mapping[str, ImageColumn], values: Batch, schema: Schema, label: str
    ) -> None:
        self._columns, self._values, self._label = columns, values, label
        self._first = next(iter(columns.values()))
        self.schema = schema

    def __len__(self) -> int:
        return len(self._first.files)

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        return {name: self._take(indices, name) for name in columns}

    def _take(self, indices: Ints, name: str) -> ops.Column:
        if name in self._columns:
            return self._columns[name].take(indices)
        if name in self._values:
            return ops.take(self._values[name], indices)
        return objects(self._first.files.select(indices).paths())

    def fingerprint(self) -> bytes:
        others = [sample_digest(column.sample()) for column in list(self._columns.values())[1:]]
        if values := {n: v for n, v in self._values.items() if v is not self._plain_labels}:
            others.append(ArraySource(values, {n: self.schema[n] for n in values}).fingerprint())
        return digest(self.former_fingerprint(), *others) if others else self.former_fingerprint()

    def former_fingerprint(self) -> bytes:
        labels = b"" if self._plain_labels is None else self._plain_labels.astype("<i8").tobytes()
        return digest(str(len(self)).encode(), labels, sample_digest(self._first.sample()))

    @property
    def _plain_labels(self) -> Array | None:
        labels = self._values.get(self._label)
        return labels if isinstance(labels, np.ndarray) and labels.dtype.kind in "iu" else None

    def origin(self, row: int) -> tuple[str | None, int | None]:
        return self._first.files[row].path, None

    def stored_row_size(self) -> int:
        files = [column.sample() for column in self._columns.values()]
        return sum(file.size for own in files for file in own) // max(1, len(files[0]))


def stepped(rows: Ints, most: int) -> Ints:
    """Up to `most` of them, a fixed step apart. Fingerprints depend on just this choice."""
    return rows[:: -(-len(rows) // most) or 1]


def contents(files: Sequence[File]) -> list[bytes]:
    """The whole of each file."""
    if not files:
        return []
    sizes = sizes_of(files)
    if sizes.max() > limits.RECORD_BYTES:
        problem = f"the file is over the limit of {limits.RECORD_BYTES:,} bytes for an image."
        raise FormatError(problem, files[int(sizes.argmax())].path)
    check_held(int(sizes.max()), files[int(sizes.argmax())])
    return read_whole(files, sizes)
