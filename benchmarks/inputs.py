"""The input files. Other tools write them, never feedmill."""

import gzip
import io
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

BATCH = 256
CIFAR = "cifar-10-python.tar.gz"
MNIST_SPLITS = {"train": 60_000, "t10k": 10_000}
MNIST_NAMES = [f"{s}-{k}-ubyte.gz" for s in MNIST_SPLITS for k in ("images-idx3", "labels-idx1")]
TABLE_FLOATS = [f"f{number}" for number in range(13)]
TABLE_INTS = [f"c{number}" for number in range(26)]
MEAN, STD = np.float32([125, 123, 114]), np.float32([63, 62, 67])
_FROM_MNIST = ("mnist", "raw.tfrecord", "png.tfrecord", "mnist.parquet")


def read_mnist(inputs: Path, split: str = "train"):
    """Images and labels as they are stored, both uint8."""
    with gzip.open(inputs / "mnist" / f"{split}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 28, 28)
    with gzip.open(inputs / "mnist" / f"{split}-labels-idx1-ubyte.gz") as file:
        return images, np.frombuffer(file.read(), np.uint8, offset=8)


def mnist_in_memory(inputs: Path):
    images, labels = read_mnist(inputs)
    return images.copy(), labels.astype(np.int64)


def noise_images():
    """The input of `augment`, whose speed does not depend on what the pixels show."""
    return np.random.default_rng(0).integers(0, 256, (50_000, 32, 32, 3), np.uint8)


def _scribble(rng):
    image = Image.new("L", (28, 28))
    points = rng.integers(5, 23, 8).tolist()
    ImageDraw.Draw(image).line(points, fill=255, width=3)
    return np.asarray(image.filter(ImageFilter.BoxBlur(0.4)))


def _mnist_stand_in():
    rng = np.random.default_rng(0)
    for count in MNIST_SPLITS.values():
        images = np.stack([_scribble(rng) for _ in range(count)])
        for array in (images, rng.integers(0, 10, count, np.uint8)):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            yield gzip.compress(header + array.tobytes(), 6)


def _tiles(rng):
    """128 images of 32x32 that are smooth with a little grain, as photographs are."""
    coarse = rng.integers(0, 200, (128, 6, 6, 1)) + rng.integers(0, 56, (128, 6, 6, 3))
    smooth = np.stack([Image.fromarray(c).resize((32, 32)) for c in coarse.astype(np.uint8)])
    return np.clip(smooth + rng.normal(0, 6, (128, 32, 32, 1)), 0, 255).astype(np.uint8)


def _encoded(pixels, format, **options):
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, format, **options)
    return out.getvalue()


def _rows(name, inputs, rng):
    if name in _FROM_MNIST:
        for image, label in zip(*read_mnist(inputs), strict=True):
            blob = image.tobytes() if name == "raw.tfrecord" else _encoded(image, "PNG")
            yield {"image": blob, "label": [label]}
    elif name == "table.tfrecord":
        for _ in range(100_000):
            values = [*rng.normal(size=13), *rng.integers(0, 2 ** rng.integers(3, 32, 26))]
            row = {key: [v] for key, v in zip(TABLE_FLOATS + TABLE_INTS, values, strict=True)}
            yield row | {"label": [rng.integers(2)]}
    elif name == "tokens.tfrecord":
        for length in rng.integers(16, 512, 50_000):
            yield {"tokens": rng.integers(0, 50_000, length).tolist()}
    else:
        tiles = _tiles(rng)
        for number in range(4096):
            mosaic = tiles[rng.integers(0, 128, (8, 8))].swapaxes(1, 2).reshape(256, 256, 3)
            yield {"image": _encoded(mosaic, "JPEG", quality=90), "label": [number % 10]}


def write_examples(path, rows):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            for key, values in row.items():
                feature = example.features.feature[key]
                if isinstance(values, bytes):
                    feature.bytes_list.value.append(values)
                elif isinstance(values[0], float):
                    feature.float_list.value.extend(values)
                else:
                    feature.int64_list.value.extend(values)
            writer.write(example.SerializeToString())


def _write_cifar(path, rng):
    planes = np.resize(_tiles(rng).transpose(0, 3, 1, 2), (10_000, 3072))
    members = {"batches.meta": {b"label_names": [b"class%d" % label for label in range(10)]}}
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        members[name] = {b"data": planes, b"labels": rng.integers(0, 10, 10_000).tolist()}
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        for name, content in members.items():
            data = pickle.dumps(content, protocol=4)
            entry = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def _write_hub_mnist(path, inputs):
    import datasets

    images, labels = read_mnist(inputs)
    label = datasets.ClassLabel(names=list("0123456789"))
    features = datasets.Features(image=datasets.Image(), label=label)
    cells = [{"bytes": _encoded(pixels, "PNG"), "path": None} for pixels in images]
    datasets.Dataset.from_dict({"image": cells, "label": labels.tolist()}, features).to_parquet(
        path
    )


def _note_path(inputs, name):
    return inputs / f"{'mnist' if name in _FROM_MNIST else name}.stand-in"


def stand_in_note(inputs: Path, name: str) -> str | None:
    """What stands in for real data in an input that `make` wrote, if anything does."""
    path = _note_path(inputs, name)
    return path.read_text() if path.exists() else None


def make(inputs: Path, name: str, mnist: Path | None) -> None:
    """Write an input, unless it is there already."""
    path, draft, rng = inputs / name, inputs / f"{name}.partial", np.random.default_rng(0)
    if name in _FROM_MNIST[1:]:
        make(inputs, "mnist", mnist)
    if path.exists():
        return
    print(f"Writing {path}", flush=True)
    inputs.mkdir(parents=True, exist_ok=True)
    if name == "mnist":
        draft.mkdir(exist_ok=True)
        files = [(mnist / n).read_bytes() for n in MNIST_NAMES] if mnist else _mnist_stand_in()
        for file_name, content in zip(MNIST_NAMES, files, strict=True):
            (draft / file_name).write_bytes(content)
        _note_path(inputs, name).unlink(missing_ok=True)
        if not mnist:
            _note_path(inputs, name).write_text("random strokes in place of MNIST; see --mnist")
    elif name == "mnist.parquet":
        _write_hub_mnist(draft, inputs)
    elif name == CIFAR:
        _write_cifar(draft, rng)
    else:
        write_examples(draft, _rows(name, inputs, rng))
    if name in (CIFAR, "jpeg.tfrecord"):
        _note_path(inputs, name).write_text("smooth noise in place of photographs")
    draft.rename(path)
