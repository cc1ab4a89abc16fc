import gzip
import os
import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from feedmill import FormatError
from feedmill.storage.cache import CacheEntry
from feedmill.storage.files import LocalFile
from feedmill.storage.lazy import Lazy
from feedmill.storage.unpacked import seekable

CONTENT = bytes(range(256)) * 100


@pytest.fixture
def path(tmp_path, cache):
    (tmp_path / "a.gz").write_bytes(gzip.compress(CONTENT))
    return tmp_path / "a.gz"


def entry(path, kind="index.1", version=1):
    return CacheEntry([LocalFile(str(path))], kind, version=version)


def stored(cache):
    return [file for file in cache.rglob("*") if file.is_file() and file.suffix != ".lock"]


def test_an_entry_is_built_once_however_many_ask(path):
    calls = []

    def build():
        calls.append(time.sleep(0.05))
        return b"index"

    assert entry(path).get() is None
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(lambda _: entry(path).get_or_compute(build), range(4))) == [b"index"] * 4
        )
    assert len(calls) == 1
    assert os.listdir(path.parent) == ["a.gz"]


def test_a_changed_file_gets_a_new_entry_in_place_of_the_old(path, cache):
    entry(path).get_or_compute(lambda: b"old")
    entry(path, "index.12").get_or_compute(lambda: b"another kind")
    times = path.stat()
    path.write_bytes(bytes(times.st_size))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert entry(path).get_or_compute(lambda: b"new") == b"new"
    assert sorted(file.read_bytes()[:3] for file in stored(cache)) == [b"ano", b"new"]


def test_a_new_version_of_a_kind_never_reads_the_old_and_replaces_it(path, cache):
    entry(path).get_or_compute(lambda: b"old")
    assert entry(path, version=2).get() is None
    assert entry(path, version=2).get_or_compute(lambda: b"new") == b"new"
    assert [file.read_bytes()[:3] for file in stored(cache)] == [b"new"]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: b"X" + data[1:]])
def test_a_damaged_entry_is_rebuilt(path, damage):
    entry(path).get_or_compute(lambda: b"index")
    file = Path(entry(path).path)
    file.write_bytes(damage(file.read_bytes()))
    assert entry(path).get_or_compute(lambda: b"again") == entry(path).get() == b"again"


def test_a_cache_that_cannot_be_written_is_no_obstacle(path, monkeypatch):
    monkeypatch.setenv("FEEDMILL_CACHE", str(path / "below a file"))
    assert entry(path).get_or_compute(lambda: b"index") == b"index"
    assert seekable(LocalFile(str(path)), "gzip").read(300, 2) == CONTENT[300:302]


def test_an_unpacked_copy_is_made_on_first_use_and_again_once_deleted(path, cache):
    file = seekable(LocalFile(str(path)), "gzip")
    assert stored(cache) == []
    assert file.read(1000, 5) == CONTENT[1000:1005]
    assert [copy.read_bytes() for copy in stored(cache)] == [CONTENT]
    shutil.rmtree(cache)
    assert file.read() == pickle.loads(pickle.dumps(file)).read() == CONTENT


def test_a_damaged_stream_is_not_cached_as_whole(path, cache):
    path.write_bytes(path.read_bytes()[:-4])
    assert seekable(LocalFile(str(path)), "gzip", up_to_damage=True).read() == CONTENT
    with pytest.raises(FormatError, match="cut short"):
        seekable(LocalFile(str(path)), "gzip").read(0, 1)
    assert len(stored(cache)) == 1


def test_a_copy_that_would_not_fit_is_refused(path, cache, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match='shuffle="blocks"'):
        seekable(LocalFile(str(path)), "gzip").read()
    assert stored(cache) == []


def test_a_lazy_value_is_computed_once_and_not_pickled():
    lazy = Lazy()
    with pytest.raises(ZeroDivisionError):
        lazy.get(lambda: 1 / 0)
    assert (lazy.peek(), lazy.get(lambda: 1), lazy.get(lambda: 2)) == (None, 1, 1)
    assert pickle.loads(pickle.dumps(lazy)).peek() is None
