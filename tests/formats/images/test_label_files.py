"""Labels, columns and splits from files that name the images."""

import json
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from image_files import put
from image_trees import classes, labels, read, tree

import feedmill as fm
from feedmill.cli.inspect import command as inspect
from feedmill.errors import FeedmillWarning
from feedmill.formats.images import coco

FLAT = "images/1.jpg images/2.jpg images/10.jpg"
ANIMALS = {"images/1.jpg": "owl", "images/2.jpg": "red fox", "images/10.jpg": "owl"}
ROWS = [("2", "red fox"), ("10", "owl"), ("1", "owl")]


def lines(form, header=""):
    return header + "".join(form.format(*row) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", lines("{}.jpg,{}", "image_name,label\n")),
        ("anything.csv", lines("{},{}", "id,breed\n")),
        ("a.csv", lines("{1};images\\{0}.jpg", "\ufeffClass;File\r\n")),
        ("a.csv", lines("/home/me/old/{}.jpg,{}", "path,category\n")),
        ("a.csv", lines("{}.png,{}", "file,label\n")),
        ("a.csv", lines("{}.jpg,{}")),
        ("meta/a.tsv", lines("./images/{}.jpg\t{}", "file\ttarget\n")),
        ("images/metadata.jsonl", lines('{{"file_name": "{}.jpg", "label": "{}"}}')),
        ("a.txt", lines("{}.jpg {}", "# Who is who\n\n")),
        ("a.txt", lines("images/{}\t{}")),
        ("a.txt", lines("{}.jpg,{}", "image,label\n")),
        ("truth", lines("{}.jpg {}")),
        ("a.csv", lines("IMAGES/{}.JPG,{}", "file,label\n")),
        ("a.csv", "file,label\n1.jpg,owl\n2.png,red fox\n10.jpeg,owl\n"),
        ("a.csv", "id,image,label\n1,2,red fox\n2,10,owl\n10,1,owl\n"),
        ("labels.json", json.dumps(dict(ROWS))),
        ("a.json", json.dumps([{"file": f"{n}.jpg", "class": c} for n, c in ROWS], indent=1)),
        ("a.json", lines('{{"file_name": "{}.jpg", "label": "{}"}}')),
    ],
)
def test_rows_are_joined_by_name(tmp_path, name, text):
    root = tree(tmp_path / "data", FLAT, {name: text})
    assert list(read(root).items()) == list(ANIMALS.items())
    assert read(root, labels=name) == read(root, labels=root / name) == ANIMALS
    assert read(shutil.make_archive(tmp_path / "a", "zip", root)) == ANIMALS
    assert labels(root, layout="unlabelled") == [None] * 3


def test_parquet_and_other_columns(tmp_path):
    columns = {"file_name": ["b.png", "a.png"], "tags": [[1, 2], []], "kind": ["x", "y"]}
    pq.write_table(pa.table(columns), tree(tmp_path, "a.png b.png") / "metadata.parquet")
    ds = pickle.loads(pickle.dumps(fm.open(tmp_path)))
    assert list(ds.schema) == ["image", "tags", "kind"]
    assert (ds["tags"].tolist(), ds["kind"].tolist()) == ([[], [1, 2]], ["y", "x"])
    assert labels(tmp_path, label="kind") == ["y", "x"]
    with pytest.raises(ValueError, match="'sort', but the label file has 'tags', 'kind'"):
        fm.open(tmp_path, label="sort")


def test_a_shuffled_table_gives_each_image_its_own_row(tmp_path):
    rng = np.random.default_rng(0)
    expected = {f"{n:06}.png": int(rng.integers(5)) for n in rng.permutation(60)}
    text = "id,label\n" + "".join(f"{name[:6]},{n}\n" for name, n in expected.items())
    assert read(tree(tmp_path, list(expected), {"t.csv": text})) == expected


def test_a_competition(tmp_path):
    texts = {"trainLabels.csv": "id,label\n2,dog\n1,cat\n", "test.csv": "id,age\n1,7.5\n2,8.5\n"}
    texts["sampleSubmission.csv"] = "id,label\n1,cat\n2,cat\n"
    tree(tmp_path, "train/1.png train/2.png test/1.png test/2.png", texts)
    assert read(tmp_path, split="train") == {"train/1.png": "cat", "train/2.png": "dog"}
    assert read(tmp_path, labels="trainLabels.csv") == read(tmp_path, split="train")
    assert list(fm.open(tmp_path, split="test").schema) == ["image", "age"]
    told = json.loads(CliRunner().invoke(inspect, [str(tmp_path), "--json"]).output)
    assert told["decisions"]["labels of train"] == str(tmp_path / "trainLabels.csv")
    assert told["decisions"]["layout of train"].startswith("by name")
    assert told["passed_over"] == [str(tmp_path / "sampleSubmission.csv")]
    shutil.rmtree(tmp_path / "test")
    assert fm.splits(tmp_path) == ["train"]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("file,caption\na.png,Two dogs\nb.png,Snow\n", ["caption"]),
        ("file,fold\na.png,0\nb.png,1\n", ["fold"]),
        ("file,patient_id\na.png,0\nb.png,1\n", ["patient_id"]),
        ("file,is_valid\na.png,0\nb.png,1\n", ["is_valid"]),
        ("file,score\na.png,0.5\nb.png,1\n", ["score"]),
        ("file,happy,young\na.png,0,1\nb.png,1,1\n", ["happy", "young"]),
        ("file,label\na.png,\nb.png,\n", []),
        ("a 1\nb 2\n", []),
        ("a.png 0 0 7 7\nb.png 1 1 5 5\n", ["column1", "column2", "column3", "column4"]),
        ("id,label\n0,3\n1,4\n", []),
    ],
)
def test_no_label_is_invented(tmp_path, text, columns):
    tree(tmp_path, "a.png b.png", {"t.csv" if "," in text else "t.txt": text})
    assert list(fm.open(tmp_path).schema) == ["image", *columns]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("md5sums.txt", "9e107d9d  0.png\ne4d909c2  1.png\n"),
        ("sizes.txt", "0.png 71\n1.png 74\n"),
        ("id2label.json", '{"0": "cat", "1": "dog"}'),
        ("captions.json", '{"0.png": "A cat", "1.png": "A dog"}'),
        ("labels.txt", "0 cat\n1 dog\n2 eel\n"),
        ("kinds.csv", "id,name\n0,cat\n1,dog\n2,eel\n"),
        ("notes.txt", "1.png is blurry\n"),
        ("settings.json", '{"version": 1,}'),
        ("list.txt", "0 1 1 3\n1 2 2 5\n"),
    ],
)
def test_files_about_something_else_give_no_label(tmp_path, name, text):
    assert labels(tree(tmp_path, "0.png 1.png", {name: text})) == [None, None]


def test_case_decides_only_between_images(tmp_path):
    tree(tmp_path, "A.png b.png")
    if (tmp_path / "a.png").exists():
        pytest.skip("this file system ignores case")
    tree(tmp_path, "a.png", {"t.csv": "file,label\na.png,small\nA.png,big\nB.png,other\n"})
    assert read(tmp_path) == {"A.png": "big", "a.png": "small", "b.png": "other"}


def test_files_that_fit_badly_cost_no_rows(tmp_path):
    paths = "ant/1.png ant/2.png ant/3.png bee/4.png"
    tree(tmp_path / "a", paths, {"t.csv": "file,label\n1.png,x\n8.png,y\n9.png,y\n"})
    with pytest.warns(FeedmillWarning, match=r"only 1 of its 3 names.*8\.png.*labels="):
        assert labels(tmp_path / "a") == ["ant", "ant", "ant", "bee"]
    tree(tmp_path / "b", paths, {"test_failures.txt": "ant/1.png\nant/2.png\nbee/4.png"})
    with pytest.warns(FeedmillWarning, match="only 3 of 4 images.*labels="):
        assert labels(tmp_path / "b") == ["ant", "ant", "ant", "bee"]


def test_a_short_list_of_numbers_is_a_split_too(tmp_path):
    tree(tmp_path, "007.png 008.png 009.png", {"train.txt": "007\n009", "val.txt": "008"})
    assert list(read(tmp_path, split="val")) == ["008.png"]


def test_a_table_of_data_beside_pictures_of_its_classes_stays_the_data(tmp_path):
    tree(tmp_path, "setosa.png", {"iris.csv": "length,label\n1.5,setosa\n2.5,setosa\n"})
    assert list(fm.open(tmp_path).schema) == ["length", "label"]


def test_several_rows_for_an_image_make_lists(tmp_path):
    text = "file,x,class\nb.png,1,dog\na.png,2,cat\nb.png,3,cat\n"
    assert labels(tree(tmp_path, "a.png b.png", {"t.csv": text})) == [["cat"], ["dog", "cat"]]
    assert labels(tmp_path, column="x") == [[2], [1, 3]]
    put(tmp_path, {"t.csv": b"file,class\na.png,cat\nb.png,dog\na.png,cat\n"})
    assert labels(tmp_path) == ["cat", "dog"]
    put(tmp_path, {"t.csv": b"file,class\na.png,\nb.png,dog\n"})
    assert labels(tmp_path) == [[], ["dog"]]


def test_a_total_and_a_second_spelling_leave_the_labels_alone(tmp_path):
    text = "file,label,n\na.png,caf\xe9,1\nb.png,cafe\u0301,2\nTotal,,3\n"
    with pytest.warns(FeedmillWarning, match="'Total'"):
        ds = fm.open(tree(tmp_path, "a.png b.png", {"t.csv": text}))
    assert ds["label"].tolist() == [0, 0]


def test_mismatches_are_reported(tmp_path):
    text = "file,label\na.png,x\nb.png,y\ngone.png,z\n"
    with pytest.warns(FeedmillWarning) as caught:
        ds = fm.open(tree(tmp_path, "a.png b.png c.png d.png", {"t.csv": text}))
    no_row, no_image = (str(warning.message) for warning in caught)
    assert "2 of 4 images have no row" in no_row and "c.png" in no_row
    assert "1 of 3 names have no image" in no_image and "gone.png" in no_image
    assert ds["label"].tolist() == [0, 1]
    assert len(fm.verify(tmp_path).problems) == 2


def test_a_name_that_fits_two_images(tmp_path):
    tree(tmp_path, "a/1.png b/1.png b/2.png", {"t.csv": "file,age\n1.png,3\n2.png,4\n"})
    words = r"1 names fit several images.*a/1\.png and b/1\.png"
    with pytest.raises(fm.FormatError, match=words):
        fm.open(tmp_path, labels="t.csv")
    with pytest.warns(FeedmillWarning, match=words):
        assert labels(tmp_path) == ["a", "b", "b"]


def test_files_that_cannot_be_used(tmp_path):
    texts = {"x.csv": "label\n3\n4\n", "y.txt": "a.png 1\nb.png\n"}
    tree(tmp_path, "a.png b.png c.png", texts)
    with pytest.raises(fm.FormatError, match="never by position"):
        fm.open(tmp_path, labels="x.csv")
    with pytest.raises(fm.FormatError, match="line 2"):
        fm.open(tmp_path, labels="y.txt")
    with pytest.raises(FileNotFoundError):
        fm.open(tmp_path, labels="z.txt")
    with pytest.warns(FeedmillWarning, match=r"y\.txt may hold labels.*line 2"):
        assert labels(tmp_path) == [None] * 3


def test_rival_labels_are_not_chosen_between(tmp_path):
    tree(tmp_path, "a.png b.png", {"old.txt": "a.png 0\nb.png 0", "new.txt": "a.png 0\nb.png 1"})
    with pytest.warns(FeedmillWarning, match="differing labels.*labels="):
        assert labels(tmp_path) == [None, None]
    assert labels(tmp_path, labels="new.txt") == [0, 1]


def test_class_folders_keep_their_rows_and_numbers(tmp_path):
    paths = "ant/1.png ant/2.png bee/3.png"
    for number, texts in enumerate(
        [
            {"t.csv": "file,label,age\n1.png,1,5\n2.png,1,6\n3.png,0,7\n"},
            {"t.csv": "file,photographer\n1.png,Kim\n", "classes.txt": "bee\nant\n"},
            {"labels.txt": "1 bee\n2 ant\n3 wasp\n", "scores.txt": "1 0\n2 1\n3 1\n"},
            {"t.csv": "file,camera\n1.png,a\n2.png,b\n3.png,a\n"},
            {
                "images.txt": "1 ant/1.png\n2 ant/2.png\n3 bee/3.png\n",
                "image_class_labels.txt": "1 1\n2 1\n3 2\n",
            },
        ]
    ):
        root = tree(tmp_path / str(number), paths, texts)
        assert (fm.open(root)["label"].tolist(), classes(root)) == ([0, 0, 1], ("ant", "bee"))


def test_a_table_overrules_folders(tmp_path):
    text = "file,label\n1.png,bee\n2.png,ant\n3.png,bee\n"
    with pytest.warns(FeedmillWarning, match=r"1 labels differ.*ant/1\.png"):
        root = tree(tmp_path / "a", "ant/1.png ant/2.png bee/3.png", {"t.csv": text})
        assert labels(root) == ["bee", "ant", "bee"]
    text = "lesion_id,image_id,dx\nL1,I1,nv\nL1,I2,mel\n"
    root = tree(tmp_path / "b", "skin_part_1/I1.jpg skin_part_2/I2.jpg", {"meta.csv": text})
    assert (labels(root), labels(root, label="dx")) == ([None, None], ["nv", "mel"])


def test_tiny_imagenet(tmp_path):
    texts = {f"train/{n}/{n}_boxes.txt": f"{n}_0.JPEG\t0\t0\t7\t7\n" for n in ("n1", "n2")}
    texts |= {"val/val_annotations.txt": "val_0.JPEG\tn2\t0\t1\t7\t7\n", "wnids.txt": "n2\nn1\n"}
    paths = "train/n1/images/n1_0.JPEG train/n2/images/n2_0.JPEG val/images/val_0.JPEG"
    tree(tmp_path, f"{paths} test/images/test_0.JPEG", texts)
    assert classes(tmp_path, split="train") == classes(tmp_path, split="val") == ("n1", "n2")
    assert list(fm.open(tmp_path, split="train").schema) == ["image", "label"]
    assert (labels(tmp_path, split="val"), labels(tmp_path, split="test")) == (["n2"], [None])


@pytest.mark.parametrize(
    "names",
    [
        {},
        {"labels.txt": "pear\nred apple\n"},
        {"label_list.txt": "1 red apple\n0 pear\n"},
        {"label_map.json": '{"pear": 0, "red apple": 1}'},
    ],
)
def test_lists_give_splits_labels_and_order(tmp_path, names):
    paths = ["pear/1.jpg", "pear/2.jpg", "red apple/1.jpg", "red apple/2.jpg"]
    lists = {"train_list.txt": "red apple/1.jpg 1\npear/1.jpg 0\n"}
    lists["val_list.txt"] = "pear/2.jpg 0\r\nred apple/2.jpg 1"
    tree(tmp_path, paths, lists | names)
    assert fm.splits(tmp_path) == ["train", "val"]
    assert list(read(tmp_path, split="train")) == ["red apple/1.jpg", "pear/1.jpg"]
    assert fm.open(tmp_path, split="train")["label"].tolist() == [1, 0]
    assert classes(tmp_path, split="val") == ("pear", "red apple")
    assert len(fm.open(tmp_path, layout="classes")) == 4
    assert fm.splits(tmp_path, labels=list(lists)) == ["train", "val"]


def test_lists_of_bare_names_divide_class_folders(tmp_path):
    texts = {"train.txt": "pie/1\nsoup/2\n", "test.txt": "soup/3\n", "classes.txt": "soup\npie\n"}
    texts |= {"train.json": '{"pie": ["pie/1"]}', "labels.txt": "Soup\nPie\n"}
    paths = "images/pie/1.jpg images/soup/2.jpg images/soup/3.jpg"
    tree(tmp_path, paths, {f"meta/{name}": text for name, text in texts.items()})
    assert read(tmp_path, split="test") == {"images/soup/3.jpg": "soup"}
    assert classes(tmp_path, split="train") == ("soup", "pie")
    with pytest.warns(FeedmillWarning, match=r"1 of 4 images have no row.*pie/4\.jpg"):
        fm.open(tree(tmp_path, "images/pie/4.jpg"), split="train")


def test_a_list_takes_its_images_out_of_a_folder_split(tmp_path):
    texts = {"train.txt": "train/1.png 5\n", "val.txt": "train/2.png 6\n"}
    tree(tmp_path, "train/1.png train/2.png test/1.png", texts)
    found = [read(tmp_path, split=split) for split in ("train", "val", "test")]
    assert found == [{"train/1.png": 5}, {"train/2.png": 6}, {"test/1.png": None}]


def test_lists_for_several_folds_ask_for_a_choice(tmp_path):
    texts = {
        "train1.txt": "a/1.png",
        "test1.txt": "b/2.png",
        "train2.txt": "b/2.png",
        "test2.txt": "a/1.png",
    }
    with pytest.warns(FeedmillWarning, match=r"disagree.*labels=\["):
        assert labels(tree(tmp_path, "a/1.png b/2.png", texts)) == ["a", "b"]
    assert labels(tmp_path, labels=["train2.txt", "test2.txt"], split="train") == ["b"]


def test_a_column_gives_the_splits(tmp_path):
    text = "file,label,split\na.png,x,Train\nb.png,y,test\nc.png,y,Train\n"
    tree(tmp_path, "a.png b.png c.png", {"t.csv": text})
    assert read(tmp_path, split="train") == {"a.png": "x", "c.png": "y"}
    assert fm.open(tmp_path, split="test")["label"].tolist() == [1]


def test_metadata_in_each_split(tmp_path):
    texts = {f"{s}/metadata.csv": f"file_name,label\n0.png,{s}ing\n" for s in ("train", "test")}
    tree(tmp_path, "train/0.png test/0.png", texts)
    assert read(tmp_path, split="test") == {"test/0.png": "testing"}
    assert classes(tmp_path, split="train") == ("testing", "training")


def test_celeba(tmp_path):
    texts = {
        "Anno/list_attr_celeba.txt": "2\nBald Young \n000001.jpg -1  1\n000002.jpg  1 -1\n",
        "Anno/list_bbox_celeba.txt": "2\nimage_id x_1 y_1\n000001.jpg  95 71\n000002.jpg  7 9\n",
        "Anno/identity_CelebA.txt": "000001.jpg 2880\n000002.jpg 2937\n",
        "Eval/list_eval_partition.txt": "000001.jpg 0\n000002.jpg 2\n",
    }
    ds = fm.open(tree(tmp_path, "Img/img_align/000001.jpg Img/img_align/000002.jpg", texts))
    row = {name: value for name, value in ds[1].items() if name != "image"}
    assert row == {"label": 2937, "Bald": 1, "Young": -1, "x_1": 7, "y_1": 9, "column1": 2}


def test_numbers_beside_named_folders_need_a_file_of_classes(tmp_path):
    tree(tmp_path, "train/ant/1.png train/bee/2.png val/3.png", {"val.txt": "3.png 0\n"})
    with pytest.warns(FeedmillWarning, match=r"classes\.txt"):
        fm.open(tmp_path, split="val")
    put(tmp_path, {"synsets.txt": b"bee\nant\n"})
    assert labels(tmp_path, split="val") == ["bee"]
    assert fm.open(tmp_path, split="train")["label"].tolist() == [0, 1]


def coco_file(names, notes, **more):
    images = [{"id": 7 - n, "file_name": name} for n, name in enumerate(names)]
    return json.dumps({"info": {}, "images": images, "annotations": notes, **more})


CATEGORIES = [{"id": 18, "name": "dog"}, {"id": 1, "name": "person"}]
BOXES = [
    {"image_id": 6, "bbox": [0, 0, 1, 2], "category_id": 18, "iscrowd": 0, "segmentation": [[1]]},
    {"image_id": 7, "bbox": [0.5, 0, 1, 1], "category_id": 1, "iscrowd": 1},
    {"image_id": 6, "bbox": [1, 1, 1, 1], "category_id": 1, "iscrowd": 0},
]


@pytest.mark.parametrize("is_cached", [False, True])
def test_coco(tmp_path, monkeypatch, is_cached):
    monkeypatch.setattr(coco, "_CACHED_BYTES", 0 if is_cached else 1 << 20)
    names = ["b.jpg", "a.jpg", "c.jpg"]
    texts = {
        "instances_train2017": coco_file(names, BOXES, categories=CATEGORIES),
        "person_keypoints_train2017": coco_file(names, BOXES[1:], categories=CATEGORIES[1:]),
        "captions_train2017": coco_file(names, [{"image_id": 7, "caption": "Someone"}]),
        "instances_val2017": coco_file(["d.jpg"], BOXES[1:2], categories=CATEGORIES),
    }
    paths = "train2017/a.jpg train2017/b.jpg train2017/c.jpg val2017/d.jpg test2017/e.jpg"
    tree(tmp_path, paths, {f"annotations/{name}.json": text for name, text in texts.items()})
    ds = fm.open(tmp_path, split="train")
    assert ds["bbox"].tolist() == [[[0, 0, 1, 2], [1, 1, 1, 1]], [[0.5, 0, 1, 1]], []]
    assert ds.schema["bbox"] == fm.Field("float32", (None, 4))
    assert labels(tmp_path, split="train") == [["dog", "person"], ["person"], []]
    assert ds["category_id"].tolist() == [[18, 1], [1], []]
    assert (ds["caption"].tolist(), ds["image_id"].tolist()) == ([[], ["Someone"], []], [6, 7, 5])
    assert fm.open(tmp_path, split="val").schema["label"] == ds.schema["label"]
    assert list(fm.open(tmp_path, split="test").schema) == ["image"]
    alone = {"labels": tmp_path / "annotations" / "instances_val2017.json"}
    assert fm.open(tmp_path / "val2017", **alone)["label"].tolist() == [[0]]


def test_the_folders_of_videos_do_not_replace_the_classes_of_boxes(tmp_path):
    names = ["x/b.jpg", "y/a.jpg"]
    tree(tmp_path, names, {"x.json": coco_file(names, BOXES[:2], categories=CATEGORIES)})
    assert labels(tmp_path) == [["person"], ["dog"]]


def test_coco_images_with_nothing_in_them(tmp_path):
    tree(tmp_path, "a.jpg", {"x.json": coco_file(["a.jpg"], [], categories=CATEGORIES)})
    assert (labels(tmp_path), labels(tmp_path, column="bbox")) == ([[]], [[]])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (coco_file(["a.jpg"], BOXES[1:2])[:-9], "damaged at line 1"),
        (coco_file(["a.jpg"], BOXES), "2 annotations are of no image"),
        (coco_file(["a.jpg"], BOXES[1:2], categories=CATEGORIES[:1]), "no category has the id 1"),
        (coco_file(["a.jpg"], [{"image_id": 7, "bbox": [1, 2]}]), "a bbox is"),
        ('{"annotations": []}', "'images' is not there"),
    ],
    ids=range(5),
)
def test_bad_coco(tmp_path, text, words):
    with pytest.raises(fm.FormatError, match=words):
        fm.open(tree(tmp_path, "a.jpg", {"x.json": text}), labels="x.json")


def test_a_state_notices_changed_columns(tmp_path):
    tree(tmp_path, "a.png b.png", {"t.csv": "file,text\na.png,x\nb.png,y\n"})
    state = fm.Loader(fm.open(tmp_path), 1).state_dict()
    put(tmp_path, {"t.csv": b"file,text\na.png,y\nb.png,x\n"})
    with pytest.raises(ValueError, match="data"):
        fm.Loader(fm.open(tmp_path), 1).load_state_dict(state)
