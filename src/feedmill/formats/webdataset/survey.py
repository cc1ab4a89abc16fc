"""What a pass over samples has seen of each field, and the columns that follow from it."""

import contextlib
import dataclasses
import functools
import json
from collections import Counter
from collections.abc import Generator, Iterable
from typing import Any

import numpy as np

from feedmill import limits
from feedmill.codecs import images
from feedmill.core.decoding import common_field
from feedmill.core.field import IMAGE_ENCODINGS, Field, Shape
from feedmill.core.fitting import field_of, or_missing, widened
from feedmill.errors import SchemaError
from feedmill.formats.webdataset import fields
from feedmill.formats.webdataset.columns import Layout
from feedmill.formats.webdataset.fields import DECODERS, IMAGES, INTEGERS, PHOTOS
from feedmill.formats.webdataset.samples import FIELD, LINK, SIZE, Samples
from feedmill.formats.webdataset.shard import Block, TarShard
from feedmill.storage.bombs import LimitError
from feedmill.storage.cache import CacheEntry

_MOST_KEYS = 1000  # An object with more serves as a dictionary, and stays one column.
_PIECE_BYTES = 8 << 20
_HEADER_BYTES = 1024  # What a member takes in a tar besides its content, about.
_OTHER = "other"  # The type of a value that no column of numbers or text can hold.
_TYPES = {bool: "bool", float: "float64", str: "str", bytes: "bytes"}


@dataclasses.dataclass
class Seen:
    """The values of one column, of one shard or of several."""

    count: int = 0  # Nulls are not counted.
    # By family ("image", "array" or "value"), type and rank: the sides that all of those share.
    shapes: dict[str, Shape] = dataclasses.field(default_factory=dict)

    def note(self, kind: str, shape: Shape, count: int = 1) -> None:
        self.count += count
        if (known := self.shapes.setdefault(kind, shape)) != shape:
            self.shapes[kind] = tuple(
                a if a == b else None for a, b in zip(known, shape, strict=True)
            )

    def merge(self, other: "Seen") -> None:
        self.count += other.count
        for kind, shape in other.shapes.items():
            self.note(kind, tuple(shape), 0)


class Survey:
    def __init__(self) -> None:
        self.samples = 0
        self.bytes = 0
        self.present: Counter[str] = Counter()  # By field, like the next two.
        self.undecodable: Counter[str] = Counter()
        self.columns: dict[str, dict[str, Seen]] = {}
        self.has_several_photos = False  # In one sample.
        self.scattered_key: str | None = None  # One whose members do not lie together.

    def add(self, block: Block) -> None:
        samples = block.samples
        table, rows = samples.table, samples.row_of_each_member()
        self.samples += samples.rows
        self.bytes += int(table[:, SIZE].sum()) + _HEADER_BYTES * len(table)
        is_photo = np.array([field in PHOTOS for field in samples.fields], bool)[table[:, FIELD]]
        self.has_several_photos |= bool((np.diff(rows[is_photo]) == 0).any())
        for number in np.unique(table[:, FIELD]).tolist():
            field, members = samples.fields[number], np.flatnonzero(table[:, FIELD] == number)
            self.present[field] += len(np.unique(rows[members]))
            if fields.extension_of(field) not in (*DECODERS, *IMAGES):
                continue
            members = members[table[members, SIZE] != LINK]
            blobs = block.contents(members, rows[members])
            unpack = fields.Unpacker(blobs) if fields.is_packed(field) else bytes
            for member, blob in zip(members.tolist(), blobs, strict=True):
                try:
                    self._look(field, unpack(blob))
                except LimitError as error:
                    name = block.member_name(member, rows[member])
                    raise fields.placed(error, block.files[0].path, name) from None
                except fields.MALFORMED:
                    self.undecodable[field] += 1

    def _look(self, field: str, blob: bytes) -> None:
        columns, extension = self.columns.setdefault(field, {}), fields.extension_of(field)
        if extension in IMAGES:
            if (header := images.header_of(blob)) is None:
                raise ValueError
            kind = f"image {header.encoding} {header.dtype} {header.channels}"
            columns.setdefault(field, Seen()).note(kind, (header.height, header.width))
            return
        for name, value in fields.leaves(field, DECODERS[extension](blob)).items():
            if name not in columns and len(columns) > _MOST_KEYS:
                continue
            seen = columns.setdefault(name, Seen())
            if isinstance(value, np.ndarray):
                dtype = field_of(value.reshape(-1)).dtype
                seen.note(f"array {_TYPES.get(dtype, dtype)} {value.ndim}", value.shape)
            elif value is not None:
                seen.count += 1
                for type_name, depth in _types_in(value):
                    seen.note(f"value {type_name} {depth}", (None,) * depth, 0)

    def merge(self, other: "Survey") -> None:
        self.samples += other.samples
        self.bytes += other.bytes
        self.present += other.present
        self.undecodable += other.undecodable
        self.has_several_photos |= other.has_several_photos
        self.scattered_key = self.scattered_key or other.scattered_key
        for field, columns in other.columns.items():
            for name, seen in columns.items():
                self.columns.setdefault(field, {}).setdefault(name, Seen()).merge(seen)

    def to_bytes(self) -> bytes:
        return json.dumps(vars(self), default=vars).encode()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Survey":
        survey = cls()
        vars(survey).update(json.loads(stored))
        survey.present, survey.undecodable = Counter(survey.present), Counter(survey.undecodable)
        plain: Any = survey.columns
        survey.columns = {
            f: {n: Seen(**seen) for n, seen in own.items()} for f, own in plain.items()
        }
        return survey


def _types_in(value: Any) -> set[tuple[str, int]]:
    """Each type with the depth of lists that it lies at. An empty list has the type "any"."""
    found, level = set(), [value]
    for depth in range(limits.RANK - 1):
        for kind in set(map(type, level)) - {list, int}:
            found.add((_TYPES.get(kind, _OTHER), depth))
        if integers := [item for item in level if type(item) is int]:
            reach = max(max(integers), ~min(integers))
            found.add(
                ("int" if reach <= 2**53 else "int64" if reach < 2**63 else _wide(integers), depth)
            )
        lists = [item for item in level if type(item) is list]
        if not (level := [item for inner in lists for item in inner]):
            return found | ({("any", depth + 1)} if lists else set())
    return {(_OTHER, 0)}


def _wide(integers: list[int]) -> str:
    return "uint64" if min(integers) >= 0 and max(integers) < 2**64 else _OTHER


def survey_of(shard: TarShard, most_bytes: int | None) -> Survey:
    """What a shard's samples hold: all of them, or about so many bytes."""

    def compute() -> bytes:
        survey, fields_by_key = Survey(), dict[str, set[str]]()
        with contextlib.closing(_looked_at(shard, most_bytes)) as blocks:
            for block in blocks:
                survey.add(block)
                survey.scattered_key = survey.scattered_key or _scattered(
                    block.samples, fields_by_key
                )
                if shard.is_streamed and most_bytes is not None and survey.bytes >= most_bytes:
                    break
        return survey.to_bytes()

    kind = f"fields-{most_bytes or 'all'}{'-intact' * shard.is_damaged}"
    stored = CacheEntry([shard.file], kind, version=1).get_or_compute(compute)
    survey = Survey.from_bytes(bytes(stored))
    if most_bytes is None and not shard.is_damaged:
        shard.confirm(survey.samples)
    shard.sample_size = survey.bytes // max(1, survey.samples)
    return survey


def _looked_at(shard: TarShard, most_bytes: int | None) -> Generator[Block]:
    if shard.is_streamed:
        yield from shard.blocks(0, None)
        return
    block = shard.whole()
    block = block.take(slice(block.samples.rows - len(shard.bad_rows)))
    if not block.samples.rows:
        return
    table, firsts = block.samples.table, block.samples.members.offsets[:-1]
    sizes = np.add.reduceat(table[:, SIZE] + _HEADER_BYTES, firsts)
    rows = np.arange(len(sizes))
    if most_bytes is not None:
        # The index tells which fields each sample has, so one of every sort is among those seen.
        # A sum of such roots differs for each set of fields.
        sorts = np.add.reduceat(np.sqrt(table[:, FIELD] + np.pi), firsts).round(9)
        odd = np.unique(sorts, return_index=True)[1][:_MOST_KEYS]
        rows = np.union1d(rows[np.cumsum(sizes) - sizes < most_bytes], odd)
    pieces = np.flatnonzero(np.diff(np.cumsum(sizes[rows]) // _PIECE_BYTES)) + 1
    yield from map(block.take, np.split(rows, pieces))


def _scattered(samples: Samples, fields_by_key: dict[str, set[str]]) -> str | None:
    """A key that comes again with other fields. Keys that merely repeat are harmless."""
    names = [samples.fields[number] for number in samples.table[:, FIELD].tolist()]
    bounds = samples.members.offsets.tolist()
    for key, first, stop in zip(samples.key_texts(), bounds, bounds[1:], strict=False):
        own = set(names[first:stop])
        if own.isdisjoint(fields_by_key.setdefault(key, own)):
            return key
    return None


def inferred_layout(survey: Survey, is_sample: bool) -> tuple[Layout, dict[str, str]]:
    """The columns, and a reason for each decision that is worth telling."""
    layout, reasons = Layout(), {}
    photos = [field for field in PHOTOS if field in survey.present]
    image_fields = PHOTOS if not survey.has_several_photos else (photos[0],)
    groups: dict[str, tuple[str, ...]] = {}
    for field in sorted(survey.present):
        if field in image_fields and "image" not in survey.present:
            groups["image"] = image_fields
        else:
            groups["label" if field == "cls" and "label" not in survey.present else field] = (
                field,
            )
    if survey.has_several_photos and "image" in groups:
        reasons["image"] = f"the {photos[0]} field; the other pictures keep their fields' names"
    for name, group in sorted(groups.items(), key=lambda g: (g[0] != "image", g[0] != "label")):
        present = sum(survey.present[field] for field in group)
        broken = sum(survey.undecodable[field] for field in group)
        extension = fields.extension_of(group[0])
        columns = _columns_of(survey, name, group)
        found = {key: _field(seen, is_sample) for key, seen in columns.items()}
        is_whole = len(columns) > _MOST_KEYS or not columns or 2 * broken > present
        if is_whole or (None in found.values() and extension not in fields.JSON):
            is_text = extension in INTEGERS or (extension in fields.JSON and 2 * broken <= present)
            columns, found = (
                {name: Seen(present - broken)},
                {name: Field(str if is_text else bytes)},
            )
            layout.as_stored.add(name)
            if extension in fields.PICKLES:
                reasons[name] = "bytes, since unpickling could run code"
            elif extension in (*DECODERS, *IMAGES):
                reasons[name] = f"left as it is stored, since it makes no columns as {extension}"
        for key, own in found.items():
            if own is None:
                layout.as_json.add(key)
                reasons[key] = "JSON text, since no one type holds its values"
            own = own or Field(str)
            if (lacking := survey.samples - columns[key].count - broken) > 0:
                own = _or_missing(own)
                if key == name:
                    reasons[key] = f"{lacking:,} of {survey.samples:,} samples lack it: empty rows"
            layout.schema[key], layout.fields[key] = own, group
        layout.known.update(group, survey.columns.get(group[0], ()))
    return layout, reasons


def _columns_of(survey: Survey, name: str, group: Iterable[str]) -> dict[str, Seen]:
    columns: dict[str, Seen] = {}
    for field in group:
        for key, seen in survey.columns.get(field, {}).items():
            columns.setdefault(name if key == field else key, Seen()).merge(seen)
    # A null or an empty list in the place of an object is no column of its own.
    parents = {key[:at] for key in columns for at, letter in enumerate(key) if letter == "/"}
    return {
        key: seen
        for key, seen in columns.items()
        if key not in parents or any(not kind.startswith("value any") for kind in seen.shapes)
    }


def _field(seen: Seen, is_sample: bool) -> Field | None:
    """None if no one Field holds the values."""
    kinds = [(*kind.split(), shape) for kind, shape in seen.shapes.items()]
    if not kinds:
        return Field(str)
    if kinds[0][0] == "image":
        return _image_field(seen, is_sample)
    typed: list[Any] = [kind for kind in kinds if kind[1] != "any"]
    depth = max(len(kind[-1]) for kind in kinds)
    types = {kind[1] for kind in typed}
    if _OTHER in types or any(len(kind[-1]) != depth for kind in typed):
        return None
    if kinds[0][0] == "array":
        dtypes = {"str": str, "bytes": bytes}
        try:
            return functools.reduce(widened, (Field(dtypes.get(k[1], k[1]), k[-1]) for k in typed))
        except (SchemaError, ValueError):
            return None
    if types & {"int64", "uint64", "float64"}:
        types.discard("int")  # Each of those holds the small integers exactly.
    if len(types) > 1:
        return None
    only = types.pop() if types else "str"
    return Field({"int": "int64", "str": str, "bytes": bytes}.get(only, only), (None,) * depth)


def _image_field(seen: Seen, is_sample: bool) -> Field:
    headers = []
    for kind, (height, width) in seen.shapes.items():
        _, encoding, dtype, channels = kind.split()
        headers.append(images.Header(encoding, dtype, height or 0, width or 0, int(channels)))
    return common_field(headers, is_sample or any(None in sides for sides in seen.shapes.values()))


def _or_missing(field: Field) -> Field:
    if field.encoding in IMAGE_ENCODINGS:  # In a list, a grey image needs its axis of channels.
        return dataclasses.replace(field, shape=(None, *(*field.shape, 1)[:3]))
    return field if None in field.shape[1:] else or_missing(field)
