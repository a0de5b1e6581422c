"""`btrkernels score`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from .options import Overwrite


def score(
    tracks: Annotated[
        Path, typer.Argument(metavar="TRACKS.csv", help="What `track` or another tracker found.")
    ],
    truth: Annotated[
        Path, typer.Argument(metavar="TRUTH.csv", help="The true tracks, as track,time_s,bearing_deg.")
    ],
    degrees: Annotated[
        float, typer.Option(metavar="D", help="The tolerance in bearing, and GOSPA's cut-off.")
    ] = 3,
    seconds: Annotated[
        float,
        typer.Option(
            metavar="S",
            help="The tolerance in time, for scattered annotations. At 0, points are paired one to one "
            "at each of the truth's times.",
        ),
    ] = 0,
    complete: Annotated[
        bool,
        typer.Option("--complete", help="A time without truth has no target: score the tracks there too."),
    ] = False,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="STAMP", help="The time stamp of second 0, where only one file has time stamps."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for STEM.score.csv and STEM.score.png.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Score tracks against the truth: F1, identity switches and GOSPA."""
    from ..io.output import check_outputs, written
    from ..io.tracks.reading import read_pair
    from ..tracking.scoring import compare, report
    from ..tracking.scoring.comparison import check_tolerances

    check_tolerances(degrees, seconds)
    stem = tracks.stem.removesuffix(".tracks")
    outputs = [out / f"{stem}.score.{suffix}" for suffix in ("csv", "png")] if out else []
    check_outputs(outputs, [tracks, truth], overwrite)
    found, true = read_pair(tracks, truth, start)
    if not len(true) and not complete:
        raise ValueError(f"{truth} has no points: if there was no target, say so with --complete")
    comparison = compare(found, true, degrees, seconds, complete)
    print(report.table(comparison.score, degrees, seconds))
    for doubt in report.doubts(found, true, comparison.score, seconds):
        print(f"warning: {doubt}", file=sys.stderr)
    if outputs:
        from ..tracking.scoring.plot import draw

        with written(outputs[0], overwrite) as table, written(outputs[1], overwrite) as picture:
            table.write(report.csv(comparison.score, degrees, seconds).encode())
            draw(comparison, picture, f"{tracks.name} against {truth.name}, {report.rule(degrees, seconds)}")
        print(f"-> {outputs[0]}, {outputs[1]}")
