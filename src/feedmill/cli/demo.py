"""`feedmill demo`: from IDX files through TFRecord shards to a trained classifier."""

import contextlib
import io
import os
import time
from collections.abc import Iterator

import click
import numpy as np

from feedmill import kernels, transforms
from feedmill.cli.softmax import Softmax
from feedmill.core.dataset import Dataset
from feedmill.core.field import fixed_size, listed, require_columns
from feedmill.errors import SchemaError
from feedmill.formats import reading, writing
from feedmill.kernels.codes import Array
from feedmill.pipeline.loader import Loader
from feedmill.storage.output import publish
from feedmill.storage.places import as_path
from feedmill.storage.progress import printable, progress

_SAMPLE = os.path.join(os.path.dirname(__file__), "demo_data")
_SHARDS = 4
_BATCH_SIZE = 256
_FEWEST_EPOCHS, _FEWEST_STEPS = 3, 200
_FIRST_RATE = 0.01
_HELD_OUT = 0.2


@click.command("demo")
@click.argument("path", required=False)
@click.option(
    "--output",
    default="feedmill-demo",
    show_default=True,
    metavar="FOLDER",
    help="Where the shards and the contact sheet go. An earlier run's are replaced.",
)
def command(path: str | None, output: str) -> None:
    """Go from IDX files to a trained classifier.

    Reads the IDX files at PATH, writes TFRecord shards, trains a softmax classifier on shuffled
    batches from them, and saves a contact sheet. Without PATH, it uses the 1,200 Fashion-MNIST
    images that come with feedmill.

    \b
    Example:
      feedmill demo
    """
    output = as_path(output)
    train, test = _train_and_test(_SAMPLE if path is None else path)
    labels = np.unique(np.concatenate([train["label"], test["label"]]))
    origin = "Fashion-MNIST, as bundled" if path is None else path
    _print_fact("Data", f"{origin}: {len(train):,} training and {len(test):,} test images")
    _print_fact("Kernels", kernels.active())

    with _timed("Read IDX", len(train) + len(test)):
        _read_all(Loader(train, _BATCH_SIZE), Loader(test, _BATCH_SIZE))
    paths = [os.path.join(output, f"{split}.tfrecord") for split in ("train", "test")]
    with _timed("Write TFRecord", len(train) + len(test)):
        writing.write(train, paths[0], shards=min(_SHARDS, len(train)), overwrite=True)
        writing.write(test, paths[1], overwrite=True)
    train, test = map(reading.open, paths)
    loader = Loader(_scaled(train), _BATCH_SIZE, shuffle=True)
    with _timed("Shuffled epoch", len(train)):
        _read_all(loader)

    model = Softmax(fixed_size(train.schema["image"].shape), len(labels))
    epochs = max(_FEWEST_EPOCHS, -(-_FEWEST_STEPS // len(loader)))
    with _timed(f"Train {epochs} epochs", epochs * len(train)):
        _train(model, loader, labels, epochs, epochs * len(train))
    right = sum(
        int((labels[model.scores(batch["image"]).argmax(axis=1)] == batch["label"]).sum())
        for batch in Loader(_scaled(test), _BATCH_SIZE)
    )
    _print_fact("Test accuracy", f"{right / len(test):.1%} ({right:,} of {len(test):,})")

    sheet, sheet_path = io.BytesIO(), os.path.join(output, "sheet.png")
    train.show().save(sheet, "PNG")
    publish(sheet_path, sheet.getvalue(), overwrite=True)
    _print_fact("Shards", os.path.join(output, "*.tfrecord*"))
    _print_fact("Contact sheet", sheet_path)


def _train_and_test(path: str) -> tuple[Dataset, Dataset]:
    """The place's two splits or, if it has just one, two parts of that."""
    names = reading.splits(path, format="idx")
    if len(names) < 2:
        train, test = _labelled(path, None).split(_HELD_OUT)
    elif {"train", "test"} <= set(names):
        train, test = _labelled(path, "train"), _labelled(path, "test")
    else:
        raise ValueError(
            f"{path} has the splits {listed(names)}, not 'train' and 'test'; name one image file"
        )
    if not (len(train) and len(test)):
        raise ValueError(f"{path} has too few images to train on some and test on others")
    shapes = [part.schema["image"].shape for part in (train, test)]
    if shapes[0] != shapes[1]:
        raise SchemaError(f"{path} has training images of {shapes[0]} but test ones of {shapes[1]}")
    return train, test


def _labelled(path: str, split: str | None) -> Dataset:
    dataset = reading.open(path, split=split, format="idx")
    remedy = f" The demo needs an image file and a label file for each split in {path}."
    require_columns(["image", "label"], dataset.schema, remedy)
    image, label = dataset.schema["image"], dataset.schema["label"]
    if image.dtype != np.uint8 or len(image.shape) not in (2, 3):
        raise SchemaError(f"the demo needs images of 8-bit pixels, but {path} has {image!r}")
    if label.shape or label.dtype.kind not in "biu":
        raise SchemaError(f"the demo needs one class for each image, but {path} has {label!r}")
    return dataset.select_columns(["image", "label"])


def _scaled(dataset: Dataset) -> Dataset:
    return dataset.map(transforms.normalize())


def _read_all(*loaders: Loader) -> None:
    for loader in loaders:
        for _ in loader:
            pass


def _train(model: Softmax, loader: Loader, labels: Array, epochs: int, rows: int) -> None:
    done = 0
    with progress("Training", rows, "rows") as advance:
        for _ in range(epochs):
            for batch in loader:
                classes = np.searchsorted(labels, np.asarray(batch["label"]))
                model.step(batch["image"], classes, _FIRST_RATE * (1 - done / rows))
                done += len(classes)
                advance(len(classes))


@contextlib.contextmanager
def _timed(what: str, images: int) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds = time.perf_counter() - started
    _print_fact(what, f"{seconds:6.3f} s {images / seconds:>12,.0f} images/s")


def _print_fact(what: str, text: str) -> None:
    click.echo(f"{what:<18}{printable(text)}")
