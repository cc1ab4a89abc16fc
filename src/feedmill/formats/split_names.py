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


def choose_split(wanted: str | None, splits: Collection[str | None], path: str) -> str | None:
    """The split that `split=` means."""
    if wanted is None and len(splits) == 1:
        return next(iter(splits))
    if wanted in splits:
        return wanted
    named = [name for name in splits if name is not None]
    if wanted is None:
        raise ValueError(f"{path} has the splits {listed(named)}; choose one with split= (--split)")
    spellings = next((g for g in _SYNONYMS if wanted.lower() in g), (wanted.lower(),))
    matches = [name for name in named if name.lower() in spellings]
    if len(matches) == 1:
        return matches[0]
    has = f"only {listed(named)}" if named else "it is not divided into splits"
    raise ValueError(f"{path} has no split {wanted!r}: {has}")
