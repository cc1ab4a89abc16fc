import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from spy_source import Stream

import feedmill as fm
from feedmill import Field
from feedmill.core.dataset import Dataset
from feedmill.core.in_memory import ArraySource
from feedmill.errors import FeedmillWarning

X = np.arange(600)
TOKENS = [list(range(i % 4)) for i in X]


def columns():
    return {"x": X, "label": X % 3, "tokens": fm.Ragged.from_rows(TOKENS)}


@pytest.fixture(params=[ArraySource, Stream])
def ds(request):
    return Dataset(request.param(columns()))


def doubled(batch):
    return batch | {"x": batch["x"] * 2}


def with_seeds(batch, seeds):
    return batch | {f"seed{len(batch)}": seeds}


def test_rows(ds):
    assert len(ds) == 600
    assert [(row["x"], row["tokens"].tolist()) for row in ds] == list(zip(X, TOKENS, strict=True))
    assert ds[-1]["x"] == ds[np.int32(599)]["x"] == ds[np.array(599)]["x"] == 599
    assert ds[7]["tokens"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "index",
    [np.s_[:], np.s_[10:20], np.s_[590:999], np.s_[::-7], np.s_[5:5], [5, 1, 5, -1], [], X > 500],
    ids=lambda index: str(index)[:20],
)
def test_indexing_and_selecting_follow_numpy(ds, index):
    for batch in (ds[index], ds.select(index)[:]):
        assert list(batch) == ["x", "label", "tokens"]
        assert batch["x"].tolist() == X[index].tolist()
        assert batch["tokens"].tolist() == [TOKENS[i] for i in X[index]]
    assert [row["x"] for row in ds.select(index)] == X[index].tolist()


def test_selections_compose(ds):
    chosen = ds.select([3, 3, 69, 70, 400, 599]).select(i for i in (0, 1, 3, 5))
    assert chosen["x"].tolist() == [3, 3, 70, 599]


@pytest.mark.parametrize("index", [600, -601, 2**70, [0, 600], [True, False]], ids=str)
def test_indices_outside_are_refused(ds, index):
    with pytest.raises(IndexError, match="600 rows"):
        ds[index]


@pytest.mark.parametrize("index", [1.0, np.float32(1), True, None, [0.5], [[0]], ["x"]], ids=repr)
def test_indices_of_other_types_are_refused(ds, index):
    with pytest.raises(TypeError, match="rows are chosen by"):
        ds[index]


def test_a_missing_column_lists_the_others(ds):
    for ask in (lambda: ds["y"], lambda: ds.select_columns(["y"]), lambda: ds.map(doubled)["y"]):
        with pytest.raises(fm.SchemaError, match="no column 'y', only 'x', 'label', 'tokens'"):
            ask()


def test_a_dropped_column_stays_dropped(ds):
    for dataset in (ds, ds.map(doubled)):
        with pytest.raises(fm.SchemaError, match="no column 'x'"):
            dataset.select_columns("label")["x"]


def test_only_the_wanted_columns_are_read_and_only_when_asked():
    source = Stream(columns())
    ds = Dataset(source).select_columns(["label", "x"])
    assert repr(ds) == "<Dataset of uncounted rows; 'label': int64, 'x': int64>"
    assert "mapped" in repr(ds.map(doubled))
    assert source.asked == []
    assert list(ds[:]) == list(ds.schema) == ["label", "x"]
    assert ds.select(X % 2 == 0)["label"].tolist() == (X[::2] % 3).tolist()
    assert source.asked == [("scan", "x", "label"), ("scan", "label")]


def test_filter(ds):
    kept = ds.map(doubled).filter(lambda batch: batch["x"] % 100 == 0)
    assert kept["x"].tolist() == list(range(0, 1200, 100))
    assert len(ds.filter(lambda batch: batch["x"] < 0).filter(lambda batch: batch["x"] < 0)) == 0
    for wrong in (lambda batch: True, lambda batch: batch["x"], lambda batch: batch["x"][1:] > 0):
        with pytest.raises(ValueError, match="a boolean for each"):
            ds.filter(wrong)


@pytest.mark.parametrize("fraction", [0, 0.001, 0.25, 1])
def test_split_is_a_partition_in_the_original_order(ds, fraction):
    rest, held = (part["x"].tolist() for part in ds.split(fraction))
    assert len(held) == round(600 * fraction)
    assert sorted(rest + held) == X.tolist()
    assert (rest, held) == (sorted(rest), sorted(held))


def test_split_depends_on_the_seed_alone(ds):
    # Pinned, since a validation set that moved between releases would leak into training.
    assert ds.split(0.01)[1]["x"].tolist() == [146, 170, 180, 387, 410, 519]
    assert set(ds.split(0.01, seed=1)[1]["x"]).isdisjoint(ds.split(0.01)[1]["x"])


def test_a_stratified_split_keeps_each_share():
    ds = fm.from_arrays(name=["a"] * 700 + ["b"] * 285 + ["c"] * 15)
    for seed in range(5):
        names = ds.split(0.2, seed=seed, stratify="name")[1]["name"]
        assert np.unique(names, return_counts=True)[1].tolist() == [140, 57, 3]
    assert len(ds.split(0.333, stratify="name")[1]) == 333


def test_split_refuses_bad_arguments(ds):
    with pytest.raises(ValueError, match="from 0 to 1, not 20"):
        ds.split(20)
    with pytest.raises(ValueError, match="seed must be at least 0"):
        ds.split(0.5, seed=-1)
    with pytest.raises(ValueError, match="one value in each row"):
        ds.split(0.5, stratify="tokens")


def test_a_map_may_change_its_batch_in_place(ds):
    def change(batch):
        batch["x"] += 1
        batch["tokens"].values[:] = 9
        return batch

    assert ds.map(change)["x"].tolist() == (X + 1).tolist()
    assert (ds["x"].tolist(), ds["tokens"].tolist()) == (list(range(600)), TOKENS)


def test_a_maps_views_become_ordinary_arrays(ds):
    batch = ds.map(lambda b: {"a": b["x"][::-1], "b": np.broadcast_to(1, len(b["x"]))})[:4]
    assert all(a.flags.c_contiguous and a.flags.writeable for a in batch.values())


def test_a_probed_schema_keeps_class_names_only_where_labels_are_untouched():
    named = Field("int64", classes=["a", "b", "c"])
    ds = Dataset(ArraySource({"x": X, "label": X % 3}, {"x": Field("int64"), "label": named}))
    halved = ds.map(lambda batch: batch | {"x": batch["x"] / 2})
    assert halved.schema == halved.select([]).schema == {"x": Field("float64"), "label": named}
    assert ds.map(lambda batch: {"label": 2 - batch["label"]}).schema == {"label": Field("int64")}


def test_a_declared_schema_is_enforced(ds):
    mapped = ds.map(lambda batch: {"x": batch["x"]}, schema={"x": Field("uint8")})
    assert mapped[:256]["x"].dtype == np.uint8
    with pytest.raises(fm.SchemaError, match="row 300: .*value 300 does not fit in uint8"):
        mapped[[1, 300]]
    with pytest.raises(fm.SchemaError, match="describe every column"):
        ds.map(doubled, schema={"x": Field("int64")})[0]


@pytest.mark.parametrize(
    ("fn", "error", "words"),
    [
        (lambda batch: None, TypeError, "must return a dict"),
        (lambda batch: {"x": batch["x"][1:]}, ValueError, "got 2 rows and returned 1"),
        (lambda batch: next(iter(())), RuntimeError, "StopIteration"),
        (lambda batch: batch["y"], KeyError, "y"),
    ],
)
def test_a_failing_map_names_its_rows(ds, fn, error, words):
    with pytest.raises(error, match=words) as caught:
        ds.map(fn)[[8, 3]]
    assert "rows [8, 3]" in caught.value.__notes__[0]


def test_seeds_belong_to_rows_and_maps_not_to_batches(ds):
    mapped = ds.map(with_seeds, random=True).map(with_seeds, random=True)
    batch = mapped[:]
    assert batch["seed3"].dtype == np.uint64
    assert len({*batch["seed3"], *batch["seed4"]}) == 1200
    assert [row["seed4"] for row in mapped] == batch["seed4"].tolist()
    assert mapped[[9, 2]]["seed3"].tolist() == batch["seed3"][[9, 2]].tolist()


def test_pickling_and_threads(ds):
    derived = ds.map(doubled).select(X[::-1]).select_columns(["x", "tokens"])
    assert list(derived.schema) == ["x", "tokens"]
    copy = pickle.loads(pickle.dumps(derived))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda i: copy[i]["x"], range(600))) == (X[::-1] * 2).tolist()


def test_errors_survive_pickling():
    error = pickle.loads(pickle.dumps(fm.FormatError("broken.", "a.tfrecord", 0, 12)))
    assert (error.path, error.record, error.offset) == ("a.tfrecord", 0, 12)
    assert str(error) == "a.tfrecord, record 0, offset 12: broken."


def test_a_filter_after_a_random_map_warns(ds):
    mapped = ds.map(with_seeds, random=True)
    with pytest.warns(FeedmillWarning, match="other draws"):
        mapped.filter(lambda batch: batch["seed3"] % 2 == 0)
    assert len(ds.filter(lambda batch: batch["x"] < 9).map(with_seeds, random=True)) == 9


def test_renamed_columns_keep_their_place_and_may_swap(ds):
    renamed = ds.rename_columns({"x": "label", "label": "x", "tokens": "ids"})
    assert list(renamed.schema) == list(renamed[0]) == ["label", "x", "ids"]
    assert renamed["label"].tolist() == renamed[:]["label"].tolist() == X.tolist()
    assert renamed.select_columns(["ids", "x"])[5]["x"] == 2


def test_reading_a_renamed_column_reads_no_other():
    source = Stream(columns())
    assert Dataset(source).rename_columns({"x": "a", "label": "b"})["b"][:3].tolist() == [0, 1, 2]
    assert source.asked == [("scan", "label")]


def test_renaming_refuses_to_lose_a_column(ds):
    with pytest.raises(ValueError, match="one name, 'label'"):
        ds.rename_columns({"x": "label"})
    with pytest.raises(fm.SchemaError, match="no column 'y'"):
        ds.rename_columns({"y": "z"})
    with pytest.raises(fm.SchemaError, match="'x' is now 'y'"):
        ds.map(doubled).rename_columns({"x": "y"})["x"]
    with pytest.raises(TypeError, match="takes a dict"):
        ds.rename_columns(["x", "y"])
