"""The jobs on photos: their inputs, feedmill's side, the peers' sides and the right output.

The recipe is ImageNet's: a full shuffle, a random resized crop to 224 pixels, and a random flip.
"""

import io
import os
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

import feedmill as fm
from benchmarks.checks import Output
from benchmarks.inputs import BATCH, write_examples
from feedmill import transforms

COUNT, CLASSES, SIDE, TARS = 4096, 10, 224, 8
RECIPE = (transforms.random_resized_crop(SIDE), transforms.random_flip())
# Width and height, as they are common in ImageNet.
_SIZES = [(500, 375), (500, 375), (375, 500), (500, 333)]
_SIZES += [(333, 500), (640, 480), (400, 300), (500, 500)]


def _real_files():
    """The photographs among the tests' real files."""
    return sorted(
        Path(os.environ.get("FEEDMILL_TEST_DATA", "../shared/data"), "photos").glob("*.jpg")
    )


def _stand_ins():
    rng = np.random.default_rng(0)
    for _ in range(20):
        smooth = Image.fromarray(rng.integers(0, 256, (30, 40, 3), np.uint8)).resize((640, 480))
        grain = rng.normal(0, 6, (480, 640, 1))
        yield Image.fromarray((np.asarray(smooth) + grain).clip(0, 255).astype(np.uint8))


def originals():
    return [Image.open(path).convert("RGB") for path in _real_files()] or list(_stand_ins())


def rows():
    """Each photo's JPEG and label. The files have ImageNet's sizes, and about 100 kB as there."""
    blobs = []
    for original in originals():
        for degrees in range(3):
            turned = original.rotate(degrees)
            for size in _SIZES:
                is_subsampled = len(blobs) % 4 == degrees
                quality, subsampling = (90, 2) if is_subsampled else (96, 0)
                out, image = io.BytesIO(), turned.resize(size, Image.Resampling.LANCZOS)
                image.save(out, "jpeg", quality=quality, subsampling=subsampling)
                blobs.append(out.getvalue())
    return [(blobs[number % len(blobs)], number % CLASSES) for number in range(COUNT)]


def write_folder(path):
    for number, (blob, label) in enumerate(rows()):
        (path / str(label)).mkdir(parents=True, exist_ok=True)
        (path / str(label) / f"p{number:04}.jpg").write_bytes(blob)


def write_tfrecord(path):
    write_examples(path, ({"image": blob, "label": [label]} for blob, label in rows()))


def write_tars(path):
    path.mkdir()
    samples = rows()
    for shard, numbers in enumerate(np.array_split(np.arange(COUNT), TARS)):
        with tarfile.open(path / f"{shard:06}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for number in numbers:
                blob, label = samples[number]
                for field, content in (("cls", b"%d" % label), ("jpg", blob)):
                    member = tarfile.TarInfo(f"{number:07}.{field}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))


def make(write, inputs, name):
    """Have `write(path)` make an input out of `rows()`."""
    print(f"Writing {inputs / name}", flush=True)
    inputs.mkdir(parents=True, exist_ok=True)
    write(inputs / f"{name}.partial")
    if not _real_files():
        note = "smooth noise in place of photographs; see FEEDMILL_TEST_DATA"
        (inputs / f"{name}.stand-in").write_text(note)
    (inputs / f"{name}.partial").rename(inputs / name)


def ours(inputs, name):
    def run():
        dataset = fm.open(inputs / name)
        for step in RECIPE:
            dataset = dataset.map(step)
        return fm.Loader(dataset, BATCH, shuffle=True)

    return run


def by_pillow(inputs, name):
    """Not timed. Pillow decodes each whole photo, and cuts and resizes it where feedmill drew."""
    crop, flip = RECIPE

    def run():
        stored = fm.open(inputs / name, decode=False)
        seeded = stored.map(lambda batch, seeds: batch | {"crop": seeds}, random=True)
        seeded = seeded.map(lambda batch, seeds: batch | {"flip": seeds}, random=True)
        for row in seeded:
            image = Image.open(io.BytesIO(row["image"])).convert("RGB")
            y, x = crop.geometry(image.size[::-1], row["crop"][None])[:2]
            box = np.concatenate([x.start, y.start, x.start + x.length, y.start + y.length])
            image = image.crop(box.tolist()).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
            if flip.geometry((SIDE, SIDE), row["flip"][None]).columns.flips_part[0]:
                image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            yield {"image": np.asarray(image)[None], "label": row["label"][None]}

    return run


def check_peer(batches):
    """A peer draws other crops, so only its amount of work can be checked."""
    shapes = [tuple(images.shape) for images, _ in batches]
    assert {shape[1:] for shape in shapes} == {(SIDE, SIDE, 3)}, shapes
    assert sum(shape[0] for shape in shapes) == COUNT, shapes
    return Output(f"{COUNT} rows")


def pillow_recipe():
    """A function from a Pillow image to an array, by torchvision's transforms."""
    from torchvision import transforms as vision

    steps = vision.Compose([vision.RandomResizedCrop(SIDE), vision.RandomHorizontalFlip()])
    return lambda image: np.array(steps(image))


def torch_workers(dataset, **options):
    """A DataLoader with a lasting worker for each core."""
    from torch.utils.data import DataLoader

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    options |= {"persistent_workers": True, "multiprocessing_context": "fork"}
    loader = DataLoader(dataset, num_workers=cores, **options)
    return lambda: loader


def torch_folder(inputs):
    from torchvision.datasets import ImageFolder

    return torch_workers(
        ImageFolder(inputs / "photos", pillow_recipe()), batch_size=BATCH, shuffle=True
    )


def webdataset_tars(inputs):
    """It shuffles the shards and a buffer of 1,000 samples, where feedmill shuffles fully."""
    import webdataset

    recipe, paths = pillow_recipe(), sorted(map(str, (inputs / "photo-tars").glob("*.tar")))
    samples = webdataset.WebDataset(paths, shardshuffle=TARS).shuffle(1000).to_tuple("jpg", "cls")
    samples = samples.map_tuple(lambda jpg: recipe(Image.open(io.BytesIO(jpg)).convert("RGB")), int)
    return torch_workers(samples.batched(BATCH), batch_size=None)


def tf_records(inputs):
    """TensorFlow's reference for ImageNet, which decodes only the crop and does not smooth."""
    import tensorflow as tf

    types = {"image": tf.string, "label": tf.int64}
    features = {name: tf.io.FixedLenFeature((), dtype) for name, dtype in types.items()}

    def prepare(record):
        row = tf.io.parse_single_example(record, features)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(row["image"]),
            tf.zeros((1, 0, 4)),
            min_object_covered=0,
            area_range=(0.08, 1),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([corner[:2], size[:2]], 0)
        image = tf.image.decode_and_crop_jpeg(row["image"], window, channels=3)
        image = tf.image.resize(tf.image.random_flip_left_right(image), (SIDE, SIDE))
        return tf.cast(image, tf.uint8), row["label"]

    records = tf.data.TFRecordDataset(str(inputs / "photos.tfrecord"))
    batches = records.map(prepare, tf.data.AUTOTUNE).batch(BATCH)
    return batches.prefetch(tf.data.AUTOTUNE).as_numpy_iterator
