"""Keras chooses its back end when it is imported, so each gets a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKS = Path(__file__).with_name("programs") / "under_keras.py"


@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
def test_on_each_back_end(installed, backend, tmp_path):
    installed("keras"), installed(backend)
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-pno:cacheprovider", CHECKS]
    env = os.environ | {"KERAS_BACKEND": backend, "KERAS_HOME": str(tmp_path)}
    assert subprocess.run(command, env=env, timeout=200).returncode == 0
