"""What all tables share: scans, and random access through memory or the cache."""

import errno
import os
import pickle

import numpy as np
import pyarrow as pa
import pytest

from feedmill.core.arrow.survey import merged_tables
from feedmill.core.dataset import dataset_of
from feedmill.formats.sharded_source import ShardedSource
from feedmill.formats.tables import column_store, table_shard
from feedmill.storage import cache
from feedmill.storage.files import LocalFile

ROWS = 200
TABLE = pa.table(
    {
        "number": np.arange(ROWS, dtype=np.int16),
        "flag": [i % 3 == 0 for i in range(ROWS)],
        "text": ["é" * (i % 5) for i in range(ROWS)],
        "tokens": [list(range(i % 7)) for i in range(ROWS)],
        "words": [[[b"w" * j] * j for j in range(i % 4)] for i in range(ROWS)],
        "pair": pa.array([[str(i), "b"] for i in range(ROWS)], pa.list_(pa.string(), 2)),
        "boxes": pa.array(
            [[[i, 1.5]] * (i % 3) for i in range(ROWS)], pa.list_(pa.list_(pa.float32(), 2))
        ),
        "grid": pa.array(
            [[[i] * (i % 3 + 1)] * 2 for i in range(ROWS)], pa.list_(pa.list_(pa.uint8()))
        ),
    }
)


class Batches(table_shard.TableShard):
    def __init__(self, file, batches):
        super().__init__(file)
        self.batches, self.passes = batches, 0

    def record_batches(self, start, columns):
        self.passes += 1
        yield from self.batches


@pytest.fixture
def opened(tmp_path, cache):
    (tmp_path / "table").write_bytes(b"stands for the file")

    def opened(batches=None):
        shard = Batches(LocalFile(str(tmp_path / "table")), batches or TABLE.to_batches(37))
        source = ShardedSource([shard], merged_tables([shard.infer_schema(None)]))
        len(source)
        shard.passes = 0
        return dataset_of(source), shard

    return opened


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(table_shard, "SMALL_FILE_BYTES", 0)


def copies():
    paths = [os.path.join(at, name) for at, _, names in os.walk(cache.root()) for name in names]
    return [p for p in paths if os.path.basename(p).startswith("table-") and p[-5:] != ".lock"]


def lists(batch):
    return {
        name: [row.tolist() if hasattr(row, "tolist") else row for row in column]
        for name, column in batch.items()
    }


PICKS = np.random.default_rng(0).integers(0, ROWS, 300)


@pytest.mark.parametrize("small_file_bytes", [0, 1 << 20])
def test_any_rows_come_from_one_pass(opened, monkeypatch, small_file_bytes):
    monkeypatch.setattr(table_shard, "SMALL_FILE_BYTES", small_file_bytes)
    ds, shard = opened()
    for _ in range(2):
        assert lists(ds[PICKS]) == TABLE.take(PICKS).to_pydict()
    assert shard.passes == 1
    assert len(copies()) == (small_file_bytes == 0)
    assert lists(pickle.loads(pickle.dumps(ds))[PICKS]) == TABLE.take(PICKS).to_pydict()


def test_a_scan_and_a_glance_make_no_copy(opened, large):
    ds, _ = opened()
    assert lists(ds[:]) == TABLE.to_pydict()
    assert ds[3]["text"] == "ééé"
    assert not copies()


def test_a_copy_is_used_again_and_a_damaged_one_is_replaced(opened, large):
    opened()[0][PICKS]
    ds, shard = opened()
    ds[PICKS]
    assert shard.passes == 0
    os.truncate(copies()[0], 1000)
    assert lists(opened()[0][PICKS]) == TABLE.take(PICKS).to_pydict()


@pytest.mark.parametrize("is_foreseen", [False, True])
def test_on_a_full_disk_memory_serves_or_the_error_says_what_to_do(
    opened, large, monkeypatch, is_foreseen
):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    if is_foreseen:
        monkeypatch.setattr(table_shard, "_SPARE_BYTES", 1 << 60)
    else:
        monkeypatch.setattr(column_store, "write_store", fail)
    assert lists(opened()[0][PICKS]) == TABLE.take(PICKS).to_pydict()
    ds, shard = opened()
    monkeypatch.setattr(shard.memory, "claim", lambda size: False)
    with pytest.raises(OSError, match=r"No space.*FEEDMILL_CACHE"):
        ds[PICKS]


def test_batches_may_differ_in_types_and_columns(opened):
    parts = [{"a": [1], "b": [None], "c": [None]}, {"a": [2.5], "b": [7], "c": [{"d": "x"}]}]
    ds, _ = opened([pa.record_batch(part) for part in parts])
    assert lists(ds[[1, 0]]) == {"a": [2.5, 1.0], "b": [[7], []], "c/d": [["x"], []]}
