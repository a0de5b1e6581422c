"""Builds the native modules with CMake and Ninja. The metadata is in pyproject.toml."""

import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()


class CMakeBuild(build_ext):
    def build_extensions(self) -> None:
        package = Path(self.get_ext_fullpath(self.extensions[0].name)).parent.resolve()
        configure = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": package,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        options = [f"-D{name}={value}" for name, value in configure.items()]
        # --fresh: a cache from an earlier isolated build points at tools that pip has since deleted.
        subprocess.run(
            ["cmake", "--fresh", "-GNinja", f"-S{ROOT}", f"-B{self.build_temp}", *options], check=True
        )
        subprocess.run(["cmake", "--build", self.build_temp], check=True)


setup(
    packages=[
        *find_packages(include=["btrkernels", "btrkernels.*"]),
        "btrkernels.models",
        *(f"btrkernels.models.{name}" for name in find_packages("models")),
    ],
    package_dir={"btrkernels": "btrkernels", "btrkernels.models": "models"},
    package_data={"": ["py.typed", "*.pyi", "**/*.toml", "**/*.safetensors"]},
    ext_modules=[Extension("btrkernels._cpu", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
