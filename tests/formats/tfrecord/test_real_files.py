"""Other tools' files give the values that TensorFlow and protobuf read from them."""

import hashlib
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import feedmill as fm
from feedmill.core.columns import are_equal, innermost


def digest(values):
    flat = values.reshape(-1)
    return hashlib.sha256(b"".join(flat) if flat.dtype == object else flat.tobytes()).hexdigest()


def test_every_file_gives_its_expected_values(real_data, tmp_path):
    expected = json.loads((real_data / "tfrecord/expected.json").read_text())
    assert len(expected) > 20
    for name, facts in expected.items():
        # Alone and nameless, so that neither metadata nor a suffix helps.
        path = shutil.copyfile(real_data / "tfrecord" / name, tmp_path / "data")
        payloads = list(fm.read_records(path))
        assert len(payloads) == facts["records"], name
        assert hashlib.sha256(b"".join(payloads)).hexdigest() == facts["sha256"], name
        if not payloads:
            continue
        ds = fm.open(path, decode=False)
        assert len(ds) == facts["records"]
        features = (facts.get("features") or {}) | (facts.get("feature_lists") or {})
        assert set(ds.schema) == (set(features) or {"record"}), name
        scanned, indexed = ds[:], ds[np.arange(len(ds))]
        assert features or scanned["record"].tolist() == payloads
        for key, wanted in features.items():
            values = innermost(scanned[key])
            assert (values.size, digest(values)) == (wanted["values"], wanted["sha256"]), (
                name,
                key,
            )
            assert are_equal(scanned[key], indexed[key])


def test_tfds_mnist_is_mnist(real_data):
    ds = fm.open(real_data / "tfrecord/tfds-mnist", split="test")
    original = fm.open(real_data / "mnist", split="test")[:]
    assert ds.schema["image"] == fm.Field("uint8", (28, 28, 1), encoding="png")
    assert ds.schema["label"].classes == tuple("0123456789")
    rows = [{(x.tobytes(), y) for x, y in zip(*b.values(), strict=True)} for b in (ds[:], original)]
    assert rows[0] == rows[1]


def test_rlds_episodes_are_ragged_over_steps(real_data):
    folder = real_data / "tfrecord/tfds-bridge"
    assert fm.splits(folder) == ["train", "val"]
    ds = fm.open(folder, split="validation")
    episode, plain = ds[3], fm.decode_example(list(fm.read_records(folder, split="val"))[3])
    assert episode["steps/action"].tolist() == plain["steps/action"].reshape(10, 7).tolist()
    assert episode["steps/is_first"].dtype == bool
    assert (
        episode["steps/language_instruction"][0] == plain["steps/language_instruction"][0].decode()
    )
    frames = [np.asarray(Image.open(io.BytesIO(b))) for b in plain["steps/observation/image_0"]]
    assert np.array_equal(episode["steps/observation/image_0"], frames)


@pytest.mark.parametrize(
    ("name", "split"),
    [("audioset", None), ("gdmix-grouped", None), ("datumaro-detection", "test"),
     ("scio-iris", None), ("tfds-bridge", "val"), ("tfx-sequence", None)],
)  # fmt: skip
def test_what_was_read_is_written_without_loss(real_data, tmp_path, name, split):
    original = fm.open(real_data / "tfrecord" / name, split=split)
    fm.write(original, tmp_path / "copy.tfrecord", shards=2)
    copy = fm.open(tmp_path / "copy.tfrecord")
    assert copy.schema == original.schema
    assert all(map(are_equal, copy[:].values(), original[:].values()))


def test_schema_spans_the_splits(real_data):
    boxless = fm.open(real_data / "tfrecord/datumaro-detection", split="test")
    assert boxless["image/object/bbox/xmin"].tolist() == [[]]


def test_a_partial_set_opens_only_by_its_own_names(real_data):
    folder = real_data / "tfrecord/tfx-taxi"
    with pytest.raises(fm.FormatError, match=r"10 of 12 shards are missing: \S+-00002-of-00012"):
        fm.open(folder)
    assert len(fm.open(sorted(folder.iterdir()))) == 849
