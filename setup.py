"""Builds the native modules with CMake and Ninja. The metadata is in pyproject.toml."""

import runpy
import subprocess
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

ROOT = Path(__file__).parent.resolve()
cmake_command = runpy.run_path(f"{ROOT}/csrc/configure.py")["cmake_command"]  # ROOT is not on sys.path
CPU = Extension("btrkernels._cpu", sources=[])
CUDA = Extension("btrkernels._cuda", sources=[], optional=True)  # built where CMake finds nvcc


def _run(*command: str) -> None:
    if subprocess.call(command):
        raise CompileError(
            "the build failed (see above). It needs a C++17 compiler; "
            "if nvcc is the cause, BTRKERNELS_CUDA=0 builds without the CUDA kernels"
        )


class CMakeBuild(build_ext):
    def _remove_stale_cuda(self) -> None:
        Path(self.get_ext_fullpath(CUDA.name)).unlink(missing_ok=True)

    def copy_extensions_to_source(self) -> None:
        self._remove_stale_cuda()
        super().copy_extensions_to_source()

    def build_extensions(self) -> None:
        self._remove_stale_cuda()
        package = Path(self.get_ext_fullpath(CPU.name)).parent.resolve()
        build = ROOT / "build" / "package"  # it is kept, so only what has changed compiles again
        # --fresh: a cache from an earlier isolated build points at tools that pip has since deleted.
        _run(*cmake_command(ROOT, build, package), "--fresh")
        _run("cmake", "--build", str(build))


setup(
    packages=[
        *find_packages(include=["btrkernels", "btrkernels.*"]),
        "btrkernels.models",
        *(f"btrkernels.models.{name}" for name in find_packages("models")),
    ],
    py_modules=["_btrkernels_command"],
    package_dir={"btrkernels": "btrkernels", "btrkernels.models": "models"},
    package_data={"": ["py.typed", "*.pyi", "**/*.toml", "**/*.safetensors", "**/*.json"]},
    include_package_data=False,
    ext_modules=[CPU, CUDA],
    cmdclass={"build_ext": CMakeBuild},
)
