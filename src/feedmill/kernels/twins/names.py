"""Sorting paths so that 2.png comes before 10.png."""

import re

from feedmill.kernels.codes import Ints

_NUMBER = re.compile(rb"([0-9]{1,64})")


def order_paths(paths: bytes, order: Ints, /) -> None:
    """Fill `order` with the indices that sort UTF-8 paths, each of which ends with a zero byte.

    Runs of digits compare as numbers, 64 digits at a time, and a slash comes before any other byte.
    Between `1` and `01` the bytes decide, and equal paths keep their order.
    """
    *listed, rest = paths.split(b"\0")
    if rest or len(listed) != len(order):
        raise ValueError("a kernel was given buffers that do not fit each other")

    def key(index: int) -> tuple[list[bytes | int], bytes]:
        pieces = _NUMBER.split(listed[index].replace(b"/", b"\0"))
        pieces[1::2] = map(int, pieces[1::2])
        return pieces, listed[index]

    order[:] = sorted(range(len(listed)), key=key)
