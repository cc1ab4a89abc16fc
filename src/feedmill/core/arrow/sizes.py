"""How large Arrow's arrays become as columns, where a few bytes may stand for many values."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyarrow import types

from feedmill.kernels.codes import Array


def unpacked_size(array: pa.Array) -> int:
    """About the bytes of a valid array with its dictionaries, runs and views spelled out."""
    kind = array.type
    if not len(array):
        return 0
    if isinstance(kind, pa.BaseExtensionType):
        return unpacked_size(array.storage)
    if types.is_dictionary(kind):
        indices = array.indices.drop_null().to_numpy()
        return len(array) + int(_sizes(array.dictionary)[indices].sum())
    if types.is_run_end_encoded(kind):
        lengths = np.diff(array.run_ends.to_numpy(), prepend=0)
        return int(_sizes(array.values)[: len(lengths)] @ lengths)
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return int(_sizes(array).sum())
    if isinstance(array, pa.ListViewArray | pa.LargeListViewArray):
        count = array.value_lengths().drop_null().to_numpy().sum(dtype=np.float64)
        return int(count * unpacked_size(array.values) / max(1, len(array.values)))
    if types.is_struct(kind):
        return sum(unpacked_size(array.field(number)) for number in range(kind.num_fields))
    if isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return 4 * len(array) + unpacked_size(array.values)
    return max(len(array), int(array.get_total_buffer_size()))


def _sizes(values: pa.Array) -> Array:
    """Of each value: exact for text, and otherwise the mean."""
    kind = values.type
    if types.is_string_view(kind) or types.is_binary_view(kind):  # Each begins with its length.
        views = np.frombuffer(values.buffers()[1], np.int32, 4 * len(values), 16 * values.offset)
        return np.where(np.asarray(values.is_valid()), views[::4], 0) + 16.0
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        import pyarrow.compute as pc

        return np.asarray(pc.binary_length(values).fill_null(0), np.float64) + 4
    return np.full(len(values), unpacked_size(values) / max(1, len(values)))


def unpacked_batch_size(batch: pa.RecordBatch) -> int:
    return sum(map(unpacked_size, batch.columns))


def even_slices(batch: pa.RecordBatch, count: int) -> Iterator[pa.RecordBatch]:
    step = max(1, -(-batch.num_rows // max(1, count)))
    return (batch.slice(start, step) for start in range(0, batch.num_rows, step))
