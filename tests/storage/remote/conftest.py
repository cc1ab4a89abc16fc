"""A real S3 server and a web server. All keys are dummies, and all endpoints are explicit."""

import os
import shutil
import subprocess
import sys
import time
import uuid
from types import SimpleNamespace

import numpy as np
import pytest
from remote_servers import FileServer, Proxy, free_ports

import feedmill as fm

KEY, SECRET = "test", "testsecret"


@pytest.fixture(autouse=True, scope="package")
def _no_outside_world(oracle):
    oracle("aiohttp"), oracle("fsspec")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")  # Should an option get lost.
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setattr("feedmill.storage.retries.FIRST_PAUSE_SECONDS", 0.001)
        yield


def _s3_command(folder, port, oracle):
    if weed := shutil.which("weed"):
        names = ["master.port", "volume.port", "filer.port"]
        names += [f"{name}.grpc" for name in (*names, "s3.port")]
        ports = [f"-{n}={p}" for n, p in zip(names, free_ports(len(names)), strict=True)]
        fixed = (
            "-ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.port.iceberg=0 -master.telemetry=false "
            "-master.volumeSizeLimitMB=256 -volume.max=100 -volume.preStopSeconds=0 "
            "-master.electionTimeout=1s -master.heartbeatInterval=100ms"
        )
        return [weed, "server", f"-dir={folder}", f"-s3.port={port}", *ports, *fixed.split()]
    oracle("moto")
    return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]


@pytest.fixture(scope="package")
def s3_server(tmp_path_factory, oracle, _no_outside_world):
    """A proxy in front of seaweedfs or moto, and a client that goes round the proxy."""
    oracle("s3fs")
    folder, [port] = tmp_path_factory.mktemp("s3"), free_ports(1)
    client = oracle("boto3").client(
        "s3",
        endpoint_url=f"http://127.0.0.1:{port}",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=oracle("botocore.config").Config(retries={"max_attempts": 0}),
    )
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    command = _s3_command(folder, port, oracle)
    with (
        open(folder / "log", "wb") as log,
        subprocess.Popen(command, env=os.environ | keys, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + 120
            while True:
                try:
                    client.create_bucket(Bucket="data")
                    break
                except Exception:
                    assert process.poll() is None and time.monotonic() < deadline, folder / "log"
                    time.sleep(0.2)
            with Proxy(port) as proxy:
                yield proxy, client
        finally:
            process.kill()  # seaweedfs outlives SIGTERM.


@pytest.fixture
def s3(s3_server):
    """An empty prefix at `.url`, with the `.options` that reach it."""
    proxy, client = s3_server
    proxy.reset()
    prefix = uuid.uuid4().hex

    def names():
        pages = client.get_paginator("list_objects_v2").paginate(Bucket="data", Prefix=prefix)
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
        return sorted(key[len(prefix) + 1 :] for key in keys if not key.endswith("/"))

    def put(name, content):
        client.put_object(Bucket="data", Key=f"{prefix}/{name}", Body=content)

    return SimpleNamespace(
        url=f"s3://data/{prefix}",
        options={"endpoint_url": proxy.url, "key": KEY, "secret": SECRET},
        server=proxy,
        client=client,
        prefix=prefix,
        names=names,
        put=put,
        get=lambda name: client.get_object(Bucket="data", Key=f"{prefix}/{name}")["Body"].read(),
    )


@pytest.fixture
def web(tmp_path):
    (tmp_path / "site").mkdir()
    with FileServer(tmp_path / "site") as server:
        yield server


@pytest.fixture(params=["s3", "http"])
def remote(request, cache):
    """Either kind of server, behind the same few names."""
    if request.param == "s3":
        store = request.getfixturevalue("s3")
    else:
        server = request.getfixturevalue("web")

        def put(name, content):
            (server.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (server.folder / name).write_bytes(content)

        store = SimpleNamespace(url=server.url, options=None, server=server, put=put)

    def upload(folder):
        for path in folder.rglob("*"):
            if path.is_file():
                store.put(path.relative_to(folder).as_posix(), path.read_bytes())

    store.upload = upload
    store.open = lambda name, **k: fm.open(
        f"{store.url}/{name}", storage_options=store.options, **k
    )
    return store


@pytest.fixture
def local(tmp_path):
    (tmp_path / "local").mkdir()
    return tmp_path / "local"


@pytest.fixture
def rows():
    """`rows(n)` is a batch of noise images of 3 kB each."""

    def make(count, seed=0):
        pixels = np.random.default_rng(seed).integers(0, 256, (count, 32, 32, 3), np.uint8)
        return {"image": pixels, "label": np.arange(count) % 10}

    return make


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that retries would have waited."""
    waited = []
    monkeypatch.setattr(
        "feedmill.storage.retries.time", SimpleNamespace(sleep=waited.append, time=time.time)
    )
    return waited
