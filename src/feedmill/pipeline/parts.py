"""The parts of a mixture and their shares, from a Loader's `balance`, `weights` and datasets."""

import contextlib
import math
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.concat import concat
from feedmill.core.dataset import Dataset, plan_of
from feedmill.core.field import Field, is_text, listed
from feedmill.core.plan import auto_batch_size
from feedmill.core.selection import SelectedSource
from feedmill.core.source import Chunk, Cuts, Source, digest, runs_of
from feedmill.errors import SchemaError
from feedmill.kernels.codes import Array, Ints, offsets_of

Weights: TypeAlias = Sequence[float] | Mapping[Any, float]


class PartsError(SchemaError, ValueError):
    """Datasets or a column that cannot be the parts of a mixture."""


class Parts(NamedTuple):
    """Groups of a dataset's rows. Part i has the `members` from `bounds[i]` to `bounds[i + 1]`."""

    dataset: Dataset
    bounds: Ints
    shares: Array
    members: Ints | None = None  # None stands for all rows in their order.
    given: Sequence[Dataset] = ()  # The datasets, where those are the parts.

    def rows(self, parts: Ints | int, places: Ints) -> Ints:
        """The dataset's rows at these places within these parts."""
        places = self.bounds[parts] + places
        return places if self.members is None else self.members[places]

    def source(self, part: int) -> Source:
        """One part's rows alone."""
        whole = plan_of(self.dataset).source
        start, stop = self.bounds[part : part + 2].tolist()
        if self.members is None:
            return _Stretch(whole, start, plan_of(self.given[part]).source)
        return SelectedSource(whole, self.members[start:stop])

    def fingerprint(self) -> bytes:
        arrays = [self.bounds] if self.members is None else [self.bounds, self.members]
        return digest(*(array.astype("<i8").tobytes() for array in arrays))


def datasets_as_parts(datasets: Sequence[Dataset], weights: Weights | None) -> Parts:
    shares = _shares(weights, list(range(len(datasets))), "datasets")
    lengths = [len(dataset) for dataset in datasets]
    for number, dataset in enumerate(datasets):
        if not lengths[number]:
            raise PartsError(f"dataset {number} has no rows to repeat; leave it out")
        if number:
            _check_same_columns(datasets[0], dataset, number)
    whole = concat(datasets) if len(datasets) > 1 else datasets[0]
    return Parts(whole, offsets_of(np.array(lengths, np.int64)), shares, given=datasets)


def _check_same_columns(first: Dataset, other: Dataset, number: int) -> None:
    fields, others = first.schema, other.schema
    if fields.keys() != others.keys():
        raise PartsError(
            f"the datasets of a mixture need the same columns, but dataset 0 has {listed(fields)} "
            f"and dataset {number} has {listed(others)}; use select_columns() or rename_columns()"
        )
    for name, field in fields.items():
        if not _are_alike(field, others[name]):
            raise PartsError(
                f"column {name!r} is {field!r:.200} in dataset 0 and {others[name]!r:.200} in "
                f"dataset {number}; make them agree with map()"
            )


def _are_alike(a: Field, b: Field) -> bool:
    """Numbers of one kind may differ in width, and a length that varies covers a fixed one."""
    kinds = {f.dtype if is_text(f) else f.dtype.kind.replace("u", "i") for f in (a, b)}
    sides = zip(a.shape, b.shape, strict=False)
    fit = all(None in pair or pair[0] == pair[1] for pair in sides)
    return len(kinds) == 1 and len(a.shape) == len(b.shape) and fit


def classes_as_parts(dataset: Dataset, column: str, weights: Weights | None) -> Parts:
    """A part for each value of a column, in sorted order. It reads the whole column."""
    if not isinstance(column, str):
        raise TypeError(f"balance is the name of a column, not {column!r:.60}")
    chosen = dataset.select_columns(column)
    field, plan = chosen.schema[column], plan_of(chosen)
    if any(side != 1 for side in field.shape):
        raise PartsError(
            f"balance needs one value for each row, but column {column!r} is {field!r:.200}. If "
            "some are missing, map it with fill_missing(); else make a column of classes with map()"
        )
    labels = [batch[column].reshape(-1) for batch in plan.batches(auto_batch_size(plan.source))]
    if not labels:
        raise PartsError("the dataset has no rows to balance")
    values, parts, counts = np.unique(np.concatenate(labels), False, True, True)
    if values.dtype.kind == "f" and np.isnan(values).any():
        raise PartsError(f"column {column!r} has missing values, which belong to no class")
    names = values.tolist()
    if values.dtype.kind == "f" and isinstance(weights, Mapping):
        # A float32 0.1 is not Python's 0.1.
        keys = {float(values.dtype.type(key)): key for key in weights if isinstance(key, float)}
        names = [keys.get(value, value) for value in names]
    if isinstance(weights, Mapping) and field.classes and set(weights) <= set(field.classes):
        names = [dict(enumerate(field.classes)).get(value, value) for value in names]
    shares = _shares(weights, names, f"values of column {column!r}")
    return Parts(dataset, offsets_of(counts), shares, np.argsort(parts, kind="stable"))


def _shares(weights: Weights | None, names: list[Any], what: str) -> Array:
    if weights is None:
        weights = [1] * len(names)
    if isinstance(weights, Mapping):
        known = set(names)
        if unknown := [name for name in weights if name not in known]:
            raise ValueError(
                f"weights names {unknown[0]!r}, which is not among the {what}: {names!r:.200}"
            )
        if missing := [name for name in names if name not in weights]:
            raise ValueError(
                f"weights must name all the {what}, but it lacks {missing!r:.200}; a weight of 0 "
                "leaves a part out"
            )
        weights = [weights[name] for name in names]
    if np.ndim(weights) != 1:
        raise TypeError(f"weights is a list or a dict of numbers, not {weights!r:.60}")
    given = np.asarray(weights).tolist()
    if len(given) != len(names):
        raise ValueError(f"weights has {len(given)} numbers, but there are {len(names)} {what}")
    for name, weight in zip(names, given, strict=True):
        if not (isinstance(weight, int | float) and 0 <= weight < math.inf):
            raise ValueError(
                f"weights must be finite numbers from 0 up, but that of {name!r} is {weight!r:.60}"
            )
    if not (total := math.fsum(given)):
        raise ValueError("weights are all 0; give some part a share")
    # Rounded, so that [7, 3] and [0.7, 0.3] are the same mixture.
    return np.array([float(f"{weight / total:.13e}") for weight in given])


class _Stretch(Source):
    """The rows of a concat that come from one of its datasets, in that dataset's blocks."""

    def __init__(self, whole: Source, first: int, own: Source) -> None:
        self._whole, self._first, self._own = whole, first, own
        self.schema = whole.schema
        self.prefers_scan = own.prefers_scan

    def __len__(self) -> int:
        return len(self._own)

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        return self._whole.take(indices + self._first, columns)

    def scan(self, start: int, columns: Sequence[str]) -> Generator[Chunk]:
        cuts = Cuts([self._first + start], self._first + len(self))
        with contextlib.closing(self._whole.scan(cuts.starts[0], columns)) as chunks:
            for run in runs_of(chunks, cuts):
                yield from run

    def blocks(self) -> Ints:
        return self._own.blocks()

    def fingerprint(self) -> bytes:
        return self._own.fingerprint()
