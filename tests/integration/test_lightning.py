"""What two ranks see under Lightning, unbroken and resumed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ranks import loopback_settings

PROGRAM = Path(__file__).with_name("programs") / "under_lightning.py"
RUNS = ["epochs", "validated", "steps", "validated steps", "blocks", "balanced"]
ALL = list(range(22))


@pytest.fixture(scope="module")
def ranks(installed, tmp_path_factory):
    installed("lightning")
    folder = tmp_path_factory.mktemp("lightning")
    # The second rank holds the pipe too, so this waits for both.
    command, env = [sys.executable, PROGRAM, folder], os.environ | loopback_settings()
    subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True, timeout=200)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


def rows_of(*steps):
    return [row for some in steps for rows, _ in some for row in rows]


@pytest.mark.parametrize("run", RUNS[:-1])
def test_each_row_comes_once_an_epoch(ranks, run):
    assert [rank["had a group"] for rank in ranks] == [False, False]
    epochs = [rows_of(*(rank[run]["trained"][n : n + 3] for rank in ranks)) for n in (0, 3, 6)]
    assert [sorted(rows) for rows in epochs] == [ALL] * 3
    assert len(set(map(tuple, epochs))) == 3


def test_classes_are_balanced(ranks):
    rows = rows_of(*(rank["balanced"]["trained"] for rank in ranks))
    assert (len(rows), sum(row >= 20 for row in rows)) == (72, 36)


@pytest.mark.parametrize("run", RUNS)
def test_a_run_goes_on_from_every_checkpoint_as_if_unbroken(ranks, run):
    for rank in ranks:
        unbroken = rank[run]
        assert len(unbroken["saved"]) == {"validated": 7, "validated steps": 5}.get(run, 4)
        for name, steps in unbroken["saved"].items():
            resumed = unbroken["resumed"][name]
            assert resumed["trained"] == unbroken["trained"][steps:], name
            assert resumed["weights"] == unbroken["weights"], name


def test_a_run_whose_max_steps_is_raised_again_and_again(ranks):
    assert all(rank["extended"] == rank["steps"]["trained"] for rank in ranks)


def test_validating_testing_and_predicting_see_each_row_once(ranks):
    for start in range(0, 27, 3):
        steps = (rank["validated"]["validated"][start : start + 3] for rank in ranks)
        assert sorted(rows_of(*steps)) == ALL
    for name in ("tested", "predicted"):
        assert sorted(rows_of(*(rank[name] for rank in ranks))) == ALL


def test_one_rank_finishes_the_epoch_of_two(ranks):
    before = rows_of(*(rank["epochs"]["trained"][3:4] for rank in ranks))
    after = rows_of(ranks[0]["on one rank"]["trained"])
    assert sorted(before + after[:14]) == sorted(after[14:]) == ALL


@pytest.mark.parametrize("change", ["on more ranks", "with larger batches"])
def test_an_epoch_that_is_cut_short_is_told(ranks, change):
    assert all("epoch 1 was resumed midway and left" in rank[change] for rank in ranks)


def test_the_manual_logs_the_accuracy_of_all_rows(ranks):
    logged, expected = ranks[0]["manual"]
    assert logged == pytest.approx(expected)
