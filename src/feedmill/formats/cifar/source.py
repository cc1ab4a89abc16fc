"""The Source over the batch files of one split."""

from collections.abc import Generator, Sequence

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.in_memory import fingerprint_of_rows
from feedmill.core.source import Chunk, Source
from feedmill.formats.cifar.batches import VARYING, BatchFile
from feedmill.formats.sharded_source import ShardedSource
from feedmill.kernels.codes import Array, Ints
from feedmill.pipeline.workers import ordered_map

_ROWS_PER_STEP = 256  # Few enough to stay in the CPU's cache between the three channels.
_ROWS_FOR_THREADS = 8192


class CifarSource(ShardedSource):
    shards: Sequence[BatchFile]
    prefers_scan = False  # A file that is slow to read at random is in memory.

    def _groups(self, indices: Ints) -> list[tuple[BatchFile, Ints, Ints]]:
        """Each file that is needed, with its rows and their places in the result."""
        firsts = self.first_rows()
        owners = np.searchsorted(firsts, indices, "right") - 1
        places = {owner: np.flatnonzero(owners == owner) for owner in np.unique(owners).tolist()}
        return [(self.shards[i], indices[at] - firsts[i], at) for i, at in places.items()]

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        labels = super().take(indices, [name for name in columns if name != "image"])
        return {n: self._images(indices) if n == "image" else labels[n] for n in columns}

    def scan_batches(self, start: int, columns: Sequence[str], size: int) -> Generator[Chunk]:
        return Source.scan(self, start, columns)

    def fingerprint(self) -> bytes:
        return fingerprint_of_rows(self)

    def stored_row_size(self) -> int:
        return 0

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
