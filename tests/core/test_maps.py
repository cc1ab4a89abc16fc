"""Users' functions of batches and of rows give columns that are alike in every batch."""

import pickle

import numpy as np
import pytest
from PIL import Image

import feedmill as fm
from feedmill import Field
from feedmill.core.fitting import field_of
from feedmill.errors import FeedmillWarning

SIZES = [1, 2, 3, 3, 0, 0, 2, 2]
VALUES = {
    "lists": lambda n: [7] * n,
    "floats": lambda n: [0.5 if n == 1 else 1] * n,
    "words": lambda n: ["a"] * n,
    "arrays": lambda n: np.ones(n, np.int16),
    "sometimes missing": lambda n: n or None,
    "lists of lists": lambda n: [[1] * n] * n,
    "images": lambda n: np.ones((n + 1, 4, 3), np.uint8),
}


def mapped(ds, value, by_rows):
    if by_rows:
        return ds.map_rows(lambda row: {"y": value(int(row["n"]))})
    return ds.map(lambda batch: {"y": [value(n) for n in batch["n"].tolist()]})


@pytest.mark.parametrize("by_rows", [False, True])
@pytest.mark.parametrize("kind", VALUES)
def test_a_columns_type_does_not_depend_on_its_batch(kind, by_rows):
    ds = mapped(fm.from_arrays(n=SIZES), VALUES[kind], by_rows)
    columns = [ds[[3, 2]]["y"], ds.select([6, 7])["y"], *(b["y"] for b in fm.Loader(ds, 2))]
    for column in columns:
        assert type(column) is type(ds["y"])
        assert field_of(column) == ds.schema["y"] or not len(column.values)
    for row, n in zip((row for column in columns[2:] for row in column), SIZES, strict=True):
        expected = VALUES[kind](n)
        expected = [n] * bool(n) if kind == "sometimes missing" else np.asarray(expected).tolist()
        assert row.tolist() == expected


def test_lists_that_begin_equally_long_are_looked_at_further():
    ds = mapped(fm.from_arrays(n=[3] * 100 + [1]), VALUES["lists"], False)
    assert isinstance(ds[:2]["y"], fm.Ragged)
    assert ds.schema == {"y": Field("int64", (None,))}


def test_lengths_that_vary_only_much_later_are_told():
    ds = mapped(fm.from_arrays(n=[3] * 1000 + [1]), VALUES["lists"], False)
    assert ds[:2]["y"].shape == (2, 3)
    with pytest.warns(FeedmillWarning, match="schema="):
        assert ds[-2:]["y"].tolist() == [[7, 7, 7], [7]]


def test_parts_with_one_map_are_judged_together():
    def ids(batch):
        return {"y": [[7] * n for n in batch["n"]]}

    ds = fm.concat([fm.from_arrays(n=n).map(ids) for n in ([3, 3], [1, 2])])
    assert [type(batch["y"]) for batch in fm.Loader(ds, 2)] == [fm.Ragged] * 2


def test_a_map_may_pad_to_its_batchs_longest():
    ds = fm.from_arrays(n=SIZES).map(lambda b: {"y": [[7] * b["n"].max()] * len(b["n"])})
    assert [batch["y"].shape[1] for batch in fm.Loader(ds, 2)] == [2, 3, 0, 2]


def test_a_map_of_arrays_is_run_on_no_other_rows():
    seen = []
    ds = fm.from_arrays(n=range(99)).map(lambda batch: seen.extend(batch["n"]) or batch)
    ds[[50]]
    assert seen == [50]


def test_a_row_that_was_left_out_cannot_fail_the_others():
    ds = fm.from_arrays(n=[0, 1, 2]).map_rows(lambda row: {"y": 2 // int(row["n"])})
    assert ds.select([1, 2])["y"].tolist() == [2, 1]


@pytest.mark.parametrize("late", [True, False], ids=["gained", "lost"])
def test_a_column_that_comes_or_goes_is_an_error(late, tmp_path):
    def sometimes(batch):
        return batch | ({"z": batch["x"]} if (batch["x"][0] > 100) == late else {})

    for use in (lambda ds: list(fm.Loader(ds, 64)), lambda ds: fm.write(ds, tmp_path / "a.npz")):
        with pytest.raises(fm.SchemaError, match="sometimes returned the columns .*'z'"):
            use(fm.from_arrays(x=np.arange(10_000)).map(sometimes))
    assert not list(tmp_path.iterdir())


def jitter(row, generator):
    return row | {"noise": generator.random()}


def test_a_rows_generator_depends_on_the_row_seed_and_epoch_alone():
    ds = pickle.loads(pickle.dumps(fm.from_arrays(n=range(50)).map_rows(jitter, random=True)))

    def noise(loader):
        pairs = (zip(batch["n"], batch["noise"], strict=True) for batch in loader)
        return dict(pair for batch in pairs for pair in batch)

    loader = fm.Loader(ds, 7, shuffle=True, workers=3)
    first, second = noise(loader), noise(loader)
    assert first == noise(fm.Loader(ds, 50, workers=0))
    assert len({*first.values(), *second.values()}) == 100


def test_rows_may_hold_pillow_images_and_keep_their_class_names():
    named = Field("int64", classes=["a", "b"])
    ds = fm.from_arrays(label=[0, 1]).map(dict, schema={"label": named})
    modes = ["L", "RGB"]
    drawn = ds.map_rows(
        lambda row: row | {"image": Image.new(modes[row["label"]], (3, 2), "white")}
    )
    assert drawn.schema == {"label": named, "image": Field("uint8", (2, 3, 3))}
    assert (drawn["image"] == 255).all()
    assert list(drawn[:0]) == ["label", "image"]


def test_a_failing_row_is_named():
    ds = fm.from_arrays(n=range(99))
    with pytest.raises(ZeroDivisionError) as caught:
        ds.map_rows(lambda row: {"y": 1 // (int(row["n"]) - 70)})[60:80]
    assert caught.value.__notes__ == ["Raised in the map <lambda>, on row 70."]
    with pytest.raises(fm.SchemaError, match="row 70: it has the columns 'n', 'z'"):
        ds.map_rows(lambda row: row | ({"z": 1} if row["n"] == 70 else {}))[60:80]
    with pytest.raises(TypeError, match="must return a dict"):
        ds.map_rows(lambda row: None)[0]
    with pytest.raises(TypeError, match="give it to map"):
        ds.map_rows(fm.transforms.flatten())
