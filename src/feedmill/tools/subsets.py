"""Choosing some of a dataset's rows without counting or indexing the rest."""

import contextlib
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from feedmill.core.columns import Batch, innermost
from feedmill.core.dataset import Dataset, plan_of, with_source
from feedmill.core.field import Field, is_text, listed
from feedmill.core.plan import auto_batch_size
from feedmill.core.ragged import Ragged
from feedmill.core.roles import label_column
from feedmill.core.source import Chunk, Source, digest, slice_chunk
from feedmill.kernels.codes import Ints


class _FirstRows(Source):
    """The first rows of a source that has at least so many."""

    def __init__(self, source: Source, rows: int) -> None:
        self._source = source
        self._rows = rows
        self.schema = source.schema
        self.prefers_scan = source.prefers_scan

    def __len__(self) -> int:
        return self._rows

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        return self._source.take(indices, columns)

    def scan(self, start: int, columns: Sequence[str]) -> Generator[Chunk]:
        with contextlib.closing(self._source.scan(start, columns)) as chunks:
            while start < self._rows:
                chunk = next(chunks)
                yield slice_chunk(chunk, 0, min(chunk.rows, self._rows - start))
                start += chunk.rows

    def fingerprint(self) -> bytes:
        return digest(self._source.fingerprint(), str(self._rows).encode())

    def origin(self, row: int) -> tuple[str | None, int | None]:
        return self._source.origin(row)

    def stored_row_size(self) -> int:
        return self._source.stored_row_size()


def limit_rows(dataset: Dataset, most: int) -> Dataset:
    """The first `most` rows, or all if there are fewer."""
    source = plan_of(dataset).source
    rows = source.known_length()
    if rows is None:
        rows = 0
        with contextlib.closing(source.scan(0, list(source.schema)[:1])) as chunks:
            while rows < most and (chunk := next(chunks, None)):
                rows += chunk.rows
    return with_source(dataset, _FirstRows(source, min(rows, most)))


def rows_of_class(dataset: Dataset, wanted: str, most: int, column: str | None = None) -> Dataset:
    """The first `most` rows whose label is, or includes, the class of this name or number."""
    column = label_column(dataset.schema, column)
    if column is None or dataset.schema[column].shape not in ((), (None,)):
        raise ValueError(
            f"found no labels among the columns {listed(dataset.schema)}; name one with --caption"
        )
    label = _label_of(wanted, dataset.schema[column])
    rows: list[int] = []
    first = 0
    labels = dataset.select_columns([column])
    with contextlib.closing(
        plan_of(labels).batches(auto_batch_size(plan_of(dataset).source))
    ) as batches:
        while len(rows) < most and (batch := next(batches, None)):
            values = batch[column]
            hits = np.flatnonzero([value == label for value in innermost(values).tolist()])
            if isinstance(values, Ragged):
                hits = np.unique(np.searchsorted(values.offsets, hits, "right") - 1)
            rows += (first + hits).tolist()
            first += len(values)
    if not rows:
        raise ValueError(f"no row has the class {wanted!r} in column {column!r}")
    return limit_rows(dataset, first).select(rows[:most])


def _label_of(wanted: str, field: Field) -> Any:
    if is_text(field):
        return wanted.encode() if field.dtype is bytes else wanted
    classes = field.classes or ()
    alike = [n for n, name in enumerate(classes) if name.casefold() == wanted.casefold()]
    if wanted in classes or len(alike) == 1:
        return classes.index(wanted) if wanted in classes else alike[0]
    try:
        return int(wanted)
    except ValueError:
        known = f"the classes are {listed(classes)}" if classes else "give a label's number"
        raise ValueError(f"there is no class {wanted!r}; {known}") from None
