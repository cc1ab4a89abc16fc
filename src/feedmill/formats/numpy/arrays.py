"""One .npy file, alone or in an .npz, read by rows."""

import io
import math
from typing import Any, cast

import numpy as np
from numpy.lib import format as npy

from feedmill import limits
from feedmill.core import columns
from feedmill.core.values import as_array
from feedmill.errors import FormatError
from feedmill.formats.diagnosis import describe
from feedmill.kernels.codes import Array, Ints, view
from feedmill.storage import unpacked
from feedmill.storage.bombs import check_held
from feedmill.storage.compression import open_stream, peek
from feedmill.storage.files import File, read_ranges
from feedmill.storage.lazy import Lazy

MAGIC = b"\x93NUMPY"
_HEAD_BYTES = 10_012  # NumPy's own limit on a header, and what comes before it.
_HELD_BYTES = 256 << 20  # A larger array that is packed is unpacked into the cache instead.
_PIECE_BYTES = 4 << 20


class StoredArray:
    """An array whose header has been read. It pickles without its content."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._compression, head = peek(file, _HEAD_BYTES)
        if not head.startswith(MAGIC):
            raise FormatError(f"this is not a NumPy .npy file. {describe(head[:512])}", file.path)
        stream = io.BytesIO(head)
        try:
            is_first_version = npy.read_magic(stream) == (1, 0)
            read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            self.shape, self._is_fortran, self.dtype = read(stream)
            if min(self.shape, default=0) < 0 or math.prod(filter(None, self.shape)) >= 2**56:
                raise ValueError(f"the shape is {self.shape}")
            if len(self.shape) > limits.RANK + 1:
                raise ValueError(f"it has {len(self.shape)} axes")
        except Exception as error:  # NumPy passes on whatever parsing the header's text raises.
            reason = str(error).partition(": <ast.")[0]  # The rest is an address in memory.
            message = f"the .npy header is damaged ({reason:.200}). Copy or save the file again."
            raise FormatError(message, file.path, offset=0) from None
        self._offset = stream.tell()
        self._row_size = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._size = math.prod(self.shape) * self.dtype.itemsize
        self._content = unpacked.seekable(file, self._compression)
        is_packed = self._content is not file
        self._is_held = self._is_fortran or (is_packed and self._size <= _HELD_BYTES)
        self._whole: Lazy[Array] = Lazy()

    def __len__(self) -> int:
        return self.shape[0]

    def check(self) -> None:
        """Refuse an array that cannot be a column, or that its file does not hold."""
        if self.dtype.hasobject:
            raise FormatError(
                "this array holds Python objects. They are pickled, and loading them could run "
                "code. Leave it out with columns= or, if you trust the file, load it with "
                "numpy.load(allow_pickle=True) and pass it to from_arrays.",
                self.file.path,
            )
        if self.dtype.kind not in "biufcSU" or not self.dtype.itemsize:
            raise FormatError(
                f"a column holds numbers or text, but this array holds {self.dtype}. Leave it out "
                "with columns=, or save it as plain arrays.",
                self.file.path,
            )
        if self._compression is None:
            self._check_size(self.file.size - self._offset)

    def _check_size(self, size: int) -> None:
        if size == self._size:
            return
        cause = "It is cut short: download or copy it again."
        if size > self._size:
            cause = "If several arrays were saved into one file, save them with numpy.savez."
        raise FormatError(
            f"the header promises {self.dtype} of shape {self.shape}, which is {self._size:,} "
            f"bytes, but {size:,} follow it. {cause}",
            self.file.path,
            size // self._row_size if size < self._size else None,
            self._offset + min(size, self._size),
        )

    def keep_whole_rows(self) -> int:
        """Serve only the rows before a plain file's cut. Returns how many are lost."""
        size = self.file.size - self._offset
        if self._content is not self.file or self._is_fortran or size >= self._size:
            return 0
        lost = len(self) - size // self._row_size
        self.shape, self._size = (len(self) - lost, *self.shape[1:]), size
        return lost

    def _read(self) -> Array:
        if self._size > limits.HELD_BYTES:
            raise FormatError(
                f"an array in Fortran order is read whole, and its {self._size:,} bytes are over "
                f"the limit of {limits.HELD_BYTES:,}. Save numpy.ascontiguousarray(array).",
                self.file.path,
            )
        check_held(self._size, self.file)
        data = np.empty(self._size, np.uint8)
        with open_stream(self.file, self._compression) as opened:
            stream, filled = cast(io.RawIOBase, opened), 0
            stream.read(self._offset)
            while count := stream.readinto(view(data)[filled : filled + _PIECE_BYTES]):
                filled += count
            # Only a read at the end checks a checksum.
            self._check_size(filled + len(stream.read(_PIECE_BYTES) or b""))
        order: Any = "F" if self._is_fortran else "C"
        return np.ascontiguousarray(data.view(self.dtype).reshape(self.shape, order=order))

    def take(self, rows: Ints) -> Array:
        shape = (len(rows), *self.shape[1:])
        if not (len(rows) and self._row_size):
            return as_array(np.empty(shape, self.dtype))
        if self._is_held:
            data = columns.take(
                self._whole.get(self._read).view(np.uint8).reshape(len(self), -1), rows
            )
        else:
            self._check_size(self._content.size - self._offset)
            data = np.empty(len(rows) * self._row_size, np.uint8)
            runs = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
            starts, sizes = rows[runs] * self._row_size, np.diff(runs, append=len(rows))
            read_ranges(
                [self._content],
                np.zeros_like(runs),
                self._offset + starts,
                sizes * self._row_size,
                data,
                runs * self._row_size,
            )
        try:
            return as_array(np.asarray(data).reshape(-1).view(self.dtype).reshape(shape))
        except ValueError as error:
            raise FormatError(f"{error}. Copy or save the file again.", self.file.path) from None
