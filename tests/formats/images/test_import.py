"""Opening folders of images that feedmill did not write."""

import pickle
import shutil

import numpy as np
import pytest
from image_files import deep_tiff, exact_png, noise, opened, oriented, put, saved
from PIL import Image, ImageOps

import feedmill as fm
from feedmill.errors import FeedmillWarning
from feedmill.formats.images import survey


def marked(root, *names):
    """Images of one pixel, whose value is the place of its name."""
    return put(root, {name: np.full((1, 1), i, np.uint8) for i, name in enumerate(names)})


def rows(ds):
    batch = ds[:]
    return batch["image"].ravel().tolist(), batch["label"].tolist() if "label" in batch else None


def test_classes_are_sorted_and_files_come_in_natural_order(tmp_path):
    marked(tmp_path, "cat/10.PNG", "cat/2.png", "Zebra/deep/1.png", "car/1.png", "train/1.png")
    litter = [".DS_Store", "cat/._2.png", "cat/Thumbs.db", "__MACOSX/cat/2.png", "cat/notes.txt"]
    put(tmp_path, dict.fromkeys([*litter, ".ipynb_checkpoints/1.png"], b"litter"))
    ds = fm.open(tmp_path)
    assert ds.schema["label"].classes == ("Zebra", "car", "cat", "train")
    assert rows(ds) == rows(pickle.loads(pickle.dumps(ds))) == ([2, 3, 1, 0, 4], [0, 1, 2, 2, 3])
    assert rows(fm.open(tmp_path / "ca*" / "*.png")) == ([3, 1], [0, 1])
    assert rows(fm.open(tmp_path / "cat" / "2.png")) == ([1], None)


def test_folders_that_are_numbers_are_the_labels(tmp_path):
    ds = fm.open(marked(tmp_path, "10/a.png", "2/a.png", "007/a.png"))
    assert (rows(ds), ds.schema["label"]) == (([1, 2, 0], [2, 7, 10]), fm.Field("int64"))


@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_splits_share_their_classes(tmp_path, archive):
    names = "train/ant/1.png", "train/bee/1.png", "valid/bee/1.png", "valid/cow/1.png", "test/x.png"
    path = marked(tmp_path / "pets", *names)
    if archive:
        path = shutil.make_archive(tmp_path / "a", archive, tmp_path, "pets")
    assert fm.splits(path) == ["train", "test", "valid"]
    assert rows(fm.open(path, split="val")) == ([2, 3], [1, 2])
    assert fm.open(path, split="train").schema["label"].classes == ("ant", "bee", "cow")
    assert rows(fm.open(path, split="test")) == ([4], None)


def test_the_folder_that_wraps_an_archive_is_no_class(tmp_path):
    marked(tmp_path / "photos", "a.png", "b.png")
    path = shutil.make_archive(tmp_path / "a", "zip", tmp_path, "photos")
    assert rows(fm.open(path)) == ([0, 1], None)


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["1-5.png", "2-0.png", "3--1.png"], [5, 0, -1]),
        (["1-5.png", "4-12.png"], [5, 12]),
        (["2024-05.jpg", "2025-06.jpg"], None),
        (["2023-11.jpg", "2024-12.jpg"], None),
        (["01-05.jpg", "02-06.jpg"], None),
        (["1-1.png", "1-2.png"], None),
        (["1-1.png", "me.png"], None),
    ],
)
def test_only_an_exports_names_give_labels(tmp_path, names, labels):
    assert rows(fm.open(marked(tmp_path, *names))) == (list(range(len(names))), labels)


def test_layout_settles_doubt(tmp_path):
    marked(tmp_path, "900-05.png", "a/1.png")
    with pytest.raises(ValueError, match=r"900-05\.png.*layout="):
        fm.open(tmp_path)
    with pytest.warns(FeedmillWarning, match=r"left out.*900-05\.png"):
        assert rows(fm.open(tmp_path, layout="classes")) == ([1], [0])
    assert rows(fm.open(tmp_path, layout="unlabelled")) == ([0, 1], None)
    assert rows(fm.open(tmp_path / "*.png", layout="numbered")) == ([0], [5])
    with pytest.raises(fm.FormatError, match=r"1\.png: the name is not"):
        fm.open(tmp_path, layout="numbered")


def test_every_format_and_mode_joins_one_column(tmp_path):
    picture = Image.fromarray(noise(6, 8, 4))
    kinds = {"a.BMP": "P", "b.webp": "RGBA", "c.tiff": "LA", "d.Tiff": "CMYK", "e.JPEG": "L"}
    kinds |= {"f.gif": "P", "g.ppm": "RGB", "h.bmp": "1"}
    files = {name: saved(picture.convert(mode), name[2:]) for name, mode in kinds.items()}
    ds = fm.open(put(tmp_path, files))
    expected = [np.array(opened(blob).convert("RGBA")) for blob in files.values()]
    np.testing.assert_array_equal(ds["image"], np.array(expected), strict=True)
    assert fm.open(tmp_path, decode=False)[4]["image"] == files["e.JPEG"]


@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "tiff"])
def test_exif_rotation_is_applied(tmp_path, format):
    files = {f"{i}.{format}": oriented(noise(6, 9, 3), i, format) for i in range(1, 9)}
    ds = fm.open(put(tmp_path, files))
    for pixels, blob in zip(ds["image"], files.values(), strict=True):
        np.testing.assert_array_equal(pixels, np.array(ImageOps.exif_transpose(opened(blob))))
    assert fm.open(tmp_path / f"6.{format}").schema["image"].shape == (9, 6, 3)


def test_16_bits_are_kept(tmp_path):
    deep = noise(4, 5, 3, bits=16)
    files = {f"{i}{j}.tif": deep_tiff(deep, "<>"[i], j) for i in (0, 1) for j in (0, 1)}
    put(tmp_path, files | {"a.png": exact_png(deep, 2, 16), "b.tif": saved(deep[..., 0], "tiff")})
    expected = np.array([deep] * 5 + [deep[..., [0, 0, 0]]])
    np.testing.assert_array_equal(fm.open(tmp_path)["image"], expected, strict=True)
    with pytest.warns(FeedmillWarning, match="8-bit and 16-bit"):
        mixed = fm.open(put(tmp_path, {"c.png": noise(4, 5, 3)}))
    np.testing.assert_array_equal(mixed[-1]["image"], noise(4, 5, 3))


@pytest.mark.parametrize(
    ("blob", "words"),
    [
        (b"", "empty"),
        (b"<html>Not found", "web page"),
        (saved(noise(9, 9))[:-30], "cut short"),
        (saved(noise(9, 9), "jpeg")[:-30], "truncated"),
        (saved(noise(9, 9), "bmp")[:-30], "truncated"),
        (saved(np.full((1, 1), 0.5, "f4"), "tiff"), "0.5 does not fit"),
        (b"P6 1 1 65535 abcdef", "lose depth"),
        (
            saved(noise(1, 1), "tiff", save_all=True, append_images=[Image.new("L", (1, 1))]),
            "2 frames",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_image_is_named_or_skipped(tmp_path, blob, words):
    put(marked(tmp_path, "a/1.png", "b/3.png"), {"a/2.png": blob})
    with pytest.raises(fm.FormatError, match=words) as caught:
        fm.open(tmp_path)[:]
    assert caught.value.path == str(tmp_path / "a" / "2.png")
    assert [problem.path for problem in fm.verify(tmp_path).problems] == [caught.value.path]
    with pytest.warns(FeedmillWarning, match=r"1 of 3 images.*2\.png"):
        assert rows(fm.open(tmp_path, on_error="skip")) == ([0, 1], [0, 1])


def test_a_changed_image_is_looked_at_again(tmp_path):
    assert fm.open(marked(tmp_path, "a.png", "b.png")).schema["image"].shape == (1, 1)
    assert fm.open(put(tmp_path, {"b.png": noise(2, 2, 3)})).schema["image"].shape == (
        None,
        None,
        3,
    )


def test_a_large_folder_is_sampled_and_an_exception_shows_its_field(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "_WHOLE_FILES", 2)
    monkeypatch.setattr(survey, "_SAMPLE_FILES", 1)
    ds = fm.open(put(marked(tmp_path, "a.png", "b.png"), {"c.png": noise(1, 1, 3)}))
    assert ds.schema["image"].shape == (None, None)
    with pytest.raises(fm.SchemaError, match=r"c\.png.*Field\('uint8', \(None, None, 3\)"):
        ds[:]
    field = fm.Field("uint8", (None, None, 3), encoding="png")
    assert fm.open(tmp_path, schema={"image": field})[0]["image"].shape == (1, 1, 3)


def test_one_channel_of_a_palette_is_its_indices_unless_it_is_grey(tmp_path):
    for name, palette in ("a.png", [0, 0, 0, 9, 9, 9, 200, 0, 0]), ("b.png", [0, 0, 0, 9, 9, 9]):
        mask = Image.frombytes("P", (2, 1), bytes([0, 1]))
        mask.putpalette(palette)
        mask.save(tmp_path / name)
    ds = fm.open(tmp_path, schema={"image": fm.Field("uint8", (None, None), encoding="png")})
    assert [row["image"].tolist() for row in ds] == [[[0, 1]], [[0, 9]]]
