import hashlib
import io
import itertools
import os
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import feedmill as fm
from feedmill.errors import FeedmillWarning
from feedmill.formats.registry import all_formats

NAMES = [format.name for format in all_formats() if format.is_writable]


def snapshot(folder="."):
    return {str(p): p.is_file() and p.read_bytes() for p in Path(folder).rglob("*")}


def assert_same(found, expected):
    assert found.schema["label"].classes == expected.schema["label"].classes
    assert set(found.schema) == set(expected.schema)
    for name in expected.schema:
        np.testing.assert_array_equal(found[name], expected[name], strict=True)


def damage(path, offset=-10):
    content = bytearray(Path(path).read_bytes())
    content[offset] ^= 1
    Path(path).write_bytes(content)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(NAMES, repeat=2)))
def test_pixels_labels_order_and_classes_survive(feedmill, splits, first, second):
    feedmill("convert", "data", "one", "--to", first)
    report = feedmill("convert", "one", "two", "--to", second).out
    assert "24 rows of train" in report
    assert "3 rows of test" in report
    assert fm.splits("two") == ["train", "test"]
    for name, expected in splits.items():
        assert_same(fm.open("two", split=name), expected)
    assert "ok, 27 records" in feedmill("verify", "two").out


@pytest.mark.parametrize("name", ["x.tfrecord", "x.tfrecord.gz", "x.csv", "x.csv.gz", "x.npz"])
def test_the_suffix_tells_the_format(feedmill, splits, name):
    feedmill("convert", "data", name, "--split", "test")
    assert_same(fm.open(name), splits["test"])


@pytest.mark.parametrize("suffix", ["tfrecord", "csv", "npz"])
def test_splits_beside_each_other_under_one_file_name(feedmill, splits, suffix):
    lines = feedmill("convert", "data", f"out/x.{suffix}").out.splitlines()
    assert [line.strip() for line in lines[1::2]] == [
        os.path.join("out", f"x-{name}.{suffix}") for name in splits
    ]
    for name, expected in splits.items():
        assert_same(fm.open("out", split=name), expected)


def test_real_mnist_comes_back_byte_for_byte(feedmill, real_data):
    steps = [name for name in NAMES if name not in ("cifar", "idx")] + ["idx"]
    source = real_data / "mnist"
    for step in steps:
        feedmill("convert", source, step, "--to", step, "--split", "test")
        source = step
    stored = Path("idx/t10k-images-idx3-ubyte").read_bytes()
    assert hashlib.md5(stored).hexdigest() == "2646ac647ad5339dbf082846283269ea"


def test_a_named_dataset_to_images(feedmill, real_data):
    feedmill("convert", "mnist", "out", "--to=images", "--limit=2", "--root", real_data / "mnist")
    pictures = sorted(path.as_posix() for path in Path("out").rglob("*.png"))
    assert pictures == [f"out/{n}.png" for n in ("test/1-7", "test/2-2", "train/1-5", "train/2-0")]


def test_a_path_beats_a_name(feedmill, splits):
    os.rename("data", "mnist")
    assert feedmill("inspect", "mnist", "--json").json["records"] == 27


@pytest.fixture
def photos(feedmill):
    random = np.random.default_rng(0)
    for number in range(20):
        path = Path("photos", ("cat", "dog")[number >= 15], f"p{number:02}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (40 + number, 50, 3), np.uint8)).save(path)
    return sorted(Path("photos").rglob("*.jpg"))


def test_photos_become_an_mnist_style_set(feedmill, photos):
    feedmill(
        "convert", *shlex.split("photos out --to idx --resize 28 --grey --invert --holdout 0.2")
    )
    train, test = (fm.open("out", split=name) for name in ("train", "test"))
    assert train.schema["label"].classes == ("cat", "dog")
    assert test["label"].tolist() == [0, 0, 0, 1]
    grey = (Image.open(path).convert("L") for path in photos)
    expected = [ImageOps.invert(g.resize((28, 28), Image.Resampling.BILINEAR)) for g in grey]
    found = [image.tobytes() for part in (train, test) for image in part["image"]]
    assert sorted(found) == sorted(image.tobytes() for image in expected)


def test_padding_is_black_after_inverting(feedmill):
    fm.write({"image": np.full((1, 2, 4), 255, np.uint8)}, "white.tfrecord")
    feedmill("convert", *shlex.split("white.tfrecord x.tfrecord --resize 4 --fit pad --invert"))
    assert not fm.open("x.tfrecord")["image"].any()


def test_encoded_images_are_copied(feedmill, photos):
    feedmill("convert", *shlex.split("photos x.tfrecord --limit 17 --rename label=kind"))
    feedmill("convert", "x.tfrecord", "back", "--to", "images", "--layout", "classes")
    copies = sorted(path.read_bytes() for path in Path("back").glob("[cd][ao][tg]/*.jpg"))
    assert copies == sorted(path.read_bytes() for path in photos[:17])


@pytest.mark.parametrize("format", ["idx", "images", "tfrecord", "csv"])
def test_a_split_that_is_left_from_an_earlier_run_is_pointed_out(feedmill, format):
    fm.write({"image": np.zeros((20, 4, 4), np.uint8), "label": np.arange(20) % 2}, "a.npz")
    convert = ["convert", "a.npz", "out", "--to", format, "--overwrite"]
    assert not feedmill(*convert, "--holdout", "0.2").err
    assert not feedmill(*convert, "--holdout", "0.5").err
    if format == "images":
        assert "choose another folder" in feedmill(*convert, status=1).err
    else:
        with pytest.raises(FeedmillWarning, match="also holds 'test'"):
            feedmill(*convert)


def test_remedies_are_also_given_as_flags(feedmill):
    fm.write({"a": np.arange(3), "b": np.arange(3)}, "a.npz")
    assert "see --columns." in feedmill("convert", "a.npz", "b.npy", status=1).err
    assert "--rename" in feedmill("convert", "a.npz", "b", "--to", "cifar", status=1).err


def test_a_holdout_beside_a_test_split_is_validation(feedmill, splits):
    feedmill("convert", *shlex.split("data out --to tfrecord --holdout 0.25"))
    sizes = {name: len(fm.open("out", split=name)) for name in fm.splits("out")}
    assert sizes == {"train": 18, "test": 3, "validation": 6}
    assert (
        "already has" in feedmill(*shlex.split("convert out x --to idx --holdout .5"), status=1).err
    )


@pytest.mark.parametrize("limit", [0, 5, 700, 9000])
def test_limit_shards_and_compression_on_a_stream(feedmill, limit):
    with fm.RecordWriter("in.tfrecord.gz") as writer:
        for number in range(700):
            writer.write(fm.encode_example({"n": number}))
    options = ["--limit", limit, "--shards", 3, "--compression", "zlib"]
    assert f"{min(limit, 700)} rows" in feedmill("convert", "in.*.gz", "x.tfrecord", *options).out
    assert Path("x-00002-of-00003.tfrecord").read_bytes()[:1] == b"\x78"
    assert fm.open("x.tfrecord")["n"].tolist() == list(range(700))[:limit]


def test_raw_pixels_under_other_names(feedmill):
    with fm.RecordWriter("in.tfrecord") as writer:
        writer.write(fm.encode_example({"img_raw": bytes(range(6)), "y": 4, "id": b"x"}))
    options = "--image-shape 2x3 --columns img_raw,y --rename img_raw=image --rename y=label"
    feedmill("convert", "in.tfrecord", "out", "--to", "idx", *options.split())
    assert fm.read_idx("out/train-images-idx3-ubyte").tolist() == [[[0, 1, 2], [3, 4, 5]]]
    assert fm.read_idx("out/train-labels-idx1-ubyte").tolist() == [4]


def test_a_format_option_describes_the_source_or_else_the_destination(feedmill):
    Path("in.csv").write_text("1,2,3,4,5,6,0\n6,5,4,3,2,1,1\n")
    feedmill("convert", *shlex.split("in.csv x.npz --no-header --label last --image-shape 2x3"))
    assert fm.open("x.npz")["image"][0].tolist() == [[1, 2, 3], [4, 5, 6]]
    feedmill("convert", *shlex.split("x.npz a.csv --no-header"))
    feedmill("convert", *shlex.split("x.npz b.csv --write header=False"))
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    assert len(Path("a.csv").read_text().splitlines()) == 2


@pytest.mark.parametrize("format", NAMES)
def test_nothing_is_written_if_a_later_split_collides(feedmill, splits, format):
    feedmill("convert", "data", "out", "--to", format, "--split", "test")
    before = snapshot()
    assert "--overwrite" in feedmill("convert", "data", "out", "--to", format, status=1).err
    assert snapshot() == before


@pytest.mark.parametrize("format", NAMES)
def test_nothing_changes_if_a_later_split_fails(feedmill, splits, format):
    feedmill("convert", "data", "old", "--to", format, "--limit", 2)
    damage("data/test.tfrecord")
    before = snapshot()
    for destination in ("old", "new/deep"):
        result = feedmill("convert", "data", destination, "--to", format, "--overwrite", status=1)
        assert "test.tfrecord, record 2" in result.err
        assert snapshot() == before


@pytest.mark.parametrize("format", NAMES)
def test_overwrite_replaces_an_earlier_output_and_nothing_else(feedmill, splits, format):
    feedmill("convert", "data", "out", "--to", format)
    Path("out/notes.md").write_text("mine")
    feedmill("convert", "data", "out", "--to", format, "--limit", 2, "--overwrite")
    assert [len(fm.open("out", split=name)) for name in splits] == [2, 2]
    assert Path("out/notes.md").read_text() == "mine"
    assert set(Path().rglob(".*")) <= set(Path().rglob("*.feedmill.json"))


@pytest.mark.parametrize("format", NAMES)
def test_the_source_is_never_replaced(feedmill, splits, format):
    feedmill("convert", "data", "own", "--to", format)
    before = snapshot()
    result = feedmill("convert", "own", "own", "--to", format, "--limit=1", "--overwrite", status=1)
    assert "being converted" in result.err
    assert snapshot() == before


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("out", 1, "--to"),
        ("out --to idx --shards 2", 1, "takes no shards"),
        ("out --to idx --split dev", 1, "'train'"),
        ("out --to idx --layout classes", 1, "no option 'layout'"),
        ("out --to idx --rename image=label", 1, "one name"),
        ("out --to idx --columns label --grey", 1, "no images"),
        ("out --to idx --holdout 0.001", 1, "empty"),
        ("out --to idx --holdout 20", 2, "--holdout"),
        ("out --to idx --resize big", 2, "28x28"),
        ("out --to idx --grey --rgb", 2, "not both"),
        ("out --to idx --write x", 2, "NAME=VALUE"),
        ("out --to avro", 2, "tfrecord"),
    ],
)
def test_refusals(feedmill, splits, arguments, status, words):
    assert words in feedmill("convert", "data", *arguments.split(), status=status).err
    assert os.listdir() == ["data"]


@pytest.mark.parametrize("output", [["out", "--to", "images"], ["out.tfrecord"]])
def test_resized_photos_can_stay_jpegs(feedmill, tmp_path, output):
    y, x = np.mgrid[:80, :120]
    photo = Image.fromarray(np.stack([x * 2, y * 3, x + y], -1).astype(np.uint8))
    (tmp_path / "photos").mkdir()
    photo.save(tmp_path / "photos/a.jpg")
    original = (tmp_path / "photos/a.jpg").read_bytes()

    def stored(*options):
        feedmill("convert", "photos", *output, "--overwrite", *options)
        return fm.open(output[0], decode=False)[0]["image"]

    exact = Image.open(io.BytesIO(stored("--resize", 40, "--encode", "png")))
    assert exact.format == "PNG"
    for quality in (30, 90):
        exact.save(expected := io.BytesIO(), "jpeg", quality=quality)
        blob = stored("--resize", 40, "--encode", "jpeg", "--quality", quality)
        assert blob == expected.getvalue()
    assert fm.open(output[0]).schema["image"] == fm.Field("uint8", (40, 40, 3), encoding="jpeg")
    assert stored("--encode", "jpeg") == original
    assert stored("--encode", "png").startswith(b"\x89PNG")
    assert "--encode" in feedmill("convert", "photos", "a.npz", "--encode", "png", status=2).err
