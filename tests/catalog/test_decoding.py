"""CIFAR, EMNIST and QMNIST, from stand-ins in their layout, whose digests the table is given."""

import gzip
import hashlib
import io
import shutil
import struct
import tarfile
import zipfile

import numpy as np
import pytest

import feedmill as fm
from feedmill.catalog.named_datasets import Download, datasets
from feedmill.errors import FeedmillWarning


@pytest.fixture
def publish(monkeypatch):
    def change(name, files, rows=None, contents=None, with_sizes=True):
        dataset = datasets()[name]
        downloads = [
            Download(file, hashlib.md5(data).hexdigest(), len(data) if with_sizes else None)
            for file, data in files.items()
        ]
        family = dataset.family._replace(
            downloads=downloads, contents=contents or dataset.family.contents
        )
        splits = {
            k: s._replace(rows=(rows or {}).get(k, s.rows)) for k, s in dataset.splits.items()
        }
        monkeypatch.setitem(datasets(), name, dataset._replace(family=family, splits=splits))

    return change


def idx_images(rows):
    """Images that differ from each other and from their transposes, and their IDX file."""
    images = np.zeros((rows, 28, 28), np.uint8)
    images[:, 2, 20] = np.arange(rows) % 255 + 1
    return images, gzip.compress(struct.pack(">4I", 0x803, rows, 28, 28) + images.tobytes(), 1)


@pytest.mark.parametrize("number", [10, 100])
@pytest.mark.parametrize("form", ["mirror", "unpacking mirror", "binary", "folder", "keras"])
def test_cifar(real_data, publish, serve, home, number, form):
    small, name = real_data / "cifar" / "small", f"cifar{number}"
    expected = dict(np.load(small / "expected.npz"))
    python, binary = (small / f"cifar-{number}-{kind}.tar.gz" for kind in ("python", "binary"))
    with tarfile.open(python) as archive:
        inside = {m.name: archive.extractfile(m).read() for m in archive if m.isreg()}
    publish(
        name,
        {path.name: path.read_bytes() for path in (python, binary)},
        {"train": 100, "test": 28},
        {path.rpartition("/")[2]: hashlib.md5(data).hexdigest() for path, data in inside.items()},
    )
    if form == "mirror":
        serve(files={python.name: python.read_bytes()})
    elif form == "unpacking mirror":
        serve(files={python.name: gzip.decompress(python.read_bytes())})
    elif form == "binary":
        shutil.copy(binary, ".")
    elif form == "folder":
        for path, data in inside.items():
            (home / "project" / path).parent.mkdir(exist_ok=True)
            (home / "project" / path).write_bytes(data)
    else:
        folder = next(iter(inside)).partition("/")[0]
        (home / ".keras" / "datasets").mkdir(parents=True)
        repacked = gzip.compress(gzip.decompress(python.read_bytes()), 1)
        (home / ".keras" / "datasets" / f"{folder}-target_archive").write_bytes(repacked)
    if number == 100:
        expected["label"] = expected["fine_label"]
    for split, rows in (("train", slice(100)), ("test", slice(100, None))):
        batch = fm.load(name, split)[:]
        assert list(batch) == ["image", "label", "coarse_label"][: 2 + (number == 100)]
        for column, values in batch.items():
            assert np.array_equal(values, expected[column][rows])


def test_class_names_are_the_publishers(real_data):
    names = (real_data / "cifar" / "cifar10-meta-txt" / "batches.meta.txt").read_text().split()
    assert datasets()["cifar10"].classes["label"] == names
    mappings = list((real_data / "idx" / "emnist-mappings").iterdir())
    assert len(mappings) == 6
    for path in mappings:
        classes = datasets()[path.name.removesuffix("-mapping.txt")].classes["label"]
        codes = {int(row[0]): int(row[-1]) for row in map(str.split, path.read_text().splitlines())}
        assert len(classes) == max(codes) + 1
        assert all(classes[label] == chr(code) for label, code in codes.items())


@pytest.fixture
def letters(real_data):
    name = "emnist-letters-test-labels-idx1-ubyte.gz"
    images, stored = idx_images(20800)
    return images.swapaxes(1, 2), {
        "emnist-letters-test-images-idx3-ubyte.gz": stored,
        name: (real_data / "idx" / "emnist-labels" / name).read_bytes(),
    }


def test_emnist_comes_upright_from_its_zip(publish, serve, letters):
    upright, files = letters
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(f"gzip/{name}", data)
    publish("emnist-letters", {"gzip.zip": packed.getvalue()})
    serve(files={"gzip.zip": packed.getvalue()})
    test = fm.load("emnist-letters", "test")
    assert np.array_equal(test["image"], upright)
    assert np.bincount(test["label"]).tolist() == [0] + [800] * 26


def test_files_without_a_known_digest_are_used_with_a_warning(letters, tmp_path, cache):
    upright, files = letters
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with pytest.warns(FeedmillWarning, match="images-idx3-ubyte.gz: only the name and shape"):
        assert np.array_equal(fm.load("emnist-letters", "test", root=tmp_path)["image"], upright)
    assert list(cache.rglob("*.npy")) == []
    (tmp_path / next(iter(files))).write_bytes(idx_images(20799)[1])
    with pytest.raises(fm.DownloadError, match="content differs from EMNIST's"):
        fm.load("emnist-letters", "test", root=tmp_path)


def test_qmnist_takes_its_class_from_the_extended_labels(publish, serve, real_data):
    folder, name = real_data / "idx" / "qmnist", "qmnist-test-labels-idx2-int.gz"
    images, stored = idx_images(60000)
    files = {"qmnist-test-images-idx3-ubyte.gz": stored, name: (folder / name).read_bytes()}
    publish("qmnist", files, with_sizes=False)
    serve(files=files)
    test = fm.load("qmnist", "test")
    plain = gzip.decompress((folder / "qmnist-test-labels-idx1-ubyte.gz").read_bytes())
    assert test["label"].tolist() == list(plain[8:]) and np.array_equal(test["image"], images)
