"""Names, `load_mnist` and the array cache."""

import itertools
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from catalog.mirror_server import IMAGES

import feedmill as fm
from feedmill.catalog.named_datasets import datasets, is_dataset_name, lookup
from feedmill.storage.output import Sink


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("CIFAR-10", "cifar10"),
        ("cifar_100", "cifar100"),
        ("FashionMNIST", "fashion-mnist"),
        ("emnist/letters", "emnist-letters"),
    ],
)
def test_spelling_is_forgiving(spelling, name):
    assert lookup(spelling).name == name


def test_paths_are_not_names():
    assert not any(map(is_dataset_name, ["./mnist", "mnist/", "/mnist", "mnist.npz", ""]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["minst"], "Did you mean 'mnist'"),
        (["cifar"], "'cifar10' or 'cifar100'"),
        (["imagenet"], "The names are mnist, "),
        (["mnist", "val"], "no split 'val': only 'train', 'test'"),
    ],
)
def test_an_unknown_name_gets_advice(arguments, message):
    with pytest.raises(ValueError, match=message):
        fm.load(*arguments)


def test_every_file_in_the_table_can_be_verified():
    for dataset in datasets().values():
        family = dataset.family
        assert all(len(bytes.fromhex(d.digest)) in (16, 32) for d in family.downloads)
        # Without a digest of its own, a file is taken on its name, which must then be telling.
        assert all(f in family.contents or f.startswith(f"{family.name}-") for f in dataset.files)


def test_load_mnist_gives_what_the_book_does(real_data, mnist):
    for normalize, flatten, one_hot in itertools.product([True, False], repeat=3):
        pairs = fm.load_mnist(normalize, flatten, one_hot, root=real_data / "mnist")
        for (x, t), (images, labels) in zip(pairs, mnist.values(), strict=True):
            images = images.astype(np.float32) / 255 if normalize else images
            images = images.reshape((-1, 784) if flatten else (-1, 1, 28, 28))
            labels = (labels[:, None] == np.arange(10)).astype(float) if one_hot else labels
            for found, expected in ((x, images), (t, labels)):
                assert found.dtype == expected.dtype and np.array_equal(found, expected)
                assert type(found) is np.ndarray
                found[...] = 7  # The next round would see this if it reached the cache.


def test_a_loaded_dataset(real_data, is_mnist, cache):
    test = fm.load("mnist", "t10k", root=real_data / "mnist")
    assert test.schema == {
        "image": fm.Field("uint8", (28, 28)),
        "label": fm.Field("int64", classes=list("0123456789")),
    }
    test[:]["image"][...] = 0
    pickled = pickle.dumps(test)
    assert len(pickled) < 2000 and is_mnist(fm.load("mnist", "test"))
    (path,) = cache.rglob("*.image.npy")
    assert np.array_equal(np.load(path, mmap_mode="r"), test["image"])
    shutil.rmtree(cache)
    assert is_mnist(test) and is_mnist(pickle.loads(pickled))


@pytest.mark.parametrize("name", ["*.image.npy", "*.label.npy", "*.json"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-8],
        lambda data: data + b"\0",
        lambda data: data[:-30] + bytes([data[-30] ^ 1]) + data[-29:],
    ],
)
def test_a_damaged_entry_is_replaced(serve, is_mnist, cache, name, damage):
    mirror = serve()
    fm.load("mnist", "test")
    (path,) = cache.rglob(name)
    sound = path.read_bytes()
    path.write_bytes(damage(sound))
    assert is_mnist(fm.load("mnist", "test"))
    assert path.read_bytes() == sound and mirror.offsets() == [0]


def test_a_damaged_download_is_fetched_again(serve, is_mnist, cache):
    mirror = serve()
    fm.load("mnist", "test")
    for path in [*cache.rglob("*.npy"), *cache.rglob(IMAGES)]:
        path.write_bytes(path.read_bytes()[:1000])
    assert is_mnist(fm.load("mnist", "test"))
    assert mirror.offsets() == [0, 0]


def test_an_unwritable_cache(serve, is_mnist, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FEEDMILL_CACHE", str(tmp_path / "file"))
    mirror = serve()
    script = "import feedmill as fm; print([len(fm.load('mnist', 'test')) for _ in 'ab'])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[10000, 10000]\n"
    assert mirror.offsets() == [0]


def test_memory_serves_on_a_full_disk(real_data, is_mnist, cache, monkeypatch):
    def refuse(sink, data):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Sink, "write", refuse)
    assert is_mnist(fm.load("mnist", "test", root=real_data / "mnist"))
    assert [p.name for p in cache.rglob("*") if p.is_file() and p.suffix != ".lock"] == []
