import base64
import functools
import io
import socket
import threading

import numpy as np
import pytest
from PIL import Image

import feedmill as fm
from feedmill.errors import FeedmillWarning
from feedmill.storage.progress import progress
from feedmill.tools.viewer import server
from feedmill.tools.viewer.library import Library

ADDRESS = "http://127.0.0.1:5000"


class Page:
    """Asks what the page asks."""

    def __init__(self, openers, **options):
        self.client = server.make_app(Library("data", openers, **options), 5000).test_client()

    def get(self, path, **options):
        return self.client.get(path, base_url=ADDRESS, **options)

    def __call__(self, name, status=200, **query):
        query = {key.rstrip("_"): value for key, value in query.items()}
        while (response := self.get(f"/api/{name}", query_string=query)).status_code == 202:
            pass
        assert response.status_code == status, response.text
        return response.json


def page_of(dataset=None, **splits):
    return Page({name: (lambda d=d: d) for name, d in (splits or {None: dataset}).items()})


def pixels_of(item):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(item["picture"].split(",")[1]))))


@pytest.fixture(scope="module")
def digits():
    image = np.random.default_rng(0).integers(0, 256, (200, 28, 28), np.uint8)
    return fm.from_arrays(image=image, label=np.arange(200) % 11 * 2)


def test_cards_have_their_rows_pixels_and_labels(digits):
    cards = page_of(digits)("cards", start=198, count=5)
    assert [(card["row"], card["caption"]) for card in cards] == [(198, "0"), (199, "2")]
    assert np.array_equal(pixels_of(cards[1])[..., 0], digits[199]["image"])


def test_classes_are_counted_and_a_shuffled_class_has_each_of_its_rows_once(digits):
    page = page_of(digits)
    labels, counts = np.unique(digits["label"], return_counts=True)
    expected = [{"name": str(a), "rows": b} for a, b in zip(labels, counts, strict=True)]
    assert page("classes") == expected
    rows = [card["row"] for card in page("cards", class_="10", shuffle=3, count=64)]
    assert rows != sorted(rows) == list(range(5, 200, 11))
    assert page("row", class_="10", shuffle=3, open=4)["row"] == rows[4]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (["b", "", "b"], {"": 1, "b": 2}),
        ([[1, 1, 2], [], [2]], {"1": 1, "2": 2}),
        (np.eye(3)[[0, 2, 2]], {"0": 1, "2": 2}),
        ([1.0, np.nan, 1.0], {"1": 2}),
        ([[-100, 5], [7], [8]], {}),
        (["a", "b", "an answer " * 30], {}),
        ([0.5, 0.25, 1.0], {}),
        ([b"\xff", b"a", b"a"], {"\\xff": 1, "a": 2}),
    ],
)
def test_labels_of_every_kind(label, expected):
    classes = page_of(fm.from_arrays(x=[1, 2, 3], label=label))("classes")
    assert {entry["name"]: entry["rows"] for entry in classes} == expected


def test_a_table_cuts_long_cells_and_the_open_row_does_not():
    page = page_of(fm.from_arrays(text=["<b>" * 500], tokens=[list(range(900))], x=[np.nan]))
    assert page("view")["image"] is None
    cells = dict(page("cards")[0]["cells"])
    assert cells["text"].startswith("<b><b>") and max(map(len, cells.values())) < 200
    full = [column["text"] for column in page("row")["columns"]]
    assert full == ["<b>" * 500, str(list(range(900))), "nan"]


def test_a_damaged_photo_shows_its_error_among_the_others(real_data, tmp_path):
    whole = (real_data / "photos/alpaca-1845919_640.jpg").read_bytes()
    for name, blob in {"a": whole, "b": whole[:9000], "c": b"text", "d": whole}.items():
        (tmp_path / f"{name}.jpg").write_bytes(blob)
    page = Page({None: functools.partial(fm.open, tmp_path)})
    a, b, c, d = page("cards", count=4)
    assert pixels_of(a).shape == pixels_of(d).shape == (144, 256, 3)
    assert "b.jpg" in b["error"] and "c.jpg" in c["error"]
    row = page("row", open=3)
    assert row["file"] == str(tmp_path / "d.jpg")
    assert np.array_equal(pixels_of(row["columns"][0])[..., :3], Image.open(io.BytesIO(whole)))
    assert [card["row"] for card in page("cards", audit="damaged", count=9)] == [1, 2]


def test_a_file_that_is_cut_short_shows_what_is_left(tmp_path):
    (path,) = fm.write({"x": np.arange(50)}, tmp_path / "a.tfrecord")
    (tmp_path / "a.tfrecord.feedmill.json").unlink()
    (tmp_path / "a.tfrecord").write_bytes((tmp_path / "a.tfrecord").read_bytes()[:-3])
    with pytest.warns(FeedmillWarning):  # Around both, where a thread keeps its context's filters.
        page = Page({None: functools.partial(fm.open, path)})
        about = page("view")
    assert "record 49" in about["fault"]
    assert [card.get("cells") for card in page("cards", start=48, count=2)] == [[["x", "48"]], None]


def test_a_broken_frame_that_opening_does_not_notice_costs_one_row(tmp_path):
    path = tmp_path / "a.tfrecord"
    fm.write({"x": np.arange(50)}, path)
    content = bytearray(path.read_bytes())
    content[len(content) // 50 * 20] ^= 1
    path.write_bytes(content)
    with pytest.warns(FeedmillWarning):
        cards = Page({None: functools.partial(fm.open, path)})("cards", start=19, count=3)
    assert [card.get("cells") for card in cards] == [[["x", "19"]], None, [["x", "21"]]]


def test_boxes_are_drawn_unless_that_is_turned_off(real_data):
    page = page_of(fm.open(real_data / "tfrecord/datumaro-detection", split="train"))
    marked, plain = page("row")["columns"][0], page("row", plain=1)["columns"][0]
    assert "xyxy boxes, in fractions" in marked["notes"][0] and not plain["notes"]
    assert len(np.unique(pixels_of(marked))) > len(np.unique(pixels_of(plain)))


def test_the_audits_groups(digits):
    page = page_of(train=digits, test=digits.select([7] * 20 + [9]))
    assert page("audit")["counts"]["leaks"] == page("view", audit="leaks")["groups"] == 2
    first, second = page("groups", audit="leaks", count=4)
    assert (first["size"], second["first"]) == (21, 21)
    assert [(c["split"], c["row"]) for c in second["cards"]] == [("train", 9), ("test", 20)]
    assert page("view", audit="leaks", group=0)["count"] == 21
    assert page("row", audit="leaks", group=1, open=1)["row"] == 20


def test_long_work_tells_its_progress(digits):
    may_end = threading.Event()

    def slowly():
        with progress("Counting", 10, "files") as advance:
            advance(3)
            may_end.wait()
        return digits

    page = Page({None: slowly})
    while not (response := page.get("/api/view")).json["done"]:
        pass
    may_end.set()
    assert response.status_code == 202
    assert response.json == {"label": "Counting", "done": 3, "total": 10, "unit": "files"}
    assert page("view")["count"] == 200


def test_remote_classes_are_counted_only_when_asked(digits):
    page = Page({None: lambda: digits}, is_remote=True)
    assert page("classes") is None
    assert len(page("classes", insist=1)) == len(page("classes")) == 11


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ({"split": "../x"}, 404),
        ({"class": "3"}, 404),
        ({"open": 200}, 404),
        ({"audit": "x"}, 404),
        ({"audit": "leaks", "group": 0}, 404),
        ({"open": -1}, 400),
        ({"shuffle": "9" * 30}, 400),
    ],
)
def test_a_wrong_address_gets_a_message(digits, query, status):
    assert page_of(digits)("row", status, **query)["error"]


def test_only_its_own_page_may_read_and_nothing_may_write(digits):
    page = page_of(digits)
    for host, status in [("localhost:5000", 200), ("example.com:5000", 403), ("127.0.0.1:1", 403)]:
        for path in ("/", "/api/cards"):
            with page.get(path, headers={"Host": host}) as response:
                assert response.status_code == status
    assert page.get("/api/cards", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert page.client.post("/api/cards", base_url=ADDRESS).status_code == 405
    for path in ("/page/../server.py", "/page/%2e%2e/server.py", "/server.py"):
        assert page.get(path).status_code == 404


def test_a_port_in_use(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(OSError, match=f"port {port} is in use.*--port"):
            server.listen(port)
        monkeypatch.setattr(server, "_USUAL_PORT", port)
        with server.listen(None) as other:
            assert other.getsockname()[0] == "127.0.0.1" and other.getsockname()[1] != port
