"""Shards that other tools wrote: their fields, their order, and damage."""

import gzip
import io
import os
import pickle
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from PIL import Image
from remote_servers import FileServer
from tar_shards import labelled, npy, pack, picture, pixels, shards

import feedmill as fm
from feedmill import limits, transforms
from feedmill.errors import FeedmillWarning
from feedmill.formats import sampling

each_compression = pytest.mark.parametrize("compression", ["", "gz"])


def labels(batches):
    """The labels, having checked that each comes with its image."""
    found = []
    for batch in batches:
        found += batch["label"].tolist()
        assert np.array_equal(batch["image"], [pixels(n) for n in batch["label"]])
    return found


def read(path, **options):
    """The columns as lists, which must be the same in order as by index."""
    dataset = fm.open(path, format="webdataset", **options)
    [scanned] = fm.Loader(dataset, 1000)
    columns = {name: column.tolist() for name, column in dataset[:].items()}
    assert {name: column.tolist() for name, column in scanned.items()} == columns
    return columns


@each_compression
def test_each_field_is_decoded_by_its_last_extension(tmp_path, compression):
    np.savez(both := io.BytesIO(), a=np.arange(2), b=np.float32(0.5))
    sample = {
        "cls": b"\xef\xbb\xbf 7\r\n",
        "depth.npy": npy(np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3))),
        "flac": b"fLaC",
        "id": b"-3",
        "json": {"size": {"w": 2}, "tags": ["a", "é"], "boxes": [{"x": 0.5}, {"x": 1}]},
        "Left.PNG": picture(1),
        "npz": both.getvalue(),
        "txt": "é\n".encode(),
        "txt.gz": gzip.compress(b"packed"),
        "webp": picture(2, "webp", lossless=True),
    }
    path = pack(tmp_path / "a.tar", {f"x/y.z/0.{f}": v for f, v in sample.items()}, compression)
    assert {name: column[0] for name, column in read(path).items()} == {
        "image": pixels(2).tolist(),
        "label": 7,
        "depth.npy": [[0, 1, 2], [3, 4, 5]],
        "flac": b"fLaC",
        "id": -3,
        "json/size/w": 2,
        "json/tags": ["a", "é"],
        "json/boxes/x": [0.5, 1.0],
        "left.png": pixels(1).tolist(),
        "npz/a": [0, 1],
        "npz/b": 0.5,
        "txt": "é\n",
        "txt.gz": "packed",
    }
    assert read(path, columns=["__key__", "path"]) == {"__key__": ["x/y.z/0"], "path": ["a.tar"]}
    assert read(path, columns=["json"])["json"][0].startswith('{"size"')
    assert read(path, columns=["id"], schema={"id": fm.Field(bytes)}) == {"id": [b"-3"]}
    assert read(path, columns=["image"], decode=False) == {"image": [sample["webp"]]}


def test_message_pack(tmp_path, oracle):
    content = oracle("msgpack").packb({"a": [1, 2], "b": b"\xff"})
    assert read(pack(tmp_path / "a.tar", {"0.mp": content})) == {
        "mp/a": [[1, 2]],
        "mp/b": [b"\xff"],
    }


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(str(tmp_path / "sprung"))
    members = {f"0.{end}": pickle.dumps(trap) for end in ("pickle", "pkl", "pth", "pyd")}
    members["0.npy"] = npy(np.array([trap]), allow_pickle=True)
    path = pack(tmp_path / "a.tar", members)
    with pytest.warns(FeedmillWarning, match="'npy' is left as bytes"):
        assert read(path) == {name[2:]: [content] for name, content in members.items()}
    assert read(path, schema={"npy": fm.Field(bytes)})["npy"] == [members["0.npy"]]
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2.5], [1.0, 2.5]),
        ([1, None], [[1], []]),
        ([2**63, 1], [2**63, 1]),
        ([2**53 + 1, 0.5], ["9007199254740993", "0.5"]),
        ([2**64, 1], ["18446744073709551616", "1"]),
        ([1, "a"], ["1", '"a"']),
        ([True, 2], ["true", "2"]),
        ([[1, None], []], ["[1, null]", "[]"]),
        ([[[1], []], []], [[[1], []], []]),
        ([[], ["a"]], [[], ["a"]]),
        ([[], []], [[], []]),
        ([[], 1], ["[]", "1"]),
        ([2**63, -1], ["9223372036854775808", "-1"]),
    ],
)
@pytest.mark.parametrize("is_apart", [False, True])
def test_json_values_are_never_changed(tmp_path, values, expected, is_apart):
    members = [(f"{n}.json", {"v": v}) for n, v in enumerate(values)]
    for n, own in enumerate([members[:1], members[1:]] if is_apart else [members]):
        pack(tmp_path / f"{n}.tar", own)
    assert repr(read(tmp_path)) == repr({"json/v": expected})


def test_fields_that_some_samples_lack(tmp_path):
    members = {"0.cls": 4, "0.jpg": picture(0, "jpeg"), "1.png": picture(1), "1.txt": b"a"}
    path = pack(tmp_path / "a.tar", members)
    columns = read(path)
    assert (columns["label"], columns["txt"]) == ([[4], []], [[], ["a"]])
    assert columns["image"][1] == pixels(1).tolist()
    assert read(path, schema={"label": fm.Field("int8", default=-1)})["label"] == [4, -1]


def test_labels_that_are_words_and_masks_with_a_palette(tmp_path):
    mask = Image.frombytes("P", (2, 1), b"\0\2")
    mask.putpalette(range(9))
    mask.save(out := io.BytesIO(), "png")
    path = pack(tmp_path / "a.tar", {"0.cls": b"cat", "0.mask.png": out.getvalue()})
    schema = {"mask.png": fm.Field("uint8", (1, 2))}
    assert read(path, schema=schema) == {"label": ["cat"], "mask.png": [[[0, 2]]]}


def test_arrays_of_varying_length(tmp_path):
    path = pack(tmp_path / "a.tar", {f"{n}.npy": npy(np.arange(n, dtype="u2")) for n in range(3)})
    assert read(path) == {"npy": [[], [0], [0, 1]]}


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_what_belongs_to_no_sample_is_passed_over(tmp_path, format):
    folder, key = tarfile.TarInfo(), "猫" * 70
    folder.type = tarfile.DIRTYPE
    members = {"a.d": folder, "README": b"", "__meta__/a.txt": b"", ".hidden.txt": b""}
    members |= {f"./{key}.cls": 1, f"./._{key}.txt": b"\0", f"./{key}.txt": b"a"}
    path = pack(tmp_path / "a.tar", members, format=format)
    assert read(path, columns=["__key__", "label", "txt"]) == {
        "__key__": [key], "label": [1], "txt": ["a"]
    }  # fmt: skip


@each_compression
def test_hard_links_are_followed_or_refused(tmp_path, compression):
    link = tarfile.TarInfo()
    link.type, link.linkname = tarfile.LNKTYPE, "0.cls"
    path = pack(tmp_path / "a.tar", {"0.cls": 5, "1.cls": link}, compression)
    if compression:
        with pytest.raises(fm.FormatError, match="1.cls is a link"):
            read(path)
    else:
        assert read(path) == {"label": [5, 5]}


def test_an_unsorted_tar_is_said_aloud(tmp_path):
    path = pack(tmp_path / "a.tar", {"0.cls": 0, "1.cls": 1, "0.txt": b"", "1.txt": b""})
    with pytest.warns(FeedmillWarning, match="--sort=name"):
        assert len(fm.open(path)) == 4


@pytest.mark.parametrize("late", [{"9.txt": b"a"}, {"9.json": {"a": 1, "b": 2}}])
def test_what_a_sample_of_the_shards_did_not_show_is_not_dropped(tmp_path, monkeypatch, late):
    monkeypatch.setattr(sampling, "WHOLE_BYTES", 0)
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 1)
    monkeypatch.setattr(sampling, "spread", lambda shards: shards[:1])
    pack(tmp_path / "0.tar", {"0.cls": 0, "0.json": {"a": 1}})
    pack(tmp_path / "1.tar", {"9.cls": 9, "9.json": {"a": 1}} | late)
    with pytest.raises(fm.SchemaError, match=r"1\.tar.*no column for") as caught:
        read(tmp_path)
    advice = str(caught.value).partition("schema=")[2].partition(", or choose")[0]
    assert len(read(tmp_path, schema=eval(advice, {"Field": fm.Field}))) == 3
    assert read(tmp_path, columns=["label"]) == {"label": [0, 9]}
    pack(tmp_path / "1.tar", {"9.cls": 9, "9.json": 5})
    with pytest.raises(fm.SchemaError, match="no column for json in"):
        read(tmp_path, schema={"json/a": fm.Field("int64", (None,))})


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@each_compression
def test_ranks_share_an_epoch_and_resume_exactly(tmp_path, compression, shuffle):
    shards(tmp_path, 4, 12, compression)

    def loader(rank):
        return fm.Loader(fm.open(tmp_path), 4, shuffle=shuffle, seed=1, rank=rank, world_size=2)

    first, second = labels(loader(0)), labels(loader(1))
    assert sorted(first + second) == list(range(48))
    assert (first == sorted(first)) == (not shuffle)
    stopped, resumed = loader(1), loader(1)
    early = labels(batch for _, batch in zip(range(2), stopped, strict=False))
    resumed.load_state_dict(stopped.state_dict())
    assert early + labels(resumed) == second


@pytest.mark.parametrize(
    ("compression", "shuffle", "is_copied"),
    [("", True, False), ("gz", False, False), ("gz", "blocks", False), ("xz", True, True)],
)
def test_only_a_full_shuffle_of_compressed_tars_makes_a_copy(
    tmp_path, cache, compression, shuffle, is_copied
):
    for place in (shards(tmp_path, 2, 40, compression), tmp_path, next(tmp_path.iterdir())):
        assert labels(fm.Loader(fm.open(place), 8, shuffle=shuffle))
    stored = sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())
    assert (stored > 80_000) == is_copied, stored


def test_remote_shards_are_fetched_about_once(tmp_path):
    random = np.random.default_rng(0)
    for n in range(2):
        members = {f"{n}{i:03}.{f}": v for i in range(100) for f, v in [("cls", i), ("wav", b"")]}
        members |= {name: random.bytes(400_000) for name in members if name.endswith("wav")}
        pack(tmp_path / f"{n}.tar", members)
    with FileServer(tmp_path) as server:
        dataset = fm.open(server.url + "/{0..1}.tar")
        server.reset()
        assert sum(len(batch["wav"]) for batch in fm.Loader(dataset, 16)) == 200
        assert sum(seen.size for seen in server.seen) < 1.1 * 200 * 400_000


@each_compression
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"00004.cls": b"four"}, "00004.cls cannot be decoded"),
        ({"00004.cls": 2**63}, "sample '00004'"),
        ({"00004.png": picture(4)[:-30]}, "record 4"),
        ({"00004.png": b""}, "record 4"),
        ({"00004.CLS": 4}, "00004.cls is followed by"),
    ],
)
def test_a_bad_sample_is_an_error_or_is_skipped(tmp_path, compression, fault, words):
    members = sorted((labelled(range(8)) | fault).items())
    path = pack(tmp_path / "a.tar", members, compression)
    options = {"schema": {"label": fm.Field("int64")}}
    with pytest.raises(fm.FeedmillError, match=words):
        labels(fm.Loader(fm.open(path, **options), 3))
    if fault != {"00004.cls": 2**63}:  # It is no damage: a wider Field holds it.
        assert len(fm.verify(path).problems) == 1
        with pytest.warns(FeedmillWarning, match="left out 1 "):
            assert labels(fm.Loader(fm.open(path, on_error="skip"), 3)) == [0, 1, 2, 3, 5, 6, 7]


@each_compression
def test_no_cut_goes_unseen(tmp_path, compression):
    content = shards(tmp_path, 1, 6, compression)[0].read_bytes()
    ends = range(400, len(content), 150) if compression else range(2048, 6 * 2048 + 1, 512)
    for end in ends:  # For a plain tar, these are between members and between samples.
        (path := tmp_path / f"{end}.tar").write_bytes(content[:end])
        os.utime(path, (0, 1))
        with pytest.raises(fm.FormatError, match=path.name):
            labels(fm.Loader(fm.open(path), 3))
    with pytest.warns(FeedmillWarning):
        kept = labels(fm.Loader(fm.open(path, on_error="skip"), 3))
    assert kept == list(range(len(kept))) and len(kept) >= 3


def test_a_damaged_header_ends_its_shard_alone(tmp_path):
    content = bytearray((path := shards(tmp_path)[1]).read_bytes())
    content[5 * 2048 + 3] ^= 1
    path.write_bytes(content)
    with pytest.raises(fm.FormatError, match=r"train-001.tar.*header is damaged"):
        labels(fm.Loader(fm.open(tmp_path), 3))
    with pytest.warns(FeedmillWarning):
        kept = labels(fm.Loader(fm.open(tmp_path, on_error="skip"), 3))
    assert kept == [*range(14), *range(20, 30)]


@pytest.mark.parametrize("content", [b"", b"<html>Sign in</html>" * 40])
def test_a_shard_that_is_no_tar(tmp_path, content):
    shards(tmp_path)[0].write_bytes(content)
    with pytest.raises(fm.FormatError, match=r"train-000.tar.*It is (empty|a web page)"):
        labels(fm.Loader(fm.open(tmp_path), 3))
    with pytest.warns(FeedmillWarning):
        assert labels(fm.Loader(fm.open(tmp_path, on_error="skip"), 3)) == list(range(10, 30))


def test_keys_with_dots_do_not_make_endless_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FEATURES", 10)
    path = pack(tmp_path / "a.tar", {f"clip.{n}.cls": n for n in range(12)})
    with pytest.raises(fm.FormatError, match="no dots"):
        read(path)


def test_many_shards_with_few_descriptors(tmp_path, absent):
    if os.name != "posix":
        absent("there is no limit on descriptors to lower")
    shards(tmp_path / "plain", 150, 1)
    shards(tmp_path / "packed", 80, 1, "gz")
    code = """if True:
        import resource, sys, feedmill as fm
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        for path, count in zip(sys.argv[1:], (150, 80)):
            for shuffle in (True, False, "blocks"):
                loader = fm.Loader(fm.open(path), 100, shuffle=shuffle, workers=8)
                assert sorted(n for b in loader for n in b["label"]) == list(range(count))
    """
    subprocess.run(
        [sys.executable, "-c", code, tmp_path / "plain", tmp_path / "packed"], check=True
    )


def test_photos_take_few_python_calls_and_equal_pillows(tmp_path):
    blobs = [picture(n, "jpeg", (40 + n, 50, 3)) for n in range(8)]
    members = {
        f"{n:04}.{f}": v for n in range(1024) for f, v in [("cls", n), ("jpg", blobs[n % 8])]
    }
    dataset = fm.open(pack(tmp_path / "a.tar", members))
    assert np.array_equal(dataset[3]["image"], Image.open(io.BytesIO(blobs[3])))
    if (fm.kernels.active(), fm.kernels.jpeg_decoder()) != ("native", "libjpeg-turbo"):
        return
    photos = dataset.map(transforms.random_resized_crop(16)).map(transforms.random_flip())
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        rows = sum(len(b["label"]) for b in fm.Loader(photos, 256, shuffle=True, workers=0))
    finally:
        sys.setprofile(None)
    assert events.count("call") + events.count("c_call") < 20 * rows == 20 * 1024
