"""From lines to an Arrow table.

pyarrow parses them to a type that is known beforehand, and is never left to infer one: it would
make timestamps of text, round long integers, and follow nesting to any depth. Lines that do not
fit the type go through Python's `json`, which finds the wider type or names the fault.
"""

import codecs
import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.json

from feedmill import limits
from feedmill.formats.jsonl.kinds import EXACT_INTEGERS
from feedmill.formats.tables.lines import (
    Records,
    is_beyond_floats,
    is_utf8,
    may_underflow,
    not_encoded,
)
from feedmill.kernels.codes import Array

_NO_NAME = re.compile(r"[\0\ud800-\udfff]")  # Arrow ends a name at the one, and refuses the other.
_REMEDY = "Correct the line, or pass on_error='skip'."


def table_of_type(records: Records, kind: pa.StructType, is_whole: bool) -> pa.StructArray | None:
    """The lines, if they fit the type. Unless it `is_whole`, other keys are passed over."""
    data = records.joined()
    if not (kind.num_fields and (records.leading_bytes() == ord("{")).all() and is_utf8(data)):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.py_buffer(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.schema(kind),
                unexpected_field_behavior="error" if is_whole else "ignore",
            ),
        )
        [array] = table.to_struct_array().chunks
        array.validate()
    except (pa.ArrowException, ValueError):
        return None
    sizes = list(map(abs, _floats_in(array)))
    may_be_rounded = any((own >= EXACT_INTEGERS).any() for own in sizes) or (
        not all(own.all() for own in sizes) and may_underflow(data)
    )
    return array if len(array) == len(records) and not may_be_rounded else None


def _floats_in(array: pa.Array) -> Iterator[Array]:
    if pa.types.is_struct(array.type):
        for member in array.flatten():
            yield from _floats_in(member)
    elif pa.types.is_list(array.type):
        yield from _floats_in(array.flatten())
    elif pa.types.is_floating(array.type):
        yield array.to_numpy(zero_copy_only=False)


class ObjectReader:
    """Reads lines in Python, and keeps the `wanted` columns.

    In a column of `as_text`, whatever lies in so many lists and is no string becomes its JSON.
    """

    def __init__(self, wanted: Collection[str] | None, as_text: Mapping[str, int]) -> None:
        self._as_text = as_text
        self._wanted = None if wanted is None else frozenset(wanted)
        self._above = {
            name[:at] for name in wanted or () for at, letter in enumerate(name) if letter == "/"
        }
        self._decode = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float).decode

    def read(self, records: Records) -> tuple[list[dict[str, Any]], dict[int, str]]:
        """The objects of the sound lines, and what is wrong with the others."""
        objects, reasons = [], {}
        for row, line in enumerate(records.texts()):
            try:
                # Files that were joined with `cat` have byte order marks in the middle.
                value = self._decode(line.removeprefix(codecs.BOM_UTF8).decode())
                if type(value) is not dict:
                    raise ValueError(
                        f"each line holds an object, {{...}}, but this is {line!r:.40}"
                    )
                objects.append(self._kept(value, None, 0, 0))
            except UnicodeError as error:
                reasons[row] = f": {not_encoded('utf-8', error)}"
            except json.JSONDecodeError as error:
                reasons[row] = f", column {error.colno}: this is not JSON: {error.msg}. {_REMEDY}"
            except RecursionError:
                reasons[row] = f": it is nested beyond the limit of {limits.NESTING}. {_REMEDY}"
            except ValueError as error:
                reasons[row] = f": {error}. {_REMEDY}"
        return objects, reasons

    def _kept(self, value: Any, name: str | None, lists: int, depth: int) -> Any:
        """`lists` counts those that the value lies in, and `depth` the objects too."""
        if depth > limits.NESTING:
            raise RecursionError
        kind, text_depth = type(value), None if name is None else self._as_text.get(name)
        if text_depth is not None and value is not None and kind is not str:
            if kind is not list or lists >= text_depth:
                return json.dumps(value, ensure_ascii=False)
            return [self._kept(item, name, lists + 1, depth + 1) for item in value]
        if kind is list and not {list, dict}.isdisjoint(map(type, value)):
            return [self._kept(item, name, lists + 1, depth + 1) for item in value]
        if kind is not dict:
            return value
        members = ((key, key if name is None else f"{name}/{key}") for key in value)
        return {
            key: self._kept(value[key], inner, lists, depth + 1)
            for key, inner in members
            if self._wanted is None or inner in self._wanted or inner in self._above
        }


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        repeated = next(key for key, value in pairs if found.pop(key, found) is found)
        raise ValueError(f"the key {repeated!r:.60} comes twice, and one value would be lost")
    if not "".join(found).isprintable():
        for key in filter(_NO_NAME.search, found):
            raise ValueError(f"the key {key!r:.60} cannot be a column's name")
    return found


def _float(text: str) -> float:
    value = float(text)
    if not 0 < abs(value) < 1e308 and is_beyond_floats(text):
        raise ValueError(f"no float holds the number {text:.60}")
    return value
