"""The kernels in Python and NumPy: the readable reference, and what runs without a compiler."""

from feedmill.kernels.twins.colours import adjust_colours
from feedmill.kernels.twins.crop import crop_pixels
from feedmill.kernels.twins.deflate import deflate_runs
from feedmill.kernels.twins.example_decode import decode_examples, locate_steps, read_values
from feedmill.kernels.twins.example_encode import encode_examples
from feedmill.kernels.twins.files import read_files, stamp_files, write_files
from feedmill.kernels.twins.jpeg import read_jpeg_headers
from feedmill.kernels.twins.names import order_paths
from feedmill.kernels.twins.permutation import mix_words, permute
from feedmill.kernels.twins.pixels import normalize_pixels, scale_pixels
from feedmill.kernels.twins.png import decode_pngs
from feedmill.kernels.twins.ranges import copy_ranges, gather_rows, read_ranges, slice_bytes
from feedmill.kernels.twins.records import check_records, crc32c, find_header, frame_records
from feedmill.kernels.twins.resample import resample_images
from feedmill.kernels.twins.warp import warp_images

__all__ = [
    "adjust_colours",
    "check_records",
    "copy_ranges",
    "crc32c",
    "crop_pixels",
    "decode_examples",
    "decode_pngs",
    "deflate_runs",
    "encode_examples",
    "find_header",
    "frame_records",
    "gather_rows",
    "locate_steps",
    "mix_words",
    "normalize_pixels",
    "order_paths",
    "permute",
    "read_files",
    "read_jpeg_headers",
    "read_ranges",
    "read_values",
    "resample_images",
    "scale_pixels",
    "slice_bytes",
    "stamp_files",
    "warp_images",
    "write_files",
]
