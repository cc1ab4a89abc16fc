"""`Audit`, the result."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedmill.core.field import listed
from feedmill.core.ragged import Ragged
from feedmill.formats.split_names import choose_split, split_in
from feedmill.kernels.codes import Array, Ints, offsets_of
from feedmill.tools.audit import groups

GROUP_KINDS = ("duplicates", "near_duplicates", "leaks", "label_conflicts")
_ROW_KEY = re.compile(r"(.*[_ /])?(id|idx|index|uuid)|_*key_*|Id|ID|.*[a-z]I[dD]")
_GREAT_IMBALANCE = 10  # The largest class has so many times the rows of the smallest.


class SplitReport(NamedTuple):
    name: str | None
    rows: int
    damage: dict[int, str]
    fault: str | None  # Damage that stops plain reading.
    intact: Ints | None  # The rows that on_error="skip" gives, if that is needed and loses some.
    class_counts: Mapping[str, int] | None


class Findings:
    """Rows are numbered through all splits here. `groups` has a list of rows for each group."""

    def __init__(
        self,
        splits: Sequence[SplitReport],
        columns: list[str],
        are_images: bool,
        equal: Ints,
        alike: Ints,
        labels: Array,
        is_blank: Array,
    ) -> None:
        self.splits = splits
        self.columns = columns
        self.are_images = are_images
        self.starts = offsets_of(np.array([split.rows for split in splits], np.int64))
        self.blank = np.flatnonzero(is_blank)
        damage = zip(splits, self.starts, strict=False)
        self.damaged_rows = np.array(
            [at + r for s, at in damage for r in sorted(s.damage)], np.int64
        )
        self._alike = alike
        split_numbers = np.repeat(np.arange(len(splits)), np.diff(self.starts))
        self.groups: dict[str, Ragged] = {
            "duplicates": groups.members(equal, groups.are_duplicated(equal)),
            "near_duplicates": groups.members(alike, groups.are_duplicated(alike)),
            "leaks": groups.members(alike, groups.are_mixed(alike, split_numbers)),
            "label_conflicts": groups.members(alike, groups.are_mixed(alike, labels, labels != 0)),
        }

    def places(self, rows: Any) -> list[dict[str, Any]]:
        numbers = np.searchsorted(self.starts, rows, "right") - 1
        return [
            {"split": self.splits[number].name, "row": row}
            for number, row in zip(
                numbers.tolist(), (rows - self.starts[numbers]).tolist(), strict=True
            )
        ]

    def damaged(self) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        for name, _, damage, fault, _, _ in self.splits:
            if fault is not None and fault not in damage.values():
                found.append({"split": name, "row": None, "error": fault})
            found += [{"split": name, "row": row, "error": damage[row]} for row in sorted(damage)]
        return found

    def missing_classes(self) -> list[dict[str, Any]]:
        labelled = [(split.name, split.class_counts) for split in self.splits if split.class_counts]
        every = dict.fromkeys(name for _, counts in labelled for name in counts)
        lacking = ((split, [c for c in every if c not in counts]) for split, counts in labelled)
        return [{"split": split, "classes": classes} for split, classes in lacking if classes]

    def imbalance(self) -> list[dict[str, Any]]:
        found = []
        for split in self.splits:
            ranked = sorted((split.class_counts or {}).items(), key=lambda item: item[1])
            if ranked and ranked[-1][1] >= _GREAT_IMBALANCE * ranked[0][1]:
                least, most = ({"class": c, "rows": rows} for c, rows in (ranked[0], ranked[-1]))
                found.append({"split": split.name, "largest": most, "smallest": least})
        return found

    def notes(self) -> list[str]:
        """Sentences on what is no fault of any row."""
        notes = [
            f"{entry['split']} has no row of {listed(entry['classes'], 5)}."
            for entry in self.missing_classes()
        ]
        notes += [
            f'{split.name or "The data"} can only be read with on_error="skip". '
            "Open it so before applying keep."
            for split in self.splits
            if split.fault
        ]
        for entry in self.imbalance():
            most, least = entry["largest"], entry["smallest"]
            notes.append(
                f"{entry['split'] or 'The data'} is unbalanced: {most['class']!r} has "
                f"{most['rows']:,} rows, and {least['class']!r} has {least['rows']:,}."
            )
        if len(self.columns) > 1 and (keys := list(filter(_ROW_KEY.fullmatch, self.columns))):
            notes.append(
                f"Rows that differ only in {listed(keys)} count as different. "
                "To compare less, name the columns with column= (--column)."
            )
        return notes

    def kept(self) -> Array:
        """A mask over all rows."""
        ranks = np.repeat([_rank(split.name) for split in self.splits], np.diff(self.starts))
        order = np.argsort(ranks, kind="stable")
        mask = np.zeros(len(ranks), bool)
        mask[order[np.unique(self._alike[order], return_index=True)[1]]] = True
        mask[self.damaged_rows] = False
        return mask


def _rank(split: str | None) -> int:
    """Rows that are trained on go first, since leaving out a test row would change the test."""
    ranks = {"test": 0, "testing": 0, "train": 3, "training": 3, None: 2}
    return ranks.get(split_in(split or ""), 1)


class Audit:
    """What `audit` found."""

    _findings: Findings

    @property
    def ok(self) -> bool:
        """Whether no row is a copy of another, and none is damaged."""
        return not (len(self._findings.groups["near_duplicates"]) or self._findings.damaged())

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        found = self._findings
        counts = [f"{kind}={len(found.groups[kind]):,}" for kind in GROUP_KINDS]
        counts.append(f"damaged={len(found.damaged()):,}")
        return f"<Audit of {found.starts[-1]:,} rows; {', '.join(counts)}>"

    def as_dict(self) -> dict[str, Any]:
        """Everything, in JSON's types. A group is a list of `{"split": ..., "row": ...}`."""
        found = self._findings
        return {
            "ok": self.ok,
            "splits": [{"split": split.name, "rows": split.rows} for split in found.splits],
            "columns": list(found.columns),
            **{kind: [found.places(rows) for rows in found.groups[kind]] for kind in GROUP_KINDS},
            "damaged": found.damaged(),
            "blank": found.places(found.blank),
            "missing_classes": found.missing_classes(),
            "imbalance": found.imbalance(),
            "notes": found.notes(),
        }

    def keep(self, split: str | None = None) -> Array:
        """A mask for `select` that leaves out damaged rows, and all but one row of each group.

        That one is the first in a test split if there is one, and in a training split only if
        there is no other.
        """
        found = self._findings
        names = [split.name for split in found.splits]
        number = names.index(choose_split(split, names, "the audited data"))
        mask = found.kept()[found.starts[number] : found.starts[number + 1]]
        intact = found.splits[number].intact
        return mask.copy() if intact is None else mask[intact]


def audit_of(findings: Findings) -> Audit:
    audit = Audit()
    audit._findings = findings
    return audit
