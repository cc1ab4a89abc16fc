"""Which files in a place are TFRecords, and which split each belongs to."""

import re

from feedmill import kernels
from feedmill.formats.diagnosis import diagnose
from feedmill.formats.finding import is_worth_a_look, sets_of, written_as
from feedmill.formats.protocol import Splits
from feedmill.formats.tfrecord import tfds
from feedmill.formats.tfrecord.framing import BLOCK_BYTES, starts_with_record
from feedmill.kernels.codes import HEADER_SIZE
from feedmill.storage import shards
from feedmill.storage.compression import peek, without_suffix
from feedmill.storage.files import File
from feedmill.storage.places import Place, is_remote_tfrecord

_TELLING_NAME = re.compile(r"tfrec|tfevents|\.(tfr|records?)(-\d+-of-\d+)?$", re.IGNORECASE)
_COMPANION = re.compile(
    r"\.(json|crc|tfindex|idx|index|txt|pbtxt|md|md5|sha256|info)$", re.IGNORECASE
)
_EVERYDAY = re.compile(
    r"\.(png|jpe?g|bmp|webp|tiff?|gif|csv|tsv|np[yz]|py|zip|tar)$", re.IGNORECASE
)
_OTHER_DATA = re.compile(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x08]|\x93NUMPY")


def find(place: Place) -> Splits:
    if owns_remote(place):
        files = _data_files(place)
    elif place.kind == "file" and not place.is_archive:
        files = list(place.files) if _is_lone_tfrecord(place.files[0]) else []
    else:
        files = _tfrecords_among(_data_files(place), place)
    return tfds.splits_of(files, place)


def companions(place: Place) -> list[File]:
    """TensorFlow Datasets' metadata, and its copies of the same shards as ArrayRecords."""
    own = (file.path.rpartition(".tfrecord-") for file in place.files)
    twins = {f"{stem}.array_record-{numbers}" for stem, found, numbers in own if found}
    return [*tfds.metadata_files(place), *(file for file in place.files if file.path in twins)]


def owns_remote(place: Place) -> bool:
    """Whether a remote place holds only TFRecords, so that no format need look into each file."""
    if all(file.is_local for file in place.stored) or place.is_archive:
        return False
    files = _data_files(place)
    return bool(files) and all(
        _is_described(members)
        or (all(map(is_remote_tfrecord, members)) and (len(files) > 1 or _has_records(files[0])))
        for members in sets_of(files)
    )


def _is_described(files: list[File]) -> bool:
    if written_as(files[0])[0] == "tfrecord":
        return True
    listed = tfds.listed_as(files)
    return listed is not None and listed.format == "tfrecord"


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
    is_unknown = not compression and not diagnose(head)
    return is_unknown and kernels.run.find_header(file.read(0, BLOCK_BYTES), 0) >= 0


def _tfrecords_among(files: list[File], place: Place) -> list[File]:
    """A damaged or empty shard is claimed with its set, so that it is never passed over."""
    families: dict[str, list[File]] = {}
    for file in files:
        is_possible = is_worth_a_look(file, place) or _has_telling_name(file)
        if is_possible and not _EVERYDAY.search(without_suffix(file.name)):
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
