"""Converting every split of some data to another format, so that all of it appears or none."""

import dataclasses
import errno
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from feedmill import transforms
from feedmill.codecs import images, jpeg
from feedmill.core.columns import Batch, on_values
from feedmill.core.dataset import Dataset, with_step
from feedmill.core.decoding import encoded_field
from feedmill.core.field import Schema, array_dtype, listed
from feedmill.core.roles import image_column, label_column
from feedmill.core.steps import Draw, Transform
from feedmill.errors import FormatError, SchemaError, warn
from feedmill.formats.discovery import discover
from feedmill.formats.protocol import Format
from feedmill.formats.split_names import split_in
from feedmill.kernels.codes import Array
from feedmill.storage.files import File
from feedmill.storage.output import one_publication
from feedmill.storage.remote.urls import redacted
from feedmill.storage.volumes import volume_of
from feedmill.tools.subsets import limit_rows

BySplit: TypeAlias = Mapping[str | None, Dataset]


@dataclass(frozen=True)
class Changes:
    """What to do to the data on its way."""

    limit: int | None = None
    holdout: float | None = None
    seed: int = 0
    grey: bool = False
    rgb: bool = False
    invert: bool = False
    size: tuple[int, ...] | None = None
    fit: str = "stretch"
    rename: Mapping[str, str] | None = None
    encode: str | None = None
    quality: int | None = None

    @property
    def changes_pixels(self) -> bool:
        return bool(self.grey or self.rgb or self.invert or self.size)


class WrittenSplit(NamedTuple):
    split: str | None
    rows: int
    paths: list[str]


def apply_changes(splits: BySplit, changes: Changes) -> BySplit:
    """The splits, cut to the limit, with their images changed and some rows held out."""
    result = {}
    for name, dataset in splits.items():
        start = dataset if changes.limit is None else limit_rows(dataset, changes.limit)
        start = start.rename_columns(changes.rename) if changes.rename else start
        result[name] = _with_images_changed(start, changes)
    return (
        result if changes.holdout is None else _with_holdout(result, changes.holdout, changes.seed)
    )


def _image_column(schema: Schema) -> str:
    if (column := image_column(schema)) is None:
        raise SchemaError(f"there are no images to change in the columns {listed(schema)}.")
    return column


def _with_images_encoded(dataset: Dataset, changes: Changes) -> tuple[Dataset, Schema]:
    """The dataset with its images as bytes, and the Field that tells `write` what they hold."""
    if changes.encode is None:
        return dataset, {}
    column = _image_column(dataset.schema)
    field = dataset.schema[column]
    is_copy = field.encoding == "jpeg" and not changes.changes_pixels and changes.quality is None
    if changes.encode == "jpeg" and is_copy:  # Encoding them again would only lose detail.
        return dataset, {}
    step = _EncodeImages(column, changes.encode, changes.quality or jpeg.QUALITY)
    return with_step(dataset, step), {column: dataclasses.replace(field, encoding=changes.encode)}


def _with_images_changed(dataset: Dataset, changes: Changes) -> Dataset:
    if not changes.changes_pixels:
        return dataset
    column = _image_column(dataset.schema)
    if changes.grey or changes.rgb:
        dataset = dataset.map((transforms.grey if changes.grey else transforms.rgb)(column=column))
    steps = [transforms.invert(column=column)] * changes.invert
    if changes.size:
        resize = transforms.resize(
            (changes.size[0], changes.size[-1]), fit=changes.fit, column=column
        )
        # Padding is black, like the background of a drawing that has already been inverted.
        steps = [*steps, resize] if changes.fit == "pad" else [resize, *steps]
    for step in steps:
        dataset = dataset.map(step)
    return dataset


def _with_holdout(splits: BySplit, fraction: float, seed: int) -> BySplit:
    """A part of the training rows becomes `test` or, if that exists, `validation`."""
    meanings = {split_in(name or "train"): name for name in splits}
    candidates = [name for meaning, name in meanings.items() if meaning in ("train", "training")]
    if not candidates and len(splits) > 1:
        raise ValueError(f"none of {listed(splits)} is a training split; choose one with --split")
    training = (candidates or list(splits))[0]
    others = {name: dataset for name, dataset in splits.items() if name != training}
    taken = {meaning for meaning, name in meanings.items() if name != training}
    new = "validation" if taken & {"test", "testing"} else "test"
    if new == "validation" and taken & {"val", "valid", "validation"}:
        raise ValueError(f"the data already has the splits {listed(splits)}; pass --split train")
    dataset = splits[training]
    label = label_column(dataset.schema)
    field = None if label is None else dataset.schema[label]
    has_classes = field and not field.shape and array_dtype(field).kind not in "fc"
    rest, held = dataset.split(fraction, seed=seed, stratify=label if has_classes else None)
    if not len(rest) or not len(held):
        raise ValueError(f"holding out {fraction} of {len(dataset)} rows would leave a split empty")
    return {"train": rest, **others, new: held}


def write_splits(
    splits: BySplit,
    changes: Changes,
    destination: str,
    format: Format,
    inputs: Sequence[File],
    write: Callable[..., list[str]],
    /,
    **options: Any,
) -> list[WrittenSplit]:
    """Write each split under its own name, and never over the `inputs` that it is read from.

    `options` are keyword arguments of `write`.
    """
    is_file = format.suffix_in(os.path.basename(destination))
    is_one_file = is_file and len(splits) == 1 and not volume_of(destination).is_folder(destination)
    written = []
    with one_publication() as replaced_files:
        for name, dataset in splits.items():
            split, counter = None if is_one_file else name, _RowCounter()
            encoded, schema = _with_images_encoded(with_step(dataset, counter), changes)
            own = {"format": format.name, "split": split, "schema": schema}
            paths = write(encoded, destination, **own | options)
            written.append(WrittenSplit(name, max(counter.ends) or len(dataset), paths))
        _refuse_to_replace(inputs, replaced_files())
    return written


def warn_of_stale_splits(destination: str, format: Format, outputs: Sequence[WrittenSplit]) -> None:
    """An earlier run may have held out the very rows that this one wrote for training."""
    if not volume_of(destination).is_folder(destination):
        return
    try:
        present = discover(destination, format.name).splits
    except FormatError:  # The output is whole; `verify` is the place for other files' faults.
        return
    written = {output.split or "train" for output in outputs}
    if stale := [name for name in present if name and name not in written]:
        warn(
            f"{redacted(destination)} also holds {listed(stale)}, which this run did not write. "
            "Remove what is left from other data or another --holdout."
        )


def _refuse_to_replace(inputs: Sequence[File], replaced_files: list[str]) -> None:
    replaced = set(map(os.path.realpath, replaced_files))
    for file in inputs if replaced else ():
        if os.path.realpath(file.address) in replaced:
            problem = "Is the data being converted, which is never replaced; choose another place"
            raise FileExistsError(errno.EEXIST, problem, file.path)


@dataclass(frozen=True)
class _EncodeImages(Transform):
    column: str
    encoding: str
    quality: int

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        def encode(pixels: Array) -> Array:
            return images.encode(pixels, self.encoding, self.quality)

        return batch | {self.column: on_values(batch[self.column], encode)}

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        as_images = dataclasses.replace(schema()[self.column], encoding=self.encoding)
        return schema() | {self.column: encoded_field(as_images)}

    def touches(self, names: frozenset[str]) -> bool:
        return self.column in names


class _RowCounter(Transform):
    """Notes how many rows pass, since counting a stream afterwards would read it again."""

    def __init__(self) -> None:
        self.ends = [0]

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        self.ends.append(int(draw.rows.max(initial=-1)) + 1)
        return batch

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        return schema()

    def touches(self, names: frozenset[str]) -> bool:
        return False
