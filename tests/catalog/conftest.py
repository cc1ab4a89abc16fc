"""A machine with no datasets on it, and mirrors on 127.0.0.1."""

import gzip
import os

import numpy as np
import pytest
from catalog.mirror_server import Mirror

from feedmill.catalog import folders
from feedmill.storage import retries


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch, cache):
    """An empty home folder. The current folder and the cache are empty too."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "project").mkdir()
    monkeypatch.chdir(folder / "project")
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith(("KERAS", "SSL_CE")):
            monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    monkeypatch.setattr(folders, "SYSTEM_FOLDERS", [])
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.001)
    return folder


@pytest.fixture(scope="session")
def mnist_files(real_data):
    return {path.name: path.read_bytes() for path in (real_data / "mnist").glob("*.gz")}


@pytest.fixture(scope="session")
def mnist(mnist_files):
    """Each split's images and labels, read without feedmill."""

    def values(name, offset):
        return np.frombuffer(gzip.decompress(mnist_files[name]), np.uint8, offset=offset)

    return {
        split: (
            values(f"{stem}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28),
            values(f"{stem}-labels-idx1-ubyte.gz", 8),
        )
        for split, stem in (("train", "train"), ("test", "t10k"))
    }


@pytest.fixture
def is_mnist(mnist):
    def compare(dataset, split="test"):
        images, labels = mnist[split]
        return np.array_equal(dataset["image"], images) and np.array_equal(dataset["label"], labels)

    return compare


@pytest.fixture
def serve(mnist_files, monkeypatch):
    """`serve(*script)` starts a mirror, and adds it to those that feedmill uses."""
    started = []

    def start(*script, files=mnist_files, **options):
        started.append(Mirror(files, script, **options))
        monkeypatch.setenv("FEEDMILL_MIRROR", ",".join(mirror.url for mirror in started))
        monkeypatch.delenv("FEEDMILL_OFFLINE", raising=False)
        return started[-1]

    yield start
    for mirror in started:
        mirror.close()
