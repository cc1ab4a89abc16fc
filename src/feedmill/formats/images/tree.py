"""What folders say: which of them are splits, which are classes, and which only wrap the rest."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from typing import NamedTuple, TypeAlias

from feedmill.core.field import listed
from feedmill.formats.images.words import (
    IMAGE_WORDS,
    is_generic,
    is_part,
    is_plainly_split,
    words_in,
)
from feedmill.formats.split_names import split_in
from feedmill.storage.listing import Parts
from feedmill.storage.names import shared_depth

# Folders that hold images, by their paths from some root. The root itself is ().
Tree: TypeAlias = Collection[Parts]


def subtrees(tree: Tree) -> dict[str, list[Parts]]:
    below: defaultdict[str, list[Parts]] = defaultdict(list)
    for parts in filter(None, tree):
        below[parts[0]].append(parts[1:])
    return below


def wrappers_of(tree: Tree) -> Parts:
    """The folders at the top that never branch."""
    return next(iter(tree), ())[: shared_depth(tree)]


def _branches(tree: Tree) -> set[str]:
    depth = len(wrappers_of(tree))
    return {parts[depth] for parts in tree if parts[depth:]}


def split_roots(
    tree: Tree, exports: Collection[Parts], is_archive: bool
) -> dict[str | None, Parts]:
    """Each split's folder. `exports` are the folders that have a sidecar."""
    if () in exports:
        return {None: ()}
    below = subtrees([*tree, *exports])
    exported = {parts[0] for parts in exports if len(parts) == 1}
    if len(below) == 1:
        (name,) = below
        # An archive's top folder is a wrapper, whatever else its name is.
        if name not in exported or (is_archive and not split_in(name) and () not in tree):
            inner = split_roots(below[name], subtrees(exports)[name], False)
            if None not in inner or () in subtrees(exports)[name]:
                return {split: (name, *parts) for split, parts in inner.items()}
    words = {name: _split_of(name, inside) for name, inside in below.items()}
    if not (exported or _are_splits(below, words)):
        return {None: ()}
    names = [name if name in exported else words[name] or name for name in below]
    if len(set(names)) < len(names):
        names = list(below)
    return {split: (name,) for split, name in zip(names, below, strict=True)}


def _split_of(name: str, inside: Tree) -> str | None:
    plain = filter(is_plainly_split, wrappers_of(inside))
    return split_in(name) or split_in(next(plain, ""))


def _are_splits(below: Mapping[str, Tree], words: Mapping[str, str | None]) -> bool:
    """One split's name among others proves nothing: `train` is also a class, beside `car`."""
    distinct = set(words.values()) - {None}
    plain = [name for name in below if is_plainly_split(name)]
    if not distinct:
        return False
    if all(words.values()) and (len(distinct) > 1 or len(words) == 1):
        return True
    if len({words[name] for name in plain}) > 1:
        return True
    if len(distinct) > 1 and all(map(any, below.values())):
        return True
    if len(plain) != 1:
        return False
    classes = _branches(below[plain[0]])
    return all(
        is_generic(name) or (len(classes) > 1 and not classes.isdisjoint(chain(*inside)))
        for name, inside in below.items()
    )


class Classes(NamedTuple):
    """Which of a split's folder levels names the classes."""

    level: int | None
    reason: str
    doubt: str | None = None  # For a warning.


def class_levels(trees: Mapping[str | None, Tree], is_asked: bool) -> dict[str | None, Classes]:
    """For each split, the first level that branches, or else a lone folder that is a class."""
    branches = {split: _branches(tree) for split, tree in trees.items()}
    lone = {split: _last_name(wrappers_of(tree)) for split, tree in trees.items()}
    # Each split may have one class: then the level branches only from split to split.
    differing = set(filter(None, lone.values())) if not any(branches.values()) else set()
    found = {}
    for split, tree in trees.items():
        wrappers = wrappers_of(tree)
        known = {name for other in trees if other != split for name in branches[other]}
        known |= differing if len(differing) > 1 else set()
        level = next((i for i, name in enumerate(wrappers) if name in known), None)
        if level is not None and not branches[split] & known:
            found[split] = Classes(level, "each folder is a class")
        elif branches[split] and known and not is_asked and _are_pieces(branches[split], known):
            names = listed(sorted(branches[split]), 3)
            found[split] = Classes(None, f"the folders {names} are not among the classes")
        elif branches[split]:
            doubt = None if is_asked else _doubt([parts[len(wrappers) :] for parts in tree])
            found[split] = Classes(len(wrappers), "each folder is a class", doubt)
        elif is_asked:
            found[split] = Classes(max(0, len(wrappers) - 1), "each folder is a class")
        elif wrappers:
            reason = f"a single folder, {'/'.join(wrappers)}, is no class"
            remedy = f'{reason}, so its images have no label. If it is one, pass layout="classes".'
            found[split] = Classes(None, reason, remedy if known and lone[split] else None)
        else:
            found[split] = Classes(None, "the images lie in one folder")
    return found


def _sound_like_no_classes(names: Collection[str]) -> bool:
    return all(map(is_part, names)) or all(is_generic(name) and name.isalpha() for name in names)


def _are_pieces(names: set[str], classes: set[str]) -> bool:
    """Whether a split's folders only divide it, where other splits have `classes`."""
    return names.isdisjoint(classes) and _sound_like_no_classes(names) > _sound_like_no_classes(
        classes
    )


def _last_name(wrappers: Iterable[str]) -> str | None:
    return next((name for name in reversed(list(wrappers)) if not is_generic(name)), None)


def _only_file_images(below: Mapping[str, Tree]) -> bool:
    """Whether folders look like an index, or like roles or splits, which a class's name may too."""
    spoken = [split for name in below if (split := split_in(" ".join(words_in(name))))]
    if len(set(spoken)) > 1 and 2 * len(spoken) >= len(below):  # `trainA`, `testA`
        return True
    are_nested = all(all(inside) for inside in below.values())
    if all(map(is_generic, below)) and (are_nested or not IMAGE_WORDS.isdisjoint(below)):
        return True
    return are_nested and all(  # `a/alley`, `b/bar`
        len(name) < 3 and name.isalpha() and parts[0].lower().startswith(name.lower())
        for name, inside in below.items()
        for parts in inside
    )


def _doubt(tree: Tree) -> str | None:
    """Why the folders at the top may be something other than classes."""
    below = subtrees(tree)
    taken = f"the folders {listed(sorted(below), 3)} are taken as classes"
    if _sound_like_no_classes(below) or _only_file_images(below):
        return (
            f'{taken}, though their names do not sound so. Pass layout="classes" to accept that, '
            'or layout="unlabelled", or pattern= to choose among them.'
        )
    shared = set.intersection(*map(_branches, below.values()))
    if len(shared) < 2:
        return None
    pattern = "{label}/{split}/**" if all(map(split_in, shared)) else "{group}/{label}/**"
    return (
        f"{taken}, but each holds the same folders, {listed(sorted(shared), 3)}. Pass "
        f'layout="classes" to accept that, or a pattern such as pattern="{pattern}".'
    )
