"""Which tars are shards of samples, and which are archives of other data."""

import contextlib
import enum
import itertools
import re

from feedmill.errors import FormatError
from feedmill.formats.finding import by_split, with_splits, written_as
from feedmill.formats.protocol import Splits
from feedmill.formats.registry import format_by_suffix
from feedmill.formats.split_names import split_in
from feedmill.formats.webdataset.fields import DECODERS, IMAGES, PICKLES, extension_of
from feedmill.formats.webdataset.samples import key_and_field
from feedmill.formats.webdataset.shard import TarShard
from feedmill.storage.archives import archive_kind
from feedmill.storage.compression import without_suffix
from feedmill.storage.files import File
from feedmill.storage.places import SIDECAR_SUFFIX, Place
from feedmill.storage.tar import TarReader

SUFFIXES = r"\.(tar|tgz)"
_TAR_NAME = re.compile(rf"{SUFFIXES}(\.(gz|xz|bz2|zstd?|zlib))?$", re.IGNORECASE)
# What img2dataset, DALI, timm and OpenCLIP leave beside their shards.
_BESIDE_A_SHARD = (".parquet", "_stats.json", ".idx", ".tar.idx", ".index")
_BESIDE_A_SET = ("_info.json", "sizes.json", "__len__")
_BESIDE = (*_BESIDE_A_SHARD, *_BESIDE_A_SET, SIDECAR_SUFFIX)
_MEDIA = ("flac", "wav", "mp3", "ogg", "opus", "m4a", "mp4", "mkv", "webm", "avi", "mov", "ten")
_NUMBERED_IMAGE = re.compile(r"(.*/)?[0-9]+-[0-9]+")
_HEAD_MEMBERS, _HEAD_BYTES, _SKIPPED_BYTES = 48, 16 << 20, 1 << 20
_TRIED_FILES = 4  # Of one family, since a shard may be empty or damaged.

_Sample = tuple[str, list[str]]


class _Verdict(enum.IntEnum):
    NOT_SEEN = 0
    OTHER_DATA = 1
    COULD_BE = 2  # Images alone, or arrays alone: a shard only among shards.
    SAMPLES = 3


def find(
    place: Place, *, format: str | None = None, layout: object = None, labels: object = None
) -> Splits:
    """`layout=` and `labels=` say that the tar is an archive of images."""
    is_asked_for = format is not None
    if not is_asked_for and (layout or labels):
        return {}
    files = place.stored
    if place.kind == "file":
        verdict = _verdict(files[0], is_alone=True) if place.is_archive else _written(files[0])
        if verdict is _Verdict.SAMPLES:
            return by_split(place, with_splits(files, Place(place.path, "list", files)))
        if not _holds_tars(place):
            return {None: list(files)} if is_asked_for else {}
        files = place.files
    tars = [file for file in files if _TAR_NAME.search(file.name)]
    if place.kind == "list":  # A shell's `*` also lists what lies beside the shards.
        chosen = [file for file in files if not file.name.endswith(_BESIDE)]
        if is_asked_for and not any(item.kind == "folder" for item in place.items):
            tars = chosen
        elif not is_asked_for and len(tars) < len(chosen):
            return {}
    shards = tars if is_asked_for else _shards_among(tars, takes_all=place.kind == "list")
    return by_split(place, with_splits(shards, place))


def companions(place: Place) -> list[File]:
    files = place.files if place.is_archive and _holds_tars(place) else place.stored
    stems = (_TAR_NAME.sub("", file.path) for file in files if _TAR_NAME.search(file.name))
    paths = {stem + end for stem in stems for end in _BESIDE_A_SHARD}
    return [file for file in files if file.path in paths or file.name in _BESIDE_A_SET]


def _holds_tars(place: Place) -> bool:
    if not place.is_archive:
        return False
    file = place.stored[0]
    return archive_kind(file) == "zip" or any(map(_TAR_NAME.search, _first_names(file)))


def _shards_among(tars: list[File], takes_all: bool) -> list[File]:
    """Files whose paths differ only in their numbers share a verdict, so few are looked into."""
    families: dict[str, list[File]] = {}
    for file in tars:
        families.setdefault(re.sub(r"[0-9]+", "0", without_suffix(file.path)), []).append(file)
    verdicts: dict[File, _Verdict] = {}
    for number, family in enumerate(families.values()):
        if number == 4 * _TRIED_FILES and len(set(verdicts.values())) == 1:
            verdicts |= dict.fromkeys(tars, verdicts[tars[0]])  # Each has a name of its own.
            break
        told = (_verdict(file, is_alone=False) for file in family[:_TRIED_FILES])
        verdicts |= dict.fromkeys(family, next(filter(None, told), _Verdict.NOT_SEEN))
    if _Verdict.SAMPLES not in verdicts.values():
        return []
    return [file for file in tars if takes_all or verdicts[file] is not _Verdict.OTHER_DATA]


def _written(file: File) -> _Verdict:
    is_ours = _TAR_NAME.search(file.name) and written_as(file)[0] == "webdataset"
    return _Verdict.SAMPLES if is_ours else _Verdict.NOT_SEEN


def _verdict(file: File, is_alone: bool) -> _Verdict:
    if _written(file):
        return _Verdict.SAMPLES
    names = _first_names(file)
    if any(name.endswith(SIDECAR_SUFFIX) for name in names):
        return _Verdict.OTHER_DATA
    runs = itertools.groupby(filter(None, map(key_and_field, names)), lambda named: named[0])
    samples = [(key, [field for _, field in run]) for key, run in runs]
    if not samples:
        return _Verdict.OTHER_DATA if names else _Verdict.NOT_SEEN
    verdict = _verdict_on(samples, is_alone)
    if verdict is not _Verdict.SAMPLES or not is_alone or _has_labels(samples):
        return verdict
    is_flat = not any("/" in key for key, _ in samples)
    if is_flat and any(len(own) > 1 for _, own in samples):
        return verdict
    # Class folders may have a note beside each image, or begin with a folder of notes.
    with contextlib.suppress(FormatError):
        samples = list(TarShard(file).index().named())
    folders = {key.rpartition("/")[0] for key, own in samples if any(map(_is_image, own))}
    return _Verdict.OTHER_DATA if len(folders) > 1 else _verdict_on(samples, is_alone)


def _verdict_on(samples: list[_Sample], is_alone: bool) -> _Verdict:
    fields = {field for _, own in samples for field in own}
    others = {format_by_suffix(f"a.{field}") for field in fields if not _is_usual(field)} - {None}
    names = (key.rpartition("/")[2] for key, _ in samples)
    if _has_labels(samples):
        return _Verdict.SAMPLES
    if others or any(split_in(name) == name.lower() for name in names):
        return _Verdict.OTHER_DATA
    if all(_NUMBERED_IMAGE.fullmatch(key) and any(map(_is_image, own)) for key, own in samples):
        return _Verdict.OTHER_DATA
    if 2 * sum(_has_several(set(own)) for _, own in samples) >= len(samples):
        is_one_array = len(samples) == 1 and set(map(extension_of, fields)) & {"npy", "npz"}
        is_album = is_alone and all(map(_is_image, fields))
        return _Verdict.COULD_BE if is_one_array or is_album else _Verdict.SAMPLES
    if any(_is_image(field) or format_by_suffix(f"a.{field}") for field in fields):
        return _Verdict.COULD_BE
    is_uniform = len(samples) > 1 and len(fields) == 1 and _is_usual(*fields)
    return _Verdict.SAMPLES if is_uniform else _Verdict.OTHER_DATA


def _has_several(fields: set[str]) -> bool:
    """An image beside XML is just an image, and `cat.1.jpg` and `cat.2.jpg` are two."""
    usual = [field for field in fields if _is_usual(field) and not re.search(r"[0-9].*\.", field)]
    return len(usual) > 1 or (len(fields) > 1 and bool(usual) and not _is_image(usual[0]))


def _has_labels(samples: list[_Sample]) -> bool:
    return any("cls" in own for _, own in samples)


def _is_image(field: str) -> bool:
    return field.rpartition(".")[2] in IMAGES


def _is_usual(field: str) -> bool:
    return extension_of(field) in (*DECODERS, *IMAGES, *PICKLES, *_MEDIA)


def _first_names(file: File) -> list[str]:
    """Few, since reaching them may mean unpacking or fetching the members in between."""
    names: list[str] = []
    with contextlib.suppress(FormatError, FileNotFoundError):  # Reading reports it.
        if archive_kind(file) != "tar":
            return names
        with TarReader(file) as reader:
            for member in itertools.islice(reader, _HEAD_MEMBERS):
                names.append(member.name)
                named, end = key_and_field(member.name), member.offset + member.size
                is_usual = named is not None and _is_usual(named[1])
                if end > _SKIPPED_BYTES and (not is_usual or (end > _HEAD_BYTES and names[3:])):
                    break
    return names
