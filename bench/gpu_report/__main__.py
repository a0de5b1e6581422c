"""`python -m bench.gpu_report`: every stage in turn, and one record of them all."""

import json
import re
import shutil
import sys
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

import torch
import typer

from . import machine, plan, stages
from .build import ROOT


def _timings(folder: Path) -> list[dict[str, object]]:
    return [
        {"case": result["group"], **result["extra_info"], "seconds": result["stats"]["median"]}
        for path in sorted(folder.glob("bench-*.json"))
        if path.stat().st_size
        for result in json.loads(path.read_text())["benchmarks"]
    ]


def main(
    out: Annotated[Path, typer.Option(help="Where the record goes.")] = ROOT / "bench" / "results",
    work: Annotated[Path, typer.Option(help="Gets gpu-report/, with the builds and logs.")] = ROOT / "build",
    only: Annotated[str, typer.Option(help="Besides the builds, only stages that match this regex.")] = "",
    patience: Annotated[float, typer.Option(min=0.1, help="Multiplies the time limits.")] = 1,
    commit: Annotated[str | None, typer.Option(help="For a copy of the sources without git.")] = None,
    rehearse: Annotated[bool, typer.Option(help="Go through the stages with no GPU.")] = False,
) -> None:
    """Build, check and time the GPU back ends. A stage that fails does not stop the later ones."""
    if not rehearse and not torch.cuda.is_available():
        sys.exit("error: torch finds no GPU. --rehearse goes through the stages without one")
    this = machine.describe(rehearse, commit)
    started = datetime.now(timezone.utc)
    record = out / f"gpu-{re.sub(r'[^a-z0-9]+', '-', this.card.lower())}-{started:%Y%m%d-%H%M%S}.json"
    work = work.resolve() / "gpu-report"
    if work.exists():
        shutil.rmtree(work)
    for folder in (work, out):
        folder.mkdir(parents=True, exist_ok=True)

    native, results, deadline = work / "native", [], time.monotonic()
    for seconds, group in plan.phases(this, native, work / "sm70-path"):
        chosen = [stage for stage in group if re.search(f"^build|{only}", stage.name)]
        deadline += seconds * patience  # so a phase inherits the time that earlier ones left
        for result in stages.run_together(chosen, deadline - time.monotonic(), work):
            results.append(result)
            shown = 1 if result.status == "passed" and not result.name.startswith("bench") else 15
            print(f"{result.name}: {result.status} ({result.seconds:.0f} s)")
            print(*(f"    {line}" for line in result.output[-shown:]), sep="\n", flush=True)
        contents = {
            "version": 1,
            "started": started.isoformat(timespec="seconds"),
            **this._asdict(),
            "stages": [result._asdict() for result in results],
            "timings": _timings(native),
        }
        record.write_text(json.dumps(contents, indent=1) + "\n")  # after each phase, in case of a cut
    failures = [result.name for result in results if result.status != "passed"]
    print(f"\n{'Not passed: ' + ', '.join(failures) if failures else 'Every stage passed'}")
    print(f"Record: {record}\nLogs: {work}")
    raise typer.Exit(bool(failures))


if __name__ == "__main__":
    typer.run(main)
