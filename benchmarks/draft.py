"""What `draft=True` gains on photos of 12 megapixels: python -m benchmarks.draft"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import feedmill as fm
from benchmarks import photos
from feedmill import transforms

SIZE, COUNT = (4000, 3000), 16


def write_photos(folder):
    """Mosaics of the benchmark's photos, since enlarging one would leave it little detail."""
    tiles = [image.resize((500, 375)) for image in photos.originals()]
    rng = np.random.default_rng(0)
    for number in range(COUNT):
        mosaic = Image.new("RGB", SIZE)
        for y, x in np.ndindex(8, 8):
            mosaic.paste(tiles[rng.integers(len(tiles))], (500 * x, 375 * y))
        mosaic.save(folder / f"p{number}.jpg", quality=92)


def timed(dataset):
    """Milliseconds of CPU for each photo, and the pixels."""
    times = []
    for _ in range(3):
        started, pixels = time.process_time(), dataset["image"]
        times.append((time.process_time() - started) / COUNT * 1000)
    return statistics.median(times), pixels.astype(int)


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder))
        dataset = fm.open(folder)
        for make in (transforms.random_resized_crop, transforms.resize):
            (exact, a), (draft, b) = (timed(dataset.map(make(224, draft=d))) for d in (False, True))
            print(
                f"{make.__name__}(224): {exact:.0f} ms a photo, and {draft:.0f} ms as a draft, "
                f"whose pixels differ by {np.abs(a - b).mean():.2f} levels on average"
            )


if __name__ == "__main__":
    main()
