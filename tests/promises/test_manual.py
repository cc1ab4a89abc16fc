"""The manual's Python runs, page by page, in a folder with the files that it speaks of."""

import doctest
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import feedmill as fm
from feedmill import limits

PROJECT = Path(__file__).resolve().parents[2]
PAGES = sorted([*PROJECT.glob("README*.md"), *PROJECT.glob("docs/**/*.md")])
# tests/integration/test_recipes.py runs the recipes and the quick starts.
WITH_PYTHON = [p for p in sorted(PROJECT.glob("docs/*.md")) if "```python" in p.read_text("utf-8")]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These need a cluster, a bucket, or the official CIFAR archive. Their modules' tests run the like.
ELSEWHERE = re.compile(r"init_process_group|feedmill\.ray|s3://|gs://|https://|paddle\.dataset")
# These are run in tests/integration, in their framework's process.
FRAMEWORKS = {PROJECT / f"docs/{name}.md" for name in ("accelerate", "keras", "lightning")}


@pytest.fixture(scope="module")
def workplace(tmp_path_factory, real_data):
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(real_data / "mnist", folder / "data/mnist", copy_function=shutil.copyfile)
    shutil.copytree(folder / "data/mnist", folder / "data/MNIST/raw")
    shutil.copyfile(
        real_data / "cifar/small/cifar-10-python.tar.gz", folder / "cifar-10-python.tar.gz"
    )
    few = fm.open(real_data / "mnist", split="test").select(range(20))
    fm.write(few, folder / "mnist_train.csv")
    np.savez(folder / "mnist.npz", x_train=few["image"], y_train=few["label"])
    (folder / "houses.csv").write_text("town,price\nOslo,3.5\n")
    fm.write(few, folder / "pets", format="images", split="train", layout="classes")
    fm.write(few, folder / "photos", format="images")
    with zipfile.ZipFile(folder / "gzip.zip", "w") as archive:
        for path in fm.write(few, folder / "few", format="idx"):
            for name in ("letters", "digits"):
                archive.write(path, f"gzip/emnist-{name}-{Path(path).name}")
    return folder


@pytest.mark.parametrize("page", sorted({*WITH_PYTHON} - FRAMEWORKS), ids=lambda p: p.name)
def test_python_runs(page, workplace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workplace, tmp_path / "here"))
    for name in filter(str.isupper, dir(limits)):  # A page may raise one; this puts it back.
        monkeypatch.setattr(limits, name, getattr(limits, name))
    load, cifar = fm.load, fm.open("cifar-10-python.tar.gz", split="train")

    def load_few(name, *split):
        return cifar if name == "cifar10" else load(name, *split).select(range(300))

    monkeypatch.setattr(fm, "load", load_few)
    names = {"fm": fm, "step": lambda images, labels: None, "predict": lambda x: np.zeros(len(x))}
    for code in BLOCK.findall(page.read_text("utf-8")):
        if code.startswith(">>>"):
            example = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
            runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
            assert not runner.run(example).failed
        elif not ELSEWHERE.search(code):
            exec(compile(code, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_index_lists_every_page():
    index = (PROJECT / "docs/index.md").read_text("utf-8")
    listed = re.findall(r"(?m)^\| \[.+?\]\((.+?)\)", index)
    pages = {*PAGES, *PROJECT.glob("examples/*.py")} - {PROJECT / "docs/index.md"}
    assert {(PROJECT / "docs" / name).resolve() for name in listed} == pages
