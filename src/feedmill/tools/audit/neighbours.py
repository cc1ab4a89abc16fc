"""Candidates for near duplicates, without comparing all pairs: a forest of random projection trees.

A tree halves the rows again and again along random directions, and only rows that end in one leaf
are compared. Close rows are seldom parted, and each tree gives them another chance. Halving at the
median, unlike hashing into buckets, keeps leaves small however alike the images are.
"""

import math

import numpy as np

from feedmill.kernels.codes import Array, Ints

_LEAF_ROWS = 40  # For more, BLAS would start threads, which stall on a busy machine.
_NEAREST = 2  # How many candidates a tree gives a row.
_BLOCK_ROWS = 1 << 13
# How far a copy's signature may be from its original's: grey levels, and a share of the contrast.
_SLACK, _SLACK_SHARE = 2.0, 0.12


def candidates(signatures: Array, rows: Ints, firsts: Ints, seed: int) -> tuple[Ints, Ints]:
    """One tree's pairs among `rows` that look alike, and that the grouping `firsts` has apart."""
    leaves = _leaves(signatures, rows, seed)
    step = _BLOCK_ROWS // _LEAF_ROWS
    pairs = [
        _nearest(signatures, leaves[i : i + step], firsts) for i in range(0, len(leaves), step)
    ]
    left, right = np.sort(np.concatenate(pairs, axis=1), axis=0)
    return left, right


def _leaves(signatures: Array, rows: Ints, seed: int) -> Ints:
    """`(leaf, member)`. A few rows come twice, so that all leaves are equally full."""
    depth = max(0, math.ceil(math.log2(len(rows) / _LEAF_ROWS)))
    directions = np.random.default_rng(seed).standard_normal(
        (depth, signatures.shape[1]), np.float32
    )
    places = np.empty((depth, len(rows)), np.float32)
    for at in range(0, len(rows), _BLOCK_ROWS):
        block = signatures[rows[at : at + _BLOCK_ROWS]].astype(np.float32)
        places[:, at : at + _BLOCK_ROWS] = np.einsum("df,rf->dr", directions, block)
    nodes = np.resize(np.arange(len(rows)), (1, -(-len(rows) >> depth) << depth))
    for along in places:
        half = nodes.shape[1] // 2
        order = np.argpartition(along[nodes], half, axis=1)
        nodes = np.take_along_axis(nodes, order, axis=1).reshape(-1, half)
    return rows[nodes]


def _nearest(signatures: Array, leaves: Ints, firsts: Ints) -> Ints:
    points = signatures[leaves].astype(np.float32)
    size = points.shape[2]
    slack = _SLACK + _SLACK_SHARE * points.std(axis=2)
    points -= points[:, :1].copy()  # Keeps the products small enough to be exact.
    products = points @ points.transpose(0, 2, 1)
    squares = np.diagonal(products, axis1=1, axis2=2)
    distances = squares[:, :, None] + squares[:, None, :] - 2 * products
    groups = firsts[leaves]
    distances[groups[:, :, None] == groups[:, None, :]] = np.inf
    pairs = []
    for _ in range(_NEAREST):
        nearest = distances.argmin(axis=2)[..., None]
        is_close = np.take_along_axis(distances, nearest, axis=2)[..., 0] <= size * slack**2
        others = np.take_along_axis(leaves, nearest[..., 0], axis=1)
        pairs.append(np.stack([leaves[is_close], others[is_close]]))
        np.put_along_axis(distances, nearest, np.inf, axis=2)
    return np.concatenate(pairs, axis=1)
