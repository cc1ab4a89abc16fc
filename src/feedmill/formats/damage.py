"""What becomes of damage: it is raised, skipped with a warning, or listed."""

import contextlib
from collections.abc import Generator
from dataclasses import dataclass
from typing import Literal

from feedmill.core.dataset import dataset_of, plan_of
from feedmill.core.plan import auto_batch_size
from feedmill.core.source import Chunk, Source, slice_chunk
from feedmill.errors import FeedmillError, FormatError, warn
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.files import UnskippableError
from feedmill.storage.progress import progress


@dataclass(frozen=True)
class Report:
    """`records` counts the intact ones, and `problems` has a FormatError for each fault."""

    records: int
    problems: list[FormatError]

    @property
    def ok(self) -> bool:
        """Whether there is no problem. It is also the report's truth value."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


class DamageLog:
    """Told of each fault while a split is opened. "list" is the mode of `verify`."""

    def __init__(self, mode: Literal["raise", "skip", "list"] = "raise") -> None:
        self.mode = mode
        self.rows_left_out = 0
        self._faults: list[FormatError] = []
        self._symptoms: dict[str | None, FormatError] = {}

    @property
    def goes_on(self) -> bool:
        return self.mode != "raise"

    def report(self, error: FormatError) -> None:
        """Raise the error, unless reading is to go on without what it concerns."""
        if not self.goes_on or isinstance(error, UnskippableError):
            raise error
        self._faults.append(error)

    def report_symptom(self, error: FormatError) -> None:
        """As `report`, for a wrong size or count, which goes unsaid if its cause is found."""
        if not self.goes_on:
            raise error
        self._symptoms[error.path] = error

    @property
    def problems(self) -> list[FormatError]:
        explained = {fault.path for fault in self._faults}
        return self._faults + [e for path, e in self._symptoms.items() if path not in explained]

    def warn_of_skipping(self, path: str, source: Source) -> None:
        problems, lost = self.problems, self.rows_left_out
        if self.mode != "skip" or not (problems or lost):
            return
        kept = f"kept the {len(source):,} readable records, but more may be lost"
        if lost:
            kept = (
                f"left out {lost:,} damaged record{'s' * (lost > 1)} and kept {len(source):,}; a "
                "damaged stretch counts as one record"
            )
        first = f" The first: {problems[0]}" if problems else ""
        warn(f"{path}: {kept}. `feedmill verify` lists the faults.{first}")


def read_every_row(source: Source, label: str) -> Generator[tuple[int, dict[int, FeedmillError]]]:
    """For each batch in turn, its number of rows and the error of each that cannot be decoded."""
    plan = plan_of(dataset_of(source))

    def faults(first: int, chunk: Chunk) -> dict[int, FeedmillError]:
        try:
            plan.read((first, chunk))
        except FeedmillError as error:
            if chunk.rows == 1:
                return {first: error.with_traceback(None)}
            middle = chunk.rows // 2
        else:
            return {}
        early = faults(first, slice_chunk(chunk, 0, middle))
        return early | faults(first + middle, slice_chunk(chunk, middle, chunk.rows))

    pieces = plan.pieces(auto_batch_size(source))
    results = ordered_map(lambda piece: (piece[1].rows, faults(*piece)), pieces)
    with contextlib.closing(results), progress(label, source.known_length(), "rows") as advance:
        for rows, errors in results:
            yield rows, errors
            advance(rows)
