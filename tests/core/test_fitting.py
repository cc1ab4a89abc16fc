"""Fitting a column to a Field changes its type and layout, but never a value."""

import itertools

import numpy as np
import pytest

from feedmill import Field, SchemaError
from feedmill.casting import LossyCastError, cast
from feedmill.core.columns import as_column
from feedmill.core.fitting import field_of, fit
from feedmill.errors import RowError

INTEGERS = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "float32", "float64"]
EDGES = [0, 1, -1, 127, 128, 255, 256, -129, 2049, 2**24 + 1, 2**31, 2**53 + 1, 2**63 - 1, 2**63]


def holds(dtype, number):
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return np.array(float(number)).astype(dtype).item() == number
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low <= number <= high and number == int(number)


@pytest.mark.parametrize("source", INTEGERS + FLOATS)
def test_a_cast_succeeds_exactly_when_the_value_survives(source):
    targets = INTEGERS if source in FLOATS else INTEGERS + FLOATS
    for number, target in itertools.product([*EDGES, -(2**63), 2**64 - 1, 0.5, np.inf], targets):
        if not holds(source, number):
            continue
        array = np.array([0, number], source)
        if holds(target, number):
            assert cast(array, np.dtype(target)).tolist() == [0, number]
        else:
            with pytest.raises(LossyCastError, match=f"does not fit in {target}"):
                cast(array, np.dtype(target))


def test_floats_may_be_rounded_but_not_overflow():
    values = np.array([0.1, np.inf, np.nan])
    np.testing.assert_array_equal(cast(values, np.dtype("float32")), np.float32(values))
    with pytest.raises(LossyCastError):
        cast(np.array([1e300]), np.dtype("float32"))


@pytest.mark.parametrize(
    ("values", "field", "expected"),
    [
        ([[1, 2, 3, 4]], Field("int8", (2, 2)), [[[1, 2], [3, 4]]]),
        ([[[1, 2], [3, 4]]], Field("int8", (4,)), [[1, 2, 3, 4]]),
        ([[1], [2]], Field("float32"), [1, 2]),
        ([1, 2], Field("int32", (None,)), [[1], [2]]),
        ([1, None], Field("int32", default=-1), [1, -1]),
        ([[1, 2], []], Field("int32", (2,), default=7), [[1, 2], [7, 7]]),
        ([[1, 2], []], Field("int32", (2,), default=[7, 8]), [[1, 2], [7, 8]]),
        ([[1, 2], []], Field("int32", (None,), default=[7]), [[1, 2], [7]]),
        (
            [[[1, 2], [3, 4]], None],
            Field("int8", (2, 2), default=0),
            [[[1, 2], [3, 4]], [[0] * 2] * 2],
        ),
        ([2**53 + 1, None], Field("uint64", default=0), [2**53 + 1, 0]),
        ([b"caf\xc3\xa9", None], Field(str, default="?"), ["café", "?"]),
        (["é"], Field(bytes), [b"\xc3\xa9"]),
        ([[[1, 2]], []], Field("int8", (None, 2)), [[[1, 2]], []]),
    ],
    ids=str,
)
def test_fitting(values, field, expected):
    column = fit(as_column(values), field)
    assert column.tolist() == expected
    assert field_of(column) == Field(field.dtype, field.shape)


@pytest.mark.parametrize(
    ("values", "field", "row", "words"),
    [
        ([[1, 2], [3, 300]], Field("uint8", (2,)), 1, "300 does not fit"),
        ([[1], [], [2, -1]], Field("uint8", (None,)), 2, "-1 does not fit"),
        ([[1, 2], [3]], Field("int64", (2,)), 1, "has 1 values, not 2"),
        ([1, None], Field("int64"), 1, "is missing"),
        ([[[1, 2]], [[1, 2], [3]]], Field("int64", (None, 2)), 1, "has 1 values, not 2"),
        (np.zeros((1, 3, 4, 4)), Field("float64", (4, 4, 3)), 0, r"has shape \(3, 4, 4\)"),
        ([b"ok", b"\xff"], Field(str), 1, "not UTF-8"),
        (["1"], Field("int64"), 0, "str values are not int64"),
        ([1], Field(str), 0, "1 is not str"),
    ],
    ids=str,
)
def test_a_misfit_names_its_row(values, field, row, words):
    with pytest.raises(RowError, match=words) as caught:
        fit(as_column(values), field)
    assert caught.value.row == row


def test_a_default_must_fit_its_field():
    with pytest.raises(SchemaError, match="the default of"):
        fit(as_column([1, None]), Field("uint8", default=-1))
