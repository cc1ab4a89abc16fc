"""CSV: images with a cell for each pixel, as MNIST is passed around, and ordinary tables.

    quoting   where records end, and rows that RFC 4180 does not allow
    cells     what one cell holds, and text that a spreadsheet will not run
    dialect   the delimiter, the title, the header and the decimal sign
    layout    which cells make which column
    grid      records to cells, by pyarrow
    numbers   many cells to numbers
    parsing   cells to columns
    shard     one file
    survey    the columns' types
    opening   one split

A file that `write` left with its sidecar needs no guess of any kind.
"""

from feedmill.formats.csv import reading, writing
from feedmill.formats.protocol import Format

FORMAT = Format(
    "csv",
    "a CSV file",
    r"\.[ct]sv",
    writer=writing.CsvWriter,
    sniff=reading.looks_like_table,
    may_be_stray=True,
    read=reading.read,
)
