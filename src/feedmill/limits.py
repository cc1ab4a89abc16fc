"""What feedmill refuses to read, so that a damaged or hostile file cannot exhaust the machine.

The limits are looked up when used, so a program may raise one.
"""

RECORD_BYTES = 2**31 - 1
"""One TFRecord record or image file. It is protobuf's own limit on a message."""
FEATURES = 20_000
"""Columns of one dataset; every batch carries all of them."""
RANK = 31
"""Axes of one value. NumPy 1.x has 32, and a batch takes one."""
NESTING = 100
"""Protobuf groups or metadata nodes inside each other, as in protobuf."""
IMAGE_PIXELS = 178_956_970
"""One image. It is Pillow's own limit."""
METADATA_BYTES = 64 << 20
"""A sidecar or another JSON description."""
HELD_BYTES = 8 << 30
"""What can only be read whole: a pickle, or a compressed CIFAR archive."""
PATTERN_PATHS = 1_000_000
"""Paths that a pattern with braces stands for."""
LINE_BYTES = 64 << 20
"""One line of JSON Lines or of plain text."""
CSV_ROW_BYTES = 64 << 20
"""One CSV row. Without a limit, an unclosed quotation mark takes in the whole file."""
CSV_ROW_PARTS = 1 << 20
"""A CSV row's cells, or its lines. An RGB image of 512 x 512 pixels fits."""
IMPLIED_VALUES = 1 << 24
"""Values that a sidecar's default, or a tensor's last value, stands for."""

TRUSTED_BYTES = 256 << 20
"""The unpacked size up to which the two ratios, which stop compression bombs, do not apply."""
UNPACKED_RATIO = 1000
"""Unpacked bytes for each stored one. Deflate passes it only on one repeated value; MNIST has 5."""
HELD_RATIO = 100
"""The same ratio for what must be in memory at once, such as a record or a pickle."""
