"""Decoding a batch of images straight into their crops."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedmill.codecs import jpeg, resampling
from feedmill.codecs.geometry import Geometry, Sizes
from feedmill.codecs.images import Shape
from feedmill.errors import RowError
from feedmill.kernels.codes import Array, Ints


class EncodedImages:
    """Files whose plain JPEGs stay encoded until it is known which of their pixels are needed.

    `decode` gives other files whole, with this `dtype` and `shape`, or raises RowError.
    """

    def __init__(
        self, blobs: Array, dtype: Any, shape: Shape, decode: Callable[[Array], Array]
    ) -> None:
        self._blobs, self._shape, self._decode = blobs, shape, decode
        self._frames = jpeg.frames_of(blobs.tolist())
        self._is_plain = jpeg.are_plain(self._frames, dtype, shape)
        self._others = np.flatnonzero(~self._is_plain)
        self._decoded = self._whole(self._others) if len(self._others) else blobs[:0]

    def _whole(self, rows: Ints) -> Array:
        try:
            return self._decode(self._blobs[rows])
        except RowError as error:
            raise RowError(str(error), int(rows[error.row]), error.is_damage) from None

    @property
    def sizes(self) -> Sizes:
        if None not in self._shape[:2]:
            return self._shape[0], self._shape[1]
        sizes = self._frames[:, :2].T.copy()
        if len(self._others):
            sizes[0, self._others], sizes[1, self._others] = resampling.sizes_of(self._decoded)
        return sizes[0], sizes[1]

    def moved(self, geometry: Geometry, stacks: bool) -> Array:
        """What `resampling.moved` gives for the decoded images."""
        if not self._is_plain.any():
            return resampling.moved(self._decoded, geometry, stacks)
        channels: Any = self._shape[2:]
        out = resampling.blank(geometry, len(self._blobs), channels, np.uint8, stacks)
        table, rows = geometry.table(len(out)), np.flatnonzero(self._is_plain)

        def outs(rows: Ints) -> list[Array]:
            return [out[row] for row in rows.tolist()]

        blobs, frames, filter = self._blobs[rows].tolist(), self._frames[rows], geometry.filter
        done = jpeg.decode_plain(blobs, frames, outs(rows), table[rows], filter, geometry.draft)
        if len(flawed := rows[~done]):
            resampling.resample(list(self._whole(flawed)), table[flawed], filter, outs(flawed))
        resampling.resample(list(self._decoded), table[self._others], filter, outs(self._others))
        return out
