import gzip
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from tfrecord_tools import checksum, example, frame, numbered, save

import feedmill as fm
from feedmill.core.columns import are_equal
from feedmill.tools.salvage import salvage

PAYLOADS = numbered(0, 4)
CLEAN = frame(*PAYLOADS)
SIZE = len(CLEAN) // 4


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


def read_until_error(path):
    records = []
    with pytest.raises(fm.FormatError) as caught:
        records.extend(fm.read_records(path))
    return records, caught.value


def test_every_flipped_byte_is_found_placed_and_skipped(tmp_path):
    for at in range(len(CLEAN)):
        path, hit = tmp_path / f"file{at}", at // SIZE
        path.write_bytes(flipped(CLEAN, at))
        records, error = read_until_error(path)
        assert records == PAYLOADS[:hit]
        assert (error.path, error.record, error.offset) == (str(path), hit, hit * SIZE)
        assert ("length fails" if at % SIZE < 12 else "payload fails") in str(error)
        if at % 3 == 0:
            with pytest.warns(UserWarning, match="left out 1 damaged record and kept 3"):
                ds = fm.open(path, on_error="skip")
            assert (len(ds), ds["n"].tolist()) == (3, [n for n in range(4) if n != hit])


def test_every_cut_is_found(tmp_path):
    path = tmp_path / "a.tfrecord"
    for size in set(range(len(CLEAN))) - set(range(0, len(CLEAN), SIZE)):
        path.write_bytes(CLEAN[:size])
        records, error = read_until_error(path)
        assert (len(records), error.record, error.offset) == (size // SIZE,) * 2 + (
            size - size % SIZE,
        )
        assert f"cut short in this record's {'header' if size % SIZE < 12 else 'payload'}" in str(
            error
        )


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_a_compressed_file_never_ends_silently(tmp_path, pack):
    path, packed = tmp_path / "a.tfrecord", pack(CLEAN)
    for size in range(1, len(packed)):
        path.write_bytes(packed[:size])
        records, error = read_until_error(path)
        assert records == PAYLOADS[: error.record]
    assert (records, "trailer" in str(error)) == (PAYLOADS, True)
    path.write_bytes(flipped(packed, len(packed) - 2))
    assert read_until_error(path)[0] == PAYLOADS
    with pytest.warns(UserWarning, match="kept the 4 readable"):
        assert fm.open(path, on_error="skip")["n"].tolist() == [0, 1, 2, 3]
    assert len(fm.verify(path).problems) == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b"\x89PNG\r\n\x1a\n" + bytes(30), "PNG image"),
        (b"label,pixel\n1,2\n", "It is text"),
        (gzip.compress(gzip.compress(CLEAN)), "compressed twice"),
    ],
)
def test_other_content_is_named(tmp_path, content, words):
    (path := tmp_path / "a.tfrecord").write_bytes(content)
    with pytest.raises(fm.FormatError, match=words) as caught:
        fm.open(path)
    assert (caught.value.path, caught.value.record, caught.value.offset) == (str(path), 0, 0)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("claim", [2**30, 2**62, 2**64 - 1])
def test_a_length_takes_no_memory(tmp_path, pack, claim):
    length = struct.pack("<Q", claim)
    (path := tmp_path / "a").write_bytes(pack(CLEAN + length + checksum(length) + b"abc"))
    tracemalloc.start()
    records, error = read_until_error(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (records, error.record, peak < 32 << 20) == (PAYLOADS, 4, True)


def test_verify_and_salvage_go_on_past_each_kind_of_damage(tmp_path):
    parts = [frame(payload) for payload in numbered(0, 10)]
    parts[1], parts[3], parts[5] = flipped(parts[1], 20), b"garbage" * 9, parts[5][:-9]
    parts[9] = parts[9][:5]
    (path := tmp_path / "a").write_bytes(b"".join(parts))
    report = fm.verify(path)
    assert (report.ok, report.records, [p.record for p in report.problems]) == (
        False,
        6,
        [1, 3, 5, 9],
    )
    assert salvage(path, tmp_path / "b.gz").records == 6
    assert fm.open(tmp_path / "b.gz")["n"].tolist() == [0, 2, 4, 6, 7, 8]
    assert fm.verify(tmp_path / "b.gz").ok
    with pytest.raises(ValueError, match="the damaged data itself"):
        salvage(path, path, overwrite=True)


@pytest.mark.parametrize("loss", ["a shard", "whole records"])
def test_salvage_reports_what_is_missing(tmp_path, loss):
    paths = fm.write({"n": np.arange(40)}, tmp_path / "a.tfrecord", shards=4)
    second = tmp_path / paths[1]
    assert fm.verify(tmp_path / "a.tfrecord")
    if loss == "a shard":
        second.unlink()
    else:
        second.write_bytes(second.read_bytes()[: second.stat().st_size // 2])
    assert not fm.verify(tmp_path)
    report = salvage(tmp_path, tmp_path / "out/b.tfrecord")
    assert (report.records, len(report.problems)) == (30 if loss == "a shard" else 35, 1)


@pytest.mark.parametrize(("name", "split"), [("tfds-bridge", "val"), ("tfds-mnist", "test")])
def test_salvage_keeps_a_tfds_schema(real_data, tmp_path, name, split):
    salvage(real_data / "tfrecord" / name, tmp_path / "b", split=split)
    original, copy = fm.open(real_data / "tfrecord" / name, split=split), fm.open(tmp_path / "b")
    assert copy.schema == original.schema
    assert all(are_equal(copy[:2][column], values) for column, values in original[:2].items())


def test_records_inside_a_damaged_record_are_not_taken_for_real(tmp_path):
    (path := tmp_path / "a").write_bytes(flipped(frame(b"first", CLEAN, b"last"), 22))
    salvage(path, tmp_path / "b")
    assert list(fm.read_records(tmp_path / "b")) == [b"first", b"last"]


def test_sound_records_that_cannot_be_decoded(tmp_path):
    fm.write({"x": np.zeros((1, 9, 9), np.uint8)}, tmp_path / "one.tfrecord",
             schema={"x": fm.Field("uint8", (9, 9), encoding="png")})  # fmt: skip
    image = fm.open(tmp_path / "one.tfrecord", decode=False)[0]["x"]
    good = example(x=[image])
    path = save(tmp_path / "a", good, b"\x0a\x7f", good, example(x=[image[:45]]), good)
    assert [problem.record for problem in fm.verify(path).problems] == [1, 3]
    with pytest.raises(fm.FormatError, match=r"record 1.*no Example"):
        fm.open(path)[:]
    with pytest.warns(UserWarning, match="left out 2"):
        assert fm.open(path, on_error="skip")["x"].shape == (3, 9, 9)


def test_the_batches_before_damage_arrive(tmp_path):
    fm.write({"n": np.arange(1000, 4000)}, path := tmp_path / "a.tfrecord")
    data = path.read_bytes()
    path.write_bytes(flipped(data, len(data) // 3000 * 2500 + 20))
    seen = []
    with pytest.raises(fm.FormatError, match="record 2500"):
        seen.extend(fm.Loader(fm.open(path), 100))
    assert len(seen) == 25
    salvage(path, tmp_path / "b.tfrecord")
    assert len(fm.open(tmp_path / "b.tfrecord")) == 2999


def test_a_cut_between_records_is_caught_by_the_sidecar(tmp_path):
    fm.write({"n": np.arange(100, dtype=np.int8)}, path := tmp_path / "a.tfrecord")
    path.write_bytes(path.read_bytes()[: 2 * SIZE])
    for read in (fm.open, lambda path: list(fm.read_records(path))):
        with pytest.raises(
            fm.FormatError, match=r"cut short.*feedmill.json|feedmill.json.*cut short"
        ):
            read(path)
    assert not fm.verify(path).ok
    with pytest.warns(UserWarning, match="2 records, but"):
        assert fm.open(path, on_error="skip")["n"].tolist() == [0, 1]
