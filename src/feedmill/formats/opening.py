"""From one split's files to a Source: sidecars, gaps, the schema, and skipping damage.

`open_source` is the whole way. A format with its own `read` takes the steps that suit it.
"""

import contextlib
import functools
import hashlib
import itertools
import json
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from feedmill.core.field import Schema, require_columns
from feedmill.core.fitting import merged_schema
from feedmill.core.selection import SelectedSource
from feedmill.core.source import Source
from feedmill.errors import FormatError, SchemaError, warn
from feedmill.formats import sampling
from feedmill.formats.damage import read_every_row
from feedmill.formats.finding import unrelated_files
from feedmill.formats.protocol import AnnotatedSplits, ReadRequest
from feedmill.formats.shard import Shard
from feedmill.formats.sharded_source import ShardedSource
from feedmill.formats.sidecar import Sidecar, read_sidecar
from feedmill.pipeline.workers import ordered_map
from feedmill.storage import cache
from feedmill.storage.files import File, UnskippableError
from feedmill.storage.shards import check_complete, first_gap

S = TypeVar("S", bound=Shard)
Described: TypeAlias = list[tuple[File, Sidecar | None]]


def open_source(request: ReadRequest, **options: Any) -> Source:
    assert request.format.shard
    kind = functools.partial(request.format.shard, **options)
    shards = checked(list(itertools.starmap(kind, with_sidecars(request))), request)
    return without_bad_rows(ShardedSource(shards, agreed_schema(shards, request)), request, options)


def sidecars_of(request: ReadRequest, files: Sequence[File] | None = None) -> Described:
    """Each file with its sidecar. An unfinished set is an error, and a missing shard is damage."""
    files = request.files if files is None else files
    format, described = request.format, Described()

    def set_of(file: File) -> tuple[str, str | None]:
        return file.path.removesuffix(file.name), format.sidecar_name(file.name)

    def sidecar_of(members: list[File], name: str | None) -> Sidecar | None:
        try:
            return read_sidecar(members, name, format.name) if name else None
        except FormatError as error:
            if request.damage.mode != "list":
                raise
            request.damage.report(error)
            return None

    for (_, name), group in itertools.groupby(files, set_of):
        members = list(group)
        sidecar, first = sidecar_of(members, name), members[0]
        # Shards that were written one by one, under their full names, have a sidecar each.
        if sidecar is None and name not in (None, first.name) and sidecar_of([first], first.name):
            described += [(file, sidecar_of([file], file.name)) for file in members]
        else:
            described += [(file, sidecar) for file in members]
    place = request.place
    if place.kind in ("folder", "pattern") or (place.is_archive and files[0] != place.stored[0]):
        try:
            check_complete(file.path for file in files if format.sidecar_name(file.name))
        except FormatError as gap:
            request.damage.report(gap)
    return described


def check_fit(described: Described, request: ReadRequest) -> None:
    """A file that is not as its sidecar says is damage."""
    for file, sidecar in described:
        if sidecar is not None:
            compare = sidecar.mismatch if request.damage.goes_on else sidecar.mismatch_at_no_cost
            if mismatch := compare(file):
                request.damage.report_symptom(mismatch)


def with_sidecars(request: ReadRequest) -> Described:
    """The split's files with their sidecars, which they fit, as parts that lie end to end."""
    described = sidecars_of(request)
    check_fit(described, request)
    is_chosen = not request.place.is_tree or isinstance(request.splits, AnnotatedSplits)
    foreign = [file for file, sidecar in described if sidecar is None]
    if not is_chosen and foreign[1:] and (pair := unrelated_files(foreign, request.place)):
        warn(
            f"{request.place.path}: {len(described):,} files are read as one dataset, although "
            f"their names say that they may not belong together, such as {pair[0].path} and "
            f"{pair[1].path}. To say which are meant, give a list of them, a glob or pattern=."
        )
    warn_of_gap(request)
    return described


def warn_of_gap(request: ReadRequest) -> None:
    """Where the files' numbers name no total, a gap may be meant, so it is no damage."""
    is_listed = request.place.kind == "list" or isinstance(request.splits, AnnotatedSplits)
    if not is_listed and (gap := first_gap(file.path for file in request.files)):
        warn(
            f"{request.place.path}: the files are numbered, but {gap[0]} is not among them"
            f"{f', nor are {gap[1] - 1:,} more' * (gap[1] > 1)}. If none is lost, pass a list of "
            "the files."
        )


def checked(shards: Sequence[S], request: ReadRequest, *, may_drop: bool = True) -> list[S]:
    """The shards after a quick check or, if damage is skipped, a full one that saves what it can.

    With `may_drop`, a file of which nothing can be saved is left out, unless all are.
    """
    for shard in shards:
        shard.memory = request.memory
    if not request.damage.goes_on:
        for shard in shards:
            shard.check()
        return list(shards)

    def recover(shard: S) -> tuple[list[FormatError], FormatError | None]:
        promised, shard.length = shard.length, None
        try:
            faults = shard.recover(afresh=request.damage.mode == "list")
        except FormatError as error:
            shard.length = None
            return [error], None
        shard.is_damaged = bool(faults) and not shard.scans_past_damage
        return faults, shard.miscount(shard.counted(), promised)

    with contextlib.closing(ordered_map(recover, shards, None if len(shards) > 1 else 0)) as found:
        results = list(found)
    kept = [shard for shard in shards if shard.length is not None]
    for shard, (faults, miscount) in zip(shards, results, strict=True):
        for fault in faults:
            request.damage.report(fault)
        if miscount:
            request.damage.report_symptom(miscount)
        if shard.length is None and not (may_drop and (kept or shard is not shards[-1])):
            raise (results[0][0] if may_drop else faults)[0]
    return kept


def agreed_schema(shards: Sequence[Shard], request: ReadRequest) -> Schema:
    """The wanted columns, as the sidecars describe them or else as the files tell."""
    schemas = list({id(s.sidecar): s.sidecar.schema for s in shards if s.sidecar}.values())
    if others := [shard for shard in shards if shard.sidecar is None]:
        schemas += sampling.survey(others, (), lambda shard, most: shard.infer_schema(most))[0]
    require_columns(request.columns or (), dict.fromkeys(itertools.chain(*schemas)))
    if request.columns:
        schemas = [{n: own[n] for n in request.columns if n in own} for own in schemas]
    try:
        return merged_schema(schemas)
    except SchemaError as error:
        raise SchemaError(
            f"the files at {request.place.path} disagree about {error} Or open them apart, or "
            "leave the column out with columns=."
        ) from None


def without_bad_rows(source: Source, request: ReadRequest, options: object = None) -> Source:
    """Less the rows that the shards know to be bad and, for "skip", those that fail to decode.

    `options` stands for whatever else, besides the files and the schema, the rows depend on.
    """
    if not request.damage.goes_on:
        return source
    total = len(source)
    if isinstance(source, ShardedSource):
        firsts = zip(source.shards, source.first_rows().tolist(), strict=False)
        source = _without(source, [first + row for s, first in firsts for row in s.bad_rows])
    if request.damage.mode == "skip":
        source = _without(source, _undecodable(source, request, options))
    request.damage.rows_left_out += total - len(source)
    return source


def _without(source: Source, rows: Sequence[int]) -> Source:
    kept = np.delete(np.arange(len(source), dtype=np.int64), rows) if len(rows) else None
    return source if kept is None else SelectedSource(source, kept)


def _undecodable(source: Source, request: ReadRequest, options: object) -> list[int]:
    def compute() -> bytes:
        rows: list[int] = []
        first = None
        for _, errors in read_every_row(source, "Checking records"):
            for error in errors.values():
                if not isinstance(error, FormatError) or isinstance(error, UnskippableError):
                    raise error
                first = first or error.args
            rows += errors
        return json.dumps([rows, first]).encode()

    described = ascii((request.split, source.schema, len(source), options)).encode()
    kind = f"undecodable-{hashlib.sha256(described).hexdigest()[:16]}"
    entry = cache.CacheEntry(request.files, kind, version=2)
    rows, first = json.loads(bytes(entry.get_or_compute(compute)))
    if first:
        request.damage.report(FormatError(*first))
    return list(rows)
