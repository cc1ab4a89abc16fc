"""A map in pure Python on worker processes, beside PyTorch's DataLoader with as many workers.

Run `python -m benchmarks.processes`. Both sides keep their workers, and take epochs in turns.
"""

import argparse
import statistics
import time

import numpy as np
import torch

import feedmill as fm
import feedmill.torch
from feedmill.pipeline.cores import usable_cores

BATCH = 64


def tokenized(row):
    """Hashes each word letter by letter, into 128 tokens."""
    tokens = []
    for word in row["text"].split()[:128]:
        value = 0
        for letter in word:
            value = (value * 31 + ord(letter)) % 50_000
        tokens.append(value)
    return {"data": np.array(tokens + [0] * (128 - len(tokens))), "number": row["number"]}


def painted(row):
    """A large result: an image of 150 kB, with the tokens in its first row."""
    image = np.zeros((224, 224, 3), np.uint8)
    image[0, :128, 0] = tokenized(row)["data"] % 256
    return {"data": image, "number": row["number"]}


# Each job's map, its rows, and the most words in one.
JOBS = {
    "short texts": (tokenized, 16_384, 16),
    "long texts": (tokenized, 8192, 256),
    "large results": (painted, 4096, 256),
}


class Mapped(torch.utils.data.Dataset):
    def __init__(self, texts, function):
        self.texts, self.function = texts, function

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, number):
        return self.function({"text": self.texts[number], "number": number})


def checksums(loader):
    return {
        number: total
        for batch in loader
        for number, total in zip(
            batch["number"].tolist(), batch["data"].flatten(1).sum(1).tolist(), strict=True
        )
    }


def epoch_seconds(loader):
    started = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=usable_cores())
    parser.add_argument("--turns", type=int, default=5)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    words = ["".join(map(chr, rng.integers(97, 123, rng.integers(2, 11)))) for _ in range(5000)]
    words = np.array(words, object)
    print(f"{options.workers} workers, batches of {BATCH}, medians of {options.turns} epochs\n")
    print("| job | feedmill s | DataLoader s | ratio |\n|---|---:|---:|---:|")
    for name, (function, count, most) in JOBS.items():
        texts = [" ".join(rng.choice(words, rng.integers(most // 2, most))) for _ in range(count)]
        dataset = fm.from_arrays(text=texts, number=np.arange(count)).map_rows(function)
        ours = feedmill.torch.Loader(
            dataset, BATCH, shuffle=True, processes=True, workers=options.workers
        )
        theirs = torch.utils.data.DataLoader(
            Mapped(texts, function),
            BATCH,
            shuffle=True,
            num_workers=options.workers,
            persistent_workers=True,
        )
        assert checksums(ours) == checksums(theirs), f"{name}: the outputs differ"
        turns = [(epoch_seconds(ours), epoch_seconds(theirs)) for _ in range(options.turns)]
        own, peer = map(statistics.median, zip(*turns, strict=True))
        print(f"| {name} | {own:.3f} | {peer:.3f} | {peer / own:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
