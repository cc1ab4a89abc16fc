"""The recipes and the quick starts run as they are written, from top to bottom.

A `python` block is run, or saved if it begins with its file's name in a comment. An `sh` block is
run by bash. So is each command of a `console` block, whose output must be the one shown.
"""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from image_files import noise, put, saved
from PIL import Image
from remote_servers import FileServer, Hub, free_ports

import feedmill as fm

PROJECT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?ms)^```(python|sh|console)\n(.*?)^```")
# .ci/run installs and tests by itself. The viewer never ends, and has its own tests.
NOT_RUN = re.compile(r"(?m)^(pip install|make |feedmill view).*")


def shell(script):
    return subprocess.run(["bash", "-ec", script], capture_output=True, text=True)


def follow(page, addresses=()):
    """The variables that the page's Python leaves. `addresses` are pairs to replace."""
    text, names = (PROJECT / page).read_text("utf-8"), {}
    for address, local in addresses:
        text = text.replace(address, local)
    for language, code in BLOCK.findall(text):
        if language == "sh":
            result = shell(NOT_RUN.sub("", code))
            assert result.returncode == 0, result.stderr
        elif language == "console":
            for command, shown in re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", code):
                result = shell(command)
                fits = doctest.OutputChecker().check_output(shown, result.stdout, doctest.ELLIPSIS)
                assert fits and result.returncode == ("FAILED" in shown), result
        elif file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        else:
            exec(compile(code, page, "exec"), names)
    return names


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch, cache):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name in list(os.environ):
        if name.startswith(("AWS_", "HF_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def pets(real_data):
    """Twelve photos to train on and four to validate on, in two classes."""
    for n, photo in enumerate(sorted(real_data.glob("photos/*_640.jpg"))):
        name = f"pets/{'train' if n < 12 else 'val'}/{('cat', 'dog')[n % 2]}/{n + 1}.jpg"
        put(Path(), {name: photo.read_bytes()})
    return fm.open("pets", split="train")


def test_every_recipe_has_a_test():
    pages = {f"test_{page.stem}" for page in PROJECT.glob("docs/recipes/*.md")}
    assert pages and pages <= set(globals())


@pytest.mark.parametrize("page", ["README.md", "README.zh-CN.md"])
def test_quick_start(page, real_data, monkeypatch):
    with FileServer(real_data) as mirror:
        monkeypatch.setenv("FEEDMILL_MIRROR", mirror.url)
        monkeypatch.delenv("FEEDMILL_OFFLINE")
        names = follow(page, [("https://mirror.example.org/datasets", mirror.url)])
    assert names["images"].shape[1:] == (32, 32) and names["images"].dtype == np.float32
    assert len(fm.open("out")) == 60_000 and Path("sheet.png").exists()


def test_the_quick_starts_share_their_code():
    english, chinese = (
        [re.sub(r" *#.*", "", code) for _, code in BLOCK.findall(page.read_text("utf-8"))]
        for page in (PROJECT / "README.md", PROJECT / "README.zh-CN.md")
    )
    assert chinese[: len(english)] == english


def test_photos(pets, oracle):
    oracle("torch")
    names = follow("docs/recipes/photos.md")
    assert names["classes"] == ("cat", "dog") and names["images"].shape == (12, 3, 224, 224)
    assert names["loader"].epoch == 2 and names["loss"].isfinite()


def test_hub(pets, oracle, tmp_path, monkeypatch):
    datasets = oracle("datasets")
    features = datasets.Features(img=datasets.Image(), label=datasets.ClassLabel(names=["a", "b"]))
    photos = [{"bytes": path.read_bytes()} for path in Path("pets/train").glob("*/*")]
    table = datasets.Dataset.from_dict({"img": photos, "label": [0, 1] * 6}, features)
    table.to_parquet("hub/data/train-00000-of-00001.parquet")
    with Hub(tmp_path / "hub") as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        for folder in (PROJECT / "tests", Path(__file__).parent):
            monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        # huggingface_hub reads its variables when it is imported, so this takes a new process.
        script = """from test_recipes import follow
names = follow("docs/recipes/hub.md")
assert names["classes"] == ("a", "b") and names["images"].shape == (12, 3, 224, 224)
assert sorted(next(iter(names["loader"]))["label"]) == [0] * 6 + [1] * 6"""
        subprocess.run([sys.executable, "-c", script], check=True)


def test_tokens():
    for name in ("web", "code"):
        Path(f"{name}.jsonl").write_text(
            "".join(f'{{"text": "{name * n}"}}\n' for n in range(1, 200))
        )
    names = follow("docs/recipes/tokens.md")
    inputs, targets, in_loss = names["inputs"], names["targets"], names["in_loss"]
    assert inputs.shape == (8, 1024) and inputs.dtype == np.int32
    assert np.array_equal(in_loss, (inputs != names["END"]) & (targets != 0))


def test_bucket(pets, oracle, monkeypatch):
    oracle("s3fs")
    [port] = free_ports(1)
    settings = {
        "ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server = oracle("moto.server").ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    try:
        oracle("boto3").Session().client("s3").create_bucket(Bucket="bucket")
        names = follow("docs/recipes/bucket.md")
    finally:
        server.stop()
    assert names["images"].shape == (12, 224, 224, 3)
    assert sorted(names["labels"]) == sorted(pets["label"])


def test_segmentation():
    for n in range(10):
        mask = noise(60, 80 + n, seed=n, bits=1) * 7
        files = {
            f"images/{n}.jpg": saved(noise(60, 80 + n, 3), "jpeg"),
            f"masks/{n}.png": saved(mask),
        }
        put(Path("streets"), files)
    masks = follow("docs/recipes/segmentation.md")["masks"]
    assert masks.shape == (8, 256, 256) and masks.dtype == np.uint8
    assert np.unique(masks).tolist() == [0, 7]


def test_resume(real_data, oracle, monkeypatch):
    oracle("torch")
    fm.load("mnist", root=real_data / "mnist")
    monkeypatch.setenv("PET_MASTER_PORT", str(*free_ports(1)))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert len(follow("docs/recipes/resume.md")["seen"]) == 12


def test_convert(pets):
    follow("docs/recipes/convert.md")
    before, after = ({p.read_bytes() for p in Path(f).glob("*/*/*.jpg")} for f in ("pets", "back"))
    assert before == after
    assert fm.open("small", split="val")["image"].shape == (4, 256, 256, 3)
    assert fm.open("digits", split="test")["image"].shape == (2, 28, 28)
    assert all(path.startswith("train/cat/") for path in fm.open("cats.parquet")["path"])


def test_duplicates(pets):
    with Image.open("pets/train/cat/1.jpg") as photo:
        photo.reduce(2).save("pets/val/cat/copy.jpg")
    follow("docs/recipes/duplicates.md")
    assert [len(fm.open("clean", split=split)) for split in ("train", "val")] == [11, 5]


def test_broken(real_data):
    digits = fm.open(real_data / "mnist", split="test").select(range(1000))
    os.truncate(fm.write(digits, "data/train.tfrecord", shards=4)[2], 100_000)
    with pytest.warns(fm.errors.FeedmillWarning, match="kept 869"):
        follow("docs/recipes/broken.md")
    intact = digits.select([*range(619), *range(750, 1000)])["image"]
    for path in ("mended", "rest.tfrecord"):
        assert np.array_equal(fm.open(path)["image"], intact)
