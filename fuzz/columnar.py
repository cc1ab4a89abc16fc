"""Parquet and Arrow. pyarrow parses most of them; this is about what feedmill makes of that."""

import json
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

from fuzz.outcomes import opened
from fuzz.samples import PIXELS, encoded


def _tables():
    """Small ones, so that their files stay within the fuzzer's longest input."""
    yield pa.table({"n": [1, None, 3], "s": ["a", "é", ""], "t": pa.array([1, 2, 3], "date32")})
    yield pa.table({"l": [[{"a": 1.5}], None], "w": pa.array(["a", "b"]).dictionary_encode()})
    yield pa.table(
        {
            "d": pa.array([1, None], pa.decimal128(20, 2)),
            "t": pa.array([1, 2], pa.timestamp("ms", "UTC")),
        }
    )
    maps = pa.array([[("k", [True, None])]], pa.map_(pa.string(), pa.list_(pa.bool_(), 2)))
    yield pa.table({"m": maps, "v": pa.array(["more than twelve bytes"], pa.string_view())})
    features = {"i": {"_type": "Image"}, "c": {"_type": "ClassLabel", "names": ["a", "b"]}}
    yield pa.table(
        {"i": [{"bytes": encoded(PIXELS[0]), "path": "a.png"}], "c": [1]},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )


class Parquet:
    """The seeds have no page checksums, which would hide the decoders."""

    def seeds(self):
        for table in _tables():
            for options in ({"compression": "none"}, {"data_page_version": "2.0"}):
                pq.write_table(table, out := pa.BufferOutputStream(), 2, **options)
                yield out.getvalue().to_pybytes()

    def check(self, data):
        opened({"a.parquet": data}, "a.parquet")


class Arrow:
    def seeds(self):
        for table in _tables():
            for begin, codec in ((pa.ipc.new_file, "lz4"), (pa.ipc.new_stream, None)):
                options = pa.ipc.IpcWriteOptions(compression=codec)
                with begin(out := pa.BufferOutputStream(), table.schema, options=options) as writer:
                    writer.write_table(table, 2)
                yield out.getvalue().to_pybytes()

    def check(self, data):
        whole = opened({"a.arrow": data}, "a.arrow")
        with mock.patch("feedmill.formats.arrow.shard.WHOLE_BATCH_BYTES", 0):
            in_parts = opened({"a.arrow": data}, "a.arrow")
        assert whole == in_parts or "error" in (whole[0], in_parts[0]), "the two ways disagree"
