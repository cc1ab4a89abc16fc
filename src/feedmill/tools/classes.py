"""The classes that rows belong to, by name, however their labels are stored."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from feedmill.core.columns import Column
from feedmill.core.field import Field, array_dtype, is_text
from feedmill.core.ragged import Ragged
from feedmill.kernels.codes import Ints

MOST_CLASSES = 30_000  # A column with more values than this holds no classes.
_FEW_CLASSES, _LONGEST_NAME = 20, 200


class Memberships(NamedTuple):
    """Row `rows[i]` of a batch is in the class `names[codes[i]]`. No pair comes twice."""

    rows: Ints
    codes: Ints
    names: list[str]


def memberships(column: Column, field: Field) -> Memberships | None:
    """For single labels, lists of labels and one-hot rows. None for anything else.

    A missing label is in no class, and nor is -1 where the classes have names.
    """
    if len(field.shape) > 1 or array_dtype(field).kind == "c":
        return None
    if isinstance(column, Ragged):
        rows, labels = np.repeat(np.arange(len(column)), column.lengths), np.asarray(column.values)
    elif column.ndim == 1 or column.shape[1] == 1:
        rows, labels = np.arange(len(column)), column.reshape(-1)
    elif column.dtype != object and np.isin(column, (0, 1)).all():
        rows, labels = np.nonzero(column)
    else:
        return None
    if labels.dtype.kind == "f":
        rows, labels = rows[np.isfinite(labels)], labels[np.isfinite(labels)]
        if (labels != np.rint(labels)).any() or (np.abs(labels) > 2**53).any():
            return None
        labels = labels.astype(np.int64)
    if field.classes and labels.dtype.kind == "i":
        rows, labels = rows[labels >= 0], labels[labels >= 0]
    values, codes = np.unique(labels, return_inverse=True)
    if isinstance(column, Ragged) and len(values):
        rows, codes = np.divmod(np.unique(rows * len(values) + codes), len(values))
    return Memberships(rows, codes, class_names(values.tolist(), field))


def are_classes(names: Collection[str], field: Field, rows: int) -> bool:
    """Whether a label column's values are classes, and not answers or the tokens of answers."""
    if field.classes:
        return True
    is_few = len(names) <= max(_FEW_CLASSES, rows // 2) or not (is_text(field) or field.shape)
    is_ignored_token = bool(field.shape) and "-100" in names
    return is_few and not is_ignored_token and all(len(n) <= _LONGEST_NAME for n in names)


def class_names(labels: Iterable[object], field: Field) -> list[str]:
    """A name for each label, as valid Unicode."""
    classes = _distinct(field.classes or ())

    def name_of(label: object) -> str:
        if isinstance(label, int) and 0 <= label < len(classes):
            label = classes[label]
        text = label if isinstance(label, bytes) else str(label).encode(errors="backslashreplace")
        return text.decode(errors="backslashreplace")

    return list(map(name_of, labels))


@functools.lru_cache(maxsize=8)
def _distinct(classes: tuple[str, ...]) -> list[str]:
    """ImageNet has two classes called crane."""
    counts = Counter(classes)
    return [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(classes)]
