import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_equal

import feedmill as fm
from feedmill.cli import main
from feedmill.formats.sidecar import OutputSet
from feedmill.storage.output import Sink
from feedmill.storage.remote.urls import using_options


def run(*arguments):
    with pytest.raises(SystemExit) as caught:
        main(list(map(str, arguments)))
    return caught.value.code


@pytest.mark.parametrize("name", ["a.tfrecord.gz", "idx", "cifar", "images", "a.npz", "a.csv"])
def test_every_format_writes_the_same_files_as_on_a_disk(s3, local, rows, name):
    options = {"format": None if "." in name else name, "shards": 3 if "tfrec" in name else None}
    url = f"{s3.url}/{name}"
    fm.write(rows(9, seed=1), url, storage_options=s3.options, **options)
    with pytest.raises(FileExistsError, match=s3.url):
        fm.write(rows(7), url, storage_options=s3.options, **options)
    options["shards"] = options["shards"] and 2
    paths = fm.write(
        iter(fm.from_arrays(rows(7))), url, storage_options=s3.options, overwrite=True, **options
    )
    expected = fm.write(iter(fm.from_arrays(rows(7))), local / name, **options)
    assert paths == [path.replace(str(local), s3.url) for path in expected]
    files = {p.relative_to(local).as_posix(): p for p in local.rglob("*") if p.is_file()}
    assert s3.names() == sorted(files)
    for key, path in files.items():
        assert s3.get(key) == path.read_bytes()


def test_single_files(s3):
    with fm.RecordWriter(f"{s3.url}/records", storage_options=s3.options) as writer:
        writer.write(b"one")
        assert "records" not in s3.names()
    assert list(fm.read_records(f"{s3.url}/records", storage_options=s3.options)) == [b"one"]
    fm.RecordWriter(f"{s3.url}/empty.tfrecord", storage_options=s3.options).close()
    assert list(fm.read_records(f"{s3.url}/empty.tfrecord", storage_options=s3.options)) == []
    fm.write_idx(f"{s3.url}/a.gz", np.eye(3), storage_options={"s3": s3.options, "gs": {"x": 1}})
    assert_equal(fm.read_idx(f"{s3.url}/a.gz", storage_options=s3.options), np.eye(3))


def test_a_write_that_fails_leaves_the_earlier_set_and_no_upload(s3, rows, monkeypatch):
    monkeypatch.setattr("feedmill.storage.remote.buckets._PART_BYTES", 5 << 20)

    def failing():
        yield from fm.from_arrays(rows(4000))
        raise RuntimeError("the source broke")

    url = f"{s3.url}/a.tfrecord"
    fm.write(rows(2000), url, storage_options=s3.options)
    before = s3.names()
    s3.server.reset()
    with pytest.raises(RuntimeError, match="the source broke"):
        fm.write(failing(), url, storage_options=s3.options, overwrite=True)
    assert any("partNumber" in seen.path for seen in s3.server.seen)
    assert s3.names() == before
    assert not s3.client.list_multipart_uploads(Bucket="data", Prefix=s3.prefix).get("Uploads")
    assert_equal(fm.open(url, storage_options=s3.options)[:], rows(2000))


@pytest.mark.parametrize(("format", "victim"), [("tfrecord", "00001-of"), ("images", "/3-2.png")])
def test_a_set_that_is_half_published_does_not_open(s3, rows, format, victim):
    def write(seed):
        shards = 3 if format == "tfrecord" else None
        options = {"storage_options": s3.options, "overwrite": True, "shards": shards}
        fm.write(rows(6, seed), f"{s3.url}/", format=format, **options)

    write(0)
    s3.server.fault = lambda r: 403 if r.command == "PUT" and victim in r.path else None
    with pytest.raises(PermissionError, match=victim):
        write(1)
    s3.server.reset()
    assert not [name for name in s3.names() if "partial" in name]
    with pytest.raises(fm.FormatError, match="unfinished"):
        fm.open(s3.url, storage_options=s3.options)
    write(2)
    assert_equal(fm.open(s3.url, storage_options=s3.options)[:], rows(6, 2))


def test_a_doubled_slash_names_the_same_place_as_a_single_one(s3, rows):
    paths = fm.write(rows(2), f"{s3.url}//a//b.tfrecord", storage_options=s3.options)
    assert paths == [f"{s3.url}/a/b.tfrecord"]
    assert s3.names() == ["a/b.tfrecord", "a/b.tfrecord.feedmill.json"]
    with pytest.raises(FileExistsError):
        fm.write(rows(3), f"{s3.url}/a//b.tfrecord", storage_options=s3.options)


def test_all_parts_but_the_last_have_one_size(s3, monkeypatch):
    """Cloudflare's R2 refuses any other upload."""
    monkeypatch.setattr("feedmill.storage.remote.buckets._PART_BYTES", 5 << 20)
    with fm.RecordWriter(f"{s3.url}/a", storage_options=s3.options) as writer:
        for megabytes in (3, 4, 2, 2):
            writer.write(bytes(megabytes << 20))
    parts = [seen.headers for seen in s3.server.seen if "partNumber" in seen.path]
    sizes = [int(h.get("X-Amz-Decoded-Content-Length", h.get("Content-Length"))) for h in parts]
    assert sizes[:-1] == [5 << 20] * 2


def test_uploads_are_retried(s3, rows):
    left = s3.server.fail_in_turn(
        [503, None, "drop", None, None, 500], lambda r: r.command == "PUT"
    )
    fm.write(rows(5), f"{s3.url}/a.tfrecord", storage_options=s3.options)
    assert not left
    assert json.loads(s3.get("a.tfrecord.feedmill.json"))["files"][0]["records"] == 5


def test_another_process_can_fill_a_draft(s3):
    with using_options(s3.options):
        output = OutputSet(f"{s3.url}/a", overwrite=False)
    with output:
        draft = output.draft(f"{s3.url}/a")
        with Sink(pickle.loads(pickle.dumps(draft))) as sink:
            sink.write(b"content")
            output.check_arrived(draft, sink.finish())
        output.publish_bare()
    assert s3.get("a") == b"content"


def test_a_bucket_that_is_not_there_is_named(s3, rows):
    s3.server.fault = lambda request: 404
    with pytest.raises(FileNotFoundError, match=f"{s3.url}/a.tfrecord"):
        fm.write(rows(1), f"{s3.url}/a.tfrecord", storage_options=s3.options)


def test_every_command_takes_addresses(s3, web, rows, local, capsys):
    fm.write(rows(20), web.folder, format="idx")
    fm.write(rows(10), web.folder, format="idx", split="test")
    options = [f"--storage-option=s3.{name}={value}" for name, value in s3.options.items()]
    for *arguments, expected in [
        ("convert", f"{web.url}/", f"{s3.url}/out", "--to=tfrecord", "--shards=2", "20 rows"),
        ("inspect", f"{s3.url}/out", "30 records"),
        ("inspect", f"{s3.url}/out/train@2", "--bytes", "length"),
        ("head", f"{s3.url}/out", "label"),
        ("index", f"{s3.url}/out", "20 records"),
        ("verify", f"{s3.url}/out", "ok, 30 records"),
        ("show", f"{s3.url}/out", "-o", f"{s3.url}/sheet.png", "sheet.png"),
        ("salvage", f"{s3.url}/out/test@2", f"{s3.url}/b.tfrecord", "Copied 10"),
        ("convert", f"{s3.url}/out", f"{s3.url}/pictures", "--to=images", "10 rows"),
        ("convert", f"{s3.url}/b.tfrecord", local / "b.npz", "10 rows"),
    ]:
        assert run(*arguments, *options) == 0, capsys.readouterr().err
        assert expected in capsys.readouterr().out
    assert s3.get("sheet.png").startswith(b"\x89PNG")
    assert_equal(fm.open(local / "b.npz")[:], rows(10))
    same = f"{s3.url}/b.tfrecord"
    assert run("convert", same, same, "--overwrite", *options) == 1
    assert "never replaced" in capsys.readouterr().err
