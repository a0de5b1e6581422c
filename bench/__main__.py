"""`python -m bench`: time btrkernels and its peers in one run, after checking that they agree."""

import os
import platform
import re
import sys
from pathlib import Path
from typing import Annotated

import torch
import typer

from btrkernels.models.benchmark.timing import machine_name

from . import lane_model, layers, losses, record, tables
from .case import Case
from .race import Options, race

SUITES = {"layers": layers, "losses": losses, "model": lane_model}


def _choose_cases(suites: list[str], device: str, only: str, count: int, seed: int) -> list[Case]:
    if device not in ("cpu", "cuda") or (device == "cuda" and not torch.cuda.is_available()):
        raise typer.BadParameter(f"the device must be cpu, or cuda where torch finds a GPU, not {device!r}")
    cases = []
    for name in suites:
        if name not in SUITES:
            raise typer.BadParameter(f"the suites are {', '.join(SUITES)}, not {name!r}")
        cases += SUITES[name].random_cases(count, seed, device) if count else SUITES[name].cases(device)
    try:
        chosen = [case for case in cases if re.search(only, case.name)]
    except re.error as error:
        raise typer.BadParameter(f"--only is no regular expression: {error}") from None
    if not chosen:
        raise typer.BadParameter(f"{only!r} matches none of: {'; '.join(case.name for case in cases)}")
    return chosen


def main(
    suites: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(SUITES)}; else all.")] = None,
    only: Annotated[str, typer.Option(help="Only the cases whose names match this regex.")] = "",
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    backend: Annotated[list[str] | None, typer.Option(help="In place of auto. May be repeated.")] = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long each case's rounds go on.")] = 4,
    random: Annotated[int, typer.Option(min=0, help="Draw this many shapes, in place of the cases.")] = 0,
    seed: Annotated[int, typer.Option(help="For --random.")] = 0,
    peers: Annotated[bool, typer.Option(help="Without them, only btrkernels is timed.")] = True,
    compile_loops: Annotated[bool, typer.Option(help="Add the compiled loop: minutes a case.")] = False,
    json: Annotated[Path, typer.Option(help="The record, written after each case.")] = Path(
        "build/bench.json"
    ),
    resume: Annotated[bool, typer.Option(help="Keep the record's cases, and time only the rest.")] = False,
    verbose: Annotated[bool, typer.Option(help="Name each contender as it starts.")] = False,
) -> None:
    cases = _choose_cases(suites or list(SUITES), device, only, random, seed)
    options = Options(device, backend or ["auto"], seconds, peers, compile_loops)
    setup = f"{machine_name(device)}, Python {platform.python_version()} and torch {torch.__version__}"
    rows = []
    if resume and json.exists():
        if (earlier := record.read_setup(json)) != setup:
            raise typer.BadParameter(f"{json} was measured with {earlier}, and this run has {setup}")
        rows = record.read_rows(json)
    finished = {row.case for row in rows}
    for case in (case for case in cases if case.name not in finished):
        print(case.name, file=sys.stderr, flush=True)
        rows.append(race(case, options, lambda label: print(f"    {label}") if verbose else None))
        record.write_rows(json, setup, rows)
        if device == "cuda" and rows[-1].failures and case is not cases[-1]:
            # A kernel's fault or a failed capture spoils the process, so a new one takes the other cases.
            sys.stdout.flush()
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:], "--resume"])
    print(tables.table(rows))
    if random:
        print(f"\n{tables.summary(rows)}")
    if failures := [failure for row in rows for failure in row.failures]:
        sys.exit("\n".join(["Failed:", *failures]))


if __name__ == "__main__":
    typer.run(main)
