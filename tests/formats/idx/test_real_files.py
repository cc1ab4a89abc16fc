"""MNIST, and the IDX files that other people's tools wrote."""

import gzip
import hashlib
from pathlib import Path

import numpy as np
import pytest

import feedmill as fm
from feedmill.errors import FeedmillWarning

BROKEN = {
    "datumaro/t10k-images-idx3-ubyte.gz": r"\(2352, 28, 28\).*counts values.*should be 3",
    "datumaro/train-images-idx3-ubyte.gz": r"\(1568, 28, 28\).*counts values.*should be 2",
    "kmnist/t10k-images-idx3-ubyte.gz": "cut short.*82,815.*7,840,016",
}


@pytest.mark.parametrize(
    ("split", "rows", "md5s"),
    [
        ("train", 60_000, "6bbc9ace898e44ae57da46a324031adb a25bea736e30d166cdddb491f175f624"),
        ("test", 10_000, "2646ac647ad5339dbf082846283269ea 27ae3e4e09519cfbb04c329615203637"),
    ],
)
def test_mnist_survives_tfrecord_byte_for_byte(real_data, tmp_path, split, rows, md5s):
    dataset = fm.open(real_data / "mnist", split=split)
    assert len(dataset) == rows
    fm.write(dataset, tmp_path / "a.tfrecord", shards=3)
    paths = fm.write(fm.open(tmp_path / "a.tfrecord"), tmp_path / "idx", format="idx", split=split)
    assert [hashlib.md5(Path(path).read_bytes()).hexdigest() for path in paths] == md5s.split()


def test_mnists_first_labels(real_data):
    labels = fm.open(real_data / "mnist", split="train")["label"]
    assert labels[:8].tolist() == [5, 0, 4, 1, 9, 2, 1, 3]


def test_every_sound_file_equals_idx2numpys_reading(real_data, oracle):
    folder = real_data / "idx"
    paths = set(folder.glob("*/*-idx[0-9]-*")) - {folder / name for name in BROKEN}
    assert len(paths) == 17
    for path in paths:
        content = gzip.decompress(path.read_bytes()) if path.suffix else path.read_bytes()
        expected = oracle("idx2numpy").convert_from_string(content)
        assert np.array_equal(fm.read_idx(path), expected)
        assert len(fm.open(path)) == len(expected)


@pytest.mark.parametrize("name", BROKEN)
@pytest.mark.parametrize("read", [fm.read_idx, fm.open])
def test_broken_files(real_data, read, name):
    with pytest.raises(fm.FormatError, match=BROKEN[name]):
        read(real_data / "idx" / name)


@pytest.mark.parametrize(("folder", "rows"), [("kmnist", 105), ("datumaro", 3)])
def test_rows_of_broken_files_can_be_rescued(real_data, folder, rows):
    path = real_data / "idx" / folder
    with pytest.warns(FeedmillWarning, match=r"costs [\d,]+ of its"):
        dataset = fm.open(path, split="test", on_error="skip")
    with gzip.open(path / "t10k-images-idx3-ubyte.gz") as file:
        assert dataset["image"].tobytes() == file.read(16 + 784 * rows)[16:]


@pytest.mark.parametrize(
    ("folder", "rows"),
    [
        ("emnist-labels", {"train": 124_800, "test": 20_800}),
        ("jpg-png-to-mnist", {"train": 10, "test": 10}),
        ("mnist-regzipped", {"test": 10_000}),
        ("notmnist", {"test": 10_000}),
    ],
)
def test_folders(real_data, folder, rows):
    path = real_data / "idx" / folder
    assert {split: len(fm.open(path, split=split)["label"]) for split in fm.splits(path)} == rows


def test_qmnists_table_equals_its_text_form_and_is_written_back(real_data, tmp_path):
    folder = real_data / "idx" / "qmnist"
    table = np.loadtxt(folder / "qmnist-test-labels.tsv.gz", np.int64)
    dataset = fm.open(folder, format="idx")
    assert np.array_equal(dataset["label"], table[:, 0])
    assert np.array_equal(dataset["label_extra"], table[:, 1:])
    (path,) = fm.write(dataset, tmp_path, format="idx")
    with gzip.open(folder / "qmnist-test-labels-idx2-int.gz") as original:
        assert Path(path).read_bytes() == original.read()
    assert fm.open(path).schema == dataset.schema
