"""Trains the jobs that have no result yet, and draws the tables."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
from rich.console import Console

from ..io.ledger import Ledger
from ..io.output import check_empty, check_outputs, locked
from ..training.loop import train
from ..training.ranks import this_rank
from ..training.recipe import Recipe
from .report import draw_chart, markdown
from .results import Result, append_result, read_results
from .scoring import metric, tested
from .tables import Job

RESULTS, TABLES, CHART = "results.jsonl", "tables.md", "tables.png"


class Experiment:
    """The tables at one size, in the folder `out`. Processes on the same folder share the jobs among them.

    Args:
        results: the results file, if not the one in `out`. It alone says which jobs are finished.
        settings: changes to every recipe, like `{"training.steps": 100}`.
        overwrite: replace tables in `out` that are not as an experiment wrote them.
    """

    def __init__(
        self,
        out: Path,
        size: str = "cpu",
        results: Path | None = None,
        settings: Mapping[str, Any] | None = None,
        overwrite: bool = False,
    ) -> None:
        self.out, self.size, self.results_file = out, size, results or out / RESULTS
        self.ledger = Ledger(out / ".tables", overwrite)
        self.recipe = functools.cache(lambda job: job.arm.recipe(size, job.seed, settings or {}))
        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

    def results(self) -> dict[Job, Result]:
        return read_results(self.results_file, self.recipe)

    def run(self, jobs: Sequence[Job], training: bool = True) -> None:
        """A job that diverges does not stop the others, and is an error at the end."""
        if this_rank().num_processes > 1:
            raise ValueError("start the tables without accelerate launch: once for each GPU, on one --out")
        recipes = {job: self.recipe(job) for job in jobs}
        finished = self.results()
        self._claim_folder()
        pending, diverged = [job for job in jobs if job not in finished], []
        self.console.print(f"{len(jobs) - len(pending)} of {len(jobs)} jobs are in {self.results_file}")
        for number, job in enumerate(pending, 1):
            self.console.print(f"[{number}/{len(pending)}] {job}")
            try:
                if training:
                    self._finish(job, recipes[job])
            except FloatingPointError as error:
                self.console.print(f"  {error}")
                diverged.append(str(job))
        self._draw()
        if diverged:
            raise FloatingPointError(f"these diverged, and have no result: {', '.join(diverged)}")

    def _claim_folder(self) -> None:
        check_outputs([self.out / TABLES, self.out / CHART], [self.results_file], overwrite=True)
        if not self.ledger.path.exists():
            check_empty(self.out, "tables", [RESULTS, self.results_file.name])
        for folder in (self.out, self.results_file.parent):
            folder.mkdir(parents=True, exist_ok=True)
        with self._turn_to_write():
            self.ledger.claim([TABLES, CHART])

    def _finish(self, job: Job, recipe: Recipe) -> None:
        with contextlib.ExitStack() as stack:
            try:  # the run's own lock would not cover its scoring
                stack.enter_context(locked(self.out / ".jobs" / str(job), "working on"))
            except FileExistsError:
                self.console.print("  left to another process")
                return
            if job in self.results():
                self.console.print("  finished by another process")
                return
            best = train(recipe, self.out / "runs" / str(job), quiet=not self.console.is_terminal)
            result = tested(job, self.size, recipe, best)
            append_result(self.results_file, result)
            self.console.print(f"  F3 {metric(result.confusion, 'f3'):.1f} on {result.records} test records")

    def _draw(self) -> None:
        with self._turn_to_write():
            results = self.results()
            self.ledger.write(TABLES, lambda file: file.write(markdown(results).encode()))
            self.ledger.write(CHART, functools.partial(draw_chart, results=results))
        self.console.print(f"Wrote {TABLES} and {CHART} to {self.out}")

    def _turn_to_write(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self.out / ".tables.lock")
