"""Sharing batches among threads, the bound on memory, and finding the number of threads."""

import collections
import dataclasses
import threading

import numpy as np
import pytest

import feedmill as fm
from feedmill import transforms as T
from feedmill.core.dataset import plan_of
from feedmill.core.steps import Transform
from feedmill.pipeline import cores, pacing
from feedmill.pipeline.pacing import Period, ThreadTuner
from feedmill.pipeline.workers import PoolSize, paced_map


@dataclasses.dataclass(frozen=True)
class RowWise(Transform):
    look: object
    is_row_wise = True

    def apply(self, batch, draw):
        self.look(batch["n"].tolist())
        return batch

    def output_schema(self, schema):
        return schema()

    __call__ = apply


@pytest.fixture
def all_batches_are_costly(monkeypatch):
    monkeypatch.setattr(pacing, "_LEAST_PIECE_BYTES", 1)
    monkeypatch.setattr(pacing, "_LEAST_PIECE_SECONDS", 1e-12)
    monkeypatch.setattr(pacing, "_TASK_SECONDS", 0)


def test_all_threads_share_the_first_batch_of_every_epoch(all_batches_are_costly):
    together = threading.Barrier(8, timeout=60)
    ds = fm.from_arrays(n=range(64)).map(RowWise(lambda rows: rows[0] < 16 and together.wait()))
    loader = fm.Loader(ds, 16, workers=8)
    for _ in range(2):
        assert np.concatenate([batch["n"] for batch in loader]).tolist() == list(range(64))


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("options", [{"remainder": "pad"}, {"steps": 9}])
def test_shared_batches_equal_whole_ones(all_batches_are_costly, shuffle, options):
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (6 + n % 3, 7, 3), np.uint8) for n in range(40)]
    ds = fm.from_arrays(image=images, ids=[[n] * (n % 4) for n in range(40)])
    ds = ds.map(T.random_crop(5)).map(T.random_flip()).map(T.pad("ids"))
    whole, shared = (fm.Loader(ds, 7, shuffle=shuffle, workers=n, **options) for n in (0, 5))
    for a, b in zip(whole, shared, strict=True):
        assert all(np.array_equal(a[name], b[name]) for name in a)


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_error_in_a_row_wise_step_comes_at_its_batch(request, is_shared):
    if is_shared:
        request.getfixturevalue("all_batches_are_costly")
    ds = fm.from_arrays(n=range(1000)).map(RowWise(lambda rows: 1 / (702 not in rows)))
    loader = fm.Loader(ds, 4, workers=4)
    with pytest.raises(ZeroDivisionError, match=r"rows \[700, 701, 702, 703\]"):
        list(loader)
    assert loader.state_dict()["position"] == 700


def test_small_batches_go_through_row_wise_steps_together(monkeypatch):
    monkeypatch.setattr(pacing, "_TASK_SECONDS", 3600)
    calls = []
    loader = fm.Loader(fm.from_arrays(n=range(4000)).map(RowWise(calls.append)), 4, workers=0)
    assert len(list(loader)) == 1000
    assert len(calls[0]) == 4
    assert len(calls) < 12


def test_many_threads_read_an_indexed_file_in_order_by_row_number(tmp_path, monkeypatch):
    ds = fm.open(fm.write({"n": np.arange(999)}, tmp_path / "a.tfrecord", shards=2))
    assert not plan_of(ds).source.has_index()
    ds[[5, 900]]
    monkeypatch.setattr(plan_of(ds).source, "scan_batches", None)
    assert [n for batch in fm.Loader(ds, 7, workers=3) for n in batch["n"]] == list(range(999))


def test_large_batches_are_not_made_far_ahead(monkeypatch):
    monkeypatch.setattr(pacing, "_BYTES_AHEAD", 1 << 20)
    made = []
    ds = fm.from_arrays(n=range(60)).map(lambda b: made.append(1) or {"x": np.empty((1, 1 << 22))})
    for taken, _ in enumerate(fm.Loader(ds, 1, workers=4), 1):
        threading.Event().wait(0.002)
        assert len(made) <= taken + 5


def test_threads_leave_and_come_as_the_limits_change():
    limits = PoolSize(4, 8)

    def work(task):
        threading.Event().wait(0.005)
        return threading.current_thread()

    results = paced_map(work, range(1000), lambda: limits)
    for count in (4, 1, 3):
        limits = PoolSize(count, 2 * count)
        assert len(set([next(results) for _ in range(40)][20:])) == count
    results.close()


def tuned(rates, waiting=0.9, busy_cores=2.5):
    """The threads in each of many periods, whose rates have a little noise."""
    tuner, rng, chosen = ThreadTuner(16), np.random.default_rng(0), []
    for _ in range(400):
        chosen.append(tuner.threads)
        rate = rates[tuner.threads.bit_length() - 1] * rng.normal(1, 0.02)
        tuner.judge(Period(rate, waiting, min(busy_cores, tuner.threads)))
    return chosen


@pytest.mark.parametrize(
    "rates",
    [
        (2.7, 4.3, 3.5, 3.2, 2.4),
        (0.7, 1.5, 2.8, 5.0, 2.0),
        (1.0, 2.0, 2.6, 2.3, 2.2),
        (423, 734, 629, 610, 482),
        (1, 2, 4, 8, 16),  # Waiting for storage.
    ],
)
def test_the_tuner_comes_near_the_best_rate(rates):
    counts = collections.Counter(tuned(rates))
    mean = sum(rates[threads.bit_length() - 1] * n for threads, n in counts.items()) / 400
    assert mean > 0.9 * max(rates)


def test_the_tuner_leaves_alone_threads_that_are_busy_or_keep_up():
    assert set(tuned([1] * 5, busy_cores=15)) == set(tuned([1] * 5, waiting=0.1)) == {16}


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4),
        ("0::/", {"cpu.max": "max 100000"}, np.inf),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/f0", {"cpu,cpuacct/cpu.cfs_quota_us": "50000"}, 0.5),
        ("2:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, np.inf),
    ],
)
def test_a_containers_quota_bounds_the_workers(tmp_path, monkeypatch, groups, files, quota):
    files = files | {"cpu,cpuacct/cpu.cfs_period_us": "100000", "../../../proc/self/cgroup": groups}
    for name, text in files.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert cores.cpu_quota(str(tmp_path)) == quota
    monkeypatch.setattr(cores, "cpu_quota", lambda: quota)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    workers = fm.Loader(fm.from_arrays(n=[1]), 1).stats()["workers"]
    assert workers == {0.5: 1, 2.5: 2, 4: 4, np.inf: 8}[quota]
