"""Writing .npy and .npz. A header needs the row count, so each array is spooled to disk first."""

import contextlib
import dataclasses
import io
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
from numpy.lib import format as npy

from feedmill.core.columns import Batch, Column, row_count, row_of_value
from feedmill.core.field import Field, Schema, listed
from feedmill.core.fitting import has_image_sides, missing_rows
from feedmill.core.ragged import Ragged
from feedmill.errors import RowError, SchemaError
from feedmill.formats.finding import output_path
from feedmill.formats.numpy.source import offsets_key, varying_axes
from feedmill.formats.protocol import WriteInput, WriteRequest
from feedmill.formats.sidecar import OutputSet
from feedmill.kernels.codes import Array, Bytes, view
from feedmill.storage.compression import without_suffix
from feedmill.storage.output import Draft, Sink

_SAFE_KEY = re.compile(r"\w[\w +-]{0,99}(/\w[\w +-]{0,99}){0,9}")
_PIECE_BYTES = 4 << 20


def write(data: WriteInput, request: WriteRequest) -> list[str]:
    """One array if the name ends in .npy. Otherwise an .npz, which compression="gzip" deflates."""
    path = output_path(request, "numpy", ".npz")
    is_single = without_suffix(path).lower().endswith(".npy")
    if not is_single and (
        request.compression not in (None, "gzip") or without_suffix(path) != path
    ):
        raise ValueError("an .npz is compressed inside: name it NAME.npz, with compression='gzip'")
    schema = {name: _checked(name, field) for name, field in data.schema.items()}
    keys = {n: n if _SAFE_KEY.fullmatch(n) else f"column.{i}" for i, n in enumerate(schema)}
    empty = _arrays({name: missing_rows(field, 0) for name, field in schema.items()}, schema, keys)
    if is_single and len(empty) > 1:
        raise SchemaError(
            f"an .npy file holds one array, but this data needs {listed(empty)}. Write an .npz, "
            "or choose a column with select_columns()."
        )
    with OutputSet(path, request.overwrite) as output:
        draft = output.draft(path)
        spool = _Spool(output.scratch(path), empty, offsets=empty.keys() - keys.values())
        pieces = data.batches(lambda batch, _: (row_count(batch), _arrays(batch, schema, keys)))
        with contextlib.closing(pieces):
            count = spool.fill(pieces)
        with Sink(draft, request.compression if is_single else None) as sink:
            if is_single:
                spool.copy(next(iter(empty)), sink.write)
            else:
                _write_zip(spool, list(empty), sink, request.compression is not None)
            written = sink.finish()
        details: dict[str, Any] = {
            "arrays": keys,
            **({"split": request.split} if request.split else {}),
        }
        return output.publish("numpy", schema, [(written, count)], details)


def _checked(name: str, field: Field) -> Field:
    if has_image_sides(field) or None in field.shape[varying_axes(field) :]:
        raise SchemaError(
            f"a NumPy file holds arrays of one size, but the column {name!r} has shape "
            f"{field.shape}. Use transforms.resize() (--resize), or write tfrecord."
        )
    return dataclasses.replace(field, encoding=None)


def _arrays(batch: Batch, schema: Schema, keys: dict[str, str]) -> dict[str, Array]:
    """The batch as plain arrays by key. Those of offsets hold lengths as yet."""
    arrays = {}
    for name, field in schema.items():
        column: Column = batch[name]
        lengths = []
        while isinstance(column, Ragged):
            lengths.append(column.lengths)
            column = column.values
        if field.dtype is bytes:
            lengths.append(np.fromiter(map(len, column.flat), np.int64))
            column = np.frombuffer(b"".join(column.flat), np.uint8)
        elif field.dtype is str:
            for position, text in enumerate(column.flat):
                if text.endswith("\0"):
                    message = (
                        f"NumPy would drop the NUL that ends this {name!r}. Write it as bytes."
                    )
                    raise RowError(message, row_of_value(batch[name], position))
            column = column.astype(str)
        arrays[keys[name]] = np.ascontiguousarray(column)
        arrays |= {offsets_key(keys[name], level): own for level, own in enumerate(lengths)}
    return arrays


class _Spool:
    """The pieces of all arrays in one scratch file, and where each lies."""

    def __init__(self, draft: Draft, empty: dict[str, Array], offsets: set[str]) -> None:
        self._draft = draft
        self._empty = empty
        self._offsets = offsets
        self._pieces: dict[str, list[tuple[int, int, np.dtype[Any]]]] = {key: [] for key in empty}

    def fill(self, batches: Iterator[tuple[int, dict[str, Array]]]) -> int:
        """Returns the number of rows."""
        count = position = 0
        with Sink(self._draft, durable=False) as sink:
            for rows, arrays in batches:
                for key, array in arrays.items():
                    self._pieces[key].append((position, len(array), array.dtype))
                    sink.write(array.reshape(-1).view(np.uint8))
                    position += array.nbytes
                count += rows
            sink.finish()
        return count

    def copy(self, key: str, write: Callable[[Bytes], object]) -> None:
        """Write one array as an .npy file."""
        pieces, sides, is_offsets = (
            self._pieces[key],
            self._empty[key].shape[1:],
            key in self._offsets,
        )
        kinds = [self._empty[key].dtype, *(dtype for _, _, dtype in pieces)]
        widest = max(kinds, key=lambda dtype: dtype.itemsize)  # Only text has several.
        shape = (sum(count for _, count, _ in pieces) + is_offsets, *sides)
        header = io.BytesIO()
        npy.write_array_header_1_0(
            header, {"descr": widest.str, "fortran_order": False, "shape": shape}
        )
        write(header.getvalue() + bytes(8 * is_offsets))
        file, end = self._draft.file(), 0
        for position, count, dtype in pieces:
            stored = file.read(position, count * math.prod(sides) * dtype.itemsize)
            values = np.frombuffer(stored, dtype)
            if is_offsets and count:
                values = end + np.cumsum(values)
                end = int(values[-1])
            step = max(1, _PIECE_BYTES // widest.itemsize)
            for start in range(0, len(values), step):
                write(values[start : start + step].astype(widest, copy=False).view(np.uint8))


class _Unseekable(io.RawIOBase):
    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def write(self, data: Any) -> int:
        self._sink.write(data)
        return len(view(data))


def _write_zip(spool: _Spool, keys: list[str], sink: Sink, deflates: bool) -> None:
    with zipfile.ZipFile(cast(io.BytesIO, _Unseekable(sink)), "w") as archive:
        for key in keys:
            entry = zipfile.ZipInfo(f"{key}.npy")  # Without a date, so the bytes never vary.
            entry.compress_type = zipfile.ZIP_DEFLATED if deflates else zipfile.ZIP_STORED
            with archive.open(entry, "w", force_zip64=True) as member:
                spool.copy(key, lambda data: member.write(view(data)))
