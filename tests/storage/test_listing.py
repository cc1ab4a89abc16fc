"""Listing a folder: its order, and noticing what has changed."""

import os
import pickle

import numpy as np
import pytest

from feedmill.storage import listing
from feedmill.storage.files import ChangedError


def test_links_to_folders_are_followed_but_not_in_circles(tmp_path):
    for name in "root/a/1", "elsewhere/2":
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    os.symlink(tmp_path / "elsewhere", tmp_path / "root/b")
    os.symlink(tmp_path / "root", tmp_path / "root/a/up")
    os.symlink(tmp_path / "root/b", tmp_path / "elsewhere/again")
    assert listing.walk(str(tmp_path / "root")).paths() == ["a/1", "b/2"]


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
