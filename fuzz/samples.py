"""Small sound inputs, from which the fuzzer starts."""

import io
import json
import tarfile

import numpy as np
from PIL import Image

import feedmill as fm
from feedmill.kernels.twins.records import sealed

PIXELS = np.random.default_rng(0).integers(0, 9, (3, 4, 5, 3), np.uint8)
LABELLED = {"image": PIXELS[..., 0], "label": np.array([1, 0, 2])}
COLOURED = {"image": np.zeros((1, 32, 32, 3), np.uint8), "label": np.array([1])}
TABLE = {"x": np.array([0.5, 1e9, -3]), "n": np.array([1, -2, 300]), "s": ["a", 'b,"c"', "é\n"]}
MIXED = {**LABELLED, **TABLE, "r": fm.Ragged.from_rows([[1], [], [2, 3]])}


def encoded(pixels, mode=None, format="png", **options):
    image, out = Image.fromarray(pixels), io.BytesIO()
    (image.convert(mode) if mode else image).save(out, format, **options)
    return out.getvalue()


def examples():
    steps = fm.Ragged.from_rows([[1, 2], [], [3]])
    rows = [
        {"a": [1, -1, 300], "b": [0.5, 2.0], "c": b"text"},
        {"a": list(range(0, 4000, 99)), "c": [b"", b"x"], "s": steps},
        {"a": 1, "c": encoded(PIXELS[0])},
    ]
    return list(map(fm.encode_example, rows))


def framed(payloads):
    return b"".join(map(sealed, payloads))


def tar(members):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


def tfds():
    """A TensorFlow Datasets folder."""
    features = {
        "image": {"image": {"shape": {"dimensions": ["4", "5", "3"]}, "dtype": "uint8"}},
        "label": {"classLabel": {"numClasses": "3"}},
        "text": {"text": {}},
        "box": {"tensor": {"shape": {"dimensions": ["2"]}, "dtype": "float32", "encoding": "none"}},
        "ids": {"sequence": {"feature": {"tensor": {"dtype": "int32"}}, "length": "-1"}},
    }
    row = {"image": encoded(PIXELS[0]), "label": 1, "text": "a", "box": [0.5, 1.0], "ids": [1, 2]}
    info = {"name": "d", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    return {
        "d-train.tfrecord-00000-of-00001": framed([fm.encode_example(row)]),
        "dataset_info.json": json.dumps(info).encode(),
        "features.json": json.dumps({"featuresDict": {"features": features}}).encode(),
    }
