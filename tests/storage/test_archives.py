import io
import os
import pickle
import struct
import tarfile
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedmill as fm
from feedmill import FormatError, limits
from feedmill.errors import FeedmillWarning, remedies_of
from feedmill.storage.archives import members
from feedmill.storage.files import read_ranges
from feedmill.storage.places import locate, locate_file
from feedmill.storage.unpacked import seekable

MEMBERS = {"d/2": bytes(range(256)) * 40, "d/10": b"", "d/é/x": b"abc", "top": b"defg"}


def write(path, members, links=()):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:" + path.suffix[1:]) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        for name, kind, target in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            archive.addfile(entry)
    return path


@pytest.fixture(params=["a.zip", "a.tar", "a.tar.gz", "a.tar.xz"])
def archive(request, tmp_path):
    return write(tmp_path / request.param, MEMBERS | {"__MACOSX/d/x": b"", "d/._2": b""})


def contents(path, encoding=None):
    place = locate(path, encoding)
    return {"/".join(place.parts(file)): file.read() for file in place.files}


def test_members_are_files_whatever_the_archive_is_called(archive):
    renamed = archive.rename(archive.with_name("download"))
    assert list(contents(renamed).items()) == list(MEMBERS.items())
    assert os.listdir(archive.parent) == ["download"]


def test_paths_inside_an_archive(archive):
    assert list(contents(archive / "d")) == ["2", "10", "é/x"]
    assert locate_file(archive / "d/2").sibling("10").size == 0
    assert locate_file(archive / "d/2").sibling("top") is None
    with pytest.raises(FileNotFoundError):
        locate(archive / "d/3")


def test_members_are_read_at_any_offset_on_threads_and_after_pickling(archive):
    member = pickle.loads(pickle.dumps(locate_file(archive / "d/2")))
    for file in (member, seekable(member, None)):
        with ThreadPoolExecutor(4) as pool:
            parts = pool.map(file.read, range(0, 10_240, 512), [512] * 20)
        assert b"".join(parts) == MEMBERS["d/2"]


def test_a_cut_archive_is_refused(archive):
    data = archive.read_bytes()
    for size in [512, 5000, 10_752] if archive.suffix == ".tar" else [len(data) - 5]:
        archive.write_bytes(data[:size])
        with pytest.raises(FormatError, match="copy .* again"):
            contents(archive)


def test_a_damaged_zip_member_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("member", b"some content")
    path = tmp_path / "a.zip"
    path.write_bytes(path.read_bytes().replace(b"some", b"same"))
    with pytest.raises(FormatError, match="a.zip/member: .*CRC"):
        contents(path)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_a_members_name_is_never_a_path_on_disk(tmp_path, name):
    (tmp_path / "in").mkdir()
    path = write(tmp_path / "in" / name, {"../up": b"1", "/root": b"2", "./here": b"3"})
    assert contents(path)["here"] == b"3"
    assert sorted(item.name for item in tmp_path.rglob("*")) == [name, "in"]


def test_links_within_a_tar_are_followed(tmp_path):
    links = [("hard", tarfile.LNKTYPE, "./top"), ("d/soft", tarfile.SYMTYPE, "../top")]
    found = contents(write(tmp_path / "a.tar", MEMBERS, links))
    assert found == MEMBERS | {"hard": b"defg", "d/soft": b"defg"}


def test_a_link_that_leaves_the_tar_is_left_out_with_a_warning(tmp_path):
    (tmp_path / "outside").write_bytes(b"not in the archive")
    path = write(tmp_path / "a.tar", MEMBERS, [("link", tarfile.SYMTYPE, "../outside")])
    with pytest.warns(FeedmillWarning, match="1 links or sparse files, such as 'link'"):
        assert contents(path) == MEMBERS


def test_a_tar_in_a_plain_tar_is_read_in_place(tmp_path, cache):
    inner = {
        f"{n}.tar": write(tmp_path / "a.tar", {"x": n * b"x", "y": b"y"}).read_bytes()
        for n in (1, 2)
    }
    files = [
        file for tar in locate(write(tmp_path / "outer.tar", inner)).files for file in members(tar)
    ]
    assert [file.path[len(str(tmp_path)) + 1 :] for file in files[1:3]] == [
        "outer.tar/1.tar/y",
        "outer.tar/2.tar/x",
    ]
    out, sizes = np.empty(4, np.uint8), np.array([1, 2, 1])
    read_ranges(files, np.array([3, 2, 1]), np.zeros(3, np.int64), sizes, out, np.array([0, 1, 3]))
    assert out.tobytes() == b"yxxy"
    assert not list(cache.iterdir())


def zip_with_names(path, names, encoding, repeat_as_utf8=False):
    """As tools write it that do not set the UTF-8 flag."""

    class Unflagged(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits & ~0x800

    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            entry = Unflagged(name)
            if repeat_as_utf8:
                field = struct.pack("<BI", 1, zlib.crc32(name.encode(encoding))) + name.encode()
                entry.extra = struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(entry, name)
    return path


# In their encodings, 猫 is also valid UTF-8, and 表 ends in the byte of a backslash.
@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("gbk", ["猫/1.jpg", "狗/1.jpg"]),
        ("cp932", ["表/a.jpg", "犬.jpg"]),
        ("cp437", ["é.jpg", "a.jpg"]),
    ],
)
def test_a_zip_whose_names_are_not_utf8_asks_for_their_encoding(tmp_path, encoding, names):
    path = zip_with_names(tmp_path / "a.zip", names, encoding)
    expected = {name: name.encode() for name in names}
    for wrong in (None, "ascii"):
        with pytest.raises(FormatError, match="encoding=") as caught:
            contents(path, wrong)
        assert remedies_of(caught.value) == ("encoding",)
    assert contents(path, encoding) == expected
    assert contents(zip_with_names(path, names, "utf-8")) == expected
    assert contents(zip_with_names(path, names, encoding, repeat_as_utf8=True)) == expected
    assert contents(write(path, expected), encoding) == expected


def test_the_name_of_a_lone_note_needs_no_encoding(tmp_path):
    path = zip_with_names(tmp_path / "a.zip", ["cat/1.jpg", "dog/1.jpg", "说明.txt"], "gbk")
    assert list(contents(path)) == ["%CB%B5%C3%F7.txt", "cat/1.jpg", "dog/1.jpg"]
    with pytest.raises(ValueError, match="does not know"):
        contents(path, "gkb")


def test_an_array_of_zeros_among_real_ones_is_no_bomb(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TRUSTED_BYTES", 1 << 20)
    ids = np.zeros((4000, 512), np.int64)
    np.savez_compressed(tmp_path / "zeros.npz", types=ids)
    ids[:, :20] = np.random.default_rng(0).integers(1, 30_000, (4000, 20))
    np.savez_compressed(tmp_path / "tokens.npz", ids=ids, types=np.zeros_like(ids))
    with pytest.raises(FormatError, match="bomb"):
        fm.open(tmp_path / "zeros.npz")
    types = locate_file(tmp_path / "tokens.npz/types.npy")
    assert not any(seekable(types, None).read(ids.nbytes - 100, 100))


def test_what_would_be_refused_as_a_bomb_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TRUSTED_BYTES", 1 << 20)
    with pytest.raises(FormatError, match="without compression"):
        fm.write_idx(tmp_path / "a.zst", np.zeros((4, 1 << 20), np.uint8))
    assert not list(tmp_path.iterdir())
