"""Checks of feedmill.keras on the back end that KERAS_BACKEND names; test_keras.py runs them."""

import keras
import numpy as np
import pytest

import feedmill as fm
from feedmill.keras import Loader
from tests.integration.programs.manual import run_page

ROWS = np.arange(22)
DATA = fm.from_arrays(row=ROWS, label=ROWS // 20, weight=ROWS % 2).map_rows(
    lambda row, rng: row | {"x": np.float32([row["row"], rng.random()])}, random=True
)


class Spy(keras.Model):
    """Keeps the inputs that it is trained and tested on, in variables, so that graphs can too."""

    def __init__(self, **options):
        super().__init__()
        self.dense = keras.layers.Dense(1, kernel_initializer="ones")
        self.logs = self.add_weight((2, 200, 2), "zeros", trainable=False)
        self.counts = self.add_weight((2,), "zeros", "int32", trainable=False)
        self.compile(keras.optimizers.SGD(1e-4), "mse", jit_compile=False, **options)

    def call(self, x):
        return self.dense(x)

    def note(self, log, x):
        start = keras.ops.stack([log, self.counts[log], 0])
        self.logs.assign(keras.ops.slice_update(self.logs.value, start, x[None]))
        self.counts.assign_add(keras.ops.one_hot(log, 2, dtype="int32") * keras.ops.shape(x)[0])

    def train_step(self, data):
        self.note(0, data[0])
        return super().train_step(data)

    def test_step(self, data):
        self.note(1, data[0])
        return super().test_step(data)

    def seen(self, log=0):
        return self.logs.numpy()[log, : self.counts.numpy()[log]].tolist()


def make(batch_size=4, **options):
    return Loader(DATA, batch_size, **{"x": "x", "y": "label", "shuffle": True} | options)


def expected(epochs, batch_size=4, **options):
    loader = fm.Loader(DATA, batch_size, **{"shuffle": True} | options)
    return [row for _ in range(epochs) for batch in loader for row in batch["x"].tolist()]


@pytest.mark.parametrize(
    ("batch_size", "options", "steps_per_execution"),
    [(4, {}, 1), (22, {}, 1), (4, {"balance": "label", "steps": 3}, 2)],
)
def test_fit_sees_the_loaders_epochs(batch_size, options, steps_per_execution):
    model = Spy(steps_per_execution=steps_per_execution)
    loader, validation = make(batch_size, **options), make(shuffle=False)
    model.fit(loader, epochs=2, validation_data=validation, verbose=0)
    model.fit(loader, epochs=3, initial_epoch=2, verbose=0)
    assert model.seen() == expected(3, batch_size, **options)
    assert [row for row, _ in model.seen(1)] == [*ROWS, *ROWS]
    assert loader.epoch == 3


def test_a_resumed_run_sees_what_an_unbroken_one_does(tmp_path):
    loader, model = make(), Spy()
    loader.set_epoch(2)
    model.fit(loader, epochs=4, initial_epoch=2, verbose=0)
    assert model.seen() == expected(4)[44:]

    def crash(epoch, logs):
        if epoch == 2:
            raise InterruptedError

    def run(*more):
        loader, model = make(), Spy()
        model(np.zeros((1, 2), np.float32))
        follow = keras.callbacks.LambdaCallback(on_epoch_begin=lambda n, logs: loader.set_epoch(n))
        callbacks = [keras.callbacks.BackupAndRestore(tmp_path / "backup"), follow, *more]
        model.fit(loader, epochs=4, callbacks=callbacks, verbose=0)
        return model.seen()  # The backup holds what was seen before it.

    with pytest.raises(InterruptedError):
        run(keras.callbacks.LambdaCallback(on_epoch_begin=crash))
    assert run() == expected(4)


def test_steps_per_epoch_goes_on_through_the_rows():
    model = Spy()
    options = {"validation_data": make(shuffle=False), "validation_steps": 2}
    model.fit(make(), epochs=6, steps_per_epoch=2, verbose=0, **options)
    assert model.seen() == expected(2)
    assert [row for row, _ in model.seen(1)] == list(range(8)) * 6


def test_evaluate_and_predict():
    model, loader = Spy(), make(shuffle=False)
    sums = np.sum(expected(1, shuffle=False), axis=1, dtype=np.float32)
    for each in (loader, make(shuffle=False, y=None)):
        assert model.predict(each, verbose=0)[:, 0] == pytest.approx(sums)
    loss = model.evaluate(loader, verbose=0)
    assert loss == pytest.approx(np.mean((sums - ROWS // 20) ** 2))
    assert model.seen(1) == expected(1, shuffle=False)


def test_class_weights_reach_the_loss():
    model = Spy()
    history = model.fit(make(), class_weight={0: 0.0, 1: 0.0}, verbose=0).history
    assert (history["loss"], model.seen()) == ([0], expected(1))


def test_a_pass_that_another_interrupts_is_an_error():
    model, loader = Spy(), Loader(fm.concat([DATA] * 8), 1, x="x", y="label")
    meddle = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: step or model.predict(loader, verbose=0)
    )
    with pytest.raises(Exception, match="another Loader"):
        model.fit(loader, callbacks=[meddle], verbose=0)


def test_several_inputs_and_outputs():
    data = DATA.map(lambda batch: batch | {"twice": batch["x"] * 2})
    inputs = {name: keras.Input((2,), name=name) for name in "ab"}
    model = keras.Model(inputs, [inputs["b"] - inputs["a"], inputs["b"] + 0])
    model.compile(loss=["mae", "mae"])
    loader = Loader(data, 8, x={"a": "x", "b": "twice"}, y=["x", "twice"])
    assert model.evaluate(loader, verbose=0, return_dict=True)["loss"] == 0


def test_the_manual(tmp_path):
    names = run_page("keras.md", tmp_path)
    assert (names["scores"].shape, names["loader"].epoch) == ((301, 10), 3)


def test_indexing_and_looping():
    loader, rows = make(), expected(2)
    assert (len(loader), loader[-1][0].tolist()) == (6, rows[20:22])
    assert next(iter(loader))[0].tolist() == loader[0][0].tolist() == rows[:4]
    assert [row for _ in range(2) for x, _ in loader for row in x.tolist()] == rows
    with pytest.raises(IndexError):
        loader[6]


def test_repeated_rows_have_no_weight():
    options = {"shuffle": False, "rank": 1, "world_size": 2}
    assert make(**options)[-1][2].tolist() == [1, 1, 0, 0]
    assert make(sample_weight="weight", **options)[-1][2].tolist() == [0, 1, 0, 0]


def test_columns_that_keras_cannot_take():
    data = fm.from_arrays(ids=[[1], [2, 3]], text=["a b", "b"])
    for column, message in {"ids": "transforms.pad", "idz": "the columns are"}.items():
        with pytest.raises(fm.SchemaError, match=message):
            Spy().predict(Loader(data, 2, x=column), verbose=0)
    if keras.backend.backend() == "tensorflow":
        words = keras.layers.TextVectorization(vocabulary=["a", "b"])
        model = keras.Sequential([keras.Input((), dtype="string"), words])
        assert model.predict(Loader(data, 2, x="text"), verbose=0).tolist() == [[2, 3], [3, 0]]
    else:
        with pytest.raises(fm.SchemaError, match="only on TensorFlow"):
            Loader(data, 2, x="text")[0]
