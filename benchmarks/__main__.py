"""Run feedmill beside its peers and print the ratios, as a Markdown table."""

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import sys
import traceback
from functools import partial
from pathlib import Path

import feedmill as fm
from benchmarks import inputs
from benchmarks.jobs import JOBS
from benchmarks.measure import Side, measure, new_process

COLUMNS = {
    "job": 17, "feedmill s": 10, "CPU s": 6, "first s": 7, "fastest peer": 16, "peer s": 6,
    "peer CPU s": 10, "ratio": 6, "best": 6, "must": 4, "goal": 4, "result": 15,
}  # fmt: skip


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="*", metavar="JOB", help=f"by default all of: {', '.join(JOBS)}")
    add("--mnist", type=Path, help="a folder with MNIST's four .gz files; else a stand-in is drawn")
    add("--inputs", type=Path, help="where the inputs are kept; those that exist are reused")
    add("--turns", type=int, default=5, help="turns of a second or more for each side (default 5)")
    add("--quick", action="store_true", help="run only the peer that is known to be fastest")
    options = parser.parse_args()
    if unknown := [job for job in options.jobs if job not in JOBS]:
        parser.error(f"there is no job {unknown[0]!r}, only {', '.join(JOBS)}")
    if options.turns < 1:
        parser.error("--turns must be at least 1")
    options.inputs = options.inputs or Path("build/bench", "mnist" if options.mnist else "stand-in")
    for name in inputs.MNIST_NAMES if options.mnist else ():
        given, kept = options.mnist / name, options.inputs / "mnist" / name
        if not given.is_file():
            parser.error(f"{given} does not exist")
        if kept.exists() and kept.read_bytes() != given.read_bytes():
            parser.error(f"{options.inputs} was made from other data; choose another --inputs")
    return options


def describe_machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    installed = {d.name.lower().replace("_", "-"): d for d in importlib.metadata.distributions()}
    names = (
        "numpy",
        "pillow",
        "tensorflow",
        "tensorflow-cpu",
        "torch",
        "paddlepaddle",
        "tfrecord",
        "webdataset",
        "grain",
    )
    versions = ", ".join(f"{name} {installed[name].version}" for name in names if name in installed)
    return (
        f"{cores} cores of {models[0] if models else platform.machine()}, {platform.system()}, "
        f"Python {platform.python_version()}, {fm.kernels.active()} kernels, "
        f"JPEG by {fm.kernels.jpeg_decoder()}\n{versions}"
    )


def warm_page_cache(path):
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        file.read_bytes()


def run_job(name, options, notes):
    """The job's row of the table, less its name, and whether all outputs were equal."""
    job, folder = JOBS[name], options.inputs
    if job.input:
        warm_page_cache(folder / job.input)
    sides = {"feedmill": Side(job.ours, job.check, job.empty_cache)}
    for peer in job.peers[: 1 if options.quick else None]:
        if peer.module and not importlib.util.find_spec(peer.module):
            notes.append(f"{name}: {peer.name} was left out, since {peer.module} is not installed.")
        else:
            sides[peer.name] = Side(peer.side, peer.check or job.check)
    if job.beats_without_c in sides:
        sides["twins"] = Side(job.ours, job.check, kernels="python")
    peers = measure(sides, folder, options.turns)
    ours, output = peers.pop("feedmill")
    outputs = [theirs for _, theirs in peers.values()]
    if job.expected:
        outputs = [measure({name: Side(job.expected, job.check)}, folder, 0)[name][1]]
    if "twins" in peers:
        twins, _ = peers.pop("twins")
        lead = peers[job.beats_without_c][0].wall / twins.wall
        notes.append(
            f"{name}: without C, feedmill takes {twins.wall:.3f} s, {lead:.1f}× the speed of "
            f"{job.beats_without_c} (must reach 1×)."
        )
    if len(peers) > 1:
        times = ", ".join(f"{peer} {timing.wall:.3f} s" for peer, (timing, _) in peers.items())
        notes.append(f"{name}: {times}.")

    fastest = min(peers, key=lambda peer: peers[peer][0].wall)
    peer, ratio = peers[fastest][0], peers[fastest][0].wall / ours.wall
    result = "goal met" if ratio >= job.goal else "met" if ratio >= job.must_reach else "MISSED"
    if job.most_bytes:
        size = output.stored_bytes / outputs[0].stored_bytes
        notes.append(f"{name}: {size:.2f}× the peer's bytes (at most {job.most_bytes}×).")
        result = result if size <= job.most_bytes else "TOO LARGE"
    summaries = [theirs.summary for theirs in outputs]
    is_equal = set(summaries) == {output.summary}
    if not is_equal:
        notes.append(f"{name}: feedmill gave {output.summary}, but the others {summaries}.")
    row = [f"{seconds:.3f}" for seconds in (ours.wall, ours.cpu, ours.first)]
    row += [fastest, f"{peer.wall:.3f}", f"{peer.cpu:.3f}", f"{ratio:.1f}×"]
    row += [f"{peer.best / ours.best:.1f}×"]
    row += [f"{job.must_reach}×", f"{job.goal}×", result if is_equal else "OUTPUTS DIFFER"]
    return row, is_equal


def print_row(cells):
    padded = (cell.ljust(width) for cell, width in zip(cells, COLUMNS.values(), strict=True))
    print(f"| {' | '.join(padded)} |", flush=True)


def main():
    options = parse_arguments()
    names, notes, is_sound = options.jobs or list(JOBS), [], True
    for job in (JOBS[name] for name in names):
        if job.input and not (options.inputs / job.input).exists():
            with new_process({}) as call:
                make = job.make or partial(inputs.make, mnist=options.mnist)
                call(make, options.inputs, job.input)
    print(f"{describe_machine()}\nMedians over {options.turns} turns after a warm-up.\n")
    print_row(COLUMNS)
    print_row("-" * width for width in COLUMNS.values())
    for name in names:
        note = JOBS[name].input and inputs.stand_in_note(options.inputs, JOBS[name].input)
        if note and not JOBS[name].takes_stand_in:
            notes.append(f"{name} was not run, since it needs the real MNIST; pass --mnist.")
            continue
        if note:
            notes.append(f"{name} *: on stand-in data ({note}).")
        try:
            row, is_equal = run_job(name, options, notes)
        except Exception:
            notes.append(f"{name} failed:\n{traceback.format_exc()}")
            row, is_equal = [""] * (len(COLUMNS) - 2) + ["FAILED"], False
        print_row([f"{name} *" if note else name, *row])
        is_sound &= is_equal
    print("".join(f"\n- {note}" for note in notes))
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
