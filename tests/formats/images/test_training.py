"""Folders of images on their way into a Loader, and from the command line."""

import json
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from image_files import put, saved
from image_trees import tree

import feedmill as fm
from feedmill import transforms as T
from feedmill.cli.inspect import command as inspect
from feedmill.formats.images import survey


def scene(value):
    """A bright box at x 8 to 24 and y 8 to 16."""
    pixels = np.zeros((32, 64), np.uint8)
    pixels[8:16, 8:24] = value
    return pixels


PHOTO = saved(np.dstack([scene(255)] * 3), "jpeg")


def moved(ds):
    """One batch, cropped and halved in the step that decodes it."""
    [batch] = loader = fm.Loader(ds.map(T.center_crop((32, 56))).map(T.resize((16, 28))), 2)
    assert "resize" not in loader.stats()["map_seconds"]
    assert (batch["image"][:, 5:7, 3:9] > 200).all()
    return batch


def test_class_folders_are_cropped_as_they_are_decoded(tmp_path):
    put(tmp_path, {"a/1.jpg": PHOTO, "b/1.jpg": PHOTO})
    assert moved(fm.open(tmp_path))["label"].tolist() == [0, 1]


def test_masks_move_with_their_images(tmp_path):
    put(tmp_path, {f"images/{n}.jpg": PHOTO for n in (1, 2)})
    put(tmp_path, {f"masks/{n}.png": scene(n) for n in (1, 2)})
    masks = moved(fm.open(tmp_path).with_targets(masks="mask"))["mask"]
    assert np.array_equal(masks, [scene(n)[::2, 4:60:2] for n in (1, 2)])


def test_coco_boxes_move_with_their_images(tmp_path):
    content = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in (1, 2)],
        "annotations": [{"image_id": 2, "bbox": [8, 8, 16, 8], "category_id": 9}],
        "categories": [{"id": 9, "name": "lamp"}],
    }
    put(tmp_path, {"1.jpg": PHOTO, "2.jpg": PHOTO, "instances.json": json.dumps(content).encode()})
    ds = fm.open(tmp_path).with_targets(boxes="bbox", box_format="xywh", per_box="label")
    batch = moved(ds)
    assert (batch["bbox"].tolist(), batch["label"].tolist()) == ([[], [[2, 4, 10, 8]]], [[], [0]])


@pytest.mark.parametrize("is_sampled", [False, True])
def test_opening_runs_no_python_for_each_file(tmp_path, monkeypatch, is_sampled):
    monkeypatch.setattr(survey, "_WHOLE_FILES", 0 if is_sampled else 10_000)
    monkeypatch.setattr(survey, "_SAMPLE_FILES", 4)
    picture = saved(scene(1))

    def calls(count):
        root = put(tmp_path / str(count), {f"{'ab'[n % 2]}/{n}.png": picture for n in range(count)})
        events = []
        sys.setprofile(lambda frame, event, _: events.append((event, frame.f_code.co_filename)))
        try:
            assert len(fm.open(root)) == count
        finally:
            sys.setprofile(None)
        return sum(event == "call" and "twins" not in file for event, file in events)

    calls(10)  # It imports what opening needs.
    assert calls(600) - calls(200) < 200


def test_flags_reach_the_images(tmp_path):
    tree(
        tmp_path, "x_cat.png y_dog.png", {"t.csv": "id,kind,age\nx_cat,b,1\ny_dog,a,2", "a.md": ""}
    )

    def told(*flags):
        result = CliRunner().invoke(inspect, [str(tmp_path), "--json", *flags])
        return json.loads(result.output)

    by_table = told("--labels", "t.csv", "--label", "kind", "--encoding", "cp1252")
    assert by_table["columns"]["label"]["classes"] == ["a", "b"]
    assert by_table["decisions"]["labels"] == str(tmp_path / "t.csv")
    assert by_table["passed_over"] == [str(tmp_path / "a.md")]
    by_names = told("--pattern", "*_{label}.png")
    assert by_names["columns"]["label"]["classes"] == ["cat", "dog"]
    assert by_names["decisions"]["layout"].startswith("pattern")
    assert list(told("--layout", "unlabelled")["columns"]) == ["image"]
