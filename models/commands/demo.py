"""`btrkernels demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the record and its tracks.")] = Path("demo"),
) -> None:
    """Race the fused kernels against plain PyTorch, then track a simulated record."""
    import rich
    import torch
    from rich.table import Table

    from ..benchmark.demo import compare
    from ..benchmark.timing import machine_name
    from ..tracking.demo import track_simulated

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
    tracks, files = track_simulated(out)
    print(f"Found {tracks.count_text} in a simulated record. See {files[-1]}")
