import os

import pytest

from feedmill import FormatError
from feedmill.storage import shards
from feedmill.storage.places import locate, locate_file


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def files(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(name)

    return files


def found(paths):
    return [file.read().decode() for file in locate(paths).files]


def test_a_folder_is_walked_in_natural_order_without_hidden_files(make):
    make("d/10", "d/2", "d/a/1", "d/a.b", "d/.DS_Store", "d/__MACOSX/x", "d/_SUCCESS")
    assert found("d") == found("d/") == ["d/2", "d/10", "d/a/1", "d/a.b"]
    place = locate("d/")
    assert place.parts(place.files[2]) == ("a", "1")


def test_patterns(make):
    make("run[1]/a-10.x", "run[1]/a-9.x", "run[1]/a.y", "run[1]/deep/b.x")
    assert found("run[1]/*.x") == ["run[1]/a-9.x", "run[1]/a-10.x"]
    assert found("**/b.x") == found("*/dee?") == ["run[1]/deep/b.x"]


def test_a_pattern_enters_a_tools_folder_only_if_it_names_it(make):
    make("out/day/part-0", "out/_temporary/part-0")
    assert found("out/**/part-*") == ["out/day/part-0"]
    assert found("*/_temporary/part-*") == ["out/_temporary/part-0"]


def test_a_path_that_exists_beats_a_pattern(make):
    make("a[1]", "a1", "b@1", "b-00000-of-00001")
    assert found(["b@1", "a[1]"]) == ["b@1", "a[1]"]


def test_home_and_pathlike(make, tmp_path, monkeypatch):
    make("a")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    assert found("~/a") == found(tmp_path / "a") == found(iter(["a"])) == ["a"]


def test_links(make):
    make("d/a", "elsewhere/b")
    os.symlink("..", "d/elsewhere-and-back")
    assert found("d") == ["d/a", "elsewhere/b"]
    os.symlink("gone", "d/broken")
    with pytest.raises(FileNotFoundError, match="broken"):
        found("d")


def test_bad_paths(make):
    make("train.tfrecord", "other")
    with pytest.raises(FileNotFoundError, match="did you mean 'train.tfrecord'"):
        locate("train.tfrecords")
    for path in ("*.csv", "nowhere/a", "other/a", "train@4"):
        with pytest.raises(FileNotFoundError):
            locate(path)
    for path in ("", [], os.devnull):
        with pytest.raises(ValueError, match="empty|a pipe or a device"):
            locate(path)
    with pytest.raises(TypeError, match="not int"):
        locate(3)
    with pytest.raises(ValueError, match="holds 2 files"):
        locate_file(".")


def test_shards_are_found_by_spec_and_by_the_name_they_were_written_under(make):
    names = shards.shard_paths("t.tfrecord.gz", 2)
    assert names == ["t-00000-of-00002.tfrecord.gz", "t-00001-of-00002.tfrecord.gz"]
    make(*names, "test-00000-of-00002.tfrecord.gz", "u.tfrecord-00000-of-00001")
    assert found("t@2") == found("t@2.tfrecord.gz") == found("t.tfrecord.gz") == names
    assert found("u.tfrecord@1") == found("u.tfrecord") == ["u.tfrecord-00000-of-00001"]


def test_a_set_of_shards_must_be_whole_and_alone():
    shards.check_complete(["a-1-of-2", "a-2-of-2", "b-0-of-1", "d/a-0-of-1", "plain"])
    with pytest.raises(FormatError, match="1 of 3 shards are missing: a-00001-of-00003"):
        shards.check_complete(["a-00000-of-00003", "a-00002-of-00003"])
    with pytest.raises(FormatError, match="a set of 1 shards and one of 2"):
        shards.check_complete(["a-0-of-1", "a-0-of-2", "a-1-of-2"])


@pytest.mark.parametrize(
    ("names", "gap"),
    [
        ("s-000.tar s-003.tar s-005.tar", ("s-001.tar", 3)),
        ("d/0001.jsonl.gz d/0003.jsonl.gz", ("d/0002.jsonl.gz", 1)),
        ("s-001.tar s-002.tar t-004.tar", None),
        ("sales-2019.csv sales-2021.csv", None),
        ("part-00000-ab.c000.snappy.parquet part-00002-ab.c000.snappy.parquet", None),
        ("a-00000-of-00001.csv a-00000-of-00003.csv", None),
    ],
)
def test_a_gap_among_numbers_with_no_total(names, gap):
    assert shards.first_gap(names.split()) == gap
