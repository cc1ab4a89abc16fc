"""The names of splits, as they appear in file and folder names."""

import re
from collections.abc import Collection

from feedmill.core.field import listed

_SYNONYMS = (
    ("train", "training", "train_data"),
    ("test", "t10k", "testing"),
    ("val", "valid", "validation"),
)
_WORDS = {word for group in _SYNONYMS for word in group} | {"eval", "dev", "holdout"}


def split_in(name: str) -> str | None:
    """The split that a file or folder name speaks of, by its last such word. `t10k` is `test`."""
    words = [word for word in re.findall(r"t10k|[a-z]+", name.lower()) if word in _WORDS]
    return {"t10k": "test"}.get(words[-1], words[-1]) if words else None


def synonyms_of(name: str) -> tuple[str, ...]:
    """The names of a split in lower case, beginning with the usual one."""
    return next((group for group in _SYNONYMS if name.lower() in group), (name.lower(),))


def same_split(wanted: str | None, splits: Collection[str | None]) -> str | None:
    """The one of the splits that a name means, as `val` means `validation`."""
    if wanted is None or wanted in splits:
        return wanted
    matches = {name for name in splits if name and name.lower() in synonyms_of(wanted)}
    return matches.pop() if len(matches) == 1 else None


def choose_split(wanted: str | None, splits: Collection[str | None], path: str) -> str | None:
    """The split that `split=` means."""
    if wanted is None and len(splits) == 1:
        return next(iter(splits))
    if wanted in splits:
        return wanted
    named = [name for name in splits if name is not None]
    if wanted is None:
        raise ValueError(f"{path} has the splits {listed(named)}; choose one with split= (--split)")
    if match := same_split(wanted, named):
        return match
    has = f"only {listed(named)}" if named else "it is not divided into splits"
    raise ValueError(f"{path} has no split {wanted!r}: {has}")
