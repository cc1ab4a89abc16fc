"""Fixtures for all tests. What is absent skips a test, or fails it under FEEDMILL_TEST_ALL=1."""

import importlib
import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def absent():
    """`absent(reason)` ends a test that cannot run here."""
    return pytest.skip


@pytest.fixture(scope="session")
def real_data():
    """The folder of real files that FEEDMILL_TEST_DATA names."""
    folder = os.environ.get("FEEDMILL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FEEDMILL_TEST_DATA does not name the folder of real files")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def oracle():
    """`oracle("tensorflow")` imports another tool to compare with."""

    def load(name):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError:
            return pytest.skip(f"{name} is not installed")

    return load


@pytest.fixture(autouse=True, scope="session")
def _isolated_session(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEEDMILL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FEEDMILL_OFFLINE", "1")
        for name in ("FEEDMILL_MIRROR", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "RANK"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty cache for this test alone."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FEEDMILL_CACHE", str(folder))
    return folder


@pytest.fixture(params=["libjpeg-turbo", "simplejpeg", "pillow"])
def each_jpeg_decoder(request, monkeypatch):
    """Runs the package on each way to decode JPEGs in turn."""
    from feedmill import kernels

    monkeypatch.setenv("FEEDMILL_JPEG", request.param)
    kernels.jpeg_library.cache_clear()
    request.addfinalizer(kernels.jpeg_library.cache_clear)
    if kernels.jpeg_decoder() != request.param:
        pytest.skip(f"{request.param} is not available")


def _forbid_skip(report):
    if report.skipped and os.environ.get("FEEDMILL_TEST_ALL"):
        report.outcome = "failed"
        report.longrepr = f"FEEDMILL_TEST_ALL allows no skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def pytest_make_parametrize_id(val, argname):
    """Archives hold the time of their making, and xdist needs the same names in every process."""
    return argname if isinstance(val, bytes) else None
