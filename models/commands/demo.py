"""`btrkernels demo`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Overwrite


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the record and its tracks.")] = Path("demo"),
    overwrite: Overwrite = False,
) -> None:
    """Race the fused kernels against plain PyTorch, then track a simulated record."""
    import rich
    import torch
    from rich.table import Table

    from ..benchmark.demo import compare
    from ..benchmark.timing import machine_name
    from ..io.output import check_outputs
    from ..tracking.demo import demo_files, track_simulated

    check_outputs(demo_files(out), overwrite=overwrite)
    out.mkdir(parents=True, exist_ok=True)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    table = Table(
        "",
        "PyTorch",
        "btrkernels",
        "speed-up",
        "error",
        title=f"Forward and backward on {machine_name(device)}",
    )
    for result in compare(device):
        times = (f"{seconds * 1e3:.1f} ms" for seconds in (result.plain_seconds, result.fused_seconds))
        table.add_row(
            result.name, *times, f"{result.plain_seconds / result.fused_seconds:.1f}×", f"{result.error:.0e}"
        )
    rich.print(table)
    tracks, files = track_simulated(out, overwrite)
    print(f"Found {tracks.count_text} in a simulated record. See {files[-1]}")
