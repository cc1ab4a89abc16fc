"""`balance`, `weights`, `steps` and lists of datasets."""

import itertools
import json
import random

import numpy as np
import pytest
from remote_servers import FileServer

import feedmill as fm
from feedmill.errors import FeedmillWarning
from feedmill.pipeline import windows
from feedmill.pipeline.schedule import Schedule

SHUFFLES = [False, True, "blocks"]


def with_seeds(batch, seeds):
    return batch | {"seed": seeds}


def part(number, length):
    """Rows numbered from `1000 * number`."""
    return fm.from_arrays(n=np.arange(length) + 1000 * number).map(with_seeds, random=True)


def parts(*lengths):
    return [part(number, length) for number, length in enumerate(lengths)]


def ranks(data, size, world_size, **options):
    return [
        fm.Loader(data, size, rank=rank, world_size=world_size, workers=rank % 2 * 2, **options)
        for rank in range(world_size)
    ]


def stream(loaders, steps=None):
    """(row, seed) of one pass, step by step and rank by rank."""
    taken = itertools.islice(zip(*loaders, strict=True), steps)
    batches = [batch for step in taken for batch in step]
    return [pair for b in batches for pair in zip(b["n"].tolist(), b["seed"].tolist(), strict=True)]


@pytest.mark.parametrize("case", range(30))
def test_the_schedule_keeps_to_the_shares_and_is_the_same_from_anywhere(case):
    rng = np.random.default_rng(case)
    weights = rng.random([1, 2, 3, 10, 300][case % 5]) ** [0, 1, 6][case % 3]
    weights[0] += weights.sum() * (case > 14)  # One large part feels all the small ones.
    shares, start = weights / weights.sum(), rng.choice([0, 10**7 * 256]).item()
    positions, schedule = np.arange(start, start + 9000), Schedule(shares, case)
    owners, turns = schedule.at(positions)
    assert np.abs(turns - shares[owners] * positions).max() < 3
    for owner in np.unique(owners):
        assert (np.diff(turns[owners == owner]) == 1).all()
    some = rng.integers(0, 9000, 50)
    assert np.array_equal(schedule.at(positions[some]), [owners[some], turns[some]])


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("world_size", [1, 3])
def test_each_part_gives_all_its_rows_before_any_again(shuffle, world_size):
    lengths, weights = (50, 7, 1, 2, 9), (5, 3, 1, 1, 0)
    loaders = ranks(parts(*lengths), 4, world_size, shuffle=shuffle, weights=weights, steps=30)
    steps = [stream([loader]) for loader in loaders for _ in range(2)]
    # Under "blocks" the ranks take a part's rows in rotation, and otherwise a batch at a time.
    each = 1 if shuffle == "blocks" else 4
    rows = np.array([[row for row, _ in one] for one in steps]).reshape(world_size, -1, each)
    rows = rows.swapaxes(0, 1).reshape(-1)
    assert len({seed for one in steps for _, seed in one}) == len(rows) == 240 * world_size
    for number, (length, weight) in enumerate(zip(lengths, weights, strict=True)):
        own = rows[rows // 1000 == number] % 1000
        assert abs(len(own) - len(rows) * weight / 10) <= 2 * world_size
        cycles = own[: len(own) // length * length].reshape(-1, length)
        assert (np.sort(cycles) == np.arange(length)).all()
        if length == 50:
            assert (cycles[0] == cycles[1]).all() == (not shuffle)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_no_rank_falls_in_step_with_one_part(shuffle):
    for loader in ranks(parts(9, 9), 1, 2, shuffle=shuffle, steps=400):
        assert 160 < sum(row < 1000 for row, _ in stream([loader])) < 240


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_balancing(shuffle):
    labels = np.random.default_rng(0).permutation([0] * 90 + [1] * 9 + [2])
    schema = {"label": fm.Field(np.int64, classes=["cat", "dog", "eel", "fox"])}
    ds = fm.from_arrays(label=labels).map(lambda batch: batch, schema=schema)

    def counts(**options):
        loader = fm.Loader(ds, 30, shuffle=shuffle, balance="label", **options)
        assert len(loader) == 4
        return [np.bincount(batch["label"], minlength=3).tolist() for batch in loader]

    assert counts() == [[10, 10, 10]] * 4
    weighted = counts(weights={0: 4, 1: 1, 2: 1})
    assert np.abs(np.cumsum(weighted, axis=0) - np.outer([1, 2, 3, 4], [20, 5, 5])).max() <= 1
    assert counts(weights={"dog": 0.1, "eel": 0.1, "cat": 0.4}) == weighted


def test_balancing_by_text_on_a_selection():
    ds = fm.from_arrays(town=["Oslo"] * 20 + ["Bergen", "Bodø"]).select(range(21))
    [batch] = fm.Loader(ds, 30, balance="town", weights={"Oslo": 1, "Bergen": 2})
    assert batch["town"].tolist().count("Bergen") == 20


def test_weights_name_float32_values_as_they_are_written():
    ds = fm.from_arrays(dose=np.float32([0.1, 0.1, 0.1, 2]))
    [batch] = fm.Loader(ds, 40, balance="dose", weights={0.1: 1, 2: 3})
    assert (batch["dose"] == 2).sum() == 30


def test_steps_on_one_dataset_run_through_its_epochs():
    plain = fm.Loader(part(0, 10), 10, shuffle=True, seed=3)
    loader = fm.Loader(part(0, 10), 3, shuffle=True, seed=3, steps=5)
    assert len(loader) == 5
    rows = [row for _ in range(2) for row, _ in stream([loader])]
    assert rows == [row for _ in range(3) for row, _ in stream([plain])]


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("steps", [None, 4])
def test_restoring_after_any_step_gives_the_rest(shuffle, steps, monkeypatch):
    monkeypatch.setattr(windows, "_MOST_WINDOW_ROWS", 5)

    def make():
        options = {"shuffle": shuffle, "weights": [2, 1], "steps": steps, "workers": 0}
        return fm.Loader(parts(17, 3), 3, rank=1, world_size=2, **options)

    loader, batches, saved = make(), [], []
    for _ in range(3):
        saved.append((len(batches), loader.state_dict()))
        for batch in loader:
            batches.append(repr(batch))
            saved.append((len(batches), loader.state_dict()))
    for done, state in saved:
        plain, told = make(), make()
        plain.load_state_dict(json.loads(json.dumps(state)))
        assert [repr(b) for _ in range(plain.epoch, 3) for b in plain] == batches[done:]
        told.load_state_dict(state)
        rest = [b for e in range(state["epoch"], 3) for b in (told.set_epoch(e), told)[1]]
        assert list(map(repr, rest)) == batches[done:]
    fresh = make()
    fresh.set_epoch(2)
    assert list(map(repr, fresh)) == batches[-len(fresh) :]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("steps", [None, 6])
def test_the_stream_goes_on_under_any_ranks_and_batch_size(shuffle, steps):
    data, rng = parts(30, 11, 4), random.Random(0)
    options = {"shuffle": shuffle, "weights": [1, 2, 3]}
    rows, state = [], None
    for _ in range(12):
        loaders = ranks(data, rng.randint(1, 5), rng.randint(1, 3), steps=steps, **options)
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        rows += stream(loaders) if rng.random() < 0.4 else []
        rows += stream(loaders, rng.randint(1, 4))
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
    assert state["epoch"] > 2
    assert rows == stream([fm.Loader(data, len(rows), steps=1, **options)])


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_steps_may_be_raised(shuffle):
    short, longer, whole = (
        fm.Loader(parts(9, 5), 2, shuffle=shuffle, steps=steps) for steps in (6, 10, 10)
    )
    rows = stream([short], 6)
    longer.load_state_dict(short.state_dict())
    assert rows + stream([longer]) + stream([longer]) == stream([whole]) + stream([whole])


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_step_ten_million_replays_nothing(shuffle):
    loader = fm.Loader(parts(90, 50), 256, shuffle=shuffle, weights=[3, 1], steps=10**7)
    loader.set_epoch(1)
    assert abs((next(iter(loader))["n"] < 1000).sum() - 192) <= 2


def test_remote_compressed_parts_by_blocks(tmp_path, cache):
    for number, name in enumerate("ab"):
        rows = {"n": np.arange(60) + 1000 * number, "label": np.arange(60) // 50}
        fm.write(rows, tmp_path / name / "x.tfrecord.gz", shards=4)
    with FileServer(tmp_path) as server:
        a, b = (fm.open(f"{server.url}/{name}") for name in "ab")
        data = [a.map(with_seeds, random=True), b.map(lambda x, s: x | {"seed": s}, random=True)]
        rows = [row for row, _ in stream(ranks(data, 6, 2, shuffle="blocks"))]
        assert sorted(rows) == [*range(60), *range(1000, 1060)]
        [batch] = fm.Loader(a, 100, shuffle="blocks", balance="label")
        assert np.bincount(batch["n"]).tolist() == [1] * 50 + [5] * 10
        with pytest.warns(FeedmillWarning, match="each of the 60 classes"):
            fm.Loader(a, 100, shuffle="blocks", balance="n")
    assert not list(cache.rglob("unpacked*"))


def test_a_failing_map_names_the_datasets_rows():
    ds = fm.from_arrays(n=[5, 6]).map(lambda batch: 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        list(fm.Loader(ds, 3, steps=2))
    assert "rows [0, 1, 0]" in caught.value.__notes__[0]


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_state_that_does_not_fit_is_refused(shuffle):
    def make(data, **options):
        return fm.Loader(data, 4, shuffle=shuffle, **options)

    state = make(parts(9, 5), weights=[7, 3]).state_dict()
    make(parts(9, 5), weights=np.array([0.7, 0.3])).load_state_dict(state)
    for loader, message in [
        (make(parts(9, 5)), "other weights"),
        (make(parts(9, 5, 3)), "2 parts"),
        (make(parts(9, 5)[::-1], weights=[7, 3]), "other data"),
        (make(parts(9, 5), weights=[7, 3], seed=1), "seed"),
        (make(fm.concat(parts(9, 5))), "saved with balance="),
    ]:
        before = loader.state_dict()
        with pytest.raises(ValueError, match=message):
            loader.load_state_dict(state)
        assert loader.state_dict() == before
    with pytest.raises(ValueError, match="saved without balance="):
        make(part(0, 9), steps=3).load_state_dict(make(part(0, 9)).state_dict())
    ds = fm.from_arrays(a=[0, 0, 1, 1], b=[0, 1, 0, 1])
    with pytest.raises(ValueError, match="other data"):
        make(ds, balance="a").load_state_dict(make(ds, balance="b").state_dict())


def test_blocks_need_the_same_ranks():
    loader = fm.Loader(parts(9, 5), 2, shuffle="blocks")
    list(loader)
    with pytest.raises(ValueError, match="saved on 1 ranks"):
        ranks(parts(9, 5), 2, 2, shuffle="blocks")[0].load_state_dict(loader.state_dict())


LABELLED = fm.from_arrays(label=[0, 1, 1], x=np.zeros((3, 2)), y=[0.5, np.nan, 1])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "list is empty"),
        ([LABELLED, [1]], {}, "not list"),
        ([LABELLED, LABELLED.select([])], {}, "dataset 1 has no rows"),
        ([LABELLED, LABELLED.select_columns("x")], {}, "same columns"),
        ([fm.from_arrays(x=np.zeros((1, n))) for n in (2, 3)], {}, "column 'x'"),
        ([fm.from_arrays(x=[value]) for value in (1, 0.5)], {}, "column 'x'"),
        ([LABELLED] * 2, {"weights": [1, -1]}, "that of 1 is -1"),
        ([LABELLED] * 2, {"weights": [1, np.nan]}, "finite"),
        ([LABELLED] * 2, {"weights": [1, None]}, "finite"),
        ([LABELLED] * 2, {"weights": [0, 0]}, "all 0"),
        ([LABELLED] * 2, {"weights": [1]}, "2 datasets"),
        ([LABELLED] * 2, {"weights": 3}, "list or a dict"),
        ([LABELLED] * 2, {"balance": "label"}, "concat"),
        (LABELLED, {"weights": [1, 1, 1]}, "not of rows"),
        (LABELLED, {"balance": "label", "weights": {0: 1, 1: 1, 2: 1}}, "names 2"),
        (LABELLED, {"balance": "label", "weights": {0: 1}}, r"lacks \[1\]"),
        (LABELLED, {"balance": "lable"}, "lable"),
        (LABELLED, {"balance": True}, "name of a column"),
        (LABELLED, {"balance": "x"}, "one value for each row"),
        (fm.from_arrays(label=[0, None]), {"balance": "label"}, "fill_missing"),
        (LABELLED, {"balance": "y"}, "missing values"),
        (LABELLED.select([]), {"balance": "label"}, "no rows"),
        (LABELLED, {"steps": 0}, "steps"),
    ],
)
def test_bad_mixtures_are_refused_at_once(data, options, message):
    with pytest.raises((TypeError, ValueError, fm.SchemaError), match=message):
        fm.Loader(data, 2, **options)
