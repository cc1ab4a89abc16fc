"""`layout="samples"`: each .npy or .npz file is one row."""

import dataclasses
import re
from collections.abc import Sequence

from feedmill.core.columns import Batch
from feedmill.core.field import Field, Schema, listed
from feedmill.core.source import Source
from feedmill.errors import remedied_by
from feedmill.formats.file_columns import CapturedSplits
from feedmill.formats.numpy.arrays import NpyArray, members_of
from feedmill.formats.opening import agreed_schema, checked, without_bad_rows
from feedmill.formats.protocol import ReadRequest, Splits
from feedmill.formats.shard import Shard
from feedmill.formats.sharded_source import ShardedSource
from feedmill.formats.split_names import split_in
from feedmill.kernels.codes import Ints
from feedmill.storage.files import File
from feedmill.storage.places import Place

# Folders that hold different things about the same samples.
_NO_CLASS = re.compile(r"(?i)mask|label|annotation|target|input|feature|image|\bgt\b|\b[xy]\b")


def with_classes(splits: Splits, place: Place) -> Splits:
    """If the files of each split lie in folders at one level, those are their classes."""
    folders = {
        file.path: [name for name in place.parts(file)[:-1] if not split_in(name)]
        for files in splits.values()
        for file in files
    }
    if len(set(map(len, folders.values()))) != 1:
        return splits
    levels = [names for names in zip(*folders.values(), strict=True) if len(set(names)) > 1]
    if len(levels) != 1:
        return splits
    if odd := [name for name in dict.fromkeys(levels[0]) if _NO_CLASS.search(name)]:
        message = (
            f"{place.path}: the folder {listed(odd)} seems to be no class. Open one folder, or say "
            'what the folders mean with pattern=, such as "{label}/*.npy"'
        )
        raise remedied_by(ValueError(message), "pattern")
    return CapturedSplits(splits, {"label": dict(zip(folders, levels[0], strict=True))})


def read(request: ReadRequest) -> Source:
    request.decisions.reasons["layout"] = "samples, a row for each file, as layout= says"
    shards = checked([_Sample(file, "data") for file in request.files], request)
    if _is_image(shards[0].infer_schema(None).get("data")):
        for shard in shards:
            shard.name = "image"
    schema = {
        name: request.schema.get(name, _whole_arrays(field))
        for name, field in agreed_schema(shards, request).items()
    }
    return without_bad_rows(ShardedSource(shards, schema), request)


def _is_image(field: Field | None) -> bool:
    if field is None or field.dtype != "uint8":
        return False
    return len(field.shape) == 2 or (len(field.shape) == 3 and (field.shape[2] or 0) <= 4)


def _whole_arrays(field: Field) -> Field:
    """Samples that vary beyond their first axis come as an array each, not as nested lists."""
    is_image = field.dtype in ("uint8", "uint16") and field.shape[:2] == (None, None)
    is_varied = None in field.shape[1:] and not is_image
    return dataclasses.replace(field, encoding="tensor") if is_varied else field


class _Sample(Shard):
    prefers_scan = False

    def __init__(self, file: File, name: str) -> None:
        super().__init__(file)
        self.name = name  # The column of a file with one array.
        self.length = 1

    def _arrays(self, names: Sequence[str] | None = None) -> dict[str, NpyArray]:
        members = members_of(self.file) or {"arr_0": self.file}
        if list(members) == ["arr_0"]:
            members = {self.name: members["arr_0"]}
        arrays = {n: NpyArray(file) for n, file in members.items() if names is None or n in names}
        for array in arrays.values():
            array.check_type()
        return arrays

    def infer_schema(self, most_bytes: int | None) -> Schema:
        return {name: Field(array.dtype, array.shape) for name, array in self._arrays().items()}

    def count(self) -> int:
        self._arrays()
        return 1

    def take(self, rows: Ints, schema: Schema) -> Batch:
        arrays = self._arrays(list(schema))
        return {name: array.read()[None].repeat(len(rows), 0) for name, array in arrays.items()}
