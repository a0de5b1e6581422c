"""`python -m bench.gpu_report`: every stage in turn, and one record of them all."""

import json
import re
import shutil
import sys
import time
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

import torch
import typer

from .. import tables
from ..record import Row, read_rows
from . import machine, plan, stages, targets
from .build import ROOT


def _show(result: stages.Result) -> None:
    print(f"{result.name}: {result.status} ({result.seconds:.0f} s)")
    lines = result.output[-1 if result.status == "passed" else -8 :]
    print(*(f"    {line[:200]}" for line in lines), sep="\n", flush=True)


def _rows(folder: Path) -> list[Row]:
    return [row for path in sorted(folder.glob("bench*.json")) for row in read_rows(path)]


def _joined_logs(results: list[stages.Result], folder: Path) -> str:
    return "\n".join(
        f"==== {each.name}: {each.status}\n$ {each.command}\n{stages.read_log(folder, each.name)}"
        for each in results
    )


def main(
    out: Annotated[Path, typer.Option(help="Where the record and the log go.")] = ROOT / "bench" / "results",
    work: Annotated[Path, typer.Option(help="Gets gpu-report/, with the builds.")] = ROOT / "build",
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
    passed: set[str] = set()
    for seconds, group in plan.phases(this, native, work / "sm70-path", passed):
        chosen = [stage for stage in group if re.search(f"^build|{only}", stage.name)]
        deadline += seconds * patience  # so a phase inherits the time that earlier ones left
        for result in stages.run_together(chosen, deadline - time.monotonic(), work):
            results.append(result)
            if result.status == "passed":
                passed.add(result.name)
            _show(result)
        rows = _rows(native)
        verdicts = [targets.judge(target, rows) for target in targets.TARGETS]
        contents = {
            "version": 2,
            "started": started.isoformat(timespec="seconds"),
            **this._asdict(),
            "targets": [verdict._asdict() for verdict in verdicts],
            "stages": [result._asdict() for result in results],
            "rows": [asdict(row) for row in rows],
        }
        record.write_text(json.dumps(contents) + "\n")  # after each phase, in case of a cut
        record.with_suffix(".log").write_text(_joined_logs(results, work))
    print(f"\n{tables.table(rows)}\n\n{targets.table(verdicts)}")
    failures = [result.name for result in results if result.name not in passed]
    print(f"\n{'Not passed: ' + ', '.join(failures) if failures else 'Every stage passed'}")
    print(f"Record: {record}\nLog: {record.with_suffix('.log')}")
    raise typer.Exit(bool(failures))


if __name__ == "__main__":
    typer.run(main)
