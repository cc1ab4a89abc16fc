"""JSON Lines: an object in each line, whose keys are the columns.

finding   which files are of it
kinds     what the values at each key are, and the Arrow type that holds them
parsing   lines to an Arrow table
reading   the schema, and the shard
writing   batches to lines
"""

from feedmill.core.source import Source
from feedmill.formats.jsonl import finding, writing
from feedmill.formats.protocol import Format, ReadRequest


def read(request: ReadRequest, *, encoding: str | None = None) -> Source:
    from feedmill.formats.jsonl import reading  # It imports pyarrow.

    return reading.read(request, encoding)


FORMAT = Format(
    "jsonl",
    "a JSON Lines file",
    finding.SUFFIXES,
    writer=writing.JsonLinesWriter,
    may_be_stray=True,
    gives_way=True,
    find=finding.find,
    read=read,
)
