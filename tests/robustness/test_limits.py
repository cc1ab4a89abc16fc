"""Input past a limit is refused in little memory, and nothing leads outside its folder."""

import gzip
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import bombs
import numpy as np
import pytest

import feedmill as fm
from feedmill import limits
from feedmill.storage.files import LocalFile
from fuzz import samples

ERRORS = ("FormatError", "LimitError", "CutShortError", "SchemaError")
# Reserved addresses count against the cap. Free-threaded Python's allocator would take all of it.
SMALL_RESERVES = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",
    "MIMALLOC_ARENA_RESERVE": "0",
}


def refusals(folder, names, on_error):
    paths = []
    for number, name in enumerate(names):
        (folder / str(number)).mkdir()
        paths.append(bombs.save(folder / str(number), name))
    done = subprocess.run(
        [sys.executable, bombs.__file__, on_error, *paths],
        env=os.environ | SMALL_RESERVES,
        capture_output=True,
        check=True,
    )
    return dict(zip(names, (json.loads(line)[0] for line in done.stdout.splitlines()), strict=True))


@pytest.fixture
def memory_cap(absent):
    if sys.platform != "linux":
        absent("only Linux enforces a cap on memory")


def test_bombs_are_refused_under_a_memory_cap(tmp_path, memory_cap):
    found = refusals(tmp_path, bombs.BOMBS, "raise")
    assert {name: text for name, text in found.items() if not text.startswith(ERRORS)} == {}


def test_a_bomb_is_not_skipped_as_damage(tmp_path, memory_cap):
    names = ["idx.gz", "a.tfrecord.gz", "data_batch_1.gz", "rows.csv.gz", "a.npy.gz", "png.zip"]
    found = refusals(tmp_path, names, "skip")
    assert {name: text for name, text in found.items() if "UNPACKED_RATIO" not in text} == {}


def test_a_limit_can_be_raised(tmp_path, monkeypatch):
    fm.write_idx(tmp_path / "a.xz", np.zeros((4, 1 << 20), np.uint8))
    monkeypatch.setattr(limits, "TRUSTED_BYTES", 1 << 20)
    with pytest.raises(fm.FormatError, match="feedmill.limits.UNPACKED_RATIO"):
        fm.read_idx(tmp_path / "a.xz")
    monkeypatch.setattr(limits, "UNPACKED_RATIO", 10**6)
    assert fm.read_idx(tmp_path / "a.xz").shape == (4, 1 << 20)


def test_sparse_data_is_no_bomb_but_is_not_held_whole(tmp_path, monkeypatch):
    masks = np.zeros((8, 1 << 20), np.uint8)
    masks[:, ::3000] = np.arange(350) % 256
    fm.write_idx(tmp_path / "a.gz", masks)
    (tmp_path / "b.gz").write_bytes(gzip.compress(samples.framed([masks.tobytes()])))
    monkeypatch.setattr(limits, "TRUSTED_BYTES", 1 << 20)
    assert np.array_equal(fm.read_idx(tmp_path / "a.gz"), masks)
    with pytest.raises(fm.FormatError, match="feedmill.limits.HELD_RATIO"):
        list(fm.read_records(tmp_path / "b.gz"))


def test_the_manual_names_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    assert set(re.findall(r"(?m)^\| `([A-Z_]+)`", page)) == set(filter(str.isupper, vars(limits)))


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
@pytest.mark.filterwarnings("ignore::feedmill.errors.FeedmillWarning")
def test_archive_members_stay_inside(tmp_path, cache, name):
    own, secret = (samples.encoded(samples.PIXELS[i]) for i in (0, 1))
    (tmp_path / "secret.png").write_bytes(secret)
    (path := tmp_path / "inner" / name).parent.mkdir()
    members = ["a.png", "../out.png", f"{tmp_path}/absolute.png", "b/../../../deep.png"]
    if name == "a.zip":
        with zipfile.ZipFile(path, "w") as archive:
            for member in members:
                archive.writestr(member, own)
    else:
        with tarfile.open(path, "w:gz" if name.endswith("gz") else "w") as archive:
            for member in members:
                entry = tarfile.TarInfo(member)
                entry.size = len(own)
                archive.addfile(entry, io.BytesIO(own))
            for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE):
                for number, target in enumerate(["../secret.png", str(tmp_path / "secret.png")]):
                    entry = tarfile.TarInfo(f"link{kind.decode()}{number}.png")
                    entry.type, entry.linkname = kind, target
                    archive.addfile(entry)
    before = set(tmp_path.rglob("*"))
    assert set(fm.open(path, decode=False, layout="unlabelled")["image"]) == {own}
    assert set(tmp_path.rglob("*")) == before
    assert not list(cache.rglob("*.png"))


def test_overwriting_removes_nothing_that_a_sidecar_names_outside(tmp_path):
    (victim := tmp_path / "victim").write_bytes(b"kept")
    path = tmp_path / "inner/a.tfrecord"
    fm.write(samples.LABELLED, path)
    listed = [{"name": name} for name in ("../victim", str(victim), "..")]
    Path(f"{path}.feedmill.json").write_text(json.dumps({"unfinished": True, "files": listed}))
    fm.write(samples.LABELLED, path, overwrite=True)
    assert victim.read_bytes() == b"kept"


def test_a_name_from_metadata_finds_only_a_file_in_the_same_folder(tmp_path):
    (tmp_path / "inner").mkdir()
    for name in ("secret", "inner/a", "inner/b"):
        (tmp_path / name).touch()
    file = LocalFile(str(tmp_path / "inner/a"))
    assert file.sibling("b")
    assert not file.sibling("../secret")
    assert not file.sibling(str(tmp_path / "secret"))
