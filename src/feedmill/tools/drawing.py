"""Drawing masks and boxes over an image, for contact sheets and the viewer alike."""

import colorsys
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageDraw

from feedmill.kernels.codes import Array
from feedmill.storage.progress import printable
from feedmill.tools.annotations import Marks, Mask
from feedmill.tools.fonts import Fonts

# Hues a golden angle apart, so that neighbouring classes differ most.
_COLOURS = np.array(
    [colorsys.hsv_to_rgb(n * 0.382 % 1, 0.7 - n % 3 * 0.1, 255) for n in range(-1, 254)]
    + [(255, 255, 255)]
).astype(np.uint8)
_MASK_OPACITY = 110
_NAMED_SHARE = 0.01  # A mask's class is named where it covers so much of the image.
_NAME_LETTERS = 40
_MOST_NAMES = 100

Tag: TypeAlias = tuple[str, float, float, tuple[int, ...]]  # A name, its left and top, its colour.


def fitted(pixels: Array, side: int) -> Image.Image:
    """uint8 pixels as RGBA within `side`. A small image grows by a whole factor, without blur."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if max(image.size) > side:
        image.thumbnail((side, side), Image.Resampling.LANCZOS)
    elif (factor := side // max(image.size)) > 1:
        size = (image.width * factor, image.height * factor)
        image = image.resize(size, Image.Resampling.NEAREST)
    return image.convert("RGBA")


def draw_marks(image: Image.Image, marks: Marks, fonts: Fonts) -> None:
    """Draw on an RGBA image that already has the size at which it is shown."""
    tags = [tag for mask in marks.masks for tag in _draw_mask(image, mask)]
    pen = ImageDraw.Draw(image)
    line = max(2, round(max(image.size) / 400))
    corners = np.nan_to_num(marks.boxes).clip(-1, 2) * np.tile(image.size, 2)
    for at, (x0, y0, x1, y1) in enumerate(np.rint(corners).tolist()):
        number, name = marks.box_classes[at] if marks.box_classes else (1, "")
        colour = _colour(number)
        (left, right), (top, bottom) = sorted((x0, x1)), sorted((y0, y1))
        pen.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), None, colour, line)
        tags.append((name, left, top - fonts.line_height, colour))
    for name, left, top, colour in tags[:_MOST_NAMES]:
        text = printable(name[:_NAME_LETTERS])
        if text and (runs := fonts.runs(text) or fonts.runs(ascii(text)[1:-1])):
            width = min(image.width, round(fonts.width(runs)) + 4)
            left = min(max(0, left), image.width - width)
            top = min(max(0, top), image.height - fonts.line_height)
            pen.rectangle((left, top, left + width - 1, top + fonts.line_height - 1), colour)
            fonts.draw(pen, runs, round(left + width / 2), round(top), width)


def _colour(number: int) -> tuple[int, ...]:
    return tuple(_COLOURS[number % len(_COLOURS)].tolist())


def _draw_mask(image: Image.Image, mask: Mask) -> list[Tag]:
    """Tint all but the background, which is 0, and outline each region."""
    down, across = (
        ((np.arange(shown) + 0.5) * (stored / shown)).astype(np.int64)
        for shown, stored in zip(image.size[::-1], mask.pixels.shape, strict=False)
    )
    pixels = mask.pixels[down][:, across]
    has_numbers = pixels.shape[2] == 1
    colours = _COLOURS[pixels[..., 0] % len(_COLOURS)] if has_numbers else pixels
    opacity = np.where(_edges(pixels), 255, _MASK_OPACITY) * pixels.any(axis=2)
    image.alpha_composite(Image.fromarray(np.dstack([colours, opacity.astype(np.uint8)])))
    tags: list[Tag] = []
    if has_numbers and mask.classes:
        for number, count in zip(*np.unique(pixels, return_counts=True), strict=True):
            if 0 < number < len(mask.classes) and count >= _NAMED_SHARE * pixels.size:
                rows, columns = np.nonzero(pixels[..., 0] == number)
                top = rows[count // 2]  # The region's middle line, from where it begins.
                tags.append((mask.classes[number], columns[rows == top][0], top, _colour(number)))
    return tags


def _edges(pixels: Array) -> Array:
    padded = np.pad(pixels, ((1, 1), (1, 1), (0, 0)), "edge")
    around = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
    edges: Array = np.any([(side != pixels).any(axis=2) for side in around], axis=0)
    return edges
