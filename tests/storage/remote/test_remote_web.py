"""Web servers that can do less than they should, and keeping secrets."""

import subprocess
import sys
import traceback
from pathlib import Path

import pytest
from numpy.testing import assert_equal

import feedmill as fm
from feedmill.cli import main
from feedmill.errors import FeedmillWarning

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


@pytest.mark.parametrize("fault", ["shift", "cut", "drop", 503])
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
        (f"ftp://me:{SECRET}@127.0.0.1/a", "addresses only"),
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
