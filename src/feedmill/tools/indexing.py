"""Building the cache's counts, schemas and indexes ahead of a run."""

import numpy as np

from feedmill.core.dataset import Dataset, plan_of


def build_index(dataset: Dataset, random_access: bool) -> int:
    """Count the rows, and prepare random access where that is cheap or asked for."""
    source = plan_of(dataset).source
    length = len(source)
    if random_access or not source.prefers_scan:
        # A row of every block, since each compressed file is unpacked when it is first read.
        for row in np.unique(source.blocks())[:-1]:
            source.take(np.array([row]), list(source.schema))
    return length
