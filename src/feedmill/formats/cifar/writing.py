"""Writing the binary edition."""

import contextlib
import os
from collections.abc import Iterable

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.field import Field, Schema, is_text, listed
from feedmill.core.fitting import fit_batch
from feedmill.errors import RowError, SchemaError, remedied_by
from feedmill.formats.cifar import conventions
from feedmill.formats.protocol import WriteRequest
from feedmill.formats.sidecar import OutputSet
from feedmill.formats.write_input import WriteInput
from feedmill.kernels.codes import Array
from feedmill.storage.output import Sink, Written
from feedmill.storage.volumes import volume_of

_IMAGE = Field("uint8", conventions.IMAGE_SHAPE)
_RESHAPE = "Use transforms.resize(32) (--resize 32) and rgb() (--rgb), or another format."


def write(data: WriteInput, request: WriteRequest) -> list[str]:
    """Write one split into the folder `request.path`."""
    labels = _label_columns(data.schema)
    split = "test" if request.split == "t10k" else request.split or "train"
    path = os.path.join(request.path, conventions.set_name(split))
    with OutputSet(path, request.overwrite, _earlier(request.path, split)) as output:
        for name, file_name in zip(labels, conventions.NAME_FILES[len(labels)], strict=True):
            _write_names(output, os.path.join(request.path, file_name), data.schema[name].classes)
        encoded = data.batches(lambda batch, _: _records(batch, data.schema, labels))
        with contextlib.closing(encoded):
            files = _write_records(output, encoded, request.path, split, len(labels))
        return output.publish("cifar", data.schema | {"image": _IMAGE}, files)


def _label_columns(schema: Schema) -> tuple[str, ...]:
    labels = conventions.LABELS[2 if "coarse_label" in schema else 1]
    if schema.keys() != {"image", *labels}:
        error = SchemaError(
            "CIFAR holds the columns 'image', 'label' and perhaps 'coarse_label', but the data has "
            f"{listed(schema)}. Choose with select_columns(), or use rename_columns()."
        )
        raise remedied_by(error, "columns", "rename")
    image = schema["image"]
    sides = zip(image.shape, conventions.IMAGE_SHAPE, strict=False)
    if (
        image.dtype != np.uint8
        or len(image.shape) != 3
        or any(a not in (None, b) for a, b in sides)
    ):
        raise SchemaError(
            f"CIFAR holds uint8 images of shape {_IMAGE.shape}, not {image!r}. {_RESHAPE}"
        )
    for name in labels:
        if schema[name].shape or is_text(schema[name]):
            raise SchemaError(
                f"CIFAR holds one number from 0 to 255 as {name!r}, not {schema[name]!r:.200}. "
                "Change it with map(), or use another format."
            )
    return labels


def _earlier(folder: str, split: str) -> list[str]:
    names = volume_of(folder).names_in(folder)
    own = (name for name in names if name.endswith(".bin") and conventions.split_of(name) == split)
    return [os.path.join(folder, name) for name in sorted(own)]


def _write_names(output: OutputSet, path: str, classes: tuple[str, ...] | None) -> None:
    """The splits share this file. It is for other tools: the sidecar has the exact names."""
    if not classes:
        return
    lines = (" ".join(name.splitlines()).strip() or str(n) for n, name in enumerate(classes))
    content = "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")
    volume = volume_of(path)
    if volume.is_file(path) and volume.file(path).read().strip() == content.strip():
        return
    with Sink(output.draft(path)) as sink:
        sink.write(content)
        sink.finish()


def _records(batch: Batch, schema: Schema, labels: tuple[str, ...]) -> Array:
    count = len(batch["image"])
    try:
        images = fit_batch(batch, {"image": _IMAGE}, count)["image"]
    except RowError as error:
        raise RowError(f"in CIFAR, {error} {_RESHAPE}", error.row) from None
    records = np.empty((count, len(labels) + conventions.IMAGE_BYTES), np.uint8)
    for place, name in enumerate(labels):
        end = min(256, len(schema[name].classes or ()) or 256)
        if (wrong := ~np.isin(batch[name], np.arange(end))).any():
            raise RowError(
                f"the {name} is {batch[name][wrong.argmax()]}, but CIFAR has one byte for it, "
                f"here from 0 to {end - 1}. Use another format, such as tfrecord.",
                int(wrong.argmax()),
            )
        records[:, place] = batch[name].real
    records[:, len(labels) :] = np.moveaxis(images, 3, 1).reshape(count, conventions.IMAGE_BYTES)
    return records


def _write_records(
    output: OutputSet, pieces: Iterable[Array], folder: str, split: str, label_bytes: int
) -> list[tuple[Written, int]]:
    is_numbered = split == "train" and label_bytes == 1
    name = split if label_bytes == 2 and split in ("train", "test") else f"{split}_batch"
    files: list[tuple[Written, int]] = []
    with contextlib.ExitStack() as stack:

        def next_sink() -> Sink:
            stem = f"data_batch_{len(files) + 1}" if is_numbered else name
            return stack.enter_context(Sink(output.draft(os.path.join(folder, f"{stem}.bin"))))

        sink, count = next_sink(), 0
        for records in pieces:
            while len(records):
                if is_numbered and count == conventions.ROWS_PER_BATCH:
                    files.append((sink.finish(), count))
                    sink, count = next_sink(), 0
                part = records[: conventions.ROWS_PER_BATCH - count] if is_numbered else records
                sink.write(part)
                records, count = records[len(part) :], count + len(part)
        return [*files, (sink.finish(), count)]
