"""`processes=True`: the same batches, seeded generators, errors, and nothing left behind."""

import errno
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import pytest

import feedmill as fm
from feedmill.core.dataset import dataset_of
from feedmill.core.in_memory import ArraySource
from feedmill.pipeline import processes


@pytest.fixture(autouse=True)
def forked(monkeypatch, absent):
    """Forking is quickest. The other start methods have a test of their own."""
    if sys.platform != "linux":
        absent("these tests need fork and /proc")
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none=False: "fork")


def in_processes(ds, size, workers=2, **options):
    return fm.Loader(ds, size, processes=True, workers=workers, **options)


def values(loader):
    return [{name: column.tolist() for name, column in batch.items()} for batch in loader]


def with_process(batch):
    return batch | {"process": np.full(len(batch["n"]), os.getpid())}


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("options", [{"rank": 1, "world_size": 2}, {"balance": "label"}, {}])
def test_the_batches_are_those_of_threads(tmp_path, name, shuffle, options):
    rows = {"n": np.arange(45), "label": np.arange(45) // 40, "ids": [[1] * n for n in range(45)]}
    ds = fm.open(fm.write(rows, tmp_path / name, shards=3))
    ds = ds.map(lambda batch, seeds: batch | {"seed": seeds}, random=True)
    loader = in_processes(ds, 4, shuffle=shuffle, **options)
    threads = fm.Loader(ds, 4, shuffle=shuffle, **options)
    assert [values(loader), values(loader)] == [values(threads), values(threads)]
    assert loader.state_dict() == threads.state_dict()


def test_large_batches_are_the_callers_to_keep_and_change():
    x = np.random.default_rng(0).integers(0, 256, (40, 50_000), np.uint8)
    batches = list(in_processes(fm.from_arrays(x=x, y=x[:, ::2]), 4))
    for batch in batches:
        batch["x"] += 1
    assert np.array_equal(np.concatenate([batch["x"] for batch in batches]), x + np.uint8(1))
    assert np.array_equal(np.concatenate([batch["y"] for batch in batches]), x[:, ::2])


def test_workers_live_from_epoch_to_epoch_and_end_with_the_loader():
    loader = in_processes(fm.from_arrays(n=range(200)).map(with_process), 2)
    first = {int(batch["process"][0]) for batch in loader}
    next(iter(loader))
    assert {int(batch["process"][0]) for batch in loader} <= first
    assert len(first - {os.getpid()}) == 2
    del loader
    assert not any(map(is_running, first))


class Augmented:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return {"n": index, "read": random.random()}


def drawn(row):
    return row | {f"drawn {len(row)}": [random.random(), np.random.rand()]}


@pytest.mark.parametrize("options", [{"shuffle": True}, {"shuffle": "blocks"}, {"steps": 6}])
def test_global_generators_are_seeded_for_each_row(options):
    ds = fm.from_indexable(Augmented()).map_rows(drawn).map_rows(drawn)

    def draws(loader):
        return np.concatenate([np.column_stack(list(batch.values())[1:]) for batch in loader])

    loader = in_processes(ds, 4, **options)
    both = np.concatenate([draws(loader), draws(loader)])
    assert len(np.unique(both)) == both.size
    loader.set_epoch(0)
    next(iter(loader))
    resumed = in_processes(ds, 2, 1, **options)
    resumed.load_state_dict(loader.state_dict())
    rest = draws(resumed)
    assert np.array_equal(rest, both[4 : 4 + len(rest)])


def test_a_map_of_batches_draws_the_same_in_any_worker():
    ds = fm.from_arrays(n=range(12)).map(lambda batch: {"x": np.random.rand(len(batch["n"]))})
    batches = values(in_processes(ds, 2))
    assert batches == values(in_processes(ds, 2, 1))
    assert len({x for batch in batches for x in batch["x"]}) == 12


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


@pytest.mark.parametrize("kind", [KeyError, Awkward])
def test_an_exception_comes_with_its_traceback_and_row(kind):
    def fragile(row):
        if row["n"] == 71:
            raise kind("very", "broken")
        return row

    loader, rows = in_processes(fm.from_arrays(n=range(100)).map_rows(fragile), 2), []
    with pytest.raises(KeyError if kind is KeyError else RuntimeError, match="broken") as caught:
        for batch in loader:
            rows += batch["n"].tolist()
    assert rows == list(range(70))
    report = "".join(traceback.format_exception(caught.value))
    assert 'raise kind("very", "broken")' in report
    assert "row 71" in caught.value.__notes__[0]


class DamagedStream(ArraySource):
    prefers_scan = True

    def take(self, indices, columns):
        if 2995 in indices:
            raise fm.FormatError("damaged")
        return super().take(indices, columns)


def test_the_batches_before_damage_in_a_scan_still_arrive():
    ds = dataset_of(DamagedStream({"n": np.arange(3000)}))
    seen = []
    for loader in (in_processes(ds, 10), fm.Loader(ds, 10)):
        with pytest.raises(fm.FormatError):
            list(loader)
        seen.append(loader.stats()["batches"])
    assert seen == [299, 299]


@pytest.mark.parametrize(
    ("end", "message"),
    [
        (lambda: os._exit(3), "exit code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "lack of memory"),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), "signal 15"),
    ],
)
def test_a_worker_that_dies_is_an_error_and_is_replaced(tmp_path, end, message):
    def fatal(batch):
        if 20 in batch["n"] and not (tmp_path / "mended").exists():
            end()
        return batch

    loader = in_processes(fm.from_arrays(n=range(40)).map(fatal), 2)
    with pytest.raises(RuntimeError, match=message):
        list(loader)
    (tmp_path / "mended").touch()
    assert len(list(loader)) == 20


def test_a_lack_of_shared_memory_is_an_error(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "pwrite", full)
    with pytest.raises(OSError, match="shared memory"):
        list(in_processes(fm.from_arrays(x=np.zeros((4, 50_000))), 2))


def test_a_stuck_worker_is_replaced_after_a_break(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "_GRACE_SECONDS", 0.05)

    def stuck(batch):
        if batch["n"][0] and not (tmp_path / "stuck").exists():
            (tmp_path / "stuck").touch()
            threading.Event().wait()
        return batch

    loader = in_processes(fm.from_arrays(n=range(4)).map(stuck), 1, 1)
    for _ in loader:
        while not (tmp_path / "stuck").exists():
            time.sleep(0.01)
        break
    assert len(list(loader)) == 4


NOTEBOOK = """
import multiprocessing, os, signal, sys, threading
import feedmill as fm
signal.signal(signal.SIGINT, signal.default_int_handler)
multiprocessing.set_start_method(sys.argv[1])
factor = 3
def work(batch):
    if batch["n"][0] > 1:
        os.write(1, b"%d\\n" % os.getpid())
        threading.Event().wait()
    return batch
ds = fm.from_arrays(n=range(4)).map(work).map(lambda batch: {"n": batch["n"] * factor})
batches = iter(fm.Loader(ds, 1, processes=True, workers=2))
os.write(1, b"%d\\n" % -(next(batches)["n"][0] + next(batches)["n"][0]))
list(batches)
"""


@pytest.mark.parametrize(
    ("method", "ending"),
    [("fork", "SIGINT"), ("fork", "SIGKILL"), ("spawn", "SIGINT"), ("forkserver", "SIGKILL")],
)
def test_a_notebooks_functions_run_and_no_process_outlives_its_parent(method, ending):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", NOTEBOOK, method], text=True, **pipes) as parent:
        try:
            result, worker = 0, 0
            while not (result and worker):
                number = int(parent.stdout.readline())
                result, worker = min(result, number), max(worker, number)
            assert result == -3
            # A terminal sends Ctrl-C to the whole group.
            (os.killpg if ending == "SIGINT" else os.kill)(parent.pid, getattr(signal, ending))
            errors = parent.communicate(timeout=60)[1]  # Ends when no worker holds the pipes.
        finally:
            parent.kill()
    assert errors.count("KeyboardInterrupt") == (ending == "SIGINT")


def test_what_cannot_be_pickled_for_a_spawned_worker_says_so(monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none=False: "spawn")
    lock = threading.Lock()
    with pytest.raises(TypeError, match="inside the map"):
        list(in_processes(fm.from_arrays(n=[1]).map(lambda batch: lock and batch), 1))
