"""From a table's columns to a matrix of features."""

import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from feedmill.casting import LossyCastError, cast, objects
from feedmill.core.columns import (
    Batch,
    Column,
    as_batch,
    holds_arrays,
    innermost,
    on_values,
    row_count,
    row_of_value,
)
from feedmill.core.field import (
    IMAGE_ENCODINGS,
    Field,
    NoColumnError,
    Schema,
    fixed_size,
    is_text,
    listed,
    require_columns,
)
from feedmill.core.fitting import field_of, schema_of
from feedmill.core.ragged import Ragged, ragged
from feedmill.core.roles import feature_axis
from feedmill.core.steps import Draw, Transform
from feedmill.errors import RowError, SchemaError
from feedmill.kernels.codes import Array
from feedmill.pipeline.transforms.base import BuiltIn


def standardize(column: str, mean: Any, std: Any) -> BuiltIn:
    """`(x - mean) / std` as float32, with the figures that `Dataset.statistics` gives.

    Each is one number, or one for each feature or channel. A `std` of 0 counts as 1.

    >>> standardize("age", 30, 10)({"age": [20, 45]})["age"].tolist()
    [-1.0, 1.5]
    """
    means, stds = (np.array(figure, np.float64, ndmin=1) for figure in (mean, std))
    if not (np.isfinite(means).all() and np.isfinite(stds).all() and (stds >= 0).all()):
        raise ValueError(f"mean and std must be finite and std not negative, not {mean} and {std}")
    if means.ndim > 1 or stds.ndim > 1:
        raise ValueError("mean and std are each one number, or one for each feature or channel")
    return _Standardize(column, tuple(means.tolist()), tuple(np.where(stds, stds, 1).tolist()))


def fill_missing(value: Any, columns: str | Iterable[str] | None = None) -> Transform:
    """Put `value` in place of missing values and NaN, so that each row has exactly one.

    Without `columns`, a number fills all the columns of numbers, and a text those of text. `value`
    may also be a dict, with a value for each column to fill.

    >>> fill_missing(0.5)({"age": [20, None]})["age"].tolist()
    [20.0, 0.5]
    """
    if isinstance(value, Mapping) and columns is not None:
        raise ValueError("a dict of values names its own columns, so leave out columns=")
    for one in value.values() if isinstance(value, Mapping) else [value]:
        if np.ndim(one) or np.asarray(one).dtype.kind not in "biufSU":
            raise TypeError(f"a missing value is filled with one number or text, not {one!r:.60}")
    if isinstance(value, Mapping):
        return _FillMissing(dict(value))
    if columns is None:
        return _FillMissing({}, value)
    return _FillMissing(dict.fromkeys(_names(columns), value))


def encode_classes(column: str, classes: Iterable[Any]) -> BuiltIn:
    """Replace each value by its place in `classes`, which become the column's class names.

    >>> encode_classes("pet", ["cat", "dog"])({"pet": ["dog", "cat", "dog"]})["pet"].tolist()
    [1, 0, 1]
    """
    if isinstance(classes, str | bytes | Set | Mapping) or not isinstance(classes, Iterable):
        raise TypeError(f"classes is a list, in the order of their numbers, not {classes!r:.60}")
    values = tuple(value.item() if isinstance(value, np.generic) else value for value in classes)
    if not values or not all(isinstance(value, str | bytes | int | float) for value in values):
        raise TypeError(f"classes must be one or more texts or numbers, not {values!r:.60}")
    if twice := [value for value, count in Counter(values).items() if count > 1]:
        raise ValueError(f"classes has {listed(twice, 5)} more than once")
    return _EncodeClasses(column, values)


def stack(columns: Iterable[str], into: str) -> Transform:
    """Replace columns of numbers by one float32 matrix, `(n, features)`, named `into`.

    A column with several values in each row gives as many features.

    >>> stack(["a", "b"], "x")({"a": [1, 2], "b": [[3, 4], [5, 6]]})["x"].tolist()
    [[1.0, 3.0, 4.0], [2.0, 5.0, 6.0]]
    """
    if not isinstance(into, str):
        raise TypeError(f"into is the name of the new column, not {into!r:.60}")
    return _Stack(_names(columns), into)


def _names(columns: str | Iterable[str]) -> tuple[str, ...]:
    if isinstance(columns, Set):
        raise TypeError("columns must be a list, since a set has no order")
    names = (columns,) if isinstance(columns, str) else tuple(columns)
    if not names:
        raise ValueError("choose at least one column")
    return names


@dataclasses.dataclass(frozen=True)
class _Standardize(BuiltIn):
    mean: tuple[float, ...]
    std: tuple[float, ...]
    is_row_wise = True

    def output_field(self, field: Field) -> Field:
        if np.dtype(field.dtype).kind not in "biuf":
            raise self.refuse(field, "real numbers")
        axis = feature_axis(field)
        for count in {len(self.mean), len(self.std)} - {1}:
            if axis is None or field.shape[axis] != count:
                raise self.refuse(field, f"{count} features or channels, as its mean or std has")
        return Field(np.float32, field.shape, sequence=field.sequence)

    def change(self, column: Any, seeds: Array | None) -> Column:
        field = self.given or field_of(column)
        if self.given is None and innermost(column).size:
            self.output_field(field)
        axes_after = -1 - (feature_axis(field) or -1)
        mean, std = (np.reshape(x, (-1, *[1] * axes_after)) for x in (self.mean, self.std))

        def scaled(values: Array) -> Array:
            if holds_arrays(values):
                return objects([scaled(image) for image in values.flat]).reshape(values.shape)
            if not values.size:
                return values if values.dtype == object else values.astype(np.float32)
            return np.asarray((values - mean) / std, np.float32)

        return on_values(column, scaled)


@dataclasses.dataclass(frozen=True)
class _EncodeClasses(BuiltIn):
    classes: tuple[Any, ...]
    is_row_wise = True

    @functools.cached_property
    def _numbers(self) -> dict[Any, int]:
        """TFRecords hold text as bytes, so a class matches either."""
        numbers = {value: number for number, value in enumerate(self.classes)}
        return {v.encode(): n for v, n in numbers.items() if isinstance(v, str)} | numbers

    def output_field(self, field: Field) -> Field:
        if field.encoding in IMAGE_ENCODINGS:
            raise self.refuse(field, "texts or numbers")
        names = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in self.classes]
        return Field(np.int64, field.shape, classes=names, sequence=field.sequence)

    def change(self, column: Any, seeds: Array | None) -> Column:
        values = innermost(column)
        items = values.reshape(-1).tolist()
        found = map(self._numbers.get, items, itertools.repeat(-1))
        numbers = np.fromiter(found, np.int64, len(items))
        if (numbers < 0).any():
            at = int(numbers.argmin())
            raise RowError(
                f"column {self.column!r} has {items[at]!r:.80}, which is not among the classes "
                f"{listed(self.classes, 20)}. Add it, or leave such rows out with filter().",
                row_of_value(column, at),
            )
        return on_values(column, lambda _: numbers.reshape(values.shape))


class _OfSeveralColumns(Transform):
    """It is also a function of a batch, as the transforms of one column are."""

    is_row_wise = True

    def __call__(self, batch: Mapping[str, Any], seeds: Any = None) -> Batch:
        columns = as_batch(batch)
        return self.apply(columns, Draw(0, 0, np.arange(row_count(columns))))


@dataclasses.dataclass(frozen=True)
class _FillMissing(_OfSeveralColumns):
    named: dict[str, Any]
    for_all: Any = None
    wanted: frozenset[str] | None = None  # The other columns need not be filled.
    given: Schema = dataclasses.field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return "fill_missing"

    def bound_to(self, schema: Schema) -> "_FillMissing":
        return dataclasses.replace(self, given=schema)

    def _values(self, fields: Schema) -> dict[str, Any]:
        """The value for each column that may need one."""
        names = [n for n in self.named or fields if self.wanted is None or n in self.wanted]
        require_columns(names, fields)
        values = {}
        for name in names:
            field, value = fields[name], self.named.get(name, self.for_all)
            is_alike = is_text(field) == isinstance(value, str | bytes)
            if self.named and not (is_alike and None not in field.shape[1:]):
                raise SchemaError(f"{value!r:.60} cannot fill column {name!r}, a {field!r:.200}.")
            has_nan = np.dtype(field.dtype).kind == "f" and None not in field.shape
            if is_alike and (field.shape == (None,) or has_nan or self.named):
                values[name] = value
        return values

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        fields = dict(schema())
        for name, value in self._values(fields).items():
            field = fields[name]
            shape, dtype = field.shape[field.shape[:1] == (None,) :], _holding(field, value)
            fields[name] = Field(
                dtype, shape, classes=field.classes if dtype == field.dtype else None
            )
        return fields

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        fields = self.given or schema_of(batch)
        for name, value in self._values(fields).items():
            dtype = _holding(fields[name], value)
            if not self.given and dtype is bytes and not innermost(batch[name]).size:
                dtype = str if isinstance(value, str) else bytes  # No value tells which it is.
            batch[name] = _filled(name, batch[name], value, dtype)
        return batch

    def inputs(self, wanted: frozenset[str]) -> frozenset[str]:
        return wanted

    def touches(self, names: frozenset[str]) -> bool:
        return not self.named or not names.isdisjoint(self.named)

    def narrowed(self, wanted: frozenset[str]) -> "_FillMissing":
        return dataclasses.replace(self, wanted=wanted)


def _holding(field: Field, value: Any) -> Any:
    """The column's type or, if that cannot hold the value, one that holds both."""
    if is_text(field) or field.dtype.kind in "fc":
        return field.dtype
    try:
        return cast(np.asarray(value), field.dtype).dtype
    except LossyCastError:
        return np.promote_types(field.dtype, np.asarray(value).dtype)


def _filled(name: str, column: Column, value: Any, dtype: Any) -> Array:
    is_words = isinstance(value, str | bytes)
    filler = cast(objects([value]) if is_words else np.array([value]), dtype)[0]
    if isinstance(column, Ragged):
        lengths = column.lengths
        if lengths.max(initial=0) > 1:
            raise RowError(
                f"column {name!r} has {lengths.max()} values, and fill_missing is for one or none. "
                "Name the columns to fill with columns=, and use pad() for lists.",
                int(lengths.argmax()),
            )
        column = ragged(cast(innermost(column), dtype), column.offsets).fill(filler)
    array = cast(column, dtype)
    return np.where(np.isnan(array), filler, array) if array.dtype.kind == "f" else array


@dataclasses.dataclass(frozen=True)
class _Stack(_OfSeveralColumns):
    columns: tuple[str, ...]
    into: str

    def _width(self, fields: Schema) -> int:
        require_columns(self.columns, fields)
        if self.into in fields and self.into not in self.columns:
            raise SchemaError(f"there is a column {self.into!r} already; pass another into=")
        for name in self.columns:
            field = fields[name]
            if is_text(field) or None in field.shape or field.dtype.kind == "c":
                fix = "encode_classes()" if is_text(field) else "fill_missing() or pad()"
                raise SchemaError(
                    f"stack needs as many real numbers in every row, but column {name!r} is "
                    f"{field!r:.200}. Use {fix} first."
                )
        return sum(fixed_size(fields[name].shape) for name in self.columns)

    def _replaced(self, columns: dict[str, Any], stacked: Any) -> dict[str, Any]:
        gone = set(self.columns)
        return {self.into: stacked} | {n: c for n, c in columns.items() if n not in gone}

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        return self._replaced(schema(), Field(np.float32, self._width(schema())))

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        parts = [batch.get(name) for name in self.columns]
        is_plain = all(isinstance(p, np.ndarray) and p.dtype.kind in "biuf" for p in parts)
        if not is_plain or (self.into in batch and self.into not in self.columns):
            self._width(schema_of(batch))
        flat = [
            batch[n].reshape(len(draw.rows), math.prod(batch[n].shape[1:])) for n in self.columns
        ]
        try:
            with np.errstate(over="raise"):
                return self._replaced(batch, np.concatenate(flat, axis=1, dtype=np.float32))
        except FloatingPointError:
            wide = np.concatenate(flat, axis=1, dtype=np.float64)
            row, feature = divmod(int(np.nan_to_num(abs(wide), posinf=0).argmax()), wide.shape[1])
            raise RowError(
                f"feature {feature} is {wide[row, feature]}, too large for float32. "
                "Use standardize() first.",
                row,
            ) from None

    def inputs(self, wanted: frozenset[str]) -> frozenset[str]:
        if gone := sorted(wanted.intersection(self.columns) - {self.into}):
            raise NoColumnError(f"the column {gone[0]!r} has been stacked into {self.into!r}.")
        return (wanted - {self.into}).union(self.columns)

    def touches(self, names: frozenset[str]) -> bool:
        return self.into in names or not names.isdisjoint(self.columns)
