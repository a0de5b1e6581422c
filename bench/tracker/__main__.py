"""The command line."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import torch
import typer

from btrkernels.models import Detector
from btrkernels.models.benchmark.timing import machine_name
from btrkernels.models.simulate.paper import PAPER_SETS
from btrkernels.models.tracking.detection import SHIPPED_WEIGHTS

from . import results, simulated
from .case import Tracker, ours, ours_live
from .peers import STONE_SOUP, tuned_peers
from .records import record_scores


def main(
    only: Annotated[list[str] | None, typer.Argument(help="Rows of the table. Default: all.")] = None,
    model: Annotated[Path, typer.Option(help="A run's folder or a checkpoint.")] = SHIPPED_WEIGHTS,
    records: Annotated[int, typer.Option(min=1, help="Simulated records for each row.")] = 200,
    data: Annotated[Path | None, typer.Option(help="Holds records/ and towed-array/.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 3,
    peers: Annotated[bool, typer.Option(help="Also run the classical trackers.")] = True,
    save: Annotated[bool, typer.Option("--save", help="Update bench/results/ and the manual.")] = False,
) -> None:
    detector = Detector(model)
    trackers: dict[str, Tracker] = {"ours": partial(ours, model=detector)} | (tuned_peers() if peers else {})
    whole_and_live: dict[str, Tracker] = {
        "whole": trackers["ours"],
        "live": partial(ours_live, model=detector),
    }
    if save and (model != SHIPPED_WEIGHTS or STONE_SOUP not in trackers):
        raise typer.BadParameter("--save is for the shipped model beside both peers, and so needs stonesoup")
    rows: dict[str, Callable[[], object]] = {
        name: partial(simulated.paper, detector, name, records, seed) for name in PAPER_SETS
    }
    rows |= {
        "wide": partial(simulated.wide, detector, records, seed),
        "scenes": partial(simulated.scene_scores, trackers, records, seed),
        "live": partial(simulated.scene_scores, whole_and_live, records, seed),
        "calibration": partial(simulated.calibration, detector, records, seed),
        "noise": partial(simulated.noise, detector, records, seed),
        "clutter": partial(simulated.clutter, detector, records, seed),
        "speed": partial(simulated.speed, detector, seed),
        "busy": partial(simulated.busy, detector, seed),
    }
    if data:
        rows["records"] = partial(record_scores, trackers, data)
        rows["live-records"] = partial(record_scores, whole_and_live, data)
    elif {"records", "live-records"} & set(only or ()):
        raise typer.BadParameter("the rows of records need --data")
    if unknown := set(only or ()) - set(rows):
        raise typer.BadParameter(f"no row {min(unknown)}: choose from {', '.join(rows)}")
    setup = f"--records {records} --seed {seed}, {machine_name('cpu')} and torch {torch.__version__}"
    for name in only or rows:
        result = results.as_data(rows[name]())
        text = results.shown(name, result)
        print(f"{name}:", text, sep="\n" if text.startswith("|") else " ", flush=True)
        if save:
            results.save(name, result, setup)


if __name__ == "__main__":
    typer.run(main)
