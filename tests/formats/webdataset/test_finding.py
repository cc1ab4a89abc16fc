"""Which tars are shards, and how they are named."""

import shutil

import pytest
from remote_servers import FileServer
from tar_shards import labelled, npy, pack, picture, shards

import feedmill as fm
from feedmill import limits
from feedmill.errors import FeedmillWarning
from feedmill.formats.discovery import discover
from feedmill.storage.braces import expanded

PNG = picture(0)


def labels(path, **options):
    return [n for batch in fm.Loader(fm.open(path, **options), 8) for n in batch["label"]]


@pytest.mark.parametrize(
    ("names", "format"),
    [
        ("0.cls 0.png 1.cls 1.png", "webdataset"),
        ("0.png 0.txt 1.png 1.txt", "webdataset"),
        ("a/0.cls a/0.png b/0.cls b/0.png", "webdataset"),
        ("d/0.json d/0.png d/1.json d/1.png", "webdataset"),
        ("0.flac 0.json 1.flac 1.json", "webdataset"),
        ("0.json 1.json", "webdataset"),
        ("1-5.png 2-0.png", "images"),
        ("1-5.png 1-5.txt 2-0.png 2-0.txt", "images"),
        ("cat/0.png dog/0.png", "images"),
        ("cat/0.png cat/0.txt dog/0.png dog/0.txt", "images"),
        ("a.txt b.txt cat/0.png dog/0.png", "images"),
        ("0.png 1.png readme.txt", "images"),
        ("0.png 0.xml 1.png 1.xml", "images"),
        ("0.jpg 0.png 1.jpg 1.png", "images"),
        ("cat.0.jpg cat.1.jpg dog.0.jpg dog.1.jpg", "images"),
        ("cat.0.jpg cat.0.txt cat.1.jpg cat.1.txt", "images"),
        ("0.f1.jpg 0.f2.jpg 0.json 1.f1.jpg 1.f2.jpg 1.json", "webdataset"),
        ("d.x.npy d.y.npy", "numpy"),
        ("x.npy y.npy", "numpy"),
    ],
)
@pytest.mark.parametrize("compression", ["", "gz"])
def test_a_tar_is_a_shard_only_if_its_names_say_so(tmp_path, names, format, compression):
    contents = {"png": PNG, "jpg": picture(0, "jpeg"), "npy": npy([1])}
    members = {name: contents.get(name[-3:], b"1") for name in names.split()}
    path = pack(tmp_path / "a.tar", members, compression)
    assert discover(path).format.name == format
    assert discover(path, "webdataset").files[0].path == str(path)


def test_the_format_can_be_named(tmp_path):
    paths = [pack(tmp_path / f"{n}.tar", {f"{n}.png": PNG, f"{n}b.png": PNG}) for n in range(2)]
    assert discover(paths).format.name == "images"
    assert discover(tmp_path).format.name == "images"
    assert len(fm.open(tmp_path, format="webdataset")) == 4
    unnamed = [path.rename(path.with_suffix("")) for path in paths]
    assert len(fm.open(unnamed, format="webdataset")) == 4
    captioned = pack(tmp_path / "c.tar", {"0.png": PNG, "0.txt": b""})
    assert list(fm.open(captioned, format="images").schema) == ["image"]


def test_splits_and_what_lies_beside_the_shards(tmp_path):
    paths = shards(tmp_path / "train", 2, name="{:05}.tar")
    shards(tmp_path, 1, name="val-{}.tar")
    for path in paths:  # As img2dataset leaves them.
        fm.write({"url": ["a"] * 11}, path.with_suffix(".parquet"))
        path.with_name(f"{path.stem}_stats.json").write_text('{\n"count": 11\n}')
    assert fm.splits(tmp_path) == ["train", "val"]
    assert labels(tmp_path, split="train") == list(range(20))
    assert labels(sorted((tmp_path / "train").iterdir())) == list(range(20))
    assert labels(tmp_path / "train/*") == list(range(20))
    assert len(fm.open(tmp_path / "train", format="parquet")) == 22


def test_shards_of_several_pictures_are_no_folders_of_images(tmp_path):
    for n in range(2):
        pack(tmp_path / f"{n}.tar", {f"{n}.mask.png": PNG, f"{n}.png": PNG})
    (tmp_path / "README.md").write_text("Masks")
    assert list(fm.open(tmp_path).schema) == ["image", "mask.png"]


def test_a_pattern_captures_from_the_shards_names(tmp_path):
    paths = shards(tmp_path, 2, 1, name="kind_{}.tar")
    for place in (tmp_path, paths):
        assert fm.open(place, pattern="kind_{kind}.tar")["kind"].tolist() == [0, 1]


def test_shards_in_an_archive(tmp_path):
    shards(tmp_path / "in")
    for kind in ("zip", "tar"):
        assert labels(shutil.make_archive(tmp_path / "a", kind, tmp_path / "in")) == list(range(30))


def test_unrelated_tars_in_a_folder_are_said_aloud(tmp_path):
    pack(tmp_path / "birds.tar", labelled([0]))
    pack(tmp_path / "flowers.tar", labelled([1]))
    with pytest.warns(FeedmillWarning, match="may not belong together"):
        assert labels(tmp_path) == [0, 1]


def test_a_tar_beside_other_data_does_not_displace_it(tmp_path):
    fm.write({"label": [3]}, tmp_path / "a.tfrecord")
    pack(tmp_path / "b.tar", labelled([0]))
    with pytest.warns(FeedmillWarning, match="tfrecord is read"):
        assert labels(tmp_path) == [3]


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("a{08..10}", "a08 a09 a10"),
        ("a{8..10}", "a8 a9 a10"),
        ("{2..0}", "2 1 0"),
        ("{a,b}-{0..1}", "a-0 a-1 b-0 b-1"),
        ("{a,b{1,2}}", "a b1 b2"),
        ("a{,.gz}", "a a.gz"),
        ("{a}{0..1}", "{a}0 {a}1"),
        ("a{0..1}.tar::b.tar", "a0.tar a1.tar b.tar"),
    ],
)
def test_braces(pattern, paths):
    assert expanded(pattern) == paths.split()


def test_braces_name_local_and_remote_files(tmp_path):
    shards(tmp_path)
    with FileServer(tmp_path) as server:
        for folder in (tmp_path, server.url):
            assert labels(f"{folder}/train-{{001..002}}.tar") == list(range(10, 30))
            assert labels(f"{folder}/train-002.tar::{folder}/train-000.tar")[9:11] == [29, 0]
            with pytest.raises(FileNotFoundError, match="train-003.tar"):
                fm.open(f"{folder}/train-{{000..003}}.tar")


def test_a_name_with_braces_is_meant_as_it_is_spelled(tmp_path):
    for number, name in enumerate(["a{0,1}", "a0", "a1"]):
        pack(tmp_path / name / "0.tar", labelled([number]))
    with FileServer(tmp_path) as server:
        assert labels(server.url + "/a{0,1}/0.tar") == [0]
    assert labels(tmp_path / "a{0,1}/*.tar") == [0]
    assert labels(tmp_path / "a{0..1}/*.tar") == [1, 2]


def test_braces_stand_for_a_bounded_number_of_paths(monkeypatch):
    monkeypatch.setattr(limits, "PATTERN_PATHS", 100)
    for pattern in ("{0..999999999999}.tar", "{a,b}" * 40):
        with pytest.raises(ValueError, match="PATTERN_PATHS"):
            fm.open(pattern)
