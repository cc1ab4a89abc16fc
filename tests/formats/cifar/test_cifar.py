import gzip
import io
import os
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import feedmill as fm
from feedmill.errors import FeedmillWarning
from feedmill.formats.cifar import archive

EDITIONS = ["10-python", "10-binary", "100-python", "100-binary"]
IMAGES = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
PLANES = IMAGES.transpose(0, 3, 1, 2).reshape(12, -1)
LABELS = np.arange(12) % 3


def records(*labels):
    return np.column_stack([*labels, PLANES]).astype("u1").tobytes()


def pickled(rows=slice(None), protocol=4, **changes):
    return pickle.dumps({"data": PLANES[rows], "labels": LABELS[rows].tolist()} | changes, protocol)


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def tar(path, files):
    with tarfile.open(path, "w:gz") as out:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            out.addfile(entry, io.BytesIO(content))
    return path


def contents(path):
    with tarfile.open(path) as packed:
        return {entry.name: packed.extractfile(entry).read() for entry in packed}


@pytest.mark.parametrize("form", ["archive", "folder", "zip"])
@pytest.mark.parametrize("edition", EDITIONS)
def test_every_edition_in_every_form(real_data, tmp_path, cache, edition, form):
    expected = np.load(real_data / "cifar/small/expected.npz")
    path = real_data / f"cifar/small/cifar-{edition}.tar.gz"
    if form == "folder":
        path = save(tmp_path, contents(path))
    elif form == "zip":
        with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as out:
            for name, content in contents(path).items():
                out.writestr(name, content)
        path = tmp_path / "a.zip"
    keys = {"image": "image", "label": "label"}
    if edition.startswith("100"):
        keys |= {"label": "fine_label", "coarse_label": "coarse_label"}
    assert fm.splits(path) == ["train", "test"]
    for split, rows in {"train": slice(100), "test": slice(100, None)}.items():
        data = fm.open(path, split=split)
        assert list(data.schema) == list(keys)
        for name, key in keys.items():
            assert_array_equal(data[:][name], expected[key][rows], strict=True)
            assert_array_equal(data[[27, 0, 27, 21]][name], expected[key][rows][[27, 0, 27, 21]])
    assert data.schema["label"].classes[1] == ("aquarium_fish" if len(keys) == 3 else "automobile")
    assert fm.verify(path).records == 128
    assert not os.listdir(cache)


def test_a_set_from_datumaro(real_data):
    train = fm.open(real_data / "cifar/datumaro-cifar10", split="train")
    assert_array_equal(train["image"], np.ones((1, 32, 32, 3), "u1"), strict=True)
    assert train.schema["label"].classes == ("airplane", "automobile", "bird", "cat")
    test = fm.open(real_data / "cifar/datumaro-cifar10/test_batch")
    assert test["label"].tolist() == [1, 3, 2, 3]
    assert test[3]["image"].tolist() == [[[1, 2, 3], [4, 5, 6]]] * 2
    assert test[0]["image"].shape == (32, 32, 3)


@pytest.mark.parametrize("meta", ["cifar10-meta/batches.meta", "cifar10-meta-txt/batches.meta.txt"])
def test_the_original_class_names(real_data, tmp_path, meta):
    batch = {"test_batch.bin": records(LABELS)} if "txt" in meta else {"test_batch": pickled()}
    save(tmp_path, batch | {meta.split("/")[1]: (real_data / "cifar" / meta).read_bytes()})
    classes = fm.open(tmp_path).schema["label"].classes
    assert (len(classes), classes[0], classes[9]) == (10, "airplane", "truck")


def test_an_archive_is_read_once_in_numeric_order_and_then_let_go(tmp_path, monkeypatch):
    files = {f"./x/data_batch_{i + 1}": pickled(slice(i, i + 1)) for i in reversed(range(11))}
    path = tar(tmp_path / "a.tgz", files | {"x/test_batch": pickled(), "x/._test_batch": b"?"})
    passes, read_members = [], archive._read_members
    monkeypatch.setattr(archive, "_read_members", lambda f: passes.append(1) or read_members(f))
    assert_array_equal(fm.open(path, split="train")["image"], IMAGES[:11])
    test = fm.open(path, split="test")
    assert (passes, archive._awaited) == ([1], [])
    description = pickle.dumps(test)
    assert len(description) < 5000
    assert_array_equal(pickle.loads(description)["image"], IMAGES)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *[("mine.pkl", pickled(protocol=protocol)) for protocol in range(6)],
        ("mine.dat", pickled(data=IMAGES, labels=LABELS[:, None])),
        ("mine", pickled(data=PLANES.reshape(12, 3, 32, 32).astype("f4"))),
        ("mine", pickled(data=list(PLANES), labels=list(LABELS))),
        ("data_batch_2.gz", gzip.compress(pickled())),
        ("data_batch_2.bin.gz", gzip.compress(records(LABELS))),
        ("download (1)", records(LABELS)),
        ("mine.bin", records(LABELS + 5, LABELS)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_home_made_batch(tmp_path, name, content):
    batch = fm.open(save(tmp_path, {name: content}) / name)[:]
    assert_array_equal(batch["image"], IMAGES, strict=True)
    assert_array_equal(batch["label"], LABELS, strict=True)


def test_many_rows_in_any_order(tmp_path):
    save(tmp_path, {"data_batch_1": pickled(slice(5)), "data_batch_2": pickled(slice(5, None))})
    rows = np.random.default_rng(1).integers(0, 12, 9000)
    assert_array_equal(fm.open(tmp_path)[rows]["image"], IMAGES[rows])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"test_batch.bin": records(LABELS)[:-9]}, "record 11, offset 33803: .* cut short"),
        ({"test_batch.bin": records(LABELS)[: 3074 * 2]}, "cut short.*label_bytes=2"),
        ({"test_batch.bin": b""}, "empty"),
        ({"test_batch.bin": b"<html>no</html>"}, "web page"),
        ({"test_batch": b"version https://git-lfs.github.com"}, "Git LFS"),
        ({"test_batch": pickled()[:-900]}, "cut short"),
        ({"test_batch": pickled(labels=[1])}, "1 values for 12 images"),
        ({"test_batch": pickled(data=PLANES / 255)}, "does not fit in uint8"),
        ({"test_batch": pickled(data=PLANES[:, :1000])}, r"shape \(1000,\)"),
        ({"test_batch": pickled(extra=os.getcwd)}, "getcwd"),
        ({"test_batch": pickle.dumps({"x": 1})}, "the keys 'x'"),
        ({"data_batch_1": pickled(), "data_batch_3": pickled()}, "lacks 'data_batch_2'"),
        ({"a.bin": bytes(3073 * 3074)}, "label_bytes=1 or label_bytes=2"),
        ({"test_batch.bin": records(LABELS), "batches.meta.txt": b"a\nb"}, "record 2: the label"),
    ],
)
def test_damage_is_named(tmp_path, files, message):
    with pytest.raises(fm.FormatError, match=message):
        fm.open(save(tmp_path, files))[:]


def test_skipping_damage(tmp_path):
    save(tmp_path, {"test_batch.bin": records(LABELS)[:-9], "batches.meta.txt": b"a\r\nb\r\n"})
    with pytest.warns(FeedmillWarning):
        data = fm.open(tmp_path, on_error="skip")
    assert_array_equal(data["image"], IMAGES[:11][LABELS[:11] < 2])


@pytest.mark.parametrize("damage", ["cut", "trailer", "flip", "cut tar"])
def test_a_damaged_archive(tmp_path, damage):
    path = tar(tmp_path / "a.tar.gz", {"data_batch_1": pickled(), "data_batch_2": pickled()})
    data = path.read_bytes()
    damaged = {
        "cut": data[:50_000],
        "trailer": data[:-3],
        "flip": data[:9000] + bytes([data[9000] ^ 1]) + data[9001:],
        "cut tar": gzip.compress(gzip.decompress(data)[:50_000]),
    }
    path.write_bytes(damaged[damage])
    with pytest.raises(fm.FormatError, match="again"):
        fm.open(path)


def test_two_sets_are_never_mixed(tmp_path):
    save(tmp_path, {"a/test_batch": pickled(), "b/test_batch": pickled()})
    with pytest.raises(ValueError, match="more than one CIFAR set"):
        fm.open(tmp_path)
    assert len(fm.open([tmp_path / "a/test_batch", tmp_path / "b/test_batch"])) == 24


@pytest.mark.parametrize("kind", ["10", "100"])
def test_writing_gives_the_binary_edition_byte_for_byte(real_data, tmp_path, kind):
    source = real_data / f"cifar/small/cifar-{kind}-python.tar.gz"
    binary = contents(real_data / f"cifar/small/cifar-{kind}-binary.tar.gz")
    for split in ("train", "test"):
        data = fm.open(source, split=split)
        (path,) = fm.write(data, tmp_path, format="cifar", split=split)
        names = [
            n for n in sorted(binary) if n[-4:] == ".bin" and ("test" in n) == (split == "test")
        ]
        assert (tmp_path / path).read_bytes() == b"".join(binary[name] for name in names)
        assert fm.open(tmp_path, split=split).schema == data.schema
    for name in (name for name in binary if name.endswith(".txt")):
        assert (tmp_path / name.split("/")[1]).read_bytes().split() == binary[name].split()


def test_writing_and_replacing_a_set_of_several_files(tmp_path):
    classes = {"label": fm.Field("int64", classes=["two\nlines", "", " 猫"])}
    data = fm.from_arrays(image=IMAGES, label=LABELS)
    many = data.select(np.arange(10_001) % 12)
    assert len(fm.write(many, tmp_path, format="cifar", schema=classes)) == 2
    assert_array_equal(fm.open(tmp_path)[10_000]["image"], IMAGES[10_000 % 12])
    assert fm.open(tmp_path).schema["label"] == classes["label"]
    with pytest.raises(FileExistsError):
        fm.write(data, tmp_path, format="cifar")
    (tmp_path / "data_batch_2.bin").rename(tmp_path / "aside.txt")
    with pytest.raises(fm.FormatError, match=r"lacks 'data_batch_2\.bin'"):
        fm.open(tmp_path)
    (tmp_path / "aside.txt").rename(tmp_path / "data_batch_2.bin")
    fm.write(iter(data), tmp_path, format="cifar", overwrite=True)
    fm.write(data.select([]), tmp_path, format="cifar", split="my.own")
    assert [len(fm.open(tmp_path, split=split)) for split in fm.splits(tmp_path)] == [12, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": LABELS * 150}, "row 2: the label is 300"),
        ({"label": LABELS - 1}, "row 0: the label is -1"),
        ({"label": LABELS / 2}, "row 1: the label is 0.5"),
        ({"image": IMAGES[..., 0]}, "resize"),
        ({"image": IMAGES / 255}, "uint8"),
        ({"weight": LABELS}, "'weight'"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, changes, message):
    with pytest.raises(fm.SchemaError, match=message):
        fm.write({"image": IMAGES, "label": LABELS} | changes, tmp_path / "out", format="cifar")
    assert not os.listdir(tmp_path)


def test_batches_named_as_downsampled_imagenet_names_them(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3 * 64 * 64), np.uint8)
    for number, name in enumerate(["train_data_batch_1", "train_data_batch_2", "val_data"]):
        batch = {"data": pixels, "labels": [number + 1, 1000], "mean": pixels.mean(0)}
        (tmp_path / name).write_bytes(pickle.dumps(batch, 3))
    assert fm.splits(tmp_path) == ["train", "val"]
    assert fm.open(tmp_path, split="train")["label"].tolist() == [1, 1000, 2, 1000]
    assert fm.open(tmp_path, split="val")["image"].shape == (2, 64, 64, 3)
    assert len(fm.open(tmp_path, split="train_data")) == 4  # Its name in the first release.
