import csv
import gzip
import io
import os
import pickle
import random
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import feedmill as fm
from feedmill import Field, Ragged
from feedmill.core.columns import are_equal
from feedmill.errors import FeedmillWarning
from feedmill.formats import sampling, shard
from feedmill.formats.tables import line_shard

IMAGES = np.zeros((6, 8, 8), np.uint8)
IMAGES[:, 1:-1, 1:-1] = np.random.default_rng(0).integers(0, 256, (6, 6, 6))
LABELS = np.array([5, 0, 4, 1, 9, 2])
NAMES = ["label", *(f"pixel{i}" for i in range(64))]
ROWS = np.column_stack([LABELS, IMAGES.reshape(6, -1)]).tolist()


def lines(rows, delimiter=",", end="\n", cell="{}"):
    return "".join(delimiter.join(map(cell.format, row)) + end for row in rows)


@pytest.fixture
def opened(tmp_path):
    def open_content(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return fm.open(tmp_path / name, **options)

    return open_content


def values(data):
    return {name: column.tolist() for name, column in data[:].items()}


SPELLINGS = {
    "plain": lines(ROWS),
    "header": lines([NAMES, *ROWS]),
    "label last": lines([row[1:] + row[:1] for row in ROWS]),
    "header, label last": lines([row[1:] + row[:1] for row in [["Class", *NAMES[1:]], *ROWS]]),
    "1x1": lines([["label", *(f"{y + 1}x{x + 1}" for y, x in np.ndindex(8, 8))], *ROWS]),
    "sorted as text": lines([[r[i] for i in np.argsort(NAMES)] for r in [NAMES, *ROWS]]),
    "full width": lines(ROWS).replace("5", "５"),
    "numbered": lines([["label", *range(64)], *ROWS]),
    "semicolons": lines([NAMES, *ROWS], ";", "\r\n"),
    "tabs": lines(ROWS, "\t", "\r"),
    "spaces": lines([NAMES, *ROWS], ", "),
    "quoted": lines([NAMES, *ROWS], cell='"{}"'),
    "floats": lines(ROWS, cell="{}.0"),
    "decimal commas": lines(ROWS, ";", cell="{},0"),
    "savetxt": lines(ROWS, cell="{:.18e}"),
    "trailing delimiter": lines([NAMES, *ROWS], end=",\n"),
    "gaps": "\n" + lines(ROWS[:2]) + "," * 64 + "\n \n" + lines(ROWS[2:]) + "\n\n",
    "title": "Digits, 2024\n\n" + lines([NAMES, *ROWS]),
    "padded title": "Digits" + "," * 64 + "\n" + lines([NAMES, *ROWS]),
    "sep": "sep=;\n" + lines(ROWS, ";"),
    "no last newline": lines(ROWS)[:-1],
    "bom": lines(ROWS).encode("utf-8-sig"),
    "utf-16": lines([NAMES, *ROWS], "\t", "\r\n").encode("utf-16"),
    "utf-16, big-endian": f"\ufeff{lines(ROWS)}".encode("utf-16-be"),
    "utf-32": lines(ROWS).encode("utf-32"),
    "gzip": gzip.compress(lines(ROWS).encode("utf-16")),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_images_in_every_spelling(opened, spelling, monkeypatch):
    monkeypatch.setattr(line_shard, "PIECE_BYTES", 97)
    data = opened(SPELLINGS[spelling])
    assert data.schema == {"image": Field("uint8", (8, 8)), "label": Field("int64")}
    assert [row["label"] for row in data] == LABELS.tolist()
    assert_array_equal(data[[4, 0, 4]]["image"], IMAGES[[4, 0, 4]], strict=True)
    assert_array_equal(pickle.loads(pickle.dumps(data))["image"], IMAGES)


def test_content_tells_the_format(opened):
    assert len(opened(lines(ROWS), "digits.txt")) == 6


def test_real_mnist_with_the_label_at_either_end(real_data, tmp_path):
    mnist = fm.open(real_data / "mnist", split="test")[:700]
    pixels, labels = mnist["image"].reshape(700, -1), mnist["label"]
    for parts in ([labels, pixels], [pixels, labels], [pixels]):
        np.savetxt(tmp_path / "a.csv", np.column_stack(parts), "%d", ",")
        batch = fm.open(tmp_path / "a.csv")[:]
        assert len(batch) == len(parts)
        assert all(are_equal(column, mnist[name]) for name, column in batch.items())


def test_real_files_from_other_tools(real_data):
    folder = real_data / "idx/datumaro-csv"
    assert fm.splits(folder) == ["train", "test"]
    assert fm.open(folder, split="test")["label"].tolist() == [0, 2, 1]
    assert_array_equal(fm.open(folder, split="train")["image"], np.ones((2, 28, 28), "u1"))
    table = fm.open(real_data / "idx/qmnist/qmnist-test-labels.tsv.gz", header=False)[:]
    expected = fm.read_idx(real_data / "idx/qmnist/qmnist-test-labels-idx2-int.gz")
    assert_array_equal(np.column_stack(list(table.values())), expected)


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        (lines([[7] * 17] * 2), "label='first' or label='last'", {"label": "last"}, [7, 7]),
        (lines([[3, *[0] * 18]]), "image_shape=", {"image_shape": (3, 2, 3)}, [3]),
        ("1,2\n3,4\n", "header=False", {"header": False, "label": "last"}, [2, 4]),
        ("5.1,a\n4.9,b\n", "header=True or", {"header": False, "label": 1}, ["a", "b"]),
        ('label\n"1,234"\n', "decimal=", {"decimal": ","}, [1.234]),
        ("label\ncafé\n".encode("cp1252"), "line 2.*encoding=", {"encoding": "cp1252"}, ["café"]),
        ("a,b\nlabel,x,y\n1,2,3\n", "skip_lines=1", {"skip_lines": 1}, [1]),
    ],
)
def test_what_is_ambiguous_names_its_option(opened, content, message, options, expected):
    with pytest.raises(fm.FormatError, match=message):
        opened(content)
    assert opened(content, **options)["label"].tolist() == expected


def test_an_ordinary_table(opened):
    data = opened(
        "id,price,zip,ok,note,age,id\n"
        '1,2.5,007,TRUE,"a, ""b""\nc",NA,9\n'
        '2,-1e3,120,false,5" nail,31,8\n'
        "9007199254740993,3,1,True,,,7\n"
    )
    assert values(data) == {
        "id": [1, 2, 2**53 + 1],
        "price": [2.5, -1000, 3],
        "zip": ["007", "120", "1"],
        "ok": [True, False, True],
        "note": [['a, "b"\nc'], ['5" nail'], []],
        "age": [[], [31], []],
        "id.1": [9, 8, 7],
    }
    assert data.schema["age"] == Field("int64", (None,))


def test_a_european_table(opened):
    data = opened("Preise\nname;preis\nä, b;1.234,5\nc;0,25\n")
    assert values(data) == {"name": ["ä, b", "c"], "preis": [1234.5, 0.25]}


def test_schema_and_columns(opened):
    schema = {"a": Field("float32", default=-1), "b": Field(bytes)}
    data = opened("a,b,c\n1,2,3\n,4,5\n", schema=schema, columns=["b", "a"])
    assert values(data) == {"b": [b"2", b"4"], "a": [1, -1]}


def test_types_hold_over_all_splits_and_files(tmp_path):
    for name, rows in {"train-1": "1,1", "train-2": "2,2", "test": "0.5,"}.items():
        (tmp_path / f"{name}.csv").write_text(f"a,b\n{rows}\n")
    train = fm.open(tmp_path, split="train")
    assert train.schema == {"a": Field("float64"), "b": Field("int64", (None,))}
    assert values(train) == {"a": [1, 2], "b": [[1], [2]]}


@pytest.mark.parametrize("cell", ["x", "256", "1000", "1 2", "-1", "1.5", "", "nan"])
def test_a_bad_pixel_is_placed_and_can_be_skipped(opened, tmp_path, cell):
    rows = [list(row) for row in ROWS]
    rows[3][10] = cell
    content = lines([NAMES]) + "\n" + lines(rows)
    with pytest.raises(fm.FormatError, match="line 6, column 11") as caught:
        opened(content)[:]
    assert caught.value.record == 3
    report = fm.verify(tmp_path / "a.csv")
    assert (report.records, len(report.problems)) == (5, 1)
    with pytest.warns(FeedmillWarning, match="left out 1 damaged record .* line 6"):
        data = opened(content, on_error="skip")
    assert_array_equal([row["image"] for row in data], np.delete(IMAGES, 3, 0))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines(ROWS)[:-9], "line 6: expected 65 cells, but found 61"),
        (lines([ROWS[0][:9], *ROWS]), "line 1: expected 65 cells"),
        (lines([["x", *ROWS[0][1:]], *ROWS]), "line 1, column 1"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4: expected 2 cells, but found 3"),
        ("a,b\n" + "1,2\n" * 9 + "1,2O\n", "line 11, column 2: .* '2O'"),
        ('a,b\n1,"x\n2,y\n', "line 2: a quotation mark opens"),
        ('a,b\n1,"x\n2,"y"\n3,z\n', "line 2, column 2: a quotation mark opens"),
        (lines([["nan", *ROWS[0][1:]], *ROWS]), "line 1, column 1"),
        (lines([[*row[:-1], ""] for row in ROWS]), "label='none'"),
        (lines([[*r[1:9], r[0], *r[9:]] for r in [NAMES, *ROWS]]), "between the pixels"),
        ("", "no rows"),
        ("<!DOCTYPE html><p>a,b", "web page"),
        (gzip.compress(lines(ROWS).encode())[:-5], "cut short"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else None,
)
def test_damage_is_named(opened, content, message):
    with pytest.raises(fm.FormatError, match=message):
        opened(content)[:]


def test_a_column_of_mostly_numbers_is_not_silently_text(opened):
    with pytest.warns(FeedmillWarning, match="line 3, column 1 is 'x'"):
        assert opened("a,b\n1,2\nx,3\n4,5\n")["a"].tolist() == ["1", "x", "4"]


def test_a_row_beyond_the_sample_that_contradicts_it(opened, monkeypatch):
    monkeypatch.setattr(line_shard, "PIECE_BYTES", 64)
    monkeypatch.setattr(sampling, "WHOLE_BYTES", 100)
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 100)
    with pytest.raises(fm.FormatError, match=r"line 9002.*Field\('int64', \(None,\)\)"):
        opened("a,b\n" + "1,2\n" * 9000 + ",2\n")[:]


def test_large_files_are_read_in_bounded_memory(tmp_path, monkeypatch, cache):
    monkeypatch.setattr(shard, "HELD_BYTES", 0)
    monkeypatch.setattr(line_shard, "PIECE_BYTES", 1 << 16)
    (tmp_path / "a.csv").write_text("n,t\n" + "".join(f"{n},{'x' * 4000}\n" for n in range(5000)))
    tracemalloc.start()
    try:
        data = fm.open(tmp_path / "a.csv")
        assert [row["n"] for row in data] == list(range(5000))
        for rows in np.random.default_rng(0).permutation(5000).reshape(-1, 100):
            assert_array_equal(data[rows]["n"], rows)
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz"])
def test_what_is_written_comes_back(tmp_path, name):
    rng = np.random.default_rng(0)
    batch = {
        "image": IMAGES.reshape(6, 4, 4, 4),
        "label": LABELS.astype("u1"),
        "f32": np.array([0.1, np.nan, -np.inf, 1e-45, 3e38, 7.038531e-26], "f4"),
        "vector": rng.normal(size=(6, 3)),
        "big": np.array([2**64 - 1] * 6, "u8"),
        "complex": rng.normal(size=6) * 1j,
        "flag": LABELS > 3,
        "=text\n": ["", "007", " a ", "NA", "=1", "\0"],
        "bytes": [[b"a", "é".encode()]] * 6,
        "maybe": Ragged.from_rows([[""], [], ["x"], [], ["1"], []]),
    }
    data = fm.from_arrays(batch)
    schema = {"label": Field("uint8", classes=list("abcdefghij"))}
    fm.write(data, tmp_path / name, schema=schema)
    back = fm.open(tmp_path / name)
    assert list(back.schema.items()) == list((data.schema | schema).items())
    assert [key for key, column in back[:].items() if not are_equal(column, data[key])] == []
    assert fm.verify(tmp_path / name).ok


def test_rows_that_look_blank_come_back(tmp_path):
    fm.write([{"a": None}, {"a": 1}, {"a": None}], tmp_path / "a.csv")
    assert fm.open(tmp_path / "a.csv")["a"].tolist() == [[], [1], []]


@pytest.mark.parametrize("shape", [(8, 8), (4, 16), (4, 4, 4)])
def test_images_need_no_sidecar(tmp_path, shape):
    fm.write({"image": IMAGES.reshape(6, *shape), "label": LABELS}, tmp_path / "a.csv")
    assert_array_equal(np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1), ROWS)
    os.remove(tmp_path / "a.csv.feedmill.json")
    assert_array_equal(fm.open(tmp_path / "a.csv")["image"], IMAGES.reshape(6, *shape))


def test_any_text_stays_text_and_agrees_with_the_csv_module(tmp_path):
    rng = random.Random(0)
    texts = ["".join(rng.choices("=+-@'\" \t\r\n,;a1é\x1b\x85", k=n % 6)) for n in range(3000)]
    fm.write({"a": texts, "b": texts[::-1]}, tmp_path / "a.csv")
    assert values(fm.open(tmp_path / "a.csv")) == {"a": texts, "b": texts[::-1]}
    content = (tmp_path / "a.csv").read_bytes().decode()
    cells = [row[0] for row in csv.reader(io.StringIO(content, newline=""))][1:]
    assert all(cell in (own, f"'{own}") for cell, own in zip(cells, texts, strict=True))
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
    with open(tmp_path / "b.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["n", "a"], *enumerate(f"<{own}>" for own in texts)])
    assert fm.open(tmp_path / "b.csv")["a"].tolist() == [f"<{own}>" for own in texts]


def test_splits_and_overwriting(tmp_path):
    for split in ("train", "extra"):
        fm.write({"a": [len(split)]}, tmp_path / "set.csv", split=split)
    assert fm.splits(tmp_path) == ["train", "extra"]
    with pytest.raises(FileExistsError):
        fm.write({"a": [1]}, tmp_path / "set-train.csv")


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (Ragged.from_rows([[1], [2, 3]]), "row 1: column 'a' has 2 values"),
        (Ragged.from_rows([[], [b"\xff"]]), "row 1: .* not text"),
        ([IMAGES[0], IMAGES[0, :4]], "resize"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, column, message):
    with pytest.raises(fm.SchemaError, match=message):
        fm.write({"a": column}, tmp_path / "a.csv")
    assert not os.listdir(tmp_path)
