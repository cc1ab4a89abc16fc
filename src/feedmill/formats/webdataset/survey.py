"""What a pass over samples has seen of each field, and the columns that follow from it."""

import contextlib
import dataclasses
import functools
import json
from collections import Counter, defaultdict
from collections.abc import Generator
from typing import Any

import numpy as np

from feedmill.codecs import images
from feedmill.core.columns import innermost
from feedmill.core.decoding import common_field
from feedmill.core.field import IMAGE_ENCODINGS, Field
from feedmill.core.fitting import field_of, or_missing, widened
from feedmill.errors import SchemaError
from feedmill.formats.sidecar import field_from_json, field_to_json
from feedmill.formats.webdataset import fields
from feedmill.formats.webdataset.columns import ColumnSpec
from feedmill.formats.webdataset.fields import DECODERS, IMAGES, MALFORMED, PHOTOS
from feedmill.formats.webdataset.samples import FIELD, LINK, SIZE, Members, Samples, StoredSamples
from feedmill.formats.webdataset.shard import TarShard
from feedmill.storage.cache import CacheEntry

_MOST_KEYS = 1000  # An object with more serves as a dictionary, and stays one column.
_PIECE_BYTES = 8 << 20
_HEADER_BYTES = 1024  # What a member takes in a tar besides its content, about.


@dataclasses.dataclass
class ColumnSurvey:
    count: int = 0  # Nulls are not counted.
    types: set[Field | None] = dataclasses.field(default_factory=set)  # None if no Field fits.
    extremes: list[int] = dataclasses.field(default_factory=list)  # Of plain whole numbers.
    has_empty_lists: bool = False  # Where they were all that a piece had, so no type shows them.

    def add(self, values: list[Any]) -> None:
        self.count += len(values)
        if all(type(value) is list and not value for value in values):
            self.has_empty_lists |= bool(values)
            return
        try:
            if isinstance(values[0], images.Header):
                self.types.add(common_field(values))
            elif isinstance(values[0], np.ndarray):
                unlike = {(array.dtype, array.shape): array for array in values}.values()
                self.types.add(_widest({field_of(array[None]) for array in unlike}))
            else:
                field = field_of(column := fields.column_of(values))
                if (flat := innermost(column)).dtype.kind in "iu":
                    self.extremes += int(flat.min(initial=0)), int(flat.max(initial=0))
                    field = Field("int64", field.shape)
                self.types.add(field)
        except MALFORMED:
            self.types.add(None)

    def merge(self, other: "ColumnSurvey") -> None:
        self.count += other.count
        self.types |= other.types
        self.extremes += other.extremes
        self.has_empty_lists |= other.has_empty_lists

    def field(self, is_sample: bool) -> Field | None:
        if seen := [field for field in self.types if field and field.encoding]:
            rows: list[Any] = [(f.encoding, f.dtype.name, *(*f.shape, 1)[:3]) for f in seen]
            return common_field(map(images.Header._make, rows), is_sample)
        if not self.types:
            return Field(str, (None,) * self.has_empty_lists)
        if (field := _widest(self.types)) is None or (self.has_empty_lists and not field.shape):
            return None
        low, high = min(self.extremes, default=0), max(self.extremes, default=0)
        if field.dtype == np.float64:
            return field if max(high, -low) <= 2**53 else None
        return field if high < 2**63 else Field("uint64", field.shape) if low >= 0 else None


def _widest(types: set[Field | None]) -> Field | None:
    """Unlike `widened`, it makes no number of a boolean, and no list of a single value."""
    if None not in types and len({(t.dtype == bool, len(t.shape)) for t in types if t}) <= 1:
        with contextlib.suppress(SchemaError):
            return functools.reduce(widened, filter(None, types))
    return None


class SampleSurvey:
    def __init__(self) -> None:
        self.samples = self.size = 0
        self.present: Counter[str] = Counter()  # By field, like the next two.
        self.undecodable: Counter[str] = Counter()
        self.columns: dict[str, dict[str, ColumnSurvey]] = defaultdict(dict)
        self.has_several_photos = False  # In one sample.
        self.scattered_key: str | None = None  # One whose members do not lie together.

    def add(self, stored: StoredSamples) -> None:
        samples = stored.samples
        table, rows = samples.table, samples.row_of_each_member()
        self.samples += samples.rows
        self.size += int((table[:, SIZE] + _HEADER_BYTES).sum())
        self.has_several_photos |= bool((np.diff(rows[samples.is_in(PHOTOS)]) == 0).any())
        for number in np.unique(table[:, FIELD]).tolist():
            field, is_own = samples.fields[number], table[:, FIELD] == number
            self.present[field] += len(np.unique(rows[is_own]))
            if fields.extension_of(field) in (*DECODERS, *IMAGES):
                self._add_field(field, Members(stored, is_own & (table[:, SIZE] != LINK)))

    def _add_field(self, field: str, members: Members) -> None:
        blobs, parts = members.contents(), defaultdict[str, list[Any]](list)
        unpack = fields.Gunzip(blobs) if fields.is_gzipped(field) else bytes
        decode = DECODERS.get(fields.extension_of(field), _header)
        for place, blob in enumerate(blobs):
            try:
                for name, value in fields.leaves(field, decode(unpack(blob))).items():
                    parts[name] += [value] * (value is not None)
            except MALFORMED as error:
                members.raise_if_limit(error, place)
                self.undecodable[field] += 1
        for name, values in parts.items():
            if len(self.columns[field]) <= _MOST_KEYS:
                self.columns[field].setdefault(name, ColumnSurvey()).add(values)

    def to_json(self) -> bytes:
        def plain(seen: ColumnSurvey) -> dict[str, Any]:
            return vars(seen) | {"types": [t and field_to_json(t) for t in seen.types]}

        return json.dumps(vars(self), default=plain).encode()

    def merge_json(self, other: dict[str, Any]) -> None:
        self.samples += other["samples"]
        self.present.update(other["present"])
        self.undecodable.update(other["undecodable"])
        self.has_several_photos |= other["has_several_photos"]
        self.scattered_key = self.scattered_key or other["scattered_key"]
        for field, columns in other["columns"].items():
            for name, own in columns.items():
                types = {t and field_from_json(t) for t in own["types"]}
                seen = ColumnSurvey(**own | {"types": types})
                self.columns[field].setdefault(name, ColumnSurvey()).merge(seen)


def _header(blob: bytes) -> images.Header:
    if (header := images.header_of(blob)) is None:
        raise ValueError
    return header


def survey_of(shard: TarShard, most_bytes: int | None) -> dict[str, Any]:
    """For `merge_json`, what a shard's samples hold: all of them, or about so many bytes."""

    def compute() -> bytes:
        survey, fields_by_key = SampleSurvey(), dict[str, set[str]]()
        with contextlib.closing(_pieces(shard, most_bytes)) as pieces:
            for piece in pieces:
                survey.add(piece)
                survey.scattered_key = survey.scattered_key or _scattered(
                    piece.samples, fields_by_key
                )
                if shard.is_streamed and most_bytes is not None and survey.size >= most_bytes:
                    break
        return survey.to_json()

    kind = f"fields-{most_bytes or 'all'}{'-intact' * shard.is_damaged}"
    found = json.loads(bytes(CacheEntry([shard.file], kind, version=2).get_or_compute(compute)))
    if most_bytes is None and not shard.is_damaged:
        shard.confirm(found["samples"])
    shard.sample_size = found["size"] // max(1, found["samples"])
    return dict(found)


def _pieces(shard: TarShard, most_bytes: int | None) -> Generator[StoredSamples]:
    for stored in shard.pieces(0, None):
        samples = stored.samples
        rows = np.arange(samples.rows - len(shard.bad_rows))
        owners = samples.row_of_each_member()
        sizes = np.bincount(owners, samples.table[:, SIZE] + _HEADER_BYTES)
        if most_bytes is not None and not shard.is_streamed:
            # The index tells of samples that have a rare field or lack one, so some are seen.
            rare = owners[np.unique(samples.table[:, FIELD], return_index=True)[1]]
            odd = np.unique(samples.members.lengths, return_index=True)[1]
            is_early = (np.cumsum(sizes) - sizes)[rows] < most_bytes
            rows = rows[is_early | np.isin(rows, rare[:_MOST_KEYS]) | np.isin(rows, odd)]
        cuts = np.flatnonzero(np.diff(np.cumsum(sizes[rows]) // _PIECE_BYTES)) + 1
        yield from map(stored.take, np.split(rows, cuts))


def _scattered(samples: Samples, fields_by_key: dict[str, set[str]]) -> str | None:
    """A key that comes again with other fields. Keys that merely repeat are harmless."""
    for key, own in samples.named():
        if fields_by_key.setdefault(key, set(own)).isdisjoint(own):
            return key
    return None


def inferred_columns(
    survey: SampleSurvey, is_sample: bool
) -> tuple[dict[str, ColumnSpec], dict[str, str]]:
    """The columns, and a reason for each decision that is worth telling."""
    specs, reasons = dict[str, ColumnSpec](), {}
    for name, group in _groups(survey).items():
        present = sum(survey.present[field] for field in group)
        broken = sum(survey.undecodable[field] for field in group)
        extension = fields.extension_of(group[0])
        found = _found_in(survey, name, group, is_sample)
        is_mixed = any(field is None for field, _ in found.values())
        is_json = extension in fields.JSON and 2 * broken <= present
        is_stored = not 0 < len(found) <= _MOST_KEYS or 2 * broken > present
        if is_stored := is_stored or (is_mixed and not is_json):
            is_text = is_json or extension in fields.INTEGERS
            found = {name: (Field(str if is_text else bytes), present - broken)}
            if extension in fields.PICKLES:
                reasons[name] = "bytes, since unpickling could run code"
            elif extension in (*DECODERS, *IMAGES):
                reasons[name] = f"left as it is stored, since it makes no columns as {extension}"
        for key, (own, count) in found.items():
            field = own or Field(str)
            if own is None:
                reasons[key] = "JSON text, since no one type holds its values"
            if (lacking := survey.samples - count - broken) > 0:
                field = _or_missing(field)
                if key == name:
                    reasons[key] = f"{lacking:,} of {survey.samples:,} samples lack it: empty rows"
            specs[key] = ColumnSpec(field, group, "decoded" if own and not is_stored else "stored")
    if survey.has_several_photos and "image" in specs:
        reasons["image"] = f"the {specs['image'].fields[0]} field; other pictures keep their names"
    return specs, reasons


def _groups(survey: SampleSurvey) -> dict[str, tuple[str, ...]]:
    """Each field under its own name, but for those of `image` and `label`, which come first."""
    groups: dict[str, tuple[str, ...]] = {}
    if (photos := [f for f in PHOTOS if f in survey.present]) and "image" not in survey.present:
        groups["image"] = (photos[0],) if survey.has_several_photos else PHOTOS
    if "cls" in survey.present and "label" not in survey.present:
        groups["label"] = ("cls",)
    return groups | {f: (f,) for f in sorted(set(survey.present).difference(*groups.values()))}


def _found_in(
    survey: SampleSurvey, name: str, group: tuple[str, ...], is_sample: bool
) -> dict[str, tuple[Field | None, int]]:
    """For each column that some fields hold, its Field if it has one, and its number of values."""
    columns = defaultdict[str, ColumnSurvey](ColumnSurvey)
    for field in group:
        for key, seen in survey.columns[field].items():
            columns[name if key == field else key].merge(seen)
    # A null or an empty list in the place of an object is no column of its own.
    parents = {key[:at] for key in columns for at, letter in enumerate(key) if letter == "/"}
    kept = (pair for pair in columns.items() if pair[1].types or pair[0] not in parents)
    return {key: (seen.field(is_sample), seen.count) for key, seen in kept}


def _or_missing(field: Field) -> Field:
    if field.encoding in IMAGE_ENCODINGS:  # In a list, a grey image needs its axis of channels.
        return dataclasses.replace(field, shape=(None, *(*field.shape, 1)[:3]))
    return field if None in field.shape[1:] else or_missing(field)
