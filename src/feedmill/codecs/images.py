"""PNG and JPEG, as stored: no rotation and no colour profile is applied."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from feedmill import limits
from feedmill.casting import LossyCastError, cast, objects
from feedmill.codecs import jpeg, png
from feedmill.codecs.pixels import Header as Header
from feedmill.codecs.pixels import has_alpha, with_channels
from feedmill.errors import RowError
from feedmill.kernels.codes import Array

Shape: TypeAlias = tuple[int | None, ...]

_CHANNEL_NAMES = {1: "grey", 2: "grey with alpha", 3: "RGB", 4: "RGBA"}


def encoding_of(blob: bytes) -> str | None:
    if blob.startswith(png.SIGNATURE):
        return "png"
    return "jpeg" if blob.startswith(jpeg.SIGNATURE) else None


def header_of(blob: bytes) -> Header | None:
    """The header of a PNG or JPEG, or None for anything else."""
    return jpeg.header_of(blob) if blob.startswith(jpeg.SIGNATURE) else png.header_of(blob)


def decode(blobs: Sequence[bytes], dtype: Any, shape: Shape) -> Array:
    """Pixels, stacked if `shape` is fixed and as objects if not. Raises RowError for a bad image.

    Channels are added as `shape` asks, and taken away only where they say nothing.
    """
    dtype = np.dtype(dtype)
    if None in shape:
        return _decode_varying(blobs, dtype, shape)
    if len(blobs):  # Memory is taken only for a size that an image bears out.
        _check_sides(_checked_header(blobs[0], 0), 0, shape)
    out = np.empty([len(blobs), *(side or 0 for side in shape)], dtype)
    for row in np.flatnonzero(~_decode_plain(blobs, out)).tolist():
        out[row] = _decode_one(blobs[row], row, dtype, shape)
    return out


def _decode_plain(blobs: Sequence[bytes], out: Array) -> Array:
    """The fast way, for images stored just as `out` wants them. Returns a mask of those."""
    stack = out if out.ndim == 4 else out[..., None]
    if not out.size or out.dtype != np.uint8 or stack.shape[3] not in _CHANNEL_NAMES:
        return np.zeros(len(blobs), bool)
    if blobs[0].startswith(png.SIGNATURE):
        return png.decode_plain(blobs, stack)
    pairs = zip(blobs, stack, strict=True)
    return np.array([b.startswith(jpeg.SIGNATURE) and jpeg.decode_plain(b, o) for b, o in pairs])


def _decode_varying(blobs: Sequence[bytes], dtype: np.dtype[Any], shape: Shape) -> Array:
    alike: defaultdict[Header | None, list[int]] = defaultdict(list)
    for row, blob in enumerate(blobs):
        alike[header_of(blob)].append(row)
    decoded: list[Array | None] = [None] * len(blobs)
    for header, rows in alike.items():
        if header and header.encoding == "png" and _fits_as_stored(header, dtype, shape):
            rows = [row for row in rows if not png.is_too_short(blobs[row], header)]
            sides = (header.height, header.width, header.channels)[: len(shape)]
            stack = np.empty((len(rows), *sides), dtype)
            done = _decode_plain([blobs[row] for row in rows], stack)
            for row, pixels, is_done in zip(rows, stack, done.tolist(), strict=True):
                decoded[row] = pixels if is_done else None
    for row, blob in enumerate(blobs):
        if decoded[row] is None:
            decoded[row] = _decode_one(blob, row, dtype, shape)
    return objects(decoded)


def _fits_as_stored(header: Header, dtype: np.dtype[Any], shape: Shape) -> bool:
    sides = zip((*shape, 1), (header.height, header.width, header.channels), strict=False)
    return (
        dtype == header.dtype
        and all(wanted in (None, side) for wanted, side in sides)
        and header.height * header.width <= limits.IMAGE_PIXELS
    )


def _decode_one(blob: bytes, row: int, dtype: np.dtype[Any], shape: Shape) -> Array:
    header = _checked_header(blob, row)
    _check_sides(header, row, shape)
    channels = 1 if len(shape) != 3 else header.channels if shape[2] is None else shape[2]
    try:
        if header.encoding == "png":
            stored = png.decode(blob, header, has_alpha(channels))
        else:
            stored = jpeg.decode(blob, header)
    except MemoryError:
        raise
    except Exception as error:  # Pillow raises many kinds.
        raise damage(str(error), row) from None
    pixels = with_channels(stored, channels) if channels in _CHANNEL_NAMES else None
    if pixels is None:
        problem = f"the image is {_CHANNEL_NAMES[header.channels]}, which does not fit {shape}"
        raise MismatchError(problem, row, header, shape)
    try:
        return cast(pixels if len(shape) == 3 else pixels[..., 0], dtype)
    except LossyCastError as error:
        problem = f"the image is {header.dtype}, and {error}"
        raise MismatchError(problem, row, header, shape) from None


def damage(cause: str, row: int = 0) -> RowError:
    """The error for an image that cannot be decoded."""
    return RowError(f"the image cannot be decoded: {cause}. Replace or remove it.", row, True)


def check_size(height: int, width: int, row: int = 0) -> None:
    if height * width > limits.IMAGE_PIXELS:
        limit = f"{limits.IMAGE_PIXELS:,} (feedmill.limits.IMAGE_PIXELS)"
        raise damage(f"its {height} x {width} pixels are more than the limit of {limit}", row)


def _checked_header(blob: bytes, row: int) -> Header:
    header = header_of(blob)
    if header is None:
        if encoding := encoding_of(blob):
            raise damage(f"its {encoding.upper()} header is damaged or of an unsupported kind", row)
        raise damage(f"it starts with {blob[:12]!r}, which is neither PNG nor JPEG", row)
    check_size(header.height, header.width, row)
    if header.encoding == "png" and png.is_too_short(blob, header):
        raise damage(f"{len(blob)} bytes cannot hold {header.height} x {header.width} pixels", row)
    return header


def _check_sides(header: Header, row: int, shape: Shape) -> None:
    if shape[0] not in (None, header.height) or shape[1] not in (None, header.width):
        problem = f"the image's height and width are {header.height, header.width}, not {shape[:2]}"
        raise MismatchError(problem, row, header, (None, None, *shape[2:]))


class MismatchError(RowError):
    """An image with this header does not fit the shape or the type that was asked for."""

    def __init__(self, problem: str, row: int, header: Header, shape: Shape) -> None:
        super().__init__(problem, row)
        self.header = header
        self.shape = shape  # As far as it need not change.


def encode(pixels: Array, encoding: str) -> Array:
    """Each image of a stack, or of an array of objects, as PNG or JPEG bytes.

    PNG is exact. Raises RowError for an image that the encoding cannot hold.
    """
    if pixels.dtype != object:
        return objects(_encode_stack(pixels, encoding, 0) if len(pixels) else [])
    return objects([_encode_stack(image[None], encoding, i)[0] for i, image in enumerate(pixels)])


def _encode_stack(pixels: Array, encoding: str, first_row: int) -> list[bytes]:
    stack = pixels[..., None] if pixels.ndim == 3 else pixels
    channels = (1, 2, 3, 4) if encoding == "png" else (1, 3)
    longest = limits.IMAGE_PIXELS if encoding == "png" else jpeg.LONGEST_SIDE
    if stack.ndim != 4 or stack.shape[3] not in channels or not stack.size:
        raise RowError(
            f"{encoding.upper()} cannot hold an image of shape {pixels.shape[1:]}: it takes "
            f"(height, width) or (height, width, channels) with channels in {channels}.",
            first_row,
        )
    height, width = stack.shape[1:3]
    if max(height, width) > longest or height * width > limits.IMAGE_PIXELS:
        problem = f"{height} x {width} pixels are too many for {encoding.upper()}"
        raise RowError(f"{problem}; resize the image or store it raw.", first_row)
    # The depth follows from the type and not from the values, so that batches agree.
    is_deep = encoding == "png" and stack.itemsize > 1
    try:
        stack = cast(stack, np.dtype(np.uint16 if is_deep else np.uint8))
    except LossyCastError as error:
        message = f"{encoding.upper()} cannot hold the image: {error}. Convert it, or store it raw."
        raise RowError(message, first_row + error.position // stack[0].size) from None
    return png.encode(stack) if encoding == "png" else [jpeg.encode(image) for image in stack]
