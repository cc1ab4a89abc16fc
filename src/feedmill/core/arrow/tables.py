"""Tables in memory: from Arrow tables and DataFrames to columns, and from batches to a stream."""

import contextlib
import sys
from collections.abc import Generator
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.core.arrow.from_columns import arrow_schema, record_batch
from feedmill.core.arrow.leaves import leaves_of
from feedmill.core.arrow.to_columns import column_of, field_of
from feedmill.core.columns import Batch, as_column, join, row_count
from feedmill.core.field import Schema
from feedmill.core.fitting import fit_batch, schema_of
from feedmill.errors import RowError, SchemaError


def columns_of(table: Any) -> tuple[Batch, Schema]:
    """The columns of a pandas DataFrame, or of anything that offers an Arrow stream."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(table, pandas.DataFrame):
        return _from_pandas(table)
    if (polars := sys.modules.get("polars")) and isinstance(table, polars.DataFrame):
        _check_polars(table)
    try:
        reader = pa.RecordBatchReader.from_stream(table)
    except pa.ArrowInvalid:  # It is one column.
        raise TypeError("columns need names, as in from_arrays(image=x, label=y)") from None
    return _from_arrow(reader.read_all())


def _check_polars(frame: Any) -> None:
    """polars offers objects as their addresses, and 128-bit integers in a type of its own."""
    for name, kind in frame.schema.items():
        try:
            pa.RecordBatchReader.from_stream(frame[[name]].clear())
        except pa.ArrowInvalid:
            pass
        else:
            if not kind.is_object():
                continue
        raise SchemaError(f"column {name!r} is {kind}, which Arrow lacks. Convert it, or drop it.")


def _from_arrow(table: pa.Table) -> tuple[Batch, Schema]:
    batch, schema = {}, {}
    for name, leaf in leaves_of(table.schema).items():
        column = table.column(leaf.names[0])
        chunks = column.chunks or [pa.nulls(0, column.type)]
        parts: list[Any] = []
        try:
            schema[name] = field_of(chunks, leaf)
            for chunk in chunks:
                parts.append(column_of(chunk, leaf, schema[name]))
        except RowError as error:
            raise error.at(None, sum(map(len, parts)) + error.row) from None
        batch[name] = join(parts)
    return batch, schema


def _from_pandas(frame: Any) -> tuple[Batch, Schema]:
    batch: Batch = {}
    schema: Schema = {}
    for label, series in frame.items():
        columns, fields = _from_series(str(label), series)
        if repeated := columns.keys() & batch.keys():
            raise SchemaError(f"two columns are named {min(repeated)!r}. Rename one, or drop it.")
        batch |= columns
        schema |= fields
    return batch, schema


def _from_series(name: str, series: Any) -> tuple[Batch, Schema]:
    # What NumPy holds is taken as an array would be: Arrow would turn NaN into null.
    if isinstance(series.dtype, np.dtype):
        with contextlib.suppress(TypeError):
            batch = {name: as_column(series)}
            return batch, schema_of(batch)
    try:
        array = pa.array(series)
        if series.dtype == object and pa.types.is_temporal(array.type):
            _require_same_times(series.dropna().tolist(), array.drop_null().to_pylist())
    except (pa.ArrowException, OverflowError, ValueError) as error:
        raise SchemaError(
            f"column {name!r} holds values of no one type: {error}. Convert it, or drop it."
        ) from None
    return _from_arrow(pa.table({name: array}))


def _require_same_times(given: list[Any], converted: list[Any]) -> None:
    """pyarrow fits Python's times to the type of the first, and drops any nanoseconds."""
    for before, after in zip(given, converted, strict=True):
        if before != after:
            raise ValueError(f"{before} would become {after}")


def stream_of(batches: Generator[Batch], schema: Schema) -> pa.RecordBatchReader:
    """The batches as an Arrow stream, which draws them as it is read."""
    target = arrow_schema(schema)

    def converted() -> Generator[pa.RecordBatch]:
        first = 0
        with contextlib.closing(batches):
            for batch in batches:
                try:
                    yield record_batch(fit_batch(batch, schema, row_count(batch)), target)
                except RowError as error:
                    raise error.at(None, first + error.row) from None
                first += row_count(batch)

    return pa.RecordBatchReader.from_batches(target, converted())
