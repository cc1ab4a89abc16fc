"""The rows of each class, from one pass over the labels."""

import contextlib
from collections import defaultdict
from typing import Any

import numpy as np

from feedmill.core.dataset import Dataset, plan_of
from feedmill.core.source import Chunk, slice_chunk
from feedmill.kernels.codes import Ints
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.progress import progress
from feedmill.tools.classes import MOST_CLASSES, are_classes, class_names, memberships
from feedmill.tools.tolerant import around_damage

_BATCH_ROWS = 4096


def rows_by_class(dataset: Dataset, column: str) -> dict[str, Ints]:
    """In the order of the labels. It is empty if the column turns out to hold no classes."""
    field, plan = dataset.schema[column], plan_of(dataset.select_columns([column]))
    codes: defaultdict[str, int] = defaultdict(lambda: len(codes))
    declared = class_names(range(len(field.classes or ())), field)
    codes.update({name: code for code, name in enumerate(declared)})
    pairs = [np.empty((2, 0), np.int64)]

    def examine(piece: tuple[int, Chunk]) -> tuple[int, list[Any]]:
        first, chunk = piece

        def read(start: int, stop: int) -> Any:
            batch = plan.read((start, slice_chunk(chunk, start - first, stop - first)))
            return memberships(batch[column], field)

        return chunk.rows, list(around_damage(read, first, first + chunk.rows))

    results = ordered_map(examine, plan.pieces(_BATCH_ROWS))
    with contextlib.closing(results), progress("Counting classes", len(dataset), "rows") as advance:
        for rows, parts in results:
            for start, found, error in parts:
                if error is None and (found is None or len(codes) > MOST_CLASSES):
                    return {}
                if error is None:
                    own = np.array([codes[name] for name in found.names], np.int64)
                    pairs.append(np.stack([own[found.codes], start + found.rows]))
            advance(rows)
    if not are_classes(codes, field, len(dataset)):
        return {}
    classes, members = np.concatenate(pairs, axis=1)
    ends = np.bincount(classes, minlength=len(codes)).cumsum()
    lists = np.split(members[np.argsort(classes, kind="stable")], ends[:-1])
    others = sorted(codes.keys() - set(declared), key=lambda name: (_number(name), name))
    return {name: lists[codes[name]] for name in [*declared, *others]}


def _number(name: str) -> float:
    return float(name) if name.removeprefix("-").isdecimal() else np.inf
