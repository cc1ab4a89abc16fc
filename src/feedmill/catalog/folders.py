"""The folders in which a copy of a dataset may already lie."""

import os

from feedmill.catalog.named_datasets import Family

SYSTEM_FOLDERS = ["/usr/share/datasets"]  # Debian's packages.


def below(folder: str, family: Family) -> list[str]:
    """A folder, and those in it where tools put this family."""
    return [folder, *(os.path.join(folder, *name.split("/")) for name in family.folders)]


def usual_folders(family: Family) -> list[str]:
    """The current folder, and where torchvision's examples, Keras, Paddle and Debian keep data."""
    keras = os.environ.get("KERAS_HOME") or os.path.join("~", ".keras")
    bases = [
        os.curdir,
        "data",
        "dataset",
        "datasets",
        os.path.join(os.pardir, "data"),
        os.path.join(keras, "datasets"),
        os.path.join("~", ".cache", "paddle", "dataset"),
        *SYSTEM_FOLDERS,
    ]
    return [folder for base in bases for folder in below(os.path.expanduser(base), family)]


def files_in(folder: str) -> list[str]:
    """The regular files in a folder, or the file that is given in its place."""
    if os.path.isfile(folder):
        return [folder]
    try:
        with os.scandir(folder) as entries:
            return sorted(entry.path for entry in entries if entry.is_file())
    except OSError:
        return []
