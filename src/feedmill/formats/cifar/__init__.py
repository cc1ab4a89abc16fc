"""CIFAR-10 and CIFAR-100, in the Python and the binary edition.

An image is 3072 bytes: the red, green and blue planes, each 32 by 32, line by line.

    binary  No header. A CIFAR-10 record is a label byte and an image; a CIFAR-100 record is a
            coarse label byte, a fine label byte and an image. Text files name the classes.
    Python  A pickled dict for each batch: `data`, a row for each image, and `labels`, or
            `fine_labels` and `coarse_labels`. Another pickle names the classes.

Neither has a checksum, so only a compressed archive or a sidecar can vouch for the pixels.
"""

from feedmill.formats.cifar import annotation, conventions, finding, reading, writing
from feedmill.formats.protocol import Format

FORMAT = Format(
    "cifar",
    "a CIFAR batch",
    companions=finding.companions,
    is_columnar=True,
    annotate=annotation.annotate,
    find=finding.find,
    sidecar_name=conventions.sidecar_name,
    read=reading.read,
    write=writing.write,
)
