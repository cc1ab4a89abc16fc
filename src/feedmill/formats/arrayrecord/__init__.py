"""ArrayRecord files, read through the `array-record` package. Their records are as a TFRecord's."""

import re

from feedmill.formats.arrayrecord import riegeli, source
from feedmill.formats.finding import files_of, sets_of
from feedmill.formats.protocol import Format, Splits
from feedmill.formats.registry import format_by_suffix
from feedmill.formats.tfrecord import tfds
from feedmill.storage import shards
from feedmill.storage.compression import peek
from feedmill.storage.places import Place


def _find(place: Place) -> Splits:
    found = set(files_of(FORMAT, place))
    # Shards are often written with no suffix at all.
    numbered = [f for f in place.files if "-of-" in f.name and f.is_local and shards.parse(f.name)]
    for members in sets_of(numbered):
        is_unnamed = format_by_suffix(shards.set_name(members[0].name)) is None
        if is_unnamed and peek(members[0])[1].startswith(riegeli.SIGNATURE):
            found.update(members)
    return tfds.splits_of([file for file in place.files if file in found], place) if found else {}


def _owns_remote(place: Place) -> bool:
    metadata = set(tfds.metadata_files(place))
    data = [file for file in place.files if file not in metadata]
    return bool(data) and all(FORMAT.suffix_in(file.name) for file in data)


FORMAT = Format(
    "arrayrecord",
    "an ArrayRecord file",
    r"\.(array[_-]?records?|arecord)(-\d+-of-\d+)?",
    re.escape(riegeli.SIGNATURE),
    companions=tfds.metadata_files,
    find=_find,
    owns_remote=_owns_remote,
    read=source.read,
)
