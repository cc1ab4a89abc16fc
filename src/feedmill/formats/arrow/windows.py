"""Some rows and columns of a record batch, read without the rest of it.

pyarrow loads a batch whole, and a file may be one batch of many gigabytes. A batch lists its
arrays and their buffers depth first, and in the common types a run of rows is a run of bytes in
each buffer. The result is not validated here.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow import types

from feedmill.formats.arrow.messages import BodyParts
from feedmill.formats.tables.row_groups import ArrowInput
from feedmill.storage.bombs import check_held

Window: TypeAlias = Callable[[int, int], pa.Array]  # Takes a start and a stop, in rising order.

_PIECE_BYTES = 1 << 20


class _NoWindowError(Exception):
    """The type's rows do not lie in runs."""


class Buffer:
    """A compressed one begins with its unpacked size, or with -1 if it was left as it is."""

    def __init__(self, source: ArrowInput, offset: int, size: int, codec: str | None) -> None:
        self._source, self._codec = source, codec if size else None
        self.offset, self.stored_size = offset, size
        self._stream: Any = None
        self._position, self._tail = 0, b""  # How far it is unpacked, and the last bytes of that.

    @functools.cached_property
    def _declared(self) -> int:
        return int.from_bytes(self._source.range(self.offset, 8), "little", signed=True)

    @property
    def size(self) -> int:
        if not self._codec:
            return self.stored_size
        return max(0, self.stored_size - 8) if self._declared < 0 else self._declared

    def part(self, start: int, stop: int) -> Any:
        if not 0 <= start <= stop <= self.size:
            raise ValueError("an array reaches beyond its buffer")
        if start == stop:
            return b""
        check_held(stop - start, self._source.file)
        if not self._codec or self._declared < 0:
            return self._source.range(self.offset + 8 * bool(self._codec) + start, stop - start)
        while self._position < start:
            self._unpack(min(start - self._position, _PIECE_BYTES))
        # Neighbouring windows share an offset, or a byte of a bitmap.
        if (shared := self._position - start) > len(self._tail):
            raise ValueError("offsets run backward")
        known = self._tail[len(self._tail) - shared :][: stop - start]
        return known + self._unpack(stop - start - len(known))

    def _unpack(self, size: int) -> bytes:
        if self._stream is None:
            stored = pa.PythonFile(self._source, "r").get_stream(
                self.offset + 8, max(0, self.stored_size - 8)
            )
            self._stream = pa.input_stream(stored, self._codec, _PIECE_BYTES)
        content: bytes = self._stream.read(size)
        if len(content) < size:
            raise ValueError("a buffer unpacks to less than it says")
        self._position, self._tail = self._position + size, (self._tail + content[-8:])[-8:]
        return content


class Arrays(NamedTuple):
    """Those of one column, or of a whole message."""

    nodes: list[list[int]]
    buffers: list[Buffer]

    @classmethod
    def of(cls, source: ArrowInput, layout: BodyParts) -> "Arrays":
        buffers = [Buffer(source, at, size, layout.codec) for at, size in layout.buffers.tolist()]
        return cls(layout.nodes.tolist(), buffers)

    def unpacked_size(self) -> int:
        """Nulls and runs have a length, but no buffer."""
        return max([sum(buffer.size for buffer in self.buffers), *(n for n, _ in self.nodes)])

    def window(self, kind: pa.DataType) -> Window | None:
        """None for a column that can only be read whole."""
        try:
            return _window(kind, iter(self.nodes), iter(self.buffers))
        except _NoWindowError:
            return None


def by_column(source: ArrowInput, schema: pa.Schema, layout: BodyParts) -> list[Arrays]:
    whole, views = Arrays.of(source, layout), iter(layout.view_buffers.tolist())
    counts = [list(_buffer_counts(field.type, views)) for field in schema]
    if (sum(map(len, counts)), sum(map(sum, counts))) != (len(whole.nodes), len(whole.buffers)):
        raise ValueError("its arrays are not those of the schema")
    nodes, buffers, take = iter(whole.nodes), iter(whole.buffers), itertools.islice
    return [Arrays(list(take(nodes, len(own))), list(take(buffers, sum(own)))) for own in counts]


def _buffer_counts(kind: pa.DataType, views: Iterator[int]) -> Iterator[int]:
    """For each of a type's arrays, depth first."""
    while isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    if types.is_string_view(kind) or types.is_binary_view(kind):
        yield 2 + max(0, next(views, 0))
    else:
        has_no_bitmap = (
            types.is_null(kind) or types.is_union(kind) or types.is_run_end_encoded(kind)
        )
        yield kind.num_buffers - has_no_bitmap
    for number in range(kind.num_fields):
        yield from _buffer_counts(kind.field(number).type, views)


def _window(kind: pa.DataType, nodes: Iterator[list[int]], buffers: Iterator[Buffer]) -> Window:
    if isinstance(kind, pa.BaseExtensionType):
        storage = _window(kind.storage_type, nodes, buffers)
        return lambda start, stop: pa.ExtensionArray.from_storage(kind, storage(start, stop))
    _, null_count = next(nodes)
    if types.is_null(kind):
        return lambda start, stop: pa.nulls(stop - start)
    is_large = kind in (pa.large_string(), pa.large_binary()) or types.is_large_list(kind)
    is_text = kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
    has_offsets = is_text or is_large or types.is_list(kind) or types.is_map(kind)
    is_fixed = types.is_primitive(kind) or isinstance(kind, pa.FixedSizeBinaryType)
    if not (has_offsets or is_fixed or types.is_struct(kind) or types.is_fixed_size_list(kind)):
        raise _NoWindowError
    own = [next(buffers) for _ in range(kind.num_buffers)]
    children = [_window(kind.field(n).type, nodes, buffers) for n in range(kind.num_fields)]

    def bits(buffer: int, start: int, stop: int) -> Any:
        packed = np.frombuffer(own[buffer].part(start // 8, -(-stop // 8)), np.uint8)
        unpacked = np.unpackbits(packed, bitorder="little")[start % 8 :][: stop - start]
        return np.packbits(unpacked, bitorder="little")

    def window(start: int, stop: int) -> pa.Array:
        count, parts = stop - start, [bits(0, start, stop) if null_count else None]
        if has_offsets:
            width = 8 if is_large else 4
            stored = own[1].part(start * width, (stop + 1) * width) if count else bytes(width)
            offsets = np.frombuffer(stored, f"<i{width}")
            parts.append(offsets - offsets[0])
            start, stop = int(offsets[0]), int(offsets[-1])
            parts += [own[2].part(start, stop)] if is_text else []
        elif types.is_boolean(kind):
            parts.append(bits(1, start, stop))
        elif is_fixed:
            parts.append(own[1].part(start * kind.bit_width // 8, stop * kind.bit_width // 8))
        elif types.is_fixed_size_list(kind):
            start, stop = start * kind.list_size, stop * kind.list_size
        wrapped = [None if content is None else pa.py_buffer(content) for content in parts]
        inner = [child(start, stop) for child in children]
        return pa.Array.from_buffers(kind, count, wrapped, children=inner or None)

    return window
