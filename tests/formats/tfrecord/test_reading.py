import gzip
import io
import json
import pickle
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image
from tfrecord_tools import example, frame, numbered, save

import feedmill as fm
from feedmill.core.dataset import plan_of
from feedmill.formats import sampling
from feedmill.formats.tfrecord import framing
from feedmill.formats.tfrecord.tensor import serialize_tensor


def png(pixels):
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, "PNG")
    return out.getvalue()


def test_inference(tmp_path):
    path = save(
        tmp_path / "a",
        example(
            {"steps": [[1, 2], [3, 4]], "one": [[b"s"]]},
            one=[1],
            two=[1.0, 2.0],
            some=[b"x"],
            none=[],
        ),
        example({"steps": []}, one=[2], two=[3.0, 4.0], some=[], late=[5]),
    )
    ds = fm.open(path)
    assert {name: (field.shape, ds[name].tolist()) for name, field in ds.schema.items()} == {
        "feature_lists/one": ((None,), [[b"s"], []]),
        "late": ((None,), [[], [5]]),
        "none": ((None,), [[], []]),
        "one": ((), [1, 2]),
        "some": ((None,), [[b"x"], []]),
        "steps": ((None, 2), [[[1, 2], [3, 4]], []]),
        "two": ((2,), [[1.0, 2.0], [3.0, 4.0]]),
    }
    assert isinstance(ds[:1]["some"], fm.Ragged)
    assert ds[:0]["steps"].values.shape == (0, 2)
    fm.write(ds, tmp_path / "b.tfrecord")
    assert fm.decode_example(next(fm.read_records(tmp_path / "b.tfrecord")))[
        "feature_lists/one"
    ].tolist() == [[b"s"]]
    assert fm.open(tmp_path / "b.tfrecord")["feature_lists/one"].tolist() == [[b"s"], []]


def test_images_are_inferred_and_decoded(tmp_path):
    small, large = np.eye(2, dtype=np.uint8), np.eye(3, dtype=np.uint8)
    path = save(
        tmp_path / "a", *(example(same=[png(small)], varied=[png(p)]) for p in (small, large))
    )
    batch = fm.open(path)[:]
    assert batch["same"].tolist() == [small.tolist()] * 2
    assert [image.tolist() for image in batch["varied"]] == [small.tolist(), large.tolist()]
    assert fm.open(path, decode=False)[1]["varied"] == png(large)


@pytest.mark.parametrize(
    ("stored", "field", "expected"),
    [
        ([[1, 2, 3, 4]], fm.Field("int8", (2, 2)), [[[1, 2], [3, 4]]]),
        ([[1, 2, 3, 4], []], fm.Field("int64", (None, 2)), [[[1, 2], [3, 4]], []]),
        ([[1], []], fm.Field("int64", default=-1), [1, -1]),
        ([[], [1.0, 2.0]], fm.Field("float64", (2,), default=[7, 8]), [[7, 8], [1, 2]]),
        ([[], [1, 2]], fm.Field("int64", (None,), default=[9]), [[9], [1, 2]]),
        ([["é".encode()], []], fm.Field(str, default="?"), ["é", "?"]),
        ([[b"\1\0\2\1"]], fm.Field("int16", (2,), encoding="raw"), [[1, 258]]),
        ([[b"abcd"], [b"ef", b"gh"], []], fm.Field("uint8", (None, 2), encoding="raw"),
         [[[97, 98], [99, 100]], [[101, 102], [103, 104]], []]),
        ([[serialize_tensor(np.eye(2))]], fm.Field("float64", (2, 2), encoding="tensor"),
         [[[1, 0], [0, 1]]]),
        ([[serialize_tensor(np.arange(n))] for n in (2, 0)],
         fm.Field("int64", (None,), encoding="tensor"), [[0, 1], []]),
    ],
)  # fmt: skip
def test_fields(tmp_path, stored, field, expected):
    path = save(tmp_path / "a", *(example(x=values, other=[1]) for values in stored))
    ds = fm.open(path, schema={"x": field})
    assert ds.schema == {"other": fm.Field("int64"), "x": field}
    assert ds["x"].tolist() == expected


@pytest.mark.parametrize(
    ("good", "bad", "field", "words"),
    [
        ([1], [1, 2], fm.Field("int64"), r"It holds 2 int64 values.*Field\('int64', \(None,\)\)"),
        ([1], [], fm.Field("int64"), "it is missing"),
        ([1], [1.0], fm.Field("int64"), "It holds 1 float value"),
        ([1], [300], fm.Field("uint8"), "300 does not fit in uint8"),
        ([b"ab"], [b"abc"], fm.Field("uint8", (2,), encoding="raw"), "1 bytes value of 3 bytes"),
        ([1, 2], [b"ab"], fm.Field("uint8", (2,)), "add encoding='raw'"),
        ([b"a"], [b"\xff"], fm.Field(str), "not UTF-8"),
        ([1, 2], [1], fm.Field("int64", (None, 2)), "no multiple of 2"),
    ],
)
def test_a_mismatch_names_its_place(tmp_path, good, bad, field, words):
    path = save(tmp_path / "a", *[example(x=good, y=[0])] * 5, example(x=bad, y=[0]))
    ds = fm.open(path, schema={"x": field}, columns=["x"])
    for read in (lambda: ds[[0, 5]], lambda: list(fm.Loader(ds, 2))):
        with pytest.raises(fm.SchemaError, match=words) as caught:
            read()
        assert all(part in str(caught.value) for part in (str(path), "record 5", "'x'", "'x', 'y'"))


def test_a_feature_of_two_kinds_can_be_left_out(tmp_path):
    path = save(tmp_path / "a", example(x=[1], y=[1]), example(x=[1.0], y=[2]))
    with pytest.raises(fm.SchemaError, match="'x' holds float and int64"):
        fm.open(path)
    assert fm.open(path, columns=["y"])["y"].tolist() == [1, 2]
    with pytest.raises(fm.SchemaError, match="no column 'z', only 'x', 'y'"):
        fm.open(path, columns=["z"])


@pytest.mark.parametrize(
    ("late", "name", "field"),
    [
        (example(n=[1, 2]), "n", "Field('int64', (None,))"),
        (example(n=[1], new=[1.0]), "new", "Field('float32', (None,))"),
        (example({"new": [[1]]}, n=[1]), "new", "Field('int64', (None, None), sequence=True)"),
    ],
)
def test_a_record_that_contradicts_a_sample_shows_the_field(
    tmp_path, monkeypatch, late, name, field
):
    monkeypatch.setattr(framing, "BLOCK_BYTES", 500)
    monkeypatch.setattr(sampling, "WHOLE_BYTES", 100)
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 100)
    path = save(tmp_path / "a", *numbered(0, 200), late)
    with pytest.raises(fm.SchemaError, match="record 200") as caught:
        list(fm.open(path))
    assert field in str(caught.value)
    assert len(list(fm.open(path, schema={name: eval(field, {"Field": fm.Field})}))) == 201


def two_members(data):
    return gzip.compress(data[:100]) + gzip.compress(data[100:])


@pytest.mark.parametrize("pack", [bytes, gzip.compress, two_members, zlib.compress])
@pytest.mark.parametrize("block", [7, 300, 1 << 20])
def test_compression_is_told_by_content(tmp_path, monkeypatch, cache, pack, block):
    monkeypatch.setattr(framing, "BLOCK_BYTES", block)
    ds = fm.open(save(tmp_path / "data.gz", *numbered(0, 50), pack=pack))
    assert np.concatenate([b["n"] for b in fm.Loader(ds, 8)]).tolist() == list(range(50))
    assert not [*cache.rglob("unpacked*"), *cache.rglob("index*")]
    assert pickle.loads(pickle.dumps(ds))[[49, 0, 49]]["n"].tolist() == [49, 0, 49]
    assert [path.name for path in tmp_path.iterdir()] == ["data.gz"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("start", [0, 133])
def test_blocks_end_where_batches_do(tmp_path, monkeypatch, pack, start):
    monkeypatch.setattr(framing, "BLOCK_BYTES", 3000)
    paths = [save(tmp_path / f"part{n}", *numbered(n, n + 503), pack=pack) for n in (0, 503)]
    chunks = list(plan_of(fm.open(paths)).source.scan_batches(start, ["n"], 7))
    rows = [chunk.read(0, chunk.rows)["n"] for chunk in chunks]
    assert np.concatenate(rows).tolist() == list(range(start, 1006))
    stops = {int(part[-1]) + 1 for part in rows} - {503, 1006}
    assert len(stops) > 8
    assert {(stop - start) % 7 for stop in stops} == {0}


def test_a_plain_file_may_begin_like_gzip(tmp_path):
    payload = bytes(0x088B1F)
    assert list(fm.read_records(save(tmp_path / "a", payload))) == [payload]


def test_ways_to_name_a_collection(tmp_path):
    names = [f"d-0000{i}-of-00003.tfrecord" for i in range(3)]
    save(tmp_path / names[0], *numbered(0, 3), pack=gzip.compress)
    save(tmp_path / names[1])
    save(tmp_path / names[2], *numbered(3, 5))
    for path in ("", "d@3", "d@3.tfrecord", "d-*", "d.tfrecord"):
        assert fm.open(tmp_path / path)["n"].tolist() == [0, 1, 2, 3, 4]
    assert fm.open([tmp_path / names[2], tmp_path / names[0]])["n"].tolist() == [3, 4, 0, 1, 2]
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in names:
            archive.write(tmp_path / name, name)
    assert fm.open(tmp_path / "all.zip")[[4, 0]]["n"].tolist() == [4, 0]
    (tmp_path / names[1]).unlink()
    for path in ("", "d@3", "d-*"):
        with pytest.raises(fm.FormatError, match=f"missing: {names[1]}"):
            fm.open(tmp_path / path)
    assert len(fm.open(tmp_path / names[2])) == 2


def test_spark_output_and_a_broken_part(tmp_path):
    for part in range(2):
        save(tmp_path / f"part-r-0000{part}", *numbered(part, part + 1))
        (tmp_path / f".part-r-0000{part}.crc").write_bytes(b"crc\0")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README").write_text("Hello")
    assert fm.open(tmp_path)["n"].tolist() == fm.open(tmp_path / "*")["n"].tolist() == [0, 1]
    (tmp_path / "part-r-00002").write_text("<html>403</html>")
    with pytest.raises(fm.FormatError, match=r"part-r-00002.*web page"):
        fm.open(tmp_path)


def test_splits_are_never_mixed_by_accident(tmp_path):
    save(tmp_path / "Split-train/data.gz", *numbered(0, 2))
    save(tmp_path / "Split-eval/data.gz", *numbered(2, 3))
    with pytest.raises(ValueError, match="'eval', 'train'"):
        fm.open(tmp_path)
    assert fm.open(tmp_path, split="eval")["n"].tolist() == [2]


def test_a_thousand_shards_under_a_low_limit_of_open_files(tmp_path, oracle):
    oracle("resource")
    for n in range(1000):
        save(tmp_path / f"d-{n:05}-of-01000", *numbered(n, n + 1))
    script = """import resource, sys, feedmill as fm
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
batches = fm.Loader(fm.open(sys.argv[1]), 300, shuffle=True, workers=4)
assert sorted(n for batch in batches for n in batch["n"]) == list(range(1000))"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_a_rewritten_file_is_never_read_by_an_old_index(tmp_path):
    path = save(tmp_path / "a", *numbered(0, 9))
    old = fm.open(path)
    assert old[8]["n"] == 8
    save(path, *[example(m=[n]) for n in range(9)])
    assert fm.open(path)[8] == {"m": 8}
    with pytest.raises(fm.FormatError, match="changed or replaced"):
        old[8]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_unshuffled_loader_resumes_inside_any_shard(tmp_path, pack):
    for part in range(3):
        save(tmp_path / f"part-{part}", *numbered(7 * part, 7 * part + 7), pack=pack)
    loader = fm.Loader(fm.open(tmp_path), 2)
    for batch in loader:
        resumed = fm.Loader(fm.open(tmp_path), 5)
        resumed.load_state_dict(loader.state_dict())
        resumed.set_epoch(0)
        assert [n for rest in resumed for n in rest["n"]] == list(range(batch["n"][-1] + 1, 21))


def test_tfds_class_names_and_counts(tmp_path):
    shard = save(
        tmp_path / "pets-odd.tfrecord-00000-of-00001",
        example(**{"a/b": [1]}),
        example(**{"a/b": [0]}),
    )
    info = {"name": "pets", "splits": [{"name": "odd", "shardLengths": ["2"]}]}
    label = {"featuresDict": {"features": {"b": {"classLabel": {"numClasses": "2"}}}}}
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    (tmp_path / "features.json").write_text(
        json.dumps({"featuresDict": {"features": {"a": label}}})
    )
    (tmp_path / "a-b.labels.txt").write_bytes(b"cat\r\ndog\r\n")
    assert fm.open(tmp_path, split="odd").schema == {
        "a/b": fm.Field("int64", classes=["cat", "dog"])
    }
    shard.write_bytes(frame(example(**{"a/b": [1]})))
    with pytest.raises(fm.FormatError, match=r"1 records, but \S+dataset_info.json says 2"):
        list(fm.open(tmp_path))


def test_other_records_are_bytes_with_or_without_a_schema(tmp_path):
    path = save(tmp_path / "a", b"\x09an event", b"text")
    for options in ({}, {"schema": {"record": fm.Field(bytes)}, "columns": ["record"]}):
        assert fm.open(path, **options)["record"].tolist() == [b"\x09an event", b"text"]
