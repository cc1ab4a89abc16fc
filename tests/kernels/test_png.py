"""The PNG kernel against Pillow, and C against its twin on damaged streams."""

import zlib

import numpy as np
import pytest
from image_files import chunk, noise, opened, png_file, png_head

from feedmill.kernels import twins

COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


def decode(run, blobs, shape):
    sizes = np.array([len(blob) for blob in blobs])
    out, done = np.zeros((len(blobs), *shape), np.uint8), np.zeros(len(blobs), bool)
    head = png_head(*shape[:2], COLOUR_TYPES[shape[2]])
    buffer = np.frombuffer(b"".join(blobs), np.uint8).copy()
    run.decode_pngs(buffer, sizes.cumsum() - sizes, sizes, head, shape[0], shape[2], out, done)
    return out, done


def random_stream(rng, shape):
    """Scanlines with every filter, packed in any of zlib's ways and in several blocks."""
    size = shape[0], 1 + shape[1] * shape[2]
    # Skewed values give long codes, and repeats give matches of every length and distance.
    values = rng.geometric(rng.choice([0.01, 0.3, 0.9]), rng.integers(1, 2 * size[0] * size[1]))
    lines = np.resize(values, size).astype(np.uint8)
    lines[:, 0] = rng.integers(0, 5, shape[0])
    packer = zlib.compressobj(rng.integers(10), 8, 15, rng.integers(1, 10), rng.integers(5))
    data, cut = lines.tobytes(), rng.integers(lines.size)
    first = packer.compress(data[:cut]) + packer.flush(rng.choice([0, 1, 2, 3, 5]))
    return first + packer.compress(data[cut:]) + packer.flush()


@pytest.mark.parametrize("shape", [(1, 1, 1), (28, 28, 1), (9, 5, 2), (150, 170, 3), (7, 33, 4)])
def test_pixels_equal_pillows(run, shape):
    rng, head = np.random.default_rng(1), png_head(*shape[:2], COLOUR_TYPES[shape[2]])
    note = chunk(b"tEXt", b"a\0b")
    blobs = [
        png_file(head, random_stream(rng, shape), note, rng.integers(9, 9000)) for _ in range(40)
    ]
    out, done = decode(run, blobs, shape)
    assert done.all()
    np.testing.assert_array_equal(out, np.reshape([np.array(opened(b)) for b in blobs], out.shape))


def test_no_flipped_bit_or_cut_gets_through(run):
    lines = np.pad(noise(4, 4), ((0, 0), (1, 0)))
    blob = png_file(png_head(4, 4), zlib.compress(lines))
    flips = [(int.from_bytes(blob) ^ 1 << bit).to_bytes(len(blob)) for bit in range(8 * len(blob))]
    cuts = [blob[:size] for size in range(len(blob))]
    _, done = decode(run, [*flips, *cuts, blob], (4, 4, 1))
    assert np.flatnonzero(done).tolist() == [len(done) - 1]


@pytest.mark.parametrize("lines", [bytes(19), bytes(21), b"\5" + bytes(19)])
def test_wrong_lines_are_not_done(run, lines):
    assert not decode(run, [png_file(png_head(4, 4), zlib.compress(lines))], (4, 4, 1))[1].any()


def test_c_and_twin_agree_on_damaged_streams_under_sound_checksums(native):
    rng, shape, blobs = np.random.default_rng(2), (12, 20, 1), []
    for _ in range(150):
        stream = random_stream(rng, shape)
        for _ in range(30):
            changed = bytearray(stream[: rng.integers(1, 8 * len(stream))])
            changed[rng.integers(min(len(changed), rng.choice([20, 999])))] ^= 1 << rng.integers(8)
            blobs.append(png_file(png_head(12, 20), bytes(changed)))
    (ours, done), (theirs, expected) = decode(native, blobs, shape), decode(twins, blobs, shape)
    assert 0 < done.sum() < len(done) / 2
    np.testing.assert_array_equal(done, expected)
    np.testing.assert_array_equal(ours[done], theirs[done])


def test_a_range_outside_the_buffer_is_refused(run):
    out, done = np.zeros((1, 1, 1, 1), np.uint8), np.zeros(1, bool)
    with pytest.raises(ValueError, match="do not fit"):
        run.decode_pngs(b"abc", np.array([1]), np.array([3]), b"", 1, 1, out, done)


@pytest.mark.parametrize("width", [1, 2, 4, 255, 256, 257, 900])
def test_deflated_runs_are_zlib_streams(run, width):
    rng = np.random.default_rng(width)
    longest = rng.integers(1, 300, 60)
    rows = [rng.integers(0, 256, width).repeat(rng.integers(1, n + 1, width)) for n in longest]
    rows = np.array([row[:width] for row in [*rows, rng.permutation(width)]], np.uint8)
    (out, twins_out), (sizes, twins_sizes) = np.zeros((2, 61, 200), "u1"), np.zeros((2, 61), "i8")
    run.deflate_runs(rows, out, sizes)
    twins.deflate_runs(rows, twins_out, twins_sizes)
    assert sizes.tolist() == twins_sizes.tolist()
    assert np.count_nonzero(sizes) > 50 and bool(sizes[-1]) == (width < 200)
    for number in np.flatnonzero(sizes):
        stream = out[number, : sizes[number]].tobytes()
        assert zlib.decompress(stream) == rows[number].tobytes()
        assert stream == twins_out[number, : sizes[number]].tobytes()


def test_a_run_of_every_length_is_deflated(run):
    rows = np.tri(257, dtype=np.uint8) * np.uint8(200)
    out, sizes = np.zeros((257, 32), np.uint8), np.zeros(257, np.int64)
    run.deflate_runs(rows, out, sizes)
    streams = [out[number, :size].tobytes() for number, size in enumerate(sizes)]
    assert b"".join(map(zlib.decompress, streams)) == rows.tobytes()
