"""Surveying a collection to infer its schema: all of it if it is small, or else a sample."""

import contextlib
from collections.abc import Sequence

from feedmill.errors import FormatError
from feedmill.formats.tfrecord.shard import Shard
from feedmill.formats.tfrecord.survey import Survey
from feedmill.pipeline.workers import ordered_map
from feedmill.storage import cache
from feedmill.storage.progress import progress

WHOLE_BYTES = 400 << 20
SAMPLE_BYTES = 32 << 20
_SAMPLE_FILES = 16
_ASSUMED_RATIO = 4  # How much a compressed file grows when it is unpacked.


def survey_collection(
    own: Sequence[Shard], others: Sequence[Sequence[Shard]]
) -> tuple[Survey, bool]:
    """What the chosen split and the other splits hold, and whether that is from a sample."""
    groups = [own, *others]
    shards = [shard for group in groups for shard in group]
    is_sample = not _is_small(shards)
    if is_sample:
        shards = [s for group in groups for s in _spread([s for s in group if s.file.size])]
    chosen = set(own)

    def survey_one(shard: Shard) -> Survey:
        try:
            return _survey(shard, SAMPLE_BYTES // len(shards) if is_sample else None)
        except FormatError:
            if shard in chosen:
                raise
            return Survey()  # Damage in another split is reported when that one is opened.

    whole = Survey()
    surveys = ordered_map(survey_one, shards, None if len(shards) > 1 else 0)
    with (
        contextlib.closing(surveys),
        progress("Finding the schema", len(shards), "files") as advance,
    ):
        for survey in surveys:
            whole.merge(survey)
            advance(1)
    return whole, is_sample


def _is_small(shards: Sequence[Shard]) -> bool:
    if not all(s.file.is_local for s in shards) or sum(s.file.size for s in shards) > WHOLE_BYTES:
        return False
    if sum(s.file.size for s in shards) * _ASSUMED_RATIO <= WHOLE_BYTES:
        return True
    return (
        sum(s.file.size * (_ASSUMED_RATIO if s.compression else 1) for s in shards) <= WHOLE_BYTES
    )


def _spread(shards: Sequence[Shard]) -> list[Shard]:
    count = min(len(shards), _SAMPLE_FILES)
    return [shards[i * (len(shards) - 1) // max(1, count - 1)] for i in range(count)]


def _survey(shard: Shard, most_bytes: int | None) -> Survey:
    def compute() -> bytes:
        survey = Survey()
        with contextlib.closing(shard.sound_records()) as blocks:
            for records in blocks:
                survey.add(records)
                if most_bytes is not None and survey.bytes >= most_bytes:
                    break
        return survey.to_bytes()

    kind = f"survey-{most_bytes or 'all'}{'-intact' * bool(shard.damage)}"
    entry = cache.CacheEntry([shard.file], kind, version=2)
    survey = Survey.from_bytes(bytes(entry.get_or_compute(compute)))
    if shard.count is None and (most_bytes is None or survey.bytes < most_bytes):
        shard.count = survey.examples + survey.others  # It saw them all, so `len` needs no pass.
    return survey
