"""The Source over the batch files of one split."""

from collections.abc import Sequence

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.field import Schema, listed
from feedmill.core.in_memory import sampled_rows
from feedmill.core.source import Source
from feedmill.errors import FormatError
from feedmill.formats.cifar.batches import VARYING, BatchFile
from feedmill.kernels.codes import Array, Ints, offsets_of
from feedmill.pipeline.workers import ordered_map

_ROWS_PER_STEP = 256  # Few enough to stay in the CPU's cache between the three channels.
_ROWS_FOR_THREADS = 8192


class CifarSource(Source):
    def __init__(self, batches: Sequence[BatchFile], schema: Schema) -> None:
        self._batches = batches
        self._bounds = offsets_of(np.array([batch.count for batch in batches], np.int64))
        self.schema = schema

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def _groups(self, indices: Ints) -> list[tuple[BatchFile, Ints, Ints]]:
        """Each file that is needed, with its rows and their places in the result."""
        owners = np.searchsorted(self._bounds, indices, "right") - 1
        places = {owner: np.flatnonzero(owners == owner) for owner in np.unique(owners).tolist()}
        return [(self._batches[i], indices[at] - self._bounds[i], at) for i, at in places.items()]

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        return {
            name: self._images(indices) if name == "image" else self._labels(name, indices, True)
            for name in columns
        }

    def _images(self, indices: Ints) -> Array:
        shape = self.schema["image"].shape
        if shape == VARYING:
            images = np.empty(len(indices), object)
            for batch, rows, places in self._groups(indices):
                for place, planes in zip(places, batch.planes(rows), strict=True):
                    images[place] = np.moveaxis(planes, 0, 2).copy()
            return images
        pixels = np.empty((len(indices), *(side or 0 for side in shape)), np.uint8)

        def fill(start: int) -> None:
            step = slice(start, start + _ROWS_PER_STEP)
            groups = self._groups(indices[step])
            if len(groups) == 1:
                planes = groups[0][0].planes(groups[0][1])
            else:
                planes = np.empty((len(indices[step]), 3, *pixels.shape[1:3]), np.uint8)
                for batch, rows, places in groups:
                    planes[places] = batch.planes(rows)
            # Several times faster than one transposed copy, whose inner loop has three steps.
            for channel in range(3):
                pixels[step, :, :, channel] = planes[:, channel]

        starts = range(0, len(indices), _ROWS_PER_STEP)
        list(ordered_map(fill, starts, None if len(indices) >= _ROWS_FOR_THREADS else 0))
        return pixels

    def _labels(self, name: str, indices: Ints, check: bool) -> Array:
        field = self.schema[name]
        labels = np.empty(len(indices), np.int64)
        for batch, rows, places in self._groups(indices):
            labels[places] = batch.labels(name, rows)
        if check and field.classes and (unknown := labels >= len(field.classes)).any():
            place = int(unknown.argmax())
            raise FormatError(
                f"the {name} is {labels[place]}, but only {len(field.classes)} classes are named "
                f"({listed(field.classes, 3)}). Either the record is damaged, or the file of class "
                "names is another set's: correct or remove it.",
                *self.origin(int(indices[place])),
            )
        return labels.astype(field.dtype, copy=False) if check else labels

    def sound_rows(self) -> Ints:
        """The rows whose labels name a class."""
        rows = np.arange(len(self))
        for name, field in self.schema.items():
            if field.classes:
                rows = rows[self._labels(name, rows, False) < len(field.classes)]
        return rows

    def blocks(self) -> Ints:
        return self._bounds

    def fingerprint(self) -> bytes:
        return sampled_rows(self)

    def origin(self, row: int) -> tuple[str, int]:
        owner = int(np.searchsorted(self._bounds, row, "right")) - 1
        return self._batches[owner].file.path, row - int(self._bounds[owner])
