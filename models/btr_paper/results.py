"""The results file: a line of JSON for each finished job, so that files from several machines concatenate."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

import pydantic
from pydantic import BaseModel, NonNegativeInt

from ..io.errors import naming
from ..io.text import open_text
from ..training.recipe import Recipe
from .arms import Arm
from .tables import Job, planned_jobs

Confusion = tuple[tuple[NonNegativeInt, NonNegativeInt], tuple[NonNegativeInt, NonNegativeInt]]


class Result(BaseModel):
    """
    Attributes:
        recipe: its `fingerprint`.
        confusion, low_cut_confusion: test pixels by [label][prediction], at a cut of 0.5 and of `LOW_CUT`.
        windowed: whether the records were scored in windows of the training crop's size.
    """

    arm: str
    seed: NonNegativeInt
    size: str
    recipe: str
    records: int
    confusion: Confusion
    low_cut_confusion: Confusion
    windowed: bool
    kept_step: int
    validation_f3: float
    hardware: str


def fingerprint(recipe: Recipe) -> str:
    """Without defaults, so that a setting that is added later leaves it as it is."""
    settings = recipe.model_dump(mode="json", exclude_defaults=True, exclude={"training": {"workers"}})
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]


def read_results(path: Path, recipe_of: Callable[[Job], Recipe]) -> dict[Job, Result]:
    """Every line must be of the recipe that its job has now. Of a job that ran twice, the first counts."""
    if not path.exists():
        return {}
    arms = {str(job.arm) for job in planned_jobs()}
    results: dict[Job, Result] = {}
    with naming(path), open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                result = Result.model_validate_json(line)
            except pydantic.ValidationError:
                raise ValueError(f"line {number} is not a result of btrkernels tables") from None
            if result.arm not in arms:
                raise ValueError(f"line {number} is of {result.arm!r}, which no table holds")
            job = Job(Arm.named(result.arm), result.seed)
            if result.recipe != fingerprint(recipe_of(job)):
                raise ValueError(
                    f"line {number} is of {job} under another recipe: repeat its --size {result.size} and "
                    "--set, delete the line, or choose another file"
                )
            results.setdefault(job, result)
    return results


def append_result(path: Path, result: Result) -> None:
    """In a single write, so that processes can share the file."""
    with path.open("a+b") as file:
        file.seek(0)
        held = file.read()
        try:
            unfinished_line = held.decode()[-1:] not in ("", "\n")
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8: save it so, and repeat the command") from None
        file.write(b"\n" * unfinished_line + result.model_dump_json().encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
