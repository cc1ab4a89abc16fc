"""`tf.io.read_file` and `tf.io.gfile`, for local paths and URLs."""

import errno
import glob as local_glob
import os
from typing import Any

import numpy as np

from feedmill.compat.tensorflow.records import path_of
from feedmill.compat.tensorflow.values import String
from feedmill.storage.places import locate
from feedmill.storage.remote.urls import is_url
from feedmill.storage.volumes import volume_of


def read_file(filename: Any, name: str | None = None) -> String:
    """A file's bytes, as they are stored."""
    path = path_of(filename)
    if not is_url(path):
        with open(path, "rb") as file:
            return String(file.read())
    place = locate(path)
    if place.kind != "file":
        raise IsADirectoryError(errno.EISDIR, "Is not one file", place.path)
    return String(place.stored[0].read())


def glob(pattern: Any) -> list[str]:
    """The paths that match a pattern, or each of a list of patterns, in sorted order."""
    if not isinstance(pattern, os.PathLike) and np.ndim(pattern):
        return [path for one in pattern for path in glob(one)]
    text = path_of(pattern)
    if not is_url(text):
        return sorted(local_glob.glob(text, include_hidden=True))
    try:
        return sorted(file.path for file in locate(text).stored)
    except FileNotFoundError:
        return []


def makedirs(path: Any) -> None:
    """Make a folder and those above it, unless they exist. A bucket needs none."""
    folder = path_of(path)
    volume_of(folder).make_folders(volume_of(folder).absolute(folder))
