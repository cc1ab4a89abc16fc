import collections
import pickle
import random

import numpy as np
import pytest
from PIL import Image

import feedmill as fm
from feedmill import Field


class Rows:
    def __init__(self, make, length=100):
        self.make, self.length, self.asked = make, length, []

    def __len__(self):
        return self.length

    def __getitem__(self, row):
        assert type(row) is int
        self.asked.append(row)
        return self.make(row)


Pair = collections.namedtuple("Pair", ["x", "y"])


@pytest.mark.parametrize(
    ("make", "columns"),
    [
        (lambda n: {"x": n, "y": -n}, None),
        (lambda n: {"y": -n, "unreadable": object(), "x": n}, ["x", "y"]),
        (lambda n: (n, -n), ["x", "y"]),
        (lambda n: [n, -n], ["x", "y"]),
        (lambda n: Pair(n, -n), None),
    ],
)
def test_items_become_rows(make, columns):
    ds = fm.from_indexable(Rows(make), columns=columns)
    assert ds.schema == {"x": Field("int64"), "y": Field("int64")}
    assert ds[[7, 3, 7]]["y"].tolist() == [-7, -3, -7]
    seen = np.concatenate([batch["x"] for batch in fm.Loader(ds, 16, shuffle=True)]).tolist()
    assert sorted(seen) == list(range(100)) != seen


@pytest.mark.parametrize(
    ("make", "field", "kind"),
    [
        (lambda n: f"row {n}", Field(str), np.ndarray),
        (lambda n: [n] * (n % 3), Field("int64", (None,)), fm.Ragged),
        (lambda n: n if n % 3 else None, Field("int64", (None,)), fm.Ragged),
        (lambda n: np.ones((n % 3, 4), np.float32), Field("float32", (None, 4)), fm.Ragged),
        (lambda n: np.ones((3, 2, n % 3 + 1)), Field("float64", (3, 2, None)), np.ndarray),
        (lambda n: Image.new("L", (3, 2), n), Field("uint8", (2, 3)), np.ndarray),
        (lambda n: Image.new("RGB", (n % 3 + 1, 2)), Field("uint8", (None, None, 3)), np.ndarray),
    ],
)
def test_a_columns_type_holds_in_every_batch(make, field, kind):
    ds = fm.from_indexable(Rows(make), columns="x")
    assert ds.schema == {"x": field}
    for rows in ([1], [1, 4], [0, 1, 2], [0], []):
        column = ds[rows]["x"]
        assert type(column) is kind
        assert kind is fm.Ragged or column.dtype == ds["x"].dtype
        assert len(column) == len(rows)
    assert np.ravel(ds[4]["x"]).tolist() == np.ravel(make(4)).tolist()


def test_a_grey_photo_among_coloured_ones_gets_colour():
    photos = Rows(lambda n: Image.new({50: "L", 51: "CMYK"}.get(n, "RGB"), (2, 2), 255))
    ds = fm.from_indexable(photos, columns="image")
    assert [ds[n]["image"][0, 0].tolist() for n in (50, 51)] == [[255] * 3, [0, 255, 255]]


def test_nothing_is_copied_and_batches_are_the_callers():
    rows = Rows(lambda n: {"x": n}, 10**9)
    assert fm.from_indexable(rows)[-1]["x"] == 10**9 - 1
    assert len(rows.asked) < 40
    for arrays in (np.zeros((9, 2)), [np.zeros((n + 1, 2, 3), np.uint8) for n in range(9)]):
        ds = fm.from_indexable(arrays, columns="x")
        ds[2:5]["x"][0][:] = 1
        assert not arrays[2].any()


def test_many_rows_are_read_at_once_unless_that_would_pass_over_a_subclass():
    class Bulk(Rows):
        def __getitems__(self, rows):
            return [self.make(row) for row in rows]

    class Negated(Bulk):
        def __getitem__(self, row):
            return -super().__getitem__(row)

    bulk = Bulk(int)
    assert fm.from_indexable(bulk, columns="x")[[5, 2]]["x"].tolist() == [5, 2]
    assert bulk.asked == []
    assert fm.from_indexable(Negated(int), columns="x")[[5, 2]]["x"].tolist() == [-5, -2]


def test_nested_dicts_are_flat_keys():
    ds = fm.from_indexable([{"a": {"b": 1, "c": "x"}}])
    assert ds.schema == {"a/b": Field("int64"), "a/c": Field(str)}


def test_a_row_that_the_sample_did_not_foresee_names_the_remedy():
    rows = Rows(lambda n: {"ids": [1] * (3 if n == 50 else 2)})
    with pytest.raises(fm.SchemaError, match="row 50: column 'ids' .* schema="):
        fm.from_indexable(rows)[40:60]
    ds = fm.from_indexable(rows, schema={"ids": Field("uint8", (None,))})
    assert ds[49:51]["ids"].tolist() == [[1, 1], [1, 1, 1]]


def test_the_objects_own_error_names_its_row():
    with pytest.raises(ZeroDivisionError) as caught:
        fm.from_indexable(Rows(lambda n: 1 / (n - 50)), columns="x")[:]
    assert "row 50" in caught.value.__notes__[0]


def test_a_state_restores_on_random_items_but_not_on_other_values():
    def loader(obj):
        return fm.Loader(fm.from_indexable(obj, columns="x"), 8, shuffle=True)

    augmented = Rows(lambda n: random.random())
    loader(augmented).load_state_dict(loader(augmented).state_dict())
    with pytest.raises(ValueError, match="other data"):
        loader([1, 2]).load_state_dict(loader([1, 3]).state_dict())


def test_an_hdf5_file(oracle, tmp_path):
    h5py = oracle("h5py")
    images = np.random.default_rng(0).integers(0, 256, (200, 4, 4)).astype(">u2")
    tokens = [np.arange(n % 4, dtype=np.int32) for n in range(200)]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("train/image", data=images, chunks=(16, 4, 4), compression="gzip")
        file["train/name"] = [f"é{n}" for n in range(200)]
        file.create_dataset("train/ids", 200, h5py.vlen_dtype(np.int32))[:] = tokens
        file["table"] = np.array([(1, 0.5), (2, 1.5)], [("n", "i2"), ("x", "f4")])
    with h5py.File(tmp_path / "a.h5") as file:
        ds = fm.from_indexable(file["train"], schema={"name": Field(str)})
        one = fm.from_indexable(file["train/image"], columns="image")
        assert fm.from_indexable(file["table"])[[1, 0]]["x"].tolist() == [1.5, 0.5]
        with pytest.raises(TypeError, match="'train' is not a column"):
            fm.from_indexable(file)
        with pytest.raises(fm.SchemaError, match="'table' has 2, 'train/ids' has 200"):
            fm.from_indexable(file, columns=["table", "train/ids"])
        for rows in ([150, 3, 150, 77], [5, 4, 7], [6, 2], [9]):
            batch = pickle.loads(pickle.dumps(ds))[rows]
            assert batch["image"].dtype == np.uint16
            assert batch["image"].tolist() == one[rows]["image"].tolist() == images[rows].tolist()
            assert batch["name"].tolist() == [f"é{n}" for n in rows]
            assert batch["ids"].tolist() == [tokens[n].tolist() for n in rows]


def test_no_rows():
    assert fm.from_indexable([], schema={"x": Field("uint8", 2)})["x"].shape == (0, 2)
    assert fm.from_indexable(np.zeros((0, 3)), columns="x")["x"].shape == (0, 3)


@pytest.mark.parametrize(
    ("obj", "options", "error", "words"),
    [
        ("a.h5", {}, TypeError, "use open"),
        (iter([1]), {}, TypeError, "needs __len__ and __getitem__"),
        ([(1, 2)], {}, TypeError, "need names"),
        ([(1, 2)], {"columns": "x"}, fm.SchemaError, "has 2 values, but columns= names 1"),
        ([(1, 2)], {"columns": ["x", "x"]}, ValueError, "different names"),
        ([{"x": 1}], {"columns": "y"}, fm.SchemaError, "no column 'y'"),
        ([{"x": 1}, {"y": 1}], {}, fm.SchemaError, "row 1: it has the columns 'y'"),
        ([{"x": object()}], {}, fm.SchemaError, "column 'x'.*leave it out"),
        ([], {}, ValueError, "pass schema="),
    ],
)
def test_what_cannot_be_read_is_refused_at_once(obj, options, error, words):
    with pytest.raises(error, match=words):
        fm.from_indexable(obj, **options)


def test_global_generators_repeat_in_worker_processes():
    ds = fm.from_indexable(Rows(lambda n: {"x": random.random()}, 40))
    ds = ds.map_rows(lambda row: row | {"y": random.random(), "z": np.random.rand()})

    def draws(size, workers):
        batches = list(fm.Loader(ds, size, processes=True, workers=workers))
        return [value for name in "xyz" for batch in batches for value in batch[name].tolist()]

    first = draws(7, 2)
    assert first == draws(40, 1)
    assert len(set(first)) == 120
