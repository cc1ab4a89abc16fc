"""The TFRecord part of TensorFlow, for `import feedmill.compat.tensorflow as tf`.

>>> one = train.Feature(int64_list=train.Int64List(value=[7]))
>>> payload = train.Example(features=train.Features(feature={"x": one})).SerializeToString()
>>> int(io.parse_single_example(payload, {"x": io.FixedLenFeature([], int64)})["x"].numpy())
7
"""

from typing import Any as _Any

import numpy as _np

from feedmill.compat import namespace as _namespace
from feedmill.compat.tensorflow import (
    datasets,
    files,
    images,
    messages,
    parsing,
    records,
    scope,
    seeds,
    values,
)
from feedmill.compat.tensorflow.operations import TensorSpec as TensorSpec
from feedmill.compat.tensorflow.operations import cast as cast
from feedmill.compat.tensorflow.operations import constant as constant
from feedmill.compat.tensorflow.operations import expand_dims as expand_dims
from feedmill.compat.tensorflow.operations import one_hot as one_hot
from feedmill.compat.tensorflow.operations import py_function as py_function
from feedmill.compat.tensorflow.operations import reshape as reshape
from feedmill.compat.tensorflow.operations import stack as stack
from feedmill.compat.tensorflow.parsing import FixedLenFeature as FixedLenFeature
from feedmill.compat.tensorflow.parsing import VarLenFeature as VarLenFeature
from feedmill.compat.tensorflow.parsing import parse_single_example as parse_single_example
from feedmill.compat.tensorflow.values import decode_raw as decode_raw

bool = _np.dtype("bool")
int8, int16, int32, int64 = map(_np.dtype, ("int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(_np.dtype, ("uint8", "uint16", "uint32", "uint64"))
float16, float32, float64 = map(_np.dtype, ("float16", "float32", "float64"))
complex64, complex128 = map(_np.dtype, ("complex64", "complex128"))
half, double, string = float16, float64, values.STRING


def _module(name: str, *members: _Any, **others: _Any) -> _namespace.Namespace:
    named = {member.__name__: member for member in members}
    return _namespace.Namespace(f"tf.{name}", scope.SCOPE, **named, **others)


train = _module(
    "train",
    messages.BytesList,
    messages.FloatList,
    messages.Int64List,
    messages.Feature,
    messages.Features,
    messages.Example,
    messages.FeatureList,
    messages.FeatureLists,
    messages.SequenceExample,
)
io = _module(
    "io",
    records.TFRecordWriter,
    records.TFRecordOptions,
    parsing.FixedLenFeature,
    parsing.VarLenFeature,
    parsing.FixedLenSequenceFeature,
    parsing.parse_single_example,
    parsing.parse_example,
    parsing.parse_single_sequence_example,
    values.decode_raw,
    values.serialize_tensor,
    values.parse_tensor,
    files.read_file,
    images.decode_jpeg,
    images.encode_jpeg,
    gfile=_module("io.gfile", files.glob, files.makedirs),
)
image = _module(
    "image",
    images.decode_jpeg,
    images.encode_jpeg,
    images.resize,
    images.random_crop,
    images.random_flip_left_right,
    images.random_flip_up_down,
    ResizeMethod=_module(
        "image.ResizeMethod",
        NEAREST_NEIGHBOR="nearest",
        **{method.upper(): method for method in images.METHODS if method != "nearest"},
    ),
)
data = _module(
    "data",
    datasets.Dataset,
    datasets.TFRecordDataset,
    datasets.Options,
    AUTOTUNE=datasets.AUTOTUNE,
    experimental=_module(
        "data.experimental", AUTOTUNE=datasets.AUTOTUNE, TFRecordWriter=records.DatasetWriter
    ),
)
random = _module("random", seeds.set_seed)
sparse = _module("sparse", values.to_dense)
python_io = _module(
    "python_io", records.TFRecordWriter, records.TFRecordOptions, records.tf_record_iterator
)
compat = _module(
    "compat",
    v1=_module(
        "compat.v1",
        FixedLenFeature,
        VarLenFeature,
        parse_single_example,
        decode_raw,
        python_io=python_io,
    ),
)


def __getattr__(name: str) -> _Any:
    raise _namespace.not_covered(f"tf.{name}", scope.SCOPE)
