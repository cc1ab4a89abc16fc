"""`load_mnist`, in place of the function from the book "Deep Learning from Scratch"."""

import numpy as np

from feedmill import kernels
from feedmill.catalog.loading import checked_root, split_columns
from feedmill.catalog.named_datasets import lookup
from feedmill.kernels.codes import Array
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.places import PathArgument

_ROWS_PER_TASK = 2500


def load_mnist(
    normalize: bool = True,
    flatten: bool = True,
    one_hot_label: bool = False,
    *,
    root: PathArgument | None = None,
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """MNIST as `(x_train, t_train), (x_test, t_test)`: new arrays that are the caller's to change.

    Images are float32 `x / 255`, or uint8 without `normalize`; their shape is `(N, 784)`, or
    `(N, 1, 28, 28)` without `flatten`. Labels are uint8 `(N,)`, or float64 `(N, 10)` with
    `one_hot_label`. The data is found as `load` finds it.
    """

    def pair(split: str) -> tuple[Array, Array]:
        columns = split_columns(lookup("mnist"), split, checked_root(root), download=True)
        images = _scaled(columns["image"]) if normalize else columns["image"].copy()
        labels = np.eye(10)[columns["label"]] if one_hot_label else columns["label"].astype("u1")
        return images.reshape((-1, 784) if flatten else (-1, 1, 28, 28)), labels

    return pair("train"), pair("test")


def _scaled(pixels: Array) -> Array:
    out = np.empty(pixels.shape, np.float32)
    parts = (slice(row, row + _ROWS_PER_TASK) for row in range(0, len(pixels), _ROWS_PER_TASK))
    # Threads share the cost of touching the new pages, which is most of the work.
    list(ordered_map(lambda part: kernels.run.scale_pixels(pixels[part], out[part]), parts))
    return out
