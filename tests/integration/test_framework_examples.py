"""The examples that balance classes and mix corpora learn, and resume."""

import runpy
import sys
from pathlib import Path

import pytest
from ranks import outputs_of

import feedmill as fm

PROJECT = Path(__file__).parents[2]


@pytest.fixture
def run(oracle, tmp_path, monkeypatch, capsys):
    """The lines that an example prints, in a folder of that name."""

    def run_in(folder, name, *arguments):
        oracle("torch").set_num_threads(1)
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(PROJECT / "examples" / name))
        return capsys.readouterr().out.splitlines()

    return run_in


@pytest.mark.filterwarnings("ignore:::lightning")
def test_balancing_finds_the_rare_digits(run, installed, real_data):
    installed("lightning")
    for split in ("train", "test"):
        fm.load("mnist", split, root=real_data / "mnist", download=False)

    def recalls(folder, *arguments):
        lines = run(folder, "imbalanced_lightning.py", *arguments)
        return [float(line.split()[-1]) for line in lines if line.startswith("recall")]

    first, second = recalls("unbroken", "--epochs", 2)
    [unbalanced] = recalls("unbalanced", "--epochs", 1, "--no-balance")
    assert unbalanced + 0.3 < first
    assert recalls("broken", "--epochs", 1) == [first]
    assert recalls("broken", "--epochs", 2) == [second]


def test_the_language_model_goes_on_with_fewer_ranks(run, tmp_path):
    corpora = [PROJECT / "LICENSE", PROJECT / "src/feedmill/core/ragged.py"]

    def losses(lines):
        return [float(line.split()[-1]) for line in lines]

    unbroken = losses(run("unbroken", "language_model.py", *corpora, "--steps", 40))
    assert unbroken[-1] < unbroken[0] - 0.5
    (tmp_path / "broken").mkdir()
    script = PROJECT / "examples/language_model.py"
    output, _ = outputs_of(script, *corpora, "--steps", 20, cwd=tmp_path / "broken")
    rest = run("broken", "language_model.py", *corpora, "--steps", 40)
    assert losses(output.splitlines() + rest) == pytest.approx(unbroken, abs=1e-3)
    assert run("broken", "language_model.py", *corpora, "--steps", 40) == []
