"""Finding CSV files, and checking the options for reading them."""

import functools
import re
from collections.abc import Sequence

from feedmill.core.source import Source
from feedmill.core.values import checked_count
from feedmill.formats.csv.dialect import DELIMITERS, CsvOptions, usual_width
from feedmill.formats.csv.quoting import split
from feedmill.formats.diagnosis import other_than_text
from feedmill.formats.finding import written_as
from feedmill.formats.label_file import with_label_file
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.tables.lines import checked_encoding, marked_encoding
from feedmill.storage.compression import peek
from feedmill.storage.files import File
from feedmill.storage.places import PathArgument

_HEAD_BYTES = 1 << 16


def looks_like_table(file: File) -> bool:
    if written_as(file)[0] == "csv":
        return True
    head = peek(file, _HEAD_BYTES)[1]
    text = head.decode(marked_encoding(head) or "utf-8", "replace")
    if other_than_text(head) or re.search(r"[\0-\x08]|\A\W?\s*[\[{<]", text):
        return False
    lines = [line for line in text.splitlines()[:50] if line.strip()]
    widths = (usual_width([split(line, delimiter) for line in lines]) for delimiter in DELIMITERS)
    return any(width > 1 and share > 0.8 and len(lines) * width > 5 for width, share in widths)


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
    keep_empty_rows: bool | None = None,
    quotes: bool | None = None,
    labels: PathArgument | None = None,
) -> Source:
    """The options settle what a file leaves open; docs/csv.md describes them."""
    from feedmill.formats.csv.opening import open_split  # It imports pyarrow.

    shape = (image_shape,) * 2 if isinstance(image_shape, int) else image_shape
    options = _checked(
        CsvOptions(
            header,
            label,
            None if shape is None else tuple(checked_count("image_shape", s, 1) for s in shape),
            delimiter,
            decimal,
            encoding,
            None if skip_lines is None else checked_count("skip_lines", skip_lines, 0),
            keep_empty_rows,
            quotes,
        )
    )
    if labels is not None:
        return with_label_file(request, labels, functools.partial(open_split, options=options))
    return open_split(request, options)


def _checked(options: CsvOptions) -> CsvOptions:
    for name in ("header", "keep_empty_rows", "quotes"):
        if (value := getattr(options, name)) not in (None, True, False):
            raise ValueError(f"{name} is True or False, not {value!r}")
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"decimal is '.' or ',', not {options.decimal!r}")
    if options.label is True:
        raise ValueError("label is True; say where it is: 'first', 'last' or a column's name")
    if options.delimiter is not None and not re.fullmatch(r"[\t !#-/:-@|~^]", options.delimiter):
        raise ValueError(f"delimiter is one sign, such as ',' or '\\t', not {options.delimiter!r}")
    checked_encoding(options.encoding)
    return options
