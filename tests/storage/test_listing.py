"""Listing a folder: its order, and noticing what has changed."""

import os
import pickle
import random

import numpy as np
import pytest

from feedmill.storage import listing
from feedmill.storage.files import ChangedError
from feedmill.storage.names import natural_key, natural_order


@pytest.mark.parametrize("seed", range(20))
def test_the_quick_order_is_the_natural_one(seed):
    rng = random.Random(seed)
    pieces = [*"000119aZ-_./é猫\udcff\U0001f600", "10", "9" * (70 if seed == 0 else 9)]
    paths = ["".join(rng.choices(pieces, k=rng.randrange(7))) for _ in range(300)]
    assert [paths[row] for row in natural_order(paths)] == sorted(paths, key=natural_key)


def test_a_cached_order_follows_the_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "_CACHED_ORDER_FILES", 0)
    (tmp_path / "a").mkdir()
    for name in "a/10", "a/9", "a1", ".hidden", "Thumbs.db":
        (tmp_path / name).touch()
    for _ in range(2):
        assert listing.walk(str(tmp_path)).paths() == ["a1", "a/9", "a/10"]
    (tmp_path / "a/9").rename(tmp_path / "a/11")
    files = listing.walk(str(tmp_path))
    assert [file.path for file in files] == [str(tmp_path / n) for n in ("a1", "a/10", "a/11")]
    assert files[1] is list(files)[1]


def test_a_file_that_changes_between_reads_is_noticed(tmp_path):
    (tmp_path / "a").write_bytes(b"one")
    os.symlink(tmp_path / "nowhere", tmp_path / "b")
    files, rows = listing.walk(str(tmp_path)), np.arange(2)
    assert files.sizes(rows).tolist() == [3, -1]
    assert files.as_first_seen(rows)[0].read() == b"one"
    entry = files.cache_entry("kind", version=1).path
    assert listing.walk(str(tmp_path)).cache_entry("kind", version=1).path == entry
    (tmp_path / "a").write_bytes(b"other")
    with pytest.raises(ChangedError):
        pickle.loads(pickle.dumps(files)).as_first_seen(rows)[0].read()
    assert listing.walk(str(tmp_path)).cache_entry("kind", version=1).path != entry
