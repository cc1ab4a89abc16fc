"""Columns, images, damage, bombs and memory, in Parquet and in both kinds of Arrow file."""

import gzip
import io
import os
import struct

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from arrow_tools import encoded, image_cells, lists, put, scanned, with_features
from PIL import Image
from remote_servers import FileServer

import feedmill as fm
from feedmill import Field, limits
from feedmill.errors import FeedmillWarning, remedies_of
from feedmill.formats import sampling
from feedmill.formats.arrow import shard as arrow_shard
from feedmill.formats.tables import row_groups, table_shard
from feedmill.storage.bombs import LimitError

RANDOM = np.random.default_rng(0)
IMAGE = {"_type": "Image"}
every_kind = pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.arrows"])
every_codec = pytest.mark.parametrize(
    ("name", "codec"),
    [("a.parquet", "snappy"), ("a.arrow", None), ("a.arrow", "lz4"), ("a.arrows", "zstd")],
)


def varied(rows=50):
    def column(make, kind=None):
        return pa.array([None if RANDOM.random() < 0.2 else make(n) for n in range(rows)], kind)

    return pa.table(
        {
            "a.b": np.arange(rows),
            "flag": column(lambda n: n % 3 == 0),
            "text": column(lambda n: "é" * (n % 4), pa.large_string()),
            "time": column(lambda n: n, pa.timestamp("ms", "UTC")),
            "money": column(lambda n: n, pa.decimal128(30, 2)),
            "nothing": pa.nulls(rows),
            "lists": column(
                lambda n: [[n, None], None, []][: n % 4], pa.list_(pa.list_(pa.int8()))
            ),
            "objects": column(lambda n: [{"x": n, "y": {"z": "t"}}, None][: n % 3]),
            "map": column(lambda n: [("k", [n])], pa.map_(pa.string(), pa.list_(pa.int64()))),
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(RANDOM.random((rows, 2, 3))),
            "view": column(lambda n: "v" * n, pa.string_view()),
            "word": column(lambda n: "abc"[n % 3]).dictionary_encode(),
        }
    )


@pytest.mark.parametrize("in_parts", [False, True])
@every_codec
def test_a_file_gives_what_its_table_does(tmp_path, monkeypatch, name, codec, in_parts):
    table = varied()
    if in_parts:
        monkeypatch.setattr(arrow_shard, "WHOLE_BATCH_BYTES", 0)
        monkeypatch.setattr(arrow_shard, "BATCH_BYTES", 600)
        monkeypatch.setattr(table_shard, "SMALL_FILE_BYTES", 0)
    path, expected = put(tmp_path / name, table, rows=23, compression=codec), fm.from_arrays(table)
    dataset, picks = fm.open(path), RANDOM.permutation(50)
    assert dataset.schema == expected.schema
    assert scanned(dataset) == lists(expected[:])
    assert lists(dataset[picks]) == lists(expected[picks])
    for column in expected.schema:
        assert scanned(fm.open(path, columns=[column]), 30) == {column: expected[column].tolist()}


@pytest.mark.filterwarnings("ignore:.*[Ff]eather")
@pytest.mark.parametrize("version", [1, 2])
def test_feather(tmp_path, version):
    pa.feather.write_feather(pa.table({"a": ["x", "y"]}), tmp_path / "a", version=version)
    assert scanned(fm.open(tmp_path / "a")) == {"a": ["x", "y"]}


@every_kind
def test_a_file_that_is_compressed_as_a_whole(tmp_path, name):
    content = put(tmp_path / name, {"a": [1, 2]}).read_bytes()
    (packed := tmp_path / f"b{name[1:]}.gz").write_bytes(gzip.compress(content))
    assert scanned(fm.open(packed)) == {"a": [1, 2]}


@pytest.mark.parametrize("emit_dictionary_deltas", [False, True])
def test_a_stream_whose_dictionary_changes(tmp_path, emit_dictionary_deltas):
    parts = [["a", "b"], ["a", "b", "c"], ["z"]]
    table = pa.table({"w": pa.chunked_array([pa.array(p).dictionary_encode() for p in parts])})
    path = put(tmp_path / "a.arrows", table, emit_dictionary_deltas=emit_dictionary_deltas)
    assert scanned(fm.open(path)) == {"w": list("ababcz")}


def test_a_type_that_no_batch_holds_is_refused_by_name(tmp_path):
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    path = put(tmp_path / "a.arrow", {"odd": union, "fine": [2]})
    with pytest.raises(fm.SchemaError, match=r"a\.arrow.*'odd'.*columns=") as refusal:
        fm.open(path)
    assert remedies_of(refusal.value) == ("columns",)
    assert fm.open(path, columns=["fine"])[0] == {"fine": 2}
    with pytest.raises(fm.SchemaError, match="no column 'other', only 'odd', 'fine'"):
        fm.open(path, columns=["other"])


@every_kind
def test_schema_reads_times_as_numbers_and_bytes_as_images(tmp_path, name):
    pixels = np.eye(3, dtype=np.uint8)
    path = put(tmp_path / name, {"t": pa.array([5], pa.timestamp("ms")), "p": [encoded(pixels)]})
    schema = {"t": Field("int64"), "p": Field("uint8", (3, 3), encoding="png")}
    assert lists(fm.open(path, schema=schema)[:]) == {"t": [5], "p": [pixels.tolist()]}


def test_times_of_different_units_are_not_mixed_as_numbers(tmp_path):
    for number, unit in enumerate(["ms", "us"]):
        put(tmp_path / f"{number}.parquet", {"t": pa.array([1], pa.timestamp(unit))})
    assert [time[19:] for time in fm.open(tmp_path)["t"]] == [".001", ".000001"]
    with pytest.raises(fm.SchemaError, match=r"'t' counts ms in .*0\.parquet and us in"):
        fm.open(tmp_path, schema={"t": Field("int64")})


def test_any_file_may_add_nulls_or_columns_beyond_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "WHOLE_BYTES", 0)
    for number in range(40):
        odd = {"a": pa.nulls(1), "late": [1.5]} if number == 1 else {}
        put(tmp_path / f"{number}.parquet", {"a": [number]} | odd)
    assert lists(fm.open(tmp_path)[:2]) == {"a": [[0], []], "late": [[], [1.5]]}
    with FileServer(tmp_path) as server, pytest.raises(fm.SchemaError, match="'late'.*columns="):
        fm.open(server.url)[:]


def test_images_that_differ_between_files(tmp_path):
    grey, colour = np.full((2, 3), 9, np.uint8), np.full((8, 8, 3), 128, np.uint8)
    for number, blob in enumerate([encoded(grey), encoded(colour, "jpeg")]):
        put(tmp_path / f"{number}.parquet", with_features({"i": image_cells([blob])}, i=IMAGE))
    assert [image.shape for image in fm.open(tmp_path)["i"]] == [(2, 3, 3), (8, 8, 3)]
    assert fm.open(tmp_path, columns=["i/path"])["i/path"].tolist() == ["a", "a"]
    put(tmp_path / "2.parquet", with_features({"i": image_cells([None])}, i=IMAGE))
    assert fm.open(tmp_path)["i"].lengths.tolist() == [1, 1, 0]


@pytest.mark.parametrize("format", ["jpeg", "png", "webp"])
def test_images_are_turned_upright_unless_feedmill_wrote_them(tmp_path, format):
    (exif := Image.Exif())[0x0112] = 6
    blob = encoded(np.zeros((8, 16, 3), np.uint8), format, exif=exif)
    path = put(tmp_path / "a.parquet", with_features({"i": image_cells([blob])}, i=IMAGE))
    assert fm.open(path)[0]["i"].shape == (16, 8, 3)
    if format != "webp":
        schema = {"i": Field("uint8", (8, 16, 3), encoding=format)}
        fm.write({"i": [blob]}, tmp_path / "b.parquet", schema=schema)
        assert fm.open(tmp_path / "b.parquet")[0]["i"].shape == (8, 16, 3)


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0xFF
    path.write_bytes(content)


def test_a_damaged_row_group(tmp_path, cache):
    table = {"a": np.arange(300), "b": np.arange(300)}
    path = put(tmp_path / "a.parquet", table, rows=100, write_page_checksum=True)
    flip(path, pq.read_metadata(path).row_group(1).column(1).data_page_offset - 9)
    with pytest.raises(fm.FormatError, match=r"record 100: row group 1 \(rows 100 to 199\).*skip"):
        scanned(fm.open(path))
    assert len(fm.open(path, columns=["a"], on_error="skip")["a"]) == 300
    kept = [*range(100), *range(200, 300)]
    with pytest.warns(FeedmillWarning, match="row group 1"):
        dataset = fm.open(path, on_error="skip")
    assert scanned(dataset)["b"] == kept
    assert dataset[[150, 3]]["b"].tolist() == [250, 3]
    blocks = fm.Loader(dataset, 64, shuffle="blocks")
    assert sorted(np.concatenate([batch["a"] for batch in blocks])) == kept
    report = fm.verify(path)
    assert (report.records, [problem.record for problem in report.problems]) == (200, [100])


@pytest.mark.parametrize("name", ["a.arrow", "a.arrows"])
def test_a_cut_arrow_file_keeps_its_whole_batches(tmp_path, name):
    path = put(tmp_path / name, {"a": np.arange(3000)}, rows=1000)
    os.truncate(path, 20_000)
    with pytest.raises(fm.FormatError, match=r"record 2000.*cut short"):
        fm.open(path)
    with pytest.warns(FeedmillWarning, match="cut short"):
        assert fm.open(path, on_error="skip")["a"].tolist() == list(range(2000))


@every_kind
def test_text_that_is_no_utf8_and_files_that_are_something_else(tmp_path, name):
    path = put(tmp_path / name, {"a": pa.array([b"\xff"]).view(pa.string())})
    with pytest.raises(fm.FormatError, match="UTF8"):
        fm.open(path)[:]
    path.write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(fm.FormatError, match="git lfs pull"):
        fm.open(path)


def repeated(rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), ["x" * 100_000])


@pytest.mark.parametrize(
    ("name", "column", "options"),
    [
        ("a.parquet", lambda: pa.array([bytes(4 << 20)]), {"compression": "zstd"}),
        ("a.parquet", lambda: pa.nulls(3 << 20, pa.int8()), {"max_rows_per_page": 1 << 20}),
        ("a.parquet", lambda: repeated(20_000), {"store_schema": False, "compression": "zstd"}),
        ("a.parquet", lambda: repeated(20_000), {"compression": "zstd"}),
        ("a.arrow", lambda: pa.array([bytes(4 << 20)]), {"compression": "zstd"}),
        ("a.arrows", lambda: repeated(20_000), {}),
        ("a.arrows", lambda: pa.nulls(1 << 30), {}),
        ("a.arrows", lambda: pa.RunEndEncodedArray.from_arrays([20_000], ["x" * 100_000]), {}),
    ],
)
def test_bombs(tmp_path, monkeypatch, name, column, options):
    monkeypatch.setattr(limits, "TRUSTED_BYTES", 1 << 20)
    path = put(tmp_path / name, {"a": column()}, **options)
    for on_error in ("raise", "skip"):
        with pytest.raises(LimitError, match="bomb"):
            list(fm.Loader(fm.open(path, on_error=on_error), 1000))


def test_no_file_is_written_that_would_pass_for_a_bomb(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TRUSTED_BYTES", 1 << 20)
    with pytest.raises(LimitError, match="a reader would refuse"):
        fm.write({"a": np.zeros((100, 10_000))}, tmp_path / "a.parquet")
    assert not any(tmp_path.iterdir())


@every_codec
def test_one_large_group_is_read_in_parts_with_no_copy(tmp_path, monkeypatch, cache, name, codec):
    monkeypatch.setattr(arrow_shard, "WHOLE_BATCH_BYTES", 8 << 20)
    words = pa.array(["a", "b"] * 5000).dictionary_encode()
    table = {"word": words, "a": [RANDOM.bytes(4000) for _ in range(10_000)]}
    path = put(tmp_path / name, table, compression=codec)
    sizes, read = [], row_groups.ArrowInput.range
    monkeypatch.setattr(
        row_groups.ArrowInput, "range", lambda *given: sizes.append(given[2]) or read(*given)
    )
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in fm.Loader(fm.open(path), 100, workers=0)]
    assert len(held) == 100
    assert max(held) < 25 << 20
    assert max(sizes) < 6 << 20
    assert sum(file.stat().st_size for file in cache.rglob("*.*")) < 10_000


@every_codec
def test_only_the_wanted_columns_are_fetched(tmp_path, name, codec):
    cells = [{"large": RANDOM.bytes(20_000), "small": n} for n in range(200)]
    table = {"n": np.arange(200), "s": cells}
    path, wanted = (
        put(tmp_path / name, table, rows=100, compression=codec),
        ["n", "s/small"][: 1 + ("parq" in name)],
    )
    with FileServer(tmp_path) as server:
        found = scanned(fm.open(f"{server.url}/{name}", columns=wanted), 64)
        assert found == {column: list(range(200)) for column in wanted}
        assert sum(seen.size for seen in server.reads()) < path.stat().st_size / 10


def big_endian_stream(columns):
    """pyarrow writes only the machine's order, so the schema gets a new table of its fields."""
    swapped = pa.table({name: values.byteswap() for name, values in columns.items()})
    header = bytearray(swapped.schema.serialize().to_pybytes()[8:])

    def number(code, at):
        return struct.unpack_from(code, header, at)[0]

    root = number("<I", 0)
    pointer = root + number("<H", root - number("<i", root) + 8)
    schema = pointer + number("<I", pointer)
    fields = number("<H", schema - number("<i", schema) + 6)
    struct.pack_into("<i", header, schema, schema - len(header))
    header += struct.pack("<4Hq", 8, 4, len(header) + 8 - schema, fields, 1)
    [batch] = swapped.to_batches()
    return b"\xff" * 4 + struct.pack("<I", len(header)) + header + batch.serialize().to_pybytes()


@pytest.mark.parametrize("whole_bytes", [1 << 20, 16])
def test_big_endian_arrow(tmp_path, monkeypatch, whole_bytes):
    monkeypatch.setattr("feedmill.formats.arrow.shard.WHOLE_BATCH_BYTES", whole_bytes)
    columns = {"a": np.arange(9, dtype=np.int32), "b": np.arange(9) / 7}
    (tmp_path / "a.arrows").write_bytes(big_endian_stream(columns))
    found = fm.open(tmp_path / "a.arrows")[:]
    assert {n: c.tolist() for n, c in found.items()} == {n: c.tolist() for n, c in columns.items()}


def test_a_palette_gives_its_indices_to_a_field_of_one_channel(tmp_path, monkeypatch):
    monkeypatch.setattr("feedmill.formats.tables.table_shard.SMALL_FILE_BYTES", 0)
    mask = Image.new("P", (2, 1), 1)
    mask.putpalette([0, 0, 0, 0, 128, 0])
    mask.save(out := io.BytesIO(), "png")
    table = pa.table({"mask": image_cells([out.getvalue()] * 3)})
    features = '{"info": {"features": {"mask": {"_type": "Image"}}}}'
    path = put(tmp_path / "a.parquet", table.replace_schema_metadata({"huggingface": features}))
    assert fm.open(path)["mask"][0].tolist() == [[[0, 128, 0]] * 2]
    data = fm.open(path, schema={"mask": fm.Field("uint8", (1, 2), encoding="png")})
    assert lists(data[:]) == scanned(data) == {"mask": [[[1, 1]]] * 3}
