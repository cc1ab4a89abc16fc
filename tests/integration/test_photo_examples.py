"""The examples that train on photos learn a small task."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from image_files import noise, put, saved

EXAMPLES = Path(__file__).parents[2] / "examples"
COLOURS = np.uint8([[160, 20, 20], [20, 160, 20], [20, 20, 160]])


@pytest.fixture
def accuracy_of(oracle, tmp_path, monkeypatch, capsys):
    def run(name, files, epochs):
        oracle("torch").set_num_threads(1)
        monkeypatch.setattr(sys, "argv", [name, str(put(tmp_path, files)), str(epochs)])
        runpy.run_path(str(EXAMPLES / name))
        return float(capsys.readouterr().out.split()[-1])

    return run


def photo_of(classes):
    return saved(COLOURS[classes] + noise(*classes.shape, 3, bits=6), "jpeg")


def test_the_classifier(accuracy_of):
    files = {f"{'abc'[i % 3]}/{i}.jpg": photo_of(np.full((70, 60 + i), i % 3)) for i in range(90)}
    assert accuracy_of("classifier.py", files, 6) == 1


def test_the_segmentation_loop(accuracy_of):
    files = {}
    for i in range(60):
        classes = np.full((70, 60 + i), i % 3, np.uint8)
        classes[10:50, i // 2 : 30 + i // 2] = (i + 1) % 3
        files[f"images/{i}.jpg"] = photo_of(classes)
        classes[:2] = 255
        files[f"masks/{i}.png"] = saved(classes, "png")
    assert accuracy_of("segmentation.py", files, 8) > 0.95
