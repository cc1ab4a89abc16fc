"""What the tests of Parquet and Arrow share."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import feedmill as fm

IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def put(path, table, **options):
    """Writes a table or a dict of columns with pyarrow, in the format that the suffix says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(table)
    if path.suffix in (".arrow", ".arrows"):
        rows = options.pop("rows", None)
        begin = pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream
        with begin(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, rows)
    else:
        pq.write_table(table, path, row_group_size=options.pop("rows", None), **options)
    return path


def with_features(columns, **features):
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def encoded(pixels, format="png", **options):
    Image.fromarray(pixels).save(out := io.BytesIO(), format, **options)
    return out.getvalue()


def image_cells(blobs):
    return pa.array([blob and {"bytes": blob, "path": "a"} for blob in blobs], IMAGE)


def lists(batch):
    return {name: column.tolist() for name, column in batch.items()}


def scanned(dataset, size=7):
    batches = list(map(lists, fm.Loader(dataset, size)))
    return {name: [row for batch in batches for row in batch[name]] for name in dataset.schema}


def atoms(value):
    """The values that are not null, in order, whatever their nesting."""
    if isinstance(value, list | tuple | np.ndarray | fm.Ragged):
        return [atom for item in value for atom in atoms(item)]
    value = value.item() if isinstance(value, np.generic) else value
    return [] if value is None else ["nan" if value != value else value]


def at_path(value, names):
    """The part of one of pyarrow's Python values that a flat name stands for."""
    if isinstance(value, list):
        return [at_path(item, names) for item in value]
    if isinstance(value, tuple):
        value = dict(zip(("key", "value"), value, strict=True))
    return at_path(value[names[0]], names[1:]) if names and value is not None else value
