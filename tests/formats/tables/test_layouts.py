"""Which files are which split, and the columns that folders add."""

import json
import shutil
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from arrow_tools import encoded, image_cells, lists, put
from remote_servers import FileServer

import feedmill as fm
from feedmill.errors import FeedmillWarning

PIXELS = np.arange(12, dtype=np.uint8).reshape(3, 4)


def numbered(folder, *names):
    for number, name in enumerate(names):
        put(folder / name, {"n": [number]})
    return folder


def by_split(place):
    return {s: fm.open(place, split=s)["n"].tolist() for s in fm.splits(place) or [None]}


@pytest.mark.parametrize(
    "expected",
    [
        {"train": ["data/train-00000-of-00002.parquet", "data/train-00001-of-00002.parquet"]},
        {"train": [f"data/train-0000{n}-of-00002-{'ab'[n] * 16}.parquet" for n in (0, 1)]},
        {s: [f"data/{s}-00000-of-00001.parquet"] for s in ("train_sft", "train_gen", "unlabelled")},
        {s: [f"mnli/{s}-00000-of-00001.parquet"] for s in ("train", "test_a", "test_b")},
        {s: [f"mnist-{s}-00000-of-00001.parquet"] for s in ("train", "test")},
        {s: [f"default/{s}/0000.parquet", f"default/{s}/0001.parquet"] for s in ("train", "extra")},
        {"train": ["default/partial-train/0000.parquet"]},
        {f"{c}.train": [f"{c}/train/0000.parquet"] for c in ("en", "fr")},
        {f"{c}.test": [f"{c}/test-00000-of-00001.parquet"] for c in ("en", "fr")},
        {s: [f"{s}.parquet"] for s in ("train", "test")},
        {s: [f"split={s}/part-0.parquet"] for s in ("train", "test")},
        {None: ["source=dev/part-0.parquet", "source=web/part-0.parquet"]},
        {None: ["year=1/000000_0", "year=2/000000_0"]},
    ],
    ids=lambda expected: next(iter(expected.values()))[0],
)
def test_names_tell_the_splits(tmp_path, expected):
    names = [name for own in expected.values() for name in own]
    found = by_split(numbered(tmp_path, *names))
    assert found == {split: list(map(names.index, own)) for split, own in expected.items()}


HEADER = """---
license: mit
configs:
- config_name: small
  default: true
  data_files:
  - split: train
    path: [b/*.parquet, ./a/test.parquet]
  - {split: absent, path: c/*}
- config_name: all
  data_files: "**/*.parquet"
- config_name: inner
  data_dir: a
---
# A title
"""


def test_the_readme_decides_first(tmp_path):
    numbered(tmp_path, "a/test.parquet", "a/train.parquet", "b/other.parquet")
    (tmp_path / "README.md").write_text(HEADER)
    inner = {"inner.test": [0], "inner.train": [1]}
    assert by_split(tmp_path) == {"train": [2, 0], "all.train": [0, 1, 2], **inner}
    (tmp_path / "README.md").write_text("---\nconfigs: [\n---\n")
    with pytest.warns(FeedmillWarning, match="no YAML"):
        assert "test" in fm.splits(tmp_path)


def test_the_readme_names_images_and_classes(tmp_path):
    put(tmp_path / "train.parquet", {"a": image_cells([encoded(PIXELS)]), "b": [1], "c": [[0]]})
    (tmp_path / "README.md").write_text(
        "---\ndataset_info:\n  features:\n  - {name: a, dtype: image}\n"
        "  - {name: b, dtype: {class_label: {names: {'0': cat, '1': dog}}}}\n"
        "  - {name: c, sequence: {class_label: {names: [x]}}}\n---\n"
    )
    dataset = fm.open(tmp_path)
    np.testing.assert_array_equal(dataset[0]["a"], PIXELS)
    assert [field.classes for field in dataset.schema.values()] == [None, ("cat", "dog"), ("x",)]


def test_partitions(tmp_path):
    null = "__HIVE_DEFAULT_PARTITION__"
    folders = ["y=2024/id=007/k=1", "y=-3/id=a%2Fb c/k=" + null]
    numbered(tmp_path, *(f"{folder}/part-0.parquet" for folder in folders), "_metadata.parquet")
    expected = {"n": [1, 0], "y": [-3, 2024], "id": ["a/b c", "007"], "k": [[], [1]]}
    order = np.argsort(fm.open(tmp_path)["y"])
    assert lists(fm.open(tmp_path)[order]) == expected
    assert lists(fm.open(tmp_path / "*/*/*/*.parquet")[order]) == expected
    assert lists(fm.open(tmp_path, columns=["id"])[order]) == {"id": expected["id"]}
    assert list(fm.open(tmp_path / "y=2024").schema) == ["n", "id", "k"]
    with FileServer(tmp_path) as server:
        assert lists(fm.open(server.url)[order]) == expected


def test_a_partition_that_the_files_hold_too(tmp_path):
    put(tmp_path / "x=1.5/0.parquet", {"x": [1.5]})
    assert lists(fm.open(tmp_path)[:]) == {"x": [1.5]}


def delta(folder, *commits, first=0):
    (folder / "_delta_log").mkdir(exist_ok=True)
    for version, actions in enumerate(commits, first):
        (folder / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))
    return folder


def metadata(**configuration):
    schema = json.dumps({"fields": [{"name": "k", "type": "string"}]})
    return {"metaData": {"schemaString": schema, "configuration": configuration}}


def add(number, **more):
    return {"add": {"path": f"k={number}/0.parquet", "partitionValues": {"k": str(number)}, **more}}


def test_a_delta_table_is_what_its_log_lists(tmp_path):
    numbered(tmp_path, *(f"k={number}/0.parquet" for number in range(3)))
    delta(tmp_path, [metadata(), add(0)], [add(2)])
    assert lists(fm.open(tmp_path)[:]) == {"n": [0, 2], "k": ["0", "2"]}
    shutil.rmtree(tmp_path / "k=2")
    with pytest.raises(fm.FormatError, match="missing: k=2/0"):
        fm.open(tmp_path)


def test_a_delta_log_that_begins_with_a_checkpoint(tmp_path):
    delta(numbered(tmp_path, *(f"k={n}/0.parquet" for n in range(3))), [add(2)], first=11)
    with pytest.raises(fm.FormatError, match="commit 0 is missing"):
        fm.open(tmp_path)
    values = pa.map_(pa.string(), pa.string())
    kind = pa.struct([("path", pa.string()), ("partitionValues", values)])
    columns = {"add": pa.array([add(1)["add"]], kind), "remove": pa.nulls(1, kind)}
    put(tmp_path / f"_delta_log/{10:020}.checkpoint.parquet", columns)
    assert fm.open(tmp_path)["n"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ({"remove": {"path": "k=0/0.parquet"}}, "removes k=0"),
        (add(0, deletionVector={"cardinality": 1}), "marks rows as deleted"),
        (metadata(**{"delta.columnMapping.mode": "name"}), "under other names"),
    ],
)
def test_a_delta_table_whose_files_are_not_the_table(tmp_path, action, words):
    delta(numbered(tmp_path, "k=0/0.parquet", "k=1/0.parquet"), [add(0), add(1)], [action])
    for place in (tmp_path, tmp_path / "k=0", tmp_path / "*/*.parquet"):
        with pytest.raises(fm.FormatError, match=f"Delta table.*{words}.*list of the files"):
            fm.open(place, on_error="skip")
    assert len(fm.open([tmp_path / "k=0/0.parquet", tmp_path / "k=1/0.parquet"])) == 2


def test_a_saved_folder_is_what_its_state_lists(tmp_path):
    for split in ("train", "odd"):
        numbered(tmp_path / split, "b.arrow", "a.arrow", "cache-1.arrow")
        state = {"_data_files": [{"filename": "b.arrow"}, {"filename": "a.arrow"}]}
        (tmp_path / split / "state.json").write_text(json.dumps(state))
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train", "odd"]}')
    assert by_split(tmp_path) == {"train": [0, 1], "odd": [0, 1]}
    (tmp_path / "odd/a.arrow").unlink()
    with pytest.raises(fm.FormatError, match=r"lists a\.arrow, which is missing"):
        fm.open(tmp_path, split="odd")


@pytest.mark.parametrize("is_zipped", [False, True])
def test_beside_other_formats(tmp_path, is_zipped):
    def opened(folder):
        if not is_zipped:
            return fm.open(folder)
        with zipfile.ZipFile(folder.with_suffix(".zip"), "w") as archive:
            for path in folder.rglob("*.*"):
                archive.write(path, path.relative_to(folder))
        return fm.open(folder.with_suffix(".zip"))

    pictures, tables = numbered(tmp_path / "a", "stray.parquet"), tmp_path / "b"
    for name in ("cat/1.png", "cat/2.png", "dog/3.png"):
        (pictures / name).parent.mkdir(exist_ok=True)
        (pictures / name).write_bytes(encoded(PIXELS))
    assert opened(pictures)["label"].tolist() == [0, 0, 1]
    put(tables / "big.parquet", {"n": np.random.default_rng(0).random(50_000)})
    (tables / "sample_submission.csv").write_text("id,answer\n1,2\n")
    (tables / "logo.png").write_bytes(encoded(PIXELS))
    assert len(opened(tables)) == 50_000


def test_json_lines_follow_the_header_too(tmp_path):
    configs = "".join(f"- config_name: {c}\n  data_files: {c}/*\n" for c in ("de", "en"))
    (tmp_path / "README.md").write_text(f"---\nconfigs:\n{configs}---\n")
    for number, config in enumerate(("de", "en")):
        (tmp_path / config).mkdir()
        (tmp_path / config / "train.jsonl").write_text(json.dumps({"n": number}))
    assert by_split(tmp_path) == {"de.train": [0], "en.train": [1]}


def test_a_listed_file_that_is_missing_is_told(tmp_path):
    files = "  - split: train\n    path: [a.parquet, b.parquet]\n"
    (tmp_path / "README.md").write_text(f"---\nconfigs:\n- data_files:\n{files}---\n")
    with pytest.warns(FeedmillWarning, match="b.parquet"):
        assert len(fm.open(numbered(tmp_path, "a.parquet"))) == 1


@pytest.mark.parametrize(
    ("texts", "dtype", "expected"),
    [("1 2", str, ["1", "2"]), ("01 02", "int8", [1, 2]), ("1.5 2", "float64", [1.5, 2])],
)
def test_a_partition_takes_the_type_that_is_asked_for(tmp_path, texts, dtype, expected):
    numbered(tmp_path, *(f"k={text}/part.parquet" for text in texts.split()))
    assert fm.open(tmp_path, schema={"k": fm.Field(dtype)})["k"].tolist() == expected


@pytest.mark.parametrize("suffix", ["arrow", "jsonl", "csv"])
def test_other_tables_do_not_drop_their_partitions_silently(tmp_path, suffix):
    for number in (1, 2):
        fm.write({"n": [number]}, tmp_path / f"k={number}" / f"part.{suffix}")
    with pytest.warns(FeedmillWarning, match=r"pattern='k=\{k\}/\*'"):
        fm.open(tmp_path)
    assert fm.open(tmp_path, pattern="k={k}/*")["k"].tolist() == [1, 2]


def test_a_file_without_rows_has_no_say_in_the_types(tmp_path):
    put(tmp_path / "part-0.parquet", {"n": pa.array([], pa.float64())})
    put(tmp_path / "part-1.parquet", {"n": ["a"], "m": [1]})
    data = fm.open(tmp_path)
    assert data.schema == {"n": fm.Field(str), "m": fm.Field("int64")}
    assert [batch["n"].tolist() for batch in fm.Loader(data, 2)] == [["a"]]
