"""What every registered format must do. A new one is tested here by being in the registry.

A format that is only read needs a line in MAKERS. One more format, defined here with the least
that a format can say, keeps the shared defaults honest.
"""

import gzip
import io
import os
import pickle
import shutil
import sys
import types
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from racing import race
from remote_servers import FileServer

import feedmill as fm
from feedmill.core.source import Chunk
from feedmill.errors import FeedmillWarning
from feedmill.formats import discovery, registry, shard
from feedmill.formats.protocol import Format, Writer
from feedmill.formats.shard import Shard
from feedmill.storage.compression import open_stream, peek

ROWS = 60
RANDOM = np.random.default_rng(5)
# A format is given the first of these that it can write.
SAMPLES = [
    {
        "image": RANDOM.integers(0, 256, (ROWS, 32, 32, 3), np.uint8),
        "label": RANDOM.integers(0, 10, ROWS),
    },
    {"text": np.array([f"line {number} é" for number in range(ROWS)], object)},
    {"number": np.arange(ROWS) * 1000},
]


def make_text(batch, folder, shards):
    """Compressed, since nothing shows that plain text is cut or changed."""
    for number, lines in enumerate(np.array_split(batch["text"], shards)):
        content = gzip.compress("".join(f"{line}\n" for line in lines).encode(), 0)
        (folder / f"train-{number:05}-of-{shards:05}.txt.gz").write_bytes(content)


def make_array_records(batch, folder, shards):
    module = pytest.importorskip("array_record.python.array_record_module")
    for number, rows in enumerate(np.array_split(np.arange(ROWS), shards)):
        path = folder / f"train.array_record-{number:05}-of-{shards:05}"
        writer = module.ArrayRecordWriter(str(path), "group_size:1")
        for row in rows:
            Image.fromarray(batch["image"][row]).save(png := io.BytesIO(), "PNG")
            writer.write(fm.encode_example({"image": png.getvalue(), "label": batch["label"][row]}))
        writer.close()


# `maker(batch, folder, shards)` writes the split "train" as another tool would.
MAKERS = {"arrayrecord": make_array_records, "text": make_text}


class NumbersShard(Shard):
    def infer_schema(self, most_bytes):
        return {"number": fm.Field("int64")}

    def scan(self, start, schema):
        with open_stream(self.file, peek(self.file)[0]) as stream:
            lines = io.BufferedReader(stream).read().split(b"\n")[start:-1]
        numbers = np.array([int(line) if line.isdigit() else -1 for line in lines], np.int64)

        def read(first, stop):
            if (bad := numbers[first:stop] < 0).any():
                raise fm.errors.RowError("this is no number.", int(bad.argmax()), is_damage=True)
            return {"number": numbers[first:stop].copy()}

        yield Chunk(len(numbers), read)


class NumbersWriter(Writer):
    def __init__(self, data, request):
        if data.schema != {"number": fm.Field("int64")}:
            raise fm.SchemaError("it holds one column of numbers")
        super().__init__(data, request)

    def encode(self, batch):
        if (batch["number"] < 0).any():
            raise fm.errors.RowError("it holds no negative number")
        return b"".join(b"%d\n" % number for number in batch["number"])

    def write_file(self, pieces, out):
        out.writelines(pieces)


NUMBERS = Format("numbers", "numbers", r"\.numbers", None, NumbersShard, NumbersWriter)
NAMES = (*registry.FORMAT_NAMES, "numbers")
FORMATS = {name: registry.format_named(name) for name in NAMES[:-1]} | {"numbers": NUMBERS}
WRITTEN = [name for name, format in FORMATS.items() if format.writer or format.write]
SHARDED = [name for name in NAMES if FORMATS[name].writer or name in MAKERS]
WITH_SIDECARS = [name for name in WRITTEN if name != "images"]

every_format = pytest.mark.parametrize("format", NAMES)


@pytest.fixture(autouse=True)
def _with_numbers(monkeypatch):
    module = types.ModuleType("numbers")
    module.FORMAT = NUMBERS
    monkeypatch.setitem(sys.modules, "feedmill.formats.numbers", module)
    monkeypatch.setattr(registry, "FORMAT_NAMES", NAMES)
    monkeypatch.setattr(discovery, "FORMAT_NAMES", NAMES)
    registry.all_formats.cache_clear()
    yield
    registry.all_formats.cache_clear()


def make(format, folder, shards=None, **options):
    """Writes a sample, and returns it with the data files."""
    if format in MAKERS:
        sample = SAMPLES[format == "text"]
        MAKERS[format](sample, folder, shards or 1)
    else:
        for sample in SAMPLES:
            try:
                fm.write(sample, folder, format=format, split="train", shards=shards, **options)
                break
            except fm.SchemaError:
                assert sample is not SAMPLES[-1]
    files = discovery.discover(folder, format).splits["train"]
    return sample, [Path(file.path) for file in files]


def opened(format, place, **options):
    """By content where the format can be told so, which is everywhere but for plain text."""
    named = format if format == "text" else None
    return fm.open(place, format=named, **options)


def rows_of(batch):
    """A comparable summary of each row."""

    def summary(value):
        return (value.shape, zlib.crc32(value.astype("<i8"))) if np.ndim(value) else value

    columns = ([(name, summary(value)) for value in batch[name]] for name in sorted(batch))
    return list(zip(*columns, strict=True))


def all_rows(batches):
    return [row for batch in batches for row in rows_of(batch)]


def shards_for(format):
    return 3 if format in SHARDED else None


@every_format
def test_round_trip(tmp_path, format):
    sample, _ = make(format, tmp_path)
    dataset = opened(format, tmp_path)
    assert rows_of(dataset[:]) == rows_of(sample)
    assert fm.splits(tmp_path, format=format) == ["train"]
    report = fm.verify(tmp_path, format=format)
    assert (report.records, report.problems) == (ROWS, [])
    assert rows_of(pickle.loads(pickle.dumps(dataset))[[7]]) == rows_of(sample)[7:8]


@pytest.mark.parametrize("held", [0, 1 << 30])
@every_format
def test_take_agrees_with_scan(tmp_path, monkeypatch, format, held):
    monkeypatch.setattr(shard, "HELD_BYTES", held)
    sample, _ = make(format, tmp_path, shards_for(format))
    expected, dataset = rows_of(sample), opened(format, tmp_path)
    assert all_rows(fm.Loader(dataset, 7)) == expected
    for picks in ([], [ROWS - 1], RANDOM.integers(0, ROWS, 90).tolist()):
        assert rows_of(dataset[picks]) == [expected[row] for row in picks]
    for name in sample:
        alone = opened(format, tmp_path, columns=[name])
        assert all_rows(fm.Loader(alone, 25)) == rows_of({name: sample[name]})


@pytest.mark.parametrize("compression", [None, "gzip"])
@every_format
def test_threads_may_all_be_the_first_to_read(tmp_path, format, compression):
    options = {"compression": compression} if compression and FORMATS[format].suffixes else {}
    try:
        sample, _ = make(format, tmp_path, shards_for(format), **options)
    except ValueError:
        sample, _ = make(format, tmp_path, shards_for(format))
    expected, dataset = rows_of(sample), opened(format, tmp_path)

    def read(number):
        if number % 4:
            return rows_of(dataset[np.arange(ROWS)[::-1]])[::-1]
        return all_rows(fm.Loader(dataset, 7))

    assert race(read) == [expected] * 8


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
@pytest.mark.parametrize("format", [name for name in WRITTEN if FORMATS[name].suffixes])
def test_compressed_files_read_the_same_or_are_refused(tmp_path, format, compression):
    try:
        sample, _ = make(format, tmp_path, shards_for(format), compression=compression)
    except ValueError:
        assert FORMATS[format].inner_compressions
        assert not any(tmp_path.iterdir())
        return
    assert all_rows(fm.Loader(opened(format, tmp_path), 16)) == rows_of(sample)
    assert rows_of(opened(format, tmp_path)[[41, 2]]) == [rows_of(sample)[n] for n in (41, 2)]


@pytest.mark.parametrize("format", [name for name in SHARDED if name in WRITTEN])
def test_a_stream_of_rows_makes_equal_shards(tmp_path, format):
    sample, _ = make(format, tmp_path / "whole")
    rows = ({name: column[row] for name, column in sample.items()} for row in range(ROWS))
    paths = fm.write(rows, tmp_path / "out", format=format, split="train", shards=4)
    assert [len(opened(format, path)) for path in paths] == [ROWS // 4] * 4
    assert rows_of(opened(format, tmp_path / "out")[:]) == rows_of(sample)


@pytest.mark.parametrize("format", [name for name in SHARDED if name in WRITTEN])
def test_more_shards_than_rows(tmp_path, format):
    sample, _ = make(format, tmp_path / "whole")
    few = {name: column[:2] for name, column in sample.items()}
    assert len(fm.write(few, tmp_path / "out", format=format, split="train", shards=5)) == 5
    assert all_rows(fm.Loader(opened(format, tmp_path / "out"), 3)) == rows_of(few)
    assert rows_of(opened(format, tmp_path / "out")[[1, 0]]) == rows_of(few)[::-1]


def cut(path, share):
    os.truncate(path, int(path.stat().st_size * share))


@pytest.mark.parametrize("share", [0.3, 0.6, 0.95])
@every_format
def test_a_cut_file_is_an_error_that_names_it(tmp_path, format, share):
    _, files = make(format, tmp_path, shards_for(format))
    cut(victim := max(files, key=lambda path: path.stat().st_size), share)
    with pytest.raises(fm.FormatError, match=victim.name):
        list(fm.Loader(opened(format, tmp_path), 16))
    assert any(victim.name in str(p) for p in fm.verify(tmp_path, format=format).problems)


@every_format
def test_verify_finds_any_changed_byte(tmp_path, format):
    _, files = make(format, tmp_path, shards_for(format))
    victim = max(files, key=lambda path: path.stat().st_size)
    content = victim.read_bytes()
    # Most of a small ArrayRecord file is padding, which holds nothing and is never read.
    used = content.index(bytes(1000)) if format == "arrayrecord" else len(content)
    for share in (0.3, 0.5, 0.7):
        changed = bytearray(content)
        changed[int(used * share)] ^= 0x10
        victim.write_bytes(changed)
        assert not fm.verify(tmp_path, format=format).ok


@every_format
def test_skipping_keeps_sound_rows_alone_and_says_so(tmp_path, format):
    sample, files = make(format, tmp_path, shards_for(format))
    cut(files[1 if len(files) > 2 else 0], 0.8)
    with pytest.warns(FeedmillWarning) as said:
        dataset = opened(format, tmp_path, on_error="skip")
    assert sum(issubclass(warning.category, FeedmillWarning) for warning in said) == 1
    kept, expected = all_rows(fm.Loader(dataset, 7)), iter(rows_of(sample))
    assert ROWS // 2 <= len(kept) < ROWS
    assert all(row in expected for row in kept)  # In their order, too.
    assert rows_of(dataset[np.arange(len(dataset))[::-1]]) == kept[::-1]


@pytest.mark.parametrize("format", SHARDED)
def test_a_missing_shard(tmp_path, format):
    sample, files = make(format, tmp_path, 3)
    files[1].unlink()
    with pytest.raises(fm.FormatError, match="00001-of-00003"):
        opened(format, tmp_path)
    assert "00001-of-00003" in str(fm.verify(tmp_path, format=format).problems[0])
    others = rows_of(sample)[:20] + rows_of(sample)[40:]
    with pytest.warns(FeedmillWarning, match="00001-of-00003"):
        assert rows_of(opened(format, tmp_path, on_error="skip")[:]) == others
    assert rows_of(opened(format, [files[0], files[2]])[:]) == others


@pytest.mark.parametrize("format", SHARDED)
def test_a_gap_in_numbers_with_no_total(tmp_path, format):
    _, files = make(format, tmp_path, 3)
    (folder := tmp_path / "plain").mkdir()
    suffix = files[0].suffix.partition("-")[0]
    paths = [folder / f"shard-{n:06}{suffix}" for n in range(3)]
    for file, path in zip(files, paths, strict=True):
        shutil.copy(file, path)
    assert len(opened(format, folder)) == 60
    paths.pop(1).unlink()
    with pytest.warns(FeedmillWarning, match=r"shard-000001\.\w+ is not among"):
        assert len(opened(format, folder)) == 40
    assert len(opened(format, paths)) == 40


@pytest.mark.parametrize("format", WITH_SIDECARS)
def test_a_sidecar_that_does_not_fit(tmp_path, format):
    sample, files = make(format, tmp_path / "old", shards_for(format))
    # The same first rows, and then others: no tool has replaced the whole set.
    name, column = next(iter(sample.items()))
    later = sample | {name: np.concatenate([column[:-2], column[:2]])}
    fm.write(later, tmp_path / "new", format=format, split="train", shards=shards_for(format))
    for file in files[-1:] if format in SHARDED else files:
        shutil.copy(tmp_path / "new" / file.relative_to(tmp_path / "old"), file)
    report = fm.verify(tmp_path / "old", format=format)
    assert "sidecar" in str(report.problems[0])
    try:
        opened(format, tmp_path / "old")
    except fm.FormatError as error:  # Opening compares only a file's size and its last bytes.
        assert "sidecar" in str(error)
        with pytest.warns(FeedmillWarning, match="sidecar"):
            assert rows_of(opened(format, tmp_path / "old", on_error="skip")[:]) == rows_of(later)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("format", WRITTEN)
def test_an_unfinished_set_is_refused(tmp_path, format, on_error):
    make(format, tmp_path, shards_for(format))
    [sidecar] = tmp_path.rglob("*.feedmill.json")
    sidecar.write_text('{"version": 1, "unfinished": true}')
    with pytest.raises(fm.FormatError, match="unfinished"):
        opened(format, tmp_path, on_error=on_error)


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@every_format
def test_resuming_on_a_remote_copy(tmp_path, format, shuffle):
    sample, _ = make(format, tmp_path, shards_for(format))
    loader = fm.Loader(opened(format, tmp_path), 8, shuffle=shuffle, seed=3)
    batches = iter(loader)
    early = all_rows(next(batches) for _ in range(3))
    state = loader.state_dict()
    rest = all_rows(batches)
    assert sorted(early + rest) == sorted(rows_of(sample))
    with FileServer(tmp_path) as server, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*request", FeedmillWarning)
        for place in (tmp_path, server.url):
            resumed = fm.Loader(opened(format, place), 8, shuffle=shuffle, seed=3)
            resumed.load_state_dict(state)
            assert all_rows(resumed) == rest


def random_columns(random, rows):
    """A column of each kind, with values at the edges of its type."""

    def numbers(dtype, *shape):
        raw = random.integers(0, 256, (rows, *shape, np.dtype(dtype).itemsize), np.uint8)
        return raw.view(dtype)[..., 0]

    def lists(make_row):
        return fm.Ragged.from_rows([make_row(length) for length in random.integers(0, 4, rows)])

    words = ["", " a ", "1", "nan", "=1+1", 'a,"b"\n', "\r", "é\0x", "null", "\ufeff", "true"]
    texts = np.array([words[i] for i in random.integers(0, len(words), rows)], object)
    kinds = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8"]
    sizes = random.integers(1, 6, (rows, 2))
    yield from ((kind, numbers(kind)) for kind in kinds)
    yield from ((f"{kind} vectors", numbers(kind, 3)) for kind in ("u1", "i8", "f4"))
    yield "counts", np.arange(rows)
    yield "matrices", numbers("f4", 2, 3)
    yield "vectors of one", numbers("i2", 1)
    yield "empty vectors", numbers("i4", 0)
    yield "bool", numbers("u1") > 127
    yield "not finite", random.choice([np.nan, np.inf, -np.inf, -0.0, 5e-324], rows)
    yield "str", texts
    yield "str vectors", np.stack([texts, texts[::-1]], 1)
    yield "bytes", np.array([random.bytes(n) for n in random.integers(0, 9, rows)], object)
    yield "missing numbers", lists(lambda n: np.arange(n % 2) - 7)
    yield "missing text", lists(lambda n: np.array(["", "a"][: n % 2], object))
    yield "ragged", lists(lambda n: np.arange(n) * 2**40)
    yield "ragged floats", lists(lambda n: np.arange(n, dtype="f4") / 3)
    yield "ragged text", lists(lambda n: np.array(words[:n], object))
    yield "boxes", lists(lambda n: np.ones((n, 4), "f4"))
    yield "nested", fm.Ragged.from_rows([[[1] * (n % 3), []][: n % 4] for n in range(rows)])
    yield "grey images", numbers("u1", 5, 6)
    yield "colour images", numbers("u1", 32, 32, 3)
    yield "deep images", numbers("u2", 5, 6)
    yield "images of many sizes", [np.full((*size, 3), size[0], "u1") for size in sizes]
    yield "no rows", numbers("i4")[:0]


def contents(column):
    """Values with their nesting. Floats are compared by their digits, and NaN equals NaN."""
    if isinstance(column, fm.Ragged | np.ndarray):
        return [contents(item) for item in column]
    return repr(column.item() if isinstance(column, np.generic) else column)


@pytest.mark.parametrize("format", WRITTEN)
def test_what_is_written_opens_with_the_same_values_or_is_refused(tmp_path, format):
    accepted = 0
    for number, (kind, column) in enumerate(random_columns(np.random.default_rng(1), 12)):
        labels = np.arange(len(column)) % 3
        for batch in (
            {"image": column, "label": labels},
            {"number": column},
            {"text": column},
            {"a.b/c d": column, "é": labels},
        ):
            folder = tmp_path / f"{number}-{''.join(batch)[:2]}"
            given = fm.from_arrays(batch)
            try:
                fm.write(given, folder, format=format, split="train")
            except (fm.SchemaError, ValueError):
                assert not folder.exists(), kind
                continue
            accepted += 1
            if format == "images" and not len(column):
                continue  # A folder of no images is no dataset, and says so.
            found = opened(format, folder)[:]
            assert found.keys() == batch.keys(), kind
            for name, expected in given[:].items():
                assert contents(found[name]) == contents(expected), (kind, name)
                assert type(found[name]) is type(expected), (kind, name)
    assert accepted
