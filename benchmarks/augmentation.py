"""The jobs with modern augmentation, beside DataLoader with torchvision's v2 transforms."""

import functools
import io
import os

import numpy as np
from PIL import Image

import feedmill as fm
from benchmarks import photos
from benchmarks.checks import Output
from benchmarks.inputs import BATCH
from benchmarks.photos import COUNT, SIDE
from feedmill import kernels, transforms
from feedmill.kernels import twins

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
JITTER, CLASSES = (0.4, 0.4, 0.4, 0.1), 21


def classified(inputs):
    """The dataset and the steps of `photos-augment`."""
    normalize = transforms.normalize(MEAN, STD, channels_first=True)
    steps = *photos.RECIPE, transforms.rand_augment(), normalize, transforms.random_erasing()
    return fm.open(inputs / "photos"), steps


def segmented(inputs):
    """The dataset and the steps of `segmentation`."""
    dataset = fm.open(inputs / "pairs", layout="pairs").with_targets(masks="mask")
    return dataset, (*photos.RECIPE, transforms.color_jitter(*JITTER))


def write_pairs(path):
    """Each photo with a palette PNG of a few regions, as PASCAL VOC has them."""

    @functools.cache
    def mask_of(blob):
        image, out = Image.open(io.BytesIO(blob)), io.BytesIO()
        smooth = image.convert("L").resize((6, 5)).resize(image.size, Image.Resampling.BICUBIC)
        mask = smooth.point(lambda level: level // 50 * 4 % CLASSES)
        mask.putpalette(np.random.default_rng(0).bytes(3 * 256))
        mask.save(out, "png")
        return out.getvalue()

    for folder in ("images", "masks"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    for number, (blob, _) in enumerate(photos.rows()):
        (path / f"images/p{number}.jpg").write_bytes(blob)
        (path / f"masks/p{number}.png").write_bytes(mask_of(blob))


def ours(inputs, job):
    def run():
        dataset, steps = job(inputs)
        return fm.Loader(functools.reduce(fm.Dataset.map, steps, dataset), BATCH, shuffle=True)

    return run


def step_by_step(inputs, job):
    """Not timed. The same draws with no C of feedmill's and nothing fused, so mostly by Pillow."""
    os.environ["FEEDMILL_JPEG"], kernels.run = "pillow", twins
    dataset, steps = job(inputs)
    for step in steps:
        dataset = dataset.map(dict).map(step)
    return lambda: fm.Loader(dataset, 32)


def check_peer(batches):
    """A peer draws otherwise, so only its amount of work can be checked."""
    shapes = [tuple(images.shape) for images, _ in batches]
    assert {shape[1:] for shape in shapes} == {(3, SIDE, SIDE)}, shapes
    assert sum(shape[0] for shape in shapes) == COUNT, shapes
    return Output(f"{COUNT} rows")


def _reader(on_tensors):
    """torchvision works on tensors or on Pillow images, and either may be the faster."""
    from torchvision.io import decode_image

    if on_tensors:
        return lambda path: decode_image(str(path), "RGB")
    return lambda path: Image.open(path).convert("RGB")


def torch_classified(inputs, on_tensors):
    import torch
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip(), v2.RandAugment(), v2.ToImage()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    recipe = v2.Compose([*steps, v2.RandomErasing(0.25, inplace=True)])
    dataset = ImageFolder(inputs / "photos", recipe, loader=_reader(on_tensors))
    return photos.torch_workers(dataset, batch_size=BATCH, shuffle=True)


def torch_segmented(inputs, on_tensors):
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip(), v2.ColorJitter(*JITTER)]
    recipe, read = v2.Compose([*steps, v2.ToImage()]), _reader(on_tensors)

    class Pairs:
        def __len__(self):
            return COUNT

        def __getitem__(self, number):
            mask = tv_tensors.Mask(Image.open(inputs / f"pairs/masks/p{number}.png"))
            return recipe(read(inputs / f"pairs/images/p{number}.jpg"), mask)

    return photos.torch_workers(Pairs(), batch_size=BATCH, shuffle=True)
