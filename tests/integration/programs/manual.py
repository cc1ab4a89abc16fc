"""Running a framework's page of the manual, on a few made-up digits."""

import contextlib
import re
from pathlib import Path
from unittest import mock

import numpy as np

import feedmill as fm


def run_page(name, folder):
    """The names that the page's Python has defined."""
    page = (Path(__file__).parents[3] / "docs" / name).read_text("utf-8")
    images = np.random.default_rng(0).integers(0, 256, (301, 28, 28), np.uint8)
    digits, names = fm.from_arrays(image=images, label=np.arange(301) % 10), {"__name__": "manual"}
    with contextlib.chdir(folder), mock.patch.object(fm, "load", lambda *_: digits):
        for code in re.findall(r"(?ms)^```python\n(.*?)^```", page):
            exec(compile(code, name, "exec"), names)
    return names
