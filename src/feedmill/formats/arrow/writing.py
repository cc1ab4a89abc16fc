"""Batches as Arrow IPC files, which Feather files are too, as streams, or as a saved folder."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO

from feedmill.core.field import Schema
from feedmill.errors import FormatError
from feedmill.formats.protocol import WriteRequest
from feedmill.formats.sidecar import read_json
from feedmill.formats.tables.arrow_writing import TableWriter, hub_schema
from feedmill.formats.write_input import WriteInput
from feedmill.storage.drafts import Draft, Sink, Written, hidden_path
from feedmill.storage.volumes import volume_of

if TYPE_CHECKING:
    import pyarrow as pa

CODECS = ("none", "lz4", "zstd")
STATE, SPLITS, INFO = "state.json", "dataset_dict.json", "dataset_info.json"


class ArrowWriter(TableWriter):
    def __init__(self, data: WriteInput, request: WriteRequest) -> None:
        super().__init__(data, request, CODECS)
        self.is_stream = request.path.lower().endswith(".arrows")

    def write_batches(
        self, schema: "pa.Schema", batches: "Iterator[pa.RecordBatch]", out: BinaryIO
    ) -> None:
        import pyarrow as pa

        options = pa.ipc.IpcWriteOptions(compression=None if self.codec == "none" else self.codec)
        begin = pa.ipc.new_stream if self.is_stream else pa.ipc.new_file
        with begin(out, schema, options=options) as writer:
            for batch in batches:
                writer.write_batch(batch)


class SavedFolderWriter(ArrowWriter):
    """Streams, with the files that `datasets.load_from_disk` needs beside them."""

    def __init__(self, data: WriteInput, request: WriteRequest, *, split: str | None) -> None:
        super().__init__(data, request)
        self.is_stream, self._split = True, split

    def metadata_files(self, schema: Schema, files: Sequence[Written]) -> dict[str, bytes]:
        from feedmill.core.arrow.huggingface import features_of

        # `datasets` keeps the results of its maps under the fingerprint.
        content = repr([(file.size, file.crc32c, file.head_crc32c) for file in files])
        state: dict[str, object] = {
            "_data_files": [{"filename": os.path.basename(file.path)} for file in files],
            "_fingerprint": hashlib.sha256(content.encode()).hexdigest()[:16],
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": None,
        }
        info = {"features": features_of(hub_schema(schema))}
        return {
            STATE: json.dumps(state, indent=1).encode(),
            INFO: json.dumps(info, indent=1).encode(),
        }

    def after_publishing(self) -> None:
        """Add the split to the list, which the writers of other splits share."""
        if self._split is None:
            return
        root = os.path.dirname(os.path.dirname(self.request.path))
        path, volume, names = os.path.join(root, SPLITS), volume_of(root), []
        with volume.locked(root):
            with contextlib.suppress(FormatError, KeyError, TypeError, FileNotFoundError):
                names = list(map(str, read_json(volume.file(path), "")["splits"]))
            with Sink(draft := Draft(path, hidden_path(path), volume)) as sink:
                sink.write(
                    json.dumps({"splits": list(dict.fromkeys([*names, self._split]))}).encode()
                )
                sink.finish()
            volume.move([(draft.hidden_path, path)], True)
