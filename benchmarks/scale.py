"""Time and memory as a TFRecord collection grows, and how well shuffle="blocks" mixes.

Usage: python -m benchmarks.scale FOLDER [CASE ...]      (Linux; up to 11 GB in FOLDER)
"""

import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import feedmill as fm
from benchmarks.measure import peak_memory
from feedmill.cli import main as command_line

# Records, and the bytes of pixels in each.
CASES = {
    "50MB": (60_000, 784),
    "500MB": (600_000, 784),
    "5GB": (6_000_000, 784),
    "20M": (20_000_000, 8),
}
SHARDS = 16


def make(folder, records, size):
    rng = np.random.default_rng(0)
    part = fm.from_arrays(
        image=rng.integers(0, 256, (20_000, 2, size // 2), np.uint8),
        label=rng.integers(0, 10, 20_000),
    )
    fm.write(fm.concat([part] * (records // len(part))), folder / "in/a.tfrecord", shards=SHARDS)
    (folder / "in/a.tfrecord.feedmill.json").unlink()  # As if another tool had written them.


def epoch(folder, shuffle):
    return sum(len(b["label"]) for b in fm.Loader(fm.open(folder / "in"), 256, shuffle=shuffle))


def set_page_cache(folder, is_warm):
    """Have all of the files in the page cache, or none of them."""
    for path in (folder / "in").iterdir():
        with open(path, "rb", buffering=0) as file:
            os.fsync(file.fileno())
            while is_warm and file.read(1 << 20):
                pass
            if not is_warm:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


COLD = "shuffled, cold"
JOBS = {
    "first batch": lambda folder: next(iter(fm.Loader(fm.open(folder / "in"), 256))),
    "index": lambda folder: command_line(["index", f"{folder}/in"]),
    "second open": lambda folder: len(fm.open(folder / "in")),
    "shuffled epoch": lambda folder: epoch(folder, True),
    COLD: lambda folder: epoch(folder, True),
    "blocks epoch": lambda folder: epoch(folder, "blocks"),
    "verify": lambda folder: command_line(["verify", f"{folder}/in"]),
    "convert": lambda folder: command_line(["convert", f"{folder}/in", f"{folder}/out/b.tfrecord"]),
}


def run_job(name, folder):
    started = time.perf_counter()
    try:
        JOBS[name](folder)
    except SystemExit as ended:
        if ended.code:
            raise
    seconds = time.perf_counter() - started
    from_disk = resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512
    print(f"{seconds:.2f} s, {peak_memory() / 1e6:.0f} MB, {from_disk / 1e6:.0f} MB from the disk")


def mixing(folder):
    """Classes in a batch of 256 from 10 sorted classes; a full shuffle gives all 10."""
    labels = np.arange(1_000_000) // 100_000
    for shards in (8, 64, 512):
        path = folder / f"sorted{shards}/a.tfrecord.gz"
        fm.write({"label": labels}, path, shards=shards)
        counts = [
            len(np.unique(b["label"])) for b in fm.Loader(fm.open(path), 256, shuffle="blocks")
        ]
        print(f"{shards} shards: {np.mean(counts):.1f} classes in a batch, at least {min(counts)}")


def main(root, *cases):
    for case in cases or [*CASES, "mixing"]:
        folder = Path(root) / f"feedmill-scale-{case}"
        folder.mkdir(parents=True)
        os.environ["FEEDMILL_CACHE"] = str(folder / "cache")
        try:
            if case == "mixing":
                mixing(folder)
                continue
            make(folder, *CASES[case])
            for name in JOBS:  # A process each, so that each has its own peak.
                set_page_cache(folder, is_warm=name != COLD)
                job = [sys.executable, "-m", "benchmarks.scale", "--job", name, folder]
                output = subprocess.run(job, check=True, stdout=subprocess.PIPE, text=True).stdout
                print(f"{case:6} {name:15} {output.splitlines()[-1]}", flush=True)
        finally:
            shutil.rmtree(folder)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        run_job(sys.argv[2], Path(sys.argv[3]))
    else:
        main(*sys.argv[1:])
