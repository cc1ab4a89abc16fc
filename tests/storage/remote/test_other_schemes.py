"""file://, chained addresses, and the schemes that only fsspec knows."""

import os
import uuid

import pytest
from numpy.testing import assert_equal
from remote_servers import Hub

import feedmill as fm
from feedmill.cli import main
from feedmill.storage.places import as_path


def test_a_file_address_works_wherever_a_path_does(tmp_path, rows, capsys):
    folder = tmp_path / "a b%é"
    (path,) = fm.write(rows(4), (folder / "a.tfrecord").as_uri())
    assert path == str(folder / "a.tfrecord")
    uri = folder.as_uri()
    for address in (
        uri,
        f"{uri}/*.tfrecor?",
        uri.replace("///", "/"),
        uri.replace("///", "//localhost/"),
    ):
        assert_equal(fm.open(address)[:], rows(4))
    assert len(list(fm.read_records(f"{uri}/a.tfrecord"))) == 4
    for command in (
        ["convert", f"{uri}/a.tfrecord", f"{uri}.npz"],
        ["inspect", f"{uri}.npz"],
        ["verify", uri],
    ):
        with pytest.raises(SystemExit, match="0"):
            main(command)
    assert (tmp_path / "a b%é.npz").exists()


@pytest.mark.parametrize(
    "address",
    ["simplecache::s3://b/a.npz", "filecache::a.npz", "zip://a.npz::b.zip", "x::y::gs:/b/a.npz"],
)
def test_a_chained_address_is_refused(tmp_path, monkeypatch, rows, address):
    monkeypatch.chdir(tmp_path)
    for action in (fm.open, lambda path: fm.write(rows(1), path)):
        with pytest.raises(ValueError, match="chained addresses"):
            action(address)
    assert not os.listdir()


@pytest.mark.parametrize("path", ["run::1.npz", "s3://b/a::b", "http://[::1]:80/a?b=c://d"])
def test_other_colons_make_no_chain(path):
    assert as_path(path) == path


def test_any_file_system_of_fsspec_is_read(local, rows, oracle):
    system, top = oracle("fsspec").filesystem("memory"), f"memory://{uuid.uuid4().hex}"
    fm.write(rows(60), local / "a/train.tfrecord", shards=2)
    system.put(f"{local}/", top, recursive=True)
    for name in ("", "a", "a/train.tfrecord", "a/train@2", "*/train-*"):
        dataset = fm.open(f"{top}/{name}", storage_options={"s3": {"anon": True}})
        assert_equal(dataset[::-1]["image"], rows(60)["image"][::-1], name)
    with pytest.raises(FileNotFoundError, match="a/test"):
        fm.open(f"{top}/a/test")
    with pytest.raises(ValueError, match="read-only"):
        fm.write(rows(1), f"{top}/b.npz")
    shard = f"{top}/a/train-00000-of-00002.tfrecord"
    dataset = fm.open(shard)
    system.pipe_file(shard, system.cat_file(shard)[::-1])
    with pytest.raises(fm.FormatError, match="changed or replaced"):
        dataset[:]
    system.rm(top, recursive=True)


def test_the_hub_is_read_by_ranges(local, rows, oracle, monkeypatch):
    monkeypatch.setattr(oracle("huggingface_hub.constants"), "HF_HUB_OFFLINE", False)
    fm.write(rows(400), local / "data/train.tfrecord", shards=2)
    with Hub(local) as hub:
        options = {"hf": {"endpoint": hub.url, "token": False}}
        for name in ("", "/data/train-*", "/data/train.tfrecord"):
            dataset = fm.open(f"hf://datasets/org/name{name}", storage_options=options)
            hub.reset()
            assert_equal(next(iter(fm.Loader(dataset, 400))), rows(400))
            assert sum(seen.size for seen in hub.seen) < 1.3 * rows(400)["image"].nbytes
