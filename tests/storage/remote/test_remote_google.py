"""Google Cloud Storage, against an emulator."""

import pytest
from numpy.testing import assert_equal
from remote_servers import Proxy, free_ports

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
        with Proxy(port) as proxy:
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
