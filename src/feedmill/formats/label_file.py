"""`labels=` for arrays and tables: a second file, whose rows belong to the data's by position."""

import dataclasses
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from feedmill.casting import LossyCastError, cast
from feedmill.core.field import Field, listed, require_columns
from feedmill.core.in_memory import ArraySource
from feedmill.core.source import Source
from feedmill.core.zipped import ZippedSource
from feedmill.errors import FormatError, remedied_by
from feedmill.formats.damage import DamageLog
from feedmill.formats.discovery import discover
from feedmill.formats.opening import without_bad_rows
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.reading import read_source
from feedmill.storage.compression import peek
from feedmill.storage.files import File
from feedmill.storage.places import PathArgument, as_path, locate_file
from feedmill.storage.remote.urls import is_url

_STARTS_WITH_NUMBER = re.compile(rb'(\xef\xbb\xbf)?\s*"?-?[0-9][0-9.e+]*"?\s*([,;\t\r\n]|\Z)')


def with_label_file(
    request: ReadRequest, labels: PathArgument, read: Callable[[ReadRequest], Source]
) -> Source:
    """What `read` gives, with the file's one column as `label`, or else with all its columns."""
    file = _located(as_path(labels), request.files[0])
    request.decisions.reasons["labels"] = f"{file.path}, row by row"
    request.decisions.files_used.add(file.path)
    columns = _read_labels(file)
    wanted = [name for name in request.columns or () if name not in columns.schema]
    files = [one for one in request.files if one.address != file.address]
    if not files:
        raise ValueError(f"labels= goes with a file of data, but {file.path} is both")
    # Neither side may skip rows by itself, or the other's would shift against them.
    own = dataclasses.replace(
        request,
        splits={request.split: files},
        columns=tuple(wanted) or None,
        damage=DamageLog(),
    )
    data = read(own)
    if len(data) != len(columns):
        message = (
            f"it has {len(columns):,} labels, but {files[0].path} has {len(data):,} rows. They "
            "are not a pair; name the right file with labels=."
        )
        raise remedied_by(FormatError(message, file.path), "labels")
    source = ZippedSource([data, columns])
    require_columns(request.columns or (), source.schema)
    return without_bad_rows(source, request, file.version())


def _located(path: str, beside: File) -> File:
    """From the working directory, or else from the data's folder."""
    is_there = is_url(path) or os.path.exists(path)
    return (None if is_there else beside.sibling(path)) or locate_file(path)


def _read_labels(file: File) -> Source:
    options: dict[str, Any] = {}
    if _STARTS_WITH_NUMBER.match(peek(file)[1]):  # Bare numbers would be taken for pixels.
        options = {"header": False, "image_shape": ()}
    place, format, splits = discover(file.path, "csv" if options else None)
    if len(splits) > 1:
        raise ValueError(f"labels= takes one set of labels, but {file.path} has {listed(splits)}")
    source = read_source(ReadRequest(format, place, splits, next(iter(splits))), options)
    batch = source.take(np.arange(len(source)), list(source.schema))
    if len(batch) > 1:
        return ArraySource(batch, source.schema)
    [(column, field)] = zip(batch.values(), source.schema.values(), strict=True)
    return _as_label(column, field)


def _as_label(column: Any, field: Field) -> Source:
    """Whole numbers become int64, as `numpy.savetxt` writes them as floats."""
    if field.shape in ((), (1,)) and column.dtype.kind in "iuf":
        try:
            column, field = cast(column, np.dtype(np.int64)), Field("int64", classes=field.classes)
        except LossyCastError:
            field = Field(field.dtype)
        column = column.reshape(-1)
    return ArraySource({"label": column}, {"label": field})
