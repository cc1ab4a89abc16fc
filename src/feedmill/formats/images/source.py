"""The Source over image files."""

from collections.abc import Sequence
from typing import TypeVar

from feedmill import limits
from feedmill.casting import objects
from feedmill.codecs import images
from feedmill.codecs.transcoding import portable_all
from feedmill.core.columns import Batch
from feedmill.core.field import Schema
from feedmill.core.source import Source, digest
from feedmill.errors import FormatError, RowError
from feedmill.formats.diagnosis import describe
from feedmill.kernels.codes import Array, Ints
from feedmill.storage.bombs import check_held
from feedmill.storage.files import File, read_whole, sample_digest, sizes_of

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
        blobs = contents(files)
        try:
            return objects(portable_all(blobs, self._rotates))
        except RowError as error:
            path, blob = files[error.row].path, blobs[error.row]
            if images.is_image(blob):
                raise error.at(path, None) from None
            problem = f"this is no {images.FORMATS} image. {describe(blob[:512])}"
            raise FormatError(problem, path) from None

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
    sizes = sizes_of(files)
    if sizes.max() > limits.RECORD_BYTES:
        problem = f"the file is over the limit of {limits.RECORD_BYTES:,} bytes for an image."
        raise FormatError(problem, files[int(sizes.argmax())].path)
    check_held(int(sizes.max()), files[int(sizes.argmax())])
    return read_whole(files, sizes)
