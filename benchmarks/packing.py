"""Shuffled and packed tokens: both sides of the jobs, and their check.

`python -m benchmarks.packing` measures the plans that `pack` makes for millions of rows.
"""

import hashlib
import time
import tracemalloc

import numpy as np

import feedmill as fm
from benchmarks.checks import Output

LENGTH, BATCH = 1024, 32
GRAIN_BINS = 1000  # Fewer are no quicker, and fill less.


def random_lengths(count):
    return np.random.default_rng(0).integers(16, 513, count)


def documents():
    """50,000 rows of 16 to 512 tokens."""
    lengths = random_lengths(50_000)
    tokens = np.random.default_rng(1).integers(1, 50_000, lengths.sum(), np.int32)
    return fm.Ragged(tokens, np.append(0, lengths.cumsum()))


def ours(inputs, cut):
    dataset = fm.from_arrays(tokens=documents())
    return lambda: fm.Loader(dataset.pack("tokens", LENGTH, cut=cut), BATCH, shuffle=True)


def grain_packed(inputs, cut):
    import grain

    rows = [{"tokens": row} for row in documents()]
    # Grain's guide advises against threads for data that is in memory.
    no_threads = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    lengths = {"tokens": LENGTH}
    names = {"tokens_segment_ids": "segment_ids", "tokens_positions": "position_ids"}

    def run():
        stream = grain.MapDataset.source(rows).shuffle(seed=0).to_iter_dataset(no_threads)
        if cut:
            packed = grain.experimental.ConcatThenSplitIterDataset(stream, length_struct=lengths)
        else:
            packed = grain.experimental.FirstFitPackIterDataset(
                stream, length_struct=lengths, num_packing_bins=GRAIN_BINS
            )
        for batch in packed.batch(BATCH):
            yield {names.get(name, name): column for name, column in batch.items()}

    return run


def check(batches, cut):
    """The tools pack differently, so compare the whole rows or, if they are cut, the tokens."""
    pieces = []
    for batch in batches:
        columns = (batch[name] for name in ("tokens", "segment_ids", "position_ids"))
        for tokens, segments, positions in zip(*columns, strict=True):
            if len(tokens) != LENGTH or tokens[segments == 0].any():
                return Output("a row has the wrong length or padding")
            for segment in range(1, segments.max() + 1):
                own = segments == segment
                if not np.array_equal(positions[own], np.arange(own.sum())):
                    return Output("a segment has the wrong positions")
                pieces.append(tokens[own])
    tokens = np.concatenate(pieces)
    is_shuffled = not np.array_equal(tokens, documents().values)
    content = np.sort(tokens).tobytes() if cut else b"\0".join(sorted(p.tobytes() for p in pieces))
    return Output(f"shuffled: {is_shuffled}; {len(tokens)}, {hashlib.sha256(content).hexdigest()}")


def measure_plans():
    print("| rows | cut | CPU s | bytes a row, kept | at the peak | filled |\n|" + "---|" * 6)
    for count in (1_000_000, 10_000_000):
        offsets = np.append(0, random_lengths(count).cumsum())
        # Planning looks at the lengths alone, so these pages are never touched.
        dataset = fm.from_arrays(tokens=fm.Ragged(np.zeros(offsets[-1], np.uint8), offsets))
        for cut in (True, False):
            started = time.process_time()
            rows = len(dataset.pack("tokens", LENGTH, cut=cut))
            seconds = time.process_time() - started
            tracemalloc.start()  # In a run of its own, since tracing is slow.
            packed = dataset.pack("tokens", LENGTH, cut=cut)
            kept, peak = (size / count for size in tracemalloc.get_traced_memory())
            tracemalloc.stop()
            del packed
            fill = offsets[-1] / rows / LENGTH
            print(f"| {count:,} | {cut} | {seconds:.2f} | {kept:.1f} | {peak:.1f} | {fill:.2%} |")


if __name__ == "__main__":
    measure_plans()
