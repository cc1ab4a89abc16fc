"""Fuzz the parsers in a copy of the package whose C has sanitizers. Needs Linux and clang."""

import argparse
import os
import re
import resource
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import atheris

from fuzz.harnesses import HARNESSES

ROOT = Path(__file__).parent.parent
# An allocation of more than 1 GB becomes a MemoryError, which is a finding.
ASAN_OPTIONS = "detect_leaks=0:allocator_may_return_null=1:max_allocation_size_mb=1024"
ASAN_OPTIONS += ":malloc_context_size=0:quarantine_size_mb=32"  # For speed.
PARSED_IN_C = ("example", "framing", "png", "jpeg")  # Their small objects get guard zones too.


def build(tree):
    for package in (ROOT / "src/feedmill", ROOT / "fuzz"):
        ignored = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(package, tree / package.name, ignore=ignored, dirs_exist_ok=True)
    kernels = tree / "feedmill/kernels"
    flags = "-std=c11 -O1 -g -shared -fPIC -DPy_LIMITED_API=0x030B0000 -fno-sanitize-recover=all"
    command = ["clang", *flags.split(), "-fsanitize=address,undefined,fuzzer-no-link"]
    command += [f"-I{sysconfig.get_path('include')}"]
    shared = [kernels / f"c/{name}.c" for name in ("convolve", "cpu", "resample")]
    turbo = [*kernels.glob("c/turbo/*.c"), *shared, "-ljpeg"]
    for name, sources in [("_native", kernels.glob("c/*.c")), ("_turbo", turbo)]:
        subprocess.run([*command, *sources, "-o", kernels / f"{name}.abi3.so"], check=True)


def children_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def start(name, folder, seconds):
    environment = os.environ | {
        "LD_PRELOAD": os.path.join(atheris.path(), "asan_with_fuzzer.so"),
        "ASAN_OPTIONS": ASAN_OPTIONS,
        "PYTHONMALLOC": "malloc" if name in PARSED_IN_C else "pymalloc",
        "FEEDMILL_KERNELS": "native",
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, "-m", "fuzz.worker", name, folder, str(seconds)]
    with (folder / f"{name}.log").open("w") as log:
        return subprocess.Popen(command, cwd=folder / "tree", env=environment, stderr=log)


def fuzz(name, folder, seconds):
    """Run one harness, and say how much it did. Returns whether it ran to the end."""
    before, log = children_seconds(), folder / f"{name}.log"
    status = start(name, folder, seconds).wait()
    spent, text = children_seconds() - before, log.read_text(errors="replace")
    start_up = re.search(r"start-up: (\S+)", text)
    inputs = re.search(r"executed_units: (\d+)", text)
    seconds = spent - float(start_up[1]) if start_up else 0
    ending = f"; it stopped early, see {log}" if status else ""
    print(f"{name}: {seconds:.0f} s of CPU, {inputs[1] if inputs else 0} inputs{ending}")
    return status == 0


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(HARNESSES)}; by default all")
    parser.add_argument("--seconds", type=int, default=300, help="for each harness")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/fuzz", help="kept for later")
    options = parser.parse_args()
    if unknown := set(options.names) - set(HARNESSES):
        parser.error(f"there is no harness {unknown.pop()!r}")
    folder = options.folder.resolve()
    (folder / "findings").mkdir(parents=True, exist_ok=True)
    build(folder / "tree")
    finished = [fuzz(name, folder, options.seconds) for name in options.names or HARNESSES]
    findings = sorted(path for path in (folder / "findings").iterdir() if path.suffix != ".txt")
    for path in findings:
        print(f"finding: {path}")
    return 0 if all(finished) and not findings else 1


if __name__ == "__main__":
    sys.exit(main())
