"""Errors, early endings and bounds, on threads."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback

import numpy as np
import pytest

import feedmill as fm
from feedmill.pipeline.workers import default_workers, ordered_map


@pytest.fixture(autouse=True)
def no_thread_is_left():
    """Without help from the garbage collector, which may come late."""
    before = set(threading.enumerate())
    gc.disable()
    yield
    gc.enable()
    assert set(threading.enumerate()) <= before


def wait_until_still(counter):
    seen = -1
    while seen != len(counter):
        seen = len(counter)
        time.sleep(0.1)


@pytest.mark.parametrize("workers", [0, 1, 4])
@pytest.mark.parametrize("kind", [ValueError, IndexError, StopIteration])
def test_an_exception_arrives_at_its_batch(workers, kind):
    def fragile(batch):
        if 700 in batch["x"]:
            raise kind("broken")
        return batch

    loader = fm.Loader(fm.from_arrays(x=range(1000)).map(fragile), 2, workers=workers)
    rows = []
    with pytest.raises(RuntimeError if kind is StopIteration else kind) as caught:
        for batch in loader:
            rows += batch["x"].tolist()
    assert rows == list(range(700))
    assert loader.state_dict()["position"] == 700
    report = "".join(traceback.format_exception(caught.value))
    assert 'raise kind("broken")' in report
    assert "rows [700, 701]" in report


@pytest.mark.parametrize("workers", [0, 3])
def test_a_functions_stop_iteration_is_not_the_end(workers):
    with pytest.raises(RuntimeError):
        list(ordered_map(lambda task: next(iter(())), range(5), workers))


@pytest.mark.parametrize("workers", [0, 3])
def test_a_failure_to_draw_a_task_comes_in_its_turn(workers):
    results = ordered_map(str, (6 // n for n in (1, 2, 3, 0, 6)), workers)
    assert [next(results) for _ in range(3)] == ["6", "3", "2"]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_results_keep_their_order_when_later_tasks_finish_first():
    second_is_done = threading.Event()

    def work(task):
        if task == 0:
            assert second_is_done.wait(60)
        second_is_done.set()
        return task

    assert list(ordered_map(work, range(50), 2)) == list(range(50))


def test_slow_maps_get_all_the_workers():
    names = set()

    def slow(batch):
        names.add(threading.get_ident())
        time.sleep(0.02)
        return batch

    list(fm.Loader(fm.from_arrays(x=range(40)).map(slow), 1, workers=4))
    assert len(names) == 4


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("ending", ["break", "drop", "raise"])
def test_an_early_end_leaves_no_thread_or_descriptor(tmp_path, ending, shuffle, absent):
    if not os.path.isdir("/proc/self/fd"):
        absent("descriptors cannot be listed here")
    files = fm.write({"x": np.arange(200_000)}, tmp_path / "a.tfrecord", shards=3)
    loader = fm.Loader(fm.open(files), 4, shuffle=shuffle, workers=3)
    before = threading.active_count(), len(os.listdir("/proc/self/fd"))
    if ending == "drop":
        batches = iter(loader)
        next(batches)
        assert threading.active_count() > before[0]
        del batches
    elif ending == "break":
        for _ in loader:
            break
    else:
        with pytest.raises(KeyboardInterrupt):
            for _ in loader:
                raise KeyboardInterrupt
    assert (threading.active_count(), len(os.listdir("/proc/self/fd"))) == before


STUCK = """
import signal, threading, feedmill as fm
signal.signal(signal.SIGINT, signal.default_int_handler)
def stuck(batch):
    print("waiting", flush=True)
    threading.Event().wait()
list(fm.Loader(fm.from_arrays(x=[1]).map(stuck), 1, workers=2))
"""


def test_ctrl_c_ends_a_process_whose_map_never_returns(absent):
    if sys.platform == "win32":
        absent("SIGINT cannot be sent here")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STUCK], text=True, **pipes) as child:
        try:
            assert child.stdout.readline() == "waiting\n"
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            child.kill()


def test_a_process_exits_with_a_pass_under_way():
    code = "import feedmill as fm; b = iter(fm.Loader(fm.from_arrays(x=range(99999)), 1)); next(b)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, b"")


def test_memory_ahead_of_a_slow_consumer_is_bounded():
    made = []

    def megabyte(batch):
        made.append(1)
        return {"x": np.empty((1, 1 << 20), np.uint8)}

    batches = iter(fm.Loader(fm.from_arrays(x=range(5000)).map(megabyte), 1, workers=2))
    for _ in range(100):
        next(batches)
    wait_until_still(made)
    assert 100 < len(made) <= 100 + 4 * (2 * 2 + 1)


def test_a_pass_from_before_a_fork_fails_in_the_child_and_a_new_one_works(absent):
    if not hasattr(os, "fork"):
        absent("there is no fork here")
    code = """
import os, feedmill as fm
loader = fm.Loader(fm.from_arrays(x=range(9999)), 1, workers=2)
batches = iter(loader)
next(batches)
if os.fork():
    os.wait()
    print(len(list(batches)))
else:
    try:
        list(batches)
    except RuntimeError as error:
        print("fork" in str(error), len(list(loader)))
"""
    output = subprocess.check_output([sys.executable, "-c", code], timeout=60)
    assert output.split() == [b"True", b"9999", b"9998"]


@pytest.mark.parametrize("workers", [0, 2])
def test_stats_tell_where_the_time_went(workers, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def slow(batch):
        clock[0] += 3
        return batch

    loader = fm.Loader(fm.from_arrays(x=range(4)).map(slow), 4, workers=workers)
    for _ in range(2):
        for _ in loader:
            clock[0] += 100  # The caller's own time is no waiting.
    assert loader.stats() == {
        "batches": 2,
        "workers": workers,
        "wait_seconds": 6,
        "read_seconds": 0,
        "map_seconds": {"slow": 6},
    }


def test_local_ranks_share_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
    monkeypatch.setattr("feedmill.pipeline.cores.cpu_quota", lambda: 64)
    assert default_workers() == 12
    for ranks, share in [("4", 3), ("64", 1), ("", 12)]:
        monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
        assert default_workers() == share


@pytest.mark.parametrize(("grace", "threads"), [(0.005, 2), (3600, 1)])
def test_a_busy_consumer_gets_the_last_thread_only_by_waiting(monkeypatch, grace, threads):
    monkeypatch.setattr("feedmill.pipeline.workers._START_SECONDS", grace)

    def slow(_):
        time.sleep(0.01)
        return threading.get_ident()

    assert len(set(ordered_map(slow, range(30), 2, consumer_is_busy=True))) == threads
