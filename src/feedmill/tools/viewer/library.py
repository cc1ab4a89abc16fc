"""The splits that are being viewed, and which of their rows each view lists."""

import contextvars
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedmill.core.ragged import Ragged
from feedmill.errors import FormatError
from feedmill.kernels.codes import Ints
from feedmill.pipeline.order import shuffled
from feedmill.tools.audit import examine
from feedmill.tools.audit.findings import Findings
from feedmill.tools.tolerant import Opener, OpenSplit, open_split
from feedmill.tools.viewer.class_index import rows_by_class
from feedmill.tools.viewer.jobs import Job
from feedmill.tools.viewer.rows import RowRenderer

_SHOWN_MEMBERS = 8


class NotThereError(LookupError):
    """The address names a split, class, finding or row that the data does not have."""


class View(NamedTuple):
    """Rows of a split, perhaps of one class and shuffled; or of a finding, perhaps of one group."""

    split: str | None = None
    class_name: str | None = None
    seed: int | None = None
    finding: str | None = None
    group: int | None = None


class Library:
    def __init__(
        self,
        title: str,
        openers: Mapping[str | None, Opener],
        column: str | None = None,
        box_format: str | None = None,
        is_remote: bool = False,
    ) -> None:
        self._title = title
        self._column = column
        self._is_remote = is_remote

        self._box_format = box_format
        self._context = contextvars.copy_context()  # It has the options for remote stores.
        self._splits = {
            name: self._opening(f"Opening {name or title}", functools.partial(open_split, opener))
            for name, opener in openers.items()
        }
        self._classes = {
            name: Job("Counting classes", functools.partial(self._index, name)) for name in openers
        }
        self._audit = Job("Auditing", self._examine)
        self._recovered: dict[str | None, Job[RowRenderer]] = {}

    def _opening(self, label: str, open: Callable[[], OpenSplit]) -> Job[RowRenderer]:
        return Job(
            label, lambda: RowRenderer(open(), self._column, self._box_format), self._context
        )

    def _recover(self, name: str | None, split: OpenSplit, fault: object) -> None:
        """Replace a split that opened, but has a file that cannot be read past some point."""
        job = self._opening("Reading past damage", lambda: split.recovered(fault))
        self._splits[name] = self._recovered.setdefault(name, job)

    def _index(self, name: str | None) -> dict[str, Ints]:
        rows = self._splits[name].result(None)
        try:
            return {} if rows.label is None else rows_by_class(rows.dataset, rows.label)
        except FormatError as fault:
            if rows.split.opener is None:
                raise
            self._recover(name, rows.split, fault)
        return self._index(name)

    def _examine(self) -> Findings:
        splits = {name: job.result(None).split for name, job in self._splits.items()}
        return examine(splits, self._column)

    def _name(self, split: str | None) -> str | None:
        if split is not None and split not in self._splits:
            raise NotThereError(f"There is no split {split!r}.")
        return next(iter(self._splits)) if split is None else split

    def rows(self, split: str | None) -> RowRenderer:
        return self._splits[self._name(split)].result()

    def overview(self) -> dict[str, Any]:
        return {"title": self._title, "splits": list(self._splits)}

    def classes(self, split: str | None, insist: bool) -> list[dict[str, Any]] | None:
        """None for remote data until the user insists, since counting may download all of it."""
        job = self._classes[self._name(split)]
        if self._is_remote and not (insist or job.has_started):
            return None
        return [{"name": name, "rows": len(rows)} for name, rows in job.result().items()]

    def audit(self) -> dict[str, Any]:
        found = self._audit.result()
        counts = {kind: len(rows) for kind, rows in self._findings().items()}
        if not found.are_images:
            del counts["near_duplicates"], counts["blank"]
        faults = [split.fault for split in found.splits if split.fault]
        return {"counts": counts, "columns": found.columns, "notes": faults + found.notes()}

    def _findings(self) -> dict[str, Ragged | Ints]:
        found = self._audit.result()
        return {**found.groups, "damaged": found.damaged_rows, "blank": found.blank}

    def _finding(self, view: View) -> Ragged | Ints:
        rows = self._findings().get(str(view.finding))
        if rows is None:
            raise NotThereError(f"There is no finding {view.finding!r}.")
        if view.group is None:
            return rows
        if not (isinstance(rows, Ragged) and view.group < len(rows)):
            raise NotThereError(f"There is no group {view.group}.")
        members: Ints = rows[view.group]
        return members

    def _listed(self, view: View) -> Ints | range:
        if view.finding is not None:
            rows = self._finding(view)
            return np.asarray(rows.values) if isinstance(rows, Ragged) else rows
        if view.class_name is None:
            return range(len(self.rows(view.split).dataset))
        classes = self._classes[self._name(view.split)].result()
        if view.class_name not in classes:
            raise NotThereError(f"This split has no class {view.class_name!r}.")
        return classes[view.class_name]

    def _places(self, view: View, start: int, stop: int) -> list[dict[str, Any]]:
        listed = self._listed(view)
        rows = np.arange(min(start, len(listed)), min(stop, len(listed)))
        if view.seed is not None and len(rows):
            rows = shuffled(rows, len(listed), view.seed, 0)
        if not isinstance(listed, range):
            rows = listed[rows]
        if view.finding is not None:
            return self._audit.result().places(rows)
        return [{"split": self._name(view.split), "row": row} for row in rows.tolist()]

    def describe(self, view: View) -> dict[str, Any]:
        """What the page needs to lay a view out. `groups` is their number, if it shows groups."""
        count = len(self._listed(view))
        found = None if view.finding is None else self._finding(view)
        groups = len(found) if isinstance(found, Ragged) else None
        return self.rows(view.split).describe() | {"count": count, "groups": groups}

    def cards(self, view: View, start: int, stop: int, marked: bool) -> list[dict[str, Any]]:
        cards = []
        places = self._places(view, start, stop)
        for split, run in itertools.groupby(places, lambda place: place["split"]):
            rows = np.array([place["row"] for place in run])
            reader = self.rows(split)
            own = reader.cards(rows, marked)
            errors = [card["error"] for card in own if "error" in card]
            if len(set(errors)) < len(errors) and reader.split.opener:  # It is not the rows' own.
                self._recover(split, reader.split, errors[0])
                own = self.rows(split).cards(rows[rows < len(self.rows(split).dataset)], marked)
            cards += [card | {"split": split} for card in own]
        return cards

    def groups(self, view: View, start: int, stop: int, marked: bool) -> list[dict[str, Any]]:
        """Each group's size, the position of its first row in the view, and its first cards."""
        found = self._finding(view)
        if not isinstance(found, Ragged):
            raise NotThereError("This view has no groups.")
        return [
            {
                "first": first,
                "size": end - first,
                "cards": self.cards(view, first, min(end, first + _SHOWN_MEMBERS), marked),
            }
            for first, end in itertools.pairwise(found.offsets[start : stop + 1].tolist())
        ]

    def detail(self, view: View, position: int, marked: bool) -> dict[str, Any]:
        for place in self._places(view, position, position + 1):
            return place | self.rows(place["split"]).detail(place["row"], marked)
        raise NotThereError(f"This view has no row at position {position:,}.")
