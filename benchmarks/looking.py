"""How well and how fast `audit` finds copies, and how soon `view` shows its first rows.

Usage: python -m benchmarks.looking DATA [recall] [speed] [scale] [view] [--cleanvision PYTHON]

DATA has the folders photos/, of any JPEGs, and mnist/. PYTHON is an interpreter with cleanvision;
by default it is this one. Linux only, for the peak memory.
"""

import argparse
import io
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import feedmill as fm
from benchmarks.measure import new_process, output_folder, peak_memory

FILTERS = Image.Resampling
# Each kind of copy: the factor on the sides or the new size, the filter, the format, its quality.
COPIES = {
    "PNG": (1, None, "png", None),
    "JPEG 75": (1, None, "jpeg", 75),
    "JPEG 30": (1, None, "jpeg", 30),
    "JPEG 10": (1, None, "jpeg", 10),
    "WebP 60": (1, None, "webp", 60),
    "GIF": (1, None, "gif", None),
    "doubled": (2, FILTERS.BICUBIC, "jpeg", 85),
    "halved": (0.5, FILTERS.BILINEAR, "jpeg", 75),
    "quartered": (0.25, FILTERS.LANCZOS, "jpeg", 75),
    "stretched to 224": ((224, 224), FILTERS.BILINEAR, "jpeg", 85),
    "0.7, nearest": (0.7, FILTERS.NEAREST, "jpeg", 85),
}
DIGIT_COPIES = ("JPEG 75", "JPEG 30", "doubled", "halved")
VIEWED_PHOTOS = 100_000
SPEED_PHOTOS, SPEED_TURNS = 2048, 3
CLEANVISION = """
import json, sys, time
from cleanvision import Imagelab
started = time.perf_counter()
lab = Imagelab(data_path=sys.argv[1], verbose=False)
lab.find_issues({"exact_duplicates": {}, "near_duplicates": {}}, verbose=False)
groups = [g for kind in ("exact", "near") for g in lab.info[kind + "_duplicates"]["sets"]]
print(json.dumps([time.perf_counter() - started, groups]))
"""


def copy_of(image, kind):
    size, resampling, format, quality = COPIES[kind]
    if size != 1:
        sides = size if isinstance(size, tuple) else [round(side * size) for side in image.size]
        image = image.resize(sides, resampling)
    out = io.BytesIO()
    image.save(out, format, **({"quality": quality} if quality else {}))
    return out.getvalue()


def views(data, steps, share):
    """Overlapping windows of each photo, and their mirror images: different, but hard to tell."""
    for path in sorted((data / "photos").glob("*.jpg")):
        photo = Image.open(path).convert("RGB")
        width, height = (round(side * share) for side in photo.size)
        for x, y in itertools.product(np.linspace(0, 1 - share, steps), repeat=2):
            left, top = int(x * photo.width), int(y * photo.height)
            window = photo.crop((left, top, left + width, top + height))
            yield from (window, ImageOps.mirror(window))


def run_cleanvision(python, folder):
    done = subprocess.run([python, "-c", CLEANVISION, folder], capture_output=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def print_score(name, groups, kinds):
    """A group lists `(original's number, is a copy)`. `kinds` has each original's kind of copy."""
    found = {n for group in groups for n, is_copy in group if is_copy and (n, False) in group}
    false = sum(len(group) for group in groups if len({n for n, _ in group}) > 1)
    print(
        f"{name}: {len(found)} of {len(kinds)} copies; {false} rows in groups with other pictures"
    )
    for kind in dict.fromkeys(kinds.values()):
        own = {number for number in kinds if kinds[number] == kind}
        print(f"  {kind:18} {len(own & found)} of {len(own)}")


def recall(data, python):
    with output_folder() as folder:
        kinds = {}
        for number, (view, kind) in enumerate(zip(views(data, 5, 0.6), itertools.cycle(COPIES))):
            original = Path(folder, f"n{number:05}a.jpg")
            view.save(original, quality=92)
            copy = copy_of(Image.open(original), kind)
            Path(folder, f"n{number:05}b.{COPIES[kind][2]}").write_bytes(copy)
            kinds[number] = kind
        groups = fm.audit(folder).as_dict()["near_duplicates"]
        print_score("photos", [[divmod(m["row"], 2) for m in group] for group in groups], kinds)
        named = ([Path(path).stem for path in g] for g in run_cleanvision(python, folder)[1])
        print_score("cleanvision", [[(int(n[1:6]), n[6] == "b") for n in g] for g in named], kinds)

    digits = fm.open(data / "mnist", split="train").select_columns("image")
    kinds = dict(zip(range(0, len(digits), 60), itertools.cycle(DIGIT_COPIES)))
    copies = [copy_of(Image.fromarray(digits[row]["image"]), kind) for row, kind in kinds.items()]
    groups = fm.audit({"train": digits, "copy": fm.from_arrays(image=copies)}).as_dict()
    members = [
        [(m["row"] * 60, True) if m["split"] == "copy" else (m["row"], False) for m in group]
        for group in groups["near_duplicates"]
    ]
    print_score("digits", members, kinds)


def timed_audit(path):
    before, started, spent = peak_memory(), time.perf_counter(), time.process_time()
    found = fm.audit(path)
    seconds, memory = time.perf_counter() - started, peak_memory() - before
    cpu = time.process_time() - spent
    reported = sum(map(len, found.as_dict()["near_duplicates"]))
    return (
        seconds,
        f"{seconds:.1f} s, {cpu:.1f} s of CPU, {memory / 1e6:.0f} MB, {reported} reported",
    )


def fresh_audit(path):
    """In a new process, with an empty cache."""
    with output_folder() as cache, new_process({"FEEDMILL_CACHE": cache}) as call:
        return call(timed_audit, path)


def speed(data, python):
    """Distinct photos of ImageNet's size and weight, of which one in twenty has a copy."""
    with output_folder() as folder:
        for number, view in enumerate(itertools.islice(views(data, 8, 0.7), SPEED_PHOTOS)):
            photo = view.resize((500, 375), FILTERS.LANCZOS)
            photo.save(Path(folder, f"n{number}a.jpg"), quality=96, subsampling=0)
            if number % 20 == 0:
                Path(folder, f"n{number}b.jpg").write_bytes(copy_of(photo, "JPEG 75"))
        sizes = [path.stat().st_size for path in Path(folder).iterdir()]
        turns = [
            (fresh_audit(folder)[0], run_cleanvision(python, folder)[0]) for _ in range(SPEED_TURNS)
        ]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    print(
        f"{len(sizes)} photos of {statistics.mean(sizes) / 1000:.0f} kB: audit {ours:.2f} s, ",
        end="",
    )
    print(f"cleanvision {theirs:.2f} s, {theirs / ours:.1f} times as fast")


def scale(data, python):
    print("MNIST:", fresh_audit(data / "mnist")[1])
    digits = np.concatenate([fm.open(data / "mnist", split=s)["image"] for s in ("train", "test")])
    random = np.random.default_rng(0)
    makers = {
        "distinct": lambda n: np.roll(np.rot90(digits, n, (1, 2)), n // 4 * 2, axis=1),
        "equal or blank": lambda n: digits[:1] * random.integers(0, 2, (len(digits), 1, 1), "u1"),
        "nearly equal": lambda n: digits[:1] // 2 + random.integers(0, 3, digits.shape, "u1"),
    }
    for (name, make), times in itertools.product(makers.items(), (1, 10)):
        with output_folder() as folder:
            parts = [fm.from_arrays(image=make(n)) for n in range(times)]
            fm.write(fm.concat(parts), Path(folder, "a.tfrecord"))
            print(f"{name}, {times * len(digits)} rows:", fresh_audit(folder)[1], flush=True)


def first_page(path, pages):
    """Seconds from starting the command to 48 thumbnails, and its memory then and after paging."""
    command = [sys.executable, "-m", "feedmill", "view", path, "--no-browser", "--port", "0"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        address = server.stdout.readline().strip()

        def fetch(query):
            while urllib.request.urlopen(f"{address}api/{query}").status == 202:
                pass
            status = Path(f"/proc/{server.pid}/status").read_text()
            return int(status.split("VmRSS:")[1].split()[0]) / 1000

        try:
            fetch("view")
            memory = [fetch("cards?count=48")]
            seconds = time.perf_counter() - started
            memory += [fetch(f"cards?shuffle=1&count=48&start={48 * n}") for n in range(pages)]
        finally:
            server.terminate()
    return seconds, memory


def view(data, python):
    """The photos are links to a few files, which does not matter to a server that keeps none."""
    with output_folder() as folder:
        root = Path(folder)
        photos = [shutil.copy(path, root) for path in sorted((data / "photos").glob("*.jpg"))]
        for number, photo in zip(range(VIEWED_PHOTOS), itertools.cycle(photos)):
            (path := root / f"photos/class{number % 100}/{number}.jpg").parent.mkdir(
                0o777, True, True
            )
            os.link(photo, path)
        os.environ["FEEDMILL_CACHE"] = str(root / "cache")
        for name, path in {"MNIST": data / "mnist", "photos": root / "photos"}.items():
            first_page(path, 0)  # Fills the cache.
            seconds, memory = first_page(path, 100)
            print(
                f"{name}: first page in {seconds:.2f} s; {memory[10]:.0f} MB after 10 pages, ",
                end="",
            )
            print(f"{memory[100]:.0f} MB after 100")


PARTS = {part.__name__: part for part in (recall, speed, scale, view)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--cleanvision", default=sys.executable)
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments.data, arguments.cleanvision)
