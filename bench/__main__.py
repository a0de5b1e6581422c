"""`python -m bench`: time btrkernels and its peers in one run, after checking that they agree."""

from pathlib import Path
from typing import Annotated

import pytest
import typer

from . import race, report
from .cases import CPU_CASES, GPU_CASES, random_cases


def main(
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    json: Annotated[Path, typer.Option(help="Where the results go.")] = Path("build/bench.json"),
    only: Annotated[str, typer.Option(help="A pytest -k expression over case and contender names.")] = "",
    random: Annotated[int, typer.Option(help="Draw this many shapes instead of the fixed cases.")] = 0,
    seed: Annotated[int, typer.Option(help="For --random.")] = 0,
    compile_loops: Annotated[
        bool, typer.Option(help="Add the compiled loop: minutes for each case.")
    ] = False,
    chart: Annotated[Path | None, typer.Option(help="Also draw the speed-ups into this picture.")] = None,
) -> None:
    cases = random_cases(random, seed) if random else GPU_CASES if device == "cuda" else CPU_CASES
    json.parent.mkdir(parents=True, exist_ok=True)
    options = ["-q", "--disable-warnings", "-k", only, "--benchmark-quiet", f"--benchmark-json={json}"]
    status = pytest.main([race.__file__, *options], plugins=[race.Race(cases, device, compile_loops)])
    if rows := report.read_rows(json) if json.stat().st_size else []:
        print(report.table(rows))
        if random:
            print(report.spread(rows))
        if chart:
            report.draw_chart(rows, chart)
    raise typer.Exit(status)


if __name__ == "__main__":
    typer.run(main)
