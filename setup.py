"""Build the Cython kernels; everything else is in pyproject.toml.

On x86-64 each vectorised kernel is compiled twice from one source: as ``dyadcore.NAME`` for
any CPU, and as ``dyadcore._avx2.NAME``. Those whose exponentials gain from it also get an
AVX-512 build. ``dyadcore.kernels`` chooses at import.

``DYAD_BUILD=checked`` adds bounds checks, and ``DYAD_BUILD=sanitized`` AddressSanitizer and UBSan.
"""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CORE = Path("src/dyadcore")
SCALAR = ["_cpu", "blas", "concordance", "descent", "gaps", "structure", "texts", "ties"]
VECTORISED = [
    "pl",
    "bilinear",
    "columns",
    "conjugate",
    "crossed",
    "factors",
    "sgd",
    "plnet",
    "lists",
    "local",
    "marginals",
    "mixed",
    "smacof",
    "heaps",
    "tiles",
]
WIDEST = ["bilinear", "factors", "mixed", "plnet", "tiles"]
# Cython's memoryview code is most of each module, and so is compiled only once.
SHARED = "dyadcore._cyutility"

MODE = os.environ.get("DYAD_BUILD") or "release"
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
MODE_FLAGS = {"release": [], "checked": ["-O0"], "sanitized": ["-O1", "-g1", *SANITIZERS]}[MODE]

PLATFORM = sysconfig.get_platform()
MSVC = PLATFORM.startswith("win")
# ARCHFLAGS names the targets of a macOS build, which may differ from the host.
TARGET = os.environ.get("ARCHFLAGS") or PLATFORM
X86_64 = TARGET.endswith(("x86_64", "amd64")) and "arm64" not in TARGET

# -fopenmp-simd honours "omp simd" hints; it links no OpenMP runtime.
FLAGS = (
    ["/O2"]
    if MSVC
    else ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv", "-fopenmp-simd"]
)
AVX2_FLAGS = ["/arch:AVX2"] if MSVC else ["-mavx2", "-mfma"]
AVX512_FLAGS = ["/arch:AVX512"] if MSVC else ["-mfma", "-mavx512f", "-mprefer-vector-width=512"]


def extensions(package: str, names: list[str], flags: list[str]) -> list[Extension]:
    """Return the named kernels as modules of ``package``."""
    options = {
        "extra_compile_args": flags + MODE_FLAGS,
        "extra_link_args": SANITIZERS if MODE == "sanitized" else [],
    }
    modules = [
        Extension(
            f"{package}.{name}",
            [(CORE / f"{name}.pyx").as_posix()],
            include_dirs=[CORE.as_posix()],
            depends=[header.as_posix() for header in sorted(CORE.glob("*.h"))],
            **options,
        )
        for name in names
    ]
    if package == "dyadcore":
        modules.append(Extension(SHARED, [], **options))
    return cythonize(
        modules,
        shared_utility_qualified_name=SHARED,
        build_dir=f"build/{MODE}/{package}",
        include_path=["src"],
        compiler_directives={
            "language_level": 3,
            "boundscheck": MODE == "checked",
            "wraparound": False,
            "initializedcheck": MODE == "checked",
            "cdivision": True,
        },
    )


modules = extensions("dyadcore", SCALAR + VECTORISED, FLAGS)
if X86_64 and MODE != "checked":
    modules += extensions("dyadcore._avx2", VECTORISED, FLAGS + AVX2_FLAGS)
    modules += extensions("dyadcore._avx512", WIDEST, FLAGS + AVX512_FLAGS)
options = {"build": {"build_base": f"build/{MODE}"}, "build_ext": {"parallel": os.cpu_count()}}
setup(ext_modules=modules, options=options)
