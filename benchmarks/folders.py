"""How long a large folder of images takes to open, and how much memory that needs.

Usage: python -m benchmarks.folders [FILES ...] [--bytes N] [--turns N]

The folder has 1,000 classes, with names like ImageNet's. A class's files are hard links to one
JPEG, padded to --bytes, so a million need little room. Every opening runs in a new process that
has imported its library. Linux only, for the peak memory.
"""

import argparse
import importlib
import io
import os
import statistics
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import new_process, output_folder, peak_memory

CLASSES = 1000


def fill(root, count, size):
    random, out = np.random.default_rng(0), io.BytesIO()
    Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)).save(out, "JPEG")
    for label, numbers in enumerate(np.array_split(random.permutation(count), CLASSES)):
        name = f"n{label:08}"
        (root / name).mkdir(parents=True)
        first, *others = (f"{root}/{name}/{name}_{number}.JPEG" for number in numbers.tolist())
        Path(first).write_bytes(out.getvalue().ljust(size, b"\0"))
        for path in others:
            os.link(first, path)


def listing(library, root):
    return [name for _, _, names in library.walk(root) for name in names]


def image_folder(library, root):
    return library.ImageFolder(root)


def feedmill(library, root):
    return library.open(root)


def timed(opener, module, root):
    library = importlib.import_module(module)
    getattr(library, "open", None)  # feedmill imports a function when it is first named.
    before, started = peak_memory(), time.perf_counter()
    opened = opener(library, root)
    return time.perf_counter() - started, peak_memory() - before, len(opened)


SIDES = {
    "os.walk": (listing, "os"),
    "ImageFolder": (image_folder, "torchvision.datasets"),
    "feedmill, first": (feedmill, "feedmill"),
    "feedmill, again": (feedmill, "feedmill"),
}


def measure(count, size, turns):
    results = {name: [] for name in SIDES}
    with output_folder() as folder:
        fill(root := Path(folder, "images"), count, size)
        for turn in range(turns):
            for name, side in SIDES.items():
                with new_process({"FEEDMILL_CACHE": f"{folder}/cache{turn}"}) as call:
                    results[name].append(call(timed, *side, str(root)))
    for name, own in results.items():
        seconds, memory, rows = zip(*own, strict=True)
        if set(rows) != {count}:
            raise SystemExit(f"{name} found {rows} files, not {count}")
        figures = f"{statistics.median(seconds):5.2f} s {max(memory) / 1e6:4.0f} MB"
        print(f"{count:>9,} files of {size:,} bytes  {name:16} {figures}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("files", type=int, nargs="*", default=[200_000, 1_000_000])
    parser.add_argument("--bytes", type=int, default=110_000)
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    for files in arguments.files:
        measure(files, arguments.bytes, arguments.turns)
