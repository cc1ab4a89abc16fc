"""Google Cloud Storage, against an emulator."""

import gzip

import pytest
from numpy.testing import assert_equal
from remote_servers import GoogleProxy, free_ports

import feedmill as fm


@pytest.fixture
def google(oracle, monkeypatch):
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    oracle("gcsfs")
    [port] = free_ports(1)
    create = oracle("gcp_storage_emulator.server").create_server
    emulator = create("127.0.0.1", port, in_memory=True, default_bucket="data")
    emulator.start()
    try:
        with GoogleProxy(port) as proxy:
            monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.url)
            yield proxy, {"endpoint_url": proxy.url, "token": "anon", "project": "test"}
    finally:
        emulator.stop()


def test_a_set_is_written_and_read_at_one_generation(google, rows):
    proxy, options = google
    fm.write(rows(200), "gs://data/a/train.tfrecord", shards=2, storage_options=options)
    for name in ("a", "a/train-*", "a/train@2"):
        left = proxy.fail_in_turn(["cut"] * (name == "a"), lambda r: "Range" in r.headers)
        assert_equal(fm.open(f"gs://data/{name}", storage_options=options)[:], rows(200))
        assert not left
    assert all("&generation=" in seen.path for seen in proxy.reads())
    dataset = fm.open("gs://data/a", storage_options=options)
    # The emulator ignores generations. The real store answers so for one that is gone.
    proxy.fault = lambda request: 404
    with pytest.raises(fm.FormatError, match="changed or replaced"):
        dataset[:]


def test_refusals_and_pauses(google, rows, pauses):
    proxy, options = google
    fm.write(rows(200), "gs://data/a.tfrecord", storage_options=options)
    dataset = fm.open("gs://data/a.tfrecord", storage_options=options)
    proxy.fault = lambda request: 403
    for action in (
        lambda: dataset[:],
        lambda: fm.open("gs://data/a.tfrecord", storage_options=options),
        lambda: fm.write(rows(1), "gs://data/b.tfrecord", storage_options=options),
    ):
        with pytest.raises(PermissionError, match="Access was refused"):
            action()
    for is_read in (False, True):
        pauses.clear()
        proxy.fail_in_turn(
            [(429, {"Retry-After": 9})],
            lambda r, is_read=is_read: (
                "/o/a.tfrecord" in r.path and is_read == ("Range" in r.headers)
            ),
        )
        assert_equal(fm.open("gs://data/a.tfrecord", storage_options=options)[:], rows(200))
        assert pauses == [9]


def test_objects_with_a_gzip_encoding_are_their_content(google, rows, local, oracle, cache):
    """As `gcloud storage cp --gzip-local-all` leaves them."""
    proxy, options = google
    fm.write(rows(50), local / "a.npz")
    fm.write(rows(50), local / "b.tfrecord.gz")
    system = oracle("gcsfs.core").GCSFileSystem(**options)
    for path in local.iterdir():
        content = path.read_bytes()
        system.pipe_file(
            f"data/{path.name}", content if path.suffix == ".gz" else gzip.compress(content)
        )
        proxy.gzip_encoded += (path.name,)
    for name in ("a.npz", "b.tfrecord.gz"):
        assert_equal(fm.open(f"gs://data/{name}", storage_options=options)[:], rows(50))
        assert fm.verify(f"gs://data/{name}", storage_options=options).ok
