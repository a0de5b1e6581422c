"""`btrkernels tables`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Overwrite, Settings, overrides


def tables(
    out: Annotated[Path, typer.Option(help="The folder for the runs, tables.md and tables.png.")],
    size: Annotated[str, typer.Option(help="cpu, or full: the paper's, which needs a GPU.")] = "cpu",
    results: Annotated[
        Path | None,
        typer.Option(help="The file of finished jobs, one to a line. Default: results.jsonl in --out."),
    ] = None,
    names: Annotated[
        list[str] | None,
        typer.Option("--table", help="Train only this table: main, 4, 5, 6, 7, heads or sweeps. Repeatable."),
    ] = None,
    patterns: Annotated[
        list[str] | None,
        typer.Option("--arm", help="Train only arms like composite/msc/mtl or '*/ce/seed0'. Repeatable."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="For each arm. Default: 3 in the main comparison, or else 1.")
    ] = None,
    no_train: Annotated[
        bool, typer.Option("--no-train", help="List the jobs that remain, and draw the results so far.")
    ] = False,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Train the BTR paper's tables, beside its figures. Repeat the command to resume."""
    from ..btr_paper.tables import planned_jobs

    jobs = planned_jobs(names or (), patterns or (), seeds)

    from ..btr_paper.experiment import Experiment

    Experiment(out, size, results, overrides(settings, {}), overwrite).run(jobs, training=not no_train)
