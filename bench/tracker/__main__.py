"""The command line."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from btrkernels.models import Detector
from btrkernels.models.simulate.paper import PAPER_SETS
from btrkernels.models.tracking.detection import SHIPPED_WEIGHTS

from . import simulated
from .records import cases, ours


def _records(model: Detector, data: Path) -> str:
    return "".join(f"\n  {name:14}{case.score(ours(case, model))}" for name, case in cases(data))


def main(
    only: Annotated[list[str] | None, typer.Argument(help="Rows of the table. Default: all.")] = None,
    model: Annotated[Path, typer.Option(help="A run's folder or a checkpoint.")] = SHIPPED_WEIGHTS,
    records: Annotated[int, typer.Option(min=1, help="Simulated records for each row.")] = 200,
    data: Annotated[Path | None, typer.Option(help="Holds records/ and towed-array/.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 3,
) -> None:
    detector = Detector(model)
    rows: dict[str, Callable[[], str]] = {
        name: partial(simulated.paper, detector, name, records, seed) for name in PAPER_SETS
    }
    rows |= {
        "wide": partial(simulated.wide, detector, records, seed, None),
        "noise": partial(simulated.noise, detector, records, seed),
        "clutter": partial(simulated.wide, detector, records, seed, 0),
        "speed": partial(simulated.speed, detector, seed),
    }
    if data:
        rows["records"] = partial(_records, detector, data)
    if unknown := set(only or ()) - set(rows):
        raise typer.BadParameter(f"no row {min(unknown)}: choose from {', '.join(rows)}")
    for name in only or rows:
        print(f"{name}: {rows[name]()}", flush=True)


if __name__ == "__main__":
    typer.run(main)
