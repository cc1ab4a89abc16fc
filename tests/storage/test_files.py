import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from feedmill import FormatError
from feedmill.storage import descriptors
from feedmill.storage.files import LocalFile, MemoryFile, read_ranges, sample_digest
from feedmill.storage.progress import printable, progress

DATA = np.random.default_rng(0).integers(0, 256, (100, 300), np.uint8)


def local(path, content):
    path.write_bytes(content)
    return LocalFile(str(path))


@pytest.fixture
def files(tmp_path):
    return [local(tmp_path / str(number), row.tobytes()) for number, row in enumerate(DATA)]


def check_random_ranges(files, count, seed=0):
    rng = np.random.default_rng(seed)
    which, offsets, sizes = (rng.integers(0, most, count) for most in (len(files), 290, 10))
    out = np.zeros(sizes.sum(), np.uint8)
    read_ranges(files, which, offsets, sizes, out, np.cumsum(sizes) - sizes)
    spans = zip(which, offsets, sizes, strict=True)
    assert out.tobytes() == b"".join(DATA[i, a : a + n].tobytes() for i, a, n in spans)


def test_reading_and_seeking(files):
    for file in (files[0], MemoryFile("memory", DATA[0]), pickle.loads(pickle.dumps(files[0]))):
        assert file.read() == DATA[0].tobytes()
        assert (file.read(295, 50), file.read(400, 1)) == (DATA[0, 295:].tobytes(), b"")
        with file.stream() as stream:
            stream.seek(-10, os.SEEK_END)
            assert (stream.read(4), stream.tell()) == (DATA[0, 290:294].tobytes(), 294)
            assert (stream.readinto(bytearray(50)), stream.read()) == (6, b"")


@pytest.mark.parametrize("count", [0, 1, 500])
def test_ranges_from_any_mix_of_files(files, count):
    memory = [MemoryFile("memory", row) for row in DATA]
    for chosen in (files, files[:1], memory, memory[:1], files[:50] + memory[50:]):
        check_random_ranges(chosen, count)


def test_descriptors_are_bounded_and_closed_after_a_pass(files, absent):
    if not os.path.isdir("/proc/self/fd"):
        absent("open descriptors are counted through /proc")

    def held():
        links = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
        return len({file.address for file in files}.intersection(links))

    with descriptors.kept_open(), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: check_random_ranges(files, 300, seed), range(8)))
        assert 0 < held() <= 64
    assert held() == 0


@pytest.mark.parametrize("content", [b"abc", b"abcdefghi", b"ABCDEF"])
def test_a_file_that_changes_is_refused(tmp_path, content):
    file = local(tmp_path / "data", b"abcdef")
    version = file.version()
    assert local(tmp_path / "data", content).version() != version
    with pytest.raises(FormatError, match="changed or replaced after it was opened"):
        file.read()


def test_a_file_is_found_from_another_working_directory(tmp_path, monkeypatch):
    (tmp_path / "data").write_bytes(b"abc")
    monkeypatch.chdir(tmp_path)
    file = LocalFile("data")
    (tmp_path / "labels").write_bytes(b"123")
    monkeypatch.chdir(tmp_path.parent)
    assert file.read() == b"abc"
    assert file.sibling("labels").read() == b"123"
    assert sorted(other.read() for other in file.siblings()) == [b"123", b"abc"]


def test_a_content_sample_ignores_names_but_not_bytes(files):
    assert sample_digest(files) == sample_digest([MemoryFile("other", row) for row in DATA])
    assert sample_digest(files[:2]) != sample_digest(files[1::-1])


def test_progress_shows_only_in_a_terminal_and_cannot_steer_it(monkeypatch, capsys):
    monkeypatch.setattr("feedmill.storage.progress._QUIET_SECONDS", -1)
    for is_terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=is_terminal: answer)
        monkeypatch.setenv("TERM", "xterm")
        with progress("[red]name", 10, "rows") as advance:
            advance(5)
        assert ("[red]name" in capsys.readouterr().err) == is_terminal
    assert printable("é\x1b[2J\n") == "é\\x1b[2J\\n"
