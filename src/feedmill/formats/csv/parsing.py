"""From cells to a column of a batch."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.casting import cast, objects
from feedmill.core.columns import Column
from feedmill.core.field import Field, dtype_name, fixed_size, is_text
from feedmill.core.ragged import ragged
from feedmill.formats.csv import cells
from feedmill.formats.csv.dialect import Dialect
from feedmill.formats.csv.layout import CellSpan
from feedmill.formats.csv.numbers import numbers_of
from feedmill.formats.tables.line_shard import BadRowsError
from feedmill.kernels.codes import Array, offsets_of

NO_NUMBER = pa.array(sorted(cells.NO_NUMBER))


class Target(NamedTuple):
    """A column that is to be made."""

    name: str
    field: Field
    span: CellSpan
    is_guessed: bool  # Whether its type was inferred, perhaps from a sample, and not given.

    @property
    def refused_kinds(self) -> frozenset[str]:
        """Those that would have made the column text, had they been seen."""
        kinds = ["huge", *["padded"] * (self.name != "label" and fixed_size(self.field.shape) == 1)]
        kinds += ["long"] * (self.field.dtype.kind == "f")
        return frozenset(kinds if self.is_guessed else ())


def column_of(strings: pa.Array, target: Target, dialect: Dialect) -> Column:
    """Raises BadRowsError for cells that the Field cannot hold."""
    field, size = target.field, fixed_size(target.field.shape)
    may_lack = size == 1 and (field.shape == (None,) or field.default is not None)
    filled = strings.fill_null("") if strings.null_count else strings
    is_there = None
    if may_lack and is_text(field):
        is_there = strings.is_valid() if dialect.is_exact else pc.not_equal(strings, "")
    elif may_lack:
        is_there = pc.invert(pc.is_in(filled, NO_NUMBER))
    present = filled if is_there is None else filled.filter(is_there)
    if is_text(field):
        values = _texts(present, field, dialect)
    else:
        values, is_bad = numbers_of(present, field.dtype, dialect.decimal, target.refused_kinds)
        if is_bad is not None:
            places = np.arange(len(filled)) if is_there is None else np.flatnonzero(is_there)
            raise _refusal(filled, places[is_bad], target, dialect)
    if is_there is None:
        return values.reshape(-1, size) if field.shape else values
    return ragged(values, offsets_of(np.asarray(is_there).astype(np.int64)))


def _texts(strings: pa.Array, field: Field, dialect: Dialect) -> Array:
    texts: Array = strings.to_numpy(zero_copy_only=False, writable=True)
    if dialect.is_exact and pc.any(pc.starts_with(strings, "'")).as_py():
        texts = objects(list(map(cells.unescape_formula, texts)))
    return texts if field.dtype is str else cast(texts, bytes)


def pixels_of(strings: pa.Array, target: Target, dialect: Dialect) -> Array:
    """Images that each stand in one cell, as numbers between spaces or commas."""
    text, size = strings, fixed_size(target.field.shape)
    for sign in ",;[]()" if pc.any(pc.match_substring_regex(strings, r"[,;\[(]")).as_py() else "":
        text = pc.replace_substring(text, sign, " ")
    lists = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(text))
    counts = np.where(np.asarray(pc.binary_length(text)), np.asarray(lists.value_lengths()), 0)
    if len(wrong := np.flatnonzero(counts != size)):
        reason = (
            f", column {target.span.start + 1}: the image has {{}} pixels, not {size}. Correct it, "
            "or pass on_error='skip'."
        )
        raise BadRowsError({int(row): reason.format(counts[row]) for row in wrong}, "on_error")
    return np.asarray(column_of(lists.flatten(), target, dataclasses.replace(dialect, decimal=".")))


def _refusal(strings: pa.Array, places: Array, target: Target, dialect: Dialect) -> BadRowsError:
    name, field, (start, stop), _ = target
    size, reasons = fixed_size(field.shape), {}
    rows, firsts = np.unique(places // size, return_index=True)
    for row, place in zip(rows.tolist(), places[firsts].tolist(), strict=True):
        cell = strings[place].as_py()
        other = Field(str, field.shape)
        if size > 1:
            other = Field("float64" if field.dtype == np.float32 else "float32", field.shape)
        elif cell in cells.NO_NUMBER:
            other = Field(field.dtype, (None,))
        elif cells.kind_of(cell, dialect.decimal) == "fraction":
            other = Field("float64", field.shape)
        has_comma = dialect.decimal is None and cells.is_number(cell) and "," in cell
        reasons[row] = (
            f", column {min(start + place % size + 1, stop)}: {name!r} holds {dtype_name(field)} "
            f"values, but this cell is {f'{cell!r:.60}' if cell else 'empty'}. Correct it, pass "
            f"on_error='skip'{', say what the comma means with decimal=' * has_comma}, or choose "
            f"another type, as in schema={{{name!r}: {other!r}}}."
        )
    return BadRowsError(reasons, "on_error", "schema")
