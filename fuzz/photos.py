"""Harnesses for the JPEG header's parser, the cropped decoder and the resampler."""

import zlib

import numpy as np

from feedmill import kernels
from feedmill.codecs import geometry, jpeg, resampling
from feedmill.kernels import twins
from feedmill.kernels.codes import FILTERS
from fuzz.outcomes import agreed
from fuzz.samples import encoded

_NOISE = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)


def _axis(side, numbers):
    """Any sound axis, from seven bytes."""
    start, length, margin, size, offset, extent, flips = numbers
    start %= side
    length = 1 + length % (side - start)
    low = margin / 600 * length * (flips >> 7)
    size = length if flips & 4 else 1 + size
    offset, extent = (offset - 99, 1 + extent) if flips & 8 else (0, size)
    return geometry.Axis(
        start, length, flips & 1, low, length - low, size, offset, extent, flips & 2
    )


def _geometry(size, numbers):
    axes = _axis(size[0], numbers[:7]), _axis(size[1], numbers[7:14])
    return geometry.Geometry(*axes, FILTERS[numbers[14] % 3], pads=True)


class Resample:
    def seeds(self):
        return [_NOISE[row, :6].tobytes() for row in range(40)]

    def check(self, data):
        if len(data) < 18:
            return
        image = _NOISE[: 1 + data[15], : 1 + data[16], : 1 + 2 * (data[17] & 1)].copy()
        moves, results = _geometry(image.shape, data), []
        for run in (kernels.run, twins):
            out = np.empty((*moves.sizes, image.shape[2]), np.uint8)
            sizes, filter = np.array([image.shape[:2]]), FILTERS.index(moves.filter)
            run.resample_images((image,), sizes, image.shape[2], moves.table(1), filter, (out,))
            results.append(out.astype(int))
        assert np.abs(results[0] - results[1]).max() <= 1, "Pillow gives other pixels"


class Jpeg:
    """The crop follows from the file's checksum, so that each change tries another."""

    def seeds(self):
        pixels = _NOISE[:35, :50] // 2
        kinds = [{"subsampling": number} for number in range(3)]
        kinds += [{"progressive": True}, {"restart_marker_blocks": 2}, {"optimize": True}]
        kinds += [{"exif": b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0"}]
        kinds += [{"xmp": b'tiff:Orientation="6"'}, {"mode": "L"}, {"mode": "CMYK"}]
        return [encoded(pixels, format="jpeg", quality=93, **kind) for kind in kinds]

    def check(self, data):
        agreed(jpeg.frames_of, [data])
        frames = jpeg.frames_of([data])
        size = frames[0, :2].tolist()
        if not jpeg.are_plain(frames, np.uint8, (None, None, 3))[0] or np.prod(size) > 1 << 20:
            return
        moves = _geometry(size, np.random.default_rng(zlib.crc32(data)).bytes(15))
        whole = np.empty((1, *size, 3), np.uint8)
        cropped, table = np.empty((*moves.sizes, 3), np.uint8), moves.table(1)
        jpeg.decode_plain([data], frames, [cropped], table, moves.filter, draft=True)
        is_cropped = jpeg.decode_plain([data], frames, [cropped], table, moves.filter)[0]
        if is_cropped and jpeg.decode_plain([data], frames, [whole[0]])[0]:
            assert (resampling.moved(whole, moves, True)[0] == cropped).all(), "the crop differs"
