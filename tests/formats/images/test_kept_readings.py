"""Label files beside class folders leave the folders' rows and numbers as they always were."""

import contextlib

import pytest
from click.testing import CliRunner
from image_files import put
from image_trees import classes, labels, read, tree

import feedmill as fm
from feedmill.cli.inspect import command as inspect
from feedmill.errors import FeedmillWarning
from feedmill.formats.images import survey

FRUIT = ["apple/1.jpg", "apple/2.jpg", "pear/3.jpg", "pear/4.jpg"]
TRAIN, VAL = "pear/3.jpg 0\napple/1.jpg 1\n", "pear/4.jpg 0\napple/2.jpg 1\n"
SPLITS = "file,label,split\n1.jpg,apple,train\n2.jpg,apple,val\n3.jpg,pear,train\n4.jpg,pear,val"


@pytest.mark.parametrize(
    ("texts", "warns"),
    [
        ({"train.txt": TRAIN, "val.txt": VAL, "classes.txt": "pear\napple"}, True),
        ({"train.txt": "apple/1\npear/3", "val.txt": "apple/2\npear/4"}, True),
        ({"train.txt": TRAIN}, True),
        ({"t.csv": SPLITS}, True),
        ({"train.txt": TRAIN + VAL}, False),
        ({"list.txt": TRAIN + VAL, "classes.txt": "pear\napple"}, False),
        ({"joint.txt": "1.jpg apple\n2.jpg apple pear\n3.jpg pear\n4.jpg pear"}, False),
        ({"boxes.csv": "file,class,x\n1.jpg,apple,1\n1.jpg,apple,2\n3.jpg,pear,3"}, False),
    ],
)
def test_without_a_split_class_folders_are_read_whole(tmp_path, texts, warns):
    plain = fm.Loader(fm.open(tree(tmp_path, FRUIT)), 1, shuffle=True, seed=3)
    batches = iter(plain)
    next(batches)
    state, rest = plain.state_dict(), [batch["image"].tolist() for batch in batches]
    tree(tmp_path, [], texts)
    expected = pytest.warns(FeedmillWarning, match='split=.*layout="classes"')
    with expected if warns else contextlib.nullcontext():
        ds = fm.open(tmp_path)
    assert (ds["label"].tolist(), ds.schema["label"].classes) == ([0, 0, 1, 1], ("apple", "pear"))
    resumed = fm.Loader(ds, 1, shuffle=True, seed=3)
    resumed.load_state_dict(state)
    assert [batch["image"].tolist() for batch in resumed] == rest


def test_loose_images_are_read_whole_too(tmp_path):
    tree(tmp_path, "a.png b.png", {"train.txt": "b.png", "val.txt": "a.png"})
    with pytest.warns(FeedmillWarning, match='split=.*layout="unlabelled"'):
        assert len(fm.open(tmp_path)) == 2
    assert list(read(tmp_path, split="train")) == ["b.png"]


def test_inspect_names_the_split_of_a_lone_list(tmp_path):
    tree(tmp_path, FRUIT, {"train.txt": TRAIN + VAL})
    assert "split='train'" in CliRunner().invoke(inspect, [str(tmp_path)]).output


def test_lists_do_not_renumber_the_classes_of_a_folder_split(tmp_path):
    paths = [f"train/{path}" for path in FRUIT] + ["val/5.jpg", "val/6.jpg"]
    tree(tmp_path, paths, {"train.txt": TRAIN + VAL, "val.txt": "5.jpg 0\n6.jpg 1"})
    assert fm.open(tmp_path, split="train")["label"].tolist() == [0, 0, 1, 1]
    assert classes(tmp_path, split="val") == ("apple", "pear")
    assert labels(tmp_path, split="val") == ["pear", "apple"]
    assert fm.open(tmp_path, labels="train.txt")["label"].tolist() == [1, 1, 0, 0]


def test_numbers_are_translated_only_by_what_names_the_folders(tmp_path):
    paths = [f"train/{path}" for path in FRUIT] + ["val/5.jpg"]
    tree(tmp_path / "a", paths, {"val.txt": "5.jpg 1", "classes.txt": "Malus\nPyrus"})
    assert classes(tmp_path / "a", split="train") == ("apple", "pear")
    with pytest.warns(FeedmillWarning, match="has numbers"):
        assert fm.open(tmp_path / "a", split="val")["label"].tolist() == [1]
    tree(tmp_path / "b", paths, {"train.txt": TRAIN + VAL, "val.txt": "5.jpg -1"})
    assert fm.open(tmp_path / "b", split="train")["label"].tolist() == [0, 0, 1, 1]


def test_a_class_that_only_a_table_has_comes_last(tmp_path):
    paths = [f"train/{path}" for path in FRUIT] + ["test/5.jpg", "test/6.jpg"]
    tree(tmp_path, paths, {"test.csv": "file,label\n5.jpg,fig\n6.jpg,pear"})
    assert classes(tmp_path, split="train") == ("apple", "pear", "fig")
    assert labels(tmp_path, split="test") == ["fig", "pear"]


def test_a_list_of_another_split_takes_no_rows_from_class_folders(tmp_path):
    tree(tmp_path, [f"train/{path}" for path in FRUIT], {"val.txt": "pear/4.jpg"})
    with pytest.warns(FeedmillWarning, match="also in the split 'train'.*labels="):
        assert [len(fm.open(tmp_path, split=name)) for name in ("train", "val")] == [4, 1]
    assert len(fm.open(tmp_path, split="train", labels="val.txt")) == 3


def test_an_unreadable_file_of_classes_refuses_nothing(tmp_path):
    put(tree(tmp_path, FRUIT, {"train.txt": TRAIN, "val.txt": VAL}), {"classes.txt": b"P\xe9ar"})
    with pytest.warns(FeedmillWarning, match=r"classes\.txt.*encoding="):
        assert labels(tmp_path, split="val") == ["pear", "apple"]


def test_up_to_250_000_small_images_of_one_size_come_stacked(tmp_path, monkeypatch):
    assert survey._WHOLE_FILES == 250_000
    monkeypatch.setattr(survey, "_WHOLE_FILES", len(FRUIT))
    assert fm.open(tree(tmp_path, FRUIT)).schema["image"].shape == (2, 2)
    assert fm.open(tree(tmp_path, "pear/5.jpg")).schema["image"].shape == (None, None)
