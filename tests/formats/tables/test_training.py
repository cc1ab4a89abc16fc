"""Parquet and Arrow in a run: the copy for shuffling, many shards, packing and the commands."""

import os
import subprocess
import sys

import numpy as np
import pytest
from arrow_tools import encoded, image_cells, lists, put, with_features

import feedmill as fm
from feedmill.cli import main
from feedmill.formats.tables import table_shard
from feedmill.storage import progress

both = pytest.mark.parametrize("suffix", ["parquet", "arrow"])

RANK = """
import sys, time
import feedmill as fm
from feedmill.formats.tables import column_store, table_shard

def write_store(*arguments, write=column_store.write_store):
    print("copied", file=sys.stderr)
    time.sleep(0.3)
    write(*arguments)

table_shard.SMALL_FILE_BYTES, column_store.write_store = 0, write_store
dataset = fm.open(sys.argv[1])
print(flush=True)
input()
for batch in fm.Loader(dataset, 50, shuffle=True, rank=int(sys.argv[2]), world_size=3):
    print(*batch["n"])
"""


def test_ranks_that_start_together_make_one_copy(tmp_path, cache):
    path = put(tmp_path / "a.parquet", {"n": np.arange(600)}, rows=100)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, path, n], **pipes) for n in "012"]
    for rank in ranks:
        rank.stdout.readline()
    for rank in ranks:
        rank.stdin.write(b"\n")
        rank.stdin.flush()
    rows, notes = map(b"".join, zip(*(rank.communicate() for rank in ranks), strict=True))
    assert notes.split() == [b"copied"]
    assert sorted(map(int, rows.split())) == list(range(600))


def test_the_copy_reports_its_progress(tmp_path, cache, monkeypatch):
    class Seen(list):
        def remove(self, status):
            pass

    monkeypatch.setattr(table_shard, "SMALL_FILE_BYTES", 0)
    dataset = fm.open(put(tmp_path / "a.parquet", {"n": np.arange(600)}, rows=100))
    token = progress.watched.set(seen := Seen())
    dataset[[599, 0]]
    progress.watched.reset(token)
    assert ("Unpacking a.parquet", 600, 600) in [(s.label, s.done, s.total) for s in seen]


@both
def test_more_shards_than_a_process_may_open(tmp_path, cache, monkeypatch, suffix):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(table_shard, "SMALL_FILE_BYTES", 0)
    for number in range(80):
        put(tmp_path / f"{number:02}.{suffix}", {"n": np.arange(4) + 4 * number})
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 50, limits[1]))
    try:
        for shuffle in (False, "blocks", True):
            batches = fm.Loader(fm.open(tmp_path), 160, shuffle=shuffle)
            assert sorted(np.concatenate([batch["n"] for batch in batches])) == list(range(320))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@both
@pytest.mark.parametrize("cut", [True, False])
def test_packing(tmp_path, cache, monkeypatch, suffix, cut):
    monkeypatch.setattr(table_shard, "SMALL_FILE_BYTES", 0)
    tokens = [list(range(n, n + n % 13)) for n in range(1, 200)]
    path = put(tmp_path / f"a.{suffix}", {"ids": tokens, "text": ["a"] * 199}, rows=30)
    packed = fm.open(path).pack("ids", 16, cut=cut)
    expected = fm.from_arrays(ids=fm.Ragged.from_rows(tokens)).pack("ids", 16, cut=cut)
    for shuffle in (False, True):
        found, wanted = (fm.Loader(own, 8, shuffle=shuffle) for own in (packed, expected))
        assert list(map(lists, found)) == list(map(lists, wanted))


@both
def test_the_commands(tmp_path, capsys, suffix):
    def run(*words):
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, words)))
        assert ending.value.code == 0
        return capsys.readouterr().out

    pixels = np.arange(32, dtype=np.uint8).reshape(2, 4, 4)
    columns = {"image": image_cells(map(encoded, pixels)), "label": [1, 0]}
    label = {"_type": "ClassLabel", "names": ["cat", "dog"]}
    table = with_features(columns, image={"_type": "Image"}, label=label)
    path = put(tmp_path / f"a.{suffix}", table, compression="zstd")
    assert "4x4" in (summary := run("inspect", path))
    assert "none" not in summary
    assert "1 (dog)" in run("head", path)
    assert "ok, 2 records" in run("verify", path)
    run("show", path, "-o", tmp_path / "sheet.png")
    assert (tmp_path / "sheet.png").read_bytes().startswith(b"\x89PNG")
    run("convert", path, tmp_path / "b.tfrecord")
    run("convert", tmp_path / "b.tfrecord", tmp_path / f"c.{suffix}")
    again = fm.open(tmp_path / f"c.{suffix}")
    assert lists(again[:]) == {"image": pixels.tolist(), "label": [1, 0]}
    assert again.schema["label"].classes == ("cat", "dog")
