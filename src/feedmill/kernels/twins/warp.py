"""Affine maps of images, by the nearest neighbour."""

import numpy as np

from feedmill.kernels.codes import Array, Ints


def warp_images(images: tuple[Array, ...], shapes: Ints, steps: Ints, /) -> None:
    """Change each image in place. Its row of `shapes` is its height, width and bytes in a pixel.

    With its `steps` a to f, in 65,536ths, the pixel at (x, y) becomes the one that was at
    (ax + by + c, dx + ey + f), rounded down, or zero if there was none. Pillow counts alike.
    """
    for image, shape, (a, b, c, d, e, f) in zip(images, shapes.tolist(), steps, strict=True):
        pixels = image.reshape(-1).view(np.uint8).reshape(shape)
        y, x = np.ogrid[: shape[0], : shape[1]]
        columns, rows = a * x + b * y + c >> 16, d * x + e * y + f >> 16
        is_inside = (columns >= 0) & (columns < shape[1]) & (rows >= 0) & (rows < shape[0])
        pixels[...] = pixels[rows * is_inside, columns * is_inside] * is_inside[..., None]
