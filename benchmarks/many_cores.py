"""How the Loader scales with threads, how much it holds the GIL, and how well it feeds a GPU.

python -m benchmarks.many_cores threads     rows a second for each number of threads
python -m benchmarks.many_cores gil         needs py-spy; two cores are enough
python -m benchmarks.many_cores train       needs torchvision and a CUDA device
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import feedmill as fm
from benchmarks import photos
from benchmarks.inputs import BATCH
from feedmill import transforms
from feedmill.pipeline.cores import usable_cores
from feedmill.pipeline.workers import PoolSize

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NORMALIZE = transforms.normalize(MEAN, STD, channels_first=True)
SMALL_ROWS = 600_000


def stored(path, columns):
    if not path.exists():
        fm.write(columns(np.random.default_rng(0)), path)
    return fm.open(path)


def raw(inputs):
    def columns(rng):
        images = rng.integers(0, 256, (SMALL_ROWS, 28, 28), np.uint8)
        return {"image": images, "label": rng.integers(0, 10, SMALL_ROWS)}

    return stored(inputs / "many-raw.tfrecord", columns)


def table(inputs):
    def columns(rng):
        floats = {f"f{n}": rng.random(SMALL_ROWS, np.float32) for n in range(13)}
        return floats | {f"c{n}": rng.integers(0, 16 << n, SMALL_ROWS) for n in range(27)}

    return stored(inputs / "many-table.tfrecord", columns)


def augment(inputs):
    images = np.random.default_rng(0).integers(0, 256, (200_000, 32, 32, 3), np.uint8)
    cropped = fm.from_arrays(image=images).map(transforms.random_crop(32, padding=4))
    return cropped.map(transforms.random_flip()).map(NORMALIZE)


def recipe(inputs, copies=1):
    if not (inputs / "photos").exists():
        photos.make(photos.write_folder, inputs, "photos")
    crop, flip = photos.RECIPE
    folder = fm.open(inputs / "photos")
    return folder.select(np.tile(np.arange(len(folder)), copies)).map(crop).map(flip)


def python_map(inputs):
    """A map in pure Python, which threads can share only where there is no GIL."""

    def add_up(row):
        return {"number": sum(n * n for n in range(3000)) + row["number"]}

    return fm.from_arrays(number=np.arange(100_000)).map_rows(add_up)


# Each job's dataset, and whether it is shuffled.
JOBS = {
    "tfrecord-raw": (raw, False),
    "tfrecord-shuffled": (raw, True),
    "tfrecord-table": (table, False),
    "augment": (augment, True),
    "photos": (lambda inputs: recipe(inputs, 8), True),
    "python-map": (python_map, True),
}


def timed(loader, seconds):
    """Rows a second, and the seconds to an epoch's first batch, over epochs cut off by the time."""
    started, rows, firsts = time.perf_counter(), 0, []
    while time.perf_counter() - started < seconds:
        asked = time.perf_counter()
        for step, batch in enumerate(loader):
            rows += len(next(iter(batch.values())))
            if step == 0:
                firsts.append(time.perf_counter() - asked)
            if time.perf_counter() - started > seconds:
                return rows / (time.perf_counter() - started), np.median(firsts)
    return rows / (time.perf_counter() - started), np.median(firsts)


def threads(options):
    cores = usable_cores()
    counts = [*(2**n for n in range((cores - 1).bit_length())), cores]
    titles = [*map(str, counts), "default", "best / one", "default / best", "first batch", "others"]
    print(f"| rows a second on threads | {' | '.join(titles)} |\n|---{'|---:' * len(titles)}|")
    for name in options.jobs:
        make, shuffle = JOBS[name]
        dataset = make(options.inputs)
        dataset[0]  # Builds any index.
        loaders = (fm.Loader(dataset, BATCH, shuffle=shuffle, workers=n) for n in [*counts, None])
        *fixed, (default, first) = (timed(loader, options.seconds) for loader in loaders)
        rates = [rate for rate, _ in fixed]
        cells = [f"{rate:,.0f}" for rate in (*rates, default)]
        cells += [f"{max(rates) / rates[0]:.1f}×", f"{default / max(rates):.0%}"]
        cells += [f"{1000 * seconds:.2f} ms" for seconds in (first, BATCH / default)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def spin(options):
    """What `gil` samples: one thread that does it all, in the tasks that so many would have."""
    make, shuffle = JOBS[options.jobs[0]]
    dataset = make(options.inputs)
    dataset[0]
    loader = fm.Loader(dataset, BATCH, shuffle=shuffle, workers=options.workers)
    loader._pace.limits = lambda: PoolSize(0, 0)
    for step, _ in enumerate(itertools.chain.from_iterable(itertools.repeat(loader))):
        if step == 4:  # An epoch's first batches are made in smaller pieces.
            print("ready", flush=True)


def gil(options):
    """On n threads, a job that holds the GIL for a share s of its time runs at most 1/s times as
    fast as on one. One thread is sampled, so that no waiting for the GIL is mixed in."""
    print("| job | share of the working time that holds the GIL | samples |\n|---|---:|---:|")
    for name in options.jobs:
        command = [sys.executable, "-m", __spec__.name, "spin", name, f"--inputs={options.inputs}"]
        command.append(f"--workers={options.workers}")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            try:
                next(line for line in child.stdout if line == "ready\n")
                holding = samples(child.pid, options.seconds, "--gil")
                working = samples(child.pid, options.seconds, "--idle")
            finally:
                child.kill()
        print(f"| {name} | {holding / working:.1%} | {working:,} |", flush=True)


def samples(process, seconds, mode):
    """With --gil, those in which any thread holds the GIL; with --idle, all that were taken."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "samples")
        command = ["py-spy", "record", mode, "--threads", "--format=raw", "--rate=300"]
        command += [f"--duration={max(1, round(seconds))}", f"--pid={process}", f"--output={path}"]
        subprocess.run(command, check=True, capture_output=True)
        lines = path.read_text().splitlines()
    chosen = lines if mode == "--gil" else [line for line in lines if "MainThread" in line]
    return sum(int(line.rpartition(" ")[2]) for line in chosen)


def train(options):
    import torch
    import torchvision
    from torchvision.transforms import v2

    import feedmill.torch

    device, size, steps = torch.device(options.device), options.batch_size, options.steps
    copies = -(-2 * steps * size // photos.COUNT)
    torch.backends.cudnn.benchmark = True
    ours = recipe(options.inputs, copies).map(NORMALIZE)
    ours = feedmill.torch.Loader(ours, size, shuffle=True, device=device)
    folder = torchvision.datasets.ImageFolder(
        options.inputs / "photos",
        v2.Compose([v2.RandomResizedCrop(photos.SIDE), v2.RandomHorizontalFlip()]),
        loader=torchvision.io.decode_image,
    )
    theirs = torch.utils.data.DataLoader(
        torch.utils.data.ConcatDataset([folder] * copies),
        size,
        shuffle=True,
        num_workers=usable_cores(),
        pin_memory=device.type == "cuda",
    )
    mean, std = (255 * torch.tensor(terms, device=device).view(3, 1, 1) for terms in (MEAN, STD))
    images = torch.randn(size, 3, photos.SIDE, photos.SIDE, device=device)
    fixed = images, torch.zeros(size, dtype=torch.int64, device=device)

    def by_data_loader():
        for batch in theirs:
            images, labels = (tensor.to(device, non_blocking=True) for tensor in batch)
            yield (images - mean) / std, labels

    feeds = {
        "no loading": lambda: itertools.repeat(fixed),
        "DataLoader": by_data_loader,
        "feedmill": lambda: ((batch["image"], batch["label"]) for batch in ours),
    }
    print(f"| photos a second | {' | '.join(feeds)} | of no loading | against DataLoader |")
    print(f"|---{'|---:' * 5}|")
    for name in ("resnet50", "resnet18"):
        model = getattr(torchvision.models, name)().to(device, memory_format=torch.channels_last)
        most, peer, own = (size * steps_a_second(model, feed(), steps) for feed in feeds.values())
        rates = " | ".join(f"{rate:,.0f}" for rate in (most, peer, own))
        print(f"| {name} | {rates} | {own / most:.0%} | {own / peer:.2f}× |", flush=True)


def steps_a_second(model, batches, steps):
    """Over so many steps, after a quarter as many to warm up."""
    import torch

    optimizer, warm_up, times = torch.optim.SGD(model.parameters(), 0.01, 0.9), -(-steps // 4), []
    for step, (images, labels) in enumerate(itertools.islice(batches, warm_up + steps), 1):
        with torch.autocast(images.device.type, torch.bfloat16, enabled=images.is_cuda):
            scores = model(images.contiguous(memory_format=torch.channels_last))
            loss = torch.nn.functional.cross_entropy(scores, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step in (warm_up, warm_up + steps):
            next(model.parameters()).sum().item()  # Waits for the device.
            times.append(time.perf_counter())
    return steps / (times[1] - times[0])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {part.__name__: part for part in (threads, gil, train, spin)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=f"of {', '.join(JOBS)}")
    parser.add_argument("--inputs", type=Path, default=Path("build/bench/stand-in"))
    parser.add_argument("--seconds", type=float, default=5, help="for each figure (default 5)")
    parser.add_argument("--workers", type=int, default=16, help="whose tasks gil runs (default 16)")
    parser.add_argument("--device", default="cuda", help="to train on (default cuda)")
    parser.add_argument("--batch-size", type=int, default=BATCH, help="in training")
    parser.add_argument("--steps", type=int, default=80, help="of training, timed (default 80)")
    options = parser.parse_intermixed_args()
    print(f"{usable_cores()} cores, {fm.kernels.active()} kernels")
    parts[options.part](options)


if __name__ == "__main__":
    main()
