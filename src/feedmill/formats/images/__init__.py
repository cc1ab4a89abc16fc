"""Folders of image files, and archives of them. Each split is laid out in one of three ways:

    numbered      1-5.png, 2-0.png, ...      the row's number from 1, and its label
    classes       cat/a.jpg, dog/b.png, ...  a folder for each class
    unlabelled    a.jpg, b.png, ...

docs/images.md has the rules in full.
"""

from feedmill.formats.images import export, opening
from feedmill.formats.protocol import Format

FORMAT = Format(
    "images",
    "an image",
    may_be_stray=True,
    is_columnar=True,
    keeps_encoded_images=True,
    find=opening.find,
    sidecar_name=lambda file_name: None,  # An export has one of its own kind.
    read=opening.read,
    write=export.write,
)
