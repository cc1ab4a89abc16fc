"""Ready-made maps for `Dataset.map`. Each works on whole batches."""

from feedmill.pipeline.transforms.augment import color_jitter, rand_augment, random_affine
from feedmill.pipeline.transforms.colour import grey, invert, rgb
from feedmill.pipeline.transforms.crop import center_crop, random_crop, random_flip
from feedmill.pipeline.transforms.erasing import random_erasing
from feedmill.pipeline.transforms.mixing import cutmix, mixup
from feedmill.pipeline.transforms.normalize import normalize
from feedmill.pipeline.transforms.pad import pad
from feedmill.pipeline.transforms.resize import random_resized_crop, resize
from feedmill.pipeline.transforms.shapes import flatten, one_hot
from feedmill.pipeline.transforms.tables import encode_classes, fill_missing, stack, standardize

__all__ = [
    "center_crop",
    "color_jitter",
    "cutmix",
    "encode_classes",
    "fill_missing",
    "flatten",
    "grey",
    "invert",
    "mixup",
    "normalize",
    "one_hot",
    "pad",
    "rand_augment",
    "random_affine",
    "random_crop",
    "random_erasing",
    "random_flip",
    "random_resized_crop",
    "resize",
    "rgb",
    "stack",
    "standardize",
]
