"""`btrkernels track`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from .options import Overwrite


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
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Records or lists of detections: pictures, text, NumPy, MATLAB, HDF5 or NetCDF.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(help="The folder for STEM.tracks.csv, STEM.mask.png and STEM.plot.png.")
    ],
    bearings: Annotated[
        str | None,
        typer.Option(
            metavar="FIRST:LAST",
            help="The centres of the first and last column, in degrees. "
            "Default: the file's, or else the full circle from -180.",
        ),
    ] = None,
    seconds_per_row: Annotated[
        float | None, typer.Option(metavar="S", help="Default: the file's times, or else 1.")
    ] = None,
    time: Annotated[
        Time | None, typer.Option(help="The direction in which time runs. Default: the file's, or else down.")
    ] = None,
    colormap: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A picture's Matplotlib colour map, or 'brightness', to invert."),
    ] = None,
    variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="The record in a file of several matrices.")
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="A trained run, in place of the shipped tracker."),
    ] = None,
    min_length: Annotated[
        float, typer.Option(metavar="S", help="Leave out tracks that last fewer seconds.")
    ] = 0,
    max_gap: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            help="The seconds of silence through which a track keeps its number. Default: 120 rows.",
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the tracks in bearing-time records."""
    from ..io.errors import naming, reported
    from ..io.output import check_outputs, distinct_stems
    from ..io.records.axes import TimeDirection, check_options
    from ..io.records.colours import check_colormap
    from ..io.records.reading import read_record
    from ..tracking import pipeline
    from ..tracking.detection import SHIPPED_WEIGHTS, Detector
    from ..tracking.follower import check_durations
    from ..tracking.outputs import Outputs

    span = _bearings(bearings)
    check_options(span, seconds_per_row)
    check_colormap(colormap)
    check_durations(min_length, max_gap)
    outputs = [Outputs.named(out, stem) for stem in distinct_stems(files)]
    check_outputs((file for trio in outputs for file in trio), files, overwrite)
    detector = Detector(model or SHIPPED_WEIGHTS)

    def track_file(file: Path, output: Outputs) -> None:
        record = read_record(file, colormap=colormap, variable=variable)
        direction: TimeDirection | None = time.value if time else None
        tracks = pipeline.track(
            record,
            bearings=span,
            seconds_per_row=seconds_per_row,
            time=direction,
            model=detector,
            min_length=min_length,
            max_gap=max_gap,
        )
        output.write(tracks, file.name, overwrite)
        print(f"{file}: {tracks.count_text} -> {output.table}; {tracks.axes}")
        if tracks.why_none:
            print(f"  No tracks: {tracks.why_none}")

    done = 0
    for file, output in zip(files, outputs, strict=True):
        with reported(), naming(file):
            track_file(file, output)
            done += 1
    raise typer.Exit(int(done < len(files)))
