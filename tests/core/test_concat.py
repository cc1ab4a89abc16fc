import pickle

import numpy as np
import pytest
from spy_source import Stream

import feedmill as fm
from feedmill import Field
from feedmill.core.dataset import Dataset


def joined(*columns):
    return fm.concat([fm.from_arrays(x=column) for column in columns])


def negated(batch):
    return {"x": -batch["x"]}


@pytest.mark.parametrize(
    ("a", "b", "field", "rows"),
    [
        ([1, 2], [3], Field("int64"), [1, 2, 3]),
        (np.uint8([255]), np.int8([-1]), Field("int16"), [255, -1]),
        ([1], [0.5], Field("float64"), [1, 0.5]),
        ([1], [[2, 3]], Field("int64", (None,)), [[1], [2, 3]]),
        ([[1, 2]], [[3, 4, 5]], Field("int64", (None,)), [[1, 2], [3, 4, 5]]),
        ([[1, 2]], [[3], []], Field("int64", (None,)), [[1, 2], [3], []]),
        (["a"], [["b", "c"], []], Field(str, (None,)), [["a"], ["b", "c"], []]),
        ([[[1, 2]]], [[[3, 4]] * 2], Field("int64", (None, 2)), [[[1, 2]], [[3, 4]] * 2]),
        ([[[1, 2]]], [[[3], []]], Field("int64", (None, None)), [[[1, 2]], [[3], []]]),
    ],
    ids=str,
)
def test_parts_are_widened_to_one_type(a, b, field, rows):
    ds = joined(a, b)
    assert ds.schema == {"x": field}
    assert ds["x"].tolist() == rows
    assert ds[::-1]["x"].tolist() == rows[::-1]
    for index in ([], [0], [-1]):
        assert fm.from_arrays(ds[index]).schema == {"x": field} or field.dtype is str
        assert type(ds[index]["x"]) is type(ds["x"])


def test_images_of_two_sizes():
    ds = joined(np.ones((2, 4, 4, 3), np.uint8), np.ones((1, 4, 6, 3), np.uint8))
    assert ds.schema == {"x": Field("uint8", (None, None, 3))}
    assert [image.shape for image in ds[[2, 0]]["x"]] == [(4, 6, 3), (4, 4, 3)]
    assert ds[:1]["x"].dtype == ds[:0]["x"].dtype == object


def test_a_column_that_a_part_lacks_is_missing_there():
    full = fm.from_arrays(x=[1], weight=[0.5], name=["a"], box=[[1, 2]], grid=np.ones((1, 2, 2)))
    ds = fm.concat([fm.from_arrays(x=[0]), full])
    assert ds["x"].tolist() == [0, 1]
    assert ds["weight"].fill(1).tolist() == [1, 0.5]
    assert ds["name"].tolist() == [[], ["a"]]
    assert ds["box"].tolist() == [[], [1, 2]]
    assert ds["grid"].tolist() == [[], [[[1, 1], [1, 1]]]]


@pytest.mark.parametrize(
    ("a", "b"),
    [([1], ["a"]), (["a"], [b"a"]), ([-1], np.uint64([1])), ([1], np.ones((1, 2, 2)))],
    ids=str,
)
def test_parts_that_cannot_agree_are_refused(a, b):
    with pytest.raises(fm.SchemaError, match="column 'x': no one column can hold both"):
        joined(a, b)


def test_an_integer_is_not_rounded_to_join_floats():
    with pytest.raises(fm.SchemaError, match="9007199254740993 does not fit in float64"):
        joined([0.5], [2**53 + 1])[:]


def test_labels_of_different_classes_are_refused():
    ds = fm.from_arrays(x=[0])
    parts = [ds.map(dict, schema={"x": Field("int64", classes=[name])}) for name in "ab"]
    with pytest.raises(fm.SchemaError, match="different classes"):
        fm.concat(parts)


def test_any_nesting_of_parts_maps_and_selections_reads_like_lists():
    rng = np.random.default_rng(0)
    made = [(fm.from_arrays(x=x), x) for x in (np.arange(0), np.arange(5), np.arange(10, 40))]
    for _ in range(80):
        picks = [made[i] for i in rng.integers(0, len(made), rng.integers(1, 4))]
        ds, x = fm.concat(ds for ds, _ in picks), np.concatenate([x for _, x in picks])
        if rng.random() < 0.3:
            ds, x = ds.map(negated), -x
        rows = rng.permutation(len(x))[:30]
        assert [row["x"] for row in ds] == x.tolist()
        assert pickle.loads(pickle.dumps(ds))[rows]["x"].tolist() == x[rows].tolist()
        made.append((ds.select(rows), x[rows]) if len(x) > 30 else (ds, x))


def test_a_parts_random_map_gets_the_loaders_seeds():
    plain = fm.from_arrays(x=np.zeros(4, np.uint64))
    noisy = plain.map(lambda batch, seeds: {"x": seeds}, random=True)
    loader = fm.Loader(fm.concat([noisy, plain, noisy]), 12)
    first, second = (next(iter(loader))["x"].tolist() for _ in range(2))
    assert first[4:8] == second[4:8] == [0] * 4
    assert len({*first, *second}) == 17


def test_bad_arguments():
    with pytest.raises(ValueError, match="at least one"):
        fm.concat([])
    with pytest.raises(TypeError, match="not of dict"):
        fm.concat([{"x": [1]}])


@pytest.mark.parametrize("differing", [False, True])
@pytest.mark.parametrize("side", [1, -1])
def test_a_loop_of_thousands(differing, side):
    one = fm.from_arrays(x=[1])
    ds, minus_one = one, one.map(negated)
    for number in range(1500):
        ds = fm.concat([ds, minus_one if differing and number % 3 == 0 else one][::side])
    copy = pickle.loads(pickle.dumps(ds))
    assert copy["x"].sum() == (501 if differing else 1501)
    loader = fm.Loader(copy, 2000, shuffle=True)
    loader.load_state_dict(fm.Loader(ds, 2000, shuffle=True).state_dict())
    assert len(next(iter(loader))["x"]) == 1501


def test_reading_one_column_reads_no_other():
    def broken(batch):
        raise AssertionError("this part has no labels, so nothing of it is needed")

    labelled, bare = (
        Stream({"x": np.arange(2), "label": np.array([5, 6])}),
        Stream({"x": np.arange(600)}),
    )
    unlabelled = Dataset(bare).map(broken, schema={"x": Field("int64")})
    ds = fm.concat([Dataset(labelled), unlabelled])
    assert ds.select([0, 1, 2])["label"].tolist() == [[5], [6], []]
    assert ds["label"].values.tolist() == [5, 6]
    assert {columns for _, *names in labelled.asked for columns in names} == {"label"}
    assert ("take", "x") not in bare.asked


def test_blocks_through_differing_parts_unpack_nothing(tmp_path, cache):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (900, 4, 4), np.uint8)
    png = {"image": Field("uint8", (4, 4), encoding="png")}
    fm.write({"x": range(900), "image": images}, tmp_path / "a.tfrecord.gz", shards=3, schema=png)
    fm.write({"x": range(900, 1500)}, tmp_path / "b.tfrecord.gz", shards=2)
    a, b = (fm.open(f"{tmp_path}/{name}*.gz") for name in "ab")
    listed = b.map(lambda batch: {"x": batch["x"].tolist()})
    ds = fm.concat([fm.concat([a, listed]), fm.from_arrays(x=[1500])]).map(dict)
    seen = []
    for rank in range(2):
        for batch in fm.Loader(ds, 64, shuffle="blocks", rank=rank, world_size=2):
            seen += batch["x"][batch["_valid"]].tolist()
            for x, image in zip(batch["x"], batch["image"], strict=True):
                assert image.tolist() == images[x : x + 1].tolist()
    assert sorted(seen) == list(range(1501)) != seen
    assert not list(cache.rglob("*unpacked*"))
    ds[[5]]
    assert list(cache.rglob("*unpacked*"))


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("widths", [(3, 3), (8, 8), (8, 9)])
def test_images_that_several_parts_lack_are_lists_of_one_or_none(
    widths, channels, stored, tmp_path
):
    images = [np.full((2, width, *channels), width, np.uint8) for width in widths]
    ds = fm.from_arrays(image=images, x=[0, 1])
    if stored:
        png = Field("uint8", ds.schema["image"].shape, encoding="png")
        ds = fm.open(fm.write(ds, tmp_path / "a.tfrecord", schema={"image": png}))
    for _ in range(3):
        ds = fm.concat([ds, fm.from_arrays(x=[2])])
    assert ds["image"].tolist() == [[image.tolist()] for image in images] + [[]] * 3
    assert ds[[4, 1]]["image"].lengths.tolist() == [0, 1]
    assert ds[3:]["image"].tolist() == [[], []]
