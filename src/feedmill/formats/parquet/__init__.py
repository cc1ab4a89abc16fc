"""Parquet, through pyarrow: single files, Hugging Face's layouts, and Spark and Hive folders.

A file is `PAR1`, row groups that hold a run of compressed pages for each column, and a footer
that lists them and ends with `PAR1`. A page may have a CRC-32, which is then checked.
"""

from feedmill.core.source import Source
from feedmill.formats.finding import files_of
from feedmill.formats.opening import with_sidecars
from feedmill.formats.parquet import delta
from feedmill.formats.parquet.partitions import partition_columns, values_in_paths
from feedmill.formats.parquet.writing import CODECS, ParquetWriter
from feedmill.formats.protocol import Format, ReadRequest, Splits
from feedmill.formats.tables import hub
from feedmill.formats.tables.opening import open_tables
from feedmill.storage.files import File
from feedmill.storage.places import Place

MAGIC = b"PAR1"


def _is_bookkeeping(file: File, place: Place) -> bool:
    """Spark's rule, which covers `_metadata`, `_delta_log` and `_change_data`."""
    if place.is_tree:
        return any(part.startswith("_") and "=" not in part for part in place.parts(file))
    return place.kind == "pattern" and (file.name.startswith("_") or delta.is_in_log(file))


def _data_files(place: Place) -> list[File]:
    files = files_of(FORMAT, place)
    if not files and place.is_tree:  # Hive and Athena give their files no suffix.
        bare = [f for f in place.files if "." not in f.name and not _is_bookkeeping(f, place)]
        if bare and bare[0].is_local and bare[0].on_disk() and _starts_as_parquet(bare[0]):
            files = bare
    return [file for file in files if not _is_bookkeeping(file, place)]


def _starts_as_parquet(file: File) -> bool:
    try:
        return file.read(0, len(MAGIC)) == MAGIC
    except OSError:  # It is most likely no data at all.
        return False


def _find(place: Place) -> Splits:
    return hub.hub_splits(place, _data_files(place))


def _companions(place: Place) -> list[File]:
    return [f for f in place.files if f.name in hub.METADATA_NAMES or _is_bookkeeping(f, place)]


def _read(request: ReadRequest) -> Source:
    from feedmill.formats.parquet.shard import ParquetShard

    place, reasons = request.place, request.decisions.reasons
    every = [file for files in request.splits.values() for file in files]
    features = hub.features_for(request)
    log = delta.replay_logs(request)
    values = values_in_paths(every, place) | log.values
    partitions = partition_columns(values, log.text_columns, request.schema)
    if names := next(iter(partitions.values())):
        reasons["partitions"] = f"the folders' names give the columns {', '.join(names)}"
    shards = [
        ParquetShard(file, sidecar, features, partitions[file])
        for file, sidecar in with_sidecars(request)
        if file not in log.uncommitted
    ]
    return open_tables(shards, request)


FORMAT = Format(
    "parquet",
    "a Parquet file",
    r"\.(parquet|parq|pq)",
    rb"(?s)PAR1.{0,32}[\0-\x08\x15]",  # Thrift follows, so that no text is taken for it.
    writer=ParquetWriter,
    may_be_stray=True,
    gives_way=True,
    companions=_companions,
    is_columnar=True,
    keeps_encoded_images=True,
    inner_compressions=CODECS,
    find=_find,
    read=_read,
)
