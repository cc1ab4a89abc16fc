"""`verify`: read everything, and report each problem."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from feedmill.core.dataset import (
    dataset_of,
    plan_of,
)
from feedmill.errors import FeedmillError, FormatError
from feedmill.formats.damage import Report, read_every_row
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.reading import check_options, discover
from feedmill.formats.sidecar import listed_sizes, read_sidecar
from feedmill.storage import shards
from feedmill.storage.files import File
from feedmill.storage.places import SIDECAR_SUFFIX, Paths
from feedmill.storage.remote.urls import StorageOptions, using_options


def verify(
    path: Paths,
    *,
    format: str | None = None,
    storage_options: StorageOptions = None,
    **options: Any,
) -> Report:
    """Check every byte of every split at `path`, in any format. Damage is reported, not raised."""
    with using_options(storage_options):
        return _verify(path, format, options)


def _verify(path: Paths, format: str | None, options: dict[str, Any]) -> Report:
    findings = _Findings()
    try:
        place, entry, splits = discover(path, format)
    except FormatError as error:
        return Report(0, [error])
    check_options(entry.module.read, options, entry.name)
    for split, files in splits.items():
        request = ReadRequest(place, splits, split, {}, None, "raise")
        before = len(findings.problems)
        # A format that can go on past damage checks its own structure first.
        if check := getattr(entry.module, "check", None):
            report = check(request)
            if not report.ok:
                findings.records += report.records
                findings.problems += report.problems
                continue
        with findings.catching(files[0].path if len(files) == 1 else place.path):
            plan = plan_of(dataset_of(entry.module.read(request, **options)))
            for rows, errors in read_every_row(plan, f"Verifying {place.path}"):
                findings.records += rows - len(errors)
                findings.problems += [_as_problem(error, place.path) for error in errors.values()]
        if len(findings.problems) == before:
            _check_sidecars(files, entry.name, findings)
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


def _check_sidecars(files: list[File], format: str, findings: _Findings) -> None:
    """Compare whole-file checksums, the only ones that most formats have."""
    folders: dict[str, list[File]] = {}
    for file in files:
        folders.setdefault(file.path.removesuffix(file.name), []).append(file)
    for members in folders.values():
        # A web server may list nothing, and yet have the sidecars.
        names = {shards.set_name(file.name) + SIDECAR_SUFFIX for file in members}
        by_name = [] if members[0].is_local else filter(None, map(members[0].sibling, names))
        for neighbour in dict.fromkeys([*members[0].siblings(), *by_name]):
            if neighbour.name.endswith(SIDECAR_SUFFIX):
                with findings.catching(neighbour.path):
                    listed = listed_sizes(neighbour)
                    own = [file for file in members if file.name in listed]
                    set_name = neighbour.name.removesuffix(SIDECAR_SUFFIX)
                    if own and (sidecar := read_sidecar(own, set_name, format)):
                        for file in own:
                            sidecar.check_content(file)
