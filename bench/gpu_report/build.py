"""`python -m bench.gpu_report.build FOLDER [TARGET ...]`: a built copy of the checkout, to run Python in.

It calls CMake itself, so it needs no network and changes nothing that is installed.
"""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Annotated

import typer

from csrc.configure import cmake_command

ROOT = Path(__file__).parents[2]
PLACES = {name: name for name in ("btrkernels", "bench", "csrc", "tests")} | {"models": "btrkernels/models"}
CPU_MODULE = f"btrkernels/_cpu{sysconfig.get_config_var('EXT_SUFFIX')}"


def main(
    folder: Annotated[Path, typer.Argument(resolve_path=True, help="It must not hold a copy yet.")],
    targets: Annotated[list[str] | None, typer.Argument(help="_cpu or _cuda; else both.")] = None,
    define: Annotated[list[str] | None, typer.Option("-D", help="NAME=VALUE, for CMake.")] = None,
    cpu_from: Annotated[Path | None, typer.Option(help="Link to this copy's CPU kernels.")] = None,
) -> None:
    for source, place in PLACES.items():
        shutil.copytree(ROOT / source, folder / place, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    if cpu_from:
        (folder / CPU_MODULE).symlink_to(cpu_from.resolve() / CPU_MODULE)
    build = folder / "build"
    configure = [*cmake_command(ROOT, build, folder / "btrkernels"), *(f"-D{each}" for each in define or [])]
    # Ninja keeps going (-k 0), so that one module's failure leaves the other to be checked.
    compile = ["cmake", "--build", str(build), "--target", *(targets or ["all"]), "--", "-k", "0"]
    if subprocess.call(configure) or subprocess.call(compile):
        sys.exit("error: the build failed")


if __name__ == "__main__":
    typer.run(main)
