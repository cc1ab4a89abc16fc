"""The Parquet jobs: a shuffled epoch of files that Hugging Face's `datasets` wrote.

`datasets` reads from the Arrow copy that it makes beforehand, outside the timing. feedmill opens
the file in every pass, and makes its copy in the first.
"""

import tempfile

import numpy as np

import feedmill as fm
from benchmarks import checks
from benchmarks.inputs import BATCH
from feedmill import transforms

IMAGES, TOKENS = "mnist.parquet", "tokens.parquet"


def _datasets():
    import datasets

    datasets.disable_progress_bars()
    return datasets


def make_tokens(inputs, name):
    rng = np.random.default_rng(1)
    lists = [rng.integers(0, 50_000, length, np.int32) for length in rng.integers(16, 512, 100_000)]
    inputs.mkdir(parents=True, exist_ok=True)
    _datasets().Dataset.from_dict({"tokens": lists}).to_parquet(draft := inputs / f"{name}.partial")
    draft.rename(inputs / name)


def our_images(inputs):
    return lambda: fm.Loader(fm.open(inputs / IMAGES), BATCH, shuffle=True)


def our_tokens(inputs):
    path = inputs / TOKENS
    return lambda: fm.Loader(fm.open(path).map(transforms.pad("tokens")), BATCH, shuffle=True)


def _shuffled_epoch(path, format):
    cache = tempfile.TemporaryDirectory()
    rows = _datasets().Dataset.from_parquet(str(path), cache_dir=cache.name)
    return lambda cache=cache: rows.shuffle(keep_in_memory=True).with_format(format).iter(BATCH)


def hub_images(inputs):
    return _shuffled_epoch(inputs / IMAGES, "numpy")


def hub_tokens(inputs):
    def padded(table):
        column = table["tokens"].combine_chunks()
        lengths = column.value_lengths().to_numpy()
        out = np.zeros((len(lengths), lengths.max()), np.int32)
        out[np.arange(out.shape[1]) < lengths[:, None]] = column.flatten().to_numpy()
        return {"tokens": out}

    epoch = _shuffled_epoch(inputs / TOKENS, "arrow")
    return lambda: map(padded, epoch())


def check_tokens(batches):
    """How far a row is padded depends on its batch, so all are padded to the same width."""
    widths = ((b["tokens"], 512 - b["tokens"].shape[1]) for b in batches)
    return checks.in_any_order({"tokens": np.pad(t, ((0, 0), (0, more)))} for t, more in widths)
