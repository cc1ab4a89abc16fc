"""The glob with captures behind `pattern=`."""

import glob

import pytest

import feedmill as fm
from feedmill.formats.patterns import captured_column, match_paths


@pytest.mark.parametrize(
    ("pattern", "path", "captured"),
    [
        ("{label}.*.jpg", "cat.0.jpg", {"label": "cat"}),
        ("{label}_*.jpg", "shiba_inu_7.jpg", {"label": "shiba_inu"}),
        ("*_{label}.jpg", "7_shiba_inu.jpg", {"label": "shiba_inu"}),
        ("{label}_c[0-9]*", "02_c1s1_451_03.jpg", {"label": "02"}),
        ("{split}/**/{id}.{jpg,png}", "val/a/b/7.png", {"split": "val", "id": "7"}),
        ("./{label}/{label}_*", "a_b/a_b_1.png", {"label": "a_b"}),
        ("{label}/**", "猫/a/1.png", {"label": "猫"}),
        ("(a)+[{]{n}.png", "(a)+{1.png", {"n": "1"}),
        ("{label}.png", "wrapper/inner/a.png", {"label": "a"}),
        ("{label}/{label}_*", "a/b_1.png", None),
        ("{label}.jpg", "axjpg", None),
    ],
)
def test_captures(pattern, path, captured):
    rows, texts = match_paths(pattern, [path])
    assert ({name: text[0] for name, text in texts.items()} if len(rows) else None) == captured


@pytest.mark.parametrize(
    "pattern", ["*.png", "*/*", "**/*.png", "a/**", "?/[0-1].*", "**/[!1].png", "a/**/b/*", "a**"]
)
def test_without_captures_it_is_a_glob(tmp_path, pattern):
    paths = ["1.png", "ab.png", "a/1.png", "a/2.jpg", "a/b/2.png", "a/c/b/3.png", "bc/0.png"]
    for path in paths:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    expected = set(glob.glob(pattern, root_dir=tmp_path, recursive=True)) & set(paths)
    assert {paths[row] for row in match_paths(pattern, paths).rows} == expected


@pytest.mark.parametrize("pattern", ["{}.jpg", "{label.jpg", "{a b}/*", "[z-a]"])
def test_a_bad_pattern_is_shown(pattern):
    with pytest.raises(ValueError, match="pattern is"):
        match_paths(pattern, ["a"])


@pytest.mark.parametrize(
    ("name", "texts", "values", "field"),
    [
        ("label", ["b", "a", "b"], [1, 0, 1], fm.Field("int64", classes=["a", "b"])),
        ("label", ["10", "007"], [10, 7], fm.Field("int64")),
        ("age", ["10", "0"], [10, 0], fm.Field("int64")),
        ("id", ["10", "007"], ["10", "007"], fm.Field(str)),
    ],
)
def test_the_types_of_captured_columns(name, texts, values, field):
    column, found = captured_column(name, texts)
    assert (column.tolist(), found) == (values, field)
