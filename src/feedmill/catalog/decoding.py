"""From the unpacked files of a split to its columns."""

import math
from collections.abc import Sequence

import numpy as np

from feedmill.catalog.named_datasets import NamedDataset
from feedmill.formats.cifar.batches import BinaryBatch, BinaryContent, PickledBatch
from feedmill.formats.cifar.source import CifarSource
from feedmill.formats.idx.header import IdxHeader
from feedmill.kernels.codes import Array
from feedmill.storage.files import MemoryFile

_PICKLE_BYTES_PER_ROW = 4096  # A CIFAR image, its labels and its file name.


def _split_with(dataset: NamedDataset, file: str) -> tuple[int, list[str]]:
    return next(split for split in dataset.splits.values() if file in split.files)


def idx_header(dataset: NamedDataset, file: str) -> IdxHeader:
    """The header that one of the dataset's IDX files has."""
    rows, (images, _) = _split_with(dataset, file)
    if file == images:
        return IdxHeader(np.dtype("uint8"), (rows, *dataset.image_shape))
    if dataset.family.label_columns > 1:
        return IdxHeader(np.dtype("int32"), (rows, dataset.family.label_columns))
    return IdxHeader(np.dtype("uint8"), (rows,))


def largest_size(dataset: NamedDataset, file: str) -> int:
    """A bound on a file's unpacked size. For an IDX file it is exact."""
    if dataset.family.format == "idx":
        return idx_header(dataset, file).file_size
    rows, files = _split_with(dataset, file)
    return rows // len(files) * _PICKLE_BYTES_PER_ROW


def fits_header(dataset: NamedDataset, file: str, content: Array) -> bool:
    """Whether an IDX file has the dataset's type and shape and, for labels, its classes."""
    header = idx_header(dataset, file)
    if len(content) != header.file_size or bytes(content[: header.offset]) != header.to_bytes():
        return False
    if header.shape[1:] == dataset.image_shape:
        return True
    labels = _idx_labels(header, content)
    return bool(labels.min() >= 0 and labels.max() < len(dataset.classes["label"]))


def columns_of(dataset: NamedDataset, split: str, contents: Sequence[Array]) -> dict[str, Array]:
    """A split's columns, from the checked content of each of its files."""
    if dataset.family.format == "cifar":
        return _cifar_columns(dataset, split, contents)
    images, labels = (idx_header(dataset, file) for file in dataset.splits[split].files)
    pixels = contents[0][images.offset :].reshape(images.shape)
    if dataset.family.is_transposed:
        pixels = np.ascontiguousarray(pixels.swapaxes(1, 2))
    return {"image": pixels, "label": _idx_labels(labels, contents[1])}


def _idx_labels(header: IdxHeader, content: Array) -> Array:
    values = content[header.offset :].view(header.dtype.newbyteorder(">"))
    return values.reshape(header.shape[0], -1)[:, 0].astype(np.int64)


def _cifar_columns(
    dataset: NamedDataset, split: str, contents: Sequence[Array]
) -> dict[str, Array]:
    rows, files = dataset.splits[split]
    label_bytes = len(dataset.classes)
    binary_size = rows // len(files) * (label_bytes + math.prod(dataset.image_shape))
    batches = [
        BinaryBatch(BinaryContent(MemoryFile(f"{file}.bin", content)), label_bytes)
        if len(content) == binary_size
        else PickledBatch(MemoryFile(file, content))
        for file, content in zip(files, contents, strict=True)
    ]
    columns = CifarSource(batches, dataset.schema).take(np.arange(rows), list(dataset.schema))
    return {name: np.asarray(column) for name, column in columns.items()}
