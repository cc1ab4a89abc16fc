import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import feedmill as fm


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def numbers(tmp_path):
    """Several batches for each shard, in files that are divided otherwise and have no sidecar."""
    fm.write({"x": np.arange(20_011)}, tmp_path / "in" / "a.tfrecord", shards=5)
    (tmp_path / "in" / "a.tfrecord.feedmill.json").unlink()
    return lambda: fm.open(tmp_path / "in", schema={"x": fm.Field("int64")}, columns=["x"])


@pytest.mark.parametrize(
    ("name", "shards"),
    [
        ("a.tfrecord", 3),
        ("a.tfrecord.gz", 2),
        ("a.tfrecord", None),
        *((f"a.{suffix}", 2) for suffix in ("parquet", "arrow", "tar", "jsonl", "csv", "npz")),
    ],
)
def test_the_files_equal_a_local_run(on_ray, numbers, blind_driver, tmp_path, name, shards):
    def by_batch(batch, seeds):  # Any other division into batches would change its result.
        return batch | {"centred": batch["x"] - batch["x"].mean(), "seed": seeds}

    fm.write(numbers().map(by_batch, random=True), tmp_path / "local" / name, shards=shards)
    dataset = numbers().map(by_batch, random=True)
    blind_driver()
    with pytest.raises(AssertionError, match="the driver read"):
        dataset[0]
    paths = on_ray.write(dataset, tmp_path / "ray" / name, shards=shards)
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")
    assert paths == sorted(map(str, (tmp_path / "ray").glob("*[!n]")))


@pytest.mark.parametrize("count", [0, 2])
def test_more_shards_than_rows(on_ray, tmp_path, count):
    dataset = fm.from_arrays(image=np.ones((count, 4, 4), np.uint8))
    options = {"shards": 4, "schema": {"image": fm.Field("uint8", (4, 4), encoding="png")}}
    fm.write(dataset, tmp_path / "local" / "a.tfrecord", **options)
    on_ray.write(dataset, tmp_path / "ray" / "a.tfrecord", **options)
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")


def test_a_killed_worker_changes_nothing(on_ray, numbers, tmp_path):
    driver, killed = os.getpid(), tmp_path / "killed"

    def die_once(batch):
        if os.getpid() != driver and batch["x"][0] > 14_000 and not killed.exists():
            killed.write_text(str(batch["x"][0]))
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    fm.write(numbers().map(die_once), tmp_path / "local" / "a.tfrecord", shards=2)
    on_ray.write(numbers().map(die_once), tmp_path / "ray" / "a.tfrecord", shards=2)
    assert int(killed.read_text()) > 10_005  # It had written a part of its shard.
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")


def test_damage_is_reported_as_locally_and_leaves_nothing(on_ray, numbers, tmp_path):
    damaged = sorted((tmp_path / "in").iterdir())[3]
    content = bytearray(damaged.read_bytes())
    content[-6] ^= 1
    damaged.write_bytes(content)
    dataset, errors = numbers(), []
    for write in (on_ray.write, fm.write):
        with pytest.raises(fm.FormatError) as caught:
            write(dataset, tmp_path / "out" / "a.tfrecord", shards=3)
        errors.append((type(caught.value), str(caught.value)))
        assert not (tmp_path / "out").exists()
    assert errors[0] == errors[1]


def test_a_failure_stops_the_other_tasks(on_ray, tmp_path):
    stuck = tmp_path / "stuck"

    def fail(batch):
        if batch["x"][0] == 0:
            (tmp_path / "pid").write_text(str(os.getpid()))
            (tmp_path / "pid").rename(stuck)
            time.sleep(200)
        while not stuck.exists():
            time.sleep(0.05)
        raise KeyError("no such thing")

    dataset = fm.from_arrays(x=np.arange(2)).map(fail, schema={"x": fm.Field("int64")})
    with pytest.raises(KeyError, match="no such thing"):
        on_ray.write(dataset, tmp_path / "out" / "a.tfrecord", shards=2)
    assert not (tmp_path / "out").exists()
    deadline = time.monotonic() + 30
    while os.path.exists(f"/proc/{stuck.read_text()}"):
        assert time.monotonic() < deadline, "the other task is still running"
        time.sleep(0.05)


def test_a_shard_that_the_driver_cannot_see_is_not_published(on_ray, tmp_path):
    def lose_draft(batch):  # As if the worker had written to a disk of its own.
        for path in (tmp_path / "out").iterdir():
            path.unlink()
        return batch

    dataset = fm.from_arrays(x=[1]).map(lose_draft, schema={"x": fm.Field("int64")})
    with pytest.raises(OSError, match="all the machines share"):
        on_ray.write(dataset, tmp_path / "out" / "a.tfrecord")
    assert not (tmp_path / "out").exists()


def test_refusals(on_ray, tmp_path):
    dataset = fm.from_arrays(x=[1])
    with pytest.raises(ValueError, match="idx format has no shards"):
        on_ray.write(dataset, tmp_path / "a", format="idx")
    on_ray.write(dataset, tmp_path / "a.tfrecord")
    with pytest.raises(FileExistsError):
        on_ray.write(dataset, tmp_path / "a.tfrecord", shards=2)
    on_ray.write(dataset, tmp_path / "a.tfrecord", shards=2, overwrite=True)
    assert fm.open(tmp_path)["x"].tolist() == [1]


def convert(*arguments):
    command = [sys.executable, "-m", "feedmill", "convert", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_convert(cluster, tmp_path):
    source = os.path.join(os.path.dirname(fm.__file__), "cli", "demo_data")
    options = ["--to", "tfrecord", "--shards", 3, "--resize", 14, "--rename", "label=y"]
    local = convert(source, tmp_path / "local", *options)
    spread = convert(source, tmp_path / "ray", *options, "--ray", cluster.address)
    assert spread.returncode == 0, spread.stderr
    assert spread.stdout == local.stdout.replace(str(tmp_path / "local"), str(tmp_path / "ray"))
    assert len(contents(tmp_path / "ray")) == 8
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")


def test_convert_finds_the_cluster_and_words_a_refusal(cluster, numbers, tmp_path):
    result = convert(tmp_path / "in", tmp_path / "a", "--to", "idx", "--ray")
    assert result.returncode == 1 and "feedmill: error: Ray writes a shard" in result.stderr


def test_convert_does_not_take_a_source_for_the_address(cluster, tmp_path):
    result = convert("--ray", tmp_path, tmp_path, tmp_path / "a.tfrecord")
    assert result.returncode == 2 and "put --ray last" in result.stderr


@pytest.fixture
def bucket(cluster, oracle):
    """The options that reach `s3://data`, on a server of the test's own, with dummy keys."""
    oracle("s3fs")
    server = oracle("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    options = {"endpoint_url": endpoint, "key": "test", "secret": "testsecret"}
    store = oracle("s3fs").S3FileSystem(use_listings_cache=False, **options)
    store.mkdir("data")
    yield store, options
    server.stop()


def test_from_a_bucket_to_a_bucket(on_ray, numbers, bucket, tmp_path):
    store, options = bucket
    store.put(str(tmp_path / "in"), "data/in", recursive=True)
    dataset = fm.open("s3://data/in", storage_options=options)
    on_ray.write(dataset, "s3://data/out/a.tfrecord", shards=3, storage_options=options)
    fm.write(numbers(), tmp_path / "local" / "a.tfrecord", shards=3)
    written = {key.rpartition("/")[2]: store.cat_file(key) for key in store.find("data/out")}
    assert written == contents(tmp_path / "local")
    again = on_ray.to_ray(fm.open("s3://data/out", storage_options=options))
    assert next(iter(again.iter_batches(batch_size=30_000)))["x"].tolist() == list(range(20_011))


def test_a_saved_folder_of_images_equals_a_local_run(on_ray, tmp_path):
    dataset = fm.from_arrays(image=np.arange(160, dtype=np.uint8).reshape(10, 4, 4))
    for name, write in (("local", fm.write), ("ray", on_ray.write)):
        write(dataset, tmp_path / name, format="arrow", split="train", shards=2)
    assert contents(tmp_path / "ray/train") == contents(tmp_path / "local/train")
    assert (tmp_path / "ray/dataset_dict.json").read_text() == '{"splits": ["train"]}'
