"""Verified splits in the cache, as arrays that are mapped rather than read.

CACHE/v1/datasets/FAMILY/DATASET.SPLIT.COLUMN.npy
CACHE/v1/datasets/FAMILY/DATASET.SPLIT.json     written last: a CRC-32C for each 4 MB of each array
CACHE/v1/datasets/FAMILY/FILE                   a verified download
CACHE/v1/datasets/FAMILY/FILE.partial           a download under way
CACHE/v1/datasets/FAMILY/build.lock
"""

import contextlib
import io
import json
import math
import mmap
import os
from typing import Any

import numpy as np

from feedmill import kernels
from feedmill.catalog.named_datasets import Family, NamedDataset
from feedmill.kernels.codes import Array, Bytes
from feedmill.pipeline.workers import ordered_map
from feedmill.storage import cache
from feedmill.storage.output import Publication, Sink

AREA = "datasets"
LOCK = "build"
PARTIAL = ".partial"
_VERSION = 1
_PIECE_BYTES = 4 << 20


def folder_of(family: Family) -> str:
    """The family's folder in the cache, which may be absent or read-only."""
    return os.path.join(cache.root(), cache.TOP_FOLDER, AREA, family.name)


def writable_folder_of(family: Family) -> str:
    return cache.writable_folder(AREA, family.name)


def manifest_name(dataset: NamedDataset, split: str) -> str:
    return f"{dataset.name}.{split}.json"


def array_name(dataset: NamedDataset, split: str, column: str) -> str:
    return f"{dataset.name}.{split}.{column}.npy"


def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    facts = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, facts)
    return header.getvalue()


def _checksums(header: Bytes, values: Array) -> list[int]:
    """In pieces, so that threads can share the work."""
    pieces = [values[at : at + _PIECE_BYTES] for at in range(0, len(values), _PIECE_BYTES)]
    workers = None if len(pieces) > 1 else 0
    return list(ordered_map(kernels.run.crc32c, [header, *pieces], workers))


def _manifest(checksums: dict[str, list[int]]) -> bytes:
    return json.dumps({"version": _VERSION, "crc32c": checksums}).encode()


def read_split(folder: str, dataset: NamedDataset, split: str) -> dict[str, Array] | None:
    """A split's read-only columns, unless they are absent or damaged anywhere."""
    columns, checksums = {}, {}
    try:
        with open(os.path.join(folder, manifest_name(dataset, split)), "rb") as file:
            manifest = file.read(_PIECE_BYTES)
        for name, field in dataset.schema.items():
            with open(os.path.join(folder, array_name(dataset, split, name)), "rb") as file:
                stored = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), "u1")
            shape = dataset.column_shape(split, name)
            header, values = np.split(stored, [-math.prod(shape) * np.dtype(field.dtype).itemsize])
            checksums[name] = _checksums(header, values)
            columns[name] = values.view(field.dtype).reshape(shape)
    except (OSError, ValueError):
        return None
    return columns if manifest == _manifest(checksums) else None


def write_split(folder: str, dataset: NamedDataset, split: str, columns: dict[str, Array]) -> None:
    """Store a split if there is room. Nothing is synced, since `read_split` checks every byte."""
    manifest = os.path.join(folder, manifest_name(dataset, split))
    with contextlib.suppress(OSError), Publication(manifest, overwrite=True) as publication:
        checksums = {}
        for name in dataset.schema:
            draft = publication.draft(os.path.join(folder, array_name(dataset, split, name)))
            header = _npy_header(columns[name].dtype, columns[name].shape)
            values = columns[name].reshape(-1).view(np.uint8)
            with Sink(draft, durable=False) as sink:
                sink.write(header)
                sink.write(values)
                sink.finish()
            checksums[name] = _checksums(header, values)
        with Sink(publication.draft(manifest), durable=False) as sink:
            sink.write(_manifest(checksums))
            sink.finish()
        publication.commit()
