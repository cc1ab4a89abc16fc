"""Tars as other tools pack them, made with the standard library."""

import io
import json
import tarfile

import numpy as np
from PIL import Image


def pixels(number, shape=(6, 5, 3)):
    return np.random.default_rng(number).integers(0, 256, shape, np.uint8)


def picture(number, format="png", shape=(6, 5, 3), **options):
    Image.fromarray(pixels(number, shape)).save(out := io.BytesIO(), format, **options)
    return out.getvalue()


def npy(array, **options):
    np.save(out := io.BytesIO(), array, **options)
    return out.getvalue()


def pack(path, members, compression="", format=tarfile.USTAR_FORMAT):
    """`members` has names and contents. A content that is not bytes is stored as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, f"w:{compression}", format=format) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            if isinstance(content, tarfile.TarInfo):
                content.name = name
                archive.addfile(content)
                continue
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def labelled(numbers):
    """Samples whose label is their number."""
    return {
        name: content
        for n in numbers
        for name, content in ((f"{n:05}.cls", n), (f"{n:05}.png", picture(n)))
    }


def shards(folder, count=3, rows=10, compression="", name="train-{:03}.tar"):
    suffix = f".{compression}" * bool(compression)
    return [
        pack(
            folder / (name.format(n) + suffix),
            labelled(range(n * rows, (n + 1) * rows)),
            compression,
        )
        for n in range(count)
    ]
