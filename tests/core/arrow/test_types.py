"""Every Arrow type comes through whole, or is refused by its column's name."""

import datetime
import json
import random
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import feedmill as fm
from feedmill import Field
from feedmill.codecs import images

INT = pa.int64()
PAIR = pa.list_(INT, 2)
POINT = pa.struct([("x", INT), ("y", pa.string())])


def read(array):
    ds = fm.from_arrays(pa.table({"c": array}))
    return ds.schema, {name: column.tolist() for name, column in ds[:].items()}


def tensors(values, **options):
    kind = pa.fixed_shape_tensor(INT, (2, 3), **options)
    return pa.ExtensionArray.from_storage(kind, pa.array(values, pa.list_(INT, 6)))


def runs(ends, values):
    return pa.RunEndEncodedArray.from_arrays(ends, values)


CASES = [
    (pa.array([True, False]), Field("bool"), [True, False]),
    (pa.array([2**64 - 1, 0], pa.uint64()), Field("uint64"), [2**64 - 1, 0]),
    (pa.array(np.float16([0.5, 2])), Field("float16"), [0.5, 2]),
    (pa.array([2**63 - 1, None]), Field("int64", (None,)), [[2**63 - 1], []]),
    (pa.array(["", None, "é\0"]), Field(str, (None,)), [[""], [], ["é\0"]]),
    (pa.array(["a" * 20, None], pa.string_view()), Field(str, (None,)), [["a" * 20], []]),
    (pa.array([b"\0", b""], pa.binary_view()), Field(bytes), [b"\0", b""]),
    (pa.array([b"a\0", b"\0\0"], pa.binary(2)), Field(bytes), [b"a\0", b"\0\0"]),
    (pa.array([bytes(16), b"u" * 16], pa.uuid()), Field(bytes), [bytes(16), b"u" * 16]),
    (pa.nulls(2), Field(bytes, (None,)), [[], []]),
    (pa.array([0, 2], pa.int8()).view(pa.bool8()), Field("bool"), [False, True]),
    (pa.array(["b", "a", "b"]).dictionary_encode(), Field(str), ["b", "a", "b"]),
    (pa.DictionaryArray.from_arrays([1, 0], [None, 5]), Field("int64", (None,)), [[5], []]),
    (runs([2, 3], ["a", None]), Field(str, (None,)), [["a"], ["a"], []]),
    (
        pa.array([1, -1], pa.timestamp("ns")),
        Field(str),
        ["1970-01-01T00:00:00.000000001", "1969-12-31T23:59:59.999999999"],
    ),
    (
        pa.array([0, 10**13], pa.timestamp("s", "Asia/Tokyo")),
        Field(str),
        ["1970-01-01T00:00:00Z", "318857-05-20T17:46:40Z"],
    ),
    (pa.array([datetime.date(2024, 2, 29)] * 2), Field(str), ["2024-02-29"] * 2),
    (pa.array([0, 86_400_000], pa.date64()), Field(str), ["1970-01-01", "1970-01-02"]),
    (pa.array([1, 61_000], pa.time32("ms")), Field(str), ["00:00:00.001", "00:01:01.000"]),
    (pa.array([-5, 1500], pa.duration("ms")), Field(str), ["-5ms", "1500ms"]),
    (pa.array([Decimal("1" * 40 + ".01")] * 2), Field(str), ["1" * 40 + ".01"] * 2),
    (pa.array([[1], None, []]), Field("int64", (None,)), [[1], [], []]),
    (pa.array([[1, None], [2]]), Field("int64", (None, None)), [[[1], []], [[2]]]),
    (pa.array([[1], [2, 3]], pa.large_list_view(INT)), Field("int64", (None,)), [[1], [2, 3]]),
    (pa.ListViewArray.from_arrays([1, 0], [1, 2], [7, 8]), Field("int64", (None,)), [[8], [7, 8]]),
    (pa.array([[1, 2], [3, 4]], PAIR), Field("int64", (2,)), [[1, 2], [3, 4]]),
    (pa.array([[], []], pa.list_(INT, 0)), Field("int64", (0,)), [[], []]),
    (pa.array([None, [3, 4]], PAIR), Field("int64", (None,)), [[], [3, 4]]),
    (pa.array([[1, None]] * 2, PAIR), Field("int64", (None, None)), [[[1], []]] * 2),
    (pa.array([[[1, 2]], []], pa.list_(PAIR)), Field("int64", (None, 2)), [[[1, 2]], []]),
    (pa.array([None, [[1, 2]]], pa.list_(PAIR, 1)), Field("int64", (None, 1, 2)), [[], [[[1, 2]]]]),
    (tensors([range(6)] * 2), Field("int64", (2, 3)), [[[0, 1, 2], [3, 4, 5]]] * 2),
    (
        tensors([None, range(6)], permutation=[1, 0]),
        Field("int64", (None, 3, 2)),
        [[], [[[0, 3], [1, 4], [2, 5]]]],
    ),
]


@pytest.mark.parametrize(("array", "field", "rows"), CASES, ids=[str(c[0].type) for c in CASES])
def test_a_type_comes_through_whole(array, field, rows):
    assert read(array) == ({"c": field}, {"c": rows})
    parts = pa.chunked_array([array[:1], array[:0], array[1:]])
    assert read(parts) == ({"c": field}, {"c": rows})
    assert read(pa.chunked_array([], array.type))[1] == {"c": []}
    inside = pa.StructArray.from_arrays([array], ["a"])
    assert read(pa.ListArray.from_arrays([0, len(array)], inside))[1] == {"c/a": [rows]}


def test_structs_and_maps_are_flat_keys():
    points = [{"x": 1, "y": None}, None, {"x": 3, "y": "c"}]
    assert read(pa.array(points, POINT))[1] == {"c/x": [[1], [], [3]], "c/y": [[], [], ["c"]]}
    lists = pa.array([points[2:] * 2, None], pa.list_(POINT))
    assert read(lists)[1] == {"c/x": [[3, 3], []], "c/y": [["c", "c"], []]}
    maps = pa.array([[("z", 0)], [("a", 1), ("b", None)], None], pa.map_(pa.string(), INT))
    assert read(maps[1:])[1] == {"c/key": [["a", "b"], []], "c/value": [[[1], []], []]}
    hidden = pa.StructArray.from_arrays(
        [runs([2], [7]), pa.nulls(2), pa.array([1, 2])], "rnv", mask=pa.array([True, False])
    )
    assert read(hidden)[1] == {"c/r": [[], [7]], "c/n": [[], []], "c/v": [[], [2]]}


def random_type(draw, depth):
    if not depth:
        return draw.choice([INT, pa.string()])
    inner = random_type(draw, depth - 1)
    lists = [pa.list_(inner), pa.large_list(inner), pa.list_(inner, 2), pa.list_view(inner)]
    return draw.choice([*lists, pa.struct([("s", inner)])])


def random_value(draw, kind, nulls):
    if draw.random() < nulls:
        return None
    if pa.types.is_struct(kind):
        return {"s": random_value(draw, kind[0].type, nulls)}
    if not pa.types.is_nested(kind):
        return draw.randrange(1000) if kind == INT else str(draw.randrange(1000))
    count = 2 if pa.types.is_fixed_size_list(kind) else draw.randrange(3)
    return [random_value(draw, kind.value_type, nulls) for _ in range(count)]


def flat(value):
    if isinstance(value, dict | list):
        return [
            x for item in (value.values() if isinstance(value, dict) else value) for x in flat(item)
        ]
    return [] if value is None else [value]


def test_each_row_keeps_its_values_however_it_is_nested_and_cut():
    for seed in range(400):
        draw = random.Random(seed)
        kind, nulls = random_type(draw, draw.randrange(5)), draw.choice([0, 0.03, 0.2])
        rows = [random_value(draw, kind, nulls) for _ in range(6)]
        array = pa.array(rows, kind)
        whole = read(array)
        [found] = whole[1].values()
        assert list(map(flat, found)) == list(map(flat, rows)), seed
        assert read(pa.chunked_array([array[i : i + 1] for i in range(6)])) == whole, seed


@pytest.mark.parametrize(
    "array",
    [
        pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
        pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])]),
        pa.array([{}], pa.struct([])),
        pa.StructArray.from_arrays([[1], [2]], ["a", "a"]),
    ],
    ids=lambda array: str(array.type),
)
def test_what_no_column_holds_is_refused_by_name(array):
    with pytest.raises(fm.SchemaError, match="column 'c.*columns="):
        read(array)


def with_features(table, **features):
    content = json.dumps({"info": {"features": features}})
    return table.replace_schema_metadata({"huggingface": content})


def test_hugging_face_features():
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    cells = [{"bytes": blob, "path": "a.png"} for blob in images.encode(pixels, "png")]
    names = {"_type": "ClassLabel", "names": ["cat", "dog"]}
    table = pa.table(
        {
            "image": cells,
            "maybe": [None, cells[1]],
            "label": [1, -1],
            "tags": [[0, 1], []],
            "objects": [{"kind": [1]}, {"kind": []}],
            "grid": [[[1, 2]], [[3, 4]]],
            "text": ["a", "b"],
        }
    )
    ds = fm.from_arrays(
        with_features(
            table,
            image={"_type": "Image"},
            maybe={"_type": "Image"},
            label=names,
            tags={"_type": "List", "feature": names},
            objects={"_type": "Sequence", "feature": {"kind": names}},
            grid={"_type": "Array2D", "shape": [1, 2], "dtype": "int64"},
            text=names,
        )
    )
    labels = Field("int64", (None,), classes=["cat", "dog"])
    assert ds.schema == {
        "image": Field("uint8", (2, 3), encoding="png"),
        "maybe": Field("uint8", (None, 2, 3, 1), encoding="png"),
        "label": Field("int64", classes=["cat", "dog"]),
        "tags": labels,
        "objects/kind": labels,
        "grid": Field("int64", (1, 2)),
        "text": Field(str),
    }
    assert np.array_equal(ds["image"], pixels) and ds["label"].tolist() == [1, -1]
    assert ds["maybe"].tolist() == [[], [pixels[1, ..., None].tolist()]]


def test_features_that_the_data_belies():
    grid = {"_type": "Array2D", "shape": [1, 2], "dtype": "int64"}
    with pytest.raises(fm.SchemaError, match="row 1: column 'g'.* 3 values, not 2"):
        fm.from_arrays(with_features(pa.table({"g": [[[1, 2]], [[3, 4, 5]]]}), g=grid))
    linked = pa.table({"i": [{"bytes": b"", "path": None}, {"bytes": None, "path": "a.png"}]})
    with pytest.raises(fm.SchemaError, match="row 1: .*only the path of an image, 'a.png'"):
        fm.from_arrays(with_features(linked, i={"_type": "Image"}))


def test_a_dataset_is_an_arrow_stream():
    pictures = [np.ones((2, 3), np.uint8), np.zeros((1, 2), np.uint8)]
    ds = fm.from_arrays(
        grid=np.arange(8.0).reshape(2, 2, 2),
        none=np.zeros((2, 0), bool),
        text=["é", ""],
        words=[["a"], []],
        boxes=fm.Ragged(np.ones((3, 4), np.float16), [0, 0, 3]),
        image=pictures,
    )
    table = pa.table(ds)
    rows = {name: column.tolist() for name, column in ds[:].items()}
    assert table.to_pydict() == rows | {"image": [picture.tolist() for picture in pictures]}
    assert fm.from_arrays(table).schema == ds.schema | {"none": Field("bool", (None,))}
    assert pa.table(ds.select([])).schema == table.schema
    labels = {"x": Field("int64", classes=["a", "b"])}
    named = fm.from_arrays(x=[1, 0]).map(lambda batch: batch, schema=labels)
    assert fm.from_arrays(pa.table(named)).schema == labels
    with pytest.raises(fm.SchemaError, match="'z' is complex128"):
        pa.table(fm.from_arrays(z=np.array([1j])))


def test_pandas(oracle):
    pd = oracle("pandas")
    frame = pd.DataFrame(
        {
            "float": [0.5, np.nan],
            "vector": [np.ones(2), np.zeros(2)],
            "text": ["a", "b"],
            "kind": pd.Categorical(["x", "y"]),
            "gappy": pd.array([2**62 + 1, None], "Int64"),
            "day": pd.to_datetime(["2024-01-01", None]).as_unit("s"),
            "point": [{"x": 1}, {"x": 2}],
            7: [True, False],
        }
    )
    ds = fm.from_arrays(frame, more=[1, 2])
    plain = fm.from_arrays(**frame[["float", "vector", "text", "kind"]])
    for name, column in plain[:].items():
        np.testing.assert_array_equal(ds[name], column, strict=True)
    assert ds["gappy"].tolist() == [[2**62 + 1], []] and ds["point/x"].tolist() == [1, 2]
    assert ds["day"].tolist() == [["2024-01-01T00:00:00"], []]
    assert list(ds.schema)[-2:] == ["7", "more"]
    with pytest.raises(fm.SchemaError, match="column 'mixed'"):
        fm.from_arrays(pd.DataFrame({"mixed": [1, "a"]}))
    with pytest.raises(TypeError, match="need names"):
        fm.from_arrays(frame["float"])


def test_polars(oracle):
    pl = oracle("polars")
    rows = {"text": ["a" * 20, "b"], "tokens": [[1], [2, 3]], "kind": ["x", "y"]}
    frame = pl.DataFrame(rows, schema_overrides={"kind": pl.Categorical})
    assert pl.DataFrame(fm.from_arrays(frame)).to_dict(as_series=False) == rows


def test_importing_feedmill_does_not_import_pyarrow():
    code = "import sys, feedmill; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_polars_columns_that_arrow_lacks_are_refused_by_name(oracle):
    pl = oracle("polars")
    for series in (pl.Series([object()], dtype=pl.Object), pl.Series([2**100], dtype=pl.Int128)):
        with pytest.raises(fm.SchemaError, match="column 'odd'"):
            fm.from_arrays(pl.DataFrame({"n": [1], "odd": series}))


def test_python_times_in_a_data_frame_are_not_cut(oracle):
    pd = oracle("pandas")
    noon = pd.Timestamp("2024-01-01 12:00")
    for times in ([noon.date(), noon.to_pydatetime()], [pd.Timestamp(1), None]):
        with pytest.raises(fm.SchemaError, match=r"column 't'.*would become"):
            fm.from_arrays(pd.DataFrame({"t": pd.Series(times, dtype=object)}))
    days = pd.DataFrame({"t": [noon.date(), None]})
    assert fm.from_arrays(days)["t"].tolist() == [["2024-01-01"], []]
