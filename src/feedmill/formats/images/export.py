"""Writing a folder of images."""

import contextlib
import dataclasses
import errno
import os
from typing import Any

import numpy as np

from feedmill.casting import objects
from feedmill.codecs import images
from feedmill.codecs.transcoding import portable
from feedmill.core.columns import Batch
from feedmill.core.field import IMAGE_ENCODINGS, Field, Schema, listed, split_image_shape
from feedmill.core.ragged import Ragged
from feedmill.errors import FormatError, RowError, SchemaError
from feedmill.formats.images.manifest import UNFINISHED, Manifest, names_digest, read_manifest
from feedmill.formats.images.names import NUMBERED, SIDECAR_NAME, ClassFolders, is_image_name
from feedmill.formats.protocol import WriteRequest
from feedmill.formats.write_input import WriteInput
from feedmill.storage.folders import folder_publication
from feedmill.storage.places import locate
from feedmill.storage.volumes import volume_of

_SUFFIXES = {"png": ".png", "jpeg": ".jpg"}


def is_output(path: str) -> bool:
    """Whether a folder is one that `write` made, finished or not: a split, or undivided data."""
    return volume_of(path).is_file(os.path.join(path, SIDECAR_NAME))


def write(data: WriteInput, request: WriteRequest, *, layout: str | None = None) -> list[str]:
    """`layout` is "numbered" (`1-5.png`, the default) or "classes" (`shirt/1-5.png`)."""
    if layout not in (None, "numbered", "classes"):
        raise ValueError(f"layout is {layout!r}; use 'numbered' or 'classes'")
    image, label = _columns(data.schema)
    if layout == "classes" and label is None:
        raise SchemaError('layout="classes" needs a label column, and this data has only images.')
    if request.split and is_output(request.path):
        problem = "Holds images that are not divided into splits; choose another folder"
        raise FileExistsError(errno.EEXIST, problem, request.path)
    path = os.path.join(request.path, request.split) if request.split else request.path
    field = data.schema[image]
    if field.dtype is not bytes and field.encoding not in IMAGE_ENCODINGS:
        field = dataclasses.replace(field, encoding="png")
    schema = {image: field} if label is None else {image: field, label: data.schema[label]}
    classes = ClassFolders(schema[label].classes or ()) if layout == "classes" and label else None
    is_encoded = image in data.encoded or field.dtype is bytes

    def save(batch: Batch, first: int) -> tuple[int, int, int]:
        blobs = _blobs(batch[image], None if is_encoded else field.encoding)
        labels = None if label is None else batch[label].tolist()
        names = _names(blobs, first + 1, labels, classes)
        folder.add(names, blobs)
        return len(blobs), sum(map(len, blobs)), names_digest(names)

    totals = [0, 0, 0]
    with folder_publication(
        path, request.overwrite, SIDECAR_NAME, lambda: _earlier(path)
    ) as folder:
        with contextlib.closing(data.batches(save)) as results:
            for sums in results:
                totals = [total + part for total, part in zip(totals, sums, strict=True)]
        folder.publish(UNFINISHED, Manifest(schema, *totals).as_json())
    return [path]


def _is_image(field: Field) -> bool:
    if field.dtype is bytes:
        return not field.shape
    if len(field.shape) not in (2, 3) or split_image_shape(field)[0]:
        return False
    return field.encoding in IMAGE_ENCODINGS or field.dtype in (np.uint8, np.uint16)


def _columns(schema: Schema) -> tuple[str, str | None]:
    """The names of the image column and of the label column."""
    pictures = [name for name, field in schema.items() if _is_image(field)]
    pictures.sort(key=lambda name: (schema[name].dtype is bytes, name != "image"))
    if not pictures:
        raise SchemaError(
            "a folder of images needs a column of uint8 or uint16 with shape (height, width) or "
            f"(height, width, 1 to 4 channels), but the columns are {schema!r:.400}. Reshape or "
            "convert the pixels, or choose another format."
        )
    numbers = [n for n, f in schema.items() if not f.shape and np.dtype(f.dtype).kind in "iu"]
    label = "label" if "label" in numbers else next(iter(numbers), None)
    if others := [name for name in schema if name not in (pictures[0], label)]:
        raise SchemaError(
            f"a folder of images holds an image and an integer label, and has no room for "
            f"{listed(others)}. Choose the columns with select_columns (--columns), or another "
            "format."
        )
    return pictures[0], label


def _blobs(column: Any, encoding: str | None) -> list[bytes]:
    if isinstance(column, Ragged):  # Only the height varies.
        column = objects([column[row] for row in range(len(column))])
    if encoding:
        return list(images.encode(column, encoding))
    return [portable(blob, rotates=False) if images.is_image(blob) else blob for blob in column]


def _names(
    blobs: list[bytes], first: int, labels: list[int] | None, classes: ClassFolders | None
) -> list[str]:
    names = []
    for row, blob in enumerate(blobs):
        encoding = images.encoding_of(blob)
        if encoding is None:
            raise RowError("the image's bytes are neither PNG nor JPEG.", row)
        folder = f"{classes.of(labels[row])}/" if classes and labels else ""
        label = f"-{labels[row]}" if labels else ""
        names.append(f"{folder}{first + row}{label}{_SUFFIXES[encoding]}")
    return names


def _earlier(path: str) -> list[str]:
    """An earlier export's images. Any other would be read as a part of the new one."""
    volume = volume_of(path)
    if not volume.is_folder(path):
        return []
    place = locate(path)
    files = [file for file in place.files if is_image_name(file.path)]
    is_ours, last = is_output(path), None
    with contextlib.suppress(FormatError):  # Unfinished or damaged, so the names must tell.
        last = (
            read_manifest(volume.file(os.path.join(path, SIDECAR_NAME))).records if is_ours else 0
        )
    seen: set[int] = set()
    for file in files:
        match, depth = NUMBERED.fullmatch(file.name), len(place.parts(file))
        row = int(match["row"]) if match and file.name.endswith(tuple(_SUFFIXES.values())) else 0
        if not row or depth > 2 or (last is not None and (row > last or row in seen)):
            raise FileExistsError(
                errno.EEXIST,
                "Is no part of an earlier output, so it is never replaced, and it would be read "
                "with the new images; move it, or choose another folder",
                file.path,
            )
        seen.add(row)
    return [file.path for file in files]
