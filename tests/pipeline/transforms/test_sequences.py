"""pad, one_hot and flatten."""

import random

import numpy as np
import pytest

import feedmill as fm
from feedmill import transforms as T


@pytest.mark.usefixtures("each_kernel_set")
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [None, 0, 3, 9])
def test_padding_equals_padding_lists(side, length):
    draw = random.Random(1)
    rows = [[draw.randrange(100) for _ in range(draw.randrange(7))] for _ in range(60)]
    transform = T.pad("ids", length, -1, side=side, truncate=length is not None, mask="real")
    ds = fm.from_arrays(ids=fm.Ragged.from_rows(rows), row=range(60)).map(transform)
    assert ds.schema["ids"] == fm.Field("int64", (length,))
    assert ds.schema["real"] == fm.Field("bool", (length,))
    for batch in [*fm.Loader(ds, 2, shuffle=True), ds[:], ds[:0]]:
        kept = [rows[row][:length] for row in batch["row"]]
        width = max(map(len, kept), default=0) if length is None else length
        fills = [[-1] * (width - len(row)) for row in kept]
        pairs = zip(kept, fills, strict=True)
        assert batch["ids"].tolist() == [r + f if side == "right" else f + r for r, f in pairs]
        assert batch["ids"].shape == (len(kept), width) and batch["ids"].flags.c_contiguous
        assert np.array_equal(batch["real"], batch["ids"] >= 0)
    assert np.array_equal(ds["real"], ds["ids"] >= 0)


def test_padding_steps_of_vectors_text_and_lists():
    def left(column):
        return T.pad("x", 2, side="left", truncate=True)({"x": column})["x"].tolist()

    steps = np.arange(1, 9).reshape(4, 2)
    assert left(fm.Ragged(steps, [0, 1, 4])) == [[[0, 0], [1, 2]], [[3, 4], [5, 6]]]
    assert left([["a"], ["b", "c", "d"]]) == [["", "a"], ["b", "c"]]
    nested = fm.Ragged(fm.Ragged.from_rows([[1], [2, 3], [4], [5]]), [0, 1, 4])
    assert left(nested) == [[[0, 0], [1, 0]], [[2, 3], [4, 0]]]


def test_rows_that_happen_to_have_one_length_are_padded_too():
    assert T.pad("x", 3)({"x": [[1, 2], [3, 4]]})["x"].tolist() == [[1, 2, 0], [3, 4, 0]]
    assert T.pad("x", 2)({"x": [5, 6]})["x"].tolist() == [[5, 0], [6, 0]]
    ds = fm.from_arrays(x=np.ones((2, 3))).map(T.pad("x", mask="m"))
    assert ds[:0]["x"].shape == ds[:0]["m"].shape == (0, 3)


def test_padding_never_loses_a_value_silently():
    ds = fm.from_arrays(x=fm.Ragged(np.arange(5, dtype=np.uint8), [0, 1, 5]), y=[0, 1])
    with pytest.raises(fm.SchemaError, match="row 1: column 'x' has 4 values.*truncate=True"):
        ds.map(T.pad("x", 3))[[1]]
    with pytest.raises(fm.SchemaError, match="-100 does not fit in uint8"):
        ds.map(T.pad("x", value=-100))
    with pytest.raises(fm.SchemaError, match="column 'y' already"):
        ds.map(T.pad("x", mask="y"))
    with pytest.raises(fm.SchemaError, match="resize"):
        fm.from_arrays(x=[np.ones((2, 2)), np.ones((3, 3))]).map(T.pad("x"))[:]
    for options in ({"truncate": True}, {"side": "both"}, {"mask": True}, {"length": -1}):
        with pytest.raises((TypeError, ValueError), match=next(iter(options))):
            T.pad("x", **options)


def test_padded_batches_can_be_written(tmp_path):
    ds = fm.from_arrays(x=[[1], [2, 3]]).map(T.pad("x", mask="real"))
    back = fm.open(fm.write(ds, tmp_path / "a.tfrecord"))
    assert back["x"].tolist() == [[1, 0], [2, 3]]
    assert back["real"].tolist() == [[True, False], [True, True]]


def test_one_hot():
    labels = np.uint8([3, 0, 255])
    ds = fm.from_arrays(label=labels, tags=[[1], [], [0, 1]])
    ds = ds.map(T.one_hot(300)).map(T.one_hot(2, column="tags"))
    assert ds.schema == {"label": fm.Field("float32", (300,)), "tags": fm.Field("f", (None, 2))}
    assert np.array_equal(ds["label"], np.eye(300)[labels])
    assert ds["tags"].tolist() == [[[0, 1]], [], [[1, 0], [0, 1]]]
    assert ds[:0]["label"].shape == (0, 300)


@pytest.mark.parametrize("label", [-1, 10])
def test_a_label_outside_the_classes_is_named(label):
    with pytest.raises(fm.SchemaError, match=f"row 2: column 'label' has the label {label}"):
        fm.from_arrays(label=[0, 9, label]).map(T.one_hot(10))[1:]
    with pytest.raises(fm.SchemaError, match="integer labels"):
        fm.from_arrays(label=[0.5]).map(T.one_hot(10))


def test_flatten():
    ds = fm.from_arrays(image=np.arange(24).reshape(2, 3, 4)).map(T.flatten())
    assert ds.schema["image"] == fm.Field("int64", (12,))
    assert ds["image"].tolist() == [list(range(12)), list(range(12, 24))]
    assert ds[:0]["image"].shape == (0, 12)
    uneven = fm.from_arrays(image=[np.ones((2, 2)), np.ones((3, 3))])
    with pytest.raises(fm.SchemaError, match="one shape"):
        uneven.map(lambda batch: batch).map(T.flatten())[:]
