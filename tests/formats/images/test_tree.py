"""Splits and classes from folders, archives and patterns."""

import io
import shutil
import zipfile

import pytest
from image_files import put, saved
from image_trees import classes, labels, mark, read, tarred, tree

import feedmill as fm
from feedmill.errors import FeedmillWarning


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("images/a.png images/b.png", {None: [None, None]}),
        ("x/y/z/cat/a.png x/y/z/dog/a.png", {None: ["cat", "dog"]}),
        ("cat/images/a.png dog/images/a.png", {None: ["cat", "dog"]}),
        ("x/y/train/a/1.png x/y/train/b/1.png x/y/val/b/1.png", {"train": "ab", "val": "b"}),
        (
            "seg_train/seg_train/a/1.png seg_train/seg_train/b/1.png seg_test/seg_test/b/1.png "
            "seg_pred/seg_pred/1.png",
            {"train": "ab", "test": "b", "seg_pred": [None]},
        ),
        ("train/a/1.png train/b/1.png test/unknown/1.png", {"train": "ab", "test": [None]}),
        ("train/a/1.png train/b/1.png test1/test1/1.png", {"train": "ab", "test": [None]}),
        (
            "train/a/1.png train/b/1.png test/part1/1.png test/part2/1.png",
            {"train": "ab", "test": [None] * 2},
        ),
        ("train/a/1.png train/b/1.png val/images/b/1.png", {"train": "ab", "val": "b"}),
        ("train/a/1.png train/b/1.png unlabeled/1.png", {"train": "ab", "unlabeled": [None]}),
        ("train/a/1.png train/b/1.png later/a/1.png", {"train": "ab", "later": "a"}),
        ("train/a/1.png val/b/1.png", {"train": "a", "val": "b"}),
        ("train/faces/1.png val/faces/1.png", {"train": [None], "val": [None]}),
        ("p/train/a/1.png p/train/b/1.png q/test/b/1.png", {"train": "ab", "test": "b"}),
        ("train/1.png car/1.png", {None: ["car", "train"]}),
        ("mask/0.png no_mask/0.png", {None: ["mask", "no_mask"]}),
        ("photo/0.png with_mask/0.png", {None: ["photo", "with_mask"]}),
        ("jar/0.png label/0.png photo/0.png", {None: ["jar", "label", "photo"]}),
        ("train/face/0.png train/mask/0.png", {"train": ["face", "mask"]}),
    ],
)
def test_folders_that_never_branch_are_wrappers(tmp_path, paths, expected):
    tree(tmp_path, paths)
    assert set(fm.splits(tmp_path)) == expected.keys() - {None}
    every = tuple(sorted({name for names in expected.values() for name in names if name}))
    for split, names in expected.items():
        assert labels(tmp_path, split=split) == list(names)
        assert names[0] is None or classes(tmp_path, split=split) == every


def test_a_lone_folder_is_a_class_on_request(tmp_path):
    tree(tmp_path, "train/ant/1.png train/bee/1.png val/cow/1.png")
    assert classes(tmp_path, split="train") == ("ant", "bee")
    with pytest.warns(FeedmillWarning, match='cow, is no class.*layout="classes"'):
        assert labels(tmp_path, split="val") == [None]
    assert fm.open(tmp_path, split="val", layout="classes")["label"].tolist() == [2]


def test_a_picture_beside_a_wrapper_of_splits_is_left_out(tmp_path):
    tree(tmp_path, "logo.png data/train/a/1.png data/train/b/1.png data/test/a/1.png")
    with pytest.warns(FeedmillWarning, match=r"1 images in no split.*logo\.png"):
        assert labels(tmp_path, split="train") == ["a", "b"]


@pytest.mark.parametrize(
    ("paths", "words"),
    [
        ("a/train/1.png a/test/1.png b/train/1.png b/test/1.png", "{label}/{split}"),
        ("color/a/1.png color/b/1.png grey/a/1.png grey/b/1.png", "the same folders"),
        ("art/a/1.png art/b/1.png art/c/1.png toy/a/1.png toy/b/1.png", "folders, 'a', 'b'\\."),
        ("images_1/1.png images_2/2.png", "do not sound so"),
        ("train_1.png test_1.png", "one split"),
        ("1.png 1_mask.png", 'layout="pairs"'),
    ],
)
def test_a_doubtful_reading_is_said_aloud_until_it_is_settled(tmp_path, paths, words):
    with pytest.warns(FeedmillWarning, match=words):
        fm.open(tree(tmp_path, paths))
    assert len(fm.open(tmp_path, layout="unlabelled")) == len(paths.split())


@pytest.mark.parametrize("paths", ["a/1.png b/1.png", "train/a/1.png train/b/1.png test/a/1.png"])
def test_a_folder_that_was_unpacked_into_itself_is_read_once(tmp_path, paths):
    root = tree(tmp_path / "xray", paths)
    split = next(iter(fm.splits(root)), None)
    before = read(root, split=split)
    tree(root / "xray", paths)
    assert read(root, split=split) == before


def test_copies_go_by_name_and_content(tmp_path):
    same, other = saved(mark("same")), saved(mark("other"))
    names = ["cat/0.png", "cat (1)/0.png", "cat/cat/0.png", "dog/0.png"]
    put(tmp_path, dict.fromkeys(names, same) | {"dog/more/0.png": other})
    ds = fm.open(tmp_path, columns=["path"])
    assert ds["path"].tolist() == ["cat/0.png", "dog/0.png", "dog/more/0.png"]
    assert len(fm.open([tmp_path / "dog", tmp_path / "dog" / "0.png"], layout="unlabelled")) == 2


def test_a_tar_for_each_class(tmp_path):
    tars = {f"{n}.tar": tarred({f"{n}_1.JPEG": None, f"{n}_0.JPEG": None}) for n in ("n02", "n01")}
    put(
        tmp_path,
        {
            "whole.tar": tarred(tars),
            "wrapped.tar": tarred({f"train/{n}": t for n, t in tars.items()}),
        },
    )
    folder = put(tmp_path / "tars", tars)
    expected = {f"{n}.tar/{n}_{i}.JPEG": n for n in ("n01", "n02") for i in (0, 1)}
    for place in (tmp_path / "whole.tar", folder, folder / "*.tar", sorted(folder.iterdir())):
        assert list(read(place).items()) == list(expected.items())
    assert labels(tmp_path / "wrapped.tar", split="train") == list(expected.values())


@pytest.mark.parametrize(
    "name", ["shard-{:04}.tar", "{:05}.tar", "part{}.tar", "train-{}-of-2.tar"]
)
def test_the_names_of_shards_are_no_classes(tmp_path, name):
    put(tmp_path / "flat", {name.format(n): tarred({f"{n}.png": None}) for n in (0, 1)})
    for place in (tmp_path / "flat", sorted((tmp_path / "flat").iterdir())):
        assert labels(place) == [None, None]
    inside = [{"a/1.png": None, "b/1.png": None}, {"b/2.png": None}]
    put(tmp_path / "deep", {name.format(n): tarred(inside[n]) for n in (0, 1)})
    assert labels(tmp_path / "deep") == ["a", "b", "b"]


def test_archives_that_hold_the_same_classes_are_no_classes(tmp_path):
    put(tmp_path, {f"{n}.tar": tarred({f"a/{n}.png": None, f"b/{n}.png": None}) for n in "xy"})
    assert labels(tmp_path) == ["a", "b", "a", "b"]


def test_a_split_of_tars_beside_one_of_folders(tmp_path):
    tree(tmp_path, [f"val/{name}/{n}.png" for name in "ab" for n in range(6)])
    put(tmp_path, {f"{f}/{n}.tar": tarred({"1.png": None}) for n in "ab" for f in ("train", "old")})
    assert fm.splits(tmp_path) == ["train", "val"]
    assert labels(tmp_path, split="train") == ["a", "b"]


def test_a_tar_of_an_export_is_numbered(tmp_path):
    put(tmp_path, {"a.tar": tarred({"2-0.png": None, "1-5.png": None})})
    assert read(tmp_path / "a.tar") == {"1-5.png": 5, "2-0.png": 0}


def test_a_stray_table_leaves_class_folders_the_data(tmp_path):
    tree(tmp_path, "a/1.png b/1.png", {"meta.jsonl": '{"version": 1}\n{"version": 2}\n'})
    assert labels(tmp_path) == ["a", "b"]


def test_pictures_beside_unreadable_data_are_not_passed_off_as_it(tmp_path):
    put(tree(tmp_path, "logo.png"), {"data.bin": bytes(range(256)) * 400})
    with pytest.raises(fm.FormatError, match=r"data\.bin"):
        fm.open(tmp_path)
    with pytest.warns(FeedmillWarning, match=r"data\.bin"):
        fm.open(tree(tmp_path, "banner.png"))


def test_a_zip_with_names_in_another_encoding(tmp_path):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("QA.png", saved(mark("鸟.png")))
        archive.writestr("b.png", saved(mark("b.png")))
        archive.writestr("labels.csv", "file,label\n鸟.png,鸟\nb.png,狗\n".encode("gbk"))
    put(tmp_path, {"a.zip": out.getvalue().replace(b"QA.png", "鸟.png".encode("gbk"))})
    with pytest.raises(fm.FormatError, match="encoding="):
        fm.open(tmp_path / "a.zip")
    assert read(tmp_path / "a.zip", encoding="gbk") == {"鸟.png": "鸟", "b.png": "狗"}


@pytest.mark.parametrize("archive", [None, "zip"])
def test_a_pattern_gives_splits_labels_and_columns(tmp_path, archive):
    paths = "train/shiba_inu_7.jpg train/pug_10.jpg val/pug_3.jpg unsorted/4.jpg"
    root = tree(tmp_path / "pets", paths, {"notes.csv": "a,b\n1,2\n"})
    if archive:
        root = shutil.make_archive(tmp_path / "a", archive, tmp_path, "pets")
    pattern = "{split}/{label}_{age}.jpg"
    assert fm.splits(root, pattern=pattern) == ["train", "val"]
    assert labels(root, split="train", pattern=pattern) == ["pug", "shiba_inu"]
    assert labels(root, column="age", split="train", pattern=pattern) == [10, 7]
    assert classes(root, split="val", pattern=pattern) == ("pug", "shiba_inu")
    assert labels(root, split="train", pattern="*/{label}_*.jpg") == ["pug", "shiba_inu"]
    assert fm.verify(root, pattern=pattern).records == 3
    with pytest.raises(ValueError, match="fits none"):
        fm.open(root, pattern="{label}.png")


def test_a_file_that_slips_through_a_pattern_is_reported(tmp_path):
    tree(tmp_path, "cat.0.jpg dog.0.jpg dog.1.JPG")
    with pytest.warns(FeedmillWarning, match=r"1 of 3 images do not fit.*dog\.1\.JPG"):
        assert labels(tmp_path, pattern="{label}.*.jpg") == ["cat", "dog"]
    assert list(read(tmp_path, pattern="dog*")) == ["dog.0.jpg", "dog.1.JPG"]


def test_a_pattern_for_classes_outside_splits(tmp_path):
    tree(tmp_path, "a/train/1.png a/test/1.png b/train/1.png b/test/1.png")
    found = read(tmp_path, split="test", pattern="{label}/{split}/**")
    assert found == {"a/test/1.png": "a", "b/test/1.png": "b"}


def test_a_pattern_for_the_split_leaves_the_folders_their_classes(tmp_path):
    tree(tmp_path, "one/a/1.png one/b/1.png two/b/1.png")
    assert labels(tmp_path, split="two", pattern="{split}/**") == ["b"]
