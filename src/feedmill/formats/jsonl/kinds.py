"""What the values at each key of some objects are, and the Arrow type that holds them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from feedmill import limits

EXACT_INTEGERS = 2**53  # Beyond it, a float64 may round an integer.
_KINDS = {bool: "boolean", int: "number", float: "number", str: "string", list: "list"}
_KINDS[dict] = "object"


class TooManyKeysError(Exception):
    """Objects that serve as dictionaries would make a column of every key. It names the object."""


class Kinds:
    """The values that were seen at one place: how many of each kind, and what lies inside."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()  # Nulls are not counted.
        self.traits: set[str] = set()  # Of numbers: "float", "negative", "long", "unsigned", "huge"
        self.items: Kinds | None = None
        self.item_count = 0  # With the nulls.
        self.members: dict[str, Kinds] = {}

    def add_values(self, values: Sequence[Any]) -> None:
        types = Counter(map(type, values))
        for kind in types.keys() & _KINDS.keys():
            self.counts[_KINDS[kind]] += types[kind]

        def those(kind: type) -> Sequence[Any]:
            return values if len(types) == 1 else [v for v in values if type(v) is kind]

        if float in types:
            self.traits.add("float")
        if int in types:
            self._add_range(min(those(int)), max(those(int)))
        if list in types:
            items = [item for value in those(list) for item in value]
            self._items(len(items)).add_values(items)
        members: dict[str, list[Any]] = {}
        for value in those(dict) if dict in types else ():
            for key, member in value.items():
                members.setdefault(key, []).append(member)
        for key, own in members.items():
            self._member(key).add_values(own)

    def add_array(self, array: pa.Array) -> None:
        kind, count = array.type, len(array) - array.null_count
        if not count:
            return
        if pa.types.is_struct(kind):
            self.counts["object"] += count
            for field, member in zip(kind, array.flatten(), strict=True):
                self._member(field.name).add_array(member)
        elif pa.types.is_list(kind):
            self.counts["list"] += count
            items = array.flatten()
            self._items(len(items)).add_array(items)
        elif kind in (pa.string(), pa.bool_()):
            self.counts["string" if kind == pa.string() else "boolean"] += count
        else:
            self.counts["number"] += count
            if pa.types.is_floating(kind):
                self.traits.add("float")
            else:
                values = (array.drop_null() if array.null_count else array).to_numpy()
                self._add_range(int(values.min()), int(values.max()))

    def _add_range(self, least: int, most: int) -> None:
        traits = {
            "negative": least < 0,
            "long": max(most, -least) > EXACT_INTEGERS,
            "unsigned": most >= 2**63,
            "huge": most >= 2**64 or least < -(2**63),
        }
        self.traits.update(name for name, holds in traits.items() if holds)

    def _items(self, count: int) -> "Kinds":
        self.items = self.items or Kinds()
        self.item_count += count
        return self.items

    def _member(self, key: str) -> "Kinds":
        if key not in self.members:
            if len(self.members) >= limits.FEATURES:
                raise TooManyKeysError(key)
            self.members[key] = Kinds()
        return self.members[key]

    def merge(self, other: "Kinds") -> None:
        self.counts += other.counts
        self.traits |= other.traits
        if other.items:
            self._items(other.item_count).merge(other.items)
        for key, member in other.members.items():
            self._member(key).merge(member)

    def to_json(self) -> list[Any]:
        members = {key: member.to_json() for key, member in self.members.items()}
        items = self.items.to_json() if self.items else None
        return [self.counts, sorted(self.traits), items, self.item_count, members]

    @classmethod
    def from_json(cls, stored: list[Any]) -> "Kinds":
        kinds = cls()
        counts, traits, items, kinds.item_count, members = stored
        kinds.counts, kinds.traits = Counter(counts), set(traits)
        kinds.items = cls.from_json(items) if items else None
        kinds.members = {key: cls.from_json(member) for key, member in members.items()}
        return kinds

    @property
    def usual(self) -> str | None:
        """The commonest kind. Values of another are errors when they are read."""
        return max(sorted(self.counts), key=self.counts.__getitem__, default=None)

    @property
    def fits_no_number(self) -> bool:
        """Whether every type of number would change one of the values."""
        clashes = {"huge"}, {"long", "float"}, {"unsigned", "negative"}
        return self.usual == "number" and any(clash <= self.traits for clash in clashes)

    def arrow_type(self, known: pa.DataType | None = None) -> pa.DataType:
        """The type of the usual values, with whatever they leave open taken from `known`."""
        known = pa.null() if known is None else known
        if self.usual == "object":
            fields = {f.name: f.type for f in known} if pa.types.is_struct(known) else {}
            own = {key: member.arrow_type(fields.get(key)) for key, member in self.members.items()}
            return pa.struct(fields | own)
        if self.usual == "list" and self.items:
            item = known.value_type if pa.types.is_list(known) else None
            return pa.list_(self.items.arrow_type(item))
        if self.usual == "string" or self.fits_no_number:
            return pa.string()
        if self.usual == "number":
            is_float = "float" in self.traits or (
                known == pa.float64() and "long" not in self.traits
            )
            return (
                pa.float64()
                if is_float
                else pa.uint64()
                if "unsigned" in self.traits
                else pa.int64()
            )
        return pa.bool_() if self.usual == "boolean" else known

    def walk(self, names: tuple[str, ...] = ()) -> Iterator[tuple[str, "Kinds"]]:
        """This place and all below it, each with its column's name."""
        yield "/".join(names), self
        if self.items:
            yield from self.items.walk(names)
        for key, member in self.members.items():
            yield from member.walk((*names, key))

    def null_depths(self, names: Sequence[str], slots: int, depth: int = 0) -> set[int]:
        """At which depths of lists a column has nulls, given how many values could be here."""
        found = {depth} if self.counts.total() < slots else set()
        if self.usual == "list" and self.items:
            found |= self.items.null_depths(names, self.item_count, depth + 1)
        elif self.usual == "object" and names:
            found |= self.members[names[0]].null_depths(names[1:], self.counts["object"], depth)
        return found
