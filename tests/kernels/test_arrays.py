"""Ranges, pixels and the permutation, against NumPy and against each other."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest

from feedmill.kernels import codes, twins

DATA = np.random.default_rng(0).integers(0, 256, 6000, np.uint8)


def ints(*values):
    return np.array(values, np.int64)


@pytest.fixture
def descriptor(tmp_path):
    DATA.tofile(tmp_path / "data")
    with open(tmp_path / "data", "rb") as file:
        yield file.fileno()


def test_ranges_of_memory_and_of_a_file(run, descriptor):
    starts, sizes = ints(10, 15, 40, 5990, 0, 10, 6000), ints(5, 25, 0, 10, 3000, 5, 0)
    expected = [DATA[a : a + n].tobytes() for a, n in zip(starts, sizes, strict=True)]
    targets = np.cumsum(sizes) - sizes
    copied, read = np.zeros((2, sizes.sum()), np.uint8)
    run.copy_ranges(DATA, starts, sizes, copied, targets)
    answer = run.read_ranges(np.full(7, descriptor), starts, sizes, read, targets)
    assert answer == (codes.OK, 7, 0)
    assert copied.tobytes() == read.tobytes() == b"".join(expected)
    assert run.slice_bytes(DATA, starts, sizes) == expected


def test_neighbours_in_a_file_go_to_their_own_targets(run, descriptor):
    out = np.zeros(4, np.uint8)
    run.read_ranges(np.full(2, descriptor), ints(0, 2), ints(2, 2), out, ints(2, 0))
    assert out.tolist() == DATA[[2, 3, 0, 1]].tolist()


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="the page cache cannot be emptied")
def test_ranges_that_are_not_in_the_page_cache(run, tmp_path):
    rng = np.random.default_rng(0)
    data = rng.bytes(1 << 20)
    starts, sizes = rng.integers(0, len(data) - 99, 200), rng.integers(0, 99, 200)
    out = np.empty(sizes.sum(), np.uint8)
    with open(tmp_path / "cold", "w+b", buffering=0) as file:
        file.write(data)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        descriptors = np.full(200, file.fileno())
        answer = run.read_ranges(descriptors, starts, sizes, out, np.cumsum(sizes) - sizes)
    assert answer == (codes.OK, 200, 0)
    assert out.tobytes() == b"".join(data[a : a + n] for a, n in zip(starts, sizes, strict=True))


def test_failed_reads_say_which_range(run, descriptor, tmp_path):
    out, sizes, targets = np.zeros(20, np.uint8), ints(10, 10), ints(0, 10)
    answer = run.read_ranges(np.full(2, descriptor), ints(0, 5995), sizes, out, targets)
    assert answer == (codes.SHORT_READ, 1, 0)
    with open(tmp_path / "unreadable", "wb") as file:
        answer = run.read_ranges(ints(descriptor, file.fileno()), ints(0, 0), sizes, out, targets)
    assert answer == (codes.OS_ERROR, 1, errno.EBADF)


@pytest.mark.parametrize("row_size", [1, 3, 8, 1500])
@pytest.mark.parametrize("count", [0, 1, 50])
def test_gathering_rows(run, row_size, count):
    table = DATA.reshape(-1, row_size)
    rows = np.random.default_rng(count).integers(0, len(table), count)
    out = np.empty((count, row_size), np.uint8)
    run.gather_rows(table, row_size, rows, out)
    np.testing.assert_array_equal(out, table[rows])


OUT_OF_BOUNDS = {
    "slice past the end": lambda run, out: run.slice_bytes(DATA, ints(5999), ints(2)),
    "negative start": lambda run, out: run.slice_bytes(DATA, ints(-3), ints(2)),
    "negative size": lambda run, out: run.slice_bytes(DATA, ints(3), ints(-2)),
    "overflowing size": lambda run, out: run.slice_bytes(DATA, ints(3), ints(2**63 - 1)),
    "copy from outside": lambda run, out: run.copy_ranges(DATA, ints(5999), ints(2), out, ints(0)),
    "copy to outside": lambda run, out: run.copy_ranges(DATA, ints(0), ints(2), out, ints(7)),
    "read to outside": lambda run, out: run.read_ranges(ints(-1), ints(0), ints(9), out, ints(0)),
    "row past the end": lambda run, out: run.gather_rows(DATA, 8, ints(750), out),
    "negative row": lambda run, out: run.gather_rows(DATA, 8, ints(-1), out),
    "record with no header": lambda run, out: run.check_records(DATA, ints(11), ints(1)),
    "record with no footer": lambda run, out: run.check_records(DATA, ints(5990), ints(7)),
    "payload outside": lambda run, out: run.decode_examples(DATA, ints(6000), ints(1), (), False),
    "position past the end": lambda run, out: run.permute(ints(5), 5, 0),
    "negative position": lambda run, out: run.permute(ints(-1), 5, 0),
}


@pytest.mark.parametrize("case", OUT_OF_BOUNDS)
def test_bounds_are_checked(run, case):
    with pytest.raises(ValueError, match="do not fit each other"):
        OUT_OF_BOUNDS[case](run, np.zeros(8, np.uint8))


@pytest.mark.parametrize("count", [0, 1, 7, 33, 1001, 200_003])
@pytest.mark.parametrize("shift", [0, 1])
def test_scaling_equals_division_bit_for_bit(run, count, shift):
    pixels = np.arange(count + 1).astype(np.uint8)[1:]
    out = np.empty(shift + count, np.float32)[shift:]
    run.scale_pixels(pixels, out)
    assert out.tobytes() == (pixels.astype(np.float32) / np.float32(255)).tobytes()


@pytest.mark.parametrize("length", [0, 1, 2, 5, 63, 64, 65, 1000, 2**32 + 1, 2**63 - 1])
@pytest.mark.parametrize("key", [0, 1, 2**64 - 1])
def test_both_sets_permute_alike(native, length, key):
    ours = np.arange(max(0, length - 1000), length, dtype=np.int64)
    theirs = ours.copy()
    native.permute(ours, length, key)
    twins.permute(theirs, length, key)
    assert ours.tolist() == theirs.tolist()
    assert len({row for row in ours.tolist() if 0 <= row < length}) == len(ours)


def test_every_c_kernel_has_a_twin(native):
    names = {name for name in dir(native) if not name.startswith("_")}
    assert names - {"use_cpu_features"} == set(twins.__all__)


def active_with(setting):
    command = [sys.executable, "-c", "import feedmill; print(feedmill.kernels.active())"]
    environment = os.environ | {"FEEDMILL_KERNELS": setting}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_environment_chooses_the_kernels(native):
    assert active_with("").stdout.strip() == "native"
    assert active_with("python").stdout.strip() == "python"
    assert "FEEDMILL_KERNELS is 'numpy'" in active_with("numpy").stderr
