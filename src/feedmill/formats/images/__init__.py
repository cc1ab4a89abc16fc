"""Folders of image files, and archives of them. docs/images.md has the rules.

`layout` works out the splits and the labels from names and label files, `opening` turns one split
into a Source, and `export` writes a folder.
"""

from feedmill.formats.images import export, opening
from feedmill.formats.images.names import IMAGE_SUFFIXES
from feedmill.formats.protocol import Format

FORMAT = Format(
    "images",
    "an image",
    exclusive_suffixes=IMAGE_SUFFIXES,
    may_be_stray=True,
    is_columnar=True,
    keeps_encoded_images=True,
    find=opening.find,
    sidecar_name=lambda file_name: None,  # An export has one of its own kind.
    read=opening.read,
    write=export.write,
)
