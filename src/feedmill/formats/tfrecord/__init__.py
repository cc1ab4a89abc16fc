"""TFRecord files of Examples, SequenceExamples or any other records.

framing, recovery, shard           records in a file
message, tensor                    one protobuf message
cells, shaping, decoding           a batch of Examples to columns; encoding is the way back
survey, features, schemas          where the schema comes from
tfds, assembly                     TensorFlow Datasets' shards, and its columns of several keys
finding, source, writing           the format itself; annotation is for `inspect --bytes`
records, examples                  public functions on single records
"""

from feedmill.formats.protocol import Format
from feedmill.formats.tfrecord import annotation, finding, framing, source, writing

FORMAT = Format(
    "tfrecord",
    "a TFRecord file",
    r"\.(tfrecords?|tfrec|tfr|records?)",
    writer=writing.TFRecordWriter,
    companions=finding.companions,
    keeps_encoded_images=True,
    annotate=annotation.annotate,
    compression_of=framing.compression_of,
    find=finding.find,
    owns_remote=finding.owns_remote,
    read=source.read,
)
