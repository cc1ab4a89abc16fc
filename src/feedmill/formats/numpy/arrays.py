"""One .npy file, alone or in an .npz."""

import io
import math

from numpy.lib import format as npy

from feedmill import limits
from feedmill.core.values import as_array
from feedmill.errors import FormatError
from feedmill.formats.cursor import SHOWN_VALUES, ByteCursor
from feedmill.formats.diagnosis import describe
from feedmill.formats.stored_array import StoredArray
from feedmill.kernels.codes import Array
from feedmill.storage import archives
from feedmill.storage.compression import CutShortError, peek
from feedmill.storage.files import File

MAGIC = b"\x93NUMPY"
_HEAD_BYTES = 10_012  # NumPy's own limit on a header, and what comes before it.


class NpyArray(StoredArray):
    def __init__(self, file: File) -> None:
        compression, head = peek(file, _HEAD_BYTES)
        if not head.startswith(MAGIC):
            raise FormatError(f"this is not a NumPy .npy file. {describe(head[:512])}", file.path)
        stream = io.BytesIO(head)
        try:
            is_first_version = npy.read_magic(stream) == (1, 0)
            read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, is_fortran, dtype = read(stream)
            if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**56:
                raise ValueError(f"the shape is {shape}")
            if len(shape) > limits.RANK + 1:
                raise ValueError(f"it has {len(shape)} axes")
        except Exception as error:  # NumPy passes on whatever parsing the header's text raises.
            reason = str(error).partition(": <ast.")[0]  # The rest is an address in memory.
            message = f"the .npy header is damaged ({reason:.200}). Copy or save the file again."
            raise FormatError(message, file.path, offset=0) from None
        super().__init__(file, None, compression, stream.tell(), dtype, shape, is_fortran)

    def check_type(self) -> None:
        """Refuse an array that cannot be a column."""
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
        if self.is_fortran and self.data_size > limits.HELD_BYTES:
            raise FormatError(
                f"an array in Fortran order is read whole, and its {self.data_size:,} bytes are "
                f"over the limit of {limits.HELD_BYTES:,}. Save numpy.ascontiguousarray(array).",
                self.file.path,
            )

    def check_size(self, size: int, is_exact: bool = True) -> None:
        found = max(0, size - self.offset)
        if found == self.data_size:
            return
        problem = (
            f"the header promises {self.dtype} of shape {self.shape}, which is "
            f"{self.data_size:,} bytes, but {'' if is_exact else 'at least '}{found:,} follow it."
        )
        if found < self.data_size:
            message = f"{problem} It is cut short: download or copy it again."
            raise CutShortError(message, self.file.path, found // self.item_size, size)
        message = f"{problem} If several arrays were saved into one file, use numpy.savez."
        raise FormatError(message, self.file.path, None, self.offset + self.data_size)

    def values(self, data: Array, shape: tuple[int, ...]) -> Array:
        try:
            return as_array(data.view(self.dtype).reshape(shape))
        except ValueError as error:
            raise FormatError(f"{error}. Copy or save the file again.", self.file.path) from None


def members_of(file: File) -> dict[str, File] | None:
    """An .npz's arrays by key, or None for any other file."""
    if archives.archive_kind(file) != "zip":
        return None
    inside = ((member.path[len(file.path) + 1 :], member) for member in archives.members(file))
    return {key.removesuffix(".npy"): member for key, member in inside if key.endswith(".npy")}


def annotate(cursor: ByteCursor) -> None:
    if not cursor.data.startswith(MAGIC):
        return
    cursor.take(6)
    cursor.annotate("magic number: 93, then NUMPY")
    major, minor = cursor.take(2)
    cursor.annotate(f"version {major}.{minor}")
    size = int.from_bytes(cursor.take(2 if major == 1 else 4), "little")
    cursor.annotate(f"the header has {size:,} bytes, as a little-endian number")
    cursor.annotate(f"header: {cursor.take(size).decode(errors='replace').strip()[:200]}")
    start = cursor.offset
    cursor.take(min(SHOWN_VALUES, cursor.remaining))
    cursor.annotate(f"the data starts at offset {start}")
