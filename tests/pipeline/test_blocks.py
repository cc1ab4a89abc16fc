"""`shuffle="blocks"` keeps the guarantees of the full shuffle, with reading in order alone."""

import itertools
import json
import random
import tracemalloc

import numpy as np
import pytest
from remote_servers import FileServer

import feedmill as fm
from feedmill.pipeline import blocks, windows


def collection(folder, length, shards):
    fm.write({"n": np.arange(length)}, folder / "a.tfrecord.gz", shards=shards)
    return fm.open(folder)


def own_rows(batch):
    return batch["n"][batch.get("_valid", slice(None))].tolist()


def with_seeds(batch, seeds):
    return batch | {"seed": seeds}


@pytest.mark.parametrize("length", [0, 1, 2, 7, 63, 64, 65, 257])
@pytest.mark.parametrize("remainder", ["keep", "drop", "pad"])
def test_every_row_once_in_equal_steps_and_exact_resume(tmp_path, monkeypatch, length, remainder):
    rng = random.Random(f"{length}{remainder}")
    monkeypatch.setattr(blocks, "SIDE_BY_SIDE", 3)
    monkeypatch.setattr(windows, "_MOST_WINDOW_ROWS", rng.randint(3, 40))
    stored = collection(tmp_path, length, rng.randint(1, 9))
    for ds in (stored, fm.from_arrays(n=np.arange(length))):
        ds, ranks, size = ds.map(with_seeds, random=True), rng.randint(1, 4), rng.randint(1, 12)
        options = {"shuffle": "blocks", "seed": 5, "world_size": ranks, "remainder": remainder}
        seen, states = [], []
        for rank in range(ranks):
            loader = fm.Loader(ds, size, rank=rank, workers=rank, **options)
            batches, saved = [], [json.dumps(loader.state_dict())]
            for batch in loader:
                batches.append(batch)
                saved.append(json.dumps(loader.state_dict()))
            assert len(batches) == len(loader)
            assert remainder == "keep" or {len(batch["n"]) for batch in batches} <= {size}
            seen += [row for batch in batches for row in own_rows(batch)]
            states.append(saved)
            for step in rng.sample(range(len(saved)), min(3, len(saved))):
                resumed = fm.Loader(ds, size, rank=rank, **options)
                resumed.load_state_dict(json.loads(saved[step]))
                resumed.set_epoch(0)
                assert list(map(repr, resumed)) == list(map(repr, batches[step:]))
        assert all(saved == states[0] for saved in states)
        assert len(set(seen)) == len(seen)
        assert len(seen) == length - (remainder == "drop") * (length % (ranks * size))


def test_resume_with_another_batch_size_and_window_but_not_other_ranks(tmp_path, monkeypatch):
    ds = collection(tmp_path, 500, 20)
    monkeypatch.setattr(windows, "_MOST_WINDOW_ROWS", 50)
    loader = fm.Loader(ds, 7, shuffle="blocks", rank=1, world_size=2)
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), [row for batch in batches for row in own_rows(batch)]
    monkeypatch.undo()
    resumed = fm.Loader(ds, 11, shuffle="blocks", rank=1, world_size=2)
    resumed.load_state_dict(state)
    assert [row for batch in resumed for row in own_rows(batch)] == rest
    with pytest.raises(ValueError, match="2 ranks"):
        fm.Loader(ds, 7, shuffle="blocks", rank=1, world_size=3).load_state_dict(state)
    with pytest.raises(ValueError, match="same shuffle"):
        fm.Loader(ds, 7, shuffle=True, rank=1, world_size=2).load_state_dict(state)


def test_sorted_shards_are_mixed_with_no_unpacked_copy(tmp_path, cache):
    loader = fm.Loader(collection(tmp_path, 6400, 64), 128, shuffle="blocks")
    first, second = ([batch["n"] for batch in loader] for _ in range(2))
    assert np.mean([len(set(rows // 640)) for rows in first]) > 7
    assert len(set(first[0]) & set(second[0])) < 20
    assert not list(cache.rglob("unpacked*"))


def test_the_order_is_pinned(tmp_path):
    loader = fm.Loader(
        collection(tmp_path, 100, 40), 8, shuffle="blocks", seed=3, rank=1, world_size=2
    )
    loader.set_epoch(2)
    assert [batch["n"].tolist() for batch in loader][::5] == [
        [21, 40, 68, 13, 41, 25, 12, 17],
        [61, 65, 48, 45, 66, 29, 56, 28],
    ]


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("steps", [None, 30])
def test_a_state_moves_between_a_file_and_its_copy_on_a_server(tmp_path, name, shuffle, steps):
    fm.write({"n": np.arange(60)}, tmp_path / name, shards=3)
    with FileServer(tmp_path) as server:
        for places in itertools.permutations([tmp_path, server.url]):
            first, second = (fm.Loader(fm.open(p), 4, shuffle=shuffle, steps=steps) for p in places)
            batches = iter(first)
            next(batches)
            second.load_state_dict(first.state_dict())
            assert list(map(own_rows, [*second, *second])) == list(
                map(own_rows, [*batches, *first])
            )


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
def test_memory_is_bounded_where_rows_are_larger_than_those_measured(tmp_path, monkeypatch, name):
    monkeypatch.setattr(blocks, "_FEWEST_BLOCKS", 8)
    blobs = [bytes([n % 256]) * (100_000 if n > 70 and n % 10 else 1) for n in range(640)]
    ds = fm.open(fm.write({"n": np.arange(640), "blob": blobs}, tmp_path / name, shards=2))
    loader = fm.Loader(ds, 4, shuffle="blocks", workers=0)
    state = loader.state_dict() | {"window_rows": 65536}
    loader.load_state_dict(state)
    in_memory = list(map(own_rows, loader))
    monkeypatch.setattr(windows, "_MOST_BYTES_IN_MEMORY", 1 << 20)
    monkeypatch.setattr(windows, "_MOST_UNEVEN_ROWS", 16)
    loader.load_state_dict(state)
    tracemalloc.start()
    try:
        for batch, rows in zip(loader, in_memory, strict=True):
            assert batch["n"].tolist() == rows
            assert batch["blob"].tolist() == [blobs[row] for row in rows]
        assert tracemalloc.get_traced_memory()[1] < sum(map(len, blobs)) * 0.7
    finally:
        tracemalloc.stop()


def test_one_small_row_does_not_make_a_window_large():
    ds = fm.from_arrays(blob=[b"a"] + [bytes(2 << 20)] * 99)
    assert fm.Loader(ds, 4, shuffle="blocks").state_dict()["window_rows"] == 16
