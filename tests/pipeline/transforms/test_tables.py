import math
import pickle

import numpy as np
import pytest

import feedmill as fm
from feedmill import Field
from feedmill.transforms import encode_classes, fill_missing, stack, standardize


@pytest.mark.parametrize("after_a_map", [False, True])
def test_a_csv_becomes_the_matrix_that_pandas_makes(oracle, tmp_path, after_a_map):
    rng, path = np.random.default_rng(0), tmp_path / "people.csv"
    lines = [
        f"{rng.choice(['', *map(str, range(20, 26))])},{rng.choice(['NA', '1.5', '1.8'])},"
        f"{rng.choice(['', 'Oslo', 'Århus'])},{n % 2}"
        for n in range(500)
    ]
    path.write_text("\n".join(["age,height,town,label", *lines]), "utf-8")
    towns = ["Oslo", "Århus", "unknown"]

    ds = fm.open(path).map(dict) if after_a_map else fm.open(path)
    age = ds.statistics("age")
    ds = (
        ds.map(fill_missing({"age": age["mean"], "town": "unknown"}))
        .map(fill_missing(0))
        .map(standardize("age", age["mean"], age["std"]))
        .map(encode_classes("town", towns))
        .map(stack(["age", "height", "town"], "x"))
    )

    frame = oracle("pandas").read_csv(path)
    ages = ((frame.age - frame.age.mean()) / frame.age.std(ddof=0)).fillna(0)
    columns = [ages, frame.height.fillna(0), frame.town.fillna("unknown").map(towns.index)]
    assert list(ds.schema) == ["x", "label"] and ds.schema["x"] == Field("float32", 3)
    for size in (1, 64):
        x = np.concatenate([b["x"] for b in fm.Loader(pickle.loads(pickle.dumps(ds)), size)])
        assert x.dtype == np.float32
        np.testing.assert_allclose(x, np.stack(columns, 1), atol=1e-6)
    assert np.array_equal(ds["x"], x) and ds["label"].tolist() == frame.label.tolist()
    assert ds[:0]["x"].shape == (0, 3)


@pytest.mark.parametrize("after_a_map", [False, True])
@pytest.mark.parametrize(
    ("values", "value", "field", "filled"),
    [
        ([1, None], 0, Field("int64"), [1, 0]),
        ([1, None], 0.5, Field("float64"), [1, 0.5]),
        (fm.Ragged(np.uint8([200]), [0, 1, 1]), -1, Field("int64"), [200, -1]),
        (np.float32([1, math.nan]), 2, Field("float32"), [1, 2]),
        ([[1.0, math.nan], [math.nan, 3.0]], 0, Field("float64", 2), [[1, 0], [0, 3]]),
        ([math.nan, None], 7, Field("float64"), [7, 7]),
        (["a", None], "?", Field(str), ["a", "?"]),
        ([b"a", None], b"?", Field(bytes), [b"a", b"?"]),
        (["a", None], 0, Field(str, (None,)), [["a"], []]),
        ([1, 2], 0.5, Field("int64"), [1, 2]),
    ],
    ids=str,
)
def test_fill_missing(values, value, field, filled, after_a_map):
    ds = fm.from_arrays(x=values)
    ds = (ds.map(dict) if after_a_map else ds).map(fill_missing(value))
    assert ds.schema == {"x": field}
    assert ds["x"].tolist() == filled
    assert ds[1:]["x"].tolist() == filled[1:]
    assert field.dtype in (str, bytes) or ds[1:]["x"].dtype == field.dtype


def test_filling_a_list_names_its_row_and_the_remedy():
    ds = fm.from_arrays(ids=[[1], [2, 3]], n=[None, 1])
    with pytest.raises(fm.SchemaError, match="row 1: column 'ids' has 2 values.*columns="):
        ds.map(fill_missing(0))[:]
    assert ds.map(fill_missing(0, "n"))[:]["n"].tolist() == [0, 1]
    assert ds.map(fill_missing(0))["n"].tolist() == [0, 1]


@pytest.mark.parametrize("shape", [(), (4,), (5, 6), (5, 6, 3), (3, 5, 6)])
def test_standardizing_by_the_statistics_gives_mean_0_and_std_1(shape):
    rng = np.random.default_rng(0)
    ds = fm.from_arrays(x=rng.normal(1e8, rng.uniform(1, 9, shape), (200, *shape)))
    before = ds.statistics("x")
    ds = ds.map(standardize("x", before["mean"], before["std"]))
    after = ds.statistics("x")
    assert ds["x"].dtype == np.float32 and ds.schema == {"x": Field("float32", shape)}
    assert np.allclose(after["mean"], 0, atol=1e-6) and np.allclose(after["std"], 1)


def test_standardizing_keeps_missing_values_and_constant_columns():
    assert standardize("x", 2, 0)({"x": [2, None, 3]})["x"].tolist() == [[0], [], [1]]


def test_encode_classes():
    ds = fm.from_arrays(pet=[b"dog", b"cat"], tags=[["b", "a"], []], grade=[30, 10])
    for name, classes in [("pet", ["cat", "dog"]), ("tags", ["a", "b"]), ("grade", [10, 20, 30])]:
        ds = ds.map(encode_classes(name, np.array(classes)))
    assert [column.tolist() for column in ds[:].values()] == [[1, 0], [[1, 0], []], [2, 0]]
    assert ds.schema["grade"] == Field("int64", classes=["10", "20", "30"])


def test_an_unknown_class_is_named_with_its_row():
    ds = fm.from_arrays(pet=[["cat", "cat"], [], ["cat", "emu"]]).map(
        encode_classes("pet", ["cat"])
    )
    with pytest.raises(fm.SchemaError, match="row 2: column 'pet' has 'emu'"):
        ds[[0, 2]]


def test_stack_refuses_a_number_beyond_float32():
    with pytest.raises(fm.SchemaError, match=r"row 1: feature 1 is 1e\+40"):
        fm.from_arrays(a=[1, 2], b=[math.inf, 1e40]).map(stack(["a", "b"], "x"))[:]


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: stack(["n", "maybe"], "x"), fm.SchemaError, "'maybe' .* Use fill_missing"),
        (lambda: stack(["n", "word"], "x"), fm.SchemaError, "'word' .* Use encode_classes"),
        (lambda: stack(["n"], "word"), fm.SchemaError, "'word' already"),
        (lambda: stack({"n"}, "x"), TypeError, "no order"),
        (lambda: fill_missing("?", "maybe"), fm.SchemaError, "cannot fill column 'maybe'"),
        (lambda: fill_missing(0, ["nothing"]), fm.SchemaError, "no column 'nothing'"),
        (lambda: fill_missing(None), TypeError, "one number or text"),
        (lambda: standardize("word", 0, 1), fm.SchemaError, "needs real numbers"),
        (lambda: standardize("n", [0, 0], 1), fm.SchemaError, "needs 2 features"),
        (lambda: standardize("n", math.nan, 1), ValueError, "must be finite"),
        (lambda: encode_classes("word", {"a", "b"}), TypeError, "in the order"),
        (lambda: encode_classes("word", ["a", "a"]), ValueError, "'a' more than once"),
    ],
)
def test_what_cannot_work_is_refused_at_once(make, error, words):
    with pytest.raises(error, match=words):
        fm.from_arrays(n=[1, 2], maybe=[1, None], word=["a", "b"]).map(make())
