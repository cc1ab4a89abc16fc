"""What a refusal of an unknown name says."""

SCOPE = (
    "feedmill.compat.tensorflow covers only the TFRecord part of TensorFlow: the Example messages "
    "of tf.train, writing and parsing in tf.io, the usual steps of tf.data and tf.image, the "
    "dtypes, and their 1.x spellings. Values are NumPy arrays, so use NumPy for anything else on "
    "them, Pillow for other image files, and feedmill.Loader to feed a model."
)
