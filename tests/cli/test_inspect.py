import gzip
import re
from pathlib import Path

import numpy as np
import pytest

import feedmill as fm
from feedmill.formats import sampling
from feedmill.formats.registry import all_formats
from feedmill.tools import summary


def counts(figures):
    return [entry["count"] for entry in figures["columns"]["label"]["counts"]]


def write_plain(path, rows):
    with fm.RecordWriter(path) as writer:
        for row in rows:
            writer.write(fm.encode_example(row))


@pytest.mark.parametrize("format", [format.name for format in all_formats() if format.is_writable])
def test_every_format_with_splits(feedmill, splits, format):
    feedmill("convert", "data", "it's", "--to", format)
    found = feedmill("inspect", "it's", "--json").json
    assert (found["format"], found["records"], found["compression"]) == (format, 27, None)
    assert found["columns"]["image"]["shape"] == [32, 32, 3]
    assert found["columns"]["label"]["classes"] == list(splits["train"].schema["label"].classes)
    assert [counts(part) for part in found["splits"].values()] == [[6] * 4, [1, 1, 1, 0]]
    text = feedmill("inspect", "it's").out
    assert re.search(r"1 +6 +猫", text)
    names = {}
    exec(re.sub(r"(?m)^ +", "", text.partition("In Python:")[2]), names)
    assert np.array_equal(names["batch"]["image"], splits["train"]["image"])
    assert "offset" in feedmill("inspect", "it's", "--bytes").out


def test_real_mnist_by_path_and_by_name(feedmill, real_data):
    for arguments in ([real_data / "mnist"], ["mnist", "--root", real_data / "mnist"]):
        found = feedmill("inspect", *arguments, "--split", "test", "--json").json
        assert (found["format"], found["records"], found["sampled_rows"]) == ("idx", 10_000, None)
        assert counts(found) == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
        assert "00 00 27 10" in feedmill("inspect", *arguments, "--split=test", "--bytes").out


def test_missing_values(feedmill):
    write_plain("x.gz", [{"a": [1, 2, 3], "f": np.nan}, {"f": 1.0}, {"a": [1], "f": 2.0, "b": 1}])
    found = feedmill("inspect", "x.gz", "--json").json
    assert (found["compression"], found["records"]) == ("gzip", 3)
    assert {n: c["missing"] for n, c in found["columns"].items()} == {"a": 1, "b": 2, "f": 1}
    assert found["columns"]["a"]["lengths"] == [0, 3]


@pytest.mark.parametrize("name", ["x.tfrecord", "x.tfrecord.gz", "x.csv"])
def test_figures_from_a_sample_say_so(feedmill, monkeypatch, name):
    monkeypatch.setattr(summary, "SAMPLE_ROWS", 100)
    monkeypatch.setattr(sampling, "WHOLE_BYTES", 1000)
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 10_000)
    fm.write({"label": np.arange(5000) % 2, "n": np.arange(5000) + 20_000}, name)
    Path(f"{name}.feedmill.json").unlink(missing_ok=True)
    fm.open(name)  # The first opening of a small file counts it, and later ones need not.
    found = feedmill("inspect", name, "--json").json
    assert (found["sampled_rows"], counts(found)) == (100, [50, 50])
    assert found["records"] == pytest.approx(5000, rel=0.02)
    text = feedmill("inspect", name).out
    assert "a sample of 100 rows" in text
    assert "estimated" in text
    assert found["records_estimated"]


def test_a_sample_is_spread_where_rows_are_cheap_to_reach(feedmill, monkeypatch):
    monkeypatch.setattr(summary, "EXACT_ROWS", 100)
    monkeypatch.setattr(summary, "SAMPLE_ROWS", 10)
    fm.write({"label": np.arange(1000) // 500}, "out", format="idx")
    found = feedmill("inspect", "out", "--json").json
    assert (found["records"], found["sampled_rows"], counts(found)) == (1000, 10, [5, 5])


def test_the_bytes_of_mnist_labels(feedmill, real_data):
    text = feedmill("inspect", real_data / "mnist/train-labels-idx1-ubyte.gz", "--bytes").out
    assert re.search(r"0  00 00 08 01 .*magic.*unsigned bytes.*one dimension", text)
    assert re.search(r"4  00 00 ea 60 +60,000 items.*big-endian", text)
    assert "starts at offset 8: 5 0 4 1 9 2 1 3" in text


def parts_of(feedmill, path, *options):
    """The meanings, once the parts have been found to cover the file's start without a gap."""
    content, offset = Path(path).read_bytes(), 0
    parts = feedmill("inspect", path, "--bytes", "--json", *options).json["files"][0]["parts"]
    for part in parts:
        assert part["offset"] == offset
        assert content[offset:].startswith(bytes.fromhex(part["start"]))
        offset += part["size"]
    return "\n".join(part["meaning"] for part in parts)


def test_the_bytes_of_an_example(feedmill):
    write_plain("x.tfrecord", [{"n": [300, -1], "f": 0.5, "s": [b"hi"] * 9}] * 2)
    text = parts_of(feedmill, "x.tfrecord")
    for words in ("'n'", "[300, -1]", "[0.5]", "b'hi'", "more fields", "payload: correct"):
        assert words in text


@pytest.mark.parametrize("labels", [1, 2])
def test_the_bytes_of_cifar_records(feedmill, labels):
    Path("test.bin").write_bytes(bytes([3, 7][:labels] + [10] * 1024 + [20] * 1024 + [30] * 1024))
    text = parts_of(feedmill, "test.bin")
    assert ("the label is 3", "fine label is 7")[labels - 1] in text
    assert re.search("green plane.*: 20 20", text)


def test_the_bytes_of_damaged_files(feedmill):
    write_plain("x.tfrecord", [{"n": [1, 300], "f": [0.5]}])
    sound = Path("x.tfrecord").read_bytes()
    for offset in range(len(sound)):
        Path("cut.tfrecord").write_bytes(sound[:offset])
        assert "payload: correct" not in parts_of(feedmill, "cut.tfrecord")
        flipped = sound[:offset] + bytes([sound[offset] ^ 0x88]) + sound[offset + 1 :]
        Path("flipped.tfrecord").write_bytes(flipped)
        assert "WRONG" in parts_of(feedmill, "flipped.tfrecord")


def test_the_bytes_of_a_file_of_no_format(feedmill):
    Path("x.gz").write_bytes(gzip.compress(b"<html>Not found"))
    text = feedmill("inspect", "x.gz", "--bytes").out
    assert "3c 68 74 6d 6c" in text
    assert "web page" in text
