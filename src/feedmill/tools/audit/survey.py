"""The pass over one split, which keeps a few fixed-size facts about each row."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from feedmill.core.columns import Column
from feedmill.core.dataset import Dataset, plan_of
from feedmill.core.field import (
    IMAGE_ENCODINGS,
    Field,
    Schema,
    require_columns,
    split_image_shape,
)
from feedmill.core.plan import auto_batch_size
from feedmill.core.roles import label_column
from feedmill.core.source import Chunk, slice_chunk
from feedmill.errors import FormatError, RowError
from feedmill.kernels.codes import Array, Ints
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.files import UnskippableError
from feedmill.storage.progress import progress
from feedmill.tools.audit import comparing, digests
from feedmill.tools.classes import MOST_CLASSES, are_classes, memberships
from feedmill.tools.thumbnails import picture_columns, undecoded
from feedmill.tools.tolerant import around_damage

T = TypeVar("T")

_VALUE_FACTS = np.dtype([("digest", np.uint64, 2)])
_ENCODED_ROWS = 16  # Encoded photos are far smaller than the usual batch size allows for.


def compared_columns(
    datasets: Sequence[Dataset], chosen: Sequence[str] | None
) -> tuple[list[str], bool]:
    """Those chosen, or the images, or all but the label; and whether that is one image a row."""
    first = next(filter(len, datasets), datasets[0])
    schema, pictures = first.schema, picture_columns(first)
    # What a test split lacks is what is to be predicted.
    shared = [name for name in schema if all(name in d.schema for d in datasets if len(d))]
    inputs = [name for name in shared if name != label_column(schema)]
    columns = list(chosen or pictures[:1] or inputs or shared or schema)
    return columns, len(columns) == 1 and columns[0] in pictures and _is_single(schema[columns[0]])


def _is_single(field: Field) -> bool:
    if field.encoding in IMAGE_ENCODINGS:
        return not split_image_shape(field)[0]
    return not field.shape or (len(field.shape) < 4 and field.dtype not in (bytes, str))


def facts_type(are_images: bool) -> np.dtype[Any]:
    return comparing.IMAGE_FACTS if are_images else _VALUE_FACTS


class SplitSurvey:
    """One split. `run` finds its `damage`, by row, and its `class_counts`, if it has classes."""

    def __init__(self, dataset: Dataset, columns: list[str], are_images: bool) -> None:
        self._schema: Schema = dataset.schema
        if len(dataset):
            require_columns(columns, self._schema)
        self._columns = columns
        self._are_images = are_images
        self._dataset = undecoded(dataset, columns[0]) if are_images else dataset
        self._source = plan_of(dataset).source
        self._batch_size = auto_batch_size(self._source, self._schema)
        if self._dataset is not dataset:
            self._batch_size = max(self._batch_size, _ENCODED_ROWS)
        label = label_column(self._schema)
        self.label = None if label in columns else label
        self.damage: dict[int, str] = {}
        self.stopped_by: str | None = None  # Damage to a file's structure, not to a row.
        self.class_counts: Counter[str] | None = None if self.label is None else Counter()

    def run(self, title: str, facts: Array, labels: Array) -> None:
        """Fill in each row's facts, and a number for its label, which stays 0 if it has none."""
        plan = plan_of(self._dataset)

        def examine(piece: tuple[int, Chunk]) -> tuple[int, list[Any]]:
            first, chunk = piece

            def read(start: int, stop: int) -> Counter[str] | None:
                batch = plan.read((start, slice_chunk(chunk, start - first, stop - first)))
                with self._locating(range(start, stop)):
                    if self._are_images:
                        facts[start:stop] = comparing.facts_of(batch[self._columns[0]])
                    else:
                        values = [batch[name] for name in self._columns]
                        facts["digest"][start:stop] = digests.of_rows(values)
                if self.label is None:
                    return None
                labels[start:stop], counts = _labels(batch[self.label], self._schema[self.label])
                return counts

            return chunk.rows, list(around_damage(read, first, first + chunk.rows))

        results, done = ordered_map(examine, plan.pieces(self._batch_size)), 0
        with contextlib.closing(results), progress(title, len(facts), "rows") as advance:
            try:
                for rows, parts in results:
                    for row, counts, error in parts:
                        if error is None:
                            self._count(counts)
                        else:
                            self.damage[row] = error
                    done += rows
                    advance(rows)
            except UnskippableError:
                raise
            except FormatError as fault:
                self.stopped_by = str(fault)
                self.damage |= dict.fromkeys(range(done, len(facts)), f"not reached: {fault}")
        if self.label and not are_classes(self.class_counts or (), self._schema[self.label], done):
            self.class_counts = None

    def _count(self, counts: Counter[str] | None) -> None:
        if counts is None or self.class_counts is None or len(self.class_counts) > MOST_CLASSES:
            self.class_counts = None
        else:
            self.class_counts.update(counts)

    def reread(
        self, rows: Ints, first: int, look: Callable[[Ints, Column], T]
    ) -> Iterator[tuple[Ints, T]]:
        """`look(rows, images)` for each batch of these rows, which are numbered from `first`."""
        if not len(rows):
            return
        plan = plan_of(self._dataset.select_columns(self._columns))

        def read(start: int, stop: int) -> tuple[Ints, T]:
            some = rows[start:stop]
            with self._locating(some - first):
                return some, look(some, plan.take(some - first)[self._columns[0]])

        def examine(start: int) -> list[Any]:
            return list(around_damage(read, start, min(start + self._batch_size, len(rows))))

        results = ordered_map(examine, range(0, len(rows), self._batch_size))
        with contextlib.closing(results):
            for parts in results:
                for at, result, error in parts:
                    if error is None:
                        yield result
                    else:
                        self.damage[int(rows[at] - first)] = error

    @contextlib.contextmanager
    def _locating(self, rows: Sequence[int] | Ints) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            raise error.at(*self._source.origin(int(rows[error.row]))) from None


def _labels(column: Column, field: Field) -> tuple[Array, Counter[str] | None]:
    """Classes are compared by name, since each split may number its own."""
    classes = memberships(column, field)
    if classes is None:
        return digests.of_rows([column])[:, 0], None
    names = digests.of_bytes(name.encode() for name in classes.names)
    keys = np.zeros(len(column), np.uint64)
    np.add.at(keys, classes.rows, names[classes.codes, 0])
    counts: Counter[str] = Counter()
    for name, count in zip(classes.names, np.bincount(classes.codes).tolist(), strict=True):
        counts[name] += count
    return keys, counts
