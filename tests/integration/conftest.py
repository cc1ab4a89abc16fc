import importlib.util

import pytest


@pytest.fixture(scope="session")
def installed(absent):
    """Like `oracle`, for a package that only other processes import."""

    def check(name):
        if importlib.util.find_spec(name) is None:
            absent(f"{name} is not installed")

    return check
