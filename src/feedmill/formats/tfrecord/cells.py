"""Running the decoding kernel, and falling back on the full parser where it asks for that."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from feedmill import kernels, limits
from feedmill.errors import RowError
from feedmill.formats.tfrecord.framing import Records
from feedmill.formats.tfrecord.message import Message, WireError, parse_example, serialize_message
from feedmill.kernels import codes
from feedmill.kernels.codes import BYTES, COUNT, FLOAT, MISSING, Array, Ints, Slot

# A feature's name, and whether it is among the feature lists.
Key: TypeAlias = tuple[str, bool]

_LOOKAHEAD = 8


class LocatedFeatures(NamedTuple):
    """For each key, a cell per record (see kernels.codes), pointing into `records`."""

    records: Records
    cells: dict[Key, Ints]


def cell_slot(key: Key, count: int) -> Slot:
    return Slot(key[0].encode(), key[1], MISSING, 0, np.zeros((count, 4), np.int64))


def locate(records: Records, keys: Sequence[Key], finds_others: bool) -> LocatedFeatures:
    """Where each key's values lie. With `finds_others`, also those of every other key.

    Raises RowError for a record that is no Example.
    """
    known = dict.fromkeys(keys)
    while True:
        slots = tuple(cell_slot(key, len(records.starts)) for key in known)
        status, row = kernels.run.decode_examples(*records, slots, finds_others)
        if status == codes.OK:
            return LocatedFeatures(
                records, {key: slot.out for key, slot in zip(known, slots, strict=True)}
            )
        if status == codes.IRREGULAR:
            rewritten = map(serialize_message, _parsed(records, row))
            records = Records.of([*records.part(slice(row)).payloads(), *rewritten])
            continue
        # Keys that are new in one record tend to be followed by more in the next.
        for message in _parsed(records, row, row + _LOOKAHEAD):
            known.update(dict.fromkeys(keys_of(message)))
        if len(known) > limits.FEATURES:
            raise RowError(
                f"the records have more than {limits.FEATURES:,} different keys. "
                "Name the ones that you need with schema= and columns=.",
                row,
            )


def _parsed(records: Records, start: int, stop: int | None = None) -> Iterator[Message]:
    for row, payload in enumerate(records.part(slice(start, stop)).payloads(), start):
        try:
            yield parse_example(payload)
        except WireError as error:
            raise RowError(
                f"the record is no Example: {error}. feedmill.read_records gives records as they "
                'are, and on_error="skip" leaves this one out.',
                row,
                is_damage=True,
            ) from None


def keys_of(message: Message) -> list[Key]:
    features = [(name, False) for name in message.features]
    return features + [(name, True) for name in message.feature_lists]


def steps_of(buffer: Array, cells: Ints) -> Ints:
    """A cell for each step of some feature lists."""
    steps = np.empty((cells[:, COUNT].sum(), 4), np.int64)
    kernels.run.locate_steps(buffer, cells, steps)
    return steps


def values_of(buffer: Array, cells: Ints, kind: int) -> Array:
    """The values of lists of one kind, end to end; for bytes, a (start, size) pair for each."""
    total = int(cells[:, COUNT].sum())
    out = np.empty(
        (total, 2) if kind == BYTES else total, np.float32 if kind == FLOAT else np.int64
    )
    if total:
        kernels.run.read_values(
            buffer, cells if cells[:, COUNT].all() else cells[cells[:, COUNT] > 0], out
        )
    return out


def bytes_of(buffer: Array, spans: Ints) -> list[bytes]:
    return kernels.run.slice_bytes(buffer, *np.ascontiguousarray(spans.T))
