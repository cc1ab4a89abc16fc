"""Image files for tests, made without feedmill: by Pillow, or byte by byte where it cannot."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

ADAM7 = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]


def noise(*shape, seed=0, bits=8):
    return np.random.default_rng(seed).integers(0, 2**bits, shape, "u2" if bits > 8 else "u1")


def saved(image, format="png", **options):
    out = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        out, format, **options
    )
    return out.getvalue()


def opened(blob):
    return Image.open(io.BytesIO(blob))


def oriented(pixels, orientation, format, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(pixels, format, exif=exif, **options)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_head(height, width, colour=0, bits=8, interlaced=False):
    fields = struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, interlaced)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", fields)


def png_file(head, stream, extra=b"", piece=1 << 30):
    pieces = (chunk(b"IDAT", stream[at : at + piece]) for at in range(0, len(stream), piece))
    return head + extra + b"".join(pieces) + chunk(b"IEND", b"")


def exact_png(samples, colour, bits, interlaced=False, extra=b""):
    """A PNG of any colour type and depth that holds these samples `(height, width, channels)`."""
    lines = b""
    for top, left, down, across in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for line in samples[top::down, left::across]:
            if line.size:
                every_bit = np.unpackbits(line.astype(">u2").reshape(-1, 1).view("u1"), axis=1)
                lines += b"\0" + np.packbits(every_bit[:, -bits:]).tobytes()
    head = png_head(*samples.shape[:2], colour, bits, interlaced)
    return png_file(head, zlib.compress(lines), extra)


def deep_tiff(samples, order, is_packed):
    """A 16-bit RGB TIFF, in byte order "<" or ">"."""
    data = samples.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if is_packed else data
    height, width, _ = samples.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if is_packed else 1, 262: 2, 273: 122}
    tags |= {277: 3, 278: height, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, v, 0) for tag, v in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return start + entries + bytes(4) + data


def put(root, files):
    """Write `{path: bytes or pixels}` below `root`."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else saved(content))
    return root
