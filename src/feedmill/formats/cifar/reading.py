"""Opening one split: its edition, whether it is whole, and the names of its classes."""

import json
from collections.abc import Iterator

from feedmill.core.field import Field, Schema, listed
from feedmill.core.source import Source
from feedmill.errors import FormatError
from feedmill.formats.cifar import conventions
from feedmill.formats.cifar.archive import CifarMember
from feedmill.formats.cifar.batches import (
    VARYING,
    BatchFile,
    BinaryBatch,
    BinaryContent,
    PickledBatch,
    content_of,
)
from feedmill.formats.cifar.source import CifarSource
from feedmill.formats.diagnosis import Content, diagnose
from feedmill.formats.opening import with_sidecars, without_bad_rows
from feedmill.formats.pickles import is_pickle, load_pickle
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.sidecar import Sidecar
from feedmill.storage.compression import peek
from feedmill.storage.files import File


def read(request: ReadRequest, *, label_bytes: int | None = None) -> Source:
    """`label_bytes` is 1 or 2, for binary files whose names and sizes do not tell."""
    if label_bytes not in (None, *conventions.LABELS):
        raise ValueError(f"label_bytes is 1 (CIFAR-10) or 2 (CIFAR-100), not {label_bytes!r}")
    files = request.files
    if isinstance(files[0], CifarMember):
        files[0].archive.note_opened(request.split, len(request.splits))
    is_binary = _is_binary(files[0])
    _check_one_set(request, is_binary)
    sidecar = _sidecar(request) if is_binary else None
    if request.place.is_tree:
        _check_whole(request, sidecar)
    if is_binary:
        batches = list(_binary_batches(request, sidecar, label_bytes))
    else:
        batches = list(_pickled_batches(request))
    return without_bad_rows(CifarSource(batches, _schema(batches, sidecar)), request, label_bytes)


def _folder(file: File) -> str:
    return file.path.removesuffix(file.name)


def _is_binary(file: File) -> bool:
    is_whole = any(file.size % (conventions.IMAGE_BYTES + n) == 0 for n in conventions.LABELS)
    if conventions.is_binary_name(file.name):
        return is_whole or not is_pickle(peek(file)[1])
    return not is_pickle(peek(file)[1]) and (is_whole or not conventions.split_of(file.name))


def _check_one_set(request: ReadRequest, is_binary: bool) -> None:
    first = request.files[0]
    for file in request.files[1:]:
        is_elsewhere = request.place.is_tree and _folder(file) != _folder(first)
        is_twice = request.place.is_tree and conventions.stem_of(file.name) == conventions.stem_of(
            first.name
        )
        if is_elsewhere or is_twice or _is_binary(file) != is_binary:
            raise ValueError(
                f"{request.place.path} holds more than one CIFAR set or edition, such as "
                f"{first.path} and {file.path}; open the folder or the files of one"
            )


def _sidecar(request: ReadRequest) -> Sidecar | None:
    if len({(_folder(file), conventions.split_of(file.name)) for file in request.files}) > 1:
        return None
    sidecar = with_sidecars(request)[0][1]
    usual = [{"image", *names} for names in conventions.LABELS.values()]
    if sidecar and sidecar.schema.keys() not in usual:
        raise FormatError("the sidecar's columns are not CIFAR's. Delete it.", sidecar.path)
    return sidecar


def _check_whole(request: ReadRequest, sidecar: Sidecar | None) -> None:
    names = {file.name for file in request.files}
    numbers = sorted(
        number for name in names if (number := conventions.batch_number(name)) is not None
    )
    gaps = [a + 1 for a, b in zip([0, *numbers], numbers, strict=False) if b > a + 1]
    missing = sorted(sidecar.files.keys() - names) if sidecar else []
    if missing := missing or [f"data_batch_{number}" for number in gaps]:
        message = f"the set lacks {listed(missing)}. Restore it, or list the files to read."
        request.damage.report(FormatError(message, request.place.path))


def _pickled_batches(request: ReadRequest) -> Iterator[BatchFile]:
    failures = 0
    for file in request.files:
        try:
            yield PickledBatch(file)
        except FormatError as damage:
            failures += 1
            if failures == len(request.files):
                raise
            request.damage.report(damage)


def _binary_batches(
    request: ReadRequest, sidecar: Sidecar | None, label_bytes: int | None
) -> Iterator[BatchFile]:
    contents = [BinaryContent(file) for file in request.files]
    for content in contents:
        count = label_bytes or (len(sidecar.schema) - 1 if sidecar else _label_bytes(content))
        if content.size % (conventions.IMAGE_BYTES + count) or not (content.size or sidecar):
            request.damage.report(_size_error(content, conventions.IMAGE_BYTES + count))
        yield BinaryBatch(content, count)


def _label_bytes(content: BinaryContent) -> int:
    """Names count before sizes: a cut file must not pass for a whole one of the other kind."""
    file = content.file
    named = [n for n, names in conventions.NAME_FILES.items() if any(map(file.sibling, names))]
    if len(named) == 1:
        return named[0]
    if conventions.is_cifar_10_name(file.name):
        return 1
    fitting = [n for n in conventions.LABELS if content.size % (conventions.IMAGE_BYTES + n) == 0]
    if len(fitting) == 2 and content.size:
        raise FormatError(
            f"its {content.size:,} bytes could be records of either CIFAR-10 or CIFAR-100. "
            "Pass label_bytes=1 or label_bytes=2.",
            file.path,
        )
    return (
        fitting[0] if fitting else 2 if conventions.split_of(file.name) in ("train", "test") else 1
    )


def _size_error(content: BinaryContent, record_size: int) -> FormatError:
    records, rest = divmod(content.size, record_size)
    found = diagnose(peek(content.file)[1])
    cause = "It is cut short: download or copy it again."
    could_be_pixels = (Content.ZEROS, Content.TEXT, Content.COMPRESSED)
    if found and found.content not in could_be_pixels and found.format != "idx":
        cause = f"It is {found.words}."
    elif content.size % (other := 2 * conventions.IMAGE_BYTES + 3 - record_size) == 0:
        label_bytes = other - conventions.IMAGE_BYTES
        cause += f" If its records have {other} bytes, pass label_bytes={label_bytes}."
    return FormatError(
        f"expected CIFAR records of {record_size} bytes, but the file's {content.size:,} bytes "
        f"are {records:,} records and {rest:,} bytes. {cause}",
        content.file.path,
        records,
        records * record_size,
    )


def _schema(batches: list[BatchFile], sidecar: Sidecar | None) -> Schema:
    first = batches[0]
    shapes = {batch.image_shape for batch in batches if batch.length} or {first.image_shape}
    schema = {"image": Field("uint8", shapes.pop() if len(shapes) == 1 else VARYING)}
    names = sorted(first.label_names, reverse=True)  # `label` first.
    if sidecar and sidecar.schema.keys() == {"image", *names}:
        return {name: schema.get(name, field) for name, field in sidecar.schema.items()}
    classes = _class_names(first)
    for batch in batches[1:]:
        is_beside = _folder(batch.file) == _folder(first.file)
        others = classes if is_beside else _class_names(batch)
        if set(batch.label_names) != set(names) or (classes and others and others != classes):
            raise FormatError(
                f"its labels are of another kind than those of {first.file.path}. Open them apart.",
                batch.file.path,
            )
    return schema | {name: Field("int64", classes=classes.get(name) or None) for name in names}


def _class_names(batch: BatchFile) -> dict[str, list[str]]:
    if isinstance(batch, BinaryBatch):
        files = map(batch.file.sibling, conventions.NAME_FILES[len(batch.label_names)])
        pairs = zip(batch.label_names, files, strict=True)
        return {name: _lines(file) for name, file in pairs if file}
    is_hundred = "coarse_label" in batch.label_names
    keys = {"label_names": "label", "fine_label_names": "label"}
    keys |= {"coarse_label_names": "coarse_label"}
    for file in filter(
        None, map(batch.file.sibling, conventions.META_PICKLES[:: 1 - 2 * is_hundred])
    ):
        meta = load_pickle(content_of(file), file.path)
        try:
            return {name: list(map(_text, meta[key])) for key, name in keys.items() if key in meta}
        except (TypeError, IndexError):
            message = "expected a dict with lists of class names. Correct or remove the file."
            raise FormatError(message, file.path) from None
    return {}


def _text(name: object) -> str:
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else str(name)


def _lines(file: File) -> list[str]:
    content = content_of(file).tobytes()
    lines = content.decode(json.detect_encoding(content), "backslashreplace").splitlines()
    return [line.strip() for line in lines if line.strip()]
