"""The site builds with no broken link, and its reference explains every public name and flag."""

import functools
import importlib
import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from feedmill.cli import COMMANDS

PROJECT = Path(__file__).parents[2]
PINNED = (PROJECT / "tests/promises/public_names.txt").read_text().splitlines()
# A constructor is explained with its class.
NAMES = [line for line in PINNED if " " not in line and not line.endswith(".__init__")]


def build(project, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    return subprocess.run(command, cwd=project, capture_output=True, text=True)


@pytest.fixture(scope="module")
def reference(oracle, tmp_path_factory):
    oracle("mkdocs")
    site = tmp_path_factory.mktemp("site")
    result = build(PROJECT, site)
    assert result.returncode == 0, result.stderr
    assert "stratify" in (site / "search/search_index.json").read_text("utf-8")
    return {page.stem: page.read_text("utf-8") for page in site.glob("reference/*.html")}


def test_the_reference_has_every_public_name(reference):
    anchors = set(re.findall(r' id="([^"]+)"', "".join(reference.values())))
    # A class under a second name has one entry, which links to the first and its methods.
    aliases = re.findall(r' id="([^"]+)">.*\n<p>The same as', "".join(reference.values()))
    assert [n for n in NAMES if n not in anchors and n.rpartition(".")[0] not in aliases] == []


def test_the_reference_has_every_command_and_flag(reference):
    sections = dict(re.findall(r'(?s)<h2 id="([^"]+)">(.*?)</pre>', reference["commands"]))
    for line in (line for line in PINNED if line.startswith("$ ")):
        command, dash, flag = line[2:].partition(" -")
        words = re.split(r"[\s,]+", sections[command.replace(" ", "-")])
        assert not flag or dash.strip() + flag in words, line


def test_every_public_name_has_a_docstring(oracle):
    for module in {n.rpartition(".")[0] for n in NAMES if re.fullmatch(r"feedmill\.\w+\.\w+", n)}:
        if module.islower():
            oracle(module)
    oracle("feedmill.compat.tensorflow"), oracle("feedmill.compat.paddle")
    package = importlib.import_module("feedmill")
    values = {name: functools.reduce(getattr, name.split(".")[1:], package) for name in NAMES}
    explained = (n for n, v in values.items() if callable(v) or isinstance(v, property))
    # A dataclass with no docstring gets its signature as one.
    missing = [n for n in explained if re.match(r"$|\w+\(", inspect.getdoc(values[n]) or "")]
    assert missing == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_flag_has_help(name):
    group = importlib.import_module(COMMANDS[name]).command
    for command in [group, *getattr(group, "commands", {}).values()]:
        assert command.help
        assert [p.name for p in command.params if isinstance(p, click.Option) and not p.help] == []


def test_broken_links_fail_the_build(oracle, tmp_path):
    oracle("mkdocs")
    for name in ("mkdocs.yml", "scripts/docs_hooks.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(PROJECT / name, tmp_path / name)
    (tmp_path / "src").mkdir(), (tmp_path / "docs").mkdir()
    (tmp_path / "README.zh-CN.md").touch()
    (tmp_path / "README.md").write_text("[a](docs/index.md#nowhere) [b](docs/gone.md)")
    rows = "| [A](../README.md) |\n| [B](../README.zh-CN.md) |"
    (tmp_path / "docs/index.md").write_text(f"# Index\n\n## Start\n\n{rows}")
    result = build(tmp_path, tmp_path / "site")
    assert "#nowhere" in result.stderr and "gone.md" in result.stderr
    assert result.returncode and "with 2 warnings" in result.stdout + result.stderr
