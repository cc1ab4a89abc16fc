"""Which files are the images: also those in a tar for each class, and none of them twice."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from feedmill.codecs.images import encoding_of
from feedmill.formats import sampling
from feedmill.formats.images.names import IMAGE_SUFFIXES, is_image_name
from feedmill.formats.images.words import is_plainly_split
from feedmill.formats.split_names import split_in
from feedmill.kernels.codes import Array, Ints
from feedmill.storage import archives
from feedmill.storage.files import File
from feedmill.storage.listing import Listing, Parts
from feedmill.storage.names import natural_order
from feedmill.storage.places import Place
from feedmill.storage.tar_listing import list_tar

_STRAY_IMAGES = 10  # So many may lie beside tars without being the data.
_ARCHIVE_SUFFIX = re.compile(r"\.(tar(\.\w+)?|tgz|zip)$", re.IGNORECASE)
_SHARD = re.compile(
    r"(?!class|label|categor)(.*[-_. ]|part|shard|chunk|batch|data|images|train|val|test|)"
    r"[0-9]+(-of-[0-9]+)?",
    re.IGNORECASE,
)
_COPY_MARK = re.compile(r"( - copy| copy| \([0-9]\))+$")


class Gathered(NamedTuple):
    images: Listing
    others: Listing
    reasons: dict[str, str]


def gather(place: Place) -> Gathered:
    listing, reasons = place.listing, {}
    is_image = listing.has_suffix(IMAGE_SUFFIXES)
    if place.kind == "file" and not place.is_tree and not is_image[0]:
        is_image[0] = encoding_of(listing[0].read(0, 16)) is not None
    if place.kind == "list":
        firsts = {file.address: row for row, file in reversed(list(enumerate(listing)))}
        is_image &= np.isin(np.arange(len(listing)), list(firsts.values()))
    if unpacked := _with_tars_opened(listing, _tars_to_open(listing, is_image), place):
        listing, is_image = unpacked, unpacked.has_suffix(IMAGE_SUFFIXES)
    images, others = (listing.select(np.flatnonzero(mask)) for mask in (is_image, ~is_image))
    if copies := dict(_copies(images)):
        copy, original = next(iter(copies.items()))
        reasons["copies"] = (
            f"{'/'.join(copy)} is left out, since {'/'.join(original) or place.path} has the same "
            "images" + f", and so are {len(copies) - 1:,} more folders" * (len(copies) > 1)
        )
        images, others = _outside(images, copies), _outside(others, copies)
    return Gathered(images, others, reasons)


def rows_by_folder(listing: Listing) -> dict[int, Ints]:
    order = np.argsort(listing.folder_of, kind="stable")
    starts = np.flatnonzero(np.diff(listing.folder_of[order], prepend=-1))
    numbers = listing.folder_of[order[starts]].tolist()
    return dict(zip(numbers, np.split(order, starts[1:]), strict=False))


def _tars_to_open(listing: Listing, is_image: Array) -> Array:
    """Beside images, tars are mostly what those came from, unless a split has nothing else."""
    is_tar = np.zeros(len(listing), bool)
    rest = np.flatnonzero(~is_image)
    is_tar[rest] = listing.select(rest).has_suffix((".tar",))
    if is_image.sum() <= _STRAY_IMAGES or not is_tar.any():
        return is_tar
    splits = [set(map(split_in, filter(is_plainly_split, parts))) for parts in listing.folders]
    unpacked = set().union(*(splits[n] for n in np.unique(listing.folder_of[is_image]).tolist()))
    is_packed = np.array([bool(unpacked and own - unpacked) for own in splits])
    is_tar &= is_packed[listing.folder_of]
    return is_tar


def _with_tars_opened(listing: Listing, is_tar: Array, place: Place) -> Listing | None:
    """Plain tars become folders, if the first holds images. Packed ones would fill the cache."""
    if not is_tar.any() or archives.archive_kind(first := listing[int(is_tar.argmax())]) != "tar":
        return None
    inside = list_tar(first, place.encoding).names()
    # With a label or a caption in a file beside each image, it is a WebDataset.
    if 2 * sum(map(is_image_name, inside)) <= len(inside):
        return None
    files: list[File] = []
    paths: list[str] = []
    for file, path, opens in zip(listing, listing.paths(), is_tar.tolist(), strict=True):
        members = Place(file.path, "file", (file,), place.encoding).files if opens else [file]
        files += members
        paths += [path + member.path[len(file.path) :] for member in members]
    whole = Listing.of(files, (tuple(path.split("/")) for path in paths))
    return whole.select(natural_order(paths))


def folders_as_named(folders: list[Parts], keeps_shards: bool) -> tuple[list[Parts], str | None]:
    """An archive counts as a folder without its suffix, and a mere shard as its split at most.

    Also returns a shard's name, if there is one.
    """
    stems = {name: _ARCHIVE_SUFFIX.sub("", name) for parts in folders for name in parts}
    stems = {name: stem for name, stem in stems.items() if stem != name}
    if not stems:
        return folders, None
    shards = [] if keeps_shards else [name for name in stems if _SHARD.fullmatch(stems[name])]
    # Shards differ only in their numbers. `boeing_747` and `airbus_320` are classes.
    sets = {re.sub("[0-9]+", "", stems[name]) for name in shards if not split_in(stems[name])}
    shards = shards if len(sets) < 2 else []
    shards = shards or ([] if keeps_shards else _sharing_folders(folders, stems))
    stems |= {name: split_in(stems[name]) or "" for name in shards}
    renamed = [tuple(filter(None, (stems.get(name, name) for name in parts))) for parts in folders]
    return renamed, next(iter(shards), None)


def _sharing_folders(folders: list[Parts], archives: Collection[str]) -> list[str]:
    """The archives, if one holds several folders and another has one of those too."""
    inside: defaultdict[str, set[Parts]] = defaultdict(set)
    for parts in folders:
        for depth, name in enumerate(parts[:-1]):
            if name in archives and not any(map(split_in, parts[depth + 1 :])):
                inside[name].add(parts[depth + 1 :])
    counts = Counter(rest for own in inside.values() for rest in own)
    are_shared = any(
        len(own) > 1 and max(map(counts.__getitem__, own)) > 1 for own in inside.values()
    )
    return list(inside) if are_shared else []


def _copies(images: Listing) -> Iterator[tuple[Parts, Parts]]:
    """Each folder that repeats the one it lies in, or a sibling of nearly its name, and that one.

    Unpacking twice leaves such folders. Equal files in `cat` and `dog` are left to `audit`.
    """
    rows = {images.folders[number]: own for number, own in rows_by_folder(images).items()}
    below: defaultdict[Parts, list[Parts]] = defaultdict(list)
    for parts in rows:
        for depth in range(1, len(parts) + 1):
            below[parts[:depth]].append(parts[depth:])

    def is_repeated(copy: Parts, original: Parts) -> bool:
        if original not in rows or len(rows[copy]) > len(rows[original]):
            return False
        row_of = dict(zip(images.names[rows[original]], rows[original].tolist(), strict=True))
        if not all(map(row_of.__contains__, images.names[rows[copy]])):
            return False
        pairs = [
            (images[r], images[row_of[images.names[r]]])
            for r in sampling.spread(rows[copy].tolist(), 4)
        ]
        return all(a.size == b.size and a.read() == b.read() for a, b in pairs)

    namesakes: dict[Parts, Parts] = {}
    for folder in sorted(below, key=lambda parts: (len(parts), len(parts[-1]))):
        parent, name = folder[:-1], folder[-1]
        sibling = namesakes.setdefault((*parent, _COPY_MARK.sub("", name.lower())), folder)
        originals = [parent] if not split_in(name) or name in parent else []
        # `A` and `a` are two classes of letters.
        for original in originals + [sibling] * (sibling != folder and len(name) > 1):
            if all(is_repeated(folder + rest, original + rest) for rest in below[folder]):
                yield folder, original
                break


def _outside(listing: Listing, folders: Collection[Parts]) -> Listing:
    is_inside = [any(p[: n + 1] in folders for n in range(len(p))) for p in listing.folders]
    return listing.select(np.flatnonzero(~np.array(is_inside)[listing.folder_of]))
