"""ArrayRecord files, as the array-record package writes them."""

import gzip
import json
import multiprocessing
import os
import subprocess
import sys
import zipfile

import pytest
from remote_servers import FileServer

import feedmill as fm
from feedmill import limits
from feedmill.errors import FeedmillWarning

PACKAGE = "array_record.python.array_record_module"


@pytest.fixture
def save(oracle):
    def save(path, records, options="group_size:1"):
        writer = oracle(PACKAGE).ArrayRecordWriter(str(path), options)
        for record in records:
            writer.write(record)
        writer.close()
        return path

    return save


def numbered(start, stop):
    return [fm.encode_example({"n": n, "list": [n] * (n % 3)}) for n in range(start, stop)]


def test_real_files(real_data, oracle):
    files = sorted((real_data / "arrayrecord").rglob("*.array_record-*"))
    expected = [r for f in files for r in oracle(PACKAGE).ArrayRecordReader(str(f)).read_all()]
    assert len(expected) == 10
    assert fm.open(real_data / "arrayrecord")["record"].tolist() == expected
    assert fm.verify(real_data / "arrayrecord").ok


@pytest.mark.parametrize(
    "options",
    [
        "",
        "group_size:7,brotli:2",
        "group_size:1,uncompressed",
        "group_size:50,snappy",
        "group_size:50,transpose:true",
        "group_size:60,pad_to_block_boundary:true",
    ],
)
def test_each_way_to_write(tmp_path, save, options):
    dataset = fm.open(save(tmp_path / "no suffix", numbered(0, 120), options))
    picks = [119, 0, 7, 7, 63]
    assert dataset[picks]["list"].tolist() == [[n] * (n % 3) for n in picks]
    assert [n for batch in fm.Loader(dataset, 32) for n in batch["n"]] == list(range(120))


def test_empty_shards_and_empty_records_in_a_folder_with_no_suffixes(tmp_path, save):
    for number, records in enumerate([[], [b"\xff", b"", b"\xfe"], []]):
        save(tmp_path / f"data-{number:05}-of-00003", records)
    assert fm.open(tmp_path)["record"].tolist() == [b"\xff", b"", b"\xfe"]


def test_compressed_and_archived_files(tmp_path, save):
    content = save(tmp_path / "a.array_record", numbered(0, 9)).read_bytes()
    (tmp_path / "b.array_record.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "c.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("c.array_record", content)
    for name in ("b.array_record.gz", "c.zip"):
        assert fm.open(tmp_path / name)[[8, 1]]["n"].tolist() == [8, 1]


@pytest.fixture
def prepared(tmp_path, save):
    for split, count in (("odd", 4), ("test", 2)):
        records = [fm.encode_example({"label": n % 2}) for n in range(count)]
        save(tmp_path / f"pets-{split}.array_record-00000-of-00001", records)
    splits = [{"name": "odd", "shardLengths": ["4"]}, {"name": "test", "shardLengths": ["2"]}]
    info = {"name": "pets", "fileFormat": "array_record", "splits": splits}
    features = {"featuresDict": {"features": {"label": {"classLabel": {"numClasses": "2"}}}}}
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    (tmp_path / "features.json").write_text(json.dumps(features))
    (tmp_path / "label.labels.txt").write_text("cat\ndog\n")
    return tmp_path


def test_a_tfds_folder(prepared, save):
    assert fm.splits(prepared) == ["odd", "test"]
    assert fm.open(prepared, split="odd").schema["label"].classes == ("cat", "dog")
    save(prepared / "pets-odd.array_record-00000-of-00001", [fm.encode_example({"label": 0})] * 5)
    for read in (list, lambda dataset: dataset[[0]]):
        with pytest.raises(fm.FormatError, match=r"5 records, but \S+dataset_info.json says 4"):
            read(fm.open(prepared, split="odd"))


def test_a_tfds_folder_in_both_formats_opens_without_the_package(prepared, monkeypatch):
    for split, count in (("odd", 4), ("test", 2)):
        with fm.RecordWriter(prepared / f"pets-{split}.tfrecord-00000-of-00001") as writer:
            for n in range(count):
                writer.write(fm.encode_example({"label": n % 2}))
    assert fm.open(prepared, split="odd", format="arrayrecord")["label"].tolist() == [0, 1, 0, 1]
    monkeypatch.setitem(sys.modules, PACKAGE, None)
    assert fm.open(prepared, split="odd")["label"].tolist() == [0, 1, 0, 1]


def test_a_remote_tfds_folder_opens_without_fetching_its_shards(prepared, cache):
    with FileServer(prepared) as server:
        dataset = fm.open(server.url, split="odd")
        assert (len(dataset), list(cache.rglob("unpacked.*"))) == (4, [])
        assert dataset[[3, 0]]["label"].tolist() == [1, 0]


def test_the_missing_package_is_named(prepared, monkeypatch):
    monkeypatch.setitem(sys.modules, PACKAGE, None)
    with pytest.raises(ImportError, match=r'pip install "\.\[arrayrecord\]"'):
        fm.open(prepared, split="odd")


@pytest.mark.parametrize("group", [1, 4])
def test_a_changed_byte_costs_its_chunk(tmp_path, save, group):
    records = [b"\xffrecord %02d" % n for n in range(12)]
    path = save(tmp_path / "a.array_record", records, f"group_size:{group},uncompressed")
    path.write_bytes(path.read_bytes().replace(b"record 04", b"record x4"))
    with pytest.raises(fm.FormatError, match=r"a.array_record, record 4: the chunk"):
        list(fm.open(path))
    assert [problem.record for problem in fm.verify(path).problems] == [4]
    with pytest.warns(FeedmillWarning, match=f"left out {group} damaged"):
        kept = fm.open(path, on_error="skip")["record"].tolist()
    assert kept == records[:4] + records[4 + group :]


def test_no_changed_byte_gives_wrong_records_or_stops_skipping(tmp_path, save):
    records = [b"\xff" + bytes([n]) * 300 for n in range(3)]
    content = save(tmp_path / "sound", records).read_bytes()
    outcomes = set()
    for at in [*range(0, content.index(bytes(1000)), 9), *range(1 << 16, (1 << 16) + 140, 9)]:
        changed = bytearray(content)
        changed[at] ^= 0x40
        (path := tmp_path / f"{at}.array_record").write_bytes(changed)
        try:
            assert fm.open(path)["record"].tolist() == records
        except fm.FormatError as error:
            assert path.name in str(error)
            assert "bomb" not in str(error)
            outcomes.add("chunk" in str(error))
        path.unlink()
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[:70_000], "cut short"),
        (lambda data: data[: 1 << 16], "index at the file's end"),
        (lambda data: b"", "It is empty"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_what_is_no_whole_file(tmp_path, save, change, words):
    path = save(tmp_path / "a.array_record", numbered(0, 5))
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(fm.FormatError, match=words):
        fm.open(path)


@pytest.mark.parametrize("options", ["group_size:1", "group_size:100000", "transpose:true"])
def test_a_bomb_is_refused(tmp_path, save, monkeypatch, options):
    monkeypatch.setattr(limits, "TRUSTED_BYTES", 1 << 20)
    before = [b""] * (100_000 if "100000" in options else 3000)
    path = save(tmp_path / "a.array_record", [*before, bytes(40 << 20)], options)
    with pytest.raises(fm.FormatError, match="compression bomb"):
        fm.open(path)


def test_a_file_that_is_replaced_while_it_is_open(tmp_path, save):
    dataset = fm.open(path := save(tmp_path / "a.array_record", numbered(0, 5)))
    os.utime(save(path, numbered(5, 10)), (1, 1))
    with pytest.raises(fm.FormatError, match="changed or replaced"):
        dataset[[1]]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_reads_on(tmp_path, save):
    dataset = fm.open(save(tmp_path / "a.array_record", numbered(0, 2000)))
    expected = dataset["n"].tolist()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(dataset["n"].tolist() != expected), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_more_shards_than_open_files(tmp_path, save, oracle):
    oracle("resource")
    for n in range(30):
        save(tmp_path / f"a.array_record-{n:05}-of-00030", numbered(n, n + 1))
    script = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (28, 28));"
        "import feedmill as fm; assert fm.open(sys.argv[1])['n'].tolist() == list(range(30))"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
