"""`audit`: duplicates, leaks between splits, label conflicts and damage.

One pass keeps a digest of each row, and of each image also a small signature. Sorting the digests
gives the exact duplicates. Signatures only propose near duplicates; those rows are read again, and
their pixels decide.
"""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from feedmill.catalog.loading import load
from feedmill.catalog.named_datasets import is_dataset_name, lookup
from feedmill.core.columns import Column
from feedmill.core.dataset import Dataset
from feedmill.formats.discovery import discover
from feedmill.formats.reading import open_found
from feedmill.kernels.codes import Ints, offsets_of
from feedmill.storage.places import Paths
from feedmill.storage.remote.urls import StorageOptions, using_options
from feedmill.tools.audit import comparing, groups
from feedmill.tools.audit.findings import Audit, Findings, SplitReport, audit_of
from feedmill.tools.audit.survey import SplitSurvey, compared_columns, facts_type
from feedmill.tools.tolerant import OpenSplit, open_split

T = TypeVar("T")


def audit(
    data: Paths | Dataset | Mapping[str, Dataset],
    *,
    column: str | Sequence[str] | None = None,
    storage_options: StorageOptions = None,
    **options: Any,
) -> Audit:
    """Find the duplicates, leaks, label conflicts and damaged rows in all splits of some data.

    `data` is a path, with any `options` of `open`; a dataset's name; a Dataset; or a dict of them
    by split. `column` names what is compared: by default the images, or else all but the label.

    >>> from feedmill import from_arrays
    >>> train, test = from_arrays(text=["a", "b", "c"]), from_arrays(text=["b"])
    >>> audit({"train": train, "test": test}).keep("train").tolist()
    [True, False, True]
    """
    with using_options(storage_options):
        return audit_of(examine(_splits_of(data, options), column))


def _splits_of(data: Any, options: dict[str, Any]) -> dict[str | None, OpenSplit]:
    if isinstance(data, Dataset | Mapping):
        datasets: Mapping[Any, Any] = {None: data} if isinstance(data, Dataset) else data
        if options:
            raise TypeError(f"{next(iter(options))}= goes with a path, not with open datasets")
        if not datasets or not all(isinstance(value, Dataset) for value in datasets.values()):
            raise TypeError('give a path, a Dataset, or a dict such as {"train": a, "test": b}')
        return {name: OpenSplit(dataset) for name, dataset in datasets.items()}
    if isinstance(data, str) and not os.path.exists(data) and is_dataset_name(data):
        return {name: OpenSplit(load(data, name, **options)) for name in lookup(data).splits}
    found = discover(data, options.pop("format", None), options)
    wanted = [options.pop("split")] if "split" in options else found.splits
    return {
        name: open_split(functools.partial(open_found, found, name, **options))
        for name in sorted(wanted, key=lambda name: (name != "train", name or ""))
    }


def examine(splits: Mapping[str | None, OpenSplit], column: str | Sequence[str] | None) -> Findings:
    datasets = [split.dataset for split in splits.values()]
    chosen = [column] if isinstance(column, str) else column
    if chosen is not None and not chosen:
        raise ValueError("column= is empty; name at least one column")
    columns, are_images = compared_columns(datasets, chosen)
    surveys = [SplitSurvey(dataset, columns, are_images) for dataset in datasets]
    starts = offsets_of(np.array([len(dataset) for dataset in datasets], np.int64))
    facts, labels = np.zeros(starts[-1], facts_type(are_images)), np.zeros(starts[-1], np.uint64)
    is_sound = np.ones(len(facts), bool)
    for name, survey, start, stop in zip(splits, surveys, starts, starts[1:], strict=False):
        survey.run(f"Reading {name or 'the rows'}", facts[start:stop], labels[start:stop])
        if survey.stopped_by and splits[name].opener:
            return examine({**splits, name: splits[name].recovered(survey.stopped_by)}, column)
        is_sound[start:stop][list(survey.damage)] = False
        facts[start:stop][list(survey.damage)] = 0

    def reread(rows: Ints, look: Callable[[Ints, Column], T]) -> Iterator[tuple[Ints, T]]:
        parts = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        for survey, start, part in zip(surveys, starts, parts, strict=False):
            yield from survey.reread(part, start, look)

    if are_images:
        sound = np.flatnonzero(facts["size"][:, 0])  # The others are damaged, or have no image.
        equal = comparing.equal_images(facts, sound, reread)
        alike, is_blank = comparing.alike_images(facts, equal, reread), facts["is_blank"]
    else:
        sound = np.flatnonzero(is_sound)
        equal = alike = np.arange(len(facts))
        equal[sound] = sound[groups.by_digest(facts["digest"][sound])]
        is_blank = np.zeros(len(facts), bool)
    summaries = [
        SplitReport(name, len(dataset), s.damage, fault or s.stopped_by, intact, s.class_counts)
        for (name, (dataset, _, fault, intact)), s in zip(splits.items(), surveys, strict=True)
    ]
    return Findings(summaries, columns, are_images, equal, alike, labels, is_blank)
