"""Masks and boxes follow their image."""

import itertools
import pickle

import numpy as np
import pytest
from image_files import noise, saved
from tfrecord_tools import example, save

import feedmill as fm
from feedmill import transforms as T
from feedmill.errors import FeedmillWarning

MOVES = {
    "center_crop": T.center_crop((20, 26)),
    "random_crop": T.random_crop(24, padding=5),
    "flip": T.random_flip(),
    "upside_down": T.random_flip(vertical=True),
    "stretch": T.resize((50, 33), filter="bicubic"),
    "crop": T.resize((27, 50), fit="crop"),
    "pad": T.resize(48, fit="pad"),
    "shorter": T.resize(45, fit="shorter"),
    "random_resized_crop": T.random_resized_crop(40),
    "affine": T.random_affine(translate=0.4, scale=(0.8, 1.5)),
    "turn": T.random_affine(40, shear=10),
    "rand_augment": T.rand_augment(3, 15),
}
SIDES = ["xmin", "ymin", "xmax", "ymax"]


def scenes(count=24, sizes=((40, 52), (47, 36))):
    """Up to two bright rectangles in each image, with their numbers in the mask and in `id`."""
    rng, columns = np.random.default_rng(0), {"image": [], "mask": [], "boxes": [], "id": []}
    for row in range(count):
        mask, boxes = np.zeros(sizes[row % len(sizes)], np.int32), []
        for place in range(row % 3):
            x, y = rng.integers(0, 20), 20 * place + rng.integers(0, 6)
            boxes.append([x, y, x + rng.integers(8, 16), y + rng.integers(8, 14)])
            mask[y : boxes[-1][3], x : boxes[-1][2]] = 1000 * (place + 1)
        row = (
            (mask > 0)[..., None] * np.uint8([200, 200, 200]),
            mask,
            boxes,
            [1000, 2000][: row % 3],
        )
        for column, value in zip(columns.values(), row, strict=True):
            column.append(value)
    return columns


def declared(columns):
    return fm.from_arrays(columns).with_targets(masks="mask", boxes="boxes", per_box="id")


def plain(batch):
    return {name: [(np.shape(row), row.tobytes()) for row in rows] for name, rows in batch.items()}


@pytest.mark.usefixtures("each_kernel_set")
@pytest.mark.parametrize("sizes", [[(40, 52)], [(40, 52), (47, 36)]], ids=["stacked", "varying"])
@pytest.mark.parametrize("name", MOVES)
def test_image_mask_and_boxes_agree(name, sizes):
    ds = pickle.loads(pickle.dumps(declared(scenes(sizes=sizes)).map(MOVES[name])))
    assert ds.schema["boxes"] == fm.Field("float32", (None, 4))
    assert ds.schema["mask"] == fm.Field("int32", ds.schema["image"].shape[:2])
    assert len(ds[:0]["boxes"]) == 0
    is_turned = name in ("turn", "rand_augment")
    for row in ds:
        mask, image = row["mask"], row["image"][..., 0]
        assert mask.dtype == np.int32 and set(mask.flat) <= {0, *row["id"]}
        if name != "rand_augment":
            assert ((image > 100) != (mask > 0)).mean() < 0.01
        for box, number in zip(row["boxes"], row["id"], strict=True):
            assert 0 <= box[0] < box[2] <= mask.shape[1] and 0 <= box[1] < box[3] <= mask.shape[0]
            ys, xs = np.nonzero(mask == number)
            if not len(xs):
                assert is_turned or min(box[2:] - box[:2]) < 1
                continue
            margins = ([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] - box) * [1, 1, -1, -1]
            # The box of a turned shape is not tight once that has been cut, or turned again.
            assert margins.min() > -1.6 if is_turned else abs(margins).max() <= 0.51


def test_rand_augment_moves_an_image_as_it_does_the_mask():
    image = noise(200, 20, 30)
    ds = fm.from_arrays(image=image, mask=image).with_targets(masks="mask").map(T.rand_augment(1))
    batch = ds[:]
    is_moved = (batch["mask"] != image).any(axis=(1, 2))
    assert 50 < is_moved.sum() < 95  # Five of the fourteen operations.
    np.testing.assert_array_equal(batch["image"][is_moved], batch["mask"][is_moved])


def test_runs_of_transforms_give_what_they_give_apart():
    ds = declared(scenes(3))
    for first, second in itertools.product(MOVES.values(), repeat=2):
        if second is not MOVES["center_crop"]:
            together, apart = ds.map(first).map(second), ds.map(first).map(dict).map(second)
            assert plain(together[:]) == plain(apart[:])


def test_a_box_that_leaves_takes_its_entries_along():
    boxes = [[[0, 0, 2, 2], [3, 1, 9, 5], [4, 4, 4, 5]], [], [[7, 7, 8, 8]]]
    names, masks = [["a", "b", "c"], [], ["d"]], fm.Ragged(noise(4, 8, 8, 1), [0, 3, 3, 4])
    ds = fm.from_arrays(image=noise(3, 8, 8), b=boxes, name=names, each=masks)
    ds = ds.with_targets(masks="each", boxes="b", per_box=["name", "each"]).map(T.center_crop(4))
    assert ds["b"].tolist() == [[[1, 0, 4, 3]], [], []]
    assert ds["name"].tolist() == [["b"], [], []]
    np.testing.assert_array_equal(ds["each"].values, masks.values[1:2, 2:6, 2:6])


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ([[1, 2, 5, 4]] * 2, {}),
        ([[[2, 1, 4, 5]]] * 2, {"box_format": "yxyx"}),
        (fm.Ragged.from_rows([[1, 2, 4, 2], []]), {"box_format": "xywh"}),
        ([np.float32([[0.125, 0.5, 0.625, 1]]), np.empty((0, 4), "f4")], {"relative": True}),
    ],
)
def test_every_form_of_boxes_becomes_corners_in_pixels(column, options):
    ds = fm.from_arrays(image=noise(2, 4, 8), b=column).with_targets(boxes="b", **options)
    assert ds[0]["b"].dtype == np.float32 and ds[0]["b"].tolist() == [[1, 2, 5, 4]]


@pytest.mark.parametrize("counts", [[1, 1], [2, 2], [2, 0, 1]], ids=str)
def test_an_object_detection_tfrecord_stays_fused(tmp_path, counts):
    fractions, records = dict(zip(SIDES, [0.25, 0.5, 0.75, 1.0], strict=True)), []
    for row, count in enumerate(counts):
        features = {f"image/object/bbox/{side}": [v] * count for side, v in fractions.items()}
        features["image/encoded"] = [saved(noise(20 + row, 40, 3), "jpeg")]
        records.append(example(**features, **{"image/object/class/label": [7] * count}))
    ds = fm.open(save(tmp_path / "a.tfrecord", *records)).with_targets(
        image="image/encoded",
        boxes=[f"image/object/bbox/{side}" for side in SIDES],
        per_box="image/object/class/label",
        relative=True,
    )
    ds = ds.rename_columns({"image/encoded": "image", "image/object/class/label": "label"})
    ds = ds.map(T.rgb()).map(T.resize((8, 16))).map(T.color_jitter(0.1))
    [batch] = loader = fm.Loader(ds, 3)
    assert list(batch) == list(ds.schema) == ["image", "boxes", "label"]
    assert batch["boxes"].tolist() == [[[4, 4, 12, 8]] * count for count in counts]
    assert ds["label"].tolist() == [[7] * count for count in counts]
    assert "resize" not in loader.stats()["map_seconds"]


def test_targets_survive_selecting_renaming_and_concat():
    columns = scenes(6)
    expected = plain(declared(columns).map(MOVES["random_crop"])[:])
    halves = [declared(columns).select(range(3)).map(dict), declared(columns).select(range(3, 6))]
    twice = fm.from_arrays(columns).with_targets(masks="mask")
    for ds in (fm.concat(halves), twice.with_targets(boxes="boxes", per_box="id")):
        moved = ds.map(MOVES["random_crop"])
        assert plain(moved[:]) == expected
        assert plain(ds.map(MOVES["random_crop"], schema=moved.schema)[:]) == expected
        for name in columns:
            assert plain(moved.select_columns(name)[:]) == {name: expected[name]}
        fewer = ds.select_columns(["image", "mask"]).rename_columns({"mask": "m"})
        assert plain(fewer.map(MOVES["random_crop"])[:])["m"] == expected["mask"]
    with pytest.raises(fm.SchemaError, match="differ in their targets"):
        fm.concat([halves[0], twice]).map(T.random_flip())


def test_a_mask_alone_is_resized_without_blending_and_is_not_drawn_for():
    ds = declared(scenes(3))
    assert set(ds.map(T.resize(9, column="mask"))["mask"].flat) == {0, 1000, 2000}
    with pytest.raises(fm.SchemaError, match="'mask' follows 'image'"):
        ds.map(T.random_flip(column="mask"))


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("mask", np.zeros((9, 9), np.int32), r"\(9, 9\), but its image has \(40, 52\)"),
        ("id", [1], "1 values for 2 boxes"),
        ("boxes", [[1, 2, 3, 4], [5, 5, 2, 9]], "ends before it starts.*box_format"),
        ("boxes", [[1, 2, 3, 4], [5, 5, np.nan, 9]], "finite"),
        ("boxes", [[1, 2, 3], [5, 5, 6, 9, 9]], "four numbers"),
    ],
)
def test_a_bad_target_names_its_row(name, value, words):
    columns = scenes(4)
    columns[name][2] = value
    with pytest.raises(fm.SchemaError, match=f"row 2: .*{words}"):
        declared(columns).map(T.resize(8))[[3, 2]]


def test_the_wrong_unit_is_noticed():
    ds = fm.from_arrays(image=noise(1, 9, 9), a=[[0.1, 0.1, 0.5, 0.5]], b=[[1, 1, 5, 5]])
    with pytest.warns(FeedmillWarning, match="relative=True"):
        ds.with_targets(boxes="a")[0]
    with pytest.raises(fm.SchemaError, match="not in fractions"):
        ds.with_targets(boxes="b", relative=True)[0]


def test_a_map_that_loses_a_target_is_told():
    ds = declared(scenes(3)).map(lambda batch: {"image": batch["image"]}).map(T.random_flip())
    with pytest.raises(fm.SchemaError, match="'mask'.*one of the targets"):
        ds[:]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"masks": "id"},
        {"masks": "image"},
        {"masks": "absent"},
        {"masks": 3},
        {"masks": "mask", "per_box": "id"},
        {"masks": "mask", "image": "photo"},
        {"boxes": ["boxes", "id"]},
        {"boxes": "image"},
        {"boxes": "boxes", "box_format": "cxcywh"},
    ],
    ids=str,
)
def test_bad_arguments_are_refused_at_once(options):
    with pytest.raises((TypeError, ValueError, fm.SchemaError)):
        fm.from_arrays(scenes(3)).with_targets(**options)


def test_padded_boxes_become_lists_again():
    ds = declared(scenes(6))
    padded = ds.map(T.pad("boxes", 3)).map(T.pad("id", 3)).map(T.resize(20))
    assert padded.schema == ds.map(T.resize(20)).schema
    assert plain(padded[:]) == plain(ds.map(T.resize(20))[:])


CORNERS = [f"image/object/bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax")]


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_real_object_detection_files(real_data, split):
    dataset = fm.open(real_data / "tfrecord/datumaro-detection", split=split)
    label, given = "image/object/class/label", dataset[0]
    targeted = dataset.with_targets(
        image="image/encoded", boxes=CORNERS, relative=True, per_box=label
    )
    row = targeted.map(T.resize((30, 50), column="image/encoded"))[0]
    expected = np.stack([given[name] for name in CORNERS], 1) * [50, 30, 50, 30]
    np.testing.assert_allclose(row["boxes"], expected, atol=1e-4)
    assert row[label].tolist() == given[label].tolist()


@pytest.mark.parametrize("lengths", [(1, 1), (2, 2), (2, 0), (0, 0)])
def test_object_detection_masks_for_each_box(tmp_path, lengths):
    path, name = tmp_path / "a.record", "image/object/mask"
    with fm.RecordWriter(path) as writer:
        for count in lengths:
            masks = np.zeros((count, 20, 40), np.uint8)
            lefts = 2 + 16 * np.arange(count)
            for mask, left in zip(masks, lefts, strict=True):
                mask[5:10, left : left + 4] = 1
            corners = lefts / 40, [0.25] * count, (lefts + 4) / 40, [0.5] * count
            row = {"image": saved(noise(20, 40, 3), "jpeg"), name: [saved(m, "png") for m in masks]}
            writer.write(fm.encode_example(row | dict(zip(CORNERS, corners, strict=True))))
    numbers = dict.fromkeys(CORNERS, fm.Field("float32", (None,)))
    options = {"boxes": CORNERS, "relative": True, "masks": name, "per_box": name}
    with pytest.raises(fm.SchemaError, match=r"schema=.*\(None, None, None, 1\), encoding='png'"):
        fm.open(path, schema=numbers | {name: fm.Field(bytes, (None,))}).with_targets(**options)
    if any(lengths):
        with pytest.raises(fm.SchemaError, match="must hold a mask for each box"):
            fm.open(path).with_targets(**options)
    schema = numbers | {name: fm.Field("uint8", (None, None, None, 1), encoding="png")}
    dataset = fm.open(path, schema=schema).with_targets(**options).map(T.center_crop(20))
    for count, row in zip(lengths, dataset, strict=True):
        np.testing.assert_allclose(
            row["boxes"], np.array([[8, 5, 12, 10]])[: count // 2], atol=1e-4
        )
        assert [(m.sum(), m[5:10, 8:12].sum()) for m in row[name]] == [(20, 20)] * (count // 2)
