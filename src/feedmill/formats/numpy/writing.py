"""Writing .npy and .npz. A header needs the row count, so each array is spooled to disk first."""

import dataclasses
import io
import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from feedmill.core.columns import Batch, Column, row_of_value
from feedmill.core.field import Field, Schema, listed
from feedmill.core.fitting import has_image_sides, missing_rows
from feedmill.core.ragged import Ragged
from feedmill.errors import RowError, SchemaError, remedied_by
from feedmill.formats.numpy.columns import offsets_key, varying_axes
from feedmill.formats.protocol import Writer, WriteRequest
from feedmill.formats.shard_writing import temporary_file
from feedmill.formats.write_input import WriteInput
from feedmill.kernels.codes import Array
from feedmill.storage.compression import without_suffix

_SAFE_KEY = re.compile(r"\w[\w +-]{0,99}(/\w[\w +-]{0,99}){0,9}")
_PIECE_BYTES = 4 << 20


class NumpyWriter(Writer):
    """One array if the name ends in .npy. Otherwise an .npz, which compression="gzip" deflates."""

    def __init__(self, data: WriteInput, request: WriteRequest) -> None:
        super().__init__(data, request)
        bare = without_suffix(request.path)
        self._is_single = bare.lower().endswith(".npy")
        if not self._is_single:
            self.compression = None
            if request.compression not in (None, "gzip") or bare != request.path:
                raise ValueError(
                    "an .npz is compressed inside: name it NAME.npz, with compression='gzip'"
                )
        self._schema = {name: _checked(name, field) for name, field in data.schema.items()}
        self._keys = {
            name: name if _SAFE_KEY.fullmatch(name) else f"column.{number}"
            for number, name in enumerate(self._schema)
        }
        self._empty = self.encode({n: missing_rows(f, 0) for n, f in self._schema.items()})
        if self._is_single and len(self._empty) > 1:
            error = SchemaError(
                f"an .npy file holds one array, but this data needs {listed(self._empty)}. Write "
                "an .npz, or choose a column with select_columns()."
            )
            raise remedied_by(error, "columns")

    def encode(self, batch: Batch) -> dict[str, Array]:
        return _arrays(batch, self._schema, self._keys)

    def write_file(self, pieces: Iterator[dict[str, Array]], out: BinaryIO) -> None:
        with temporary_file(self.request) as file:
            spool = _Spool(file, self._empty, offsets=self._empty.keys() - self._keys.values())
            spool.fill(pieces)
            if self._is_single:
                spool.copy(next(iter(self._empty)), out)
                return
            with zipfile.ZipFile(out, "w") as archive:
                for key in self._empty:
                    info = zipfile.ZipInfo(f"{key}.npy")  # With no date, so the bytes never vary.
                    if self.request.compression:
                        info.compress_type = zipfile.ZIP_DEFLATED
                    with archive.open(info, "w", force_zip64=True) as member:
                        spool.copy(key, member)

    def describe(self, results: Sequence[None]) -> tuple[Schema, dict[str, Any]]:
        return self._schema, {"arrays": self._keys}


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
    """The pieces of all arrays in one temporary file, and where each lies."""

    def __init__(self, file: BinaryIO, empty: dict[str, Array], offsets: set[str]) -> None:
        self._file = file
        self._empty = empty
        self._offsets = offsets
        self._pieces: dict[str, list[tuple[int, int, np.dtype[Any]]]] = {key: [] for key in empty}

    def fill(self, batches: Iterator[dict[str, Array]]) -> None:
        for arrays in batches:
            for key, array in arrays.items():
                self._pieces[key].append((self._file.tell(), len(array), array.dtype))
                self._file.write(array.reshape(-1).view(np.uint8).data)

    def copy(self, key: str, out: IO[bytes]) -> None:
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
        out.write(header.getvalue() + bytes(8 * is_offsets))
        end = 0
        for position, count, dtype in pieces:
            self._file.seek(position)
            stored = self._file.read(count * math.prod(sides) * dtype.itemsize)
            values = np.frombuffer(stored, dtype)
            if is_offsets and count:
                values = end + np.cumsum(values)
                end = int(values[-1])
            step = max(1, _PIECE_BYTES // widest.itemsize)
            for start in range(0, len(values), step):
                out.write(values[start : start + step].astype(widest, copy=False).tobytes())
