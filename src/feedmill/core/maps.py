"""The steps that run users' functions, and that keep their results alike from batch to batch."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedmill.casting import objects
from feedmill.core.columns import (
    Batch,
    Column,
    as_batch,
    as_ragged,
    holds_arrays,
    on_values,
    row_count,
)
from feedmill.core.field import Schema, listed
from feedmill.core.fitting import fit_batch
from feedmill.core.plan import Plan, auto_batch_size
from feedmill.core.ragged import Ragged, ragged
from feedmill.core.reseeding import reseeded
from feedmill.core.rows import as_numpy, column_for, lists_of, rows_of
from feedmill.core.source import Source
from feedmill.core.steps import Draw, Transform
from feedmill.errors import RowError, SchemaError, mark_row, warn
from feedmill.kernels.codes import Array

PROBE_ROWS = 16
_LONG_PROBE_ROWS = 256  # For lists that are equally long in the first rows.


class WrongRowCountError(SchemaError, ValueError):
    """A user's function answered for another number of rows than it was given."""


class _ColumnKind(NamedTuple):
    """What lists leave open about the column that they become."""

    ragged_axes: int
    holds_arrays: bool
    empty: Array  # The innermost array, with no values.

    @classmethod
    def of(cls, column: Column) -> "_ColumnKind":
        if isinstance(column, Ragged):
            inner = cls.of(column.values)
            return inner._replace(ragged_axes=inner.ragged_axes + 1)
        return cls(0, holds_arrays(column), column[:0].copy())

    @property
    def varies(self) -> bool:
        return self.ragged_axes > 0 or self.holds_arrays

    def impose(self, column: Column) -> Column:
        """The same values as a column of this kind, where they allow it."""
        if self.ragged_axes:
            rows = as_ragged(column)
            inner = self._replace(ragged_axes=self.ragged_axes - 1)
            return ragged(inner.impose(rows.values), rows.offsets)
        if isinstance(column, Ragged):
            return column
        if not len(column):
            return self.empty.copy()
        if self.holds_arrays:
            return objects(list(column)) if column.ndim > 2 else column
        if column.dtype.kind in "iu" and self.empty.dtype.kind == "f":
            floats = column.astype(self.empty.dtype)
            return floats if (floats.astype(column.dtype) == column).all() else column
        return column


@dataclasses.dataclass
class _History:
    """What a map follows, and what it has returned. Threads that race here find the same."""

    source: Source
    steps: tuple[Transform, ...]
    names: list[str] | None = None
    kinds: dict[str, _ColumnKind] | None = None


@dataclasses.dataclass(frozen=True)
class BatchMap(Transform):
    function: Callable[..., Mapping[str, Any]]
    streams: int = 0
    schema: Schema | None = None
    _history: _History = dataclasses.field(init=False, compare=False, repr=False)

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def following(self, source: Source, steps: Sequence[Transform]) -> "BatchMap":
        result = dataclasses.replace(self)
        vars(result)["_history"] = _History(source, tuple(steps))
        return result

    def output_schema(self, schema: Callable[[], Schema]) -> Schema | None:
        return self.schema

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        count = len(draw.rows)
        result = self._run(batch, draw)
        if self.schema is not None:
            known = self.schema.keys() & result.keys()
            result = {**result, **{n: column_for(result[n], self.schema[n]) for n in known}}
        batch = as_batch(result)
        if row_count(batch) != count:
            raise WrongRowCountError(
                f"the map {self.name} got {count} rows and returned {row_count(batch)}; "
                "a map keeps every row, and filter() leaves rows out"
            )
        if self.schema is not None:
            if batch.keys() != self.schema.keys():
                raise SchemaError(
                    f"the map {self.name} returned the columns {listed(batch)}, but its schema= "
                    f"has {listed(self.schema)}; describe every column that it returns"
                )
            batch = fit_batch(batch, self.schema, count)
        else:
            if count:
                self._check_names(batch)
            for name in _given_as_lists(result):
                batch[name] = self._like_first_rows(name, batch[name])
        return {name: on_values(column, _writable) for name, column in batch.items()}

    def _run(self, batch: Batch, draw: Draw) -> Mapping[str, Any]:
        return self._call(batch, draw.seeds()) if self.streams else self._call(batch)

    def _call(self, *arguments: Any) -> Mapping[str, Any]:
        try:
            result = self.function(*arguments)
        except StopIteration as error:  # A loop further up would take it for the end of the data.
            raise RuntimeError(f"the map {self.name} raised StopIteration") from error
        if not isinstance(result, Mapping) or not result:
            raise TypeError(
                f"the map {self.name} must return a dict of columns, not {result!r:.60}"
            )
        return result

    def _check_names(self, batch: Batch) -> None:
        names = self._history.names = self._history.names or list(batch)
        if batch.keys() != set(names):
            raise RowError(
                f"the map {self.name} returned the columns {listed(batch)} here, but "
                f"{listed(names)} for other rows. Return every column each time, with None for "
                "a missing value."
            )

    def _like_first_rows(self, name: str, column: Column) -> Column:
        """Lists do not tell whether their lengths vary, so the dataset's first rows decide."""
        kind = self._kinds().get(name)
        if kind is None:
            return column
        if not kind.varies and _ColumnKind.of(column).varies:
            warn(
                f"the map {self.name} gave {name!r} one shape in the first rows, but not in later "
                "ones, so some batches hold it as an array and others do not. Describe it in "
                "schema=, with None for a length that varies."
            )
        return kind.impose(column)

    def _kinds(self) -> dict[str, _ColumnKind]:
        if self._history.kinds is None:
            # In a context of its own, so that it does not disturb the reseeding of this batch.
            self._history.kinds = contextvars.Context().run(self._probe)
        return self._history.kinds

    def _probe(self) -> dict[str, _ColumnKind]:
        plan, kinds = Plan(self._history.source, self._history.steps), {}
        # A fault in these rows is raised when they are read. A selection may have left them out.
        with contextlib.suppress(Exception):
            for count in (PROBE_ROWS, _LONG_PROBE_ROWS):
                given = first_batch(plan, count)
                rows = np.arange(row_count(given))
                result = self._run(given, Draw(0, 0, rows)) if len(rows) else {}
                kinds = {name: _ColumnKind.of(column) for name, column in as_batch(result).items()}
                lists = [kinds[name] for name in _given_as_lists(result)]
                if len(rows) < count or not any(k.empty.ndim == 2 and not k.varies for k in lists):
                    break
        return kinds


class RowMap(BatchMap):
    def _run(self, batch: Batch, draw: Draw) -> Mapping[str, Any]:
        if not len(draw.rows):
            return {name: [] for name in self.schema or self._kinds()} or batch
        rows, results, seeds = list(rows_of(batch)), [], draw.seeds().tolist()
        for place, row in enumerate(reseeded(rows, draw.rows)):
            random = [np.random.default_rng(seeds[place])] if self.streams else []
            try:
                # Copies, since a function may change its row, or return one dict every time.
                results.append(dict(self._call(dict(row), *random)))
            except Exception as error:
                mark_row(error, place)
                raise
        # A column that was only passed on stays as it is, and so keeps its Field.
        return {
            name: batch[name]
            if name in batch and all(a is row[name] for a, row in zip(values, rows, strict=True))
            else as_numpy(values)
            for name, values in lists_of(results).items()
        }


def first_batch(plan: Plan, most_rows: int) -> Batch:
    """The first rows, read in order so that nothing is counted or unpacked."""
    with contextlib.closing(plan.batches(min(most_rows, auto_batch_size(plan.source)))) as batches:
        return next(batches, None) or plan.take(np.empty(0, np.int64))


def _given_as_lists(result: Mapping[str, Any]) -> list[str]:
    return [name for name, values in result.items() if _is_list(values)]


def _is_list(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return True
    # NumPy and pandas hold lists in arrays of objects. Text and images are what they seem.
    is_objects = getattr(values, "dtype", None) == np.dtype(object) and len(values) > 0
    first = np.asarray(values).flat[0] if is_objects else ""
    return not isinstance(first, str | bytes) and getattr(first, "ndim", 1) < 2


def _writable(array: Array) -> Array:
    return array if array.flags.c_contiguous and array.flags.writeable else array.copy()
