"""Plain text, with a row for each line. Any file could be that, so it is never guessed."""

import re

from feedmill.casting import objects
from feedmill.core.columns import Batch
from feedmill.core.field import Field, Schema, require_columns
from feedmill.core.source import Source
from feedmill.formats.finding import by_split, with_splits
from feedmill.formats.opening import with_sidecars
from feedmill.formats.protocol import Format, ReadRequest, Splits
from feedmill.formats.sharded_source import ShardedSource
from feedmill.formats.tables.line_shard import BadRowsError, LineShard, with_schema
from feedmill.formats.tables.lines import Records, TextFile, not_encoded
from feedmill.storage.compression import without_suffix
from feedmill.storage.places import SIDECAR_SUFFIX, Place


class TextShard(LineShard):
    def parse(self, records: Records, schema: Schema) -> Batch:
        lines = records.texts()
        if schema["text"].dtype is bytes:
            return {"text": objects(lines)}
        texts, reasons = [], {}
        for row, line in enumerate(lines):
            try:
                texts.append(line.decode())
            except UnicodeError as error:
                reasons[row] = f": {not_encoded('utf-8', error)}"
        if reasons:
            raise BadRowsError(reasons, "encoding")
        return {"text": objects(texts)}


def find(place: Place) -> Splits:
    """In a folder, the .txt files if there are any."""
    files = [file for file in place.files if not file.name.endswith(SIDECAR_SUFFIX)]
    named = [file for file in files if re.search(r"(?i)\.te?xt$", without_suffix(file.name))]
    return by_split(place, with_splits(named if named and place.is_tree else files, place))


def read(request: ReadRequest, *, encoding: str | None = None) -> Source:
    """`schema={"text": Field(bytes)}` gives the lines undecoded."""
    is_raw = request.schema.get("text") == Field(bytes)
    schema = {"text": Field(bytes if is_raw else str)}
    require_columns(request.columns or (), schema)
    shards = [TextShard(TextFile(file, encoding)) for file, _ in with_sidecars(request)]
    return ShardedSource(with_schema(shards, schema, request), schema)


FORMAT = Format("text", "plain text", is_guessed=False, find=find, read=read)
