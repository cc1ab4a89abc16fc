"""`verify`: read everything, and report each problem."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from feedmill.errors import FeedmillError, FormatError
from feedmill.formats.damage import DamageLog, Report, read_every_row
from feedmill.formats.discovery import discover
from feedmill.formats.opening import sidecars_of
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.reading import read_source
from feedmill.storage.places import Paths
from feedmill.storage.remote.urls import StorageOptions, using_options


def verify(
    path: Paths,
    *,
    format: str | None = None,
    storage_options: StorageOptions = None,
    **options: Any,
) -> Report:
    """Check every byte of every split at `path`, in any format. Damage is reported, not raised.

    It decodes every image, and compares the checksums in the files and their sidecars. The result
    has `ok`, `problems` and `records`. The other arguments are those of `open`.
    """
    with using_options(storage_options):
        return _verify(path, format, options)


def _verify(path: Paths, format: str | None, options: dict[str, Any]) -> Report:
    findings = _Findings()
    try:
        place, found_format, splits = discover(path, format, options)
    except FormatError as error:
        return Report(0, [error])
    for split, files in splits.items():
        request = ReadRequest(found_format, place, splits, split, damage=DamageLog("list"))
        before, where = len(findings.problems), files[0].path if len(files) == 1 else place.path
        with findings.catching(where):
            try:
                source = read_source(request, options)
            finally:
                findings.problems += request.damage.problems
            for rows, errors in read_every_row(source, f"Verifying {place.path}"):
                findings.records += rows - len(errors)
                findings.problems += [_as_problem(error, place.path) for error in errors.values()]
        if len(findings.problems) == before:
            _check_checksums(request, findings)
    return Report(findings.records, list({str(p): p for p in findings.problems}.values()))


@dataclass
class _Findings:
    records: int = 0
    problems: list[FormatError] = field(default_factory=list)

    @contextlib.contextmanager
    def catching(self, path: str) -> Iterator[None]:
        try:
            yield
        except FeedmillError as error:
            self.problems.append(_as_problem(error, path))


def _as_problem(error: FeedmillError, path: str) -> FormatError:
    return error if isinstance(error, FormatError) else FormatError(str(error), path)


def _check_checksums(request: ReadRequest, findings: _Findings) -> None:
    """Those of whole files, in their sidecars, are the only ones that most formats have."""
    for file, sidecar in sidecars_of(request):
        if sidecar and file.name in sidecar.files:
            with findings.catching(file.path):
                sidecar.check_content(file)
