"""`python -m bench.tracker_jobs`: time and memory of `simulate btr` and `track`, start-up included."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from btrkernels.models.simulate.paper import COLUMNS, Case, Window, render

_BLOCK = 600  # rows


def long_record(rows: int, seed: int = 0) -> np.ndarray:
    """Three targets that never stop, and that cross one another and ±180° again and again."""
    rng, seconds = np.random.default_rng(seed), np.arange(rows)
    paths = [200 + 0.11 * seconds, 700 - 0.23 * seconds, 1100 + 300 * np.sin(seconds / 900)]
    columns = np.rint(paths).astype(int) % COLUMNS
    windows = (Window(top, 0, min(_BLOCK, rows - top)) for top in range(0, rows, _BLOCK))
    return np.vstack([render(rng, columns, Case(0.8, 10), window)[0] for window in windows])


def _run(label: str, *words: object) -> None:
    started = time.perf_counter()
    command = [sys.executable, "-m", "_btrkernels_command", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        said = process.stdout.readlines() if process.stdout else []
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{label} failed")
    seconds = time.perf_counter() - started
    print(f"{label}: {seconds:.2f} s, {usage.ru_maxrss / 1024:.0f} MiB; {said[-1].strip()}")


def main(
    hours: Annotated[list[float] | None, typer.Argument(help="Long records. Default: 2.4 and 24.")] = None,
) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in (1, 20):
            data = folder / str(count)
            _run(f"simulate btr, {count}", "simulate", "btr", "--count", count, "--out", data)
            _run(f"track, {count}", "track", *sorted(data.glob("images/*")), "--out", data)
        for length in hours or (2.4, 24):
            np.save(folder / "long.npy", long_record(round(3600 * length)).astype(np.float32))
            _run(f"track, {length} hours", "track", folder / "long.npy", "--out", folder, "--overwrite")


if __name__ == "__main__":
    typer.run(main)
