"""feedmill.torch, and Datasets in PyTorch's own DataLoader."""

import contextlib
import multiprocessing
import pickle
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from ranks import started

import feedmill as fm
from feedmill import transforms as T
from feedmill.errors import FeedmillWarning


@pytest.fixture
def torch(oracle):
    return oracle("torch")


@pytest.fixture
def Loader(torch):
    from feedmill.torch import Loader

    return Loader


def test_tensors_share_the_arrays_memory(torch, Loader):
    addresses = []

    def note(batch):
        addresses.append(batch["x"].ctypes.data)
        return batch

    ds = fm.from_arrays(x=np.arange(10, dtype=np.float32)).map(note)
    options = {"shuffle": True, "seed": 2, "remainder": "pad", "workers": 0}
    batches = list(Loader(ds, 4, **options))
    assert [batch["x"].data_ptr() for batch in batches] == addresses
    for ours, plain in zip(batches, fm.Loader(ds, 4, **options), strict=True):
        assert (ours["x"].dtype, ours["_valid"].dtype) == (torch.float32, torch.bool)
        assert all(np.array_equal(ours[name], plain[name]) for name in plain)


def test_every_kind_of_column_and_a_device(Loader):
    images = [np.ones((2, 2), np.uint8), np.ones((3, 1), np.uint8)]
    ds = fm.from_arrays(x=[1, 2], image=images, name=["a", "b"], ids=[[1], [2, 3]])
    [batch] = Loader(ds, 2, device="meta")
    assert batch["x"].is_meta
    assert [(i.is_meta, tuple(i.shape)) for i in batch["image"]] == [(True, (2, 2)), (True, (3, 1))]
    assert (batch["name"].tolist(), batch["ids"].tolist()) == (["a", "b"], [[1], [2, 3]])


def test_break_stops_the_threads_and_the_state_follows_the_caller(Loader):
    loader, before = Loader(fm.from_arrays(x=range(9999)), 2, workers=2), threading.active_count()
    for _ in loader:
        break
    assert (threading.active_count(), loader.state_dict()["position"]) == (before, 2)


def test_ranks_without_a_process_group(Loader, monkeypatch):
    ds = fm.from_arrays(x=range(4))
    assert [b["x"].tolist() for b in Loader(ds, 2, rank=1, world_size=2)] == [[2, 3]]
    with pytest.raises(ValueError, match="pass rank="):
        Loader(ds, 2, world_size=2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = Loader(ds, 2)  # The group may yet come.
    with pytest.warns(FeedmillWarning, match="init_process_group"):
        list(loader)
    list(Loader(ds, 2, world_size=1))


def with_batch_size(batch):
    return batch | {"size": np.full(len(batch["label"]), len(batch["label"]))}


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_a_dataset_in_pytorchs_data_loader(torch, start, tmp_path, absent, monkeypatch):
    if start and start not in multiprocessing.get_all_start_methods():
        absent(f"there is no {start} here")
    monkeypatch.syspath_prepend(Path(__file__).parents[2])  # For a spawned worker to find the map.
    images = np.arange(160, dtype=np.uint8).reshape(10, 4, 4)
    files = fm.write({"image": images, "label": np.arange(10)}, tmp_path / "a.tfrecord")
    ds = fm.open(files).map(T.normalize()).map(with_batch_size)
    under_way = iter(fm.Loader(ds, 1, shuffle=True))
    next(under_way)
    loader = torch.utils.data.DataLoader(
        ds, 4, shuffle=True, num_workers=int(bool(start)), multiprocessing_context=start
    )
    batches = list(loader)
    labels = torch.cat([batch["label"] for batch in batches]).numpy()
    assert sorted(labels) == list(range(10))
    assert np.array_equal(
        torch.cat([b["image"] for b in batches]), images[labels] / np.float32(255)
    )
    assert [batch["size"][0] for batch in batches] == [4, 4, 2]


def test_random_maps_warn_in_pytorchs_data_loader(torch):
    ds = fm.from_arrays(image=np.ones((2, 2, 2))).map(T.random_flip())
    with pytest.warns(FeedmillWarning, match="same in every epoch"):
        list(torch.utils.data.DataLoader(ds, 2))


def two_ranks(folder, *arguments):
    folder.mkdir(exist_ok=True)
    return started(Path(__file__).with_name("ddp_training.py"), folder, *arguments)


def test_ddp_training_killed_mid_epoch_ends_with_the_same_weights(torch, tmp_path):
    def finish(folder):
        with two_ranks(folder) as processes:
            outputs = [process.communicate(timeout=200)[0] for process in processes]
            assert [process.returncode for process in processes] == [0, 0]
        return outputs, torch.load(folder / "checkpoint")["model"]

    outputs, unbroken = finish(tmp_path / "unbroken")
    # Of 75 rows, the last step has 8 for rank 0 and 3 for rank 1.
    assert [(out.split()[0], out.count("True")) for out in outputs] == [("15", 8), ("15", 3)]

    with two_ranks(tmp_path / "killed", "7") as processes:
        assert [p.stdout.readline() for p in processes] == ["ready to be killed\n"] * 2
    saved = torch.load(tmp_path / "killed" / "checkpoint")
    assert (saved["loader"]["epoch"], saved["loader"]["position"]) == (1, 32)

    outputs, resumed = finish(tmp_path / "killed")
    assert [out.split()[0] for out in outputs] == ["8", "8"]
    for name, weights in unbroken.items():
        assert torch.equal(weights, resumed[name])
        assert not torch.equal(weights, saved["model"][name])


@pytest.fixture
def process_group(torch, monkeypatch):
    """Call it to pretend that this process has become rank 1 of 2."""

    def start():
        for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
            monkeypatch.setattr(torch.distributed, name, lambda value=value: value)

    return start


def test_ranks_are_found_when_they_are_needed(Loader, process_group):
    ds = fm.from_arrays(x=range(8))
    early, alone = Loader(ds, 2), Loader(ds, 2, world_size=1)
    mixed = Loader(ds, 2, shuffle="blocks")
    other = Loader(ds, 2, shuffle="blocks", rank=1, world_size=2)
    batches = iter(other)
    next(batches)
    mixed.load_state_dict(other.state_dict())
    assert len(early) == 4
    process_group()
    assert (len(early), len(alone)) == (2, 4)
    assert [(b["x"].tolist(), "_valid" in b) for b in early] == [([2, 3], True), ([6, 7], True)]
    assert list(map(repr, mixed)) == list(map(repr, batches))


def test_worker_processes_seed_torchs_generator(torch, Loader, absent):
    if multiprocessing.get_all_start_methods()[0] != "fork":
        absent("spawned workers would each import torch")
    ds = fm.from_arrays(x=range(8)).map_rows(lambda row: {"x": torch.rand(()).item()})
    one, two = (Loader(ds, 2 * n, processes=True, workers=n) for n in (1, 2))
    drawn = [torch.cat([b["x"] for b in (*loader, *loader)]).tolist() for loader in (one, two)]
    assert drawn[0] == drawn[1]
    assert len(set(drawn[0])) == 16


def test_the_sampler_sets_the_epoch(Loader):
    loader = Loader(fm.from_arrays(x=range(8)), 2)
    loader.sampler.set_epoch(4)
    assert loader.epoch == 4


def test_a_ragged_serves_numpy_and_torch(torch, Loader):
    rows = [[1, 2, 3], [], [4]]
    ds = fm.from_arrays(ids=fm.Ragged(np.uint16([1, 2, 3, 4]), [0, 3, 3, 4]), words=[["a"], [], []])
    [batch] = Loader(ds, 3)
    ids, bag = batch["ids"], torch.nn.EmbeddingBag(5, 2, mode="sum")
    assert isinstance(ids, fm.Ragged)
    assert (ids.tolist(), ids[2].tolist(), ids[1:].tolist()) == (rows, [4], rows[1:])
    assert torch.from_numpy(ids.pad()).shape == (3, 3)
    assert torch.from_numpy(ids.offsets).tolist() == torch.as_tensor(ids.offsets).tolist()
    assert (type(ids.values + 1), type(ids.values.max())) == (np.ndarray, np.uint16)
    expected = torch.stack([bag.weight[row].sum(0) for row in rows])
    for values, offsets in (ids.tensors, (ids.values, ids.offsets)):
        assert torch.allclose(bag(values, offsets[:-1]), expected)
        assert torch.nn.Embedding(5, 2)(values).shape == (4, 2)
    assert pickle.loads(pickle.dumps(ids)) == ids

    [moved] = Loader(ds, 3, device="meta")
    assert all(t.is_meta for t in (*moved["ids"].tensors, *ids.to("meta").tensors))
    assert torch.nn.Embedding(5, 2, device="meta")(moved["ids"].values).is_meta
    [listed] = Loader(ds, 3, ragged="list")
    assert [(type(row), row.tolist()) for row in listed["ids"]] == [(torch.Tensor, r) for r in rows]
    assert [row.tolist() for row in listed["words"]] == batch["words"].tolist() == [["a"], [], []]


def test_nested_ragged_rows(Loader):
    ds = fm.from_arrays(ids=[[[1], [2, 3]], [[4]]])
    [kept], [listed] = Loader(ds, 2), Loader(ds, 2, ragged="list")
    assert kept["ids"].tensors.values.offsets.tolist() == [0, 1, 3, 4]
    assert [[row.tolist() for row in rows] for rows in listed["ids"]] == ds["ids"].tolist()


@pytest.fixture
def pretended_gpu(torch, monkeypatch):
    """CUDA's own calls do nothing but note their names, and its memory is the CPU's."""
    from feedmill.torch import _Cuda

    calls, sent = [], []

    class Stream:
        def __getattr__(self, name):
            return lambda *arguments: calls.append(name) or self

    def start(self, device):
        self.device, self._stream = torch.device("cpu"), Stream()

    def copy(self, pinned, like, start_copy=_Cuda.start_copy):
        sent.append(like.dtype)
        return start_copy(self, pinned, like).clone()

    monkeypatch.setattr(_Cuda, "__init__", start)
    monkeypatch.setattr(_Cuda, "start_copy", copy)
    monkeypatch.setattr(_Cuda, "pinned", lambda self, size: torch.empty(size, dtype=torch.uint8))
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(torch.cuda, "Event", lambda blocking: None)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: Stream())
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: calls.append("record_stream"))
    return calls, sent


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((4, 5, 3), "uint8"), ((4, 5), "uint8"), ((2, 4, 5, 3), "uint8"), ((4, 5, 3), "uint16")],
)
def test_a_gpu_gets_bytes_and_normalizes_them(
    torch, Loader, pretended_gpu, shape, dtype, channels_first
):
    images = np.random.default_rng(0).integers(0, 256, (9, *shape), dtype)
    terms = ([0.4, 0.5, 0.6], [0.2, 0.3, 0.1]) if len(shape) > 2 else (0.4, 0.2)
    ds = fm.from_arrays(image=images, ids=[[n] * (n // 4) for n in range(9)])
    ds = ds.map(T.normalize(*terms, channels_first=channels_first))
    batches = list(Loader(ds, 2, remainder="pad", device="cuda"))
    for ours, plain in zip(batches, fm.Loader(ds, 2, remainder="pad"), strict=True):
        assert ours["image"].is_contiguous()
        torch.testing.assert_close(ours["image"], torch.from_numpy(plain["image"]))
        assert ours["ids"].tensors.values.tolist() == plain["ids"].values.tolist()
        assert ours["_valid"].tolist() == plain["_valid"].tolist()
    calls, sent = pretended_gpu
    assert sent[0] == ("uint8" if dtype == "uint8" else "float32")
    assert (calls.count("wait_event"), calls.count("record_stream")) == (5, len(sent))


def test_batches_on_their_way_to_a_gpu_do_not_count(Loader, pretended_gpu):
    loader, before = Loader(fm.from_arrays(x=range(99)), 2, device="cuda"), threading.active_count()
    for _ in loader:
        while len(pretended_gpu[1]) < 3:
            time.sleep(0.001)
        assert (loader.state_dict()["position"], loader.stats()["batches"]) == (2, 1)
        break
    assert threading.active_count() == before


def test_a_loader_inside_a_data_loaders_workers(torch, Loader, absent):
    if "fork" not in multiprocessing.get_all_start_methods():
        absent("there is no fork here")
    ds = fm.from_arrays(x=range(8))

    def rows(make, workers):
        class Wrapper(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(make())

        options = {"num_workers": workers, "multiprocessing_context": "fork"}
        batches = torch.utils.data.DataLoader(Wrapper(), None, **options)
        return [row for batch in batches for row in batch["x"].tolist()]

    def told():
        return Loader(ds, 2, rank=torch.utils.data.get_worker_info().id, world_size=2)

    outside = Loader(ds, 2, world_size=1)
    assert rows(lambda: outside, 1) == rows(told, 2) == list(range(8))
    for make in (lambda: outside, lambda: fm.Loader(ds, 2)):
        with pytest.raises(RuntimeError, match="num_workers=0"):
            rows(make, 2)
