"""The dependencies and the C kernels. Both extensions are optional: Python does their work too."""

import os
import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup

C = "src/feedmill/kernels/c"
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
LIBJPEG = os.environ.get("FEEDMILL_LIBJPEG")
LIBJPEG_ARCHIVE = f"{LIBJPEG}/lib/{'jpeg-static.lib' if sys.platform == 'win32' else 'libjpeg.a'}"

DEPENDENCIES = [
    "click>=8.2",
    "cloudpickle>=3",
    "filelock>=3.13",
    "google-crc32c>=1.5",
    "numpy>=1.26",
    "pillow>=10.1",
    "platformdirs>=4",
    "pyarrow>=18",
    "pyyaml>=6",
    "requests>=2.32",
    "rich>=13",
    "urllib3>=2.2",
    "xxhash>=3.4",
]
WHERE_WHEELS_ARE = (
    "platform_python_implementation == 'CPython' and python_version < '3.15'"
    " and platform_machine in 'x86_64 AMD64 aarch64 arm64'"
)


def accelerators():
    """They are asked for only where they have wheels; feedmill works without them."""
    names = ["isal>=1.7"]
    # simplejpeg has no free-threaded wheels, and a build that carries libjpeg-turbo needs none.
    if not IS_FREE_THREADED and not (LIBJPEG and os.path.exists(LIBJPEG_ARCHIVE)):
        names.append("simplejpeg>=1.9")
    return [f"{name}; {WHERE_WHEELS_ARE}" for name in names]


def extension(name, sources, **options):
    # Free-threaded Python has no stable ABI, and on Windows its headers must be told what it is.
    abi = ("Py_GIL_DISABLED", "1") if IS_FREE_THREADED else ("Py_LIMITED_API", "0x030B0000")
    return Extension(
        f"feedmill.kernels.{name}",
        sources=sorted(sources),
        depends=sorted(glob(f"{C}/**/*.h", recursive=True)),
        define_macros=[abi],
        extra_compile_args=(
            ["/std:c11"] if sys.platform == "win32" else ["-std=c11", "-O3", "-fvisibility=hidden"]
        ),
        py_limited_api=not IS_FREE_THREADED,
        optional=True,
        **options,
    )


def libjpeg():
    """The system's libjpeg-turbo, or a static one from the folder that FEEDMILL_LIBJPEG names."""
    if not LIBJPEG:
        return {"libraries": ["jpeg"]}
    return {
        "include_dirs": [f"{LIBJPEG}/include"],
        "extra_objects": [LIBJPEG_ARCHIVE],
        # Its symbols must not meet those of another libjpeg in the process.
        "extra_link_args": ["-Wl,--exclude-libs,ALL"] if sys.platform == "linux" else [],
    }


resampler = [f"{C}/{name}.c" for name in ("convolve", "cpu", "resample")]
setup(
    install_requires=DEPENDENCIES + accelerators(),
    ext_modules=[
        extension("_native", glob(f"{C}/*.c")),
        extension("_turbo", [*glob(f"{C}/turbo/*.c"), *resampler], **libjpeg()),
    ],
    options={} if IS_FREE_THREADED else {"bdist_wheel": {"py_limited_api": "cp311"}},
)
