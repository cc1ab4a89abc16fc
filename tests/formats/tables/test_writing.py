"""What feedmill writes as Parquet and Arrow, as pyarrow sees it."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from arrow_tools import lists

import feedmill as fm

COLUMNS = {"n": np.arange(500), "text": np.array(["é" * (n % 9) for n in range(500)], object)}
ROWS = lists(COLUMNS)


@pytest.mark.parametrize("codec", [None, "zstd", "gzip", "brotli", "lz4", "none"])
def test_parquet_has_its_codec_and_page_checksums(tmp_path, codec):
    fm.write(COLUMNS, path := tmp_path / "a.parquet", compression=codec)
    assert pq.read_table(path).to_pydict() == ROWS
    chunk = pq.read_metadata(path).row_group(0).column(0)
    assert chunk.compression == {None: "SNAPPY", "none": "UNCOMPRESSED"}.get(
        codec, str(codec).upper()
    )
    content = bytearray(path.read_bytes())
    content[chunk.data_page_offset - 20] ^= 1
    path.write_bytes(content)
    with pytest.raises(OSError, match="page integrity"):
        pq.read_table(path, page_checksum_verification=True)


@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
@pytest.mark.parametrize("name", ["a.arrow", "a.feather", "a.arrows"])
def test_the_suffix_chooses_between_a_file_and_a_stream(tmp_path, name, codec):
    fm.write(COLUMNS, tmp_path / name, compression=codec)
    begin = pa.ipc.open_stream if name == "a.arrows" else pa.ipc.open_file
    assert begin(tmp_path / name).read_all().to_pydict() == ROWS
    assert lists(fm.open(tmp_path / name)[:]) == ROWS


def test_a_saved_folder_lists_the_files_that_replaced_its_last(tmp_path):
    for shards in (3, 2):
        fm.write(COLUMNS, tmp_path, format="arrow", split="train", shards=shards, overwrite=True)
    listed = json.loads((tmp_path / "train/state.json").read_text())["_data_files"]
    assert [entry["filename"] for entry in listed] == sorted(
        path.name for path in tmp_path.glob("train/*.arrow")
    )
    assert json.loads((tmp_path / "dataset_dict.json").read_text()) == {"splits": ["train"]}
    assert lists(fm.open(tmp_path, split="train")[:]) == ROWS


def test_a_table_is_written_as_it_is_read(tmp_path, oracle):
    for number, table in enumerate([pa.table(ROWS), oracle("pandas").DataFrame(ROWS)]):
        [path] = fm.write(table, tmp_path / f"{number}.parquet")
        assert pq.read_table(path).to_pydict() == ROWS


def test_pyarrow_opens_the_folder(tmp_path):
    fm.write({"a": np.arange(6)}, tmp_path, format="parquet", split="train", shards=2)
    assert (tmp_path / ".train.parquet.feedmill.json").exists()
    assert pq.read_table(tmp_path).to_pydict() == {"a": list(range(6))}
