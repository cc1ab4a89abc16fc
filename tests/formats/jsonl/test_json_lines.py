"""JSON Lines and plain text, and what they share with CSV."""

import gzip
import json
import random
import subprocess
import sys
import tracemalloc

import pyarrow as pa
import pytest

import feedmill as fm
from feedmill import Field
from feedmill.errors import FeedmillWarning
from feedmill.formats import sampling
from feedmill.formats.tables import line_shard

USUAL = '{"a": 1}\n' * 300


@pytest.fixture
def opened(tmp_path, monkeypatch):
    def open_content(content, name="a.jsonl", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return fm.open(tmp_path / name, **options)

    monkeypatch.setattr(line_shard, "PIECE_BYTES", 1 << 10)
    return open_content


def values(data):
    """In order, which must be the same as by index."""
    scanned = next(iter(fm.Loader(data, 10_000)))
    found = {name: column.tolist() for name, column in data[:].items()}
    assert {name: column.tolist() for name, column in scanned.items()} == found
    return found


def test_every_kind_of_value(opened):
    data = opened(
        '{"n": 1, "day": "2024-01-02", "ok": true, "o": {"u": "é"}, "m": [{"r": "a"}], "l":[[1]]}\n'
        '{"n": 0.5, "day": "2024-01-03", "ok": null, "o": {"u": ""}, "m": [], "l": [[], [2, 3]]}'
    )
    assert values(data) == {
        "n": [1, 0.5],
        "day": ["2024-01-02", "2024-01-03"],
        "ok": [[True], []],
        "o/u": ["é", ""],
        "m/r": [["a"], []],
        "l": [[[1]], [[], [2, 3]]],
    }


def test_random_rows_agree_with_the_json_module(opened):
    rng = random.Random(0)
    rows = [
        {
            "i": rng.randrange(-(2**63), 2**63),
            "f": rng.gauss() * 10 ** rng.randrange(-300, 300),
            "s": "".join(rng.choices('a"\\\n\0\u2028\x85é😀', k=n % 7)),
            "l": [rng.random() for _ in range(n % 4)],
        }
        for n in range(500)
    ]
    lines = (json.dumps(row, ensure_ascii=rng.random() < 0.5) for row in rows)
    assert values(opened("\n".join(lines))) == {key: [r[key] for r in rows] for key in "ifsl"}


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: text.replace("\n", "\r\n\r\n  "),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: pa.compress(text.encode(), "zstd", asbytes=True),
    ],
)
def test_spellings(opened, spell):
    assert values(opened(spell('{"a": "é"}\n{"a": "b"}\n'), "data")) == {"a": ["é", "b"]}


LATE = [
    ('{"a": 0.5}', "a", 0.5),
    ('{"a": null}', "a", []),
    ('{"a": 18446744073709551615}', "a", 2**64 - 1),
    (f'{{"a": {2**99}}}', "a", str(2**99)),
    ('{"a": 1, "b": "x"}', "b", ["x"]),
    ('{"a": 1, "b": {"c": [2]}}', "b/c", [2]),
]


@pytest.mark.parametrize(("line", "name", "expected"), LATE)
def test_a_late_key_or_type_is_kept(opened, line, name, expected):
    assert values(opened(USUAL + line))[name][-1] == expected


@pytest.mark.parametrize("line", [line for line, _, _ in LATE])
def test_beyond_a_sample_it_is_an_error(opened, monkeypatch, line):
    monkeypatch.setattr(sampling, "WHOLE_BYTES", 100)
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 100)
    with pytest.raises(fm.FormatError, match="line 301: .*schema="):
        values(opened(USUAL + line))


def test_a_float_does_not_round_a_long_integer(opened):
    data = opened('{"a": 0.5}\n' * 300 + '{"a": 9007199254740993}')
    assert values(data)["a"][-2:] == ["0.5", "9007199254740993"]


@pytest.mark.parametrize(
    "line",
    [b'{"a": ', b"[1]", b'{"a": 1, "a": 2}', b'{"a": "x"}', b'{"a": true}', b'{"a": [1, 2]}',
     b'{"a": 1}{"a": 2}', b'{"\xff": 1}', b'{"a": 1e999}',
     b'{"\\ud83d": 1}', b'{"a\\u0000b": 1}', b'{"a":' + b"[" * 9999],
    ids=lambda line: repr(line[:20]),
)  # fmt: skip
def test_a_bad_line_is_placed_and_can_be_skipped(opened, line):
    content = b"\n%b%b\n%b" % (USUAL.encode(), line, b'{"a": 7}')
    with pytest.raises(fm.FormatError, match=r"line 302\b"):
        values(opened(content))
    with pytest.warns(FeedmillWarning, match="line 302"):
        assert values(opened(content, on_error="skip")) == {"a": [1] * 300 + [7]}


def test_values_of_several_kinds_as_text(opened):
    data = opened('{"a": "x"}\n{"a": 1}\n{"a": {"b": [2]}}\n', schema={"a": Field(str)})
    assert values(data) == {"a": ["x", "1", '{"b": [2]}']}


def test_what_is_written_is_json(tmp_path):
    rows = [{"text": 'é"\n', "ids": [2**62, 2], "x": 0.1}, {"text": "", "ids": [], "x": 1e-300}]
    fm.write(rows, tmp_path / "a.jsonl.zst")
    with pa.input_stream(tmp_path / "a.jsonl.zst", "zstd") as stream:
        assert list(map(json.loads, stream.read().splitlines())) == rows


def test_real_files_agree_with_the_json_module(real_data):
    def at(value, keys):
        if isinstance(value, list):
            return [at(item, keys) for item in value]
        return at(value[keys[0]], keys[1:]) if keys else value

    def count(value):
        inner = value.values() if isinstance(value, dict) else value
        return sum(map(count, inner)) if isinstance(value, dict | list) else value is not None

    paths = sorted(real_data.glob("jsonl/*/*"))
    assert paths
    for path in paths:
        with pa.input_stream(path) as stream:
            rows = list(map(json.loads, stream.read().splitlines()))
        found = values(fm.open(path))
        assert count(found) == count(rows)
        assert found == {name: at(rows, name.split("/")) for name in found}


def test_text_has_a_row_for_each_line(opened):
    content = ' a,"b\r\n\n\u2028é\rlast'
    expected = {"text": [' a,"b', "", "\u2028é", "last"]}
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert values(opened(content.encode(encoding), "a.txt", format="text")) == expected


def test_text_in_another_encoding(opened):
    with pytest.raises(fm.FormatError, match="line 2.*encoding="):
        values(opened(b"a\n\xe9\n", format="text"))
    assert values(opened(b"a\n\xe9\n", format="text", encoding="cp1252")) == {"text": ["a", "é"]}
    raw = {"text": Field(bytes)}
    assert values(opened(b"\xe9", format="text", schema=raw)) == {"text": [b"\xe9"]}


@pytest.mark.parametrize("format", ["jsonl", "text"])
def test_reading_in_order_takes_bounded_memory(tmp_path, monkeypatch, format):
    monkeypatch.setattr(line_shard, "HELD_BYTES", 0)
    monkeypatch.setattr(line_shard, "PIECE_BYTES", 1 << 16)
    (tmp_path / "a.jsonl").write_text(f'{{"text": "{"x" * 8000}"}}\n' * 4000)
    fm.open(tmp_path / "a.jsonl")  # So that nothing is imported below.
    tracemalloc.start()
    try:
        most = before = pa.total_allocated_bytes()
        for _ in fm.Loader(fm.open(tmp_path / "a.jsonl", format=format), 8, workers=0):
            most = max(most, pa.total_allocated_bytes())
        assert tracemalloc.get_traced_memory()[1] + most - before < 12 << 20
    finally:
        tracemalloc.stop()


def test_more_shards_than_may_be_open(tmp_path, absent):
    if sys.platform == "win32":
        absent("Windows has no ulimit")
    for number in range(100):
        for suffix, row in ((".csv", "a\n%d\n"), (".jsonl", '{"a": %d}\n')):
            (tmp_path / f"part-{number}{suffix}").write_text(row % number)
    script = """
import resource, sys, feedmill as fm
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
for format in "csv", "jsonl":
    for shuffle in False, True, "blocks":
        batches = fm.Loader(fm.open(sys.argv[1], format=format), 32, shuffle=shuffle)
        assert sorted(n for batch in batches for n in batch["a"]) == list(range(100))
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.parametrize(("suffix", "content"), [("csv", "a,b\n1,2\n"), ("jsonl", USUAL)])
def test_a_missing_shard_of_another_tool_is_noticed(tmp_path, suffix, content):
    for number in (0, 2):
        (tmp_path / f"train-{number:05}-of-00003.{suffix}").write_text(content)
    with pytest.raises(fm.FormatError, match="00001-of-00003"):
        fm.open(tmp_path)


@pytest.mark.parametrize("tiny", ["1e-400", "-2.5E-0999", "0." + "0" * 400 + "1"], ids=len)
def test_a_number_too_small_for_a_float_is_not_zero(opened, tiny):
    head = '{"a": [0.5]}\n' * 300
    with pytest.raises(fm.FormatError, match="line 301: no float holds"):
        opened(f'{head}{{"a": [{tiny}]}}\n')[:]
    assert values(opened(head + '{"a": [0e-400, 1e-300]}\n'))["a"][-1] == [0, 1e-300]


@pytest.mark.parametrize(
    ("name", "head", "row"), [("a.jsonl.gz", "", '{"a": 1}\n'), ("a.csv.gz", "a,b\n", "1,2\n")]
)
def test_a_file_that_unpacks_to_much_is_only_sampled(opened, monkeypatch, name, head, row):
    monkeypatch.setattr(sampling, "WHOLE_BYTES", 100_000)
    monkeypatch.setattr(sampling, "SAMPLE_BYTES", 5000)
    late = row.replace("1", "0.5")
    small, large = (gzip.compress((head + row * n + late).encode()) for n in (10_000, 30_000))
    assert 4 * len(large) < sampling.WHOLE_BYTES
    assert opened(small, name).schema["a"] == Field("float64")
    data = opened(large, name)
    assert data.schema["a"] == Field("int64")
    with pytest.raises(fm.FormatError, match="line 3000[12].*schema="):
        data[:]
