"""TensorFlow Datasets' features in odd or damaged folders. tests/integration has sound ones."""

import json
import pickle
import zlib

import numpy as np
import pytest

import feedmill as fm
from feedmill import limits
from feedmill.errors import FeedmillWarning


def tensor(dtype, *shape, **more):
    return {"tensor": {"dtype": dtype, "shape": {"dimensions": list(map(str, shape))}, **more}}


def sequence(feature, length=-1):
    return {"sequence": {"feature": feature, "length": str(length)}}


def prepared(folder, features, rows):
    with fm.RecordWriter(folder / "set-train.tfrecord-00000-of-00001") as writer:
        for row in rows:
            writer.write(fm.encode_example(row))
    info = {"name": "set", "splits": [{"name": "train", "shardLengths": [str(len(rows))]}]}
    content = features if "type" in features else {"featuresDict": {"features": features}}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "features.json").write_text(json.dumps(content))
    return folder


def nested(values, lengths):
    return {"x/ragged_flat_values": values, "x/ragged_row_lengths_0": lengths}


def shaped(data, shape):
    return {"x/value": data, "x/shape": shape}


PACKED = tensor("uint8", 4, encoding="zlib"), {"x": zlib.compress(b"abcd")}
NESTED = sequence(sequence(tensor("int64"))), nested([1, 2, 3], [1, 2])
SHAPED = tensor("int16", -1, -1, 1, encoding="bytes"), shaped(b"abcd", [1, 2, 1])


@pytest.mark.parametrize(
    ("kind", "bad", "words"),
    [
        (PACKED, {"x": b"abcd"}, "zlib stream is damaged"),
        (PACKED, {"x": zlib.compress(b"abcd")[:-2]}, "cut short"),
        (PACKED, {"x": zlib.compress(b"abc")}, r"3 values do not make the shape \(4,\)"),
        (PACKED, {"x": zlib.compress(bytes(1 << 21))}, "bomb"),
        (PACKED, {}, "0 entries, not 1"),
        (NESTED, nested([1, 2, 3], [1, 1]), "3 values do not make 2 entries"),
        (NESTED, nested([1, 2, 3], [4, -1]), "do not fit each other"),
        (NESTED, nested([1], [2**63 - 1, 2**63 - 1, 3]), "do not fit each other"),
        (SHAPED, shaped(b"abc", [1, 1, 1]), "no whole number"),
        (SHAPED, shaped(b"abcd", [1, 1, 2]), r"the shape \(1, 1, 2\)"),
        (SHAPED, shaped(b"abcd", [-1, -2, 1]), r"the shape \(-1, -2, 1\)"),
        (SHAPED, shaped(b"", [0, 2**62, 1]), "do not make the shape"),
        (SHAPED, shaped(b"abcd", [2, 1]), "2 sides, not 3"),
    ],
)
def test_parts_that_do_not_fit_name_their_record(tmp_path, monkeypatch, kind, bad, words):
    monkeypatch.setattr(limits, "TRUSTED_BYTES", 1 << 20)
    feature, good = kind
    rows = [row | {"id": number} for number, row in enumerate([good, bad, good])]
    folder = prepared(tmp_path, {"x": feature, "id": tensor("int64")}, rows)
    with pytest.raises(fm.FormatError, match=f"record 1.*feature 'x'.*{words}"):
        fm.open(folder)[:]
    assert fm.open(folder, columns=["id"])["id"].tolist() == [0, 1, 2]
    with pytest.warns(FeedmillWarning, match="left out 1"):
        assert fm.open(folder, on_error="skip")[:]["id"].tolist() == [0, 2]


def test_a_schema_casts_an_assembled_column_or_gives_what_is_stored(tmp_path):
    folder = prepared(tmp_path, {"x": PACKED[0]}, [PACKED[1]])
    for columns in (None, ["x"]):
        cast = fm.open(folder, schema={"x": fm.Field("float32", (4,))}, columns=columns)
        assert pickle.loads(pickle.dumps(cast))["x"].tolist() == [[97.0, 98.0, 99.0, 100.0]]
        stored = fm.open(folder, schema={"x": fm.Field(bytes)}, columns=columns)
        assert stored["x"].tolist() == [PACKED[1]["x"]]


def test_the_keys_of_a_nested_sequence_come_on_request(tmp_path):
    folder = prepared(tmp_path, {"x": NESTED[0]}, [NESTED[1]])
    row = fm.open(folder, columns=["x", "x/ragged_row_lengths_0"])[0]
    assert (row["x"].tolist(), row["x/ragged_row_lengths_0"].tolist()) == ([[1], [2, 3]], [1, 2])


@pytest.mark.parametrize(
    "feature",
    [
        tensor("bfloat16", 2),
        tensor("float32", 2, encoding="lz4"),
        sequence(tensor("float32", -1)),
        {"pythonClassName": "my.Own", "jsonFeature": {"json": "{}"}},
        {"tensor": 7},
        None,
    ],
)
def test_a_feature_that_cannot_be_decoded_comes_as_it_is_stored(tmp_path, feature):
    rows = [{"x": [0.5, 1.5], "xy": "hi"}]
    folder = prepared(tmp_path, {"x": feature, "xy": {"text": {}}}, rows)
    with pytest.warns(FeedmillWarning, match="cannot decode the feature 'x'"):
        row = fm.open(folder)[0]
    assert (row["x"].tolist(), row["xy"]) == ([0.5, 1.5], "hi")
    assert fm.open(folder, schema={"x": fm.Field("float32", (2, 1))})[0]["x"].shape == (2, 1)


def test_audio_that_is_decoded_lazily_is_its_file(tmp_path):
    audio = {"dtype": "int16", "shape": {"dimensions": ["-1"]}, "lazyDecode": True}
    folder = prepared(tmp_path, {"x": {"audio": audio | {"encoding": "NONE"}}}, [{"x": b"RIFF"}])
    assert fm.open(folder)[0] == {"x": b"RIFF"}


def test_the_early_form_of_the_file(tmp_path):
    def early(kind, **content):
        return {"type": f"tensorflow_datasets.core.features.module.{kind}", "content": content}

    features = early(
        "FeaturesDict",
        label=early("ClassLabel", num_classes=2),
        boxes=early("Sequence", feature=early("BBoxFeature"), length=None),
        pair=early("Translation", languages=["en"]),
        x=early("Tensor", shape=[None, 2], dtype="int32"),
    )
    row = {"label": 1, "boxes": np.ones(8), "pair/en": "yes", "x": [1, 2]}
    assert fm.open(prepared(tmp_path, features, [row])).schema == {
        "boxes": fm.Field("float32", (None, 4)),
        "label": fm.Field("int64", classes=["0", "1"]),
        "pair/en": fm.Field(str),
        "x": fm.Field("int32", (None, 2)),
    }
