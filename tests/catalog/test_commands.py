"""`feedmill datasets`, `download` and `cache`."""

import re
import shutil

import pytest

import feedmill as fm
from feedmill.cli import main
from feedmill.storage.cache import CacheEntry
from feedmill.storage.files import LocalFile


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        printed = "".join(capsys.readouterr())
        assert exit.value.code == status, printed
        return printed

    return run


def test_datasets_says_what_is_here(run, real_data):
    folder = real_data / "mnist"
    assert len(re.findall(r"(?m) no$", run("datasets"))) == 12
    listing = run("datasets", "--root", folder)
    assert re.findall(r"(?m)^(\S+) .* files in (.*)", listing) == [("mnist", str(folder))]
    fm.load("mnist", "test", root=folder)
    assert re.search(r"(?m)^mnist +60,000 +10,000 .* test cached$", run("datasets"))


def test_datasets_describes_one(run):
    printed = run("datasets", "Fashion_MNIST")
    assert all(text in printed for text in ("Ankle boot", "MIT", "1708.07747", "bcebos.com"))


def test_download_makes_a_dataset_work_offline(run, serve, is_mnist, mnist_files, tmp_path):
    mirror = serve()
    assert "60,000 train and 10,000 test images, cached in" in run("download", "MNIST")
    assert is_mnist(fm.load("mnist", download=False), "train")
    run("download", "mnist", "--root", tmp_path / "new")
    assert {path.name: path.read_bytes() for path in (tmp_path / "new").iterdir()} == mnist_files
    assert len(mirror.requests) == 4


def test_download_failures(run):
    assert "FEEDMILL_OFFLINE" in run("download", "cifar10", status=1)
    assert "Did you mean 'cifar10'" in run("download", "cifar1O", status=1)
    run("download", status=2)


def test_clear_empties_the_cache(run, serve, cache, real_data):
    serve()
    run("download", "mnist", "--split", "test")
    CacheEntry([LocalFile(__file__)], "index", version=1).get_or_compute(lambda: bytes(2_000_000))
    printed = run("cache")
    assert str(cache) in printed and re.search(r"mnist +9\.6 MB\n +total +11\.6 MB", printed)
    assert "(11.6 MB)" in run("cache", "clear")
    assert list(cache.iterdir()) == []
    cache.rmdir()
    assert "0 files" in run("cache", "clear") and "0.0 MB" in run("cache")


def test_clear_leaves_everything_else(run, cache, real_data, tmp_path):
    fm.load("mnist", "test", root=real_data / "mnist")
    names = ["thesis.tex", "v1/notes", "v1/datasets/mine/a.npy", "v1/datasets/mnist/mine.npy"]
    others = [cache / name for name in [*names, "v1/derived/a.lock", "v1/derived/b/c.lock"]]
    others.append(tmp_path / "t10k-labels-idx1-ubyte.gz")
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(__file__, path)
    (cache / "v1" / "datasets" / "kmnist").symlink_to(tmp_path, target_is_directory=True)
    run("cache", "clear")
    assert all(path.exists() for path in others)
    assert list(cache.rglob("mnist.test.*")) == []
