"""Folders that TensorFlow Datasets wrote, in both of its formats, give back what went into them."""

import json
import shutil

import numpy as np
import pytest

import feedmill as fm
from feedmill import transforms as T
from feedmill.errors import FeedmillWarning

ROWS = 5
RANDOM = np.random.default_rng(0)


def noise(dtype, *shape):
    return (RANDOM.random(shape) * 200).astype(dtype)


def listing(count, make):
    return [make(number) for number in range(count)]


def cases(F):
    """For each column, its feature and its value in row n."""

    def tensor(dtype, *shape, **options):
        return F.Tensor(shape=shape, dtype=dtype, **options)

    def nested(make):
        return lambda n: listing(n, lambda i: listing((n + i) % 3, make))

    def twice(feature):
        return F.Sequence(F.Sequence(feature))

    def absent(make):
        return lambda n: make(n) if n % 2 else None

    depth = F.Image(shape=(None, None, 1), dtype=np.float32)
    found = {
        "id": (F.Scalar(np.int32), lambda n: n),
        "flag": (np.bool_, lambda n: n % 2 == 0),
        "large": (tensor(np.uint64, 2), lambda n: np.uint64([n, 2**64 - 1])),
        "half": (tensor(np.float16, 2), lambda n: noise("f2", 2)),
        "text": (F.Text(), lambda n: "é" * n),
        "strings": (tensor(np.str_, 2), lambda n: np.array([b"a", b"\xff"], object)),
        "label": (F.ClassLabel(names=["a", "b"]), lambda n: n % 3 - 1),
        "wide": (tensor(np.int32, 2, None), lambda n: noise("i4", 2, n)),
        "audio": (F.Audio(sample_rate=8000), lambda n: noise("i8", n + 1)),
        "stereo": (F.Audio(shape=(None, 2), dtype=np.int16), lambda n: noise("i2", n, 2)),
        "image": (F.Image(), lambda n: noise("u1", 3 + n, 4, 3)),
        "deep": (F.Image(shape=(2, 3, 1), dtype=np.uint16), lambda n: noise("u2", 2, 3, 1)),
        "mask": (F.LabeledImage(labels=200), lambda n: noise("u1", 3 + n, 4, 1)),
        "depth": (depth, lambda n: noise("f4", 1 + n, 3, 1)),
        "depths": (F.Sequence(depth), lambda n: listing(n, lambda i: noise("f4", 2, 1 + i, 1))),
        "fixed depth": (F.Image(shape=(2, 2, 1), dtype=np.float32), lambda n: noise("f4", 2, 2, 1)),
        "video": (F.Video((None, 2, 3, 3)), lambda n: list(noise("u1", n + 1, 2, 3, 3))),
        "clip": (F.Video((2, 2, 3, 1)), lambda n: list(noise("u1", 2, 2, 3, 1))),
        "pair": (F.Translation(["de", "en"]), lambda n: {"de": "ja" * n, "en": "yes"}),
        "words": (twice(F.Text()), nested(lambda i: "w" * i)),
        "tags": (twice(F.ClassLabel(names=["x", "y"])), nested(lambda i: i)),
        "points": (twice(tensor(np.float32, 2)), nested(lambda i: noise("f4", 2))),
        "albums": (twice(F.Image()), nested(lambda i: noise("u1", 1 + i, 2, 3))),
        "three deep": (F.Sequence(twice(np.int64)), nested(lambda i: list(range(i + 1)))),
        "spans": (F.Sequence(F.Sequence(np.int64, 2)), lambda n: listing(n, lambda i: [i, n])),
        "grid": (F.Sequence(F.Sequence(np.int64, 2), 3), lambda n: [[n, 1]] * 3),
        "two lists": (F.Sequence(F.Sequence(np.int64), 2), lambda n: [[7] * n, [8]]),
        "two vectors": (F.Sequence(tensor(np.int32, None), 2), lambda n: list(noise("i4", 2, n))),
        "steps": (F.Dataset({"moves": F.Sequence(np.int64)}), lambda n: {"moves": nested(int)(n)}),
        "age": (F.Scalar(np.int64, optional=True), absent(int)),
        "present": (F.Scalar(np.int64, optional=True), int),
        "vector": (tensor(np.float32, 3, optional=True), absent(lambda n: noise("f4", 3))),
    }
    for encoding in ("bytes", "zlib"):
        for name, dtype, shape, sides in [
            ("scalar", np.float64, (), lambda n: ()),
            ("fixed", np.bool_, (2, 3), lambda n: (2, 3)),
            ("long", np.int16, (None, 2), lambda n: (n, 2)),
            ("wide", np.uint8, (2, None), lambda n: (2, n)),
            ("free", np.float32, (None, None, 2), lambda n: (n, 1 + n % 2, 2)),
        ]:
            feature = tensor(dtype, *shape, encoding=encoding)

            def make(n, dtype=dtype, sides=sides):
                return np.asarray(RANDOM.integers(0, 3, sides(n)), dtype)

            found[f"{encoding} {name}"] = feature, make
            found[f"{encoding} {name} list"] = F.Sequence(feature), lambda n, m=make: listing(n, m)
            found[f"{encoding} {name} lists"] = twice(feature), nested(make)
        feature = tensor(np.int8, 3, encoding=encoding, optional=True)
        found[f"{encoding} optional"] = feature, absent(lambda n: noise("i1", 3))
    return found


def prepare(tfds, folder, features, rows, file_format="tfrecord"):
    class Sample(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = "sample"
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            described = tfds.features.FeaturesDict(features)
            return tfds.core.DatasetInfo(builder=self, features=described, disable_shuffling=True)

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield from enumerate(rows)

    builder = Sample(data_dir=folder, file_format=file_format)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return builder.data_path


@pytest.fixture(scope="module")
def tfds(oracle):
    tfds = oracle("tensorflow_datasets")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        yield tfds


@pytest.fixture(scope="module", params=["tfrecord", "array_record"])
def everything(tfds, tmp_path_factory, request):
    """The folder, and its columns as lists."""
    described = cases(tfds.features)
    features = {name: feature for name, (feature, _) in described.items()}
    rows = [{name: make(n) for name, (_, make) in described.items()} for n in range(ROWS)]
    columns = {name: [row[name] for row in rows] for name in described}
    for name in ("pair", "steps"):
        values = columns.pop(name)
        columns |= {f"{name}/{key}": [value[key] for value in values] for key in values[0]}
    columns["age"] = [None if age is None else [age] for age in columns["age"]]
    features["many"] = tfds.features.TranslationVariableLanguages(["de", "fr"])
    for n, row in enumerate(rows):
        row["many"] = {"fr": ["oui"] * n, "de": "ja"}
    columns["many/language"] = [["de"] + ["fr"] * n for n in range(ROWS)]
    columns["many/translation"] = [["ja"] + ["oui"] * n for n in range(ROWS)]
    folder = prepare(tfds, tmp_path_factory.mktemp("tfds"), features, rows, request.param)
    return folder, {name: plain(values) for name, values in columns.items()}


def plain(value):
    if isinstance(value, list | fm.Ragged) or np.ndim(value):
        return [plain(item) for item in value]
    return (
        []
        if value is None
        else np.asarray(value, object if isinstance(value, bytes) else None).item()
    )


def test_every_kind_of_feature(everything):
    folder, columns = everything
    dataset = fm.open(folder, split="train")
    assert sorted(dataset.schema) == sorted(columns)
    for rows in ([*range(ROWS)], [4, 0, 4, 1], [0], []):
        batch = dataset[rows]
        for name, values in columns.items():
            assert plain(batch[name]) == [values[row] for row in rows], name
    assert dataset.schema["tags"] == fm.Field("int64", (None, None), classes=["x", "y"])
    assert dataset.schema["grid"] == fm.Field("int64", (3, 2))
    assert dataset.schema["depth"] == fm.Field("float32", (None, None, 1))
    assert fm.verify(folder).ok


def test_each_column_alone_and_in_a_copy(everything, tmp_path):
    folder, columns = everything
    for number, (name, values) in enumerate(columns.items()):
        dataset = fm.open(folder, columns=[name])
        assert [row for batch in fm.Loader(dataset, 2) for row in plain(batch[name])] == values
        try:
            copy = fm.open(fm.write(dataset, tmp_path / f"{number}.tfrecord"))
        except fm.SchemaError:  # `write` refuses deep lists, and 8-bit images with a side of 0.
            field = dataset.schema[name]
            assert len(field.shape) > 2 or field.dtype == np.uint8, name
            continue
        assert plain(copy[name]) == values, name


def test_an_unknown_feature_affects_its_own_column_only(everything, tmp_path):
    folder = shutil.copytree(everything[0], tmp_path / "copy")
    content = json.loads((folder / "features.json").read_text())
    own = {"pythonClassName": "my.Own", "jsonFeature": {"json": "{}"}}
    content["featuresDict"]["features"]["text"] = own
    (folder / "features.json").write_text(json.dumps(content))
    with pytest.warns(FeedmillWarning, match=r"feature 'text' \(my.Own\)"):
        dataset = fm.open(folder)
    assert dataset.schema == fm.open(everything[0]).schema | {"text": fm.Field(bytes)}
    assert fm.open(folder, columns=["label"]).schema["label"].classes == ("a", "b")


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_boxes_follow_the_image(tfds, tmp_path, file_format):
    F = tfds.features
    objects = F.Sequence({"bbox": F.BBoxFeature(), "label": F.ClassLabel(names=["cat", "dog"])})
    boxes = [F.BBox(0.0, 0.0, 0.25, 0.125), F.BBox(0.25, 0.5, 0.75, 1.0)]
    rows = [
        {"image": noise("u1", 40, 80, 3), "objects": {"bbox": boxes, "label": ["cat", "dog"]}},
        {"image": noise("u1", 50, 44, 3), "objects": {"bbox": [], "label": []}},
    ]
    folder = prepare(tfds, tmp_path, {"image": F.Image(), "objects": objects}, rows, file_format)
    dataset = fm.open(folder).with_targets(
        boxes="objects/bbox", box_format="yxyx", relative=True, per_box=["objects/label"]
    )
    dataset = dataset.map(T.center_crop(40)).map(T.resize(20))
    assert dataset[:]["objects/bbox"].tolist() == [[[10, 5, 20, 15]], []]
    assert dataset[:]["objects/label"].tolist() == [[1], []]
    assert dataset.schema["objects/label"].classes == ("cat", "dog")
