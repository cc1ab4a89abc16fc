"""What is written, the commands, and other people's shards."""

import gzip
import io
import json
import tarfile

import numpy as np
import pytest
from PIL import Image
from tar_shards import pack, picture, pixels, shards

import feedmill as fm
from feedmill.cli import main


def members(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def test_columns_become_the_usual_fields(tmp_path):
    batch = {"image": np.stack([pixels(0)]), "label": [3], "txt": ["é"], "json/a": [0.5]}
    [path] = fm.write(batch | {"Depth": np.ones((1, 2), "f2"), "pkl": [b"x"]}, tmp_path / "a.tgz")
    assert (tmp_path / "a.tgz").read_bytes().startswith(b"\x1f\x8b")
    found = {name.removeprefix("000000000."): content for name, content in members(path).items()}
    assert list(found) == ["cls", "depth.npy", "json", "pkl.bin", "png", "txt"]
    assert (found["cls"], found["json"], found["txt"]) == (b"3", b'{"a":0.5}', "é".encode())
    assert np.array_equal(Image.open(io.BytesIO(found["png"])), pixels(0))


def test_keys_count_on_through_the_shards(tmp_path):
    paths = fm.write({"label": np.arange(3000)}, tmp_path / "a.tar", shards=2)
    names = [name for path in paths for name in members(path)]
    assert names == [f"{number:09}.cls" for number in range(3000)]


def test_a_copy_keeps_keys_and_stored_bytes(tmp_path):
    given = {"a/x.cls": b"1", "a/x.flac": b"f", "a/x.jpg": picture(0, "jpeg"), "a/x.txt": b"t"}
    given |= {"猫.cls": b"2", "猫.flac": b"", "猫.jpg": picture(1, "jpeg")}
    columns = ["__key__", "image", "label", "flac", "txt"]
    dataset = fm.open(pack(tmp_path / "a.tar", given), columns=columns)
    [path] = fm.write(dataset, tmp_path / "b.tar")
    assert members(path) == given
    assert fm.open(path, columns=columns).schema == dataset.schema


@pytest.mark.parametrize(
    "keys", [["a.b"], [""], ["../a"], ["/a"], ["a\0"], ["__a__/b"], ["a", "a"]]
)
def test_keys_that_would_not_read_back_are_refused(tmp_path, keys):
    with pytest.raises(fm.SchemaError, match="key"):
        fm.write({"__key__": keys, "label": [0] * len(keys)}, tmp_path / "a.tar")
    assert not any(tmp_path.iterdir())


def test_the_commands(tmp_path, capsys):
    shards(tmp_path / "in")
    pattern = str(tmp_path / "in/train-{000..002}.tar")

    def run(*arguments):
        with pytest.raises(SystemExit, match="^0$"):
            main(list(map(str, arguments)))
        return capsys.readouterr().out

    assert "30 records in 3 files" in run("inspect", pattern)
    assert "00001" in run("head", pattern, "--columns", "__key__,label")
    run("show", pattern, "-o", tmp_path / "sheet.png")
    assert Image.open(tmp_path / "sheet.png").width > 100
    assert "30" in run("verify", pattern)
    run("convert", pattern, tmp_path / "a.tfrecord")
    run("convert", tmp_path / "a.tfrecord", tmp_path / "b.tar", "--shards", "2")
    copy = fm.open(tmp_path / "b.tar")[:]
    assert copy["label"].tolist() == list(range(30))
    assert np.array_equal(copy["image"], [pixels(n) for n in range(30)])


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "name", ["nemo-curator/00000.tar", "webdataset/compressed.tar", "webdataset/sample.tgz"]
)
def test_real_files(real_data, name, shuffle):
    path, expected = real_data / "webdataset" / name, {}
    with tarfile.open(path) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            key, _, field = member.name.partition(".")
            content, row = archive.extractfile(member).read(), expected.setdefault(key, {})
            if field in ("jpg", "png"):
                row["image"] = np.asarray(Image.open(io.BytesIO(content))).tolist()
            elif field == "cls":
                row["label"] = int(content)
            elif field == "json":
                row |= {f"json/{inner}": value for inner, value in json.loads(content).items()}
            else:
                row[field] = (gzip.decompress(content) if "gz" in field else content).decode()
    columns = list(fm.open(path).schema)
    found = {}
    for batch in fm.Loader(fm.open(path, columns=["__key__", *columns]), 1, shuffle=shuffle):
        found[batch["__key__"][0]] = {name: batch[name].tolist()[0] for name in columns}
    assert found == expected
    assert fm.verify(path).ok
