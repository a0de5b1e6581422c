"""`python -m bench.gpu_report.build FOLDER [TARGET ...]`: a built copy of the checkout, to run Python in.

It calls CMake itself, so it needs no network and changes nothing that is installed.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pybind11

ROOT = Path(__file__).parents[2]
PLACES = {"btrkernels": "btrkernels", "models": "btrkernels/models", "bench": "bench", "tests": "tests"}


def cmake_command(source: Path, build: Path, output: Path | None = None) -> list[str]:
    """Configures `source` for this Python."""
    options = {"Python_EXECUTABLE": sys.executable, "pybind11_DIR": pybind11.get_cmake_dir()}
    if output:
        options |= {"CMAKE_BUILD_TYPE": "Release", "CMAKE_LIBRARY_OUTPUT_DIRECTORY": str(output)}
    definitions = (f"-D{name}={value}" for name, value in options.items())
    return ["cmake", "-GNinja", f"-S{source}", f"-B{build}", *definitions]


def main(folder: Path, targets: list[str]) -> None:
    for source, place in PLACES.items():
        shutil.copytree(ROOT / source, folder / place, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    build = folder / "build"
    if subprocess.call(cmake_command(ROOT, build, folder / "btrkernels")) or subprocess.call(
        ["cmake", "--build", build, "--target", *(targets or ["all"])]
    ):
        sys.exit("error: the build failed")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
