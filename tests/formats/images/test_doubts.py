"""Trees in which a label is easily invented: it is left out, or a warning says how to settle it."""

import pytest
from image_trees import labels, read, tree

import feedmill as fm
from feedmill.errors import FeedmillWarning


@pytest.mark.parametrize(
    "paths",
    [
        "trainA/1.png trainB/2.png testA/3.png testB/4.png",
        "box_train/1.png box_test/2.png query/3.png",
        "images_first/Greek/1.png images_second/Latin/2.png",
        "images/1.png depth_images/1.png",
        "a/alley/1.png a/arch/2.png b/bar/3.png",
    ],
)
def test_folders_that_only_file_the_images(tmp_path, paths):
    with pytest.warns(FeedmillWarning, match='do not sound so.*layout="classes"'):
        fm.open(tree(tmp_path, paths))
    assert labels(tmp_path, layout="classes") == [p.split("/")[0] for p in sorted(paths.split())]


@pytest.mark.parametrize(
    "paths", ["a/1.png b/2.png", "a/kim/1.png b/lee/2.png", "cat_images/1.png dog_images/2.png"]
)
def test_folders_that_are_classes(tmp_path, paths):
    assert labels(tree(tmp_path, paths)) == [path.split("/")[0] for path in paths.split()]


def test_bins_and_thumbnails_are_no_classes(tmp_path):
    tree(tmp_path, "ant/1.png bee/2.png $RECYCLE.BIN/3.png ant/@eaDir/1.png/THUMB.png")
    assert labels(tmp_path) == ["ant", "bee"]


def test_the_one_folder_that_a_list_leaves_is_no_class(tmp_path):
    text = "image,prompt\nscenes/1.png,A red dot\nscenes/2.png,A blue dot"
    tree(tmp_path, "scenes/1.png scenes/2.png edges/1.png edges/2.png", {"train.csv": text})
    with pytest.warns(FeedmillWarning, match="2 of 4 images have no row"):
        assert labels(tmp_path, split="train") == [None, None]


@pytest.mark.parametrize(
    ("text", "words", "option"),
    [
        ("file,category\n1,in\n2,out\n3,in", "otherwise than their folders", {"labels": "t.csv"}),
        ("file,patient_id,ill\n1,a,0\n2,a,1\n3,b,0", "'patient_id'.*label=", {"label": "ill"}),
    ],
)
def test_a_table_that_puts_the_folders_in_doubt(tmp_path, text, words, option):
    text = text.replace("\n1", "\n1.png").replace("\n2", "\n2.png").replace("\n3", "\n3.png")
    with pytest.warns(FeedmillWarning, match=words):
        fm.open(tree(tmp_path, "a/1.png a/2.png b/3.png", {"t.csv": text}))
    assert fm.open(tmp_path, **option)["label"].tolist() == [0, 1, 0]


def test_several_labels_in_one_cell(tmp_path):
    tree(tmp_path, "a.png b.png c.png", {"t.csv": "file,labels\na,scab\nb,rust\nc,scab rust"})
    with pytest.warns(FeedmillWarning, match="'scab rust' is taken as one class"):
        fm.open(tmp_path)
    assert labels(tmp_path, label="none", column="labels") == ["scab", "rust", "scab rust"]


def test_placeholders_for_the_labels_of_a_test_set(tmp_path):
    names = [f"test/{n}.png" for n in range(30)]
    tree(tmp_path, names, {"test.txt": "".join(f"{name} 0\n" for name in names)})
    with pytest.warns(FeedmillWarning, match="all 30 labels of 'test' are the same"):
        fm.open(tmp_path)
    assert labels(tmp_path, label="none") == [None] * 30


def test_no_label_is_guessed_beside_masks_or_from_runs_of_numbers(tmp_path):
    paths = "images/a.png images/b.png masks/a.png masks/b.png"
    tree(tmp_path / "a", paths, {"t.csv": "id,z\na,300\nb,157"})
    assert list(fm.open(tmp_path / "a").schema) == ["image", "mask", "z"]
    tree(tmp_path / "b", "a.png b.png", {"t.csv": "id,runs\na,1 5 9 2\nb,3 4"})
    assert list(fm.open(tmp_path / "b").schema) == ["image", "runs"]


def test_numbered_captions(tmp_path):
    texts = {"tokens.txt": "a.jpg#0\tA dog runs far\na.jpg#1\tIt is a dog\nb.jpg#0\tSnow on a roof"}
    texts["votes.txt"] = "a.jpg\tb.jpg#0\t1\t2\nb.jpg\ta.jpg#1\t1\t3"
    tree(tmp_path, "a.jpg b.jpg", texts)
    assert labels(tmp_path) == [None, None]
    assert read(tmp_path, column="column1")["b.jpg"] == ["Snow on a roof"]


def test_the_plainly_named_list_defines_its_split(tmp_path):
    texts = {"train_list.txt": "a.png 0", "test_list.txt": "b.png 1"}
    tree(tmp_path, "a.png b.png", texts | {"train_extra_list.txt": "a.png 0\nb.png 1"})
    assert read(tmp_path, split="train") == {"a.png": 0}


def test_boxes_are_lists_in_every_split(tmp_path):
    texts = {"train/t.csv": "file,class,x\na.png,cat,1\na.png,dog,2"}
    texts["valid/t.csv"] = "file,class,x\nb.png,dog,3"
    tree(tmp_path, "train/a.png valid/b.png", texts)
    assert fm.open(tmp_path, split="valid").schema == fm.open(tmp_path, split="train").schema
    assert labels(tmp_path, split="valid") == [["dog"]]


def test_two_spellings_of_a_class(tmp_path):
    tree(tmp_path, "train/Cat/1.png train/Dog/2.png test/cats/3.png test/dogs/4.png")
    with pytest.warns(FeedmillWarning, match="'cats' here and 'Cat' in another split"):
        fm.open(tmp_path, split="test")


def test_a_column_of_splits_is_no_label_whatever_its_name(tmp_path):
    tree(tmp_path, "a.png b.png", {"t.txt": "a.png train\nb.png test"})
    assert read(tmp_path, split="test") == {"b.png": None}
