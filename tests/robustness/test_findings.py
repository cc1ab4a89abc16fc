"""What fuzzing has found, and the harnesses themselves."""

import gzip
import io
import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedmill as fm
from fuzz import samples
from fuzz.harnesses import HARNESSES
from fuzz.outcomes import opened, written


@pytest.mark.parametrize("name", HARNESSES)
def test_each_harness_accepts_its_seeds(name):
    for seed in HARNESSES[name].seeds():
        HARNESSES[name].check(seed)


def changed(files, name, keys, value):
    node = content = json.loads(files[name])
    for key in keys[:-1]:
        node = node[key]
    node[keys[-1]] = value
    return {**files, name: json.dumps(content).encode()}


def tfds_with(keys, value):
    return changed(samples.tfds(), "features.json", ["featuresDict", "features", *keys], value)


def test_a_table_of_nothing_but_white_space():
    kind, message = opened({"a.csv": b"\x1c"}, "a.csv")
    assert kind == "error"
    assert "empty" in message


def test_an_infinite_number_of_classes_leaves_the_schema_to_the_records():
    assert opened(tfds_with(["label", "classLabel", "numClasses"], math.inf))[0] == "data"


def test_an_image_that_is_said_to_have_no_channels():
    kind, message = opened(tfds_with(["image", "image", "shape", "dimensions", 2], 0))
    assert kind == "error"
    assert "does not fit (4, 5, 0)" in message


@pytest.mark.parametrize("side", [2**61, 10**30])
def test_a_shape_that_no_array_can_have(side):
    files = written(samples.LABELLED, "a.tfrecord")
    keys = ["columns", "image", "shape", 1]
    kind, message = opened(changed(files, "a.tfrecord.feedmill.json", keys, side))
    assert kind == "error"
    assert "the sidecar is damaged" in message


@pytest.mark.parametrize("order", "<>")
def test_text_that_is_no_unicode(order):
    np.save(out := io.BytesIO(), np.array(["a", "é"], f"{order}U1"))
    assert opened({"a.npy": out.getvalue()}, "a.npy")[0] == "data"
    kind, message = opened({"a.npy": out.getvalue()[:-4] + b"ZZZZ"}, "a.npy")
    assert kind == "error"
    assert "no character" in message


def test_a_misspelt_word_in_an_npy_header():
    np.save(out := io.BytesIO(), np.arange(2))
    kind, message = opened({"a.npy": out.getvalue().replace(b"False", b"Fakse")}, "a.npy")
    assert kind == "error"
    assert "0x" not in message


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.filterwarnings("ignore:.*header is wrong")
def test_an_idx_row_that_no_array_can_hold(tmp_path, pack):
    (tmp_path / "a").write_bytes(pack(b"\0\0\x08\x04" + b"\xff" * 16 + bytes(100)))
    with pytest.raises(fm.FormatError, match="impossible"):
        fm.open(tmp_path / "a", on_error="skip")


def test_a_parquet_footer_on_which_pyarrow_would_abort():
    """Among these bytes are each chunk's type, and the levels that its histograms must match."""
    table = pa.table({"l": [[1.5], [], None]})
    pq.write_table(table, out := pa.BufferOutputStream(), store_schema=False)
    data, messages = out.getvalue().to_pybytes(), set()
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    for at in range(footer, footer + 60):
        if data[at] in (2, 10):
            content = data[:at] + bytes([data[at] ^ 2]) + data[at + 1 :]
            messages.add(str(opened({"a.parquet": content}, "a.parquet")[1]))
    assert any("histogram" in message for message in messages)
    assert any("another type" in message for message in messages)


def test_an_arrow_name_that_is_no_utf8():
    data = pa.schema({"a": pa.struct({"name": pa.int8()})}).serialize().to_pybytes()
    kind, message = opened({"a.arrow": data.replace(b"name", b"\xffame")}, "a.arrow")
    assert kind == "error"
    assert "the schema cannot be read" in message
