"""Choosing the disk or the bucket that a path is written to."""

from feedmill.storage.disk import DISK
from feedmill.storage.disk import Volume as Volume
from feedmill.storage.remote.urls import is_url


def volume_of(path: str) -> Volume:
    if not is_url(path):
        return DISK
    from feedmill.storage.remote.volume import BucketVolume

    return BucketVolume(path)
