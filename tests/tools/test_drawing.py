"""Masks and boxes on contact sheets."""

import numpy as np
import pytest

import feedmill as fm
from feedmill.tools.sheet import contact_sheet

IMAGE = np.zeros((1, 64, 128, 3), np.uint8)  # It is shown at twice its size.


def drawn(dataset=None, **columns):
    sheet = (dataset or fm.from_arrays(image=IMAGE, **columns)).show()
    return np.asarray(sheet)[6 : 6 + 128, 6 : 6 + 256]


def extent(picture):
    rows, columns = np.nonzero(picture.any(axis=2))
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def one(*numbers):
    return fm.Ragged.from_rows([np.float32([numbers])])


@pytest.mark.parametrize(
    "columns",
    [
        {"boxes": one(32, 16, 96, 56)},
        {"objects/bbox": one(32, 16, 64, 40)},
        {"boxes": one(32, 16, 64, 40), "category_id": [3]},
        {"objects/bbox": one(0.25, 0.25, 0.875, 0.75)},
        {"b/xmin": [[0.25]], "b/ymin": [[0.25]], "b/xmax": [[0.75]], "b/ymax": [[0.875]]},
        {"xmin": [32], "ymin": [16], "xmax": [96], "ymax": [56]},
    ],
)
def test_boxes_in_the_usual_forms_are_outlined_in_their_place(columns):
    picture = drawn(**columns)
    assert extent(picture) == (64, 32, 192, 112) and not picture[40:100, 70:180].any()


def test_the_box_format_can_be_said():
    data = fm.from_arrays(image=IMAGE, bbox=one(32, 16, 96, 56))
    assert np.array_equal(
        contact_sheet(data, 1, box_format="xyxy"),
        fm.from_arrays(image=IMAGE, boxes=one(32, 16, 96, 56)).show(),
    )


def test_a_box_has_its_class_name_above_it():
    def named(name):
        schema = {
            "image": fm.Field("uint8", (64, 128, 3)),
            "boxes": fm.Field("float32", (None, 4)),
            "kind": fm.Field("int64", (None,), classes=["x", name]),
        }
        columns = {"boxes": one(32, 16, 96, 56), "kind": fm.Ragged.from_rows([[1]])}
        return drawn(fm.from_arrays(image=IMAGE, **columns).map(dict, schema=schema))

    cat, dog = named("cat"), named("dog")
    assert not np.array_equal(cat[:32], dog[:32]) and np.array_equal(cat[32:], dog[32:])


def test_rows_without_boxes_and_boxes_that_make_no_sense():
    boxes = fm.Ragged.from_rows([np.empty((0, 4)), np.array([[np.nan, 1e30, -5, -np.inf]])])
    assert not drawn(fm.from_arrays(image=IMAGE[[0, 0]], boxes=boxes))[:64, :128].any()


@pytest.mark.parametrize(
    "change", [lambda m: m, lambda m: m[..., None] * 1.0, lambda m: np.dstack([m[0]] * 3)[None]]
)
def test_a_mask_tints_each_class_and_leaves_the_background(change):
    mask = np.zeros((1, 64, 128), np.uint8)
    mask[0, 10:30, 20:40], mask[0, 10:30, 40:50] = 1, 2
    picture = drawn(mask=change(mask))
    assert extent(picture) == (40, 20, 100, 60)
    assert (picture[40, 60] != picture[40, 90]).any()


def test_a_mask_of_another_size_is_not_stretched_to_fit():
    sheet = fm.from_arrays(image=IMAGE, mask=np.ones((1, 32, 32), np.uint8)).show()
    assert np.array_equal(sheet, fm.from_arrays(image=IMAGE).show())


def test_targets_of_any_name_are_drawn_where_the_transforms_have_moved_them():
    def sheet(mask, box, *transforms):
        data = fm.from_arrays(x=IMAGE, a=mask, bbox=one(*box), kind=fm.Ragged.from_rows([[2]]))
        data = data.with_targets(image="x", masks="a", boxes="bbox", per_box="kind")
        for transform in transforms:
            data = data.map(transform)
        return drawn(data)

    mask = np.zeros((1, 64, 128), np.uint8)
    mask[0, 50:60, 10:30] = 1
    box = (40, 8, 100, 30)
    assert extent(sheet(mask, box)) == (20, 16, 200, 120)
    cropped = sheet(mask, box, fm.transforms.center_crop((48, 128), column="x"))
    assert extent(cropped[:96]) == (20, 0, 200, 96) and cropped[43, 150].any()


def test_a_mask_for_each_object():
    layers = np.zeros((1, 2, 64, 128), bool)
    layers[0, 0, :9, :9] = layers[0, 1, 30:, 50:] = True
    numbers = layers[:, 0] + 2 * layers[:, 1]
    assert np.array_equal(drawn(masks=layers), drawn(mask=numbers))
