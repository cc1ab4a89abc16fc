"""Writing a set of files in any format: their names, equal shards, the sidecar, and publishing."""

import contextlib
import dataclasses
import errno
import functools
import io
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple, cast

from feedmill.core.columns import Batch, row_count
from feedmill.core.source import Cuts
from feedmill.formats.protocol import Format, Writer, WriteRequest
from feedmill.formats.sidecar import OutputSet
from feedmill.formats.stream_input import SpooledInput, StreamInput
from feedmill.formats.write_input import WriteInput
from feedmill.kernels.codes import view
from feedmill.storage import shards
from feedmill.storage.compression import SUFFIXES
from feedmill.storage.output import Draft, Sink, Written
from feedmill.storage.volumes import volume_of


class _Finished(NamedTuple):
    written: Written
    rows: int
    result: Any  # Of `Writer.write_file`.


def write_shards(
    format: Format, data: WriteInput, request: WriteRequest, options: Mapping[str, Any]
) -> list[str]:
    request = dataclasses.replace(request, path=output_path(format, request))
    writer_for = functools.partial(
        cast(Callable[..., Writer], format.writer), request=request, **options
    )
    writer = writer_for(data)  # It refuses what it cannot hold before anything is read.
    paths = shards.shard_paths(request.path, request.shards) if request.shards else [request.path]
    with output_set(request.path, request.overwrite) as output, contextlib.ExitStack() as stack:
        drafts = list(map(output.draft, paths))
        data.may_widen = writer.follows_widening
        if isinstance(data, StreamInput) and (len(drafts) > 1 or not writer.follows_widening):
            data = SpooledInput(data, stack.enter_context(temporary_file(request)))
        total = (data.length() or 0) if len(drafts) > 1 else 0
        cuts = Cuts([total * number // len(drafts) for number in range(len(drafts))])
        job = functools.partial(_write_some, writer_for, drafts, cuts)
        files = list(itertools.chain(*data.share_out(job, len(drafts))))
        for draft, file in zip(drafts, files, strict=True):
            output.check_arrived(draft, file.written)
        schema, details = writer_for(data).describe([file.result for file in files])
        details = details | ({"split": request.split} if request.split else {})
        for name, content in writer.metadata_files(schema, [f.written for f in files]).items():
            with Sink(output.draft(os.path.join(os.path.dirname(request.path), name))) as sink:
                sink.write(content)
                sink.finish()
        output.when_published = writer.after_publishing
        return output.publish(format.name, schema, [(f.written, f.rows) for f in files], details)


def output_path(format: Format, request: WriteRequest) -> str:
    """With a split, or into a folder, the name says which split it is."""
    folder, name = os.path.split(request.path)
    given, split = format.suffix_in(name), request.split
    if volume_of(request.path).is_folder(request.path) or not name or (split and not given):
        packed = "" if format.inner_compressions else SUFFIXES.get(request.compression or "", "")
        suffix = format.default_suffix or f".{format.name}"
        return os.path.join(request.path, f"{split or 'train'}{suffix}{packed}")
    if split and given and split not in re.split(r"[-_.]", name):
        return os.path.join(folder, f"{name[: given.start()]}-{split}{name[given.start() :]}")
    return request.path


def output_set(path: str, overwrite: bool) -> OutputSet:
    """A file and a set of shards under one name would be taken for each other."""
    folder, name = os.path.split(path)
    present = volume_of(path).names_in(folder)
    earlier = [os.path.join(folder, shard) for shard in shards.members(name, present)]
    return OutputSet(path, overwrite, [path, *earlier])


@contextlib.contextmanager
def temporary_file(request: WriteRequest) -> Iterator[BinaryIO]:
    """A file with no name, on the output's disk if that is local, since there is room there."""
    folder = os.path.dirname(request.path) or os.curdir
    folder = folder if os.path.isdir(folder) else tempfile.gettempdir()
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            yield cast(BinaryIO, file)
    except OSError as error:
        if error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = os.path.join(folder, os.path.basename(request.path))
        raise


def _write_some(
    writer_for: Callable[[WriteInput], Writer],
    drafts: list[Draft],
    cuts: Cuts,
    data: WriteInput,
    numbers: range,
) -> list[_Finished]:
    """Some of the shards, in one pass. Their bytes do not depend on which come together."""
    writer, cuts = writer_for(data), cuts.part(numbers)
    sizes = [b - a for a, b in itertools.pairwise([*cuts.starts, 2**63])]

    def encode(batch: Batch, first: int) -> tuple[int, Any]:
        return row_count(batch), writer.encode_at(batch, first)

    with contextlib.closing(data.batches(encode, cuts)) as pieces:
        return [
            _write_one(writer, drafts[number], pieces, size)
            for number, size in zip(numbers, sizes, strict=True)
        ]


def _write_one(
    writer: Writer, draft: Draft, pieces: Iterator[tuple[int, Any]], most_rows: int
) -> _Finished:
    count = 0

    def own_pieces() -> Iterator[Any]:
        nonlocal count
        while count < most_rows and (piece := next(pieces, None)):
            count += piece[0]
            yield piece[1]

    with Sink(draft, writer.compression) as sink:
        result = writer.write_file(own_pieces(), cast(BinaryIO, _Output(sink)))
        return _Finished(sink.finish(), count, result)


class _Output(io.RawIOBase):
    """A Sink as the file object that libraries expect. It tells its position, but cannot seek."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._position = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        size = len(view(data))
        self._sink.write(data)
        self._position += size
        return size
