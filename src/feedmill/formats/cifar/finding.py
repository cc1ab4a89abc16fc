"""Which files of a place are CIFAR batches, and of which split."""

import re

from feedmill.formats.cifar import archive, conventions
from feedmill.formats.finding import by_split, with_splits
from feedmill.formats.pickles import is_pickle
from feedmill.formats.protocol import Splits
from feedmill.storage.compression import peek
from feedmill.storage.files import File
from feedmill.storage.places import SIDECAR_SUFFIX, Place

_HEAD_BYTES = 4096
_BATCH_KEY = re.compile(rb"(?s)data.{0,40}numpy|labels|filenames|batch_label|[\x04\0V]data")
_RECORDS_JUDGED = 16


def find(place: Place) -> Splits:
    files = _candidates(place)
    is_alone = place.kind == "file" and not place.is_archive
    batches = [file for file in files if _is_batch(file, is_alone)]
    if place.kind == "list" and batches:
        batches = [file for file in files if not _is_metadata(file.name)]  # Each was chosen.
    named = with_splits(batches, place)
    return by_split(place, [(conventions.split_of(f.name) or split, f) for split, f in named])


def companions(place: Place) -> list[File]:
    return [file for file in _candidates(place) if _is_metadata(file.name)]


def _candidates(place: Place) -> list[File]:
    if place.is_archive and peek(place.stored[0])[0]:
        if not archive.begins_with(place.stored[0], _is_sign):
            return []
        return archive.archive_of(place.stored[0]).members()
    return list(place.files)


def _is_metadata(name: str) -> bool:
    return name in conventions.METADATA or name.endswith(SIDECAR_SUFFIX)


def _holds_records(size: int) -> bool:
    return size > 0 and any(size % (conventions.IMAGE_BYTES + n) == 0 for n in conventions.LABELS)


def _is_pickled_batch(head: bytes) -> bool:
    return is_pickle(head) and _BATCH_KEY.search(head) is not None


def _is_sign(name: str, size: int, head: bytes) -> bool:
    """Whether a file says that it is CIFAR's, without a look at its neighbours."""
    if conventions.is_cifar_10_name(name):
        return True
    if conventions.is_binary_name(name) and _holds_records(size):
        return True
    is_meta = name in conventions.META_PICKLES and b"label_names" in head
    return is_meta or (conventions.may_be_batch(name) and _is_pickled_batch(head))


def _is_batch(file: File, is_alone: bool) -> bool:
    if _is_metadata(file.name) or not (is_alone or conventions.may_be_batch(file.name)):
        return False
    if conventions.is_cifar_10_name(file.name):
        return True
    head = peek(file, _HEAD_BYTES)[1]
    if _is_sign(file.name, file.size, head):
        return True
    split = conventions.split_of(file.name)
    if split is not None and (conventions.is_binary_name(file.name) or file.name == split):
        companions = [
            *conventions.NAME_FILES[2],
            "meta",
            conventions.set_name(split) + SIDECAR_SUFFIX,
        ]
        if any(map(file.sibling, companions)):
            return True
    return is_alone and (is_pickle(head) or _has_usual_labels(file, head))


def _has_usual_labels(file: File, head: bytes) -> bool:
    """For a file whose name says nothing. One of 1,500 other files has a fitting size too."""
    # An IDX file begins with two zeros, and a TFRecord's first length ends with four.
    if not (_holds_records(file.size) and any(head[:2]) and any(head[4:8])):
        return False
    start = file.read(0, _RECORDS_JUDGED * (conventions.IMAGE_BYTES + 2))
    for bounds in ((10,), (20, 100)):
        step = conventions.IMAGE_BYTES + len(bounds)
        if file.size % step == 0 and all(max(start[i::step]) < b for i, b in enumerate(bounds)):
            return True
    return False
