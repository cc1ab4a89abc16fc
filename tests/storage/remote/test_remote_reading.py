import email.utils
import gc
import io
import json
import multiprocessing
import pickle
import random
import shutil
import time
import warnings

import numpy as np
import pytest
from numpy.testing import assert_equal

import feedmill as fm
from feedmill.errors import FeedmillWarning
from feedmill.storage.places import locate
from feedmill.storage.remote.stream import PIECE_BYTES, ReadAhead
from feedmill.storage.remote.urls import using_options
from feedmill.storage.tar_listing import list_tar

SHARD = r"-of-\d+(\.tfrecord(\.gz)?)?$"


def scanned(dataset):
    batches = list(fm.Loader(dataset, 100))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def test_every_way_to_name_a_set_gives_its_rows(remote, local, rows):
    fm.write(rows(40), local / "a b/train.tfrecord", shards=4)
    remote.upload(local)
    remote.put("a b/.hidden/train-9.tfrecord", b"junk")
    names = ["a b/", "a b", "a b/train.tfrecord", "a b/train@4", "a b/train-*", "*/t*.tfrecord"]
    for name in [*names, "", "**/*.tfrecord", "a*"]:
        assert_equal(scanned(remote.open(name)), rows(40), name)
    two = [f"{remote.url}/a b/train-0000{n}-of-00004.tfrecord" for n in (2, 0)]
    listed = fm.open(two, storage_options=remote.options)
    assert_equal(listed[:]["image"], rows(40)["image"][np.r_[20:30, 0:10]])
    assert fm.splits(remote.url + "/", storage_options=remote.options) == ["train"]
    assert len(list(fm.read_records(two[0], storage_options=remote.options))) == 10
    with pytest.raises(FileNotFoundError, match="a b/test-"):
        remote.open("a b/test-*")


@pytest.mark.parametrize("name", ["train.tfrecord.gz", "idx", "cifar", "images", "a.npz", "a.csv"])
def test_every_format_reads_as_it_does_from_a_disk(remote, local, rows, name):
    fm.write(rows(12), local / name, format=None if "." in name else name)
    remote.upload(local)
    dataset = remote.open(name)
    assert_equal(scanned(dataset), rows(12))
    assert_equal(dataset[[7, 1, 7]]["image"], rows(12)["image"][[7, 1, 7]])
    assert fm.verify(f"{remote.url}/{name}", storage_options=remote.options).records == 12


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_is_read_in_place(remote, local, rows, kind):
    fm.write(rows(50), local / "in/train.tfrecord", shards=2)
    with open(shutil.make_archive(local / "a", kind, local / "in"), "rb") as archive:
        remote.put("archive", archive.read())
    assert_equal(scanned(remote.open("archive")), rows(50))


@pytest.mark.parametrize("name", ["", "train@6", "train-00001-of-00006.tfrecord.gz"])
def test_opening_with_a_sidecar_reads_no_shard(remote, local, rows, name):
    fm.write(rows(60), local / "train.tfrecord.gz", shards=6)
    remote.upload(local)
    loader = fm.Loader(remote.open(name.replace("@6", "@6.tfrecord.gz")), 5, shuffle="blocks")
    assert len(loader) == (2 if "of" in name else 12)
    # A web server is asked for one byte, to learn a size.
    assert sum(seen.size for seen in remote.server.reads(SHARD)) <= 2


def test_opening_with_counts_from_tensorflow_datasets_reads_no_shard(remote, local):
    for number in range(3):
        with fm.RecordWriter(local / f"toy-train.tfrecord-0000{number}-of-00003") as writer:
            writer.write(fm.encode_example({"n": number}))
    splits = [{"name": "train", "shardLengths": ["1", "1", "2"]}]
    tensor = {"tensor": {"dtype": "int64", "shape": {}, "encoding": "none"}}
    (local / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))
    (local / "features.json").write_text(json.dumps({"featuresDict": {"features": {"n": tensor}}}))
    remote.upload(local)
    dataset = remote.open("")
    assert len(dataset) == 4
    assert sum(seen.size for seen in remote.server.reads(SHARD)) <= 1
    with pytest.raises(fm.FormatError, match="has 1 records, but .*dataset_info.json says 2"):
        scanned(dataset)


def test_a_shard_that_does_not_fit_its_sidecar_is_caught_before_its_first_row(remote, local, rows):
    fm.write(rows(20), local / "train.tfrecord", shards=2)
    remote.upload(local)
    other = fm.write(rows(20, seed=1), local / "train.tfrecord", shards=2, overwrite=True)
    with open(other[1], "rb") as file:
        remote.put("train-00001-of-00002.tfrecord", file.read())
    dataset = remote.open("train@2")
    for copy in (pickle.loads(pickle.dumps(dataset)), dataset):
        with pytest.raises(fm.FormatError, match="00001-of-00002.*does not fit its sidecar"):
            scanned(copy)
        with pytest.raises(fm.FormatError, match="does not fit its sidecar"):
            copy[15]
    assert not fm.verify(remote.url + "/", storage_options=remote.options).ok


def test_a_missing_shard_is_an_error(remote, local, rows):
    fm.write(rows(9), local / "train.tfrecord", shards=3)
    (local / "train-00001-of-00003.tfrecord").unlink()
    remote.upload(local)
    with pytest.raises(fm.FormatError, match="1 of 3 shards are missing"):
        remote.open("train-*")


def test_an_object_that_is_replaced_during_a_run_is_an_error(remote, local, rows):
    for seed, name in enumerate("ab"):
        fm.write(rows(2000, seed), local / f"{name}.tfrecord")
    remote.put("a.tfrecord", (local / "a.tfrecord").read_bytes())
    records = fm.read_records(f"{remote.url}/a.tfrecord", storage_options=remote.options)
    next(records)
    remote.put("a.tfrecord", (local / "b.tfrecord").read_bytes())
    with pytest.raises(fm.FormatError, match="a.tfrecord: the file was changed or replaced"):
        list(records)


def test_dropped_connections_and_server_errors_are_retried(remote, local, rows):
    fm.write(rows(100), local / "train.tfrecord", shards=2)
    remote.upload(local)
    left = remote.server.fail_in_turn([503, None, "drop"])
    dataset = remote.open("train@2")
    assert not left
    left = remote.server.fail_in_turn(["cut", None, 500, "cut", None, "drop"])
    assert_equal(scanned(dataset), rows(100))
    assert not left


def test_a_server_that_drops_every_reply_is_read_piece_by_piece(remote, local, rows, pauses):
    fm.write(rows(30), local / "a.tfrecord")
    remote.upload(local)
    remote.server.fault = lambda request: "cut" if "Range" in request.headers else None
    assert_equal(remote.open("a.tfrecord")[:], rows(30))
    assert pauses and not any(pauses)


def test_retry_after_is_honoured_up_to_a_minute(remote, pauses):
    remote.put("a.csv", b"a,b\n1,2\n")
    soon = email.utils.formatdate(time.time() + 50, usegmt=True)
    asking = [
        (429, {"Retry-After": "7"}),
        (503, {"Retry-After": soon}),
        (503, {"Retry-After": 999}),
    ]
    remote.server.fail_in_turn(asking)
    assert len(remote.open("a.csv")) == 1
    assert pauses[0] == 7 and 30 < pauses[1] <= 50 and pauses[2] == 60


def test_a_doubled_slash_is_a_single_one(remote, local, rows):
    fm.write(rows(4), local / "a/b/train.tfrecord", shards=2)
    remote.upload(local)
    for name in ("a//b/train.tfrecord", "/a/b//train@2", "a//b//", "a//*/train-*"):
        assert_equal(remote.open(name)[:], rows(4), name)


def test_a_key_that_really_has_a_doubled_slash_is_read(s3, web):
    s3.put("a//b.csv", b"a,b\n1,2\n")
    assert len(fm.open(f"{s3.url}/a//b.csv", storage_options=s3.options)) == 1
    (web.folder / "a").mkdir()
    (web.folder / "a/b.csv").write_text("a,b\n1,2\n")
    web.fault = lambda request: None if request.path == "/a//b.csv?sig=1" else 403
    assert len(fm.open(f"{web.url}/a//b.csv?sig=1")) == 1


def test_a_tar_is_listed_once_and_read_in_place(remote, local, cache):
    for number in range(300):
        (local / f"{number:03}").write_bytes(bytes([number % 256]) * 5000)
    with open(shutil.make_archive(local.parent / "a", "tar", local), "rb") as archive:
        remote.put("a.tar", archive.read())
    for most_requests in (20, 2):
        remote.server.reset()
        with using_options(remote.options):
            listing = list_tar(locate(f"{remote.url}/a.tar").stored[0])
        assert len(remote.server.reads()) <= most_requests
        assert listing.content.read(int(listing.offsets[listing.names().index("007")]), 1) == b"\7"
    assert sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) < 10_000


def test_a_listing_of_several_pages_is_whole(s3, oracle, monkeypatch):
    for number in range(25):
        s3.put(f"part-{number}.tfrecord", b"x")

    client = oracle("aiobotocore.client").AioBaseClient
    call = client._make_api_call

    def in_small_pages(self, name, keywords):
        return call(self, name, keywords | {"MaxKeys": 10} if name == "ListObjectsV2" else keywords)

    monkeypatch.setattr(client, "_make_api_call", in_small_pages)
    with using_options(s3.options):
        for path in (s3.url, f"{s3.url}/part-*"):
            assert len(locate(path).files) == 25
    assert sum("continuation-token" in seen.path for seen in s3.server.seen) == 4
    assert len(s3.server.seen) < 20


def test_ranks_fetch_about_their_share_in_large_requests(remote, local, rows):
    batch = rows(4000) | {"label": np.arange(4000)}
    fm.write(batch, local / "train.tfrecord", shards=8)
    size = sum(path.stat().st_size for path in local.iterdir())
    remote.upload(local)
    labels = []
    for rank in range(2):
        remote.server.reset()
        loader = fm.Loader(remote.open(""), 50, shuffle="blocks", rank=rank, world_size=2)
        labels += [label for batch in loader for label in batch["label"].tolist()]
        # Half, and a look at the first shard to size the loader's window.
        assert sum(seen.size for seen in remote.server.reads(SHARD)) < 0.7 * size
        assert len(remote.server.seen) < 40
    assert sorted(labels) == list(range(4000))


def test_a_request_for_each_record_is_warned_of_once(web, rows, monkeypatch):
    monkeypatch.setattr("feedmill.storage.random_reader.MOST_BYTES", 0)
    fm.write(rows(3000), web.folder / "a.tfrecord")
    dataset = fm.open(f"{web.url}/a.tfrecord")
    for rank in range(2):  # Runs of rows are no cause.
        list(fm.Loader(dataset, 10, rank=rank, world_size=2))
    with warnings.catch_warnings(record=True, action="always") as caught:
        list(fm.Loader(dataset.select(np.arange(0, 3000, 10)), 30, shuffle=True))
    [warning] = [one for one in caught if one.category is FeedmillWarning]
    assert 'shuffle="blocks"' in str(warning.message)


def test_a_long_wait_for_an_index_is_announced_beforehand(web, rows, monkeypatch):
    monkeypatch.setattr("feedmill.formats.tfrecord.source._QUIET_INDEX_BYTES", 1000)
    fm.write(rows(30), web.folder / "a.tfrecord")
    with pytest.warns(FeedmillWarning, match="first fetches .* bytes for an index"):
        fm.open(f"{web.url}/a.tfrecord")[3]
    fm.open(f"{web.url}/a.tfrecord")[3]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_dataset_works_in_a_forked_process(remote, local, rows, absent):
    if "fork" not in multiprocessing.get_all_start_methods():
        absent("there is no fork here")
    fm.write(rows(100), local / "a.tfrecord")
    remote.upload(local)
    dataset = remote.open("a.tfrecord")
    dataset[99]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_equal(scanned(dataset), rows(100)), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_stream_reads_and_seeks_as_a_file_does():
    draw = random.Random(0)
    content = draw.randbytes(3 * PIECE_BYTES)
    with ReadAhead(lambda a, b: content[a:b], len(content)) as ours, io.BytesIO(content) as theirs:
        for _ in range(300):
            size = draw.randrange(2 ** draw.randrange(24))
            if draw.random() < 0.3:
                offset = draw.choice([size, theirs.tell() + size])
                assert ours.seek(offset) == theirs.seek(offset)
            else:
                assert ours.read(size) == theirs.read(size)


def test_a_stream_runs_ahead_by_a_bounded_share_of_what_was_read():
    gc.collect()  # Streams that other tests have abandoned would take a share.
    asked = []
    with ReadAhead(lambda a, b: asked.append(b) or bytes(b - a), 1 << 40) as stream:
        for read in range(1 << 16, 200 << 20, 1 << 16):
            stream.read(1 << 16)
            assert max(asked) - read <= min(read // 4 + (256 << 10), 5 * PIECE_BYTES)
    assert len(asked) < 75


def test_streams_side_by_side_share_what_they_may_hold():
    asked = []
    streams = [
        ReadAhead(lambda a, b: asked.append(b - a) or bytes(b - a), 1 << 40) for _ in range(16)
    ]
    for stream in streams:
        for _ in range(64):
            stream.read(1 << 20)
    assert sum(asked) - 16 * (64 << 20) <= 32 << 20
    for stream in streams:
        stream.close()
