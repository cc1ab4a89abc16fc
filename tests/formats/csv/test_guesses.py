"""A guess that could change or drop a value is right, or is told with the option that ends it."""

import io
import random
import warnings

import numpy as np
import pyarrow.csv
import pytest
from numpy.testing import assert_array_equal

import feedmill as fm
from feedmill import Field
from feedmill.errors import FeedmillWarning
from feedmill.formats.tables import line_shard

TEXT = {"schema": {"a": Field(str)}}
MANY = 9000  # Rows, so that the next lies beyond the first piece.


@pytest.fixture
def opened(tmp_path, monkeypatch):
    def open_content(content, **options):
        (tmp_path / "a.csv").write_text(content, encoding="utf-8")
        return fm.open(tmp_path / "a.csv", **options)

    monkeypatch.setattr(line_shard, "PIECE_BYTES", 1 << 13)
    with warnings.catch_warnings():
        warnings.simplefilter("error", FeedmillWarning)
        yield open_content


@pytest.mark.parametrize(
    ("content", "message", "guess", "options", "settled"),
    [
        ('a\n"4,10"\n"4,1"\n', "schema=", ["4,10", "4,1"], {"decimal": ","}, [4.1, 4.1]),
        ("a\tb\n4,12\tx\n3,7\ty\n", "schema=", [4.12, 3.7], TEXT, ["4,12", "3,7"]),
        ("a,b\n" + "3,x\n" * 500 + '"4,5",y\n', "schema=", [4.5], TEXT, ["4,5"]),
        ("a\n101 202 303\n", "schema=", ["101 202 303"], TEXT, ["101 202 303"]),
        ("a\n1 202\n10 999\n", "schema=", [1202, 10999], TEXT, ["1 202", "10 999"]),
        ("a\nx|y\nz|w\n", "delimiter=", ["x|y", "z|w"], {"delimiter": ","}, ["x|y", "z|w"]),
        ("a\n1|2\n3|4\n", "delimiter=", ["1|2", "3|4"], {"delimiter": ","}, ["1|2", "3|4"]),
        ("a\n1,5\n2,25\n", "delimiter=", [1.5, 2.25], {"delimiter": ";"}, [1.5, 2.25]),
        ("Title\na;b\nx;y\nz;w\n", "skip_lines=1", ["x", "z"], {"skip_lines": 1}, ["x", "z"]),
        ("a;b\n" + "1;2\n" * 300 + "1,500;5\n", "decimal=", [1.5], {"decimal": "."}, [1500]),
        ("a;b\n1.500;x\n2.250;y\n", "decimal=", [1.5, 2.25], {"decimal": ","}, [1500, 2250]),
        ("a\n008.45\n250.1\n", "schema=", [8.45, 250.1], TEXT, ["008.45", "250.1"]),
        ("a\n1.10\n1.1\n", "schema=", [1.1, 1.1], TEXT, ["1.10", "1.1"]),
        ("a,b\n1,4\n,\n3,6\n", "keep_empty_rows=", [1, 3], {"keep_empty_rows": True}, [[], [3]]),
        ("a\n1\n\n3\n", "keep_empty_rows=", [1, 3], {"keep_empty_rows": False}, [1, 3]),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_doubt_is_told_and_its_option_ends_it(opened, content, message, guess, options, settled):
    with pytest.warns(FeedmillWarning, match=message):
        assert opened(content)["a"].tolist()[-len(guess) :] == guess
    assert opened(content, **options)["a"].tolist()[-len(settled) :] == settled


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('a\n1.0\n""\n3.0\n', [[1], [], [3]]),
        ("a\n+4912345678901\n", ["+4912345678901"]),
        ("a\n1e400\n5\n", ["1e400", "5"]),
        ("a\n1234567890123456789\n1.5\n", ["1234567890123456789", "1.5"]),
        ("a\nNA\nDE\n", ["NA", "DE"]),
        ("a,b\nx\0y,1\n", ["x\0y"]),
        ("a;b\n1.500;0.25\n", [1.5]),
    ],
)
def test_what_the_cells_prove_needs_no_word(opened, content, expected):
    assert opened(content)["a"].tolist() == expected


@pytest.mark.parametrize(
    ("usual", "late", "expected"),
    [
        ("1", "007", "007"),
        ("1", "-01", "-01"),
        ("1.5", "9007199254740993", "9007199254740993"),
        ("1", "18446744073709551615", "18446744073709551615"),
        ("1", "9007199254740993", 2**53 + 1),
        ("1.5", "1e-05", 1e-5),
        ("1.5", "inf", np.inf),
        ("1", "0.5", 0.5),
        ("1", "", []),
    ],
)
def test_a_late_cell_counts_as_an_early_one(opened, usual, late, expected):
    data = opened("a,b\n" + f"{usual},2\n" * MANY + f"{late},2\n")
    assert [data["a"].tolist()[-1] for _ in range(2)] == [expected] * 2


def test_pyarrow_is_not_left_to_read_hexadecimal(opened):
    with pytest.raises(fm.FormatError, match=f"line {MANY + 2}, column 1: .*0x1F"):
        opened("a,b\n" + "1,2\n" * MANY + "0x1F,2\n")[:]


def test_numbers_agree_with_pyarrow(opened):
    rng = random.Random(0)
    rows = (
        f"{rng.randrange(-(2**63), 2**63)},{rng.gauss() * 10 ** rng.randrange(-30, 9)}\n"
        for _ in range(2000)
    )
    content = "a,b\n" + "".join(rows)
    expected, data = pyarrow.csv.read_csv(io.BytesIO(content.encode())), opened(content)
    for batch in (next(iter(fm.Loader(data, 2000))), data[:]):
        for name in "ab":
            assert_array_equal(batch[name], expected[name].to_numpy(), strict=True)


def test_floats_are_not_rounded_into_an_image(opened):
    table = 31048322.25 + np.arange(64).reshape(4, 16)
    content = "".join(",".join(map(str, row)) + "\n" for row in table.tolist())
    with pytest.warns(FeedmillWarning, match=r"image_shape=\(\)"):
        assert_array_equal(opened(content)["image"].reshape(4, 16), table)
    assert_array_equal(opened(content, image_shape=())["column3"], table[:, 3])


@pytest.mark.parametrize("cell", ["31048322.25", "+31048322.25"])
def test_a_late_pixel_that_float32_would_round(opened, cell):
    content = "pixel0,pixel1,pixel2,pixel3\n" + "0.5,1.5,2.5,3.5\n" * 300 + f"{cell},1,2,3\n"
    with pytest.raises(fm.FormatError, match="line 302, column 1: .*float64"):
        opened(content)[:]
    wide = {"image": Field("float64", (2, 2))}
    assert opened(content, schema=wide)["image"][-1, 0, 0] == 31048322.25


def test_numbered_columns_as_pandas_writes_them(opened):
    assert opened(",0,1,2\n0,0.5,1.5,2.5\n1,3.5,4.5,5.5\n")["2"].tolist() == [2.5, 5.5]


@pytest.mark.parametrize("cell", ["{} {} {} {}", '"[{}, {}, {}, {}]"'])
def test_pixels_in_one_cell(opened, cell):
    images = np.arange(12, dtype=np.uint8).reshape(3, 2, 2)
    rows = (f"{n},{cell.format(*image.ravel())},Training\n" for n, image in enumerate(images))
    content = "emotion,pixels,Usage\n" + "".join(rows)
    data = opened(content, image_shape=(2, 2))
    assert_array_equal(data["image"], images, strict=True)
    assert data["emotion"].tolist() == [0, 1, 2]
    with pytest.raises(fm.FormatError, match="line 5, column 2: the image has 3 pixels"):
        opened(f"{content}3,1 2 3,Training\n", image_shape=(2, 2))[:]


@pytest.mark.parametrize("labels", ["4\n1\n7\n", "digit\n4\n1\n7\n"])
def test_labels_in_a_second_file(opened, tmp_path, labels):
    content = "".join(",".join([str(n)] * 16) + "\n" for n in range(3))
    (tmp_path / "y.csv").write_text(labels)
    data = opened(content, labels="y.csv")
    assert (data["image"][:, 3, 3].tolist(), data["label"].tolist()) == ([0, 1, 2], [4, 1, 7])
    with pytest.raises(fm.FormatError, match="3 labels, but .* has 6 rows"):
        opened(content * 2, labels="y.csv")


def test_thousands_of_columns(opened):
    table = np.random.default_rng(0).integers(0, 99, (3, 3000))
    rows = [[f"gene{n}" for n in range(3000)], *table.tolist()]
    batch = opened("".join(",".join(map(str, row)) + "\n" for row in rows))[:]
    assert_array_equal(np.column_stack(list(batch.values())), table)


STRAY = [["1", '"Hello there'], ["2", "plain"], ["3", 'a nail of 5"'], ["4", "end"]]


@pytest.mark.parametrize("before", [0, MANY])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("delimiter", "\t,;|")
@pytest.mark.parametrize("order", [1, -1])
def test_stray_quotes_that_pair_up_are_told(opened, order, delimiter, ending, before):
    rows = [["id", "text"], *[["0", "x"]] * before, *STRAY]
    content = "".join(delimiter.join(row[::order]) + ending for row in rows)
    with pytest.warns(FeedmillWarning, match=f"line {before + 2} .*quotes=False"):
        opened(content)[:]
    assert opened(content, quotes=False)["text"].tolist() == [text for _, text in rows[1:]]
    assert len(opened(content, quotes=True)) == before + 2


def test_stray_quotes_are_told_again_when_the_types_come_from_the_cache(tmp_path):
    (tmp_path / "a.tsv").write_text("a\tb\n" + "x\ty\n" * 70_000 + 'p\t"q\nr\ts"\n')
    for _ in range(2):
        with pytest.warns(FeedmillWarning, match="line 70002 .*quotes=False"):
            fm.open(tmp_path / "a.tsv")


@pytest.mark.parametrize(
    ("content", "cell"),
    [
        ('a,b\nx,"p\nq"\n', "p\nq"),
        ('a,b\n1,"p\nq,r"\n', "p\nq,r"),
        ('a\tb\n1\t"p\nq\tr"\n2\ts\n', "p\nq\tr"),
        ('a,b\nAnn,"12 Main St\nSpringfield, IL"\nBob,none\n', "12 Main St\nSpringfield, IL"),
        ('a,b\nx,"p\nq,r"\ny,"s,t"\n', "p\nq,r"),
        ('a,b\nx,"p\nq,r"\n"y","s"\n', "p\nq,r"),
        ('a,b\nx,"p ""s""\nq,r"\n', 'p "s"\nq,r'),
        ('b\n"p\nq"\n', "p\nq"),
    ],
)
def test_a_quoted_cell_of_several_lines_needs_no_word(opened, content, cell):
    assert opened(content)["b"][0] == cell


@pytest.mark.parametrize("rows", ['1\t"x\n2\ty\n', '1\t"x\n2\t"y" z\n', 'p\tw\nq\t"x\nr"\ty\n'])
def test_an_error_about_quotes_names_the_option(opened, rows):
    with pytest.raises(fm.FormatError, match="quotes=False"):
        opened(f"a\tb\n{rows}")[:]
    expected = [row.split("\t")[1] for row in rows.splitlines()]
    assert opened(f"a\tb\n{rows}", quotes=False)["b"].tolist() == expected


@pytest.mark.parametrize("before", [1, MANY])
@pytest.mark.parametrize("tiny", ["1e-400", "-2.5E-0999", "0." + "0" * 400 + "1"], ids=len)
def test_a_number_too_small_for_a_float_is_not_zero(opened, tiny, before):
    head = "a,b\n" + "1.5,2\n" * before
    assert opened(f"{head}{tiny},2\n")["a"].tolist()[-2:] == ["1.5", tiny]
    assert opened(f"{head}0e-400,2\n1e-300,2\n")["a"].tolist()[-2:] == [0, 1e-300]
    assert opened(f"{head}{tiny},2\n", schema={"a": Field("float64")})["a"][-1] == 0
