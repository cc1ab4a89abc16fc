"""Web servers that can do less than they should, and keeping secrets."""

import subprocess
import sys
import traceback
from pathlib import Path

import pytest
from numpy.testing import assert_equal
from remote_servers import FileServer

import feedmill as fm
from feedmill.cli import main
from feedmill.errors import FeedmillWarning
from feedmill.storage import retries

SECRET = "hunter" + "2"  # In two parts, since a traceback quotes its source.


def test_without_an_index_page_a_set_is_found_by_its_count_or_its_sidecar(web, rows):
    web.has_index = False
    fm.write(rows(9), web.folder / "train.tfrecord", shards=3)
    fm.write(rows(9), web.folder, format="idx")
    for name in ("train@3", "train@3.tfrecord", "train.tfrecord", "train-images-idx4-ubyte"):
        assert_equal(fm.open(f"{web.url}/{name}")[:], rows(9))
    with pytest.raises(FileNotFoundError, match="Without an index page"):
        fm.open(f"{web.url}/train-*")
    (web.folder / "train-00001-of-00003.tfrecord").unlink()
    with pytest.raises(FileNotFoundError, match="00001-of-00003"):
        fm.open(f"{web.url}/train@3")[:]


def test_without_ranges_a_file_is_downloaded_once(web, rows, cache):
    web.has_ranges = False
    fm.write(rows(100), web.folder / "a.tfrecord")

    def is_download(request):
        return request.path == "/a.tfrecord" and "Range" not in request.headers

    left = web.fail_in_turn(["cut", None, 403], is_download)
    for _ in range(2):
        assert_equal(fm.open(f"{web.url}/a.tfrecord")[::-1]["image"], rows(100)["image"][::-1])
    assert left == [403]


def test_without_versions_nothing_is_taken_from_the_cache(web, rows, cache):
    web.has_tags = False
    for seed in range(2):
        with fm.RecordWriter(web.folder / "a.tfrecord", overwrite=True) as writer:
            writer.write(fm.encode_example({"ab"[seed]: 1}))
        with pytest.warns(FeedmillWarning, match="neither ETag nor Last-Modified"):
            assert list(fm.open(f"{web.url}/a.tfrecord").schema) == ["ab"[seed]]


@pytest.mark.parametrize("fault", ["shift", "empty", "drop", 503])
def test_a_lasting_fault_is_an_error_and_never_other_bytes(web, rows, fault):
    fm.write(rows(100), web.folder / "a.npz")
    dataset = fm.open(f"{web.url}/a.npz")
    web.fault = lambda request: fault
    with pytest.raises(ConnectionError, match="failed 6 times.*a.npz"):
        dataset[50:60]


def test_a_failing_server_is_not_taken_for_a_missing_sidecar(web, rows):
    fm.write(rows(3), web.folder / "a.tfrecord")
    web.fault = lambda request: 500 if "json" in request.path else None
    with pytest.raises(ConnectionError, match="status 500"):
        fm.open(f"{web.url}/a.tfrecord")


def test_a_signed_address_is_sent_as_it_is_and_shown_nowhere(web, rows, cache, capsys):
    fm.write(rows(3), web.folder / "a+b.tfrecord")
    url = f"{web.url.replace('//', f'//me:{SECRET}@')}/a%2Bb.tfrecord?sig={SECRET}%2F%3D"
    web.fault = lambda r: None if r.path == f"/a%2Bb.tfrecord?sig={SECRET}%2F%3D" else 403
    for command in ("inspect", "inspect --json", "inspect --bytes", "verify", "index --unpack"):
        with pytest.raises(SystemExit, match="0"):
            main([*command.split(), url])
        printed = "".join(capsys.readouterr())
        assert "a+b.tfrecord" in printed.replace("%2B", "+") and SECRET not in printed
    assert all("Authorization" in seen.headers for seen in web.seen)
    for path in cache.rglob("*"):
        assert SECRET not in str(path)
        assert path.is_dir() or SECRET.encode() not in path.read_bytes()


def test_a_new_signature_keeps_the_cache_but_another_query_does_not(web, rows, cache):
    fm.write(rows(3), web.folder / "a.tfrecord")
    for query, indexes in [("id=1&sig=a", 1), ("id=1&sig=b", 1), ("id=2&sig=b", 2)]:
        fm.open(f"{web.url}/a.tfrecord?{query}")[0]
        assert len([p for p in cache.rglob("index.*") if p.suffix != ".lock"]) == indexes


TABLE = "a,b\n" + "".join(f"{n:04},{n:04}\n" for n in range(1000))


def test_a_reply_without_a_length_is_warned_of_and_not_kept(web, cache):
    (web.folder / "t.csv").write_text(TABLE)
    web.has_ranges, web.has_lengths = False, lambda request: False
    for fault, count in [("cut", 500), (None, 1000)]:
        web.fault = lambda request, fault=fault: fault
        with pytest.warns(FeedmillWarning, match="t.csv is sent without its length"):
            assert len(fm.open(f"{web.url}/t.csv")) == count
        assert not [path for path in cache.rglob("*") if path.is_file()]


@pytest.mark.parametrize("tells", [lambda r: r.command == "HEAD", lambda r: "Range" in r.headers])
def test_a_length_from_any_reply_is_checked(web, cache, tells):
    (web.folder / "t.csv").write_text(TABLE)
    web.has_ranges, web.has_lengths = False, tells
    web.fault = lambda request: "cut"
    with pytest.raises(ConnectionError, match="5,002 bytes came instead of 10,004"):
        fm.open(f"{web.url}/t.csv")
    web.fault = lambda request: None
    assert len(fm.open(f"{web.url}/t.csv")) == 1000


def test_ranges_that_are_shorter_than_was_asked_for(web, rows, pauses):
    fm.write(rows(30), web.folder / "a.tfrecord")
    web.longest_range = 5000
    assert_equal(fm.open(f"{web.url}/a.tfrecord")[:], rows(30))
    assert not pauses


def test_retry_after_as_a_date_goes_by_the_servers_clock():
    later, now = "Wed, 21 Oct 2015 07:28:20 GMT", "Wed, 21 Oct 2015 07:28:00 GMT"
    assert retries.seconds_asked(later, now) == 20
    assert retries.seconds_asked(later, None) == retries.seconds_asked("soon", now) == 0


def test_a_redirect_is_followed_as_spelled_until_it_expires(web, local, rows):
    fm.write(rows(300), local / "a~b.tfrecord")
    with FileServer(local) as blobs:
        signed = ["/a%7eb.tfrecord?name=a%2Fb%3B&sig=x%2By%3D"]
        blobs.fault = lambda request: None if request.path == signed[0] else 403
        web.fault = lambda r: (302, {"Location": blobs.url + signed[0]}) if r.path == "/a" else 404
        options = {"client_kwargs": {"headers": {"Authorization": SECRET}}}
        dataset = fm.open(f"{web.url}/a", storage_options=options)
        for asked in (1, 2):
            assert next(iter(fm.Loader(dataset, 300)))["label"].tolist() == [*range(10)] * 30
            assert [seen.path for seen in web.seen].count("/a") == asked
            signed[0] += "1"
    assert all(seen.headers["Authorization"] == SECRET for seen in web.seen)
    assert not any("Authorization" in seen.headers for seen in blobs.seen)


def test_endless_redirects_are_an_error(web):
    web.fault = lambda request: (307, {"Location": "a b"})
    with pytest.raises(OSError, match="redirected more than"):
        fm.open(f"{web.url}/a")


@pytest.mark.parametrize(("name", "shards"), [("a.tfrecord", None), ("a@2.tfrecord", 2)])
def test_a_data_file_that_is_refused_is_not_called_removed(web, rows, name, shards):
    fm.write(rows(3), web.folder / "a.tfrecord", shards=shards)
    web.fault = lambda r: 403 if r.path.endswith(".tfrecord") and "@" not in r.path else None
    for web.has_index in (True, False):
        with pytest.raises(PermissionError, match="Access was refused"):
            fm.open(f"{web.url}/{name}")[:]


def failure_of(function, *arguments, **options):
    with pytest.raises((OSError, ValueError, TypeError, fm.FeedmillError)) as caught:
        function(*arguments, **options)
    error = caught.value
    assert SECRET not in "".join(traceback.format_exception(error)) + repr(error)
    return error


@pytest.mark.parametrize("fault", [None, 400, 403, 404, 503, "drop"])
def test_no_failure_shows_a_secret(web, fault):
    (web.folder / "junk").write_bytes(bytes(range(1, 99)))
    web.fault = lambda request: fault
    url = f"{web.url.replace('//', f'//me:{SECRET}@')}/junk?X-Amz-Signature={SECRET}"
    assert f"{web.url}/junk" in str(failure_of(fm.open, url))


def test_addresses_that_are_refused_show_no_secret(rows):
    for path, words in [
        (f"s3://key:a/{SECRET}@bucket/a.tfrecord", "takes no credentials"),
        (f"gs://bucket/a?X-Goog-Signature={SECRET}", "takes no credentials"),
        (f"nonsense://me:{SECRET}@127.0.0.1/a", "nonsense://"),
        (f"simplecache::https://me:{SECRET}@127.0.0.1/a?sig={SECRET}", "chained"),
        (f"zip://a.csv::s3://key:{SECRET}@bucket/a.zip", "chained"),
        (Path(f"https://127.0.0.1/a?sig={SECRET}"), "pass it as a str"),
    ]:
        assert words in str(failure_of(fm.open, path))
        assert words in str(failure_of(fm.write, rows(1), path))
    assert "read-only" in str(failure_of(fm.write, rows(1), f"https://127.0.0.1/a?sig={SECRET}"))


def test_refused_keys_are_not_shown(s3):
    s3.server.fault = lambda request: 403
    error = failure_of(fm.open, f"{s3.url}/a", storage_options=s3.options | {"secret": SECRET})
    assert isinstance(error, PermissionError)
    options = s3.options | {"endpoint_url": f"127.0.0.1 {SECRET}", "secret": SECRET}
    assert "endpoint" in str(failure_of(fm.open, f"{s3.url}/a", storage_options=options))


def test_options_reach_only_the_place_that_they_are_for(s3, web, rows):
    fm.write(rows(3), web.folder / "a.tfrecord")

    def copied():
        yield from fm.open(f"{web.url}/a.tfrecord", storage_options={"headers": {"X-Key": "k"}})
        assert all(seen.headers["X-Key"] == "k" for seen in web.seen)
        yield from fm.open(f"{web.url}/a.tfrecord")
        assert "X-Key" not in web.seen[-1].headers

    fm.write(copied(), f"{s3.url}/a.tfrecord", storage_options=s3.options)
    assert len(fm.open(s3.url, storage_options=s3.options)) == 6


def test_the_extra_is_imported_late_and_named_when_absent():
    script = """if True:
        import sys, feedmill
        assert not {"fsspec", "aiohttp", "s3fs"} & set(sys.modules)
        sys.modules["s3fs"] = None
        feedmill.open("s3://bucket/a")"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[remote]"' in result.stderr
