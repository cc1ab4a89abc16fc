"""Small copies of datasets of images, in which every image tells which file it is."""

import io
import tarfile
import zlib

import numpy as np
from image_files import put, saved

import feedmill as fm


def mark(path):
    return np.frombuffer(zlib.crc32(path.encode()).to_bytes(4), np.uint8).reshape(2, 2)


def tree(root, images, texts=None):
    """`images` are paths with spaces between them, or a list. Each is a PNG, whatever its name."""
    paths = images.split() if isinstance(images, str) else images
    files = {path: mark(path) for path in paths}
    return put(root, files | {path: text.encode() for path, text in (texts or {}).items()})


def tarred(members):
    """`members` has bytes for each name, or None for an image."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        for name, content in members.items():
            content = saved(mark(name)) if content is None else content
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return out.getvalue()


def read(root, column="label", **options):
    """Each row's value by its path, with classes as names; None where there is no such column."""
    schema = fm.open(root, **options).schema
    batch = fm.open(root, columns=[*schema, "path"], **options)[:]
    paths = batch["path"].tolist()
    for path, pixels in zip(paths, batch["image"], strict=True):
        tails = (path.split("/", n)[-1] for n in range(3))
        assert any(np.array_equal(pixels, mark(tail)) for tail in tails), path
    if column not in schema:
        return dict.fromkeys(paths)
    values, classes = batch[column].tolist(), schema[column].classes
    if classes:
        values = [[classes[i] for i in v] if isinstance(v, list) else classes[v] for v in values]
    return dict(zip(paths, values, strict=True))


def labels(root, **options):
    return list(read(root, **options).values())


def classes(root, **options):
    return fm.open(root, **options).schema["label"].classes
