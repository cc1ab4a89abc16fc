"""Batches as WebDataset shards, in fields that the webdataset package decodes by itself.

The sidecar's `fields` says which of them hold each column.
"""

import dataclasses
import io
import itertools
import json
import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from feedmill.codecs import images
from feedmill.codecs.transcoding import portable_all
from feedmill.core.columns import Batch, Column, innermost, row_count
from feedmill.core.field import IMAGE_ENCODINGS, Field, Schema, is_text, split_image_shape
from feedmill.core.ragged import Ragged
from feedmill.core.roles import is_named_as_image
from feedmill.errors import RowError, SchemaError
from feedmill.formats.protocol import Writer, WriteRequest
from feedmill.formats.webdataset import fields
from feedmill.formats.webdataset.fields import KEY
from feedmill.formats.webdataset.samples import key_and_field
from feedmill.formats.write_input import WriteInput

_BLOCK = tarfile.BLOCKSIZE
_OBJECT = "json"  # The field whose object holds the columns `json/...`.


class _Piece(NamedTuple):
    data: bytes
    keys: list[str]


class WebDatasetWriter(Writer):
    def __init__(self, data: WriteInput, request: WriteRequest) -> None:
        super().__init__(data, request)
        if request.path.lower().endswith(".tgz"):
            self.compression = self.compression or "gzip"
        if self.compression == "zlib":
            raise ValueError("tar does not read zlib; use compression='gzip' or 'zstd'")
        if data.schema.get(KEY, Field(str)) != Field(str) or not data.schema.keys() - {KEY}:
            raise SchemaError(f"a sample needs a column besides {KEY!r}, which holds one str.")
        self._schema = {name: _stored_field(name, field) for name, field in data.schema.items()}
        self._fields = _field_names({n: f for n, f in self._schema.items() if n != KEY})

    def encode(self, batch: Batch) -> _Piece:
        return self.encode_at(batch, 0)

    def encode_at(self, batch: Batch, first: int) -> _Piece:
        count = row_count(batch)
        keys = _checked_keys(batch[KEY].tolist()) if KEY in batch else None
        keys = keys or [f"{row:09}" for row in range(first, first + count)]
        samples: list[dict[str, Any]] = [{} for _ in range(count)]
        for name, group in self._fields.items():
            try:
                values = self._values(name, batch[name])
            except (TypeError, UnicodeError) as error:
                raise SchemaError(f"column {name!r} cannot be stored: {error}.") from None
            for sample, value in zip(samples, values, strict=True):
                if name.startswith(f"{group[0]}/"):
                    sample.setdefault(group[0], {})[name[len(group[0]) + 1 :]] = value
                elif value is not None:
                    is_png = len(group) > 1 and images.encoding_of(value) == "png"
                    sample[group[is_png]] = value
        pieces: list[bytes] = []
        for row, (key, sample) in enumerate(zip(keys, samples, strict=True)):
            if not sample:
                raise RowError("the row has no values, and a sample needs at least one.", row)
            for field, value in sorted(sample.items()):
                content = _json(value) if isinstance(value, dict) else value
                member = tarfile.TarInfo(f"{key}.{field}")
                member.size = len(content)
                pieces += member.tobuf(encoding="utf-8"), content, bytes(-len(content) % _BLOCK)
        return _Piece(b"".join(pieces), keys[:1] + keys[-1:])

    def _values(self, name: str, column: Column) -> list[Any]:
        """Each row's member, or its part of an object. None is a member that is left out."""
        field, own = self._schema[name], self._fields[name][0]
        extension = fields.extension_of(own)
        if name.startswith(f"{own}/"):
            return list(column.tolist())
        if extension == "json":
            return list(map(_json, column.tolist()))
        if extension == "npy":
            return list(map(_npy, column))
        values = innermost(column)
        encode: Callable[[Any], bytes] = str.encode if field.dtype is str else bytes
        if name in self.data.encoded:
            blobs = portable_all(values.tolist(), rotates=False)
        elif field.encoding in IMAGE_ENCODINGS:
            blobs = images.encode(values, str(field.encoding)).tolist()
        else:
            blobs = list(map(encode if is_text(field) else b"%d".__mod__, values.tolist()))
        if not isinstance(column, Ragged):
            return blobs
        if (lengths := column.lengths).max(initial=0) > 1:
            message = (
                f"column {name!r} has {lengths.max()} values, but its field {own!r} holds one."
            )
            raise RowError(f"{message} Spread them over columns or rows.", int(lengths.argmax()))
        present = iter(blobs)
        return [next(present) if length else None for length in lengths.tolist()]

    def write_file(self, pieces: Iterator[_Piece], out: BinaryIO) -> None:
        last: list[str] = []
        for data, keys in pieces:
            if keys and keys[:1] == last:
                raise SchemaError(_repeated(keys[0]))
            last = keys[-1:] or last
            out.write(data)
        out.write(bytes(2 * _BLOCK))

    def describe(self, results: Sequence[Any]) -> tuple[Schema, dict[str, Any]]:
        return self._schema, {"fields": self._fields}


def _stored_field(name: str, field: Field) -> Field:
    """Pixels become PNG files, and other encodings mean nothing here."""
    if field.encoding in IMAGE_ENCODINGS:
        if split_image_shape(field)[0] not in ((), (None,)):
            raise SchemaError(
                f"column {name!r} has several images in a row, but a field holds one."
            )
        return field
    shape = field.shape
    is_picture = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 2, 3, 4))
    is_picture &= 0 not in shape and (shape[:1] != (None,) or shape[1:2] == (None,))
    is_picture &= field.dtype == np.uint8 and is_named_as_image(name)
    if field.encoding == "tensor" and None in shape[1:] and not is_picture:
        return field  # It also says that each row is one array.
    return dataclasses.replace(field, encoding="png" if is_picture else None, sequence=False)


def _field_names(schema: Schema) -> dict[str, tuple[str, ...]]:
    """For each column its field, or for an image that of a JPEG and that of a PNG."""
    chosen: dict[str, tuple[str, ...]] = {}
    in_object = {
        name for name, field in schema.items() if name.startswith(f"{_OBJECT}/") and _is_json(field)
    }
    taken = {_OBJECT} if in_object else set()
    for name, field in schema.items():
        if name in in_object:
            chosen[name] = (_OBJECT,)
            continue
        stem = re.sub(r"[^\w.+-]", "_", name.lower()).strip("._") or "column"
        for mark in itertools.chain([""], (f"{number}_" for number in itertools.count(2))):
            if taken.isdisjoint(group := _named(name, mark + stem, field)):
                break
        chosen[name] = group
        taken.update(group)
    return chosen


def _named(name: str, stem: str, field: Field) -> tuple[str, ...]:
    extension = "" if fields.is_gzipped(stem) else fields.extension_of(stem)

    def ending(usual: Sequence[str], last: str) -> tuple[str]:
        return (stem,) if extension in usual else (f"{stem}.{last}",)

    if field.encoding in IMAGE_ENCODINGS:
        start = stem.removesuffix(extension) if extension in ("jpg", "png") else f"{stem}."
        start = "" if stem == "image" else start
        return f"{start}jpg", f"{start}png"
    is_optional = field.shape == (None,)  # As reading gives a field that some samples lack.
    if field.dtype is bytes:
        if field.shape and not is_optional:
            raise SchemaError(
                f"column {name!r} has several bytes values in a row; a field holds one."
            )
        return (f"{stem}.bin",) if fields.is_known(stem) else (stem,)
    if field.dtype is str:
        is_single = not field.shape or (is_optional and extension in fields.TEXTS)
        return ending(fields.TEXTS, "txt") if is_single else ending(("json",), "json")
    if field.dtype.kind in "iu" and not field.shape:
        return ("cls",) if stem == "label" else ending(fields.INTEGERS, "cls")
    is_nested = field.shape[:2] == (None, None) and field.encoding is None
    if is_nested and field.dtype not in (np.uint8, np.uint16) and _is_json(field):
        return ending(("json",), "json")
    return ending(("npy",), "npy")


def _is_json(field: Field) -> bool:
    if field.encoding or field.dtype is bytes or 0 in field.shape:
        return False
    return field.dtype is str or (field.dtype.kind in "biuf" and field.dtype.itemsize <= 8)


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _npy(row: Any) -> bytes:
    if isinstance(row, Ragged) or row.dtype == object:
        raise TypeError("a row is a list of arrays that differ in shape; pad them first")
    np.save(out := io.BytesIO(), row, allow_pickle=False)
    return out.getvalue()


def _checked_keys(keys: list[str]) -> list[str]:
    for row, key in enumerate(keys):
        is_plain = all(key.split("/")) and not re.search(r"[\0\\]", key)
        if not is_plain or key_and_field(f"{key}.x") != (key, "x"):
            raise RowError(
                f"{key!r:.100} cannot be a sample's key, which is a relative path with no dot in "
                f"its last part and no hidden folder. Change {KEY!r}, or leave it out.",
                row,
            )
        if row and key == keys[row - 1]:
            raise RowError(_repeated(key), row)
    return keys


def _repeated(key: str) -> str:
    return (
        f"two rows in a row have the key {key!r:.100}, so they would be read as one sample. "
        f"Change {KEY!r}, or leave it out."
    )
