"""The jobs, their peers, and the ratios that feedmill must reach and aims for."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks import augmentation, checks, ours, packing, parquet, peers, photos, text
from benchmarks.inputs import CIFAR


class Peer(NamedTuple):
    name: str
    side: Callable
    check: Callable | None = None  # In place of the job's, for output of another form.
    module: str | None = None  # Of a peer that is left out if it is not installed.


class Job(NamedTuple):
    input: str | None
    must_reach: float
    goal: float
    ours: Callable
    peers: list[Peer]  # The one that is known to be fastest comes first.
    check: Callable = checks.in_order
    expected: Callable | None = None  # Gives the right output where the peers do not.
    empty_cache: bool = False
    takes_stand_in: bool = True
    beats_without_c: str | None = None  # The peer that even the NumPy twins must beat.
    most_bytes: float | None = None  # What feedmill may store, as a multiple of the peer's.
    make: Callable | None = None  # `make(inputs, name)` writes an input that inputs.py does not.


def _photo_job(name, write, must_reach, goal, peer):
    """The recipe on the photos as `write` stores them."""
    return Job(
        name, must_reach, goal, partial(photos.ours, name=name),
        [peer._replace(check=photos.check_peer)], checks.in_any_order,
        expected=partial(photos.by_pillow, name=name), make=partial(photos.make, write),
    )  # fmt: skip


def _augmentation_job(name, write, must_reach, goal, job, peer):
    sides = [
        Peer(title, partial(peer, on_tensors=on_tensors), augmentation.check_peer)
        for title, on_tensors in [("v2, Pillow", False), ("v2, tensors", True)]
    ]
    return Job(
        name, must_reach, goal, partial(augmentation.ours, job=job), sides, checks.in_any_order,
        expected=partial(augmentation.step_by_step, job=job), make=partial(photos.make, write),
    )  # fmt: skip


def _packing_job(cut):
    peer = Peer("Grain", partial(packing.grain_packed, cut=cut))
    return Job(None, 5, 20, partial(packing.ours, cut=cut), [peer], partial(packing.check, cut=cut))


JOBS = {
    "tfrecord-raw": Job(
        "raw.tfrecord", 10, 20, ours.raw,
        [Peer("tf.data", peers.tf_raw),
         Peer("tfrecord", peers.tfrecord_package, checks.single_raw_rows, "tfrecord")],
        beats_without_c="tfrecord",
    ),
    "tfrecord-shuffled": Job(
        "raw.tfrecord", 7, 20, partial(ours.raw, shuffle=True),
        [Peer("tf.data", partial(peers.tf_raw, shuffle=True))], checks.in_any_order,
    ),
    "tfrecord-table": Job(
        "table.tfrecord", 4, 10, partial(ours.inferred, name="table.tfrecord"),
        [Peer("tf.data", peers.tf_table)],
    ),
    "tfrecord-tokens": Job(
        "tokens.tfrecord", 2.5, 8, ours.tokens, [Peer("tf.data", peers.tf_tokens)],
    ),
    "tfrecord-png": Job(
        "png.tfrecord", 4, 15, partial(ours.inferred, name="png.tfrecord"),
        [Peer("tf.data", partial(peers.tf_images, encoding="png"))],
    ),
    "tfrecord-jpeg": Job(
        "jpeg.tfrecord", 2, 2.5, partial(ours.inferred, name="jpeg.tfrecord"),
        [Peer("tf.data", partial(peers.tf_images, encoding="jpeg"))], expected=peers.pillow_jpeg,
    ),
    "tfrecord-write": Job(
        "mnist", 6, 12, partial(ours.write, name="out.tfrecord"),
        [Peer("TensorFlow", peers.tf_write)], checks.written_tfrecord,
    ),
    "idx-read": Job(
        "mnist", 2.2, 4, ours.idx, [Peer("gzip + NumPy", peers.gzip_idx)], empty_cache=True,
    ),
    "mnist-cached": Job(
        "mnist", 3, 5, ours.cached_mnist, [Peer("pickle + NumPy", peers.pickled_mnist)],
        takes_stand_in=False,  # load_mnist accepts only files with MNIST's checksums.
    ),
    "cifar-read": Job(
        CIFAR, 1.7, 3, ours.cifar, [Peer("tarfile + pickle", peers.tarfile_cifar)],
        empty_cache=True,
    ),
    "epoch": Job(
        "mnist", 1, 2, ours.epoch,
        [Peer("NumPy", peers.numpy_epoch), Peer("Paddle", peers.paddle_epoch, module="paddle"),
         Peer("PyTorch", peers.torch_epoch, module="torch"),
         Peer("tf.data", peers.tf_epoch, module="tensorflow")],
        checks.in_any_order,
    ),
    "augment": Job(
        None, 5, 15, ours.augment, [Peer("NumPy", peers.numpy_augment)], checks.augmented,
    ),
    "pack-whole": _packing_job(cut=False),
    "pack-cut": _packing_job(cut=True),
    "png-export": Job(
        "mnist", 4, 8, partial(ours.write, name="out", format="images"),
        [Peer("Pillow", peers.pillow_export)], checks.written_pngs, most_bytes=1.3,
    ),
    "parquet-images": Job(
        parquet.IMAGES, 15, 35, parquet.our_images, [Peer("datasets", parquet.hub_images)],
        checks.in_any_order,
    ),
    "parquet-tokens": Job(
        parquet.TOKENS, 3, 6, parquet.our_tokens, [Peer("datasets", parquet.hub_tokens)],
        parquet.check_tokens, make=parquet.make_tokens,
    ),
    "jsonl-read": Job(
        text.TOKENS, 0.5, 1, text.our_tokens,
        [Peer("pyarrow", text.arrow_tokens, text.check_arrow_tokens)], text.check_tokens,
        empty_cache=True, make=text.make_tokens,
    ),
    "csv-read": Job(
        text.TABLE, 0.2, 1, text.our_table, [Peer("pandas", text.pandas_table)], text.check_table,
        empty_cache=True, make=text.make_table,
    ),
    "photos": _photo_job(
        "photos", photos.write_folder, 2, 3, Peer("DataLoader", photos.torch_folder)
    ),
    "photos-augment": _augmentation_job(
        "photos", photos.write_folder, 2, 4, augmentation.classified, augmentation.torch_classified
    ),
    "segmentation": _augmentation_job(
        "pairs", augmentation.write_pairs, 1.5, 3,
        augmentation.segmented, augmentation.torch_segmented,
    ),
    "photos-tar": _photo_job(
        "photo-tars", photos.write_tars, 2.5, 4, Peer("webdataset", photos.webdataset_tars)
    ),
    "photos-tfrecord": _photo_job(
        "photos.tfrecord", photos.write_tfrecord, 1.6, 2.5, Peer("tf.data", photos.tf_records)
    ),
}  # fmt: skip
