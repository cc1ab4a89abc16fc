"""The random image transforms against torchvision: at fixed parameters, and in distribution."""

from collections import Counter

import numpy as np
import pytest
from image_files import noise
from PIL import Image

import feedmill as fm
from feedmill import transforms as T

SEEDS = np.arange(2000, dtype=np.uint64) * np.uint64(977)


@pytest.fixture(scope="module")
def torch(oracle):
    module = oracle("torch")
    module.manual_seed(0)
    return module


@pytest.fixture(scope="module")
def v2(oracle):
    return oracle("torchvision.transforms.v2")


@pytest.fixture(scope="module", params=["RGB", "L"])
def photo(real_data, request):
    with Image.open(min((real_data / "photos").glob("*.jpg"))) as image:
        return np.array(image.convert(request.param).resize((83, 60))) // 8 * 7 + 9


def run(transform, image, count=1):
    return transform({"image": np.stack([image] * count)}, SEEDS[:count])["image"]


def by_pillow(function, image, *arguments, **options):
    return np.array(function(Image.fromarray(image), *arguments, **options))


def assert_alike(ours, theirs):
    """Two samples of one distribution, by the Kolmogorov-Smirnov test at a level of 1 in 10,000."""
    ours, theirs = np.sort(ours), np.sort(theirs)
    both = np.concatenate([ours, theirs])
    shares = [np.searchsorted(sample, both, "right") / len(sample) for sample in (ours, theirs)]
    assert np.abs(shares[0] - shares[1]).max() < 2.23 * (1 / len(ours) + 1 / len(theirs)) ** 0.5


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
@pytest.mark.parametrize("factor", [0, 0.63, 1.4, 3])
def test_jitter_equals_that_of_pillow_images(v2, photo, name, factor):
    expected = by_pillow(getattr(v2.functional, f"adjust_{name}"), photo, factor)
    np.testing.assert_array_equal(run(T.color_jitter(**{name: (factor,) * 2}), photo)[0], expected)


@pytest.mark.parametrize("turn", [-0.5, -0.13, 0.02, 0.4])
def test_hue_is_within_a_level_of_that_of_tensors(torch, v2, turn):
    image = noise(64, 64, 3)
    expected = v2.functional.adjust_hue(torch.from_numpy(image).permute(2, 0, 1), turn)
    result = run(T.color_jitter(hue=(turn, turn)), image)[0].astype(int)
    assert np.abs(result - expected.permute(1, 2, 0).numpy()).max() <= 1


def test_jitter_has_the_same_distribution(torch, v2):
    image, amounts = noise(4, 4, 3), (0.9, 0.9, 0.9, 0.2)
    theirs = np.array([by_pillow(v2.ColorJitter(*amounts), image) for _ in SEEDS])
    ours = run(T.color_jitter(*amounts), image, len(SEEDS))
    for measure in (np.mean, np.std, np.max):
        assert_alike(measure(ours, axis=(1, 2, 3)), measure(theirs, axis=(1, 2, 3)))


@pytest.mark.parametrize(
    "case", [(17, 1, 0), (-100, 0.7, 0), (0, 1.27, 0), (0, 1, 11), (33, 2, -21)]
)
def test_affine_maps_of_images_and_boxes(torch, v2, photo, case):
    degrees, scale, shear = case
    transform = T.random_affine((degrees,) * 2, scale=(scale,) * 2, shear=(shear,) * 2)
    options = {"angle": degrees, "translate": [0, 0], "scale": scale, "shear": [shear, 0]}
    boxes = np.float32([[30, 22, 47, 35], [25.5, 10, 60, 41]])
    row = fm.from_arrays(image=photo[None], boxes=boxes[None]).with_targets(boxes="boxes")
    row = row.map(transform)[0]
    expected = by_pillow(v2.functional.affine, photo, interpolation="nearest", **options)
    assert (row["image"] != expected).mean() < 0.01
    corners = v2.functional.affine_bounding_boxes(
        torch.from_numpy(boxes), "XYXY", photo.shape[:2], clamping_mode="soft", **options
    )
    np.testing.assert_allclose(row["boxes"], corners, atol=1e-3)


def test_affine_has_the_same_distribution(torch, v2):
    options = {"degrees": 30, "translate": (0.1, 0.2), "scale": (0.7, 1.2), "shear": 15}
    image = np.zeros((40, 50), np.uint8)
    image[14:20, 27:38] = 1
    theirs = np.array([by_pillow(v2.RandomAffine(**options), image) for _ in SEEDS])
    ours = run(T.random_affine(**options), image, len(SEEDS))
    for weights in (1, *np.mgrid[:40, :50]):
        assert_alike((ours * weights).sum(axis=(1, 2)), (theirs * weights).sum(axis=(1, 2)))


@pytest.mark.parametrize("magnitude", [0, 9, 17, 30])
def test_rand_augment_has_the_same_operations_and_chances(torch, v2, photo, magnitude):
    def outcomes(images):
        counts = Counter(image.tobytes() for image in images)
        distinct = np.array([np.frombuffer(content, np.uint8) for content in counts])
        return distinct, np.array(list(counts.values())) / len(images)

    augment = v2.RandAugment(1, magnitude)
    theirs, their_shares = outcomes([by_pillow(augment, photo) for _ in range(500)])
    ours, our_shares = outcomes(run(T.rand_augment(1, magnitude), photo, 500))
    differences = (ours[:, None] != theirs).mean(axis=2)
    assert sorted(differences.argmin(axis=1)) == list(range(len(theirs)))
    assert differences.min(axis=1).max() < 0.01
    assert np.abs(our_shares - their_shares[differences.argmin(axis=1)]).max() < 0.09


def test_erasing_has_the_same_distribution(torch, v2):
    erase = v2.RandomErasing(0.7)
    theirs = np.array([erase(torch.ones(3, 20, 45)).numpy() for _ in SEEDS])
    ours = run(T.random_erasing(0.7), np.ones((3, 20, 45), np.float32), len(SEEDS))
    for axis in (1, 2):
        sides = [(images[:, 0] == 0).any(axis=axis) for images in (ours, theirs)]
        assert_alike(*(side.sum(axis=1) for side in sides))
        assert_alike(*(side.argmax(axis=1) for side in sides))


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixing_pairs_the_same_rows_in_the_same_shares(torch, v2, name):
    images = np.arange(3, dtype=np.float32)[:, None, None, None] + np.zeros((1, 9, 14), np.float32)
    labels, mix = np.array([2, 0, 1]), getattr(v2, name)(alpha=0.8, num_classes=4)
    transform = getattr(T, name.lower())(0.8, 4)
    batches = [transform({"image": images, "label": labels}, [seed] * 3) for seed in SEEDS[:800]]
    ours = [(batch["image"], batch["label"]) for batch in batches]
    theirs = [mix(torch.from_numpy(images), torch.from_numpy(labels)) for _ in range(800)]
    for mixed, vectors in (map(np.asarray, pair) for pair in ours + theirs):
        own = vectors[0, 2]
        expected = own * np.eye(4)[labels] + (1 - own) * np.eye(4)[np.roll(labels, 1)]
        np.testing.assert_allclose(vectors, expected, atol=1e-6)
        np.testing.assert_allclose(mixed.mean(axis=(1, 2, 3)), vectors @ [1, 2, 0, 0], atol=1e-5)
    assert_alike(*([round(float(v[0, 2]), 5) for _, v in pairs] for pairs in (ours, theirs)))
