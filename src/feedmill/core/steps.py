"""The steps between a Source and a Dataset's batches: built-in transforms and users' maps."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedmill import kernels
from feedmill.core.columns import Batch
from feedmill.core.field import NoColumnError, Schema, listed, require_columns
from feedmill.core.fitting import fit_batch
from feedmill.core.source import Source
from feedmill.kernels.codes import Array, Ints
from feedmill.kernels.hashing import GOLDEN, MASK, hash_words

_ROW_SEEDS = 2  # Sets this use of the hash apart from the order's.


class Draw(NamedTuple):
    """All that randomness may depend on. `stream` counts the random maps that came before."""

    seed: int
    epoch: int
    rows: Ints
    stream: int = 0
    valid: Array | None = None  # In a padded batch, false for the rows that only pad it.

    def skipping(self, streams: int) -> "Draw":
        """The Draw of a step that so many more random maps come before."""
        return Draw(self.seed, self.epoch, self.rows, self.stream + streams, self.valid)

    def seeds(self) -> Array:
        """A uint64 for each row. Resumed runs depend on it, so it must never change."""
        key = hash_words(_ROW_SEEDS, self.seed, self.epoch, self.stream)
        words = self.rows.astype(np.uint64)
        words *= np.uint64(GOLDEN)
        words += np.uint64((key + GOLDEN) & MASK)
        kernels.run.mix_words(words)
        return words


class Targets(NamedTuple):
    """The columns that follow an image through its crops, flips and warps."""

    image: str
    masks: tuple[str, ...]
    boxes: str | None
    per_box: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """All but the image."""
        return *self.masks, *([self.boxes] if self.boxes else []), *self.per_box

    def needed_for(self, wanted: frozenset[str]) -> "Targets":
        """Those among the wanted columns, and the boxes if it takes them to give these."""
        masks, per_box = (tuple(n for n in names if n in wanted) for names in self[1::2])
        boxes = self.boxes if per_box or self.boxes in wanted else None
        return Targets(self.image, masks, boxes, per_box)

    def renamed(self, rename: Callable[[str], str | None]) -> "Targets | None":
        """Under new names, less the columns that get None."""
        image, boxes = rename(self.image), rename(self.boxes) if self.boxes else None
        masks, per_box = (tuple(filter(None, map(rename, names))) for names in self[1::2])
        return Targets(image, masks, boxes, per_box if boxes else ()) if image else None


class Transform(ABC):
    """Turns a batch into a batch of as many rows. It is immutable and picklable."""

    streams = 0  # How many streams of seeds it uses.
    is_row_wise = False  # Whether a row's result is the same whatever else is in its batch.

    @property
    def name(self) -> str:
        """What `Loader.stats` and error notes call it."""
        return type(self).__name__.strip("_").lower()

    @abstractmethod
    def apply(self, batch: Batch, draw: Draw) -> Batch:
        """The result. The batch and its arrays are the transform's to change."""

    @abstractmethod
    def output_schema(self, schema: Callable[[], Schema]) -> Schema | None:
        """The result's schema, or None if only running tells. Raises if the input will not do."""

    def inputs(self, wanted: frozenset[str]) -> frozenset[str] | None:
        """The columns that it needs to give the wanted ones; None means all."""
        return None

    def touches(self, names: frozenset[str]) -> bool:
        """Whether it makes or changes any of these columns. If not, it need not run for them."""
        return True

    def bound_to(self, schema: Schema) -> "Transform":
        """A form of the step that may rely on its input having this schema."""
        return self

    def following(self, source: Source, steps: Sequence["Transform"]) -> "Transform":
        """A form of the step that may look at the rows that these give."""
        return self

    def narrowed(self, wanted: frozenset[str]) -> "Transform":
        """A form of the step that may leave out the work for other columns."""
        return self

    def fused_after(self, before: "Transform") -> "Transform | None":
        """One quicker step that gives just what the two give in turn, if there is one."""
        return None

    def targets_after(self, before: Targets | None) -> Targets | None:
        """The targets of the step's result."""
        return before

    def passes_on(self, column: str) -> str | None:
        """The name that a column has after this step, if the step does not look at its values."""
        needed = self.inputs(frozenset())
        is_used = needed is None or column in needed or self.touches(frozenset([column]))
        return None if is_used else column


@dataclasses.dataclass(frozen=True)
class KeepColumns(Transform):
    names: tuple[str, ...]
    is_row_wise = True

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        require_columns(self.names, batch)
        return {name: batch[name] for name in self.names}

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        fields = schema()
        require_columns(self.names, fields)
        return {name: fields[name] for name in self.names}

    def targets_after(self, before: Targets | None) -> Targets | None:
        return before and before.renamed(lambda name: name if name in self.names else None)

    def inputs(self, wanted: frozenset[str]) -> frozenset[str]:
        return wanted

    def touches(self, names: frozenset[str]) -> bool:
        return False


@dataclasses.dataclass(frozen=True)
class RenameColumns(Transform):
    new_names: dict[str, str]
    wanted: frozenset[str] | None = None
    is_row_wise = True

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        if self.wanted is None:
            return self._renamed(batch)
        old_names = {new: old for old, new in self.new_names.items()}
        require_columns(self.inputs(self.wanted), batch)
        return {name: batch[old_names.get(name, name)] for name in self.wanted}

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        return self._renamed(schema())

    def _renamed(self, columns: dict[str, Any]) -> dict[str, Any]:
        require_columns(self.new_names, columns)
        names = [self.new_names.get(name, name) for name in columns]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(
                f"after renaming, two of {listed(columns)} would have one name, {twice!r}; "
                "rename the other too, or leave it out with select_columns()"
            )
        return dict(zip(names, columns.values(), strict=True))

    def inputs(self, wanted: frozenset[str]) -> frozenset[str]:
        old_names = {new: old for old, new in self.new_names.items()}
        if gone := sorted(wanted & self.new_names.keys() - old_names.keys()):
            raise NoColumnError(f"the column {gone[0]!r} is now {self.new_names[gone[0]]!r}.")
        return frozenset(old_names.get(name, name) for name in wanted)

    def touches(self, names: frozenset[str]) -> bool:
        return not names.isdisjoint([*self.new_names, *self.new_names.values()])

    def narrowed(self, wanted: frozenset[str]) -> "RenameColumns":
        return RenameColumns(self.new_names, wanted)

    def passes_on(self, column: str) -> str:
        return self.new_names.get(column, column)

    def targets_after(self, before: Targets | None) -> Targets | None:
        return before and before.renamed(self.passes_on)


class ColumnTransform(Transform):
    """A step that changes one column and keeps the others."""

    column: str

    def inputs(self, wanted: frozenset[str]) -> frozenset[str]:
        return wanted | {self.column}

    def touches(self, names: frozenset[str]) -> bool:
        return self.column in names


@dataclasses.dataclass(frozen=True)
class CastColumn(ColumnTransform):
    """Gives a column the Field that the user asked for, in a format that stores its own types."""

    column: str
    schema: Schema

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        return batch | fit_batch(batch, self.schema, len(draw.rows))

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        require_columns([self.column], schema())
        return schema() | self.schema
