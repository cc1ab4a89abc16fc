"""The table of formats. A new one is a module that follows `protocol.Format`, and a line here."""

import importlib
from typing import NamedTuple, cast

from feedmill.formats.protocol import Format


class Entry(NamedTuple):
    name: str
    written_as: str  # A pattern for the output names that mean this format.
    write_options: tuple[str, ...] = ()  # Which of split, compression and shards it takes.
    holds_encoded_images: bool = False  # Whether it can copy PNG and JPEG bytes as they are.
    is_everyday: bool = False  # Whether such files also lie around beside other data.

    @property
    def module(self) -> Format:
        return cast(Format, importlib.import_module(f"feedmill.formats.{self.name}"))


# A single file goes to the first format that claims it, so those that look at an archive as a
# whole stand before those that look inside.
FORMATS = (
    Entry("cifar", "", ("split",)),
    Entry(
        "tfrecord", r"\.(tfrecords?|tfrec|tfr|records?)$", ("split", "compression", "shards"), True
    ),
    Entry("idx", r"[-.]idx\d*(-\w+)?$", ("split", "compression")),
    Entry("numpy", r"\.np[yz]$", ("split", "compression"), is_everyday=True),
    Entry("images", "", ("split",), holds_encoded_images=True, is_everyday=True),
    Entry("csv", r"\.[ct]sv$", ("split", "compression"), is_everyday=True),
)


def entry_named(name: str) -> Entry:
    for entry in FORMATS:
        if entry.name == name:
            return entry
    raise ValueError(f"format is {name!r}; use one of {', '.join(e.name for e in FORMATS)}")
