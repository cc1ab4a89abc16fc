import json
import os
import sys

import numpy as np
import pytest

import feedmill as fm


def digits(count):
    images = np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), np.uint8)
    return {"image": images, "label": np.arange(count) * 10 // count}


def column_of(dataset, name):
    return np.concatenate([batch[name] for batch in dataset.iter_batches(batch_size=64)])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tfrecord", {"shards": 3}),
        ("a.tfrecord.gz", {"shards": 3}),
        ("idx", {"format": "idx", "compression": "gzip"}),
        ("cifar", {"format": "cifar"}),
        ("images", {"format": "images"}),
        ("a.parquet", {"shards": 3}),
        ("saved", {"format": "arrow"}),
        ("a.csv", {}),
        ("a.npz", {}),
    ],
)
def test_every_format_is_read_by_the_workers(on_ray, blind_driver, tmp_path, name, options):
    data = digits(50)
    fm.write(data, tmp_path / name, **options)
    dataset = fm.open(tmp_path / name)
    blind_driver()
    [batch] = on_ray.to_ray(dataset, override_num_blocks=4).iter_batches(batch_size=50)
    assert batch.keys() == data.keys()
    for column, values in data.items():
        np.testing.assert_array_equal(batch[column], values, strict=True)


def test_files_with_no_counts_are_counted_by_the_workers(on_ray, blind_driver, tmp_path):
    (tmp_path / "a.csv").write_text("x\n" + "".join(f"{x}\n" for x in range(7)))
    table = fm.open(tmp_path / "a.csv")
    with fm.RecordWriter(tmp_path / "a.tfrecord") as writer:
        for x in range(7, 20):
            writer.write(fm.encode_example({"x": x}))
    records = fm.open(tmp_path / "a.tfrecord", schema={"x": fm.Field("int64")}, columns=["x"])
    both = fm.concat([table, records])
    assert "uncounted" in repr(table) and "uncounted" in repr(records)
    blind_driver()
    assert column_of(on_ray.to_ray(both, override_num_blocks=3), "x").tolist() == list(range(20))


def test_maps_run_lazily_on_both_nodes_without_tensorflow(on_ray, tmp_path):
    def where(batch):
        import ray

        (tmp_path / f"{os.getpid()}-{batch['x'][-1]}").touch()
        assert "tensorflow" not in sys.modules
        return batch | {"node": [ray.get_runtime_context().get_node_id()] * len(batch["x"])}

    dataset = on_ray.to_ray(fm.from_arrays(x=np.arange(1000)).map(where), override_num_blocks=10)
    assert dataset.count() == 1000
    assert [path.name.split("-")[1] for path in tmp_path.iterdir()] == ["15"]  # The probe.
    assert len(set(column_of(dataset, "node"))) == 2
    assert not list(tmp_path.glob(f"{os.getpid()}-*"))


def test_random_maps_and_selections_give_the_local_rows(on_ray):
    dataset = fm.from_arrays(digits(90)).select(np.arange(89, 0, -2))
    dataset = dataset.map(fm.transforms.random_crop(24))
    found = column_of(on_ray.to_ray(dataset, override_num_blocks=4), "image")
    np.testing.assert_array_equal(found, dataset["image"], strict=True)


def as_lists(value):
    is_sequence = isinstance(value, list | np.ndarray | fm.Ragged)
    return [as_lists(item) for item in value] if is_sequence else value


def test_every_kind_of_column_keeps_its_values(on_ray):
    pictures = [np.full((1 + n // 2, 2, 3), n, np.uint8) for n in range(4)]
    frames = np.empty(4, object)
    frames[:] = pictures
    dataset = fm.from_arrays(
        flag=np.array([True, False, True, True]),
        mask=np.eye(4, dtype=bool),
        half=np.float16([0.5, 1, 2, 65504]),
        huge=np.uint64([0, 1, 2**63, 2**64 - 1]),
        text=["", "é", "a\0", "四"],
        blob=[b"\0", b"", b"a\0\0", b"\xff"],
        pair=np.array([["a", "b"]] * 4, object),
        tokens=fm.Ragged.from_rows([[], [], [1, 2], [3, 4]]),
        words=fm.Ragged.from_rows([[], [], ["a"], ["b", "c"]]),
        boxes=fm.Ragged(np.arange(12, dtype=np.float32).reshape(3, 4), [0, 0, 0, 1, 3]),
        nested=fm.Ragged(fm.Ragged.from_rows([[1], [], [2, 3]]), [0, 0, 0, 1, 3]),
        image=pictures,
        clip=fm.Ragged(frames, [0, 0, 0, 1, 4]),
    )
    [batch] = on_ray.to_ray(dataset, override_num_blocks=2).iter_batches(batch_size=4)
    for name, column in dataset[:].items():
        assert as_lists(batch[name]) == as_lists(column), name
    assert batch["image"][3].dtype == np.uint8 and batch["boxes"][0].shape == (0, 4)


def test_no_rows(on_ray):
    assert on_ray.to_ray(fm.from_arrays(x=np.arange(0))).take_all() == []


def test_what_ray_cannot_hold_is_refused(on_ray):
    with pytest.raises(fm.SchemaError, match="'z' is complex128"):
        on_ray.to_ray(fm.from_arrays(z=np.array([1j])))
    with pytest.raises(TypeError, match="need a feedmill Dataset"):
        on_ray.to_ray([{"x": 1}])


def test_surplus_records_are_an_error_even_where_a_task_would_stop(on_ray, tmp_path):
    fm.write({"x": np.arange(20)}, tmp_path / "a.tfrecord", shards=2)
    sidecar = tmp_path / "a.tfrecord.feedmill.json"
    content = json.loads(sidecar.read_text())
    content["files"][0]["records"] = 9
    sidecar.write_text(json.dumps(content))
    options = {"schema": {"x": fm.Field("int64")}, "columns": ["x"]}
    dataset = on_ray.to_ray(fm.open(tmp_path / "a.tfrecord", **options), override_num_blocks=2)
    with pytest.raises(fm.FormatError, match="has 10 records"):
        dataset.take_all()
