"""The names of the files that `write` makes, and of those that they replace."""

import errno
import os

from feedmill.errors import SchemaError
from feedmill.formats.idx.header import IdxHeader
from feedmill.formats.idx.names import (
    Role,
    is_usual,
    parse_name,
    sidecar_stem,
    usual_name,
    words_of,
)
from feedmill.formats.protocol import WriteRequest
from feedmill.formats.sidecar import listed_sizes
from feedmill.storage.compression import SUFFIXES
from feedmill.storage.places import SIDECAR_SUFFIX
from feedmill.storage.volumes import volume_of


class Destination:
    """Where a set's files go: into a folder, or to a path that names one of them."""

    def __init__(self, request: WriteRequest, roles: list[Role]) -> None:
        folder, name = os.path.split(request.path)
        set_name, role = parse_name(name)
        self._roles = roles
        self._given: dict[Role, str] = {}
        self._suffix = SUFFIXES[request.compression] if request.compression else ""
        if not (role and "idx" in name.lower()) or volume_of(request.path).is_folder(request.path):
            self.folder = request.path
            self.set_name = {None: "train", "test": "t10k"}.get(request.split, request.split) or ""
            return
        if role not in roles:
            raise SchemaError(f"{request.path} names {role}s, but there is no column {role!r}.")
        if request.split and words_of(set_name)[-1:] != words_of(request.split)[-1:]:
            raise ValueError(
                f"{request.path} names one file, which is not of the split {request.split!r}. "
                "Give a folder and format='idx' (--to idx)"
            )
        self.folder, self.set_name, self._given = folder, set_name, {role: request.path}

    def path(self, role: Role, header: IdxHeader) -> str:
        name = usual_name(self.set_name, role, header) + self._suffix
        return self._given.get(role, os.path.join(self.folder, name))

    @property
    def stem(self) -> str:
        """The path of the set's sidecar, less its suffix."""
        return os.path.join(self.folder, sidecar_stem(self.set_name))

    def earlier(self) -> list[str]:
        """The files that `open` would take for this set, under any spelling or compression."""
        volume = volume_of(self.folder)
        written = {} if self._given else listed_sizes(volume.file(self.stem + SIDECAR_SUFFIX))
        paths = list(self._given.values())
        for name in volume.names_in(self.folder):
            set_name, role = parse_name(name)
            if not (role and is_usual(name) and words_of(set_name) == words_of(self.set_name)):
                continue
            paths.append(os.path.join(self.folder, name))
            if role not in self._roles and name not in written:
                raise FileExistsError(
                    errno.EEXIST,
                    f"The data has no column {role!r}, so it would be paired with this file. Move "
                    "the file, write both columns together, or write one array with write_idx",
                    paths[-1],
                )
        return paths
