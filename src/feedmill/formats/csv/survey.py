"""The types of a table's columns, from what their cells hold."""

import contextlib
import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.core.field import Field, Schema
from feedmill.errors import warn
from feedmill.formats.csv import cells
from feedmill.formats.csv.dialect import CsvOptions, doubt_about_comma, guess_decimal
from feedmill.formats.csv.numbers import plain_numbers, plain_part
from feedmill.formats.csv.parsing import NO_NUMBER
from feedmill.formats.csv.shard import CsvShard
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.tables.line_shard import BadRowsError, surveyed
from feedmill.formats.tables.lines import Records
from feedmill.kernels.codes import Array

# A cell that does not match is text, and needs no closer look.
_MAY_BE_NO_TEXT = (
    r"(?i)^[-+−－＋]?([0-9０-９.．, '’\x{a0}\x{202f}]+(e[-+－＋]?[0-9０-９]+)?|nan|inf|infinity)$"
    r"|^(true|false)$"
)
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_EXAMPLES = 20
_TRAITS_TRIED = 200


@dataclasses.dataclass
class _Tally:
    """What one column's cells are."""

    kinds: Counter[str] = dataclasses.field(default_factory=Counter)
    traits: dict[str, str] = dataclasses.field(default_factory=dict)  # Each with a cell or a place.
    examples: list[str] = dataclasses.field(
        default_factory=list
    )  # Numbers with a comma or a point.

    def add(self, kinds: dict[str, int], traits: dict[str, str], examples: list[str]) -> None:
        self.kinds.update(kinds)
        if traits or examples:
            self.traits = traits | self.traits
            both = sorted({*self.examples, *examples}, key=lambda cell: ("," in cell, cell))
            self.examples = (
                both if len(both) <= 2 * _EXAMPLES else both[:_EXAMPLES] + both[-_EXAMPLES:]
            )

    def add_values(self, values: Array) -> None:
        if values.dtype.kind == "i":
            is_long = len(values) and max(int(values.max()), -int(values.min())) > cells.EXACT
            self.kinds["long" if is_long else "integer"] += len(values)
        else:
            is_whole = values[0].is_integer() and (values == np.floor(values)).all()
            self.kinds["whole" if is_whole else "fraction"] += len(values)

    def add_plain(self, strings: pa.Array, values: Array, decimal: str | None) -> None:
        self.add_values(values)
        if values.dtype.kind == "i":
            return
        self.examples.append(strings[int((values != np.floor(values)).argmax())].as_py())
        if decimal == ",":
            for cell in set(
                strings.filter(pc.match_substring(strings, ","))[:_TRAITS_TRIED].to_pylist()
            ):
                self._add_traits(cell, decimal)

    def add_points(self, strings: pa.Array) -> None:
        """What the first cells of a column of fractions say about their point."""
        texts = {cell for cell in strings[:_TRAITS_TRIED].to_pylist() if cell and "." in cell}
        for cell in sorted(cell for cell in texts if cell[-1] == "0"):
            if cell.rstrip("0") in texts:
                self.traits.setdefault("two spellings", cell)
        if texts:
            is_grouped = all(map(_THOUSANDS.fullmatch, texts))
            self.traits["thousands" if is_grouped else "decimal point"] = min(texts)

    def add_others(self, strings: pa.Array, decimal: str | None) -> None:
        is_doubtful = pc.or_(
            pc.match_substring_regex(strings, _MAY_BE_NO_TEXT), pc.is_in(strings, NO_NUMBER)
        )
        distinct, counts = strings.filter(is_doubtful).value_counts().flatten()
        self.kinds["text"] += is_doubtful.false_count
        for cell, count in zip(distinct.to_pylist(), counts.to_pylist(), strict=True):
            self.kinds[kind := cells.kind_of(cell, decimal)] += count
            if kind in cells.NUMBER_KINDS:
                self._add_traits(cell, decimal)
                self.traits.setdefault(kind, cell)
                if re.match(r"0[0-9]+\.", cell):
                    self.traits.setdefault("code with a point", cell)
            elif decimal is None and "," in cell and cells.is_number(cell):
                self.kinds["with comma"] += count
                self.examples.append(cell)

    def _add_traits(self, cell: str, decimal: str | None) -> None:
        for trait in cells.list_traits(cell, decimal) if "," in cell or " " in cell else ():
            self.traits.setdefault(trait, cell)


def _look(
    shard: CsvShard, names: Sequence[str], records: Records
) -> tuple[dict[str, _Tally], dict[str, Any] | None, int]:
    """Each column's tally, and its values or cells. Reading reports the rows that do not split."""
    decimal, is_sound, is_first = shard.dialect.decimal, True, records.position.line == 1
    tallies = {name: _Tally() for name in names}
    if not is_first and (plain := shard.plain_columns(records)):
        for name, tally in tallies.items():
            tally.add_values(plain[name])
        return tallies, {name: plain[name] for name in names}, 8 * len(names) * len(records)
    try:
        grid = shard.grid(records)
    except BadRowsError as error:
        records, is_sound = records.without(list(error.reasons)), False
        if not len(records):
            return {}, None, 0
        grid = shard.grid(records)
    parsed = {}
    for name, tally in tallies.items():
        span = shard.layout.spans[name]
        parsed[name] = strings = grid.cells(span)
        if (values := plain_numbers(strings, decimal)) is not None:
            tally.add_plain(strings, values, decimal)
            parsed[name] = values
            continue
        strings = strings.fill_null("")
        is_plain, values = plain_part(strings, decimal)
        tally.add_plain(strings.filter(is_plain), values, decimal)
        tally.add_others(strings.filter(~is_plain), decimal)
        for row in np.flatnonzero(~is_plain) if tally.kinds["text"] else ():
            if cells.kind_of(cell := strings[row].as_py(), decimal) == "text":
                place = f"{shard.file.path}, line {records.lines[row]}, column {span.stop}"
                tally.traits["text"] = f"{place} is {cell!r:.60}"
                break
    for name, tally in tallies.items() if is_first and decimal != "," else ():
        if tally.kinds["fraction"] + tally.kinds["whole"] > tally.kinds["text"]:
            tally.add_points(grid.cells(shard.layout.spans[name]))
    size = sum(column.nbytes for column in parsed.values())
    return tallies, parsed if is_sound and not shard.layout.image else None, size


def _tallies(
    shards: Sequence[CsvShard],
    others: Sequence[Sequence[CsvShard]],
    names: Sequence[str],
    request: ReadRequest,
) -> tuple[dict[str, _Tally], bool]:
    chosen = set(shards)

    def of_file(shard: CsvShard, most_bytes: int | None) -> dict[str, Any]:
        spans = shard.layout.spans
        own = [
            name for name in names if name in spans and spans[name].stop - spans[name].start == 1
        ]

        def compute() -> Any:
            tallies = {name: _Tally() for name in own}
            pieces = shard.survey(lambda rows: _look(shard, own, rows), most_bytes, shard in chosen)
            with contextlib.closing(pieces):
                for piece in pieces:
                    for name, tally in piece.items():
                        tallies[name].add(**vars(tally))
            found = {name: vars(tally) for name, tally in tallies.items()}
            return found, shard.empty_line, shard.merged_line

        if not own:
            return {}
        found, empty_line, merged_line = shard.remembered("types", compute, own, most_bytes)
        shard.note_merged_rows(merged_line)
        if empty_line:
            shard.note_empty_row(empty_line)
        return dict(found)

    files, is_sample = surveyed(shards, others, of_file, request)
    tallies = {name: _Tally() for name in names}
    for found in files:
        for name, parts in found.items():
            tallies[name].add(**parts)
    return tallies, is_sample


def inferred_fields(
    shards: Sequence[CsvShard],
    others: Sequence[Sequence[CsvShard]],
    names: Sequence[str],
    options: CsvOptions,
    request: ReadRequest,
) -> Schema:
    """The Fields of some single-cell columns, judged over the other splits too.

    A margin that stays empty gets none. A shard learns its decimal sign here if it shows late.
    """
    tallies, is_sample = _tallies(shards, others, names, request)
    first, is_settled = shards[0], options.decimal is not None
    late = [t for t in tallies.values() if t.kinds["with comma"] >= max(1, t.kinds["text"] * 0.9)]
    if late:
        decimal, doubtful = guess_decimal(
            t.examples for t in tallies.values() if t.kinds["text"] <= 0 or t in late
        )
        if doubtful:
            decimal, is_settled = "," if first.dialect.delimiter == ";" else ".", True
            warn(
                f"{first.file.path}: {doubt_about_comma(doubtful)} It is read as with {decimal!r}."
            )
        for shard in (s for group in (shards, *others) for s in group if not s.dialect.decimal):
            shard.dialect = dataclasses.replace(shard.dialect, decimal=decimal)
            shard.forget_survey()
        tallies, is_sample = _tallies(shards, others, names, request)
    if is_sample:
        request.decisions.reasons["types"] = "judged by the first rows of some of the files"
    # A semicolon is what spreadsheets divide cells with where the comma is the decimal sign.
    is_usual = first.dialect.delimiter == ";" or any(
        "no list" in t.traits for t in tallies.values()
    )
    fields = {}
    for name, tally in tallies.items():
        if name not in first.layout.margins or tally.kinds.total() > tally.kinds["empty"]:
            fields[name] = field = _field(name, tally, first)
            if field.dtype is not str and _holds_lists(name, tally, first, is_settled, is_usual):
                fields[name] = Field(str, (None,) if tally.kinds["empty"] else ())
    if options.decimal is None:
        _warn_of_points({n: tallies[n] for n, f in fields.items() if f.dtype is not str}, first)
    return fields


def _warn_of_points(tallies: dict[str, _Tally], shard: CsvShard) -> None:
    """A point may also divide thousands, or the parts of a code or a version number."""
    is_proved = shard.dialect.decimal or any("decimal point" in t.traits for t in tallies.values())
    for name, tally in tallies.items():
        if cell := tally.traits.get("two spellings"):
            doubt = (
                f"{cell!r} and {cell.rstrip('0')!r} in the column {name!r} are read as the same "
                f"number. If they are, pass decimal='.'; if not, schema={{{name!r}: Field(str)}}."
            )
        elif cell := tally.traits.get("code with a point"):
            doubt = (
                f"{cell!r:.60} in the column {name!r} is read as a number. If it is one, pass "
                f"decimal='.'; to keep its zeros, schema={{{name!r}: Field(str)}}."
            )
        elif "thousands" in tally.traits and shard.dialect.delimiter == ";" and not is_proved:
            doubt = (
                f"the point in {tally.traits['thousands']!r} is read as a decimal sign. If it is "
                "one, pass decimal='.'; if it divides thousands, pass decimal=','."
            )
        else:
            continue
        warn(f"{shard.file.path}: {doubt}")
        return


def _field(name: str, tally: _Tally, shard: CsvShard) -> Field:
    kinds, has_image = tally.kinds, shard.layout.image is not None
    numbers = sum(kinds[kind] for kind in cells.NUMBER_KINDS)
    words, is_label = kinds["text"] + kinds["boolean"], name == "label"
    is_inexact = kinds["long"] and kinds["whole"] + kinds["fraction"] + kinds["not finite"]
    is_code = (kinds["padded"] and not is_label) or kinds["huge"] or is_inexact
    # A few words among many numbers are bad cells, which reading reports.
    is_numeric = numbers > words if is_label and has_image else numbers >= 9 * words
    dtype: Any = str
    if numbers and is_numeric and not is_code:
        is_float = kinds["fraction"] or (not is_label and kinds["whole"] + kinds["not finite"])
        dtype = "float64" if is_float else "int64"
        if kinds["padded"] and not has_image:
            warn(
                f"{shard.file.path}: the label {tally.traits['padded']!r:.40} is read as a number. "
                "Say what is meant: schema={'label': Field('int64')}, or Field(str) to keep it."
            )
    elif kinds["boolean"] and not numbers and not kinds["text"]:
        dtype = "bool"
    elif numbers > words and "text" in tally.traits and not is_code:
        warn(
            f"{tally.traits['text']}, so the column {name!r} is read as text, although most of its "
            "cells are numbers. Correct the cell, or say what is meant: "
            f"schema={{{name!r}: Field(str)}}."
        )
    elif is_label and not kinds.total():
        dtype = "int64"
    is_gappy = kinds["empty"] or (kinds["no number"] and dtype is not str)
    return Field(dtype, (None,) if is_gappy else ())


def _holds_lists(
    name: str, tally: _Tally, shard: CsvShard, is_settled: bool, is_usual: bool
) -> bool:
    """Whether numbers such as `4,10` or `101 202 303` are rather lists. It warns if in doubt."""
    traits = tally.traits
    example = traits.get("padded fraction") or traits.get("pair") or traits.get("groups")
    if example is None or "no list" in traits or (is_settled and "," in example):
        return False
    if "pair" in traits:  # No program spells one number 4,10 and another 4,1.
        seems_list = "padded fraction" in traits and "1 decimals" in traits
        if is_usual and not seems_list:
            return False
        seems_list &= shard.dialect.delimiter != ";"
    else:
        seems_list = "3 groups" in traits and "short group" not in traits
    as_number = f"schema={{{name!r}: Field('float64')}}"
    if "," in example:
        as_number = f"decimal={shard.dialect.decimal!r}"
    warn(
        f"{shard.file.path}: {example!r:.60} in the column {name!r} could be one number or a list, "
        f"and is read as {'text' if seems_list else 'a number'}. For numbers pass {as_number}, "
        f"and for text schema={{{name!r}: Field(str)}}."
    )
    return seems_list
