"""CSV: images with a cell for each pixel, as MNIST is passed around, and ordinary tables.

    text      bytes to records to cells, as RFC 4180 has it
    cells     cells to typed values, and text that a spreadsheet will not run
    dialect   the delimiter, the title, the header and the decimal sign
    layout    which cells make which column
    survey    the columns' types
    parsing   records to a batch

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
