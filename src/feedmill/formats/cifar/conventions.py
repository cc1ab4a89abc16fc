"""The sizes and the file names that CIFAR sets use."""

import re

from feedmill.storage.compression import without_suffix

IMAGE_SHAPE = (32, 32, 3)
IMAGE_BYTES = 3072
# The label columns of a binary record, by how many bytes they take.
LABELS = {1: ("label",), 2: ("coarse_label", "label")}
# The binary edition's files of class names, in the same order.
NAME_FILES = {1: ("batches.meta.txt",), 2: ("coarse_label_names.txt", "fine_label_names.txt")}
META_PICKLES = ("batches.meta", "meta")
METADATA = (*NAME_FILES[1], *NAME_FILES[2], *META_PICKLES)
ROWS_PER_BATCH = 10_000


def is_binary_name(name: str) -> bool:
    return without_suffix(name).lower().endswith(".bin")


def stem_of(name: str) -> str:
    return re.sub(r"(?i)\.(bin|pkl|pickle|p)$", "", without_suffix(name))


def batch_number(name: str) -> int | None:
    """The 3 of `data_batch_3`, or of downsampled ImageNet's `train_data_batch_3`."""
    match = re.fullmatch(r"(?:train_)?data_batch_([0-9]{1,9})", stem_of(name))
    return int(match[1]) if match else None


def is_cifar_10_name(name: str) -> bool:
    return batch_number(name) is not None or stem_of(name) == "test_batch"


def split_of(name: str) -> str | None:
    """The split of a batch that is named in the usual way."""
    if batch_number(name) is not None:
        return "train"
    match = re.fullmatch(r"(train|test)|(.+)_batch(_[0-9]+)?", stem_of(name))
    return (match[1] or match[2]) if match else None


def may_be_batch(name: str) -> bool:
    """Whether a file among others is worth a look."""
    return name not in METADATA and ("." not in stem_of(name) or split_of(name) is not None)


def set_name(split: str) -> str:
    """What a split's sidecar is named after."""
    return f"cifar-{split}"


def sidecar_name(file_name: str) -> str | None:
    """Only the binary edition is written, so only it has sidecars."""
    split = split_of(file_name)
    return set_name(split) if split and is_binary_name(file_name) else None
