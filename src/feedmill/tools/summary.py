"""What is in a dataset, in JSON's types: its records, columns, missing values and classes."""

import contextlib
import sys
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np

from feedmill.core.columns import Batch, row_count
from feedmill.core.dataset import Dataset, plan_of
from feedmill.core.field import IMAGE_ENCODINGS, Field, array_dtype, dtype_name, split_image_shape
from feedmill.core.plan import auto_batch_size
from feedmill.core.ragged import Ragged
from feedmill.core.roles import label_column
from feedmill.formats import sampling
from feedmill.formats.protocol import Format
from feedmill.storage.files import File
from feedmill.tools.preview import as_json

EXACT_ROWS = 5_000_000  # Of columnar data, so many are read whole; more are sampled.
SAMPLE_ROWS = 100_000
_MOST_CLASSES = 30_000  # A column with more values than this holds no labels.
_FIELD_KEYS = ("dtype", "shape", "encoding", "classes")


def _compression_in(files: Sequence[File], format: Format) -> str | None:
    """The compression of some files spread over the list; "mixed" where they differ."""
    kinds = set(map(format.compression_of, sampling.spread(files)))
    return "mixed" if len(kinds) > 1 else next(iter(kinds), None)


def summarise(dataset: Dataset, files: Sequence[File], format: Format) -> dict[str, Any]:
    """The figures of one split. `sampled_rows` says how many rows gave them, unless all did."""
    source, schema = plan_of(dataset).source, dataset.schema
    label = label_column(schema)
    columns = {
        name: _ColumnSummary(field, name == label)
        for name, field in schema.items()
        if _ColumnSummary.has_figures(field, name == label)
    }
    stored = Dataset(source)  # With no steps, so that no image is decoded.
    most, estimate = sys.maxsize, None
    if files and not format.is_columnar:
        records = source.known_length()
        if (size := sampling.unpacked_size(files, format.compression_of)) > sampling.WHOLE_BYTES:
            row_size = max(1, source.stored_row_size())
            most = max(1, min(SAMPLE_ROWS, sampling.SAMPLE_BYTES // row_size))
            estimate = round(size / row_size)
    elif (records := len(source)) > EXACT_ROWS:
        most = SAMPLE_ROWS
        if not source.prefers_scan:
            stored = stored.select(np.linspace(0, records - 1, most).astype(np.int64))
    seen = 0
    if columns:
        with contextlib.closing(_batches(stored.select_columns(columns), most)) as batches:
            for batch in batches:
                seen += row_count(batch)
                for name, summary in columns.items():
                    summary.add(batch[name])
    elif records is None and estimate is None:
        with contextlib.closing(source.scan(0, list(schema)[:1])) as chunks:
            seen = sum(chunk.rows for chunk in chunks)
    is_estimate = records is None and estimate is not None
    if records is None:
        records = seen if estimate is None else max(seen, estimate)
    return {
        "records": records,
        "records_estimated": is_estimate,
        "sampled_rows": seen if columns and (is_estimate or seen < records) else None,
        "files": len(files),
        "compression": _compression_in(files, format),
        "columns": {
            name: _describe_field(field) | (columns[name].figures() if name in columns else {})
            for name, field in schema.items()
        },
    }


def total_of(summaries: Mapping[str | None, dict[str, Any]]) -> dict[str, Any]:
    """The figures of all splits together, with each one's own under `splits`."""
    parts = list(summaries.values())
    named = {} if None in summaries else {"splits": dict(summaries)}
    if len(parts) == 1:
        return parts[0] | named
    compressions = {part["compression"] for part in parts}
    columns = {name: column for part in parts for name, column in part["columns"].items()}
    return {
        "records": sum(part["records"] for part in parts),
        "records_estimated": any(part["records_estimated"] for part in parts),
        "files": sum(part["files"] for part in parts),
        "compression": compressions.pop() if len(compressions) == 1 else "mixed",
        "columns": {
            name: {key: column[key] for key in _FIELD_KEYS if key in column}
            for name, column in columns.items()
        },
        **named,
    }


def _batches(dataset: Dataset, most: int) -> Generator[Batch]:
    size = min(most, auto_batch_size(plan_of(dataset).source))
    with contextlib.closing(plan_of(dataset).batches(size)) as batches:
        for _, batch in zip(range(-(-most // size)), batches, strict=False):
            yield batch


def _describe_field(field: Field) -> dict[str, Any]:
    optional = {"encoding": field.encoding, "classes": field.classes and list(field.classes)}
    known = {key: value for key, value in optional.items() if value}
    return {"dtype": dtype_name(field), "shape": list(field.shape), **known, "missing": 0}


class _ColumnSummary:
    """One column's missing values (empty rows, or NaN), its rows' lengths, and its labels."""

    def __init__(self, field: Field, is_label: bool) -> None:
        self._classes = field.classes or ()
        self._missing = 0
        self._lengths: list[int] = []
        self._counts: Counter[Any] | None = Counter() if self._is_counted(field, is_label) else None

    @staticmethod
    def _is_counted(field: Field, is_label: bool) -> bool:
        is_list = field.shape in ((), (None,)) and array_dtype(field).kind != "c"
        return is_list and (is_label or bool(field.classes))

    @classmethod
    def has_figures(cls, field: Field, is_label: bool) -> bool:
        shape = split_image_shape(field)[0] if field.encoding in IMAGE_ENCODINGS else field.shape
        is_ragged = shape[:1] == (None,)
        may_be_nan = not field.shape and array_dtype(field).kind == "f"
        return is_ragged or may_be_nan or cls._is_counted(field, is_label)

    def add(self, column: Any) -> None:
        if isinstance(column, Ragged):
            lengths = column.lengths
            self._missing += int(np.count_nonzero(lengths == 0))
            extremes = [*self._lengths, int(lengths.min()), int(lengths.max())]
            self._lengths = [min(extremes), max(extremes)]
            column = column.values
        elif column.dtype.kind == "f":
            self._missing += int(np.isnan(column).sum())
        if self._counts is not None:
            is_float = column.dtype.kind == "f"
            values, counts = np.unique(column, return_counts=True)
            self._counts.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
            if len(self._counts) > _MOST_CLASSES or (is_float and not _are_whole(values)):
                self._counts = None

    def figures(self) -> dict[str, Any]:
        figures: dict[str, Any] = {"missing": self._missing}
        if self._lengths:
            figures["lengths"] = self._lengths
        if self._counts is not None:
            names = dict(enumerate(self._classes))
            figures["counts"] = [
                {"label": as_json(label), "name": names.get(label), "count": self._counts[label]}
                for label in sorted({*self._counts, *names})
            ]
        return figures


def _are_whole(values: Any) -> bool:
    return bool(np.isfinite(values).all() and (values == np.round(values)).all())
