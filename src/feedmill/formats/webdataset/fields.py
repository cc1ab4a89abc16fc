"""A member's bytes to values, by the last extension of its field, as the webdataset package has it.

Pickles stay bytes, as does all that is not known here.
"""

import codecs
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from feedmill import limits
from feedmill.core.columns import Column, innermost
from feedmill.core.ragged import Ragged
from feedmill.core.values import as_array
from feedmill.errors import FormatError, SchemaError
from feedmill.formats.numpy.arrays import NpyArray, members_of
from feedmill.kernels.codes import Array
from feedmill.storage.bombs import check_held
from feedmill.storage.compression import open_stream
from feedmill.storage.files import File, MemoryFile

KEY = "__key__"
PHOTOS = ("jpg", "jpeg", "png", "webp")  # In the order in which they become the column `image`.
IMAGES = (*PHOTOS, "bmp", "gif", "tif", "tiff", "ppm", "pgm", "pbm", "pnm")
INTEGERS = ("cls", "cls2", "index", "inx", "id")
TEXTS = ("txt", "text", "transcript")
JSON = ("json", "jsn")
PICKLES = ("pkl", "pickle", "pyd", "pth")
MALFORMED = (ValueError, TypeError, RecursionError, FormatError, SchemaError)
EXAMPLES = dict.fromkeys(INTEGERS, 0) | dict.fromkeys(TEXTS, "")
_PIECE_BYTES = 1 << 20


def extension_of(field: str) -> str:
    """What says how a field is decoded, once it is unpacked."""
    return field.removesuffix(".gz").rpartition(".")[2]


def is_gzipped(field: str) -> bool:
    return field.rpartition(".")[2] == "gz"


class Gunzip:
    """Unpacks gzipped members. Their sum is held to the limits, since a bomb may be many."""

    def __init__(self, packed: list[bytes]) -> None:
        self._all = b"".join(packed)
        self._unpacked_size = 0

    def __call__(self, blob: bytes) -> bytes:
        pieces = []
        with open_stream(MemoryFile("", blob), "gzip") as stream:
            while piece := stream.read(_PIECE_BYTES):
                self._unpacked_size += len(piece)
                check_held(self._unpacked_size, MemoryFile("", self._all))
                pieces.append(piece)
        return b"".join(pieces)


def _array(file: File) -> Array:
    stored = NpyArray(file)
    stored.check_type()
    stored.check_size(file.size)
    data = np.frombuffer(file.read(stored.offset), np.uint8)
    if stored.is_fortran:
        return stored.values(data, stored.shape[::-1]).T
    return stored.values(data, stored.shape)


def _npz(blob: bytes) -> dict[str, Array]:
    file = MemoryFile("", blob)
    members = members_of(file)
    if members is None:
        raise ValueError("it is no zip archive")
    check_held(sum(member.size for member in members.values()), file)
    return {name: _array(MemoryFile("", member.read())) for name, member in members.items()}


def _message_pack(blob: bytes) -> Any:
    try:
        import msgpack
    except ImportError:
        raise ImportError("MessagePack fields need the package msgpack: pip install it") from None
    return msgpack.unpackb(blob)


DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(INTEGERS, lambda blob: int(blob.removeprefix(codecs.BOM_UTF8))),
    **dict.fromkeys(TEXTS, bytes.decode),
    **dict.fromkeys(JSON, json.loads),
    **dict.fromkeys(("mp", "msg"), _message_pack),
    "npy": lambda blob: _array(MemoryFile("", blob)),
    "npz": _npz,
}


def is_known(field: str) -> bool:
    """Whether a reader makes anything but the stored bytes of it."""
    return is_gzipped(field) or extension_of(field) in (*DECODERS, *IMAGES, *PICKLES)


def leaves(name: str, value: Any, depth: int = 0) -> dict[str, Any]:
    """A value by column: objects are flat keys `a/b`, and a list of them is a list for each key."""
    if depth > limits.NESTING:
        raise ValueError(f"it is nested more than {limits.NESTING} deep")
    if type(value) is dict:
        pairs = [p for key in value for p in leaves(f"{name}/{key}", value[key], depth + 1).items()]
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a key with a slash in it means the same column as a nested one")
        return found
    if type(value) is list and set(map(type, value)) == {dict}:
        items = [leaves(name, item, depth + 1) for item in value]
        names = dict.fromkeys(key for item in items for key in item)
        # Objects that are too unlike each other would be mostly nulls.
        if 0 < len(names) <= limits.FEATURES // len(items) + 100 + 2 * len(items[0]):
            return {key: [item.get(key) for item in items] for key in names}
    return {name: value}


def column_of(rows: list[Any]) -> Column:
    """Values, lists and nulls as a column. Raises one of MALFORMED if that would change one."""
    top = set(map(type, rows))
    level, types = rows, top - {type(None)}
    while types == {list}:
        level = [item for inner in level if inner for item in inner]
        types = set(map(type, level))
    if not (types <= {int, float} or types in ({bool}, {str}, {bytes})):
        raise TypeError("its values are of several types")
    column = Ragged.from_rows(rows) if top & {list, type(None)} else as_array(rows)
    if types == {int} and innermost(column).dtype.kind == "f":
        raise TypeError("no integer type holds its values")
    return column
