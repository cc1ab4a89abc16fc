"""Other people's Parquet and Arrow files give what pyarrow reads from them."""

import datetime
import decimal
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from arrow_tools import at_path, atoms, lists
from PIL import Image
from remote_servers import FileServer

import feedmill as fm

ODD = ("datapage_v1-corrupt-checksum.parquet", "int96_from_spark.parquet")


def by_pyarrow(path):
    if path.suffix == ".parquet":
        return pq.ParquetFile(path).read()
    is_file = path.read_bytes().startswith(b"ARROW1")
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(path).read_all()


def comparable(ours, theirs):
    if isinstance(theirs, decimal.Decimal):
        return decimal.Decimal(ours)
    if isinstance(theirs, datetime.datetime):
        return datetime.datetime.fromisoformat(ours)
    return datetime.date.fromisoformat(ours) if isinstance(theirs, datetime.date) else ours


def test_every_file(real_data):
    paths = [*real_data.glob("parquet/**/*.parquet"), *real_data.glob("arrow/**/*.arrow")]
    assert len(paths) > 25
    for path in (path for path in paths if path.name not in ODD):
        table, dataset = by_pyarrow(path), fm.open(path, decode=False)
        assert len(dataset) == len(table), path
        assert list(dict.fromkeys(n.split("/")[0] for n in dataset.schema)) == table.column_names
        picks = np.random.default_rng(0).permutation(len(table))[:40]
        in_order = dataset[:]
        for name, column in dataset[picks].items():
            top, *inner = name.split("/")
            inner = ["bytes"] if dataset.schema[name].dtype is bytes and "image" in top else inner
            for row, ours, cell in zip(picks, column, table[top].take(picks), strict=True):
                expected = atoms(at_path(cell.as_py(), inner))
                assert atoms(ours) == atoms(in_order[name][row])
                assert len(atoms(ours)) == len(expected), (path, name)
                assert list(map(comparable, atoms(ours), expected)) == expected, (path, name)


def test_page_checksums_that_do_not_match(real_data):
    path = real_data / "parquet/parquet-testing" / ODD[0]
    with pytest.raises(fm.FormatError, match=r"corrupt-checksum.*row group 0.*CRC"):
        fm.open(path)[:]
    assert not fm.verify(path).ok


def test_sparks_times_beyond_the_range_of_nanoseconds(real_data):
    """The values are those that the file's makers list, in microseconds."""
    given = [1704141296123456, 1704070800000000, 253402225200000000, 1735599600000000]
    times = np.array([*given, 9089380393200000000], "M8[us]")
    column = fm.open(real_data / "parquet/parquet-testing" / ODD[1])["a"]
    assert column.values.tolist() == [f"{time}000" for time in times]
    assert column.lengths.tolist() == [1, 1, 1, 1, 0, 1]


def test_folders(real_data):
    def read(name):
        return lists(fm.open(real_data / "parquet" / name)[:])

    assert read("delta-rs-escaped-partition") == {"y": [1, 2], "x": ["A/A", "B B"]}
    with FileServer(real_data / "parquet/delta-rs-escaped-partition") as server:
        assert fm.open(server.url)["x"].tolist() == ["A/A", "B B"]
    assert read("delta-rs-null-partition") == {"v": [1, 2], "k": [["A"], []]}
    assert len(read("fastparquet-spark-empty-part")["id"]) == 2
    assert fm.splits(real_data / "parquet/ner-entity-mapper") == ["train", "test", "validation"]
    assert fm.splits(real_data / "arrow/maslegalbench") == ["train"]


def test_saved_images(real_data):
    dataset = fm.open(folder := real_data / "arrow/lerobot-pusht")
    cell = by_pyarrow(folder / "data-00000-of-00001.arrow")["observation.image"][160]
    expected = np.asarray(Image.open(io.BytesIO(cell["bytes"].as_py())))
    np.testing.assert_array_equal(dataset[160]["observation.image"], expected)
    assert dataset.schema["action"] == fm.Field("float32", (2,))
