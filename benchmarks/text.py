"""The JSON Lines and CSV jobs: one pass in order, on an empty cache, beside a whole-file read."""

import hashlib
import json

import numpy as np

import feedmill as fm
from benchmarks.checks import Output
from benchmarks.inputs import BATCH

TOKENS, TABLE = "tokens.jsonl", "table.csv"


def _write_lines(lines, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(draft := path.with_suffix(".partial"), "w", encoding="ascii") as file:
        file.writelines(f"{line}\n" for line in lines)
    draft.rename(path)


def make_tokens(inputs, name):
    rng = np.random.default_rng(1)
    lists = (rng.integers(0, 50_000, length, np.int32) for length in rng.integers(16, 512, 100_000))
    rows = (json.dumps({"tokens": tokens.tolist()}, separators=(",", ":")) for tokens in lists)
    _write_lines(rows, inputs / name)


def make_table(inputs, name):
    rng, count = np.random.default_rng(1), 300_000
    columns = {f"f{i}": rng.normal(size=count).round(5) for i in range(13)}
    columns |= {f"c{i}": rng.integers(0, 10 ** (1 + i % 6), count) for i in range(27)}
    rows = [list(columns), *zip(*(column.tolist() for column in columns.values()), strict=True)]
    _write_lines((",".join(map(str, row)) for row in rows), inputs / name)


def our_tokens(inputs):
    return lambda: fm.Loader(fm.open(inputs / TOKENS), BATCH)


def our_table(inputs):
    return lambda: fm.Loader(fm.open(inputs / TABLE), BATCH)


def arrow_tokens(inputs):
    import pyarrow.json

    return lambda: [pyarrow.json.read_json(inputs / TOKENS)]


def pandas_table(inputs):
    import pandas

    return lambda: [pandas.read_csv(inputs / TABLE)]


def check_table(batches):
    """A digest of each column's name, type and values, however the rows are batched."""
    digests = {}
    for batch in batches:
        for name in batch:
            column = np.asarray(batch[name])
            digests.setdefault(f"{name} {column.dtype}", hashlib.sha256()).update(column.tobytes())
    described = repr({key: digest.hexdigest() for key, digest in digests.items()})
    return Output(f"{len(digests)} columns, {hashlib.sha256(described.encode()).hexdigest()}")


def check_tokens(batches):
    lists = (batch["tokens"] for batch in batches)
    return check_table({"lengths": own.lengths, "values": own.values} for own in lists)


def check_arrow_tokens(tables):
    lists = (chunk for table in tables for chunk in table["tokens"].chunks)
    return check_table(
        {"lengths": own.value_lengths().cast("int64"), "values": own.flatten()} for own in lists
    )
