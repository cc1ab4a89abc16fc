"""State that threads share. Most of these can fail only on free-threaded Python."""

import importlib
import pickle
import subprocess
import sys
import sysconfig
import zipfile

import numpy as np
from PIL import Image
from racing import race

import feedmill as fm
from feedmill import kernels
from feedmill import transforms as T
from feedmill.formats import shard
from feedmill.storage.places import locate


def test_no_import_turns_the_gil_on():
    code = """if True:
        import sys, feedmill as fm, feedmill.cli, PIL.Image, pyarrow.parquet, requests, xxhash, yaml
        fm.kernels.jpeg_decoder()
        print(getattr(sys, "_is_gil_enabled", lambda: True)())"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (run.stdout.strip(), run.stderr) == (
        str(not sysconfig.get_config_var("Py_GIL_DISABLED")),
        "",
    )


def test_importing_the_kernels_anew_leaves_their_state_alone(absent, monkeypatch):
    name = "feedmill.kernels._native"
    if importlib.util.find_spec(name) is None:
        absent("the C kernels are not built")
    native = importlib.import_module(name)
    monkeypatch.setitem(sys.modules, name, native)
    monkeypatch.setattr(kernels, "_native", native)
    data = np.random.default_rng(0).bytes(1 << 20)
    expected = native.crc32c(data)

    def work(number):
        for _ in range(30):
            if number == 0:
                del sys.modules[name]
                importlib.import_module(name)
            assert native.crc32c(data) == expected

    race(work, 3)


def test_a_memory_budget_grants_no_more_than_it_has(monkeypatch):
    monkeypatch.setattr(shard, "HELD_BYTES", 20_000)
    budget = pickle.loads(pickle.dumps(shard.MemoryBudget()))
    assert sum(race(lambda _: sum(budget.claim(1) for _ in range(10_000)))) == 40_000


def test_members_of_one_zip_are_opened_side_by_side(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(8):
            archive.writestr(f"{number}.txt", str(number) * 50)
    members = locate(tmp_path / "a.zip").files

    def work(number):
        for _ in range(10):
            streams = [members[number].stream() for _ in range(100)]
            assert streams[0].read() == b"%d" % number * 50
            for stream in streams:
                stream.close()

    race(work)


def test_loaders_on_one_dataset_give_what_one_gives(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(24):
        (folder := tmp_path / f"class-{number % 3}").mkdir(exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (40, 50, 3), np.uint8)).save(folder / f"{number}.jpg")

    def recipe():
        photos = fm.open(tmp_path).map(T.random_resized_crop(16)).map(T.random_flip())
        photos = photos.map(T.rand_augment()).map(T.normalize())
        return photos.map_rows(lambda row, random: row | {"x": random.random()}, random=True)

    def epoch(photos, workers):
        batches = fm.Loader(photos, 5, shuffle=True, seed=1, workers=workers)
        return [(batch["image"].tobytes(), batch["x"].tolist()) for batch in batches]

    expected, shared = epoch(recipe(), 0), recipe()
    assert race(lambda _: epoch(shared, 3)) == [expected] * 8
