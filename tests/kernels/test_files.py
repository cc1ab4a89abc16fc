"""The kernels that write and read many files."""

import os

import numpy as np
import pytest


@pytest.fixture
def write(run, tmp_path, absent):
    if os.name != "posix":
        absent("the kernel writes files only on POSIX")

    def write(names, starts, sizes):
        paths = b"".join(os.fsencode(tmp_path / name) + b"\0" for name in names)
        return run.write_files(paths, b"abcdef", np.array(starts), np.array(sizes))

    return write


@pytest.mark.parametrize("obstacle", ["a", "missing/b"])
def test_it_stops_at_the_first_failure_and_replaces_nothing(write, tmp_path, obstacle):
    assert write(["a", "猫", obstacle, "c"], [1, 6, 0, 0], [3, 0, 1, 1]) == 2
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"bcd", "猫": b""}


def test_a_file_that_does_not_fit_is_removed(write, tmp_path):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4, before[1]))
    try:
        written = write(["a", "b"], [0, 0], [4, 6])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (written, os.listdir(tmp_path)) == (1, ["a"])


def test_a_range_outside_the_buffer_is_refused(write, tmp_path):
    with pytest.raises(ValueError, match="do not fit"):
        write(["a", "b"], [0, 4], [1, 3])
    assert not os.listdir(tmp_path)


def test_reading_stops_at_a_file_that_has_changed_or_gone(run, write, tmp_path):
    write(["a", "猫", "c", "d"], [0, 6, 1, 2], [3, 0, 5, 1])
    paths = b"".join(os.fsencode(tmp_path / name) + b"\0" for name in "a猫cde")
    stamps = np.zeros((5, 4), np.int64)
    assert run.stamp_files(paths, stamps) == 4
    status = os.stat(tmp_path / "c")
    assert stamps[2].tolist() == [5, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    known = stamps[:, :2].copy()
    assert run.read_files(paths, known) == [b"abc", b"", b"bcdef", b"c"]
    os.utime(tmp_path / "d", ns=(1, 1))
    assert len(run.read_files(paths, known)) == 3
    os.truncate(tmp_path / "c", 2)
    assert run.read_files(paths, known) == [b"abc", b""]
