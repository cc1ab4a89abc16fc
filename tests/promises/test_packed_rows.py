"""A Loader's state counts packed rows, so the same data must always be packed in the same way."""

import hashlib

import numpy as np
import pytest

import feedmill as fm

PINNED = {
    "cut": (4862, "daf4523ae21343cf", "de9f54282dea40489d04fa4d050c9b2a"),
    "whole": (4863, "bcd3407e6832369b", "d82f488cf68d7f318711537114893429"),
    "whole, sorted": (4862, "c9ae61057f94ce15", "73cb8d4a5ee8b2b9f671c5d0cef91382"),
}


def packed(case):
    lengths = np.arange(20_000) ** 2 % 499 + np.arange(20_000) % 7
    lengths = np.sort(lengths) if case == "whole, sorted" else lengths
    rows = np.repeat(np.arange(len(lengths), dtype=np.uint16), lengths)
    ds = fm.from_arrays(row=fm.Ragged(rows, np.append(0, lengths.cumsum())))
    return ds.pack("row", 1024, cut=case == "cut")


@pytest.mark.parametrize("case", PINNED)
def test_the_rows_and_the_fingerprint_stay(case):
    ds = packed(case)
    rows = hashlib.sha256(ds["row"].astype("<u2").tobytes()).hexdigest()[:16]
    assert (len(ds), rows, fm.Loader(ds, 8).state_dict()["fingerprint"]) == PINNED[case]
