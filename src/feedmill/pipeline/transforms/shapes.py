"""Flat rows and one-hot labels."""

import dataclasses
import math
from typing import Any

import numpy as np

from feedmill.core.columns import Column, holds_arrays, innermost, on_values, row_of_value
from feedmill.core.field import Field, fixed_size, is_text
from feedmill.core.fitting import field_of
from feedmill.core.ragged import Ragged
from feedmill.core.values import checked_count
from feedmill.errors import RowError
from feedmill.kernels.codes import Array
from feedmill.pipeline.transforms.base import BuiltIn


def flatten(*, column: str = "image") -> BuiltIn:
    """Each row's values along one axis: `(n, 28, 28)` becomes `(n, 784)`."""
    return _Flatten(column)


def one_hot(classes: int, *, column: str = "label") -> BuiltIn:
    """Labels as float32 vectors of length `classes`. A label outside them is an error.

    >>> one_hot(3)({"label": [2, 0]})["label"].tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    return _OneHot(column, checked_count("classes", classes, 1))


class _Flatten(BuiltIn):
    is_row_wise = True

    def output_field(self, field: Field) -> Field:
        if None in field.shape:
            raise self.refuse(
                field, "rows of one shape, which resize() or pad() with a length give"
            )
        return Field(field.dtype, (fixed_size(field.shape),), classes=field.classes)

    def change(self, column: Any, seeds: Array | None) -> Column:
        if isinstance(column, Ragged) or holds_arrays(column):
            self.output_field(field_of(column))
        flat: Array = column.reshape(len(column), math.prod(column.shape[1:]))
        return flat


@dataclasses.dataclass(frozen=True)
class _OneHot(BuiltIn):
    classes: int
    is_row_wise = True

    def output_field(self, field: Field) -> Field:
        if is_text(field) or field.dtype.kind not in "biu":
            raise self.refuse(field, "integer labels")
        return Field(np.float32, (*field.shape, self.classes), sequence=field.sequence)

    def change(self, column: Any, seeds: Array | None) -> Column:
        labels = innermost(column)
        if labels.dtype.kind not in "biu":
            raise self.refuse(field_of(column), "integer labels")
        if labels.size and not 0 <= int(labels.min()) <= int(labels.max()) < self.classes:
            place = int(((labels < 0) | (labels >= self.classes)).argmax())
            raise RowError(
                f"column {self.column!r} has the label {labels.flat[place]}, but "
                f"one_hot({self.classes}) is for labels from 0 to {self.classes - 1}.",
                row_of_value(column, place),
            )
        return on_values(column, self._vectors)

    def _vectors(self, labels: Array) -> Array:
        out = np.zeros((labels.size, self.classes), np.float32)
        out[np.arange(labels.size), labels.reshape(-1).astype(np.int64, copy=False)] = 1
        return out.reshape(*labels.shape, self.classes)
