"""One CSV file whose dialect and layout are known, and the Source over several."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.field import Schema, is_text
from feedmill.core.source import digest
from feedmill.errors import warn
from feedmill.formats.csv import quoting
from feedmill.formats.csv.dialect import Dialect, framing_for
from feedmill.formats.csv.grid import Grid, grid_of, plain_columns
from feedmill.formats.csv.layout import CsvLayout
from feedmill.formats.csv.numbers import narrowed
from feedmill.formats.csv.parsing import Target, column_of, pixels_of
from feedmill.formats.sharded_source import ShardedSource
from feedmill.formats.sidecar import Sidecar
from feedmill.formats.tables.line_shard import BadRowsError, LineShard
from feedmill.formats.tables.lines import Records, TextFile
from feedmill.kernels.codes import Array
from feedmill.storage.files import sample_digest

_ARRAY_CELLS = 32  # From this width on, an array's cells are parsed as one column.
_BYTES_PER_COLUMN = 1 << 11  # Of a piece, so that a wide table has some hundred rows in each.
_MOST_PIECE_BYTES = 16 << 20


class CsvShard(LineShard):
    guessed: frozenset[str] = frozenset()  # The columns whose types were inferred.
    empty_line: int | None = None  # The first that was passed over, but may be a row.
    merged_line: int | None = None  # The first of a record that may be several rows.
    tells_of_merged_rows = False

    def __init__(
        self,
        text: TextFile,
        sidecar: Sidecar | None,
        dialect: Dialect,
        layout: CsvLayout,
        keeps_empty_rows: bool | None = None,
    ) -> None:
        super().__init__(text, sidecar)
        self.framing = framing_for(dialect.delimiter, dialect.quotes)
        self.dialect = dialect
        self.layout = layout
        self.keeps_empty_rows = keeps_empty_rows
        self.tells_of_empty_rows = False
        self._has_arrays = any(
            stop - start >= _ARRAY_CELLS for start, stop in layout.spans.values()
        )

    def reading_options(self) -> object:
        own = self.dialect, self.layout, self.keeps_empty_rows, sorted(self.guessed)
        return super().reading_options(), own

    def piece_bytes(self) -> int:
        wide = min(_MOST_PIECE_BYTES, _BYTES_PER_COLUMN * len(self.layout.spans))
        return max(super().piece_bytes(), wide)

    def rows_in(self, records: Records) -> Records:
        delimiter, width = self.dialect.delimiter, self.dialect.width
        if records.position.line < self.dialect.first_line:
            records = records[records.lines >= self.dialect.first_line]
        if self.dialect.is_exact:
            return records
        if self.dialect.quotes and not self.merged_line:
            self.note_merged_rows(
                quoting.merged_line(records, delimiter, self.dialect.stored_width)
            )
        if width > 1 and (is_blank := quoting.byte_set("\r\n")[records.leading_bytes()]).any():
            records = records[~is_blank]
        first, second = records.leading_bytes(), records.leading_bytes(1)
        may_be_empty = quoting.byte_set(f" \t\r\n\x1a{delimiter}")[first]
        doubtful = np.flatnonzero(may_be_empty | ((first == ord('"')) & (second == first)))
        texts = zip(doubtful.tolist(), records[doubtful].texts(), strict=True)
        empty = {row: text for row, text in texts if quoting.is_empty(text, delimiter)}
        if self.keeps_empty_rows is False or self.layout.image:
            return records.without(list(empty))
        # Other tools write a row of missing values so, and a spreadsheet a row that is none.
        like_rows = [r for r, t in empty.items() if t.count(delimiter.encode()) >= width - 1]
        for row in like_rows:
            if self.keeps_empty_rows or (width == 1 and empty[row] == b'""'):
                del empty[row]
        if width == 1:  # Blank lines at the end say nothing.
            last = next((row for row in reversed(range(len(records))) if row not in empty), 0)
            like_rows = [row for row in like_rows if row < last]
        if passed := [row for row in like_rows if row in empty]:
            self.note_empty_row(int(records.lines[passed[0]]))
        return records.without(list(empty))

    def note_empty_row(self, line: int) -> None:
        self.empty_line = self.empty_line or line
        if self.tells_of_empty_rows:
            self.tells_of_empty_rows = False
            warn(
                f"{self.file.path}: rows with only empty cells are left out, the first in line "
                f"{line}. If they stand for missing values, pass keep_empty_rows=True; if not, "
                "pass keep_empty_rows=False."
            )

    def note_merged_rows(self, line: int | None) -> None:
        self.merged_line = self.merged_line or line
        if line and self.tells_of_merged_rows:
            self.tells_of_merged_rows = False
            warn(
                f"{self.file.path}: quotation marks join line {line} to those below it, although "
                f"each looks like a row. {quoting.IF_TEXT} If a cell does span the lines, pass "
                "quotes=True."
            )

    def grid(self, records: Records) -> Grid:
        return grid_of(records, self.dialect, self._has_arrays)

    def plain_columns(self, records: Records) -> dict[str, Array] | None:
        """Each column's values, if all are numbers that need no closer look."""
        if self.layout.image or self.layout.margins or self.dialect.is_exact:
            return None
        columns = plain_columns(records, self.dialect)
        return dict(zip(self.layout.spans, columns, strict=True)) if columns else None

    def _target(self, name: str, schema: Schema) -> Target:
        return Target(name, schema[name], self.layout.spans[name], name in self.guessed)

    def parse(self, records: Records, schema: Schema) -> Batch:
        plain = self.plain_columns(records) if schema.keys() <= self.guessed else None
        if plain and (converted := self.convert(plain, 0, len(records), schema)):
            return converted
        grid, batch, order = self.grid(records), Batch(), self.layout.pixel_order
        for name in self.layout.margins if self.wanted is None else ():
            if name not in self.schema:
                self._require_empty(grid, name)
        for name in schema:
            target = self._target(name, schema)
            is_one_cell = name == "image" and self.layout.has_image_cell
            make = pixels_of if is_one_cell else column_of
            batch[name] = make(grid.cells(target.span), target, self.dialect)
        if order and "image" in batch:
            batch["image"] = np.take(np.asarray(batch["image"]), order, axis=1)
        return batch

    def _require_empty(self, grid: Grid, name: str) -> None:
        span = self.layout.spans[name]
        reason = (
            f", column {span.stop}: this column has no name, and was empty in the rows that were "
            f"looked at. To read it, pass schema={{{name!r}: Field(str)}}."
        )
        if reasons := {r: reason for r, cell in enumerate(grid.cells(span).to_pylist()) if cell}:
            raise BadRowsError(reasons, "schema")

    def convert(
        self, parsed: dict[str, Any], start: int, stop: int, schema: Schema
    ) -> Batch | None:
        """`parsed` has a column's values if they are all plain numbers, and else its cells."""
        batch = Batch()
        for name, field in schema.items():
            own = parsed.get(name)
            if own is None or name not in self.guessed:
                return None
            if not isinstance(own, np.ndarray):
                try:
                    batch[name] = column_of(
                        own[start:stop], self._target(name, schema), self.dialect
                    )
                except BadRowsError:
                    return None
            elif is_text(field):
                return None
            else:
                batch[name], is_bad = narrowed(own[start:stop], field.dtype, is_guessed=True)
                if is_bad is not None:
                    return None
        return batch


class CsvSource(ShardedSource):
    """It keeps the first release's fingerprint, which also tells apart two ways to read a file."""

    shards: Sequence[CsvShard]

    def __init__(self, shards: Sequence[CsvShard], schema: Schema, skips: bool) -> None:
        super().__init__(shards, schema)
        self._skips = skips

    def fingerprint(self) -> bytes:
        parts = list(map(self._fingerprint_of, self.shards))
        return parts[0] if len(parts) == 1 else digest(*parts)

    def _fingerprint_of(self, shard: CsvShard) -> bytes:
        # The records that are kept, and then their full count.
        kept = shard.records_of(np.arange(shard.counted() + 1 if self._skips else 0))
        start = b"%d%s" % (
            shard.dialect.first_line,
            b" and empty rows" * bool(shard.keeps_empty_rows)
            + b" unquoted" * (not shard.dialect.quotes),
        )
        return digest(sample_digest([shard.file]), start, kept.astype("<i8").tobytes())

    @property
    def former_prefers_scan(self) -> bool:
        return self.prefers_scan and not self._skips
