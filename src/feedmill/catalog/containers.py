"""Getting a dataset's files out of what people keep them in, in bounded memory.

Arrays that another tool saved are turned back into the IDX files that they came from, so that
one digest recognises the data in every form.
"""

import io
import posixpath
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from feedmill.catalog.decoding import idx_header, largest_size
from feedmill.catalog.named_datasets import NamedDataset
from feedmill.errors import FormatError
from feedmill.formats.diagnosis import describe
from feedmill.formats.pickles import is_pickle, load_pickle
from feedmill.kernels.codes import Array
from feedmill.storage.archives import archive_kind, members
from feedmill.storage.compression import open_stream, peek, without_suffix
from feedmill.storage.files import File, MemoryFile
from feedmill.storage.tar import TarReader

_SAVED_ARRAYS_BYTES = 256 << 20  # The largest form, Nielsen's float32 pickle, has 220 MB.
# The keys of the four files, in the order of the catalogue.
_KERAS_KEYS = ("x_train.npy", "y_train.npy", "x_test.npy", "y_test.npy")
_BOOK_KEYS = ("train_img", "train_label", "test_img", "test_label")


def plain_name(name: str) -> str:
    """A file's name as the catalogue has it. Some unpackers write `train-images.idx3-ubyte`."""
    return without_suffix(name.lower()).replace(".idx", "-idx")


def unpacked(file: File, most: int) -> Array:
    """A file's unpacked content, or its first `most + 1` bytes."""
    content, filled = np.empty(most + 1, np.uint8), 0
    stream: Any
    with open_stream(file, peek(file)[0]) as stream:
        while filled <= most and (count := stream.readinto(content[filled:])):
            filled += count
    return content[:filled]


def files_inside(
    container: File, dataset: NamedDataset, wanted: Collection[str], is_official: bool
) -> Iterator[tuple[str, File]]:
    """Those of the wanted files that an archive, an .npz file or a pickle holds."""
    # CIFAR's binary batches have no known digests, so only the archive's can vouch for them.
    names = {file + end: file for file in wanted for end in ("", ".bin" if is_official else "")}
    kind, head = archive_kind(container), peek(container)[1]
    if kind == "tar":
        yield from _tar_members(container, dataset, names)
    elif kind == "zip":
        inside = members(container)
        yield from ((names[plain_name(m.name)], m) for m in inside if plain_name(m.name) in names)
        by_name = {member.name: member for member in inside}
        for file, key in zip(dataset.files, _KERAS_KEYS, strict=False):
            if file in wanted and key in by_name:
                yield file, _as_idx(by_name[key].path, dataset, file, _npy(by_name[key]))
    elif is_pickle(head):
        for file, array in zip(dataset.files, _pickled_arrays(container), strict=False):
            if file in wanted:
                yield file, _as_idx(container.path, dataset, file, array)
    else:
        raise FormatError(
            f"it is no archive, .npz file or pickle. {describe(head)}", container.path
        )


def _tar_members(
    container: File, dataset: NamedDataset, names: dict[str, str]
) -> Iterator[tuple[str, File]]:
    with TarReader(container) as reader:
        for member in reader:
            file = names.get(plain_name(posixpath.basename(member.name)))
            if file and member.link is None:
                stored = reader.read(member, 2 * largest_size(dataset, file) + 1024)
                yield file, MemoryFile(f"{container.path}/{member.name}", stored)


def _npy(member: File) -> Any:
    try:
        return np.load(io.BytesIO(unpacked(member, _SAVED_ARRAYS_BYTES).data), allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise FormatError(f"the array cannot be read ({error}).", member.path) from None


def _pickled_arrays(file: File) -> list[Any]:
    saved = load_pickle(unpacked(file, _SAVED_ARRAYS_BYTES), file.path)
    try:
        if isinstance(saved, dict):
            return [saved[key] for key in _BOOK_KEYS]
        # Nielsen's: train, validation and test, with pixels as fractions of 256.
        (x_train, y_train), (x_valid, y_valid), (x_test, y_test) = saved
        x_train, y_train = np.concatenate([x_train, x_valid]), np.concatenate([y_train, y_valid])
        x_train *= 256
        return [x_train, y_train, np.asarray(x_test) * 256, y_test]
    except (KeyError, TypeError, ValueError):
        raise FormatError("the pickle is laid out like no known mnist.pkl.", file.path) from None


def _as_idx(path: str, dataset: NamedDataset, file: str, array: Any) -> File:
    if dataset.family.format != "idx" or getattr(array, "dtype", np.dtype("O")).kind not in "uif":
        raise FormatError(f"it does not hold {dataset.family.title}'s arrays.", path)
    with np.errstate(invalid="ignore"):
        values = array.astype(np.uint8, copy=False)
    if not np.array_equal(values, array):
        raise FormatError("its values are not whole numbers from 0 to 255.", path)
    return MemoryFile(path, idx_header(dataset, file).to_bytes() + values.tobytes())
