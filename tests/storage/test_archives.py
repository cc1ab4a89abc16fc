import io
import os
import pickle
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from feedmill import FormatError
from feedmill.errors import FeedmillWarning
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


def contents(path):
    place = locate(path)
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
