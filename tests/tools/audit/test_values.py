"""Rows that are no images, labels, damage and `keep`."""

import json
from collections import defaultdict

import numpy as np
import pytest

import feedmill as fm
from feedmill.errors import FeedmillWarning
from feedmill.tools.audit import groups


def found(audit, kind="duplicates"):
    return [[(m["split"], m["row"]) for m in group] for group in audit.as_dict()[kind]]


def rows(audit, kind="duplicates"):
    return [[row for _, row in group] for group in found(audit, kind)]


@pytest.mark.parametrize("seed", range(2))
def test_groups_are_those_of_a_dict_of_the_rows(seed):
    random = np.random.default_rng(seed)
    table = {
        "n": random.integers(0, 2, 5000).tolist(),
        "pair": random.integers(0, 2, (5000, 2)).tolist(),
        "word": random.choice(["", "a", "猫"], 5000).tolist(),
        "tokens": [random.integers(0, 3, n).tolist() for n in random.integers(0, 5, 5000)],
        "nested": [[[[1], [2, 3]], [[1, 2], [3]], [[1, 2, 3]]][n % 3] for n in range(5000)],
    }
    expected = defaultdict(list)
    for row, values in enumerate(zip(*table.values(), strict=True)):
        expected[repr(values)].append(row)
    audit = fm.audit(fm.from_arrays(table))
    assert rows(audit) == [group for group in expected.values() if len(group) > 1]
    assert rows(audit, "near_duplicates") == rows(audit)
    assert np.flatnonzero(audit.keep()).tolist() == [group[0] for group in expected.values()]


def test_joining_groups_equals_a_plain_union_find():
    left, right = np.random.default_rng(0).integers(0, 500, (2, 300))
    expected = np.arange(500)
    for a, b in zip(left, right, strict=True):
        expected[expected == max(expected[[a, b]])] = min(expected[[a, b]])
    assert groups.joined(np.arange(500), left, right).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("a", "b", "are_equal"),
    [
        (np.int32([7]), np.float32([7]), True),
        ([0.0], [-0.0], True),
        (np.float32([np.nan]), [-np.nan], True),
        (["é"], ["é".encode()], True),
        ([5], fm.Ragged.from_rows([[5]]), True),
        ([[1, 2]], fm.Ragged.from_rows([[1, 2]]), True),
        ([2**60], [2**60 + 1], False),
        ([[1, 2]], [[2, 1]], False),
        ([[1, 0]], [[1]], False),
        ([1 + 2j], [1 + 3j], False),
        (["1"], [1], False),
    ],
)
def test_values_count_and_not_how_they_are_stored(a, b, are_equal):
    audit = fm.audit({"train": fm.from_arrays(x=a), "test": fm.from_arrays(x=b)})
    assert found(audit, "leaks") == [[("train", 0), ("test", 0)]] * are_equal
    assert audit.ok == (not are_equal)


def test_column_chooses_and_an_id_is_pointed_out():
    data = fm.from_arrays(idx=[0, 1, 2], a=["x", "x", "x"], b=["y", "z", "y"], label=[0, 1, 0])
    report = fm.audit(data).as_dict()
    assert report["ok"] and report["columns"] == ["idx", "a", "b"]
    assert "'idx'" in report["notes"][0]
    assert rows(fm.audit(data, column="a"), "label_conflicts") == [[0, 1, 2]]
    both = fm.audit(data, column=["a", "b"])
    assert (rows(both), rows(both, "label_conflicts")) == ([[0, 2]], [])
    with pytest.raises(fm.SchemaError, match="no column 'c'"):
        fm.audit(data, column="c")


def labelled(text, label, classes):
    schema = {"text": fm.Field(str), "label": fm.Field("int64", classes=classes)}
    return fm.from_arrays(text=text, label=label).map(dict, schema=schema)


def test_classes_are_compared_by_name_and_no_label_conflicts_with_none():
    audit = fm.audit(
        {
            "train": labelled(["a", "b", "c", "d"], [0, 1, 2, 2], ["cat", "dog", "eel"]),
            "val": labelled(["a", "b", "c"], [1, 1, -1], ["dog", "cat"]),
            "test": fm.from_arrays(text=["d"]),
        }
    )
    assert len(found(audit, "leaks")) == 4
    assert found(audit, "label_conflicts") == [[("train", 1), ("val", 1)]]
    assert audit.as_dict()["missing_classes"] == [{"split": "val", "classes": ["dog", "eel"]}]


def test_lists_of_labels_are_sets():
    data = fm.from_arrays(text=["a", "a", "b", "b"], labels=[[1, 2], [2, 1, 1], [1], [1, 2]])
    assert rows(fm.audit(data), "label_conflicts") == [[2, 3]]


def test_imbalance_is_mentioned_but_is_no_fault():
    report = fm.audit(fm.from_arrays(x=np.arange(22), label=["a"] * 20 + ["b"] * 2)).as_dict()
    (entry,) = report["imbalance"]
    assert report["ok"] and entry["smallest"] == {"class": "b", "rows": 2}
    assert not fm.audit(fm.from_arrays(x=[1, 2, 3], label=[0, 0, 1])).as_dict()["imbalance"]


def test_keep_prefers_test_then_validation_whatever_the_order():
    parts = {"train": "abcdd", "validation": "bce", "test": "ccf"}
    audit = fm.audit({name: fm.from_arrays(text=list(text)) for name, text in parts.items()})
    kept = {name: "".join(np.array(list(text))[audit.keep(name)]) for name, text in parts.items()}
    assert kept == {"train": "ad", "validation": "be", "test": "cf"}
    assert audit.keep("val").tolist() == [True, False, True]
    with pytest.raises(ValueError, match="no split 'dev'"):
        audit.keep("dev")


def test_empty_splits_and_wrong_arguments():
    data = fm.from_arrays(image=np.zeros((1, 28, 28), np.uint8))
    assert fm.audit({"train": data.select([]), "test": data}).keep("train").shape == (0,)
    assert fm.audit(data.select([])).ok
    with pytest.raises(TypeError, match="a dict such as"):
        fm.audit({"x": [1, 2]})


@pytest.fixture
def records(tmp_path):
    path = tmp_path / "a.tfrecord"
    fm.write(fm.from_arrays(text=[f"row {n % 90:03}" for n in range(100)]), path)
    return path


def test_a_damaged_record_is_listed_and_keeps_its_number(records):
    records.write_bytes(records.read_bytes().replace(b"row 050", b"row 05x"))
    audit = fm.audit(records)
    (damage,) = json.loads(json.dumps(audit.as_dict()))["damaged"]
    assert damage["row"] == 50 and "a.tfrecord, record 50" in damage["error"]
    assert rows(audit) == [[n, n + 90] for n in range(10)]
    assert np.flatnonzero(~audit.keep()).tolist() == [50, *range(90, 100)]


@pytest.mark.parametrize("has_sidecar", [True, False])
def test_damage_that_stops_plain_reading_costs_only_its_rows(records, has_sidecar):
    if not has_sidecar:
        records.with_name("a.tfrecord.feedmill.json").unlink()
    content = bytearray(records.read_bytes().replace(b"row 070", b"row 07x"))
    content[len(content) // 100 * 50] ^= 1  # The length of a record.
    records.write_bytes(content)
    with pytest.warns(FeedmillWarning):
        audit, data = fm.audit(records), fm.open(records, on_error="skip")
    assert {entry["row"] for entry in audit.as_dict()["damaged"]} - {None} == {50, 70}
    assert rows(audit) == [[n, n + 90] for n in range(10)]
    kept = data.select(audit.keep())["text"]
    assert [int(text[4:]) for text in kept] == sorted(set(range(90)) - {50, 70})


def test_a_dataset_that_cannot_be_read_to_its_end_says_so(records):
    content = bytearray(records.read_bytes())
    content[len(content) // 100 * 50] ^= 1
    records.write_bytes(content)
    audit = fm.audit(fm.open(records))
    assert not audit.keep()[50:].any() and "record 50" in audit.as_dict()["damaged"][0]["error"]
