"""`tf.image`: JPEG both ways, resizing, and random crops and flips."""

import importlib
import io
from collections.abc import Callable
from typing import Any

import numpy as np

from feedmill.codecs import images
from feedmill.compat.tensorflow import seeds
from feedmill.compat.tensorflow.values import (
    String,
    Value,
    as_array,
    as_bytes,
    as_tensor,
    type_name,
)
from feedmill.errors import FormatError, RowError
from feedmill.kernels.codes import Array

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_CUBIC_STEPS = 1024  # Without smoothing, TensorFlow looks its cubic weights up in a table.


def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Value:
    """An image as uint8 `(height, width, channels)`. As in TensorFlow, a PNG is decoded too.

    A cut file is always an error, whatever `try_recover_truncated` says.
    """
    if channels not in (0, 1, 3, 4) or ratio not in (1, 2, 4, 8):
        raise ValueError(
            f"channels is 0, 1, 3 or 4 and ratio 1, 2, 4 or 8, not {channels}, {ratio}"
        )
    blob = as_bytes(contents)
    try:
        header = images.checked_header(blob)
        pixels = None
        if header.encoding == "jpeg" and channels != 4:
            is_fast = dct_method != "INTEGER_ACCURATE"
            wanted = channels or header.channels
            pixels = _by_simplejpeg(blob, header, wanted, ratio, is_fast, fancy_upscaling)
        if pixels is None:
            pixels = _by_pillow(blob, channels or header.channels, ratio)
    except (RowError, OSError, ValueError) as error:
        raise FormatError(f"the image cannot be decoded: {error}") from None
    return as_tensor(pixels)


def _by_simplejpeg(
    blob: bytes, header: Any, channels: int, ratio: int, is_fast: bool, is_smooth: bool
) -> Array | None:
    """It has libjpeg's quick arithmetic, which TensorFlow uses and feedmill's decoders do not."""
    try:
        simplejpeg = importlib.import_module("simplejpeg")
    except ImportError:
        return None
    sides = {"min_height": -(-header.height // ratio), "min_width": -(-header.width // ratio)}
    pixels: Array = simplejpeg.decode_jpeg(
        blob, "GRAY" if channels == 1 else "RGB", is_fast, not is_smooth, **sides
    )
    return pixels


def _by_pillow(blob: bytes, channels: int, ratio: int) -> Array:
    from PIL import Image

    with Image.open(io.BytesIO(blob)) as image:
        image.draft(_MODES[channels], (max(1, image.width // ratio), max(1, image.height // ratio)))
        is_deep = image.mode.startswith("I")  # Pillow would clip 16 bits, where TensorFlow scales.
        plain = Image.fromarray((np.array(image) >> 8).astype(np.uint8)) if is_deep else image
        return np.array(plain.convert(_MODES[channels])).reshape(plain.height, plain.width, -1)


def encode_jpeg(
    image: Any,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
    name: str | None = None,
) -> String:
    """A uint8 image `(height, width, 1 or 3)` as a JPEG file's bytes."""
    from PIL import Image

    pixels = as_array(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (1, 3):
        raise TypeError(
            "encode_jpeg takes tf.uint8 of shape (height, width, 1 or 3), not "
            f"{type_name(pixels.dtype)} of shape {pixels.shape}; use tf.cast or tf.expand_dims"
        )
    is_grey = pixels.shape[2] == 1
    if format not in ("", "grayscale" if is_grey else "rgb"):
        raise ValueError(f"format={format!r} does not fit {pixels.shape[2]} channels")
    per_inch = 2.54 if density_unit == "cm" else 1
    out = io.BytesIO()
    Image.fromarray(pixels[..., 0] if is_grey else pixels).save(
        out,
        "jpeg",
        quality=int(quality),
        progressive=progressive,
        optimize=optimize_size,
        subsampling=-1 if is_grey else 2 if chroma_downsampling else 0,
        dpi=(x_density * per_inch, y_density * per_inch),
        xmp=as_bytes(xmp_metadata),
    )
    return String(out.getvalue())


def _cubic(x: Array) -> Array:
    near, far = (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2
    return np.where(x < 1, near, far * (x < 2))


def _lanczos(radius: int) -> Callable[[Array], Array]:
    return lambda x: np.sinc(x) * np.sinc(x / radius) * (x < radius)


# The weight of a pixel at each distance.
_KERNELS: dict[str, Callable[[Array], Array]] = {
    "bilinear": lambda x: np.maximum(1 - x, 0),
    "bicubic": _cubic,
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}
METHODS = (*_KERNELS, "area", "nearest")


def resize(
    images: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Value:
    """An image or a batch of them at `size`, as float32 unless `method` is "nearest".

    It smooths a reduced image only with `antialias`, unlike `feedmill.transforms.resize`.
    """
    pixels = _checked(images, "resize")
    if method not in METHODS:
        raise ValueError(f"method is {method!r}; use one of {', '.join(METHODS)}")
    old, new = np.array(pixels.shape[-3:-1]), np.array([int(side) for side in size])
    if new.shape != (2,) or min(new) < 1:
        raise ValueError(f"size is a positive height and width, not {size!r}")
    if preserve_aspect_ratio:
        scale = (new.astype(np.float32) / old.astype(np.float32)).min()
        new = np.round(scale * old.astype(np.float32)).astype(int)
    for axis, before, after in zip((-3, -2), old.tolist(), new.tolist(), strict=True):
        if method == "nearest":
            centres = (np.arange(after, dtype=np.float32) + 0.5) * np.float32(before / after)
            pixels = pixels.take(np.minimum(centres.astype(int), before - 1), axis)
        else:
            weights = _weights(before, after, method, antialias)
            along = np.tensordot(pixels.astype(np.float32), weights, (axis, 1))
            pixels = np.moveaxis(along, -1, axis)
    return as_tensor(np.ascontiguousarray(pixels))


def _weights(before: int, after: int, method: str, antialias: bool) -> Array:
    """For each new pixel along an axis, the share of each old one."""
    scale, old = before / after, np.arange(before)
    centres = (np.arange(after)[:, None] + 0.5) * scale
    if method == "area":
        overlap = np.minimum(old + 1, centres + scale / 2) - np.maximum(old, centres - scale / 2)
        weights = np.maximum(overlap, 0)
    else:
        if method == "bicubic" and not antialias:
            centres = np.round(centres * _CUBIC_STEPS) / _CUBIC_STEPS
        weights = _KERNELS[method](
            np.abs(old + 0.5 - centres) / (max(scale, 1) if antialias else 1)
        )
    shares: Array = weights / weights.sum(1, keepdims=True)
    return shares.astype(np.float32)


def _checked(image: Any, operation: str) -> Array:
    pixels = as_array(image)
    if pixels.ndim not in (3, 4):
        raise ValueError(
            f"{operation} takes (height, width, channels) or a batch of those, not the shape "
            f"{pixels.shape}; tf.expand_dims(image, -1) gives a grey image its channel"
        )
    return pixels


def random_crop(value: Any, size: Any, seed: int | None = None, name: str | None = None) -> Value:
    """A part of shape `size`, which has a length for every axis, from a random place."""
    array, sides = as_array(value), [int(side) for side in size]
    if len(sides) != array.ndim or any(np.greater(sides, array.shape)):
        raise ValueError(f"a crop of shape {sides} does not fit into the shape {array.shape}")
    chance = seeds.generator(seed)
    # One draw for each axis whatever its room, so that an image and its mask stay in step.
    starts = [int(chance.random() * (a - b + 1)) for a, b in zip(array.shape, sides, strict=True)]
    window = tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))
    return as_tensor(array[window].copy())


def random_flip_left_right(image: Any, seed: int | None = None) -> Value:
    """Mirror an image, or each of a batch, half of the time."""
    return _random_flip(_checked(image, "random_flip_left_right"), -2, seed)


def random_flip_up_down(image: Any, seed: int | None = None) -> Value:
    """Turn an image, or each of a batch, upside down half of the time."""
    return _random_flip(_checked(image, "random_flip_up_down"), -3, seed)


def _random_flip(pixels: Array, axis: int, seed: int | None) -> Value:
    chance, batch = seeds.generator(seed), pixels.shape[:-3]
    flips = np.reshape([chance.random() < 0.5 for _ in np.ndindex(batch)], (*batch, 1, 1, 1))
    return as_tensor(np.where(flips, np.flip(pixels, axis), pixels))
