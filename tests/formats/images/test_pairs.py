"""Images and their masks."""

import numpy as np
import pytest
from image_files import noise, put, saved
from image_trees import labels, mark, read, tree
from PIL import Image

import feedmill as fm
from feedmill.errors import FeedmillWarning

CITY = "train/ulm/ulm_000001_000019"


def assert_pairs(root, expected, **options):
    found = read(root, "mask", **options)
    assert found == {image: mark(mask).tolist() for image, mask in expected.items()}


@pytest.mark.parametrize(
    ("image", "mask", "others"),
    [
        ("images/{}.jpg", "masks/{}.png", []),
        ("data/train/img/{}.jpg", "data/train/labels/{}.png", []),
        ("images/training/a{}.jpg", "annotations/training/a{}.png", []),
        ("train/a_0{}.jpg", "train_masks/a_0{}_mask.gif", []),
        ("train/{}.png", "trainannot/{}.png", []),
        ("train/{}.png", "train_labels/{}_L.png", []),
        ("imgs/img{}.png", "gt/mask{}.png", []),
        ("images/pug_{}.jpg", "annotations/trimaps/pug_{}.png", []),
        ("ISIC_Input/I_{}.jpg", "ISIC_GroundTruth/I_{}_segmentation.png", []),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", ["SegmentationObject/{}.png"]),
        (
            f"leftImg8bit/{CITY}{{}}_leftImg8bit.png",
            f"gtFine/{CITY}{{}}_gtFine_labelIds.png",
            [f"gtFine/{CITY}{{}}_gtFine_{kind}.png" for kind in ("color", "instanceIds")],
        ),
    ],
)
def test_masks_are_found_unasked(tmp_path, image, mask, others):
    tree(tmp_path, [path.format(n) for path in (image, mask, *others) for n in (1, 2, 10)])
    assert list(fm.open(tmp_path).schema) == ["image", "mask"]
    assert_pairs(tmp_path, {image.format(n): mask.format(n) for n in (1, 2, 10)})


def test_splits_keep_their_own_masks_and_a_test_set_may_have_none(tmp_path):
    paths = [f"{split}/{kind}/1.png" for split in ("train", "val") for kind in ("images", "masks")]
    tree(tmp_path, [*paths, "test/images/1.png"])
    assert_pairs(tmp_path, {"val/images/1.png": "val/masks/1.png"}, split="val")
    assert list(fm.open(tmp_path, split="test").schema) == ["image"]


def test_voc_is_divided_by_the_lists_of_its_segmentation(tmp_path):
    lists = {"Main/train": "a\nb\nx\n", "Main/cat_train": "a -1\nb 1\nx 1\n", "Main/val": "c\n"}
    lists |= {"Segmentation/train": "a\n", "Segmentation/val": "c\nb\n"}
    lists |= {"Segmentation/trainval": "a\nb\nc\n"}
    paths = [f"JPEGImages/{n}.jpg" for n in "abcx"] + [f"SegmentationClass/{n}.png" for n in "abc"]
    tree(tmp_path / "VOC", paths, {f"ImageSets/{name}.txt": text for name, text in lists.items()})
    root = tmp_path / "VOC"
    assert fm.splits(root) == ["train", "trainval", "val"]
    assert list(fm.open(root, split="train").schema) == ["image", "mask"]
    assert_pairs(
        root, {f"JPEGImages/{n}.jpg": f"SegmentationClass/{n}.png" for n in "bc"}, split="val"
    )


def test_only_folders_above_the_pairs_are_classes(tmp_path):
    kinds = ("images", "masks")
    tree(
        tmp_path / "a", [f"{c}/{k}/{n}.png" for c in ("ill", "well") for k in kinds for n in (1, 2)]
    )
    assert labels(tmp_path / "a") == ["ill", "ill", "well", "well"]
    tree(
        tmp_path / "b", [f"{k}/{c}/{n}.png" for c in ("ulm", "bonn") for k in kinds for n in (1, 2)]
    )
    assert labels(tmp_path / "b") == [None] * 4


def test_unmatched_files_are_reported(tmp_path):
    tree(tmp_path, "images/a.png images/b.png images/c.png masks/a.png masks/b.png masks/d.png")
    with pytest.warns(FeedmillWarning) as caught:
        assert len(fm.open(tmp_path)) == 2
    first, second = (str(warning.message) for warning in caught)
    assert "1 of 3 images have no mask" in first and "images/c.png" in first
    assert "1 masks fit no one image" in second and "masks/d.png" in second
    assert len(fm.verify(tmp_path).problems) == 2


def test_pairs_on_request(tmp_path):
    tree(tmp_path / "one", "a.tif a_mask.tif")
    assert_pairs(tmp_path / "one", {"a.tif": "a_mask.tif"}, layout="pairs")
    root = put(tmp_path / "two", {"a/1.png": noise(8, 8) % 2, "b/1.png": noise(8, 8)})
    assert list(fm.open(root).schema) == ["image", "label"]
    np.testing.assert_array_equal(fm.open(root, layout="pairs")[0]["mask"], noise(8, 8) % 2)
    with pytest.raises(ValueError, match="nothing tells the masks"):
        fm.open(tree(tmp_path / "three", "a/1.png b/1.png"), layout="pairs")
    with pytest.raises(ValueError, match="no mask is named as an image"):
        fm.open(tree(tmp_path / "four", "images/1.png masks/2.png"), layout="pairs")


def test_rival_masks_ask_for_a_pattern(tmp_path):
    tree(tmp_path, "images/1.png masks_ann/1.png masks_bob/1.png")
    with pytest.raises(ValueError, match=r"several masks.*pattern="):
        fm.open(tmp_path)
    assert_pairs(tmp_path, {"images/1.png": "masks_bob/1.png"}, pattern="{images,masks_bob}/*")


@pytest.mark.parametrize("format", ["png", "gif", "tiff", "bmp"])
def test_a_palette_mask_gives_its_numbers(tmp_path, format):
    numbers = np.array([[0, 1], [20, 255]], np.uint8)
    picture = Image.frombytes("P", (2, 2), numbers.tobytes())
    picture.putpalette(noise(768).tobytes())
    blob = saved(picture, format, optimize=False)
    row = fm.open(put(tmp_path, {"images/a.png": blob, "masks/a.png": blob}))[0]
    np.testing.assert_array_equal(row["mask"], numbers, strict=True)
    np.testing.assert_array_equal(row["image"], picture.convert("RGB"))


def test_a_broken_mask_costs_its_row(tmp_path):
    put(tree(tmp_path, "images/a.png images/b.png masks/b.png"), {"masks/a.png": b"<html>"})
    with pytest.raises(fm.FormatError, match=r"masks.a\.png"):
        fm.open(tmp_path)[0]
    with pytest.warns(FeedmillWarning, match=r"1 of 2 images.*masks/a\.png"):
        assert_pairs(tmp_path, {"images/b.png": "masks/b.png"}, on_error="skip")
