"""What the name of an IDX file says: whether it holds images or labels, and of which set."""

import re
from typing import Literal, NamedTuple, TypeAlias

from feedmill.formats.idx.header import TYPES, IdxHeader
from feedmill.storage.compression import without_suffix

Role: TypeAlias = Literal["image", "label"]

_VALUE_WORDS = "|".join(word for _, word in TYPES.values())
_TAG = re.compile(rf"(?i)([-._]?idx\d*([-._]?({_VALUE_WORDS}|u?int\d+|float\d+))?|[-._]ubyte)+$")
_USUAL_TAG = re.compile(rf"(?i)idx\d+[-._]?({_VALUE_WORDS})$")
_WORD = re.compile(r"[^-._ ]+")
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("images", "image", "imgs", "img", "x"), "image"),
    **dict.fromkeys(("labels", "label", "lbls", "lbl", "targets", "y"), "label"),
}


class IdxName(NamedTuple):
    """`emnist-letters-test-labels-idx1-ubyte.gz` is the labels of `emnist-letters-test`."""

    set_name: str
    role: Role | None


def parse_name(name: str) -> IdxName:
    stem = _TAG.sub("", _bare(name))
    for word in reversed(list(_WORD.finditer(stem))):
        if role := _ROLES.get(word[0].lower()):
            before, after = stem[: word.start()], stem[word.end() :]
            return IdxName(before[:-1] + after if before else after[1:], role)
    return IdxName(stem, None)


def is_usual(name: str) -> bool:
    """Whether the name ends as MNIST's do, which promises an IDX file."""
    return bool(_USUAL_TAG.search(_bare(name)))


def _bare(name: str) -> str:
    return without_suffix(re.sub(r"(?i)\.(zip|bin)$", "", name))


def words_of(set_name: str) -> tuple[str, ...]:
    """What two spellings of one set's name have in common."""
    return tuple("test" if word == "t10k" else word for word in _WORD.findall(set_name.lower()))


def sidecar_stem(set_name: str) -> str:
    """The name of a set's sidecar, less its suffix. Other formats may share the folder."""
    return f"{set_name}-idx" if set_name else "idx"


def sidecar_name(file_name: str) -> str | None:
    set_name, role = parse_name(file_name)
    return sidecar_stem(set_name) if role else None


def usual_name(set_name: str, role: Role, header: IdxHeader) -> str:
    tag = f"{role}s-idx{len(header.shape)}-{TYPES[header.dtype][1]}"
    return f"{set_name}-{tag}" if set_name else tag
