"""Deflating many short rows, for which zlib spends most of its time on building Huffman codes."""

import functools
import zlib

import numpy as np

from feedmill.kernels.codes import Array, Ints

_LONGEST_RUN = 256
_SHORTEST_MATCH = 3
_END_OF_BLOCK = 256
_MOST_BITS = 18


def deflate_runs(rows: Array, out: Array, sizes: Ints, /) -> None:
    """Write each row of bytes as a zlib stream into its row of `out`, and set `sizes`.

    A stream is one block in the fixed Huffman code. Four or more equal bytes are a literal and a
    match at distance 1, and such a run ends at every multiple of 256. A stream that does not fit
    has the size 0, and its row of `out` may hold anything. There is at least one row.
    """
    bits, is_used = _codes()
    is_start = np.ones(rows.shape, bool)
    is_start[:, 1:] = rows[:, 1:] != rows[:, :-1]
    is_start[:, ::_LONGEST_RUN] = True
    for number, row in enumerate(rows):
        starts = np.flatnonzero(is_start[number])
        repeats = np.diff(starts, append=len(row)) - 1
        is_match = repeats >= _SHORTEST_MATCH
        counts = np.where(is_match, 2, 1 + repeats)
        tokens = row[starts].astype(np.int64).repeat(counts)
        tokens[counts.cumsum()[is_match] - 1] = _END_OF_BLOCK + repeats[is_match]
        block = np.concatenate([[1, 1, 0], bits[tokens][is_used[tokens]], [0] * 7])
        checksum = zlib.adler32(row.tobytes()).to_bytes(4, "big")
        stream = b"\x78\x01" + np.packbits(block, bitorder="little").tobytes() + checksum
        sizes[number] = size = len(stream) if len(stream) <= out.shape[1] else 0
        out[number, :size] = np.frombuffer(stream, np.uint8, size)


@functools.cache
def _codes() -> tuple[Array, Array]:
    """The bits of each literal and, from 256 on, of a match of each length; and which count."""
    codes = [f"{n + 48:08b}" if n < 144 else f"{n + 256:09b}" for n in range(256)]
    codes += [""] * _SHORTEST_MATCH
    for excess in range(_LONGEST_RUN - _SHORTEST_MATCH):
        extra = max(0, excess.bit_length() - 3)
        symbol = 257 + 4 * extra + (excess >> extra)
        code = f"{symbol - 256:07b}" if symbol < 280 else f"{symbol - 88:08b}"
        codes.append(code + f"{excess:08b}"[::-1][:extra] + "00000")
    signs = np.array([list(code.ljust(_MOST_BITS)) for code in codes])
    return signs == "1", signs != " "
