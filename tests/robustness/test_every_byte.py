"""Small files of each format, cut at every byte and with every byte changed."""

import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np
import pytest

from fuzz import samples
from fuzz.outcomes import outcome, read, save, written

TINY = {"image": samples.PIXELS[:2, :2, :2, 0], "label": np.array([1, 0])}
BATCH = pickle.dumps({"data": samples.PIXELS[:2, :2, :2].reshape(2, -1), "labels": [1, 0]}, 2)
PNG = samples.encoded(samples.PIXELS[0])
JPEG = samples.encoded(TINY["image"][0], format="jpeg", optimize=True)


def zipped(name, content):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return out.getvalue()


def tarred(name, content):
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    return gzip.compress(entry.tobuf() + content + bytes(-len(content) % 512 + 1024), mtime=0)


def bare(files):
    return {name: content for name, content in files.items() if not name.endswith(".json")}


def npy():
    np.save(out := io.BytesIO(), TINY["image"])
    return out.getvalue()


# The files, of which the first is damaged, and what to open.
CHECKSUMMED = {
    "tfrecord": lambda: (written(TINY, "a.tfrecord"), "a.tfrecord"),
    "tfrecord.gz": lambda: (written(TINY, "a.tfrecord.gz"), "a.tfrecord.gz"),
    "tfrecord.zlib": lambda: (written(TINY, "a.tfrecord.zlib"), "a.tfrecord.zlib"),
    "idx.gz": lambda: (data_first(written(TINY, "", format="idx", compression="gzip")), ""),
    "idx.xz": lambda: (data_first(written(TINY, "", format="idx", compression="xz")), ""),
    "idx.bz2": lambda: (data_first(written(TINY, "", format="idx", compression="bzip2")), ""),
    "csv.gz": lambda: (written(samples.TABLE, "a.csv.gz"), "a.csv.gz"),
    "npz": lambda: (written(TINY, "a.npz"), "a.npz"),
    "png": lambda: ({"a.png": PNG}, ""),
    "png in zip": lambda: ({"a.zip": zipped("a.png", PNG)}, "a.zip"),
    "cifar in tar.gz": lambda: ({"a.tgz": tarred("data_batch_1", BATCH)}, "a.tgz"),
}
UNCHECKED = {
    "idx": lambda: (bare(written(TINY, "", format="idx")), ""),
    "npy": lambda: ({"a.npy": npy()}, "a.npy"),
    "cifar pickle": lambda: ({"data_batch_1": BATCH}, "data_batch_1"),
    "csv": lambda: (written(samples.TABLE, "a.csv"), "a.csv"),
    "jpeg": lambda: ({"a.jpg": JPEG}, ""),
}


def data_first(files):
    return bare(files) | files


def cuts(content):
    return {f"cut at {at}": content[:at] for at in range(len(content))}


def flips(content):
    return {
        f"byte {at}": content[:at] + bytes([byte ^ 1 << at % 8]) + content[at + 1 :]
        for at, byte in enumerate(content)
    }


def changed_data(folder, files, name, damage):
    """The kinds of damage to the first file that give other data than the sound file does."""
    for file_name, content in files.items():
        save(folder / file_name, content)
    sound, path = outcome(read, folder / name), folder / next(iter(files))
    assert sound[0] == "data"
    changed = []
    for how, content in damage(path.read_bytes()).items():
        save(path, content)
        result = outcome(read, folder / name)
        if result[0] == "data" and result != sound:
            changed.append(how)
    return changed


@pytest.mark.parametrize("damage", [cuts, flips])
@pytest.mark.parametrize("format", CHECKSUMMED)
def test_checksummed_files_never_give_other_data(tmp_path, format, damage):
    assert changed_data(tmp_path, *CHECKSUMMED[format](), damage) == []


@pytest.mark.parametrize("format", UNCHECKED)
def test_a_cut_is_noticed_without_a_checksum(tmp_path, format):
    assert changed_data(tmp_path, *UNCHECKED[format](), cuts) == []


@pytest.mark.parametrize("format", UNCHECKED)
def test_other_damage_gives_data_or_a_feedmill_error(tmp_path, format):
    changed_data(tmp_path, *UNCHECKED[format](), flips)


def test_a_cut_cifar_record_is_noticed(tmp_path):
    files = data_first(written(samples.COLOURED, "", format="cifar"))
    assert changed_data(tmp_path, files, "", cuts) == []


def test_a_damaged_sidecar_gives_data_or_a_feedmill_error(tmp_path):
    files = dict(reversed(written({"n": np.array([1], np.uint8)}, "a.tfrecord").items()))
    assert changed_data(tmp_path, files, "a.tfrecord", cuts) == []
    changed_data(tmp_path, files, "a.tfrecord", flips)


def test_only_the_sidecar_shows_a_cut_between_records(tmp_path):
    files = bare(written(TINY, "a.tfrecord"))
    between = [f"cut at {at}" for at in (0, len(files["a.tfrecord"]) // 2)]
    assert changed_data(tmp_path, files, "a.tfrecord", cuts) == between
