import numpy as np
import pytest

from feedmill.storage import random_reader
from feedmill.storage.files import LocalFile

SIZES = [300_000, 0, 700_000]


@pytest.fixture
def read(tmp_path):
    """`read(which, offsets)` checks ten bytes from each place, and says if it read the files."""
    rng = np.random.default_rng(0)
    contents = [rng.bytes(size) for size in SIZES]
    for number, content in enumerate(contents):
        (tmp_path / str(number)).write_bytes(content)
    files = [LocalFile(str(tmp_path / str(number))) for number in range(len(SIZES))]
    readers = []

    def read(which, offsets):
        readers[:] = readers or [random_reader.RandomReader(files, SIZES)]
        count = len(which)
        out, sizes = np.empty(10 * count, np.uint8), np.full(count, 10)
        readers[0].read(np.array(which), np.array(offsets), sizes, out, 10 * np.arange(count))
        places = zip(which, offsets, strict=True)
        assert out.tobytes() == b"".join(contents[n][at : at + 10] for n, at in places)
        return readers[0]._loaded is None

    return read


def scattered(count):
    rng = np.random.default_rng(count)
    return rng.choice([0, 2], count), rng.integers(0, 299_990, count)


def test_small_files_move_into_memory_only_after_many_scattered_reads(read):
    assert read([2] * 1000, range(0, 10_000, 10))
    assert read(*scattered(5))
    assert not read(*scattered(100))
    assert not read([0, 2], [299_990, 699_990])


def test_large_files_stay_on_the_disk(read, monkeypatch):
    monkeypatch.setattr(random_reader, "MOST_BYTES", sum(SIZES) - 1)
    assert read(*scattered(1000))
