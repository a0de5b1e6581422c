"""The one call that configures a CMake build: for the package, the GPU report and the tests."""

import sys
from pathlib import Path

import pybind11


def cmake_command(source: Path, build: Path, output: Path | None = None) -> list[str]:
    """Configures `source` for this Python. With `output`, optimised modules go to that folder."""
    options = {"Python_EXECUTABLE": sys.executable, "pybind11_DIR": pybind11.get_cmake_dir()}
    if output:
        options |= {"CMAKE_BUILD_TYPE": "Release", "CMAKE_LIBRARY_OUTPUT_DIRECTORY": str(output)}
    definitions = (f"-D{name}={value}" for name, value in options.items())
    return ["cmake", "-GNinja", f"-S{source}", f"-B{build}", *definitions]
