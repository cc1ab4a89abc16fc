"""Run the photo recipe on the installed feedmill, and check what runs it and what comes out.

python .ci/photo_recipe.py FOLDER KERNELS DECODER

The first run fills FOLDER with JPEGs and notes its result. Later runs must give the same.
"""

import hashlib
import sys
import sysconfig
from pathlib import Path

import numpy as np
from PIL import Image

import feedmill as fm
from feedmill import transforms as T

PHOTOS, CLASSES = 48, ("cat", "dog", "fox")


def make_photos(folder):
    rng = np.random.default_rng(0)
    for number in range(PHOTOS):
        path = folder / CLASSES[number % len(CLASSES)] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        patches = Image.fromarray(rng.integers(0, 256, (24, 24, 3), np.uint8))
        photo = patches.resize(rng.integers(160, 500, 2).tolist())
        photo.save(path, quality=90, subsampling=number % 3, progressive=number % 5 == 0)


def epoch_digest(folder, workers):
    train = fm.open(folder).map(T.random_resized_crop(224)).map(T.random_flip())
    batches = list(fm.Loader(train, 16, shuffle=True, seed=1, workers=workers))
    images, labels = (np.concatenate([b[name] for b in batches]) for name in ("image", "label"))
    expect("shape", images.shape, (PHOTOS, 224, 224, 3))
    expect("distinct crops", len({image.tobytes() for image in images}), PHOTOS)
    expect("class sizes", np.bincount(labels).tolist(), [PHOTOS // len(CLASSES)] * len(CLASSES))
    return hashlib.sha256(images.tobytes() + labels.tobytes()).hexdigest()[:16]


def expect(what, found, expected):
    if found != expected:
        sys.exit(f"{what}: expected {expected}, not {found}")


def main(folder, kernels, decoder):
    expect("installed", "site-packages" in Path(fm.__file__).parts, True)
    expect("kernels", fm.kernels.active(), kernels)
    expect("JPEG decoder", fm.kernels.jpeg_decoder(), decoder)
    photos, noted = Path(folder, "photos"), Path(folder, "digest")
    if not noted.exists():
        make_photos(photos)
        noted.write_text(epoch_digest(photos, workers=0))
    expect("batches", epoch_digest(photos, workers=4), noted.read_text())
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        expect("GIL", sys._is_gil_enabled(), False)
    versions = f"Python {sys.version.split()[0]}, NumPy {np.__version__}"
    print(f"{versions}, {kernels} kernels, {decoder}: {noted.read_text()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
