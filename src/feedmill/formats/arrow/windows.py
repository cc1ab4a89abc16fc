"""Some rows of an uncompressed record batch, read without the rest of it.

pyarrow loads a batch whole, and a file may be one batch of many gigabytes. A batch lists its
arrays and their buffers depth first, and in the common types a run of rows is a run of bytes in
each buffer. The result is not validated here.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow import types

from feedmill.formats.arrow.messages import Layout
from feedmill.formats.tables.row_groups import ArrowInput

Window: TypeAlias = Callable[[int, int], pa.Array]  # Takes a start and a stop.


class _NoWindowError(Exception):
    """The type's rows do not lie in runs."""


def column_windows(
    source: ArrowInput, schema: pa.Schema, layout: Layout, names: Collection[str]
) -> list[tuple[pa.Field, Window]] | None:
    """A window on each of the named columns, or None if the batch can only be read whole."""
    nodes, buffers = iter(layout.nodes.tolist()), iter(layout.buffers.tolist())
    last = max((place for place, name in enumerate(schema.names) if name in names), default=-1)
    try:
        windows = [(f, _window(source, f.type, nodes, buffers)) for f in list(schema)[: last + 1]]
    except (_NoWindowError, StopIteration):
        return None
    return None if layout.is_compressed else [pair for pair in windows if pair[0].name in names]


def _window(
    source: ArrowInput, kind: pa.DataType, nodes: Iterator[Any], buffers: Iterator[Any]
) -> Window:
    if isinstance(kind, pa.BaseExtensionType):
        storage = _window(source, kind.storage_type, nodes, buffers)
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
    children = [_window(source, kind.field(n).type, nodes, buffers) for n in range(kind.num_fields)]

    def part(buffer: int, start: int, stop: int) -> memoryview:
        offset, size = own[buffer]
        if not 0 <= start <= stop <= size:
            raise ValueError("an array reaches beyond its buffer")
        return source.range(offset + start, stop - start)

    def bits(buffer: int, start: int, stop: int) -> Any:
        packed = np.frombuffer(part(buffer, start // 8, -(-stop // 8)), np.uint8)
        unpacked = np.unpackbits(packed, bitorder="little")[start % 8 :][: stop - start]
        return np.packbits(unpacked, bitorder="little")

    def window(start: int, stop: int) -> pa.Array:
        count, parts = stop - start, [bits(0, start, stop) if null_count else None]
        if has_offsets:
            width = 8 if is_large else 4
            stored = part(1, start * width, (stop + 1) * width) if count else bytes(width)
            offsets = np.frombuffer(stored, f"<i{width}")
            parts.append(offsets - offsets[0])
            start, stop = int(offsets[0]), int(offsets[-1])
            parts += [part(2, start, stop)] if is_text else []
        elif types.is_boolean(kind):
            parts.append(bits(1, start, stop))
        elif is_fixed:
            parts.append(part(1, start * kind.bit_width // 8, stop * kind.bit_width // 8))
        elif types.is_fixed_size_list(kind):
            start, stop = start * kind.list_size, stop * kind.list_size
        wrapped = [None if content is None else pa.py_buffer(content) for content in parts]
        inner = [child(start, stop) for child in children]
        return pa.Array.from_buffers(kind, count, wrapped, children=inner or None)

    return window
