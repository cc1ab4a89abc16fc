"""PaddlePaddle's readers, for `import feedmill.compat.paddle as paddle`."""

from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from feedmill import readers
from feedmill.catalog.loading import load
from feedmill.compat.namespace import Namespace, not_covered
from feedmill.core.dataset import Dataset
from feedmill.kernels.codes import Array
from feedmill.readers import batch
from feedmill.readers.reader import Reader

__all__ = ["batch", "dataset", "reader"]

_Samples = Reader[tuple[Array, int]]

_SCOPE = (
    "feedmill.compat.paddle covers only paddle.batch, the decorators of paddle.reader, "
    "paddle.dataset.mnist and paddle.dataset.cifar."
)
_BLOCK_ROWS = 100
# Paddle reads data_batch_1 to 5 in the order in which the official archive holds them.
_CIFAR10_FILE_ORDER = [3, 2, 1, 4, 0]


def _samples(data: Dataset, scale: Callable[[Array], Array], cycle: bool = False) -> _Samples:
    def samples() -> Generator[tuple[Array, int]]:
        while True:
            for start in range(0, len(data), _BLOCK_ROWS):
                block = data[start : start + _BLOCK_ROWS]
                images = scale(block["image"]).reshape(len(block["image"]), -1)
                yield from zip(images, block["label"].tolist(), strict=True)
            if not cycle:
                return

    return Reader(samples)


def _mnist_pixels(images: Array) -> Array:
    return images.astype(np.float32) / 255 * 2 - 1  # Each step rounds, as it does in Paddle.


def _cifar_pixels(images: Array) -> Array:
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2)).astype(np.float32) / 255


def _mnist_train() -> _Samples:
    """Pairs of 784 float32 pixels in [-1, 1] and an int label."""
    return _samples(load("mnist", "train"), _mnist_pixels)


def _mnist_test() -> _Samples:
    """Pairs of 784 float32 pixels in [-1, 1] and an int label."""
    return _samples(load("mnist", "test"), _mnist_pixels)


def _train10(cycle: bool = False) -> _Samples:
    """Pairs of 3072 float32 pixels in [0, 1], a colour after another, and an int label."""
    data = load("cifar10", "train")
    files = np.arange(len(data)).reshape(len(_CIFAR10_FILE_ORDER), -1)
    return _samples(data.select(files[_CIFAR10_FILE_ORDER].ravel()), _cifar_pixels, cycle)


def _test10(cycle: bool = False) -> _Samples:
    """Pairs of 3072 float32 pixels in [0, 1], a colour after another, and an int label."""
    return _samples(load("cifar10", "test"), _cifar_pixels, cycle)


def _train100() -> _Samples:
    """As `train10`, with the fine labels of CIFAR-100."""
    return _samples(load("cifar100", "train"), _cifar_pixels)


def _test100() -> _Samples:
    """As `test10`, with the fine labels of CIFAR-100."""
    return _samples(load("cifar100", "test"), _cifar_pixels)


reader = Namespace(
    "paddle.reader", _SCOPE, **{name: getattr(readers, name) for name in readers.__all__}
)
dataset = Namespace(
    "paddle.dataset",
    _SCOPE,
    mnist=Namespace("paddle.dataset.mnist", _SCOPE, train=_mnist_train, test=_mnist_test),
    cifar=Namespace(
        "paddle.dataset.cifar",
        _SCOPE,
        train10=_train10,
        test10=_test10,
        train100=_train100,
        test100=_test100,
    ),
)


def __getattr__(name: str) -> Any:
    raise not_covered(f"paddle.{name}", _SCOPE)
