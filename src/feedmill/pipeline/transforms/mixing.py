"""mixup and cutmix, which blend each row of a batch with the row before it."""

import dataclasses
import math
import random
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from feedmill.core.columns import Batch, as_column
from feedmill.core.field import Field, Schema, is_text, require_columns
from feedmill.core.fitting import schema_of
from feedmill.core.source import Source
from feedmill.core.steps import Draw, Transform
from feedmill.core.targets import targets_of
from feedmill.core.values import checked_count
from feedmill.errors import SchemaError
from feedmill.kernels.codes import Array
from feedmill.pipeline.transforms.image_transform import as_planes
from feedmill.pipeline.transforms.shapes import one_hot

_REMEDY = " Name the columns to mix with column= and label=."


def mixup(alpha: float, classes: int, *, column: str = "image", label: str = "label") -> "Mixing":
    """Blend each image with another of its batch, and their labels alike, as float32 vectors.

    An image's own share is drawn once for each batch, from the beta distribution of `alpha`.
    """
    return _Mixup(alpha, checked_count("classes", classes, 1), column, label)


def cutmix(alpha: float, classes: int, *, column: str = "image", label: str = "label") -> "Mixing":
    """Paste a rectangle from another image of the batch into each, and mix their labels by area.

    The rectangle is drawn once for each batch. Labels become float32 vectors.
    """
    return _Cutmix(alpha, checked_count("classes", classes, 1), column, label)


@dataclasses.dataclass(frozen=True)
class Mixing(Transform):
    alpha: float
    classes: int
    column: str
    label: str
    streams = 1

    def __post_init__(self) -> None:
        if not 0 < self.alpha < math.inf:
            raise ValueError(f"alpha must be above 0, not {self.alpha!r}")

    @abstractmethod
    def mix(self, images: Array, share: float, draws: random.Random) -> tuple[Array, float]:
        """New images with about this share of themselves, and the share that they really have."""

    def following(self, source: Source, steps: Sequence[Transform]) -> Transform:
        if (targets := targets_of(steps)) and targets.columns:
            raise SchemaError(
                f"{self.name} cannot mix the targets {list(targets.columns)} with their images. "
                "Leave them out with select_columns() first."
            )
        return self

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        fields = schema()
        require_columns([self.column, self.label], fields, _REMEDY)
        images, labels = fields[self.column], fields[self.label]
        if is_text(images) or None in images.shape or images.dtype.kind not in "uif":
            raise SchemaError(
                f"{self.name} needs images of one size, which resize() gives, but column "
                f"{self.column!r} is {images!r:.200}."
            )
        is_number = not is_text(labels) and not labels.shape and labels.dtype.kind in "biu"
        if not is_number and (is_text(labels) or labels.shape != (self.classes,)):
            raise SchemaError(
                f"{self.name} needs class numbers or vectors of {self.classes}, but column "
                f"{self.label!r} is {labels!r:.200}."
            )
        vectors = Field(np.float32, self.classes)
        return fields | {self.column: Field(images.dtype, images.shape), self.label: vectors}

    def inputs(self, wanted: frozenset[str]) -> frozenset[str]:
        return wanted | {self.column, self.label}

    def touches(self, names: frozenset[str]) -> bool:
        return self.column in names or self.label in names

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        return self._mixed(batch, draw.seeds(), draw.valid)

    def __call__(self, batch: Mapping[str, Any], seeds: Any = None) -> Batch:
        if seeds is None:
            raise TypeError(f"{self.name} is random: give it to Dataset.map, or pass seeds too")
        require_columns([self.column, self.label], batch, _REMEDY)
        own = {name: as_column(batch[name]) for name in (self.column, self.label)}
        return self._mixed({**batch, **own}, np.asarray(seeds, np.uint64), batch.get("_valid"))

    def _mixed(self, batch: Batch, seeds: Array, valid: Array | None) -> Batch:
        require_columns([self.column, self.label], batch, _REMEDY)
        self.output_schema(lambda: schema_of({n: batch[n] for n in (self.column, self.label)}))
        images, labels = batch[self.column], batch[self.label]
        if labels.ndim == 1:
            labels = one_hot(self.classes, column=self.label).change(labels, None)
        labels = labels.astype(np.float32)
        rows = slice(None) if valid is None else np.flatnonzero(valid)
        if len(seeds[rows]) > 1:
            draws = random.Random(int(seeds[rows][0]))
            mixed, share = self.mix(images[rows], draws.betavariate(self.alpha, self.alpha), draws)
            labels[rows] = _blended(labels[rows], share)
            if valid is None:
                images = mixed
            else:
                images = images.copy()
                images[rows] = mixed
        return batch | {self.column: images, self.label: labels}


def _blended(values: Array, share: float) -> Array:
    exact = np.promote_types(values.dtype, np.float32)
    result: Array = np.empty(values.shape, exact)
    np.subtract(values[1:], values[:-1], out=result[1:], dtype=exact)
    np.subtract(values[:1], values[-1:], out=result[:1], dtype=exact)
    result *= share - 1
    result += values
    is_whole = values.dtype.kind != "f"
    return (np.rint(result, out=result) if is_whole else result).astype(values.dtype, copy=False)


class _Mixup(Mixing):
    def mix(self, images: Array, share: float, draws: random.Random) -> tuple[Array, float]:
        return _blended(images, share), share


class _Cutmix(Mixing):
    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        fields = super().output_schema(schema)
        if len(fields[self.column].shape) < 2:
            raise SchemaError(f"cutmix needs images, not {fields[self.column]!r:.200}.")
        return fields

    def mix(self, images: Array, share: float, draws: random.Random) -> tuple[Array, float]:
        result = images.copy()
        planes, sides = as_planes(result), []
        for side in planes.shape[2:4]:
            centre, reach = int(draws.random() * side), int(math.sqrt(1 - share) / 2 * side)
            sides.append(slice(max(0, centre - reach), centre + reach))
        part = planes[:, :, sides[0], sides[1]]
        part[...] = np.roll(part, 1, axis=0)
        return result, 1 - part.size / planes.size
