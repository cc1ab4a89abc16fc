"""What two ranks see under Accelerate, unbroken and resumed."""

import json
from pathlib import Path

import pytest
from ranks import outputs_of

PROGRAM = Path(__file__).with_name("programs") / "under_accelerate.py"
ALL = list(range(35))


@pytest.fixture(scope="module")
def results(installed, tmp_path_factory):
    installed("accelerate")
    outputs = outputs_of(PROGRAM, tmp_path_factory.mktemp("accelerate"))
    first, second = (json.loads(output.splitlines()[-1]) for output in outputs)
    assert first == second  # All that they tell was gathered.
    return first


def rows_of(steps):
    return [row for rows, _ in steps for row in rows]


def test_a_loader_made_before_the_accelerator_gives_each_row_once_an_epoch(results):
    assert not results["had a group"]
    epochs = [rows_of(results["plain"]["seen"][n : n + 5]) for n in (0, 5, 10)]
    assert [sorted(rows) for rows in epochs] == [ALL] * 3
    assert len(set(map(tuple, epochs))) == 3


def test_a_mixtures_last_batch_is_gathered_whole(results):
    rows = rows_of(results["balanced"]["seen"])
    assert (len(rows), sum(row >= 30 for row in rows)) == (120, 60)


@pytest.mark.parametrize("run", ["plain", "balanced"])
def test_accumulation_ends_with_each_epoch(results, run):
    assert results[run]["synced"] == [False, True, False, True, True] * 3


@pytest.mark.parametrize("run", ["plain", "balanced"])
@pytest.mark.parametrize("steps", [7, 10])
def test_a_registered_loader_goes_on_as_if_unbroken(results, run, steps):
    unbroken, resumed = results[run], results[run]["resumed"][str(steps)]
    assert resumed["seen"] == unbroken["seen"][steps:]
    assert resumed["weights"] == unbroken["weights"]


def test_skipping_to_a_step(results):
    expected = results["plain"]["seen"][7:]
    assert results["skipped"]["seen"] == results["skipped early"]["seen"] == expected
    assert "set_epoch(epoch, step=n)" in results["skip_first_batches"]


def test_gathering_for_metrics(results):
    assert results["names"] == [f"n{n}" for n in ALL]
    assert (results["dropped"], results["nested"]) == (ALL[:32], ALL)
    assert not results["is in a loop"]
    assert results["blocks"] and all("'_valid'" in message for message in results["blocks"])


def test_device_placement(results):
    assert results["devices"] == [["cpu"] * 3, ["meta"] * 3]


def test_the_manual(results):
    assert results["manual"] == 301
