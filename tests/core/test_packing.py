import pickle

import numpy as np
import pytest
from spy_source import Stream

import feedmill as fm
from feedmill import Field
from feedmill.core import bin_packing, packing
from feedmill.core.dataset import Dataset
from feedmill.errors import FeedmillWarning


def numbered(lengths):
    """Rows of these lengths, whose tokens count up from 1."""
    return fm.Ragged(np.arange(1, sum(lengths) + 1), np.cumsum([0, *lengths]))


def segments_of(batch, column="ids"):
    """Each packed row's segments, checked to be numbered and placed as they should."""
    for values, segments, positions in zip(
        *(batch[name].tolist() for name in (column, "segment_ids", "position_ids")), strict=True
    ):
        sizes = [segments.count(n) for n in range(1, max(segments) + 1)]
        padding = [0] * segments.count(0)
        assert sizes and all(sizes)
        assert segments == [n for n, size in enumerate(sizes, 1) for _ in range(size)] + padding
        assert positions == [p for size in sizes for p in range(size)] + padding
        assert values[sum(sizes) :] == padding
        yield [values[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True)]


def cut_by_hand(rows, length):
    packed, free = [], 0
    for row in rows:
        while row:
            if not free:
                packed, free = [*packed, []], length
            packed[-1].append(row[:free])
            row, free = row[free:], max(0, free - len(row))
    return packed


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(bin_packing, "_CUT_WINDOW_VALUES", 300)
    monkeypatch.setattr(bin_packing, "_WHOLE_WINDOW_VALUES", 1)
    monkeypatch.setattr(bin_packing, "_FEWEST_WINDOW_BINS", 100)
    monkeypatch.setattr(packing, "_READ_VALUES", 200)


STORES = {
    "memory": lambda ids: fm.from_arrays(ids=ids),
    "stream": lambda ids: Dataset(Stream({"ids": ids})),
    "map": lambda ids: fm.from_arrays(n=ids).rename_columns({"n": "ids"}).map(dict),
}


@pytest.mark.parametrize("cut", [True, False])
@pytest.mark.parametrize("store", STORES)
def test_no_token_is_lost_however_rows_are_read(store, cut, small_windows):
    rng = np.random.default_rng(0)
    for count, length in [(1, 1), (3, 9), (40, 1), (300, 7), (1500, 16)]:
        ids = numbered(rng.integers(0, 3 * length if cut else length + 1, count).tolist())
        ds = STORES[store](ids).pack("ids", length, cut=cut)
        packed = list(segments_of(ds[:]))
        if cut:
            assert packed == cut_by_hand(ids.tolist(), length)
        else:
            assert sorted(row for rows in packed for row in rows) == list(
                filter(None, ids.tolist())
            )
        rows = rng.integers(0, len(ds), 50) if len(ds) else []
        copy = pickle.loads(pickle.dumps(ds))
        assert list(segments_of(copy[rows])) == [packed[row] for row in rows]
        later = ds.select(slice(len(ds) // 3, None))
        assert [p for b in fm.Loader(later, 13) for p in segments_of(b)] == packed[len(ds) // 3 :]
        assert ds["segment_ids"].tolist() == ds[:]["segment_ids"].tolist()


@pytest.mark.parametrize("cut", [True, False])
def test_blocks_need_only_reading_in_order(cut, small_windows):
    source = Stream({"ids": numbered(np.random.default_rng(0).integers(1, 9, 5000).tolist())})
    ds = Dataset(source).pack("ids", 16, cut=cut)
    ranks = [fm.Loader(ds, 32, shuffle="blocks", rank=rank, world_size=2) for rank in (0, 1)]
    tokens = np.concatenate([b["ids"][b["_valid"]].ravel() for rank in ranks for b in rank])
    assert {kind for kind, *_ in source.asked} == {"scan"}
    tokens = tokens[tokens > 0].tolist()
    assert sorted(tokens) == source.column("ids").values.tolist() != tokens


@pytest.mark.parametrize("order", ["random", "sorted"])
def test_whole_rows_fill_nearly_everything(order):
    lengths = np.random.default_rng(0).integers(16, 513, 40_000)
    lengths = np.sort(lengths) if order == "sorted" else lengths
    ids = fm.Ragged(np.zeros(lengths.sum(), np.uint8), np.cumsum([0, *lengths]))
    assert lengths.sum() / 1024 / len(fm.from_arrays(ids=ids).pack("ids", 1024, cut=False)) > 0.99


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
def test_files_give_the_same_rows_and_resume(name, tmp_path):
    ds = fm.from_arrays(ids=numbered([n % 23 for n in range(400)]), other=range(400))
    fm.write(ds, tmp_path / name)
    packed = fm.open(tmp_path / name).pack("ids", 32, cut=False)
    assert list(packed.schema) == ["ids", "position_ids", "segment_ids"]
    assert packed["ids"].tolist() == ds.pack("ids", 32, cut=False)["ids"].tolist()
    loader, resumed = (fm.Loader(packed, 16, shuffle=True) for _ in range(2))
    next(batches := iter(loader))
    resumed.load_state_dict(state := loader.state_dict())
    assert [b["ids"].tolist() for b in resumed] == [b["ids"].tolist() for b in batches]
    with pytest.raises(ValueError, match="other data"):
        fm.Loader(fm.open(tmp_path / name).pack("ids", 32), 16, shuffle=True).load_state_dict(state)


def test_several_columns_with_their_own_types_and_padding():
    ds = fm.from_arrays(
        ids=fm.Ragged(np.uint16([1, 2, 3]), [0, 2, 3]),
        labels=[[2, 3], [4]],
        xy=fm.Ragged(np.float32([[1, 1], [2, 2], [3, 3]]), [0, 2, 3]),
    ).pack(["ids", "labels", "xy"], 4, value={"labels": -100})
    assert ds.schema["ids"] == Field("uint16", 4) and ds.schema["xy"] == Field("float32", (4, 2))
    assert ds["labels"].tolist() == [[2, 3, 4, -100]]
    assert ds[0]["xy"].tolist() == [[1, 1], [2, 2], [3, 3], [0, 0]]
    assert ds[:0]["xy"].shape == (0, 4, 2)


def test_rows_of_one_length_and_no_rows():
    ds = fm.from_arrays(ids=np.arange(1, 13).reshape(3, 4)[:, ::2])
    assert ds.pack("ids", 3)["ids"].tolist() == [[1, 3, 5], [7, 9, 11]]
    for cut in (True, False):
        assert ds.select([]).pack("ids", 3, cut=cut)["ids"].shape == (0, 3)


def test_tokens_from_a_map_of_text():
    def tokenize(row):
        return {"ids": [len(word) for word in row["text"].split()]}

    ds = fm.from_arrays(text=["to be", "", "or not", "to be"]).map_rows(tokenize).pack("ids", 4)
    assert ds["ids"].tolist() == [[2, 2, 2, 3], [2, 2, 0, 0]]
    assert ds[1]["segment_ids"].tolist() == [1, 1, 0, 0]


def test_a_map_that_changes_a_rows_length_is_caught():
    ds = fm.from_arrays(ids=[[1], [2], [3, 4]]).map(fm.transforms.pad("ids")).pack("ids", 2)
    with pytest.raises(fm.SchemaError, match="row 1: 'ids' had 2 values .* and now has 1"):
        ds[1]


def test_a_random_map_before_packing_warns():
    ds = fm.from_arrays(ids=[[1], [2, 3]]).map(lambda batch, seeds: batch, random=True)
    with pytest.warns(FeedmillWarning, match="same in every epoch"):
        ds.pack("ids", 2)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        (("ids", 2), {"cut": False}, fm.SchemaError, "row 1: it has 3 values.*cut=True"),
        ((["ids", "mask"], 4), {}, fm.SchemaError, "row 1: 'ids' has 3 values and 'mask' has 2"),
        (("text", 4), {}, fm.SchemaError, "Turn text into tokens"),
        (("n", 4), {}, fm.SchemaError, "a list of numbers in each row"),
        (("segment_ids", 4), {}, fm.SchemaError, "makes its own"),
        (("nothing", 4), {}, fm.SchemaError, "no column 'nothing'"),
        (("ids", 0), {}, ValueError, "length must be at least 1"),
        (("ids", 4), {"value": 0.5}, ValueError, "cannot fill 'ids'"),
        (("ids", 4), {"value": {"id": 1}}, ValueError, "value= names 'id'"),
    ],
)
def test_what_cannot_be_packed_is_refused_at_once(arguments, options, error, words):
    ids = [[1], [2, 3, 4]]
    ds = fm.from_arrays(ids=ids, mask=[[1], [1, 1]], text=["a", "b"], n=[1, 2], segment_ids=ids)
    with pytest.raises(error, match=words):
        ds.pack(*arguments, **options)
