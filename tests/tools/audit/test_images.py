import io
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import feedmill as fm
from feedmill.tools.audit import likeness


def rows(audit, kind="near_duplicates"):
    return [[member["row"] for member in group] for group in audit.as_dict()[kind]]


def saved(image, format="jpeg", **options):
    out = io.BytesIO()
    image.save(out, format, **options)
    return out.getvalue()


def audit_of(*blobs):
    return fm.audit(fm.from_arrays(file=list(blobs)))


@pytest.fixture(scope="module")
def photos(real_data):
    return [Image.open(path).convert("RGB") for path in sorted(real_data.glob("photos/*.jpg"))]


def test_copies_of_photos_are_found_across_splits(real_data, photos, tmp_path):
    shutil.copytree(real_data / "photos", tmp_path / "train/a", copy_function=shutil.copyfile)
    (test := tmp_path / "test/b").mkdir(parents=True)
    photos[0].save(test / "0.png", compress_level=1)
    photos[1].save(test / "1.jpg", quality=25)
    photos[2].reduce(4).save(test / "2.jpg")
    photos[3].resize((224, 224)).save(test / "3.webp")
    photos[4].resize((1300, 900)).save(test / "4.jpg")
    audit = fm.audit(tmp_path)
    pairs = [[{"split": "train", "row": n}, {"split": "test", "row": n}] for n in range(5)]
    report = audit.as_dict()
    assert report["near_duplicates"] == report["leaks"] == report["label_conflicts"] == pairs
    assert report["duplicates"] == pairs[:1]
    assert audit.keep("test").all() and audit.keep("train").tolist() == [False] * 5 + [True] * 15


def test_exact_means_equal_pixels(photos):
    photo = photos[5]
    decoded = Image.open(io.BytesIO(saved(photo)))
    touched = decoded.copy()
    touched.putpixel((9, 9), (1, 2, 3))
    grey = photos[6].convert("L").reduce(4)
    audit = audit_of(
        saved(photo),
        saved(photo),
        saved(photo, progressive=True, comment="other bytes"),
        saved(decoded.convert("RGBA"), "png", compress_level=1),
        saved(touched, "png", compress_level=1),
        saved(grey, "png"),
        saved(grey.convert("RGB"), "png"),
    )
    assert rows(audit, "duplicates") == [[0, 1, 2, 3], [5, 6]]
    assert rows(audit) == [[0, 1, 2, 3, 4], [5, 6]]


def test_jpegs_whose_drafts_are_equal_are_not_called_equal():
    stripes = np.tile(np.uint8([100, 156]), (320, 160))
    audit = audit_of(*(saved(Image.fromarray(p), quality=100) for p in (stripes, stripes.T)))
    assert rows(audit, "duplicates") == []


def test_pictures_that_only_resemble_each_other_stay_apart(photos):
    photo = photos[5].crop((0, 0, 500, 330))
    covered = photo.copy()
    ImageDraw.Draw(covered).rectangle((200, 200, 225, 225), "white")
    others = [photos[5].crop((8, 0, 508, 330)), ImageOps.mirror(photo), photo.convert("L"), covered]
    random = np.random.default_rng(0)
    for _ in range(3):
        others.append(page := Image.new("L", (400, 400), 255))
        lines = ("".join(random.choice(list("etaoinshr  "), 70)) for _ in range(26))
        ImageDraw.Draw(page).text((10, 10), "\n".join(lines))
        others.append(Image.fromarray(random.integers(0, 256, (300, 300, 3), np.uint8)))
    assert audit_of(*map(saved, [photo, *others])).ok


def test_a_shape_that_is_only_in_the_alpha_channel_counts():
    icons = np.zeros((2, 32, 32, 4), np.uint8)
    icons[0, :16, :, 3] = icons[1, :, :16, 3] = 255
    report = fm.audit(fm.from_arrays(image=icons)).as_dict()
    assert report["ok"] and not report["blank"]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.transpose(0, 3, 1, 2),
        lambda x: x.reshape(len(x), -1),
        lambda x: x / np.float32(255),
        lambda x: (x - 120.0) / 60,
        lambda x: x.astype(np.uint16) * 16,
    ],
)
def test_arrays_of_any_layout_and_scale(photos, change):
    small = [photo.resize((32, 32)) for photo in photos]
    pixels = np.stack([*small, small[3], Image.open(io.BytesIO(saved(small[7], quality=85)))])
    audit = fm.audit(fm.from_arrays(image=change(pixels)))
    assert (rows(audit, "duplicates"), rows(audit)) == ([[3, 20]], [[3, 20], [7, 21]])


def test_few_digits_are_reported_and_planted_copies_are(real_data):
    digits = fm.open(real_data / "mnist", split="test")["image"]
    copies = [Image.open(io.BytesIO(saved(Image.fromarray(d)))) for d in digits[:200]]
    groups = rows(fm.audit(fm.from_arrays(image=np.concatenate([digits, copies]))))
    planted = [group for group in groups if group[-1] >= len(digits)]
    assert sum(group[-1] - len(digits) in group for group in planted) >= 198
    assert sum(map(len, groups)) - 2 * len(planted) < 20


def test_thousands_that_are_alike_take_few_comparisons(photos, monkeypatch):
    compared = []
    are_alike = likeness.are_alike
    monkeypatch.setattr(
        likeness, "are_alike", lambda *given: compared.append(len(given[0])) or are_alike(*given)
    )
    picture = np.asarray(photos[5].convert("L").resize((28, 28))) // 2
    noise = np.random.default_rng(0).integers(0, 3, (2000, 28, 28), np.uint8)
    blank = np.zeros_like(noise) + np.arange(2000, dtype=np.uint16)[:, None, None] % 2
    audit = fm.audit(fm.from_arrays(image=np.concatenate([picture + noise, blank.astype("u1")])))
    assert [len(group) for group in rows(audit)] == [2000, 1000, 1000]
    assert [member["row"] for member in audit.as_dict()["blank"]] == list(range(2000, 4000))
    assert sum(compared) < 5 * 2000


def test_damaged_images_are_listed_with_their_files(photos, tmp_path):
    whole = saved(photos[5])
    for name, blob in zip("abcde", [whole, whole[:9000], b"", whole[:9000], whole], strict=True):
        (tmp_path / f"{name}.jpg").write_bytes(blob)
    audit = fm.audit(tmp_path)
    damaged = audit.as_dict()["damaged"]
    assert [entry["row"] for entry in damaged] == [1, 2, 3]
    assert all(f"{n}.jpg" in entry["error"] for n, entry in zip("bcd", damaged, strict=True))
    assert rows(audit) == [[0, 4]] and audit.keep().tolist() == [True] + [False] * 4


def test_a_map_is_audited_by_its_result(photos, tmp_path):
    photos[5].save(tmp_path / "a.jpg")
    photos[6].save(tmp_path / "b.jpg")
    assert fm.audit(fm.open(tmp_path)).ok
    flat = fm.open(tmp_path).map(lambda b: {"image": np.zeros((len(b["image"]), 9, 9), np.uint8)})
    assert rows(fm.audit(flat), "duplicates") == [[0, 1]]


def test_images_as_nested_lists_and_rows_that_have_none(photos):
    a, b = (np.asarray(photo.resize((16, 16))).tolist() for photo in photos[:2])
    audit = fm.audit(fm.from_arrays(image=fm.Ragged.from_rows([a, [], b, [], a])))
    assert rows(audit) == [[0, 4]] and audit.keep().tolist() == [True] * 4 + [False]
