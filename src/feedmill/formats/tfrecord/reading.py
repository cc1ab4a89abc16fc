"""Opening and checking a collection of TFRecord files."""

import contextlib
import hashlib
from collections.abc import Callable

import numpy as np

from feedmill.core.dataset import (
    dataset_of,
    plan_of,
)
from feedmill.core.selection import SelectedSource
from feedmill.core.source import Source
from feedmill.errors import FormatError, warn
from feedmill.formats.damage import Report, read_every_row
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.tfrecord.metadata import Group, groups_of
from feedmill.formats.tfrecord.recovery import Damage, examine
from feedmill.formats.tfrecord.schemas import layout_of
from feedmill.formats.tfrecord.shard import Shard
from feedmill.formats.tfrecord.source import TFRecordSource
from feedmill.kernels.codes import Ints
from feedmill.pipeline.workers import ordered_map
from feedmill.storage import cache, shards
from feedmill.storage.files import UnskippableError


def whole_groups(request: ReadRequest) -> list[Group]:
    """The chosen files by set. An unfinished set, or one with a gap, is an error."""
    groups = groups_of(request.files)
    if request.place.kind in ("folder", "pattern") or request.place.is_archive:
        shards.check_complete(file.path for file in request.files)
    return groups


def read(request: ReadRequest) -> Source:
    groups = whole_groups(request)
    members = [shard for group in groups for shard in group.shards]
    skips = request.on_error == "skip"
    misfits = [misfit for group in groups for misfit in group.misfits(lazily=not skips)]
    if skips:
        return _without_damage(request, groups, members, misfits)
    for shard, error in misfits:
        # Damage inside a record says more than a size that differs.
        raise [*examine(shard.file, shard.compression).problems, error][0]
    return TFRecordSource(members, layout_of(request, groups))


def _without_damage(
    request: ReadRequest,
    groups: list[Group],
    members: list[Shard],
    misfits: list[tuple[Shard, FormatError]],
) -> Source:
    with contextlib.closing(ordered_map(Shard.tolerate_damage, members)) as results:
        faults = dict(zip(members, results, strict=True))
    for shard, error in misfits:
        if not faults[shard]:
            raise error  # Sound records of other data: the sidecar's schema may not be theirs.
    problems = [problem for found in faults.values() for problem in found]
    source = TFRecordSource(members, layout_of(request, groups))
    firsts = zip(members, source.blocks().tolist(), strict=False)
    bad = [first + n for shard, first in firsts if shard.damage for n in shard.damage.bad]
    rows = np.delete(np.arange(len(source), dtype=np.int64), bad)
    framed = SelectedSource(source, rows) if any(s.damage for s in members) else source
    rows = np.delete(rows, _undecodable(framed, members))
    if left_out := len(source) - len(rows):
        first = f" The first: {problems[0]}" if problems else ""
        warn(
            f"{request.place.path}: left out {left_out:,} damaged "
            f"record{'s' * (left_out > 1)} and kept {len(rows):,}; a damaged stretch counts as one "
            f"record. `feedmill verify` lists them.{first}"
        )
    elif problems:
        warn(f"kept the {len(rows):,} readable records, but more may be lost. {problems[0]}")
    return SelectedSource(source, rows) if left_out else framed


def _undecodable(source: Source, members: list[Shard]) -> Ints:
    """The rows with sound checksums that are no Examples, or hold a broken image."""

    def compute() -> bytes:
        rows: list[int] = []
        for _, errors in read_every_row(plan_of(dataset_of(source)), "Checking records"):
            for error in errors.values():
                if not isinstance(error, FormatError) or isinstance(error, UnskippableError):
                    raise error
            rows += errors
        return np.array(rows, "<i8").tobytes()

    kind = "undecodable-" + hashlib.sha256(repr(source.schema).encode()).hexdigest()[:16]
    entry = cache.CacheEntry([s.file for s in members], kind, version=1)
    return np.frombuffer(entry.get_or_compute(compute), "<i8")


def check(request: ReadRequest, visit: Callable[[Shard, Damage], None] | None = None) -> Report:
    """Every fault in the files' framing and metadata, found afresh. `visit` gets each shard."""
    problems: list[FormatError] = []
    groups = [Group([Shard(file) for file in request.files])]
    try:
        groups = groups_of(request.files)
        whole_groups(request)
    except FormatError as error:
        problems.append(error)
    misfits = {shard: error for group in groups for shard, error in group.misfits()}
    members = [shard for group in groups for shard in group.shards]
    records = 0
    results = ordered_map(lambda shard: examine(shard.file, shard.compression), members)
    with contextlib.closing(results):
        for shard, damage in zip(members, results, strict=True):
            count = len(damage.bounds) - 1
            records += count - len(damage.bad)
            misfit = misfits.get(shard) or shard.miscount(count)
            problems += damage.problems or ([misfit] if misfit else [])
            if visit:
                visit(shard, damage)
    return Report(records, problems)
