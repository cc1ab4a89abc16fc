"""Ranks, epochs and resuming."""

import itertools
import json
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

import feedmill as fm
from feedmill import transforms as T
from feedmill.errors import FeedmillWarning
from feedmill.kernels import twins

LENGTHS = [0, 1, 2, 3, 7, 8, 9, 31, 32, 33, 63, 64, 65, 127, 128, 129]


def numbered(length):
    ds = fm.from_arrays(x=np.arange(length))
    return ds.map(lambda batch, seeds: batch | {"seed": seeds}, random=True)


def augmented(length=50):
    images = (np.arange(length * 108) * 7 % 251).astype(np.uint8).reshape(length, 6, 6, 3)
    ds = fm.from_arrays(x=np.arange(length), image=images).map(T.random_crop(6, 2))
    return ds.map(T.random_flip()).map(T.normalize(0.4, [0.2, 0.3, 0.4], channels_first=True))


def ranks(ds, batch_size, world_size, **options):
    return [
        fm.Loader(ds, batch_size, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


def valid_rows(steps):
    """(row, seed) in the epoch's order, from steps that hold a batch of each rank."""
    return [
        (int(batch["x"][i]), int(batch["seed"][i]))
        for step in steps
        for batch in step
        for i in np.flatnonzero(batch.get("_valid", np.ones(len(batch["x"]))))
    ]


def frozen(batches):
    return [{name: (c.shape, c.tobytes()) for name, c in batch.items()} for batch in batches]


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("remainder", ["keep", "drop", "pad"])
def test_ranks_share_one_order_and_take_equal_steps(length, remainder):
    draw, ds = random.Random(length), numbered(length)
    for shuffle, world_size in itertools.product([False, True], [1, 2, 5]):
        size = draw.choice([1, 2, 4, 7, 16])
        whole = valid_rows([fm.Loader(ds, 1000, shuffle=shuffle)])
        assert sorted(row for row, _ in whole) == list(range(length))
        assert shuffle or whole == sorted(whole)
        loaders = ranks(
            ds, size, world_size, shuffle=shuffle, remainder=remainder, workers=draw.choice([0, 2])
        )
        steps = list(zip(*loaders, strict=True))
        assert {len(loader) for loader in loaders} == {len(steps)}
        kept = length - length % (size * world_size) if remainder == "drop" else length
        assert valid_rows(steps) == whole[:kept]
        for batch in itertools.chain(*steps):
            assert ("_valid" in batch) == (remainder == "pad")
            assert remainder == "keep" or len(batch["x"]) == size
            assert {(int(x), int(s)) for x, s in zip(batch["x"], batch["seed"], strict=True)} <= {
                *whole
            }


def test_the_default_remainder_depends_on_the_ranks():
    ds = fm.from_arrays(x=range(5))
    assert [list(batch) for batch in fm.Loader(ds, 5)] == [["x"]]
    last = [list(loader)[-1] for loader in ranks(ds, 2, 2)]
    assert [(b["x"].tolist(), b["_valid"].tolist()) for b in last] == [
        ([4, 4], [True, False]),
        ([4, 4], [False, False]),
    ]


def test_a_column_named_valid_is_not_overwritten():
    with pytest.raises(ValueError, match="'_valid' is the Loader's own"):
        list(fm.Loader(fm.from_arrays(_valid=[1, 2]), 2, remainder="pad"))


@pytest.mark.parametrize("shuffle", [False, True])
def test_bytes_depend_on_neither_workers_nor_kernels(shuffle, monkeypatch):
    def run(workers):
        loader = fm.Loader(augmented(300), 7, shuffle=shuffle, workers=workers, remainder="pad")
        return frozen([*loader, *loader])

    expected = run(0)
    assert [run(workers) for workers in (None, 1, 5)] == [expected] * 3
    monkeypatch.setattr(fm.kernels, "run", twins)
    assert run(2) == expected


def test_batches_are_the_callers_to_change():
    x = np.arange(4000)
    loader = fm.Loader(fm.from_arrays(x=x), 10)
    batches = list(loader)
    for batch in batches:
        assert batch["x"].flags.c_contiguous
        batch["x"] += 1
    assert np.concatenate([batch["x"] for batch in batches]).tolist() == list(range(1, 4001))
    assert x.tolist() == list(range(4000))


def test_each_pass_is_the_next_epoch():
    loader = fm.Loader(numbered(40), 8, shuffle=True)
    epochs = [frozen(loader) for _ in range(3)]
    assert loader.epoch == 3
    assert epochs[0] != epochs[1] != epochs[2]
    loader.set_epoch(1)
    next(iter(loader))
    assert loader.epoch == 1
    assert frozen(loader) == epochs[2]


def test_an_old_iterator_does_not_move_the_loader():
    loader = fm.Loader(numbered(40), 8, shuffle=True)
    old, new = iter(loader), iter(loader)
    next(old), next(new)
    assert len(list(old)) == 4
    assert (loader.epoch, loader.state_dict()["position"]) == (1, 8)


def test_a_pass_begins_at_its_first_batch():
    loader, told = (fm.Loader(numbered(40), 8, shuffle=True) for _ in range(2))
    iter(loader), iter(loader)
    assert frozen(loader) == frozen(told)
    batches = iter(loader)
    for one in (loader, told):
        one.set_epoch(7)
    assert frozen(batches) == frozen(told)


def test_seeds_differ_between_rows_epochs_and_maps():
    ds = numbered(500).map(lambda batch, seeds: batch | {"other": seeds}, random=True)
    batches = [b for seed in (0, 1) for e in [fm.Loader(ds, 500, seed=seed)] for b in (*e, *e)]
    seeds = np.array([batch[name] for batch in batches for name in ("seed", "other")])
    assert len(np.unique(seeds)) == seeds.size
    assert np.abs(np.corrcoef(seeds / 2.0**64) - np.eye(8)).max() < 0.2


def test_random_maps_inside_a_concat_follow_the_epoch():
    other = fm.from_arrays(x=[0], seed=np.uint64([0]))
    loader = fm.Loader(fm.concat([numbered(5), other, numbered(5)]), 11)
    seeds = [seed for batch in (*loader, *loader) for seed in batch["seed"].tolist() if seed]
    assert len(set(seeds)) == 20


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("remainder", ["keep", "drop", "pad"])
@pytest.mark.parametrize("length", [1, 8, 9, 15])
def test_restoring_after_any_step_gives_the_rest(shuffle, remainder, length):
    def make():
        return fm.Loader(numbered(length), 4, shuffle=shuffle, seed=3, remainder=remainder)

    loader, batches = make(), []
    saved = [(0, loader.state_dict())]
    for _ in range(3):
        for batch in loader:
            batches.append(batch)
            saved.append((len(batches), loader.state_dict()))
        saved.append((len(batches), loader.state_dict()))
    for done, state in saved:
        plain, told = make(), make()
        plain.load_state_dict(json.loads(json.dumps(state)))
        rest = [batch for _ in range(plain.epoch, 3) for batch in plain]
        assert frozen(rest) == frozen(batches[done:])
        told.load_state_dict(state)
        rest = []
        for epoch in range(state["epoch"], 3):
            told.set_epoch(epoch)
            rest += told
        assert frozen(rest) == frozen(batches[done:])


def test_a_restored_state_can_be_saved_again_before_any_step():
    loader, restored = (fm.Loader(numbered(20), 4) for _ in range(2))
    next(iter(loader))
    restored.load_state_dict(loader.state_dict())
    assert restored.state_dict() == loader.state_dict()
    restored.set_epoch(5)
    assert len(list(restored)) == 5


RESUME = """
import pickle, sys
import feedmill as fm
ds, state = pickle.load(sys.stdin.buffer)
loader = fm.Loader(ds, 8, shuffle=True, seed=4, workers=3)
loader.load_state_dict(state)
pickle.dump([*loader, *loader], sys.stdout.buffer)
"""


def test_restoring_in_a_new_process():
    loader = fm.Loader(augmented(), 8, shuffle=True, seed=4)
    list(loader)
    batches = iter(loader)
    next(batches), next(batches)
    given = pickle.dumps((augmented(), loader.state_dict()))
    output = subprocess.check_output([sys.executable, "-c", RESUME], input=given)
    assert frozen(pickle.loads(output)) == frozen([*batches, *loader])


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("shuffle", [False, True])
def test_restoring_on_other_ranks_loses_and_repeats_nothing(length, shuffle):
    ds = numbered(length)
    whole = valid_rows([fm.Loader(ds, 1000, shuffle=shuffle)])
    for taken in range(-(-length // 20)):
        before = ranks(ds, 5, 4, shuffle=shuffle, workers=0)
        rows = valid_rows(itertools.islice(zip(*before, strict=True), taken))
        state = before[0].state_dict()
        assert all(loader.state_dict() == state for loader in before)
        for world_size in (3, 1):
            after = ranks(ds, 3, world_size, shuffle=shuffle, workers=0)
            for loader in after:
                loader.load_state_dict(state)
            assert rows + valid_rows(zip(*after, strict=True)) == whole


@pytest.mark.parametrize("shuffle", [False, True])
def test_restoring_far_into_an_epoch_replays_nothing(shuffle):
    seen = []

    def count(batch):
        seen.append(len(batch["x"]))
        return batch

    ds = fm.from_arrays(x=np.broadcast_to(np.uint8(1), 10**9)).map(count)
    loader = fm.Loader(ds, 8, shuffle=shuffle, workers=0)
    loader.load_state_dict(loader.state_dict() | {"position": 900_000_000})
    next(iter(loader))
    assert seen == [8]
    assert loader.state_dict()["position"] == 900_000_008


def test_a_state_is_refused_where_the_order_would_differ():
    ds = fm.from_arrays(x=range(20))
    state = fm.Loader(ds, 4, shuffle=True).state_dict()
    fm.Loader(ds.map(lambda batch: batch), 9, shuffle=True).load_state_dict(state)
    for loader, message in [
        (fm.Loader(ds, 4), "shuffled order"),
        (fm.Loader(ds, 4, shuffle=True, seed=1), "seed=0"),
        (fm.Loader(fm.from_arrays(x=range(1, 21)), 4, shuffle=True), "other data"),
        (fm.Loader(ds.select(range(19, -1, -1)), 4, shuffle=True), "other data"),
    ]:
        with pytest.raises(ValueError, match=message):
            loader.load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "upgrade"),
        ({"position": -1}, "damaged"),
        ({"position": 21}, "only 20"),
        ({"epoch": None}, "damaged"),
    ],
)
def test_a_damaged_state_is_refused(change, message):
    loader = fm.Loader(numbered(20), 4)
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(loader.state_dict() | change)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.0},
        {"rank": 1},
        {"rank": -1, "world_size": 2},
        {"world_size": 0},
        {"seed": -1},
        {"seed": None},
        {"shuffle": "yes"},
        {"remainder": "wrap"},
        {"workers": -1},
    ],
)
def test_bad_arguments_are_refused_at_once(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        fm.Loader(numbered(3), **{"batch_size": 2} | options)


def test_it_warns_of_ranks_that_it_was_not_told(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("RANK", "2")
    with pytest.warns(FeedmillWarning, match="WORLD_SIZE is 4") as caught:
        fm.Loader(numbered(3), 2)
    assert caught[0].filename == __file__
    with pytest.warns(FeedmillWarning, match="RANK is 2"):
        fm.Loader(numbered(3), 2, world_size=4)
    fm.Loader(numbered(3), 2, world_size=1)
    fm.Loader(numbered(3), 2, rank=0, world_size=4)


def test_a_peek_on_several_ranks_warns():
    loader = fm.Loader(numbered(40), 4, rank=1, world_size=2)
    next(iter(loader))
    with pytest.warns(FeedmillWarning, match="set_epoch"):
        next(iter(loader))
    loader.set_epoch(0)
    list(itertools.islice(loader, len(loader)))  # Every batch was taken: this is no peek.
    next(iter(loader))
    assert loader.epoch == 1


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("options", [{}, {"rank": 1, "world_size": 2}, {"steps": 5}])
def test_skipping_to_a_step_is_resuming_there(shuffle, options):
    ds = fm.from_arrays(x=range(37))
    unbroken, skipping = (fm.Loader(ds, 4, shuffle=shuffle, **options) for _ in range(2))
    unbroken.set_epoch(2)
    steps = [(repr(batch), unbroken.state_dict()) for batch in unbroken]
    for step in range(1, len(steps)):
        skipping.set_epoch(2, step=step)
        skipping.set_epoch(2)
        assert skipping.state_dict() == steps[step - 1][1]
        assert [(repr(batch), skipping.state_dict()) for batch in skipping] == steps[step:]
    with pytest.raises(ValueError, match="divmod"):
        skipping.set_epoch(0, step=len(steps))
    assert list(map(repr, skipping)) == list(map(repr, unbroken))


def test_a_frameworks_epochs_follow_a_restored_state_until_it_counts_anew():
    ds = fm.from_arrays(x=range(6))
    saved, loader = fm.Loader(ds, 2), fm.Loader(ds, 2)
    next(iter(saved))
    loader.load_state_dict(saved.state_dict())
    passes = []
    for named in (2, 3, 0, 1):
        loader.sampler.set_epoch(named)
        passes.append([loader.epoch for _ in loader])
    assert passes == [[0, 0], [1, 1, 1], [0, 0, 0], [1, 1, 1]]
