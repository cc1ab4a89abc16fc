"""`head`, `show`, `verify` and `salvage`."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from rich.cells import cell_len

import feedmill as fm


def test_head_as_json_is_strict_and_whole(feedmill):
    columns = {"f": [np.nan, 0.5, 1], "b": [b"\xff", b"ok", b""], "r": [list(range(99)), [], [1]]}
    fm.write(columns, "x.tfrecord")
    lines = feedmill("head", "x.tfrecord", "-n", 2, "--json").out.splitlines()
    assert list(map(json.loads, lines)) == [
        {"f": "nan", "b": {"base64": "/w=="}, "r": list(range(99))},
        {"f": 0.5, "b": "ok", "r": []},
    ]


def test_head_shortens_only_on_a_terminal(feedmill, monkeypatch):
    fm.write({"s": ["x" * 300], "b": [b"y" * 300], "v": np.arange(300)[None]}, "x.tfrecord")
    piped = feedmill("head", "x.tfrecord").out
    assert piped == f"s\tb\tv\n{'x' * 300!r}\t{b'y' * 300!r}\t{list(range(300))}\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    shown = feedmill("head", "x.tfrecord").out
    assert max(map(len, shown.splitlines())) <= 80
    assert "(300 bytes)" in shown
    assert "[0, 1, 2, 3, " in shown
    assert ", ...] (300)" in shown


def test_head_shows_text_in_any_script_by_its_width(feedmill):
    words = "你好，世界" * 40
    fm.write({"s": [words], "b": [words.encode()], "raw": [b"\xff" * 99]}, "x.tfrecord")
    assert f"b'{words}'" in feedmill("head", "x.tfrecord").out
    cells = feedmill("head", "x.tfrecord", "--short").out.splitlines()[1].split("\t")
    assert [cell[:5] for cell in cells] == ["'你好，世", "b'你好，", "b'\\xf"]
    assert all(55 <= cell_len(cell) <= 60 for cell in cells)


def test_head_names_the_classes_and_the_split(feedmill, splits, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    result = feedmill("head", "data", "-n", 100)
    assert result.out.count("1 (猫)") == 6
    assert "--split test" in result.err


def drawn(path):
    with Image.open(path) as image:
        return np.asarray(image)


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ([], lambda labels: slice(None)),
        (["-n", 4], lambda labels: slice(4)),
        (["--rows", "5:9"], lambda labels: slice(5, 9)),
        (["--rows", "7,-1,7"], lambda labels: [7, -1, 7]),
        (["--class", "猫"], lambda labels: labels == 1),
        (["--class", "A"], lambda labels: labels == 3),
        (["--class", "t-SHIRT/top"], lambda labels: labels == 0),
        (["--class", 2, "-n", 3], lambda labels: np.flatnonzero(labels == 2)[:3]),
    ],
)
@pytest.mark.filterwarnings("ignore:no installed font")
def test_show_draws_the_chosen_rows(feedmill, splits, options, rows):
    feedmill("show", "data", "-o", "out/x.png", *options)
    expected = splits["train"].select(rows(splits["train"]["label"])).show()
    assert np.array_equal(drawn("out/x.png"), expected)


@pytest.mark.filterwarnings("ignore:no installed font")
def test_show_replaces_nothing_unasked(feedmill, splits):
    Path("sheet.png").write_text("mine")
    assert "sheet-2.png" in feedmill("show", "data").out
    assert "--overwrite" in feedmill("show", "data", "-o", "sheet.png", status=1).err
    assert Path("sheet.png").read_text() == "mine"
    feedmill("show", "data", "-o", "sheet.png", "--overwrite")
    assert np.array_equal(drawn("sheet.png"), drawn("sheet-2.png"))


def test_show_lists_the_classes_when_one_is_unknown(feedmill, splits):
    assert "'T-shirt/top'" in feedmill("show", "data", "--class", "dog", status=1).err
    assert "no row" in feedmill("show", "data", "--class", 9, status=1).err


@pytest.fixture
def damaged(feedmill):
    """Ten records of 24 bytes, of which 2 and 7 have a flipped bit."""
    with fm.RecordWriter("good.tfrecord") as writer:
        for number in range(10):
            writer.write(b"record %d" % number)
    content = bytearray(Path("good.tfrecord").read_bytes())
    content[2 * 24 + 15] ^= 1
    content[7 * 24] ^= 1
    Path("bad.tfrecord").write_bytes(content)


def test_verify_reports_each_problem_of_each_path(feedmill, damaged):
    text = feedmill("verify", "bad.tfrecord", "absent", "good.tfrecord", status=1).out
    assert "bad.tfrecord, record 2, offset 48" in text
    assert "bad.tfrecord, record 7, offset 168" in text
    assert "2 problems and 8 intact records" in text
    assert "absent: FAILED" in text
    assert "good.tfrecord: ok, 10 records" in text


def test_verify_takes_all_that_a_shell_finds_in_a_folder(feedmill, pictures):
    fm.write(pictures(4), "x.tfrecord", shards=2)
    assert feedmill("verify", *os.listdir()).out.count("ok, 2 records") == 2


def test_salvage_copies_the_intact_records(feedmill, damaged):
    assert "Copied 8 records" in feedmill("salvage", "bad.tfrecord", "new.tfrecord").out
    expected = [b"record %d" % number for number in range(10) if number not in (2, 7)]
    assert list(fm.read_records("new.tfrecord")) == expected
    assert "--overwrite" in feedmill("salvage", "good.tfrecord", "new.tfrecord", status=1).err
    feedmill("salvage", "good.tfrecord", "new.tfrecord", "--overwrite")
    assert Path("new.tfrecord").read_bytes() == Path("good.tfrecord").read_bytes()


def test_show_spreads_within_a_class(feedmill, splits):
    feedmill("show", "data", "--split", "train", "--class", "a", "--spread", "-n", 2, "-o", "a.png")
    rows = np.flatnonzero(splits["train"]["label"] == 2)[[1, 4]]
    assert np.array_equal(Image.open("a.png"), splits["train"].select(rows).show())
    assert "none.ttf' was not found" in feedmill("show", "data", "--font", "none.ttf", status=1).err


def test_view_ends_at_once_on_wrong_input(feedmill, splits):
    assert "no column 'x'" in feedmill("view", "data", "--column", "x", "--port", 0, status=1).err
    assert feedmill("view", "nothing-here", "--port", 0, status=1).out == ""
