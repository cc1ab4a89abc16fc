"""Changes of brightness, colour and tone, with Pillow's arithmetic."""

from typing import Any

import numpy as np

from feedmill.kernels.codes import Adjustment, Array, Ints


def adjust_colours(images: tuple[Array, ...], shapes: Ints, kinds: Ints, amounts: Array, /) -> None:
    """Change each uint8 image in place. Its row of `shapes` is its height, width and 1 or 3.

    Its row of `kinds` lists Adjustments, which apply in turn with the float64 of `amounts`.
    """
    for image, shape, own, sizes in zip(images, shapes.tolist(), kinds, amounts, strict=True):
        pixels = image.reshape(shape if shape[2] == 3 else shape[:2])
        for kind, amount in zip(own.tolist(), sizes.tolist(), strict=True):
            if kind == Adjustment.HUE and shape[2] == 3:
                pixels[...] = _with_hue_turned(pixels, amount)
            elif kind not in (Adjustment.NONE, Adjustment.HUE):
                pixels[...] = _by_pillow(pixels, Adjustment(kind), amount)


def _by_pillow(pixels: Array, kind: Adjustment, amount: float) -> Any:
    from PIL import Image, ImageEnhance, ImageOps

    image = Image.fromarray(pixels)
    match kind:
        case Adjustment.POSTERIZE:
            return ImageOps.posterize(image, int(amount))
        case Adjustment.SOLARIZE:
            return ImageOps.solarize(image, int(np.ceil(amount)))
        case Adjustment.AUTOCONTRAST:
            return ImageOps.autocontrast(image)
        case Adjustment.EQUALIZE:
            return ImageOps.equalize(image)
    name = "Color" if kind == Adjustment.SATURATION else kind.name.capitalize()
    return getattr(ImageEnhance, name)(image).enhance(amount)


def _with_hue_turned(pixels: Array, turns: float) -> Array:
    """Not by Pillow, whose HSV of 8 bits is several levels off. Hue is counted in `chroma`s here,
    six to a turn, so nothing is divided."""
    r, g, b = np.moveaxis(pixels.astype(np.int32), 2, 0)
    most = pixels.max(axis=2).astype(np.int32)
    chroma = most - pixels.min(axis=2)
    hue = np.where(most == r, g - b, np.where(most == g, b - r + 2 * chroma, r - g + 4 * chroma))
    hue += chroma * int(turns % 1 * 6 * 65536) + 32768 >> 16
    places = [(hue + first * chroma) % np.maximum(6 * chroma, 1) for first in (5, 3, 1)]
    return np.stack([most - np.minimum(k, 4 * chroma - k).clip(0, chroma) for k in places], axis=2)
