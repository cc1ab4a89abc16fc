import contextlib
import errno
import gzip
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedmill as fm
from feedmill import kernels
from feedmill.storage import output
from feedmill.storage.disk import Volume
from feedmill.storage.folders import FolderPublication
from feedmill.storage.output import Publication, Sink, one_publication, publish


def add(publication, path, content, compression=None):
    with Sink(publication.draft(str(path)), compression) as sink:
        for at in range(0, len(content), 100):
            sink.write(content[at : at + 100])
        return sink.finish()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_files_appear_only_at_the_commit(tmp_path):
    with Publication(str(tmp_path / "new/set"), overwrite=False) as publication:
        add(publication, tmp_path / "new/a", b"one")
        add(publication, tmp_path / "new/b", b"")
        assert all(name.startswith(".") for name in contents(tmp_path / "new"))
        publication.commit()
    assert contents(tmp_path / "new") == {"a": b"one", "b": b""}
    (tmp_path / "ordinary").touch()
    assert (tmp_path / "new/a").stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_the_facts_describe_the_stored_bytes(tmp_path):
    content = os.urandom(1003)
    with Publication(str(tmp_path / "a"), overwrite=False) as publication:
        written = add(publication, tmp_path / "a", content, "gzip")
        publication.commit()
    stored, crc = (tmp_path / "a").read_bytes(), kernels.run.crc32c
    assert gzip.decompress(stored) == content
    assert (written.size, written.tail) == (len(stored), stored[-8:])
    assert (written.crc32c, written.head_crc32c) == (crc(stored), crc(stored[:256]))


def test_an_interrupted_publication_leaves_no_trace(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    for path in (tmp_path / "old", tmp_path / "new/folders/a"):
        with pytest.raises(KeyboardInterrupt), Publication(str(path), True) as publication:
            add(publication, path, b"new")
            raise KeyboardInterrupt
    assert contents(tmp_path) == {"old": b"old"}


def test_what_exists_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "a"
    with Publication(str(path), overwrite=False) as publication:
        add(publication, path, b"slower")
        publish(str(path), b"first", overwrite=False)
        with pytest.raises(FileExistsError, match="overwrite=True"):
            publication.commit()
    assert contents(tmp_path) == {"a": b"first"}
    publish(str(path), b"second", overwrite=True)
    assert contents(tmp_path) == {"a": b"second"}
    with pytest.raises(FileExistsError, match="not a file"):
        publish(str(tmp_path), b"", overwrite=True)


@pytest.mark.parametrize("renames", range(5))
def test_a_marker_covers_every_moment_at_which_a_set_is_mixed(tmp_path, monkeypatch, renames):
    old = {"a": b"old", "b": b"old", "c": b"old", "marker": b"done"}
    for name, content in old.items():
        (tmp_path / name).write_bytes(content)
    allowed, replace = iter(range(renames)), os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: (next(allowed), replace(*paths)))
    with Publication(str(tmp_path / "set"), overwrite=True) as publication:
        publication.replace(str(tmp_path / name) for name in "abc")
        for name in "ab":
            add(publication, tmp_path / name, b"new")
        with contextlib.suppress(StopIteration):
            publication.commit((str(tmp_path / "marker"), b"unfinished", b"done"))
    if renames in (1, 2, 3):
        assert contents(tmp_path)["marker"] == b"unfinished"
    else:
        new = {"a": b"new", "b": b"new", "marker": b"done"}
        assert contents(tmp_path) == (new if renames else old)


def test_the_next_writer_clears_up_after_a_killed_one(tmp_path, absent):
    if os.name != "posix":
        absent("only POSIX can tell that a writer is dead")
    script = """import os, sys
from feedmill.storage.output import Publication, Sink
Sink(Publication(sys.argv[1], False).draft(sys.argv[1])).write(b"half")
os._exit(0)"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a"], check=True)
    assert list(contents(tmp_path).values()) == [b"half"]
    publish(str(tmp_path / "a"), b"whole", overwrite=False)
    assert contents(tmp_path) == {"a": b"whole"}


@pytest.mark.parametrize("call", ["open", "fsync"])
def test_a_full_disk_is_reported_under_the_users_name_for_the_file(tmp_path, monkeypatch, call):
    def refuse(*args, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    target = "os.fsync" if call == "fsync" else "feedmill.storage.disk.open"
    monkeypatch.setattr(target, refuse, raising=False)
    with pytest.raises(OSError, match="No space left") as caught:
        publish(str(tmp_path / "a"), b"content", overwrite=False)
    assert caught.value.filename == str(tmp_path / "a")
    assert contents(tmp_path) == {}


FORMATS = ["tfrecord", "idx", "cifar", "images", "csv", "numpy"]


def marked(mark):
    return {"image": np.full((2, 32, 32, 3), mark, np.uint8), "label": np.full(2, mark)}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("old_splits", [("train", "test"), ("train",)])
def test_splits_of_two_runs_never_open_together(tmp_path, monkeypatch, format, old_splits):
    """The run is stopped at each of its renames in turn."""

    def write(folder, mark, splits):
        with one_publication():
            for split in splits:
                fm.write(marked(mark), folder, format=format, split=split, overwrite=True)

    def mark_of(folder, split):
        try:
            return fm.open(folder, split=split, format=format)["label"][0]
        except fm.FormatError as error:
            assert "unfinished" in str(error)
            return "unfinished"
        except ValueError as error:
            assert "split" in str(error)
            return "absent"

    def counted(rename):
        def run(*paths):
            if next(allowed, None) is None:
                raise Killed
            rename(*paths)

        return run

    seen = []
    while seen[-1:] != [(2, 2)]:
        write(folder := tmp_path / str(len(seen)), 1, old_splits)
        allowed = iter(range(len(seen)))
        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            for name in ("replace", "rename"):
                patch.setattr(os, name, counted(getattr(os, name)))
            write(folder, 2, ("train", "test"))
        seen.append((mark_of(folder, "train"), mark_of(folder, "test")))
    assert seen[0] == (1, 1 if "test" in old_splits else "absent")
    assert all("unfinished" in marks for marks in seen[1:-1])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("can_lock", [True, False])
def test_of_two_writers_of_one_name_one_gets_an_error(tmp_path, monkeypatch, format, can_lock):
    """They meet before the last check or, where a folder cannot be locked, even after it."""
    barrier = threading.Barrier(2, timeout=30)

    def after_meeting(step):
        return lambda *arguments, **options: (barrier.wait(), step(*arguments, **options))

    if can_lock:
        monkeypatch.setattr(output, "_publish", after_meeting(output._publish))
    else:
        monkeypatch.setattr(Volume, "locked", lambda *_: contextlib.nullcontext())
        kind = FolderPublication if format == "images" else Publication
        monkeypatch.setattr(kind, "_mark_unfinished", after_meeting(kind._mark_unfinished))

    def write(mark):
        shards = mark if format == "tfrecord" else None
        with contextlib.suppress(FileExistsError):
            fm.write(marked(mark), tmp_path / "a", format=format, split="train", shards=shards)
            return mark

    with ThreadPoolExecutor(2) as pool:
        (winner,) = filter(None, pool.map(write, [2, 3]))
    found = fm.open(tmp_path / "a")[:]
    assert all(np.array_equal(found[name], column) for name, column in marked(winner).items())
    assert not list(tmp_path.rglob(".*"))


def test_a_file_system_without_links_is_written_to(tmp_path, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    publish(str(tmp_path / "a"), b"content", overwrite=False)
    assert contents(tmp_path) == {"a": b"content"}


def test_many_shards_with_few_descriptors(tmp_path, absent):
    if os.name != "posix":
        absent("only POSIX has ulimit")
    script = """import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
import numpy as np, feedmill as fm
from feedmill.storage import random_reader
random_reader.MOST_BYTES = 0
for name in ("a.tfrecord", "b.tfrecord.gz"):
    fm.write({"n": np.arange(3000)}, path := f"{sys.argv[1]}/{name}", shards=100)
    for shuffle in (False, True, "blocks"):
        loader = fm.Loader(fm.open(path), 100, shuffle=shuffle, workers=16)
        assert sorted(n for batch in loader for n in batch["n"]) == list(range(3000))"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
