"""The C on ARM, under emulation, gives what it gives here, where it is compared with the twins."""

import shutil
import subprocess
from pathlib import Path

import pytest

C = Path(__file__).parents[2] / "src/feedmill/kernels/c"
SOURCES = [
    Path(__file__).with_name("digest.c"),
    *(p for p in C.glob("*.c") if p.name != "module.c"),
]


@pytest.fixture
def build(tmp_path, absent):
    def build(compiler, *also_needed):
        for program in (compiler, *also_needed):
            if not shutil.which(program):
                absent(f"{program} is not installed")
        flags = ["-std=c11", "-O3", "-Wall", "-Wextra", "-Werror", "-static", f"-I{C}"]
        subprocess.run([compiler, *flags, *SOURCES, "-o", tmp_path / compiler], check=True)
        return tmp_path / compiler

    return build


def test_arm_with_and_without_its_crc_and_vector_instructions(build):
    arm = build("aarch64-linux-gnu-gcc", "qemu-aarch64")
    expected = subprocess.run([build("gcc")], capture_output=True, text=True, check=True).stdout
    assert [line.split()[1] for line in expected.splitlines()] == ["0"] * 8
    for argument, path in [("features", "hardware"), ("none", "portable")]:
        result = subprocess.run(["qemu-aarch64", arm, argument], capture_output=True, text=True)
        assert (result.stdout, result.stderr) == (expected, path)


def test_the_windows_branches_compile(build):
    assert build("x86_64-w64-mingw32-gcc").with_suffix(".exe").read_bytes()[:2] == b"MZ"
