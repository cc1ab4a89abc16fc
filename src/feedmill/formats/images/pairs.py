"""Joining images and masks by name: `images/train/a.jpg` and `masks/train/a_mask.png`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from feedmill.codecs.transcoding import upright_pixels
from feedmill.core.field import listed
from feedmill.errors import RowError, remedied_by
from feedmill.formats.images.gathering import rows_by_folder
from feedmill.formats.images.tree import subtrees, wrappers_of
from feedmill.formats.images.words import (
    IMAGE_WORDS,
    MASK_WORDS,
    is_plainly_split,
    word_set,
    words_in,
)
from feedmill.formats.split_names import split_in
from feedmill.kernels.codes import Ints
from feedmill.storage.listing import Listing, Parts

_ROLE_WORDS = IMAGE_WORDS | MASK_WORDS
_CLASS_WORDS = word_set("no non not with without")  # `no_mask` is a class of faces.
_PLAINEST_WORDS = word_set("image images img imgs jpegimages leftimg")
_TOKEN = re.compile(r"[^-_. ]+")
_MASK_ENDING = re.compile(r"[-_. ](mask|gt|seg|segmentation)\.\w+$", re.IGNORECASE)
# Of several masks for an image, the one with class numbers is meant.
_RANKS = {"class": 2, "semantic": 2, "label": 1, "train": -0.5, "instance": -2, "object": -2}
_RANKS |= {"color": -3, "colour": -3, "colored": -3, "rgb": -3, "vis": -3}


class Pairs(NamedTuple):
    images: Ints  # The rows that are no masks.
    mask_of: Ints  # For every row, that of its mask, or -1.
    lone_masks: Ints
    folders: list[Parts]  # Less the names that only tell images from masks, and all below them.
    reason: str


def _has_word(name: str, words: frozenset[str]) -> bool:
    own = words_in(name)
    return not words.isdisjoint([*own, "".join(own), "".join(own[:2])])


def is_mask_folder(name: str) -> bool:
    return _has_word(name, MASK_WORDS) and _CLASS_WORDS.isdisjoint(words_in(name))


def masks_among_images(names: Sequence[str]) -> str | None:
    """The first of some names that ends as a mask's does."""
    return next(filter(_MASK_ENDING.search, names), None)


def find_pairs(images: Listing, folders: list[Parts], is_asked: bool) -> Pairs | None:
    """Unasked, the folders' names must say so, and most masks must have an image."""
    used = {number: folders[number] for number in np.unique(images.folder_of).tolist()}
    top = len(wrappers_of(used.values()))
    names = {name for parts in used.values() for name in parts[top:]}
    of_masks = set(filter(is_mask_folder, names))
    if not (of_masks or is_asked):
        return None
    of_images = {name for name in names - of_masks if _has_word(name, IMAGE_WORDS)}
    is_mask = np.array([not of_masks.isdisjoint(p[top:]) for p in folders])[images.folder_of]
    if not is_asked:
        plain = of_images | set(filter(is_plainly_split, names))
        sides = (parts[top:] for parts in used.values() if of_masks.isdisjoint(parts[top:]))
        # `train/mask` beside `train/face` is a class, so a split's name counts only at the end.
        if not any(parts and (parts[-1] in plain or of_images & {*parts}) for parts in sides):
            return None
        # `photo` and `label` among other folders are classes, as `images` and `masks` are not.
        parents = {p[:n] for p in used.values() for n in range(top, len(p)) if p[n] in of_masks}
        beside = {p[n] for p in used.values() for n in range(top, len(p)) if p[:n] in parents}
        if beside - plain - of_masks and not any(_has_word(n, _PLAINEST_WORDS) for n in of_images):
            return None
    elif is_mask.all() or not is_mask.any():
        is_mask = np.array([bool(_MASK_ENDING.search(name)) for name in images.names])
        of_masks = set()
        if not is_mask.any():
            of_images, of_masks = _two_sides(images, used, of_images)
            is_mask = np.array([not of_masks.isdisjoint(p) for p in folders])[images.folder_of]
    roles = of_images | of_masks
    keys = [_without(parts[top:], roles) for parts in folders]
    kinds = _masks_by_kind(images, is_mask, keys, [of_masks & {*parts} for parts in folders])
    found = {mask for pairs in kinds.values() for _, mask in pairs}
    if not is_asked and 2 * len(found) < is_mask.sum():
        return None
    if not found:
        message = (
            f"no mask is named as an image is: there are {listed(images.names[is_mask], 2)} beside "
            f"{listed(images.names[~is_mask], 2)}. Rename them, or choose another layout="
        )
        raise remedied_by(ValueError(message), "layout")
    mask_of, chosen = np.full(len(images), -1, np.int64), _chosen(kinds)
    for kind in chosen:
        rows, masks = np.array(kinds[kind]).T
        mask_of[rows] = masks
    is_lone = is_mask & ~np.isin(np.arange(len(images)), list(found))
    image = int(np.argmax(mask_of >= 0))
    reason = "{} goes with {}".format(*images.select(np.array([image, mask_of[image]])).paths())
    if others := sorted(kinds.keys() - chosen):
        reason += f", and not with the masks {listed(others, 3)}, which pattern= can choose"
    outer = [parts[:top] + _above(parts[top:], roles) for parts in folders]
    return Pairs(np.flatnonzero(~is_mask), mask_of, np.flatnonzero(is_lone), outer, reason)


def _without(parts: Parts, roles: set[str]) -> Parts:
    """`train_masks` leaves `train`, and `masks` nothing."""
    kept = (split_in(" ".join(words_in(n))) if n in roles or split_in(n) else n for n in parts)
    return tuple(filter(None, kept))


def _above(parts: Parts, roles: set[str]) -> Parts:
    """Below `images`, folders are cities or videos as often as classes, so only splits stay."""
    level = next((i for i, name in enumerate(parts) if name in roles), len(parts))
    return parts[:level] + tuple(filter(split_in, _without(parts[level:], roles)))


def _two_sides(
    images: Listing, used: dict[int, Parts], of_images: set[str]
) -> tuple[set[str], set[str]]:
    """Of two folders whose names do not tell, the masks are those with far fewer values."""
    tree = [tuple(name for name in parts if not split_in(name)) for parts in used.values()]
    depth = len(wrappers_of(tree))
    names = list(subtrees([parts[depth:] for parts in tree]))
    if len(names) == 2 and len(of_images & {*names}) == 1:
        return of_images, {*names} - of_images
    if len(names) == 2:
        firsts = {number: int(rows[0]) for number, rows in rows_by_folder(images).items()}
        files = {n: images[next(firsts[i] for i in used if n in used[i])] for n in names}
        try:
            counts = {n: len(np.unique(upright_pixels(files[n].read(), False))) for n in names}
        except RowError:
            counts = dict.fromkeys(names, 1)
        mask, image = sorted(names, key=counts.__getitem__)
        if 2 * counts[mask] <= counts[image]:
            return {image}, {mask}
    message = (
        f"nothing tells the masks from the images in the folders {listed(names, 5)}. Name two of "
        'them `images` and `masks`, or choose two with pattern="{a,b}/**"'
    )
    raise remedied_by(ValueError(message), "pattern")


def _tokens(name: str) -> tuple[list[str], list[str]]:
    """The pieces of a file's stem: those that name the scene, and those that tell its role."""
    tokens = _TOKEN.findall(name.rpartition(".")[0])
    has_role = [token[0].isalpha() and _has_word(token, _ROLE_WORDS) for token in tokens]
    # In `img1` the number still names the scene.
    scene = [
        re.sub(r"^\D*|\d+bit$|\D*$", "", t) if r else t
        for t, r in zip(tokens, has_role, strict=True)
    ]
    return list(filter(None, scene)), [t for t, r in zip(tokens, has_role, strict=True) if r]


def _masks_by_kind(
    images: Listing, is_mask: Ints, keys: list[Parts], roles: list[set[str]]
) -> dict[str, list[tuple[int, int]]]:
    """The rows of images and their masks, by what sets the masks' paths apart from the images'."""
    entries = list(zip(images.names.tolist(), images.folder_of.tolist(), strict=True))
    by_name: defaultdict[str | Parts, list[int]] = defaultdict(list)
    for row in np.flatnonzero(~is_mask).tolist():
        by_name[entries[row][0].rpartition(".")[0]].append(row)
        by_name[tuple(_tokens(entries[row][0])[0])].append(row)
    by_place: defaultdict[tuple[Parts, str | Parts], list[int]] = defaultdict(list)
    for name, rows in by_name.items():
        for row in rows:
            by_place[keys[entries[row][1]], name].append(row)
    image_folders = {key for key, _ in by_place}
    kinds: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for row in np.flatnonzero(is_mask).tolist():
        file_name, folder = entries[row]
        scene, marks = _tokens(file_name)
        tries: list[tuple[str | Parts, list[str]]] = [(file_name.rpartition(".")[0], [])]
        tries.append((tuple(scene), marks))
        if scene[1:] and scene[-1][0].isalpha():  # An ending such as `_color`.
            tries.append((tuple(scene[:-1]), [*marks, scene[-1]]))
        for name, marks in tries:
            is_mirrored = keys[folder] in image_folders
            rows = by_place.get((keys[folder], name), []) if is_mirrored else by_name.get(name, [])
            if len(rows) == 1:
                role = sorted(w for n in roles[folder] for w in words_in(n) if not split_in(w))
                kind = " ".join([*role, *words_in(" ".join(marks))])
                kinds[kind].append((rows[0], row))
                break
    return kinds


def _chosen(kinds: dict[str, list[tuple[int, int]]]) -> list[str]:
    """All kinds if no image has two masks, and otherwise the one kind that is meant."""

    def rank(kind: str) -> float:
        return sum(_RANKS.get(word, 0) for word in kind.split())

    def twice(names: Iterable[str]) -> bool:
        return max(Counter(row for name in names for row, _ in kinds[name]).values()) > 1

    best = [kind for kind in kinds if rank(kind) == max(map(rank, kinds))]
    for chosen in (list(kinds), best):
        if not twice(chosen):
            return chosen
    message = (
        f"some images have several masks, of the kinds {listed(sorted(best), 5)}. Leave one for "
        'each with a pattern, such as pattern="{images,masks}/**"'
    )
    raise remedied_by(ValueError(message), "pattern")
