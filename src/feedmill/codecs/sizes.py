"""The heights and widths of a batch of images, decoded or not."""

import numpy as np

from feedmill.codecs import images, jpeg, resampling
from feedmill.codecs.geometry import Sizes
from feedmill.kernels.codes import Array


def sizes_of(column: Array) -> Sizes:
    """Of files, only the headers are read. Raises RowError for a damaged one."""
    if not (len(column) and isinstance(column[0], bytes)):
        return resampling.sizes_of(column)
    sizes = jpeg.frames_of(column.tolist())[:, :2]
    for row in np.flatnonzero(sizes[:, 0] == 0).tolist():
        header = images.checked_header(column[row], row)
        sizes[row] = header.height, header.width
    return sizes[:, 0], sizes[:, 1]
