"""What a pass over Examples has seen of each key, and the Field that follows from it."""

import json
from typing import NamedTuple

import numpy as np

from feedmill.codecs import images
from feedmill.core.decoding import common_field
from feedmill.core.field import IMAGE_ENCODINGS, Field
from feedmill.errors import RowError, SchemaError
from feedmill.formats.tfrecord import cells
from feedmill.formats.tfrecord.cells import Key
from feedmill.formats.tfrecord.framing import Records
from feedmill.formats.tfrecord.message import KIND_NAMES, WireError, parse_example
from feedmill.kernels.codes import BYTES, COUNT, FLOAT, INT64, KIND, Array, Ints

# A feature list whose name is also in the context is the column `feature_lists/NAME`.
LIST_PREFIX = "feature_lists/"
_DTYPES = {BYTES: bytes, FLOAT: np.float32, INT64: np.int64}
_MOST_CELLS = 1 << 20


class KeySurvey(NamedTuple):
    """One key, in all the lists that it had: one in each record, or one in each step."""

    is_sequence: bool
    fewest: int
    most: int
    kinds: frozenset[tuple[int, bool]]  # Each with whether such a list had values.
    headers: frozenset[images.Header] | None  # None once a value was no image.

    def __or__(self, other: "KeySurvey") -> "KeySurvey":
        both = None not in (self.headers, other.headers)
        headers = _few(self.headers | other.headers) if both else None  # type: ignore[operator]
        fewest, most = min(self.fewest, other.fewest), max(self.most, other.most)
        return KeySurvey(self.is_sequence, fewest, most, self.kinds | other.kinds, headers)


_NO_LISTS = KeySurvey(True, 2**62, 0, frozenset(), None)
_ABSENT = KeySurvey(False, 0, 0, frozenset(), None)


def _few(headers: frozenset[images.Header]) -> frozenset[images.Header]:
    """Two sizes of each kind of image are enough to know that sizes vary."""
    kept: dict[tuple[object, ...], list[images.Header]] = {}
    for header in sorted(headers):
        kept.setdefault((header.encoding, header.dtype, header.channels), []).append(header)
    return frozenset(header for alike in kept.values() for header in alike[:2])


class ExampleSurvey:
    def __init__(self) -> None:
        self.keys: dict[Key, KeySurvey] = {}
        self.examples = 0
        self.others = 0  # Records that are no Examples.
        self.bytes = 0

    def add(self, records: Records) -> None:
        self.bytes += int(records.sizes.sum())
        at = 0
        while at < len(records.starts):
            # Few records at first, until it is known how many keys each of them adds cells for.
            count = max(1, min(_MOST_CELLS // (len(self.keys) + 1), 16 + 16 * self.examples))
            part = records.part(slice(at, at + count))
            try:
                self._add_examples(part)
            except RowError as error:
                if not error.is_damage:
                    raise SchemaError(str(error)) from None
                is_example = np.array(list(map(_is_example, part.payloads())))
                self.others += int((~is_example).sum())
                self._add_examples(part.part(is_example))
            at += count

    def _add_examples(self, records: Records) -> None:
        if not len(records.starts):
            return
        located, part = cells.locate(records, list(self.keys), finds_others=True), ExampleSurvey()
        part.examples = len(records.starts)
        for key, found in located.cells.items():
            may_be_image = key not in self.keys or self.keys[key].headers is not None
            part.keys[key] = _seen(located.records.buffer, found, key[1], may_be_image)
        self.merge(part)

    def merge(self, other: "ExampleSurvey") -> None:
        for key in dict.fromkeys([*self.keys, *other.keys]):
            lacking = _NO_LISTS if key[1] else _ABSENT
            first, *rest = [s.keys.get(key, lacking) for s in (self, other) if s.examples]
            self.keys[key] = first | rest[0] if rest else first
        self.examples += other.examples
        self.others += other.others
        self.bytes += other.bytes

    def columns(self) -> dict[str, KeySurvey]:
        """By column name, in sorted order: the order of keys in a record means nothing."""
        return {
            LIST_PREFIX * (is_sequence and (name, False) in self.keys) + name: seen
            for (name, is_sequence), seen in sorted(self.keys.items(), key=lambda item: item[0])
        }

    def to_bytes(self) -> bytes:
        keys = [(name, *seen) for (name, _), seen in self.keys.items()]
        return json.dumps([self.examples, self.others, self.bytes, keys], default=sorted).encode()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "ExampleSurvey":
        survey = cls()
        survey.examples, survey.others, survey.bytes, keys = json.loads(stored)
        for name, is_sequence, fewest, most, kinds, headers in keys:
            headers = None if headers is None else frozenset(images.Header(*h) for h in headers)
            seen = KeySurvey(is_sequence, fewest, most, frozenset(map(tuple, kinds)), headers)
            survey.keys[name, is_sequence] = seen
        return survey


def _is_example(payload: bytes) -> bool:
    try:
        parse_example(payload)
    except WireError:
        return False
    return True


def _seen(buffer: Array, found: Ints, is_sequence: bool, may_be_image: bool) -> KeySurvey:
    lists = cells.steps_of(buffer, found) if is_sequence else found
    if not len(lists):
        return _NO_LISTS
    counts = lists[:, COUNT]
    codes = np.flatnonzero(np.bincount(2 * lists[:, KIND] + (counts > 0))).tolist()
    kinds = frozenset((code // 2, bool(code % 2)) for code in codes if code // 2)
    seen = KeySurvey(is_sequence, int(counts.min()), int(counts.max()), kinds, None)
    if (
        is_sequence
        or not may_be_image
        or (seen.fewest, seen.most) != (1, 1)
        or (BYTES, True) not in kinds
        or len(kinds) > 1
    ):
        return seen
    blobs = cells.bytes_of(buffer, cells.values_of(buffer, lists, BYTES))
    if not all(map(images.is_image, blobs)):
        return seen
    # An image with a broken header says nothing about the rest, and fails when it is decoded.
    return seen._replace(headers=_few(frozenset(filter(None, map(images.header_of, blobs)))))


def inferred_field(name: str, seen: KeySurvey, is_sample: bool) -> Field:
    kinds = {kind for kind, has_values in seen.kinds if has_values}
    if len(kinds) > 1:
        raise SchemaError(
            f"feature {name!r} holds {' and '.join(KIND_NAMES[k] for k in sorted(kinds))} values "
            "in different records, and no column can hold both. Leave it out with columns=, or "
            "read the records one by one with read_records and decode_example."
        )
    # Only GIFs or TIFFs may well be clips or volumes, so they stay bytes.
    is_image = any(header.encoding in IMAGE_ENCODINGS for header in seen.headers or ())
    if seen.headers and is_image and seen.fewest == 1:
        return common_field(seen.headers, sizes_may_vary=is_sample)
    dtype = _DTYPES[min(kinds or {kind for kind, _ in seen.kinds} or {BYTES})]
    shape: tuple[int | None, ...] = (None,)
    if seen.fewest == seen.most == 1 or seen.fewest > seen.most:
        shape = ()
    elif seen.fewest == seen.most > 0:
        shape = (seen.most,)
    return Field(dtype, (None, *shape), sequence=True) if seen.is_sequence else Field(dtype, shape)
