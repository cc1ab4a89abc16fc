"""Rows in groups. A grouping is an array that gives each row the first row of its group."""

import numpy as np

from feedmill.core.ragged import Ragged
from feedmill.kernels.codes import Array, Ints, offsets_of


def by_digest(digests: Array) -> Ints:
    order = np.lexsort(digests.T)
    ordered = digests[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    firsts = np.empty(len(order), np.int64)
    firsts[order] = order[is_first][np.cumsum(is_first) - 1]
    return firsts


def joined(firsts: Ints, left: Ints, right: Ints) -> Ints:
    """The grouping with the groups of `left[i]` and `right[i]` made one."""
    firsts = firsts.copy()
    while (apart := firsts[left] != firsts[right]).any():
        left, right = left[apart], right[apart]
        ends = firsts[left], firsts[right]
        np.minimum.at(firsts, np.maximum(*ends), np.minimum(*ends))
        while ((shorter := firsts[firsts]) != firsts).any():
            firsts = shorter
    return firsts


def are_mixed(firsts: Ints, values: Array, counts: Array | None = None) -> Array:
    """For each row, whether its group has differing values, among the rows that `counts` marks."""
    rows = np.arange(len(firsts)) if counts is None else np.flatnonzero(counts)
    sample = np.zeros_like(values)
    sample[firsts[rows]] = values[rows]
    is_mixed = np.zeros(len(firsts), bool)
    is_mixed[firsts[rows[values[rows] != sample[firsts[rows]]]]] = True
    return is_mixed[firsts]


def are_duplicated(firsts: Ints) -> Array:
    """For each row, whether its group has another."""
    return np.bincount(firsts, minlength=len(firsts))[firsts] > 1


def members(firsts: Ints, chosen: Array) -> Ragged:
    """The rows that a mask chooses, a list for each group."""
    rows = np.flatnonzero(chosen)
    sizes = np.unique(firsts[rows], return_counts=True)[1]
    return Ragged(rows[np.argsort(firsts[rows], kind="stable")], offsets_of(sizes))
