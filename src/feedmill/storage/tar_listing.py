"""Where each member of a tar lies, found in one pass over the headers and kept in the cache.

A cache entry is a line of JSON, the offsets and then the sizes as little-endian int64, and the
names in UTF-8 with a zero byte after each.
"""

import array
import codecs
import json
from dataclasses import dataclass

import numpy as np

from feedmill.errors import FormatError, warn
from feedmill.kernels.codes import Ints
from feedmill.storage import descriptors
from feedmill.storage.cache import CacheEntry
from feedmill.storage.compression import CutShortError, peek
from feedmill.storage.files import File, UnskippableError
from feedmill.storage.progress import progress
from feedmill.storage.tar import TarReader
from feedmill.storage.unpacked import seekable

_VERSION = 1
_UNCACHED_BYTES = 1 << 20  # A local tar this small is listed faster than an entry is written.


@dataclass(frozen=True)
class TarListing:
    """The regular files of a tar, in the order stored. A link counts as the file it points to.

    Member i is `sizes[i]` bytes at `offsets[i]` of `content`, which suits `read_ranges`.
    """

    content: File  # The tar itself or, if that is compressed, its copy in the cache.
    offsets: Ints
    sizes: Ints
    stored_names: bytes  # Far smaller than millions of str.
    damage: FormatError | None  # What ended the listing early, with `up_to_damage`.

    def __len__(self) -> int:
        return len(self.offsets)

    def names(self) -> list[str]:
        """Each member's path in the archive. One may come twice. They are decoded on each call."""
        return self.stored_names.decode(errors="surrogateescape").split("\0")[:-1]


def list_tar(file: File, encoding: str | None = None, *, up_to_damage: bool = False) -> TarListing:
    """A plain tar is listed in place, also if it is remote or lies in another plain tar.

    With `up_to_damage`, a damaged archive gives the whole members before the damage.
    """
    content = seekable(file, peek(file)[0], up_to_damage=up_to_damage)
    if content.is_local and file.size <= _UNCACHED_BYTES and content is file:
        stored = _scan(content, encoding)
    else:
        words = ["tar-listing", encoding and codecs.lookup(encoding).name]
        words += ["salvaged"] * (up_to_damage and content is not file)
        entry = CacheEntry([file], "-".join(filter(None, words)), version=_VERSION)
        stored = bytes(entry.get_or_compute(lambda: _scan(content, encoding)))
    start = stored.index(b"\n") + 1
    facts = json.loads(stored[:start])
    damage = None
    if facts["damage"]:
        message, offset, is_cut = facts["damage"]
        damage = (CutShortError if is_cut else FormatError)(message, file.path, offset=offset)
        if not up_to_damage:
            raise damage
    if facts["left_out"]:
        warn(
            f"{file.path} has {facts['left_out']} links or sparse files, such as "
            f"{facts['example']!r}, that cannot be read in place and are left out. Unpack it to "
            "read them."
        )
    numbers = np.frombuffer(stored, "<i8", 2 * facts["members"], start)
    offsets, sizes = numbers.astype(np.int64).reshape(2, -1)
    return TarListing(content, offsets, sizes, stored[start + numbers.nbytes :], damage)


def _scan(content: File, encoding: str | None) -> bytes:
    names: list[str] = []
    places = array.array("q")
    links: dict[int, str] = {}
    total, damage = content.size, None
    with (
        descriptors.kept_open(),
        progress(f"Listing {content.name}", total) as advance,
        TarReader(content, encoding, advance) as reader,
    ):
        try:
            for name, offset, size, link in reader:
                if link is not None:
                    links[len(names)] = link
                if offset + size <= total:
                    names.append(name)
                    places.append(offset)
                    places.append(size)
        except UnskippableError:
            raise
        except FormatError as error:
            damage = error.args[0], error.offset, isinstance(error, CutShortError)
    numbers = np.array(places, "<i8").reshape(-1, 2)
    left_out = _follow_links(links, names, numbers)
    facts = {
        "members": len(names) - len(left_out),
        "left_out": len(left_out),
        "example": names[left_out[0]] if left_out else None,
        "damage": damage,
    }
    if left_out:
        numbers = np.delete(numbers, left_out, 0)
        names = np.delete(np.array(names, object), left_out).tolist()
    stored_names = "\0".join([*names, ""]).encode(errors="surrogateescape")
    return b"".join([json.dumps(facts).encode(), b"\n", numbers.T.tobytes(), stored_names])


def _follow_links(links: dict[int, str], names: list[str], places: Ints) -> list[int]:
    """Give each link the place of its target. Returns those that point to no regular member."""
    files = {name: i for i, name in enumerate(names) if i not in links} if links else {}
    for number, target in links.items():
        if target in files:
            places[number] = places[files[target]]
    return [number for number, target in links.items() if target not in files]
