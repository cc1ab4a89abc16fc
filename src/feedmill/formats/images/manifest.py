"""An export's sidecar. It sums the files up, since a list of them would not be small.

version, format   1, "images"
columns           the image column and then, if there is one, the label column
records, bytes    the number of image files, and their total size
names             `names_digest` of their paths, in hex
"""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from feedmill.core.field import Schema
from feedmill.errors import FormatError, SchemaError
from feedmill.formats.sidecar import read_json, schema_from_json, schema_to_json
from feedmill.storage.files import File

VERSION = 1
UNFINISHED = json.dumps({"version": VERSION, "format": "images", "unfinished": True}).encode()
_REMEDY = "Restore it, or delete it to read the images by themselves."


class UnfinishedError(FormatError):
    """The folder's writer was stopped, or is still at work."""


class Manifest(NamedTuple):
    schema: Schema
    records: int
    size: int
    names: int

    def as_json(self) -> bytes:
        content = {
            "version": VERSION,
            "format": "images",
            "columns": schema_to_json(self.schema),
            "records": self.records,
            "bytes": self.size,
            "names": f"{self.names:x}",
        }
        return f"{json.dumps(content, indent=1)}\n".encode()

    def mismatch(self, paths: Sequence[str]) -> str | None:
        """How the folder's files differ, by name, from those that were written."""
        if len(paths) != self.records:
            return f"{self.records:,} images were written, but {len(paths):,} are here"
        if names_digest(paths) != self.names:
            return "images were moved or renamed after they were written"
        return None


def names_digest(names: Iterable[str]) -> int:
    """A sum of hashes, so that it can be gathered in parts and in any order."""
    # Some file systems and archivers take accented letters apart.
    spelled = (unicodedata.normalize("NFC", name).encode(errors="surrogatepass") for name in names)
    return sum(int.from_bytes(hashlib.sha256(name).digest()[:8]) for name in spelled)


def read_manifest(file: File) -> Manifest:
    content = read_json(file, _REMEDY)
    if content.get("unfinished"):
        raise UnfinishedError(
            "the folder is unfinished: its writer was stopped, or is still at work, so images may "
            "be missing. Write it again with overwrite=True.",
            file.path,
        )
    if content.get("version") != VERSION:
        found = f"the sidecar has version {content.get('version')!r:.20}, not {VERSION}"
        raise FormatError(f"{found}. Upgrade feedmill.", file.path)
    try:
        schema = schema_from_json(content["columns"])
        _, *labels = schema.values()
        if labels[1:] or any(f.shape or f.dtype.kind not in "iu" for f in labels):
            raise ValueError("the columns are not an image and a label")
        names = int(content["names"], 16)
        return Manifest(schema, int(content["records"]), int(content["bytes"]), names)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, SchemaError) as error:
        raise FormatError(
            f"the sidecar is damaged ({error!r:.200}). {_REMEDY}", file.path
        ) from None
