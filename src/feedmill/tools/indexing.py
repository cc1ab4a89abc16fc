"""Building the cache's counts, schemas and indexes ahead of a run."""

import itertools

import numpy as np

from feedmill.core.dataset import Dataset, plan_of


def build_index(dataset: Dataset, random_access: bool) -> int:
    """Count the rows, and prepare random access where that is cheap or asked for."""
    source = plan_of(dataset).source
    length = len(source)
    if random_access or not source.prefers_scan:
        # Both ends of every block: a file is unpacked once it is read at more than a glance.
        for start, stop in itertools.pairwise(np.unique(source.blocks())):
            source.take(np.array([start, stop - 1]), list(source.schema))
    return length
