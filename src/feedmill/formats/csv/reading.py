"""Finding CSV files, and opening one split of them."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence

from feedmill.core.chain import ChainedSource
from feedmill.core.field import Field, Schema, fixed_size, listed
from feedmill.core.source import Source
from feedmill.core.values import checked_count
from feedmill.errors import FormatError, SchemaError
from feedmill.formats.csv.dialect import DELIMITERS, Dialect, Options, sample_of, usual_width
from feedmill.formats.csv.layout import Span, layout_of, written_layout
from feedmill.formats.csv.parsing import Table
from feedmill.formats.csv.source import CsvSource
from feedmill.formats.csv.survey import inferred_fields
from feedmill.formats.csv.text import Text, encoding_of, split
from feedmill.formats.diagnosis import Content, Diagnosis, diagnose
from feedmill.formats.finding import written_as
from feedmill.formats.opening import sidecars_of, with_sidecars
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.sidecar import Sidecar
from feedmill.storage.compression import peek
from feedmill.storage.files import File
from feedmill.storage.places import Place

_HEAD_BYTES = 1 << 16
_HELD_BYTES = 256 << 20


def looks_like_table(file: File) -> bool:
    if written_as(file)[0] == "csv":
        return True
    head = peek(file, _HEAD_BYTES)[1]
    text = head.decode(encoding_of(head) or "utf-8", "replace")
    if _other_kind(head) or re.search(r"[\0-\x08]|\A\W?\s*[\[{<]", text):
        return False
    lines = [line for line in text.splitlines()[:50] if line.strip()]
    widths = (usual_width([split(line, delimiter) for line in lines]) for delimiter in DELIMITERS)
    return any(width > 1 and share > 0.8 and len(lines) * width > 5 for width, share in widths)


def _other_kind(head: bytes) -> Diagnosis | None:
    found = None if encoding_of(head) in ("utf-16-be", "utf-32") else diagnose(head)
    return None if found and found.content is Content.TEXT else found


def read(
    request: ReadRequest,
    *,
    header: bool | None = None,
    label: str | int | None = None,
    image_shape: Sequence[int] | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_lines: int | None = None,
) -> Source:
    """The options settle what a file leaves open; docs/csv.md describes them."""
    shape = (image_shape,) * 2 if isinstance(image_shape, int) else image_shape
    options = _checked(
        Options(
            header,
            label,
            None if shape is None else tuple(checked_count("image_shape", s, 1) for s in shape),
            delimiter,
            decimal,
            encoding,
            None if skip_lines is None else checked_count("skip_lines", skip_lines, 0),
        )
    )
    opened = [_open(file, sidecar, options) for file, sidecar in with_sidecars(request)]
    tables = [table for table, _ in opened]
    for table in tables[1:]:
        if _columns(table) != _columns(tables[0]):
            raise SchemaError(
                f"{table.text.file.path} has the columns {listed(_columns(table), 10)}, but "
                f"{tables[0].text.file.path} has {listed(_columns(tables[0]), 10)}. "
                "Open them apart."
            )
    schema = _schema(request, opened, options)
    room, skips = _HELD_BYTES // len(tables), request.damage.mode == "skip"
    sources = [CsvSource(table, schema, sidecar, skips, room) for table, sidecar in opened]
    return sources[0] if len(sources) == 1 else ChainedSource(sources)


def _checked(options: Options) -> Options:
    if options.header not in (None, True, False):
        raise ValueError(f"header is True or False, not {options.header!r}")
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"decimal is '.' or ',', not {options.decimal!r}")
    if options.label is True:
        raise ValueError("label is True; say where it is: 'first', 'last' or a column's name")
    if options.delimiter is not None and not re.fullmatch(r"[\t !#-/:-@|~^]", options.delimiter):
        raise ValueError(f"delimiter is one sign, such as ',' or '\\t', not {options.delimiter!r}")
    try:
        "".encode(options.encoding or "utf-8")
    except LookupError:
        raise ValueError(f"there is no encoding {options.encoding!r}") from None
    return options


def _columns(table: Table) -> dict[str, int]:
    return {name: span.stop - span.start for name, span in table.layout.spans.items()}


def _open(file: File, sidecar: Sidecar | None, options: Options) -> tuple[Table, Sidecar | None]:
    text = Text(file, options.encoding)
    if sidecar and options.label is None and options.image_shape is None:
        return _written_table(text, sidecar), sidecar
    head = peek(file)[1]
    if head and (kind := _other_kind(head)):
        remedy = ". If it is a workbook, save it as CSV" * (kind.content is Content.ARCHIVE)
        raise FormatError(f"this is not CSV. It is {kind.words}{remedy}.", file.path)
    sample = sample_of(text, options)
    dialect = dataclasses.replace(sample.dialect, is_exact=sidecar is not None)
    return Table(text, dialect, layout_of(sample, options, file.path)), None


def _written_table(text: Text, sidecar: Sidecar) -> Table:
    delimiter, first_line = map(sidecar.details.get, ("delimiter", "first_line"))
    if delimiter not in tuple(DELIMITERS) or not isinstance(first_line, int) or not sidecar.schema:
        raise FormatError("the sidecar is damaged. Restore it, or delete it.", sidecar.path)
    layout = written_layout(sidecar.schema)
    width = max(span.stop for span in layout.spans.values())
    return Table(text, Dialect(str(delimiter), ".", first_line, width, is_exact=True), layout)


def _can_adopt(field: Field, span: Span) -> bool:
    is_shaped = None not in field.shape or field.shape == (None,)
    return (
        is_shaped and field.encoding is None and fixed_size(field.shape) == span.stop - span.start
    )


def _schema(
    request: ReadRequest, opened: list[tuple[Table, Sidecar | None]], options: Options
) -> Schema:
    tables = [table for table, _ in opened]
    spans = tables[0].layout.spans
    known: Schema = {}
    if images := [table.layout.image for table in tables if table.layout.image]:
        known["image"] = max(images, key=lambda f: (f.dtype.kind == "f", f.dtype.itemsize))
    if written := [sidecar.schema for _, sidecar in opened if sidecar]:
        if any(schema != written[0] for schema in written):
            raise SchemaError(
                f"the files at {request.place.path} were written with differing column types or "
                "classes. Open them apart, and join them with concat()."
            )
        known |= written[0]
    asked = request.schema.items()
    known |= {name: f for name, f in asked if name in spans and _can_adopt(f, spans[name])}
    wanted = [name for name in spans if request.columns is None or name in request.columns]
    if set(request.columns or ()) - spans.keys():
        wanted = list(spans)  # So that the error about the unknown one lists them all.
    if unknown := [name for name in wanted if name not in known]:
        every = [*tables, *_other_splits(request, options)]
        known |= inferred_fields(every, unknown, is_thorough=request.damage.mode == "skip")
    return {name: known[name] for name in wanted}


def _other_splits(request: ReadRequest, options: Options) -> Iterator[Table]:
    alone = ReadRequest(request.format, Place(request.place.path, "list", ()), {}, None)
    for name, files in request.splits.items():
        for file in files if name != request.split else ():
            # What is wrong with another split is for its own reader to say.
            with contextlib.suppress(FormatError, ValueError):
                yield _open(*sidecars_of(alone, [file])[0], options)[0]
