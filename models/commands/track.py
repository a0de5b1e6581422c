"""`btrkernels track`."""

import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer


class Time(str, Enum):
    down = "down"
    up = "up"
    right = "right"
    left = "left"


def _bearings(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        first, last = map(float, text.split(":"))
    except ValueError:
        raise ValueError(f"--bearings takes FIRST:LAST in degrees, such as 0.5:179.5, not {text!r}") from None
    return first, last


def track(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Records: pictures, .npy, .mat or CSV.")
    ],
    out: Annotated[
        Path, typer.Option(help="The folder for STEM.tracks.csv, STEM.mask.png and STEM.plot.png.")
    ],
    bearings: Annotated[
        str | None,
        typer.Option(
            metavar="FIRST:LAST",
            help="The centres of the first and last column, in degrees. Default: the full circle from -180.",
        ),
    ] = None,
    seconds_per_row: Annotated[float, typer.Option(metavar="S")] = 1.0,
    time: Annotated[Time, typer.Option(help="The direction in which time runs in the file.")] = Time.down,
    colormap: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A picture's Matplotlib colour map, or 'brightness', to invert."),
    ] = None,
    variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="The record in a .mat file of several matrices.")
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="A trained run, in place of the shipped tracker."),
    ] = None,
) -> None:
    """Find the tracks in bearing-time records."""
    from ..data.stems import distinct_stems, refuse_overwriting
    from ..tracking import pipeline
    from ..tracking.axes import check_axes
    from ..tracking.colours import check_colormap
    from ..tracking.detection import SHIPPED_WEIGHTS, Detector
    from ..tracking.outputs import Outputs
    from ..tracking.reading import read_record

    span = _bearings(bearings)
    check_axes(span, seconds_per_row)
    check_colormap(colormap)
    detector = Detector(model or SHIPPED_WEIGHTS)
    outputs = [Outputs.named(out, stem) for stem in distinct_stems(files)]
    refuse_overwriting(files, (file for trio in outputs for file in trio))

    def track_file(file: Path, output: Outputs) -> None:
        record = read_record(file, colormap=colormap, variable=variable)
        try:
            tracks = pipeline.track(
                record, bearings=span, seconds_per_row=seconds_per_row, time=time.value, model=detector
            )
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from error
        output.write(record, tracks, file.name, time.value)
        print(f"{file}: {tracks.count_text} -> {output.table}")

    failed = False
    for file, output in zip(files, outputs, strict=True):
        try:
            track_file(file, output)
        except ValueError as error:
            print(f"error: {error}", file=sys.stderr)
            failed = True
    raise typer.Exit(int(failed))
