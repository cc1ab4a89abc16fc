"""Builds the C kernels. Both extensions are optional: Python does their work, more slowly."""

import os
import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup

C = "src/feedmill/kernels/c"
# Free-threaded Python has no stable ABI, so there each version gets a build of its own.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")


def extension(name, sources, **options):
    return Extension(
        f"feedmill.kernels.{name}",
        sources=sorted(sources),
        depends=sorted(glob(f"{C}/**/*.h", recursive=True)),
        define_macros=[
            ("Py_LIMITED_API", "0x030B0000") if STABLE_ABI else ("Py_GIL_DISABLED", "1")
        ],
        extra_compile_args=(
            ["/std:c11"] if sys.platform == "win32" else ["-std=c11", "-O3", "-fvisibility=hidden"]
        ),
        py_limited_api=STABLE_ABI,
        optional=True,
        **options,
    )


def libjpeg():
    """The system's libjpeg-turbo, or a static one from the folder that FEEDMILL_LIBJPEG names."""
    if not (prefix := os.environ.get("FEEDMILL_LIBJPEG")):
        return {"libraries": ["jpeg"]}
    archive = "jpeg-static.lib" if sys.platform == "win32" else "libjpeg.a"
    return {
        "include_dirs": [f"{prefix}/include"],
        "extra_objects": [f"{prefix}/lib/{archive}"],
        # Its symbols must not meet those of another libjpeg in the process.
        "extra_link_args": ["-Wl,--exclude-libs,ALL"] if sys.platform == "linux" else [],
    }


resampler = [f"{C}/{name}.c" for name in ("convolve", "cpu", "resample")]
setup(
    ext_modules=[
        extension("_native", glob(f"{C}/*.c")),
        extension("_turbo", [*glob(f"{C}/turbo/*.c"), *resampler], **libjpeg()),
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"} if STABLE_ABI else {}},
)
