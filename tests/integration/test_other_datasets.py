"""`from_indexable` gives what torchvision's and Hugging Face's datasets give themselves."""

import gzip

import numpy as np
import pytest
from PIL import Image

import feedmill as fm
from feedmill import Field


def photo(number):
    return Image.new("L" if number == 5 else "RGB", (8 + number % 3, 8), 9 * number)


@pytest.fixture
def photos(tmp_path):
    for number in range(12):
        folder = tmp_path / ("cat", "dog")[number % 2]
        folder.mkdir(exist_ok=True)
        photo(number).save(folder / f"{number}.png")
    return tmp_path


def test_torchvisions_mnist(oracle, real_data, tmp_path):
    (raw := tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for path in (real_data / "mnist").glob("*.gz"):
        (raw / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    theirs = oracle("torchvision").datasets.MNIST(tmp_path, train=False)
    ds = fm.from_indexable(theirs, columns=["image", "label"])
    assert ds.schema["label"].classes[3] == "3 - three"
    assert np.array_equal(ds["image"], theirs.data) and np.array_equal(ds["label"], theirs.targets)


def test_torchvisions_image_folder_and_a_subset_of_it(oracle, photos):
    torchvision, torch = oracle("torchvision"), oracle("torch")
    theirs = torchvision.datasets.ImageFolder(photos)
    ds = fm.from_indexable(theirs, columns=["image", "label"])
    assert ds.schema == {
        "image": Field("uint8", (None, None, 3)),
        "label": Field("int64", classes=["cat", "dog"]),
    }
    assert all(np.array_equal(ds[n]["image"], theirs[n][0]) for n in range(12))

    steps = torchvision.transforms
    recipe = steps.Compose([steps.CenterCrop(6), steps.ToTensor()])
    theirs = torchvision.datasets.ImageFolder(photos, recipe, lambda label: 1 - label)
    assert fm.from_indexable(theirs, columns=["x", "y"]).schema["y"].classes is None
    subset = torch.utils.data.Subset(theirs, [9, 2, 4])
    [images, labels] = next(iter(torch.utils.data.DataLoader(subset, 3)))
    batch = fm.from_indexable(subset, columns=["image", "label"])[:]
    assert batch["image"].dtype == np.float32
    assert np.array_equal(batch["image"], images) and np.array_equal(batch["label"], labels)


def test_tensors_in_items_and_in_rows(oracle):
    torch = oracle("torch")
    weights = torch.arange(6.0, requires_grad=True).reshape(3, 2)
    theirs = torch.utils.data.TensorDataset(weights, torch.tensor([4, 5, 6]))
    ds = fm.from_indexable(theirs, columns=["x", "y"])
    assert ds.schema == {"x": Field("float32", 2), "y": Field("int64")}
    halved = ds.map_rows(lambda row: {"x": torch.from_numpy(row["x"]).bfloat16() / 2})
    assert halved[[2]]["x"].tolist() == [[2, 2.5]]


def test_a_hugging_face_dataset(oracle):
    datasets = oracle("datasets")
    columns = {
        "image": [photo(n) for n in range(100)],
        "label": [n % 2 for n in range(100)],
        "ids": [[n] * (3 if n == 50 else 2) for n in range(100)],
        "about": [{"name": f"n{n}"} for n in range(100)],
    }
    theirs = datasets.Dataset.from_dict(columns)
    theirs = theirs.cast_column("label", datasets.ClassLabel(names=["cat", "dog"]))
    ds = fm.from_indexable(theirs)
    assert ds.schema == {
        "image": Field("uint8", (None, None, 3)),
        "label": Field("int64", classes=["cat", "dog"]),
        "ids": Field("int64", (None,)),
        "about/name": Field(str),
    }
    assert ds["ids"].tolist() == columns["ids"]
    assert ds[[7, 5]]["about/name"].tolist() == ["n7", "n5"]
    assert np.array_equal(ds[5]["image"], photo(5).convert("RGB"))
    arrays = theirs.with_format("numpy")
    shuffled = arrays.select(range(6, 100)).shuffle(seed=0)
    assert fm.from_indexable(shuffled)["label"].tolist() == list(shuffled["label"])
    with pytest.raises(fm.SchemaError, match="column 'image'"):  # Grey, or a palette's indices?
        fm.from_indexable(arrays.select([4, 5]))
    doubled = theirs.with_transform(lambda rows: {"twice": [2 * n for n in rows["label"]]})
    assert fm.from_indexable(doubled)[:3]["twice"].tolist() == [0, 2, 0]


def test_one_column_of_a_hugging_face_dataset_decodes_no_other(oracle, photos):
    datasets = oracle("datasets")
    paths = sorted(photos.rglob("*.png"))
    theirs = datasets.Dataset.from_dict({"image": list(map(str, paths)), "n": range(12)})
    ds = fm.from_indexable(theirs.cast_column("image", datasets.Image()))
    paths[3].unlink()
    assert ds["n"].tolist() == list(range(12))
    with pytest.raises(FileNotFoundError):
        ds["image"]
