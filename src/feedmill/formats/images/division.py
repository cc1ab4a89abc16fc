"""A split while it is being worked out, and what there is to tell about it."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from feedmill.core import columns as ops
from feedmill.core.columns import Batch, Column
from feedmill.core.field import Field, Schema
from feedmill.core.ragged import Ragged
from feedmill.errors import FormatError
from feedmill.kernels.codes import Array, Ints
from feedmill.storage.files import File
from feedmill.storage.listing import Listing


class Labels(NamedTuple):
    """With `names`, the values are places in that list, and the classes are yet to be numbered."""

    values: Column
    names: Sequence[str] | None = None
    field: Field = Field("int64")

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> "Labels":
        places = {name: place for place, name in enumerate(dict.fromkeys(texts))}
        return cls(np.array(list(map(places.__getitem__, texts)), np.int64), list(places))

    def used_names(self) -> set[str]:
        places = np.unique(ops.innermost(self.values)).tolist() if self.names else []
        return {(self.names or ())[place] for place in places}

    def pairs_with(self, other: "Labels | None") -> dict[object, object] | None:
        """Each of these classes' name or number in the other, if they divide the rows alike."""
        if other is None or isinstance(other.values, Ragged):
            return None
        if isinstance(self.values, Ragged):  # As where each box repeats its image's class.
            other = other._replace(values=np.repeat(other.values, self.values.lengths))
        if len(ours := self.shown()) != len(other.values):
            return None
        pairs = set(zip(ours, other.shown(), strict=True))
        is_one_to_one = len(pairs) == len(dict(pairs)) == len({second for _, second in pairs})
        if isinstance(self.values, Ragged):  # A video's folder may have boxes of one class too.
            is_one_to_one = all(own == theirs for own, theirs in pairs)
        return dict(pairs) if is_one_to_one else None

    def renamed(self, names: Mapping[object, str]) -> "Labels":
        """Each class by the name that is given for it, or else by its own."""
        places, texts, _ = Labels.of_texts([names.get(one, str(one)) for one in self.shown()])
        values = ops.on_values(self.values, lambda old: ops.innermost(places).reshape(old.shape))
        return Labels(values, texts, self.field)

    def shown(self) -> list[object]:
        """All values, as names where there are names."""
        values = ops.innermost(self.values).ravel().tolist()
        return list(map(self.names.__getitem__, values)) if self.names else list(values)


@dataclasses.dataclass
class Split:
    rows: Ints  # Of the images, in order.
    reason: str = ""  # Why it has its layout.
    sidecar: File | None = None
    folder_labels: Labels | None = None
    labels: Labels | None = None
    columns: Batch = dataclasses.field(default_factory=dict)
    schema: Schema = dataclasses.field(default_factory=dict)
    label_files: list[File] = dataclasses.field(default_factory=list)
    # What its folders leave unclear. A label file or a pattern settles that.
    doubt: str | None = None
    refusal: Exception | None = None
    faults: list[FormatError] = dataclasses.field(default_factory=list)  # For warnings and verify.
    notes: list[str] = dataclasses.field(default_factory=list)  # For warnings.

    def keep(self, places: Array) -> None:
        """Only the rows at these places, or where a mask is true."""
        places = np.flatnonzero(places) if places.dtype == bool else places
        self.rows, self.columns = self.rows[places], ops.take_batch(self.columns, places)
        self.folder_labels, self.labels = (
            labels and labels._replace(values=ops.take(labels.values, places))
            for labels in (self.folder_labels, self.labels)
        )


def folder_classes(splits: Iterable[Split]) -> set[str]:
    return {name for s in splits if s.folder_labels for name in s.folder_labels.used_names()}


def left_out(images: Listing, rows: Ints, total: int, what: str, path: str) -> FormatError:
    """`what` follows "3 of 10 images"."""
    example = images.select(rows[:1]).paths()[0]
    return FormatError(
        f"{len(rows):,} of {total:,} images {what} and are left out, such as {example}.", path
    )


def places_of(rows: Ints, among: Ints, count: int) -> Ints:
    """Where each of `rows` is in `among`, or -1. All of them are below `count`."""
    places = np.full(count, -1, np.int64)
    places[among] = np.arange(len(among))
    return places[rows]
