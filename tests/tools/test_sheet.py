import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import feedmill as fm
from feedmill.errors import FeedmillWarning
from feedmill.tools import fonts

RED, BLUE = (255, 0, 0), (0, 0, 255)


def filled(colour, height=8, width=8):
    return np.full((height, width, 3), colour, np.uint8)


def size_of(colour, sheet):
    """The height and width of the part of a sheet that has this colour."""
    rows, columns = np.nonzero((np.asarray(sheet) == colour).all(axis=2))
    return np.ptp(rows) + 1, np.ptp(columns) + 1


def sheet(**columns):
    return np.asarray(fm.from_arrays(**columns).show())


def with_classes(names):
    schema = {"image": fm.Field("uint8", (8, 8, 3)), "label": fm.Field("int64", classes=names)}
    return fm.from_arrays(image=[filled(RED)], label=[0]).map(dict, schema=schema)


def test_small_images_grow_by_a_whole_factor_without_blur():
    pixels = np.random.default_rng(0).integers(0, 256, (1, 28, 28), np.uint8)
    drawn = sheet(image=pixels)[6:-6, 6:-6, 0]
    assert np.array_equal(drawn, pixels[0].repeat(3, 0).repeat(3, 1))


def test_images_of_any_size_keep_their_proportions():
    drawn = sheet(image=[filled(RED, 500, 2000), filled(BLUE, 20, 10)])
    assert size_of(RED, drawn) == (40, 160)
    assert size_of(BLUE, drawn) == (160, 80)


def png(pixels):
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, "png")
    return out.getvalue()


@pytest.mark.parametrize(
    "change",
    [
        lambda x: (x / 255).astype(np.float32),
        lambda x: x.astype(np.int64),
        lambda x: x.astype(np.uint16) * 257,
        lambda x: x / 127.5 - 1,
        lambda x: x.transpose(0, 3, 1, 2),
        lambda x: x.reshape(len(x), -1),
        lambda x: np.stack([x, x[::-1]], axis=1),
        lambda x: [png(image) for image in x],
        lambda x: fm.Ragged(x, np.arange(len(x) + 1)),
    ],
)
def test_every_form_of_an_image_looks_the_same(change):
    pixels = np.random.default_rng(1).integers(0, 256, (4, 10, 10, 3), np.uint8)
    assert np.array_equal(sheet(pixels=change(pixels)), sheet(image=pixels))


def test_values_that_are_not_finite_do_not_spoil_the_scale():
    odd = np.array([[[np.nan, np.inf], [-np.inf, 0.2]]])
    assert np.array_equal(sheet(image=odd), sheet(image=np.uint8([[[0, 255], [0, 51]]])))


def test_captions_are_class_names_under_any_column_name():
    named = np.asarray(with_classes(["cat"]).show())
    assert np.array_equal(named, sheet(image=[filled(RED)], target=["cat"]))
    assert not np.array_equal(named, sheet(image=[filled(RED)], target=["dog"]))


def test_columns_can_be_chosen():
    ds = fm.from_arrays(image=[filled(RED)], mask=[filled(BLUE)], label=[1], name=["x"])
    chosen = ds.show(column="mask", label="name")
    assert np.array_equal(chosen, sheet(image=[filled(BLUE)], label=["x"]))


def test_installed_fonts_draw_other_scripts(absent):
    if not any("DejaVuSans" in path for path in fonts._installed()):
        absent("the DejaVu fonts are not installed")
    # Boxes for missing letters would look alike.
    assert not np.array_equal(with_classes(["кот"]).show(), with_classes(["пёс"]).show())


def test_a_name_that_no_font_has_becomes_its_number(monkeypatch):
    monkeypatch.setattr(fonts, "_SYSTEM_FOLDERS", ())
    with pytest.warns(FeedmillWarning, match="no installed font has the letters of '猫'"):
        drawn = with_classes(["猫"]).show()
    assert np.array_equal(drawn, sheet(image=[filled(RED)], label=[0]))


def test_nothing_to_show():
    with pytest.raises(fm.SchemaError, match="no images in the columns 'x'"):
        sheet(x=[1, 2])
    with pytest.raises(ValueError, match="no rows"):
        sheet(image=np.zeros((0, 4, 4), np.uint8))


def test_a_notebook_shows_the_sheet():
    ds = with_classes(["cat"])
    data = re.search(r'base64,([^"]+)', ds._repr_html_())[1]
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(data))), ds.show())


def test_a_notebook_shows_a_table_as_text():
    page = ElementTree.fromstring(fm.from_arrays({"<b>": ["<img src=x>"]})._repr_html_())
    assert [cell.text for cell in page.findall("table/tr/*/code")] == ["<b>", "'<img src=x>'"]


def test_spread_takes_rows_from_all_over():
    ds = fm.from_arrays(image=np.arange(100, dtype=np.uint8).repeat(4).reshape(100, 2, 2))
    assert np.array_equal(ds.show(4, spread=True), ds.select([12, 37, 62, 87]).show())
    assert np.array_equal(ds.show(200, spread=True), ds.show(200))


def test_a_font_can_be_named(absent, monkeypatch):
    path = next((path for path in fonts._installed() if "DejaVuSans" in path), None)
    if path is None:
        absent("the DejaVu fonts are not installed")
    monkeypatch.setattr(fonts, "_SYSTEM_FOLDERS", ())
    for name in ("кот", "cat"):
        assert not np.array_equal(
            with_classes([name]).show(font=path), with_classes(["cat"]).show()
        )
    with pytest.raises(ValueError, match="is no TrueType or OpenType font"):
        with_classes(["cat"]).show(font=__file__)
