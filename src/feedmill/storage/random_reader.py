"""Random reads from files that move into memory once that is cheaper than a system call each."""

import itertools
from collections.abc import Sequence

import numpy as np

from feedmill import kernels
from feedmill.kernels.codes import Array, Ints, offsets_of
from feedmill.storage.files import File, read_ranges

MOST_BYTES = 96 << 20
# A system call costs as much as copying a few kilobytes. Files are loaded when scattered reads
# have cost a few percent of that, as they do early in a shuffled epoch and not in a quick look.
_BYTES_PER_READ = 32 << 10
_BYTES_PER_REQUEST = 2 << 20  # The same for a remote file.


class RandomReader:
    def __init__(self, files: Sequence[File], sizes: Sequence[int]) -> None:
        self._files = files
        self._bases = offsets_of(np.array(sizes, np.int64))
        self._may_load = self._bases[-1] <= MOST_BYTES
        self._scattered_reads = 0
        is_local = all(file.is_local for file in files)
        self._read_cost = _BYTES_PER_READ if is_local else _BYTES_PER_REQUEST
        self._claims = itertools.count()
        self._loaded: Array | None = None

    def read(self, which: Ints, offsets: Ints, sizes: Ints, out: Array, targets: Ints) -> None:
        """As `read_ranges`."""
        if self._may_load and len(which) > 1:
            self._scattered_reads += int(np.count_nonzero(offsets[1:] - offsets[:-1] != sizes[:-1]))
            # One thread loads, and the others go on reading the files meanwhile.
            if self._scattered_reads * self._read_cost > self._bases[-1] and not next(self._claims):
                self._may_load = False
                self._loaded = self._load()
        if self._loaded is None:
            read_ranges(self._files, which, offsets, sizes, out, targets)
        else:
            kernels.run.copy_ranges(self._loaded, offsets + self._bases[which], sizes, out, targets)

    def _load(self) -> Array:
        content = np.empty(self._bases[-1], np.uint8)
        for file, (start, stop) in zip(self._files, itertools.pairwise(self._bases), strict=True):
            file.read_into(0, content[start:stop])
        return content
