"""Which format a folder means when it holds more than one thing."""

import numpy as np
import pytest
from PIL import Image

import feedmill as fm
from feedmill.errors import FeedmillWarning

HDF5 = b"\x89HDF\r\n\x1a\n" + bytes(100_000)


def add_pictures(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (4, 4)).save(folder / name)


@pytest.mark.parametrize("content", [HDF5, bytes(range(256)) * 100], ids=["known", "unknown"])
def test_one_picture_beside_data_that_cannot_be_read_is_no_dataset(tmp_path, content):
    add_pictures(tmp_path, "logo.png")
    (tmp_path / "data.h5").write_bytes(content)
    with pytest.raises(fm.FormatError, match=r"data\.h5, which is not read.*format='images'"):
        fm.open(tmp_path)
    assert len(fm.open(tmp_path, format="images")) == 1


def test_a_few_pictures_or_a_table_beside_such_data_are_read_aloud(tmp_path):
    (tmp_path / "data.h5").write_bytes(HDF5)
    (tmp_path / "stats.csv").write_text("a,b\n1,2\n")
    with pytest.warns(FeedmillWarning, match="HDF5"):
        assert fm.open(tmp_path)[0] == {"a": 1, "b": 2}
    add_pictures(tmp_path, "figures/a.png", "figures/b.png")
    with pytest.warns(FeedmillWarning, match="HDF5"):
        assert len(fm.open(tmp_path)) == 2


def test_a_long_readme_changes_nothing(tmp_path):
    add_pictures(tmp_path, "only.png")
    (tmp_path / "README.md").write_text("words " * 10_000)
    assert len(fm.open(tmp_path)) == 1


def test_pictures_beside_a_table_do_not_hide_it(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(5))
    add_pictures(tmp_path, "logo.png")
    assert len(fm.open(tmp_path)) == 5
    np.save(tmp_path / "x.npy", np.arange(100_000))
    add_pictures(tmp_path, "figure.png")
    with pytest.warns(FeedmillWarning, match="several formats.*numpy is read"):
        assert len(fm.open(tmp_path)) == 100_000
