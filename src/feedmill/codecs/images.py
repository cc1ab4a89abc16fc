"""Decoding and encoding image files, as stored: no rotation and no colour profile is applied."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from feedmill import limits
from feedmill.casting import LossyCastError, cast, objects
from feedmill.codecs import jpeg, other_formats, png
from feedmill.codecs.pixels import Header as Header
from feedmill.codecs.pixels import check_size, damage, has_alpha, with_channels
from feedmill.errors import RowError
from feedmill.kernels.codes import Array

Shape: TypeAlias = tuple[int | None, ...]

FORMATS = "PNG, JPEG, BMP, WebP, TIFF, GIF or PPM"
_CHANNEL_NAMES = {1: "grey", 2: "grey with alpha", 3: "RGB", 4: "RGBA"}


def encoding_of(blob: bytes) -> str | None:
    """Which of the two formats that feedmill writes a file has, if either."""
    if blob.startswith(png.SIGNATURE):
        return "png"
    return "jpeg" if blob.startswith(jpeg.SIGNATURE) else None


def is_image(blob: bytes) -> bool:
    """Whether a file starts as one of any format that `decode` reads."""
    return encoding_of(blob) is not None or other_formats.has_signature(blob)


def header_of(blob: bytes) -> Header | None:
    """What a file decodes to, or None if it is no image or its header is damaged."""
    if blob.startswith(jpeg.SIGNATURE):
        return jpeg.header_of(blob)
    if blob.startswith(png.SIGNATURE):
        return png.header_of(blob)
    return other_formats.header_of(blob) if other_formats.has_signature(blob) else None


def decode(blobs: Sequence[bytes], dtype: Any, shape: Shape) -> Array:
    """Pixels, stacked if `shape` is fixed and as objects if not. Raises RowError for a bad image.

    Channels are added as `shape` asks, and taken away only where they say nothing.
    """
    dtype = np.dtype(dtype)
    if None in shape:
        return _decode_varying(blobs, dtype, shape)
    if len(blobs):  # Memory is taken only for a size that an image bears out.
        _check_sides(checked_header(blobs[0]), 0, shape)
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
    frames = jpeg.frames_of(blobs)
    done = jpeg.are_plain(frames, out.dtype, out.shape[1:])
    rows = np.flatnonzero(done).tolist()
    done[rows] = jpeg.decode_plain([blobs[r] for r in rows], frames[rows], [out[r] for r in rows])
    return done


def _decode_varying(blobs: Sequence[bytes], dtype: np.dtype[Any], shape: Shape) -> Array:
    decoded: list[Array | None] = [None] * len(blobs)
    frames = jpeg.frames_of(blobs)
    rows = np.flatnonzero(jpeg.are_plain(frames, dtype, shape)).tolist()
    channels: Any = shape[2:]
    outs = [np.empty((*size, *channels), dtype) for size in frames[rows, :2].tolist()]
    done = jpeg.decode_plain([blobs[row] for row in rows], frames[rows], outs)
    for row, pixels, is_done in zip(rows, outs, done.tolist(), strict=True):
        decoded[row] = pixels if is_done else None
    alike: defaultdict[Header | None, list[int]] = defaultdict(list)
    for row in np.flatnonzero(frames[:, jpeg.HEIGHT] == 0).tolist():
        alike[png.header_of(blobs[row])].append(row)
    for header, rows in alike.items():
        if header and _fits_as_stored(header, dtype, shape):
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


def stored_pixels(blob: bytes) -> Array:
    """One file as `(height, width, channels)`, in its own type. Raises RowError for a bad one."""
    if other_formats.has_signature(blob):
        with _as_damage(0):
            return other_formats.decode(blob)
    header = checked_header(blob)
    pixels: Array = decode([blob], header.dtype, header[2:])[0]
    return pixels


def _decode_one(blob: bytes, row: int, dtype: np.dtype[Any], shape: Shape) -> Array:
    header = checked_header(blob, row)
    _check_sides(header, row, shape)
    channels = 1 if len(shape) != 3 else header.channels if shape[2] is None else shape[2]
    with _as_damage(row):
        if header.encoding == "png":
            stored = png.decode(blob, header, has_alpha(channels))
        elif header.encoding == "jpeg":
            stored = jpeg.decode(blob, header)
        else:
            stored = other_formats.decode(blob)
        if stored.shape[:2] != (header.height, header.width):
            raise ValueError("its size is not that of its header")
    pixels = with_channels(stored, channels) if channels in _CHANNEL_NAMES else None
    if pixels is None:
        problem = f"the image is {_CHANNEL_NAMES[header.channels]}, which does not fit {shape}"
        raise MismatchError(problem, row, header, shape)
    try:
        return cast(pixels if len(shape) == 3 else pixels[..., 0], dtype)
    except LossyCastError as error:
        problem = f"the image is {header.dtype}, and {error}"
        raise MismatchError(problem, row, header, shape) from None


@contextlib.contextmanager
def _as_damage(row: int) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except RowError as error:
        raise RowError(str(error), row, error.is_damage) from None
    except Exception as error:  # Pillow raises many kinds.
        raise damage(str(error), row) from None


def checked_header(blob: bytes, row: int = 0) -> Header:
    """The header of a file that is safe to decode. Raises RowError for any other."""
    header = header_of(blob)
    if header is None:
        if encoding := encoding_of(blob):
            raise damage(f"its {encoding.upper()} header is damaged or of an unsupported kind", row)
        if other_formats.has_signature(blob):
            with _as_damage(row):
                other_formats.decode(blob)
        raise damage(f"it starts with {blob[:12]!r}, which is not {FORMATS}", row)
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


def encode(pixels: Array, encoding: str, quality: int = jpeg.QUALITY) -> Array:
    """Each image of a stack, or of an array of objects, as PNG or JPEG bytes.

    PNG is exact. Raises RowError for an image that the encoding cannot hold.
    """
    if pixels.dtype != object:
        return objects(_encode_stack(pixels, encoding, quality, 0) if len(pixels) else [])
    return objects(
        [_encode_stack(image[None], encoding, quality, i)[0] for i, image in enumerate(pixels)]
    )


def _encode_stack(pixels: Array, encoding: str, quality: int, first_row: int) -> list[bytes]:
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
    return (
        png.encode(stack) if encoding == "png" else [jpeg.encode(image, quality) for image in stack]
    )
