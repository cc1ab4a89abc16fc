"""What checking data found, and finding the rows that cannot be read."""

import contextlib
from collections.abc import Generator
from dataclasses import dataclass

from feedmill.core.plan import Plan, auto_batch_size
from feedmill.core.source import Chunk, part_of
from feedmill.errors import FeedmillError, FormatError
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.progress import progress


@dataclass(frozen=True)
class Report:
    """`records` counts the sound ones, and `problems` has a FormatError for each fault."""

    records: int
    problems: list[FormatError]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def read_every_row(plan: Plan, label: str) -> Generator[tuple[int, dict[int, FeedmillError]]]:
    """For each batch in turn, its number of rows and the error of each that cannot be read."""

    def faults(first: int, chunk: Chunk) -> dict[int, FeedmillError]:
        try:
            plan.read((first, chunk))
        except FeedmillError as error:
            if chunk.rows == 1:
                return {first: error.with_traceback(None)}
            middle = chunk.rows // 2
        else:
            return {}
        early = faults(first, part_of(chunk, 0, middle))
        return early | faults(first + middle, part_of(chunk, middle, chunk.rows))

    pieces = plan.pieces(auto_batch_size(plan.source))
    results = ordered_map(lambda piece: (piece[1].rows, faults(*piece)), pieces)
    total = plan.source.known_length()
    with contextlib.closing(results), progress(label, total, "rows") as advance:
        for rows, errors in results:
            yield rows, errors
            advance(rows)
