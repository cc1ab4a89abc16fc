"""One batch file of either edition: its labels, and its pixels plane by plane."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from feedmill.casting import cast, objects
from feedmill.core.columns import Batch
from feedmill.core.field import Schema, Shape, listed
from feedmill.errors import FormatError, RowError
from feedmill.formats.cifar import conventions
from feedmill.formats.cifar.archive import CifarMember
from feedmill.formats.pickles import load_pickle
from feedmill.formats.shard import Shard
from feedmill.kernels.codes import Array, Ints
from feedmill.storage.bombs import check_held
from feedmill.storage.compression import open_stream, peek
from feedmill.storage.files import File, read_ranges
from feedmill.storage.lazy import Lazy

VARYING: Shape = (None, None, 3)
_PIECE_BYTES = 4 << 20
_LABEL_KEYS = {"labels": "label", "fine_labels": "label", "coarse_labels": "coarse_label"}


def content_of(file: File) -> Array:
    """A file's whole unpacked content."""
    compression = peek(file)[0]
    if compression is None and isinstance(file, CifarMember):
        return file.content
    if compression is None and file.is_seekable:
        check_held(file.size, file)
        content = np.empty(file.size, np.uint8)
        file.read_into(0, content)
        return content
    gathered = bytearray()
    with open_stream(file, compression) as stream:
        while piece := stream.read(_PIECE_BYTES):
            gathered += piece
            check_held(len(gathered), file)
    return np.frombuffer(gathered, np.uint8)


class BatchFile(Shard, ABC):
    """It pickles without its content. `take` gives labels; the Source turns planes into images."""

    image_shape: Shape
    label_names: tuple[str, ...]

    def take(self, rows: Ints, schema: Schema) -> Batch:
        batch = {name: self.labels(name, rows).astype(np.int64) for name in schema}
        for name, labels in batch.items():
            classes = schema[name].classes
            if classes and (unknown := labels >= len(classes)).any():
                raise RowError(
                    f"the {name} is {labels[unknown.argmax()]}, but only {len(classes)} classes "
                    f"are named ({listed(classes, 3)}). Either the record is damaged, or the file "
                    "of class names is another set's: correct or remove it.",
                    int(unknown.argmax()),
                    is_damage=True,
                )
        return batch

    @abstractmethod
    def planes(self, rows: Ints) -> Array:
        """Shape `(n, 3, height, width)`, or an object for each image if their size varies."""

    @abstractmethod
    def labels(self, name: str, rows: Ints) -> Array: ...


class BinaryContent:
    """The bytes of a binary batch: read where they lie, or else from memory."""

    def __init__(self, file: File) -> None:
        self.file = file
        # A first record may begin as a compressed stream does, so the name must say so too.
        is_packed = not file.name.lower().endswith(".bin") and peek(file)[0] is not None
        self._is_packed = is_packed
        self._is_held = is_packed or not file.on_disk()
        self._held: Lazy[Array] = Lazy()
        self.size = len(self._whole()) if self._is_held else file.size

    def _whole(self) -> Array:
        if self._is_packed:
            return self._held.get(lambda: content_of(self.file))
        if isinstance(self.file, CifarMember):
            return self.file.content
        check_held(self.file.size, self.file)
        return self._held.get(lambda: np.frombuffer(self.file.read(), np.uint8))

    def pick(self, rows: Ints, record_size: int, start: int, size: int) -> Array:
        """Bytes `start` to `start + size` of some records."""
        if self._is_held:
            records = self._whole()[: self.size - self.size % record_size].reshape(-1, record_size)
            return records[rows, start : start + size]
        out = np.empty((len(rows), size), np.uint8)
        sizes, targets = np.full(len(rows), size), np.arange(len(rows)) * size
        offsets = rows * record_size + start
        read_ranges([self.file], np.zeros_like(rows), offsets, sizes, out.reshape(-1), targets)
        return out


class BinaryBatch(BatchFile):
    image_shape = conventions.IMAGE_SHAPE

    def __init__(self, content: BinaryContent, label_bytes: int) -> None:
        self._content = content
        self._record_size = conventions.IMAGE_BYTES + label_bytes
        super().__init__(content.file)
        self.length = content.size // self._record_size
        self.label_names = conventions.LABELS[label_bytes]

    def planes(self, rows: Ints) -> Array:
        start = len(self.label_names)
        pixels = self._content.pick(rows, self._record_size, start, conventions.IMAGE_BYTES)
        return pixels.reshape(-1, 3, *conventions.IMAGE_SHAPE[:2])

    def labels(self, name: str, rows: Ints) -> Array:
        return self._content.pick(rows, self._record_size, self.label_names.index(name), 1)[:, 0]


class _Unpickled(NamedTuple):
    planes: Array
    labels: dict[str, Array]


class PickledBatch(BatchFile):
    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._unpickled: Lazy[_Unpickled] = Lazy()
        planes, labels = self._get()
        self.length = len(planes)
        self.image_shape = VARYING if planes.dtype == object else (*planes.shape[2:], 3)
        self.label_names = tuple(labels)

    def _get(self) -> _Unpickled:
        return self._unpickled.get(lambda: _unpickle(self.file))

    def planes(self, rows: Ints) -> Array:
        planes = self._get().planes
        is_run = len(rows) > 1 and (np.diff(rows) == 1).all()
        return planes[rows[0] : rows[-1] + 1] if is_run else planes[rows]

    def labels(self, name: str, rows: Ints) -> Array:
        return self._get().labels[name][rows]


def _unpickle(file: File) -> _Unpickled:
    batch = load_pickle(content_of(file), file.path)
    if not isinstance(batch, dict) or "data" not in batch:
        found = f"the keys {listed(batch, 10)}" if isinstance(batch, dict) else None
        raise FormatError(
            "this pickle is no CIFAR batch, which is a dict with the key 'data': it holds "
            f"{found or 'a ' + type(batch).__name__}. Load it yourself and use from_arrays; "
            "for MNIST's pickles, use load('mnist', root=...).",
            file.path,
        )
    labels, key = {}, "data"
    try:
        planes = _planes(batch["data"], batch.get("image_sizes"))
        for key, name in _LABEL_KEYS.items():
            if key in batch:
                labels[name] = _whole_numbers(batch[key], np.int64).reshape(-1)
                if len(labels[name]) != len(planes):
                    raise ValueError(f"it has {len(labels[name])} values for {len(planes)} images")
    except (TypeError, ValueError, OverflowError) as error:
        message = f"the batch's {key!r} cannot be used: {error}. Correct it and save it again."
        raise FormatError(message, file.path) from None
    return _Unpickled(planes, labels)


def _whole_numbers(values: Any, dtype: type) -> Array:
    is_objects = isinstance(values, np.ndarray) and values.dtype == object
    return cast(np.asarray(values.tolist() if is_objects else values), np.dtype(dtype))


def _planes(data: Any, sizes: Any) -> Array:
    if isinstance(data, np.ndarray) and data.dtype != object and sizes is None:
        return _shaped(_whole_numbers(data, np.uint8), None)
    if sizes is not None and len(sizes) != len(data):
        raise ValueError(f"it has {len(data)} images, but 'image_sizes' has {len(sizes)}")
    images = [
        _shaped(_whole_numbers(row, np.uint8)[None], None if sizes is None else sizes[i])[0]
        for i, row in enumerate(data)
    ]
    if len({image.shape for image in images}) > 1:
        return objects(images)
    return np.stack(images) if images else _shaped(np.empty(0, np.uint8), None)


def _shaped(pixels: Array, size: Any) -> Array:
    """Images as `(n, 3, height, width)`."""
    if pixels.shape == (0,):
        return pixels.reshape(0, 3, *conventions.IMAGE_SHAPE[:2])
    if pixels.ndim == 4 and (pixels.shape[1] == 3) != (pixels.shape[3] == 3):
        return np.ascontiguousarray(pixels if pixels.shape[1] == 3 else np.moveaxis(pixels, 3, 1))
    if pixels.ndim == 2:
        height, width = (math.isqrt(pixels.shape[1] // 3),) * 2 if size is None else size
        if 3 * height * width == pixels.shape[1] > 0:
            return np.ascontiguousarray(pixels).reshape(len(pixels), 3, height, width)
    raise ValueError(
        f"an image has shape {pixels.shape[1:]}, not three planes in a row such as (3072,)"
    )
