"""The standard library's tarfile and GNU tar are the oracles."""

import gzip
import io
import random
import shutil
import subprocess
import tarfile

import pytest

from feedmill import FormatError
from feedmill.errors import FeedmillWarning
from feedmill.storage import tar_listing
from feedmill.storage.compression import CutShortError
from feedmill.storage.files import LocalFile, MemoryFile
from feedmill.storage.tar import TarReader
from feedmill.storage.tar_listing import list_tar


def tarred(members, **options):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", **options) as archive:
        for name, content in members:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(content), 1.5
            archive.addfile(entry, io.BytesIO(content))
    return out.getvalue()


def listed(file, *arguments, **options):
    listing = list_tar(file, *arguments, **options)
    places = zip(listing.names(), listing.offsets.tolist(), listing.sizes.tolist(), strict=True)
    return [(name, listing.content.read(offset, size)) for name, offset, size in places]


def streamed(file):
    with TarReader(file) as reader:
        return [(member.name, reader.read(member)) for member in reader]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_come_as_they_were_stored(format):
    rng = random.Random(format)
    folders = ["", "a/", "猫 size=1/", "long" * 30 + "/"]
    sizes = [0, 1, 511, 512, 513, 9000, 70_000]
    members = [
        (f"{rng.choice(folders)}{n % 50}.bin", rng.randbytes(rng.choice(sizes))) for n in range(99)
    ]
    members.insert(50, ("large", rng.randbytes(1_100_000)))
    data = tarred(members, format=format)
    for file in (MemoryFile("a", data), MemoryFile("b", gzip.compress(data, 0))):
        assert listed(file) == streamed(file) == members
        with TarReader(file) as reader:
            large = [reader.read_array(m).tobytes() for m in reader if m.name == "large"]
        assert large == [members[50][1]]


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_member_of_more_than_8_gib(format):
    entry = tarfile.TarInfo("a")
    entry.size = 9 << 30
    with TarReader(MemoryFile("a", entry.tobuf(format))) as reader:
        assert next(iter(reader)).size == 9 << 30


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_what_gnu_tar_writes(tmp_path, absent, format):
    if not shutil.which("tar") or b"GNU" not in subprocess.check_output(["tar", "--version"]):
        absent("GNU tar is not installed")
    (folder := tmp_path / "in" / ("d" * 120)).mkdir(parents=True)
    (folder / "a").write_bytes(b"abc")
    (folder / "b").hardlink_to(folder / "a")
    (folder.parent / "z").symlink_to(f"{folder.name}/a")
    with open(folder / "holes", "wb") as file:
        for part in range(30):
            file.seek(part << 16)
            file.write(b"x")
    options = ["--sparse", "--hole-detection=raw", "--sort=name", f"--format={format}"]
    subprocess.run(["tar", "cf", "../a.tar", *options, "."], cwd=folder.parent, check=True)
    with pytest.warns(FeedmillWarning, match="1 links or sparse files, such as 'd+/holes'"):
        found = listed(LocalFile(str(tmp_path / "a.tar")))
    assert found == [(name, b"abc") for name in (f"{folder.name}/a", f"{folder.name}/b", "z")]


def test_names_in_another_encoding():
    file = MemoryFile("a", tarred([("狗/1", b"")], format=tarfile.GNU_FORMAT, encoding="gbk"))
    assert listed(file, "gbk") == [("狗/1", b"")]
    assert listed(file) == [("狗/1".encode("gbk").decode(errors="surrogateescape"), b"")]
    assert listed(MemoryFile("a", tarred([("狗/1", b"")])), "gbk") == [("狗/1", b"")]
    with pytest.raises(FormatError, match="encoding="):
        listed(file, "ascii", up_to_damage=True)


MEMBERS = [(f"{n}", bytes([n + 1]) * 600) for n in range(3)]
SMALL = tarred(MEMBERS, format=tarfile.GNU_FORMAT)


def test_a_cut_gives_an_error_or_the_whole_members_before_it():
    for size in range(300, 3 * 1536 + 512, 97):
        file = MemoryFile("a", SMALL[:size])
        for read in (listed, streamed):
            with pytest.raises(CutShortError, match="copy it again"):
                read(file)
        assert listed(file, up_to_damage=True) == MEMBERS[: (size + 424) // 1536]
        assert isinstance(list_tar(file, up_to_damage=True).damage, CutShortError)


def test_every_changed_byte_of_a_header_is_noticed():
    for at in {*range(1536, 2048)} - {1536 + 154, 1536 + 155}:  # Those only end the checksum.
        with pytest.raises(FormatError, match="offset 1536: .*header is damaged"):
            listed(MemoryFile("a", SMALL[:at] + bytes([SMALL[at] ^ 1]) + SMALL[at + 1 :]))


@pytest.mark.parametrize(
    "data",
    [
        SMALL + SMALL,
        SMALL[:1536] + bytes(1536) + SMALL[3072:],
        SMALL[:3072] + bytes(512) + SMALL[3584:],
        SMALL[:1536] + bytes(5 << 20),
    ],
)
def test_zeros_do_not_hide_the_members_after_them(data):
    with pytest.raises(FormatError, match="goes on after the zeros"):
        listed(MemoryFile("a", data))


def test_a_listing_is_cached_until_the_tar_changes(tmp_path, cache, monkeypatch):
    members = [(f"{n}.bin", bytes([n]) * 200_000) for n in range(6)]
    (path := tmp_path / "a.tar").write_bytes(tarred(members))
    assert listed(LocalFile(str(path))) == members
    with monkeypatch.context() as patch:
        patch.delattr(tar_listing, "TarReader")
        assert listed(LocalFile(str(path))) == members
    path.write_bytes(tarred(members[::-1]))
    assert listed(LocalFile(str(path))) == members[::-1]


def test_listing_does_not_read_large_members():
    class Counting(MemoryFile):
        count = 0

        def read_into(self, offset, out):
            self.count += len(out)
            super().read_into(offset, out)

    file = Counting("a", tarred((f"{n}.jpg", bytes(200_000)) for n in range(50)))
    assert len(list_tar(file)) == 50
    assert file.count < file.size // 10


@pytest.mark.filterwarnings("ignore::feedmill.errors.FeedmillWarning")
def test_nonsense_under_a_fitting_checksum_gives_members_or_a_format_error():
    rng, outcomes = random.Random(0), set()
    sound = tarred([("猫" * 60, b"abc"), ("b", b"")])[:5120]
    headers = [at for at in range(0, len(sound), 512) if sound[at + 257 : at + 262] == b"ustar"]
    for _ in range(2000):
        data, at = bytearray(sound), rng.choice(headers)
        for place in rng.sample([0, *range(124, 136), 156, 156, 156, 482, *range(512, 524)], 2):
            data[at + place] = rng.choice(b"\0\x80\xff -_=\n01279LKSxg/")
        data[at + 148 : at + 156] = b" " * 8
        data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
        try:
            outcomes.add(len(listed(MemoryFile("a", data))))
        except FormatError as error:
            outcomes.add(type(error))
    assert outcomes >= {1, 2, FormatError, CutShortError}
