"""Which files in a place are TFRecords, and which split each belongs to."""

import itertools
import re

from feedmill import kernels
from feedmill.errors import FormatError
from feedmill.formats.diagnosis import recognise
from feedmill.formats.finding import by_split
from feedmill.formats.protocol import Splits
from feedmill.formats.sidecar import read_json
from feedmill.formats.split_names import split_in
from feedmill.formats.tfrecord import tfds
from feedmill.formats.tfrecord.framing import BLOCK_BYTES, starts_with_record
from feedmill.formats.tfrecord.metadata import set_path
from feedmill.kernels.codes import HEADER_SIZE
from feedmill.storage import shards
from feedmill.storage.compression import peek, without_suffix
from feedmill.storage.files import File
from feedmill.storage.places import SIDECAR_SUFFIX, Place, is_remote_tfrecord

_TELLING_NAME = re.compile(r"tfrec|tfevents|\.(tfr|records?)(-\d+-of-\d+)?$", re.IGNORECASE)
_COMPANION = re.compile(
    r"\.(json|crc|tfindex|idx|index|txt|pbtxt|md|md5|sha256|info)$", re.IGNORECASE
)
_EVERYDAY = re.compile(
    r"\.(png|jpe?g|bmp|webp|tiff?|gif|csv|tsv|np[yz]|py|zip|tar)$", re.IGNORECASE
)
_OTHER_DATA = re.compile(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x08]|\x93NUMPY")


def find(place: Place) -> Splits:
    if claims_unseen(place):
        files = _data_files(place)
    elif place.kind == "file" and not place.is_archive:
        files = list(place.files) if _is_lone_tfrecord(place.files[0]) else []
    else:
        files = _tfrecords_among(_data_files(place), place)
    named = [
        pair
        for _, group in itertools.groupby(files, set_path)
        for pair in _named(list(group), place)
    ]
    return by_split(place, named)


def claims_unseen(place: Place) -> bool:
    """Whether a remote place holds only TFRecords, so that no format need look into each file."""
    if all(file.is_local for file in place.stored) or place.is_archive:
        return False
    files = _data_files(place)
    sets = (list(members) for _, members in itertools.groupby(files, set_path))
    return bool(files) and all(
        _is_described(members)
        or (all(map(is_remote_tfrecord, members)) and (len(files) > 1 or _has_records(files[0])))
        for members in sets
    )


def _is_described(files: list[File]) -> bool:
    try:
        if sidecar := files[0].sibling(shards.set_name(files[0].name) + SIDECAR_SUFFIX):
            return read_json(sidecar, "").get("format") == "tfrecord"
        info = tfds.read_info(files[0])
    except FormatError:
        return False
    return info is not None and all(file.name in info.shards for file in files)


def _data_files(place: Place) -> list[File]:
    return [file for file in place.files if not _COMPANION.search(file.name)]


def _has_records(file: File) -> bool:
    return starts_with_record(file.read(0, HEADER_SIZE)) or starts_with_record(peek(file)[1])


def _has_telling_name(file: File) -> bool:
    name = without_suffix(file.name)
    return bool(_TELLING_NAME.search(name)) and not _EVERYDAY.search(name)


def _is_lone_tfrecord(file: File) -> bool:
    if _has_records(file):
        return True
    compression, head = peek(file)
    if _OTHER_DATA.match(head):
        return False
    if _has_telling_name(file) or (not head and (shards.parse(file.name) or _is_described([file]))):
        return True
    # Only its first header may be damaged.
    is_unknown = not compression and not recognise(head)
    return is_unknown and kernels.run.find_header(file.read(0, BLOCK_BYTES), 0) >= 0


def _tfrecords_among(files: list[File], place: Place) -> list[File]:
    """A damaged or empty shard is claimed with its set, so that it is never passed over."""
    families: dict[str, list[File]] = {}
    for file in files:
        if not _EVERYDAY.search(without_suffix(file.name)):
            families.setdefault(re.sub(r"\d+", "0", without_suffix(file.name)), []).append(file)
    claimed = {
        file
        for family in families.values()
        if _has_telling_name(family[0])
        or any(map(_has_records, family))
        or _is_described(family[:1])
        for file in family
    }
    if claimed and place.kind == "list":
        return files
    return [file for file in files if file in claimed]


def _named(files: list[File], place: Place) -> list[tuple[str | None, File]]:
    """The split of each file of one set."""
    first = files[0]
    try:
        info = tfds.read_info(first)
        if info and all(file.name in info.shards for file in files):
            return [(info.shards[file.name].split, file) for file in files]
        sidecar = first.sibling(shards.set_name(first.name) + SIDECAR_SUFFIX)
        written = read_json(sidecar, "")["details"]["split"] if sidecar else None
    except (FormatError, KeyError, TypeError):
        written = None  # Reading reports what is wrong with the metadata.
    spoken = next(filter(None, map(split_in, reversed(place.parts(first)))), None)
    return [(written if isinstance(written, str) else spoken, file) for file in files]
