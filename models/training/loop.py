"""The training loop that every recipe shares."""

import contextlib
import inspect
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from torch import nn

from ..data.dataset import Data
from ..inference.preparation import Preparation
from ..networks import network_class
from ..networks.checkpoint import Checkpoint, load_checkpoint
from .ranks import from_main, this_rank
from .recipe import LOCATIONS, Recipe, checked_arguments, flatten
from .report import Report, reporting, summary
from .run import LOGS, Run, former_defaults
from .sources import load_data
from .trainer import Trainer


def train(
    recipe: Recipe,
    out: str | Path,
    *,
    network: nn.Module | None = None,
    data: Data | None = None,
    quiet: bool = False,
) -> Checkpoint:
    """Train into the folder `out`, and return the checkpoint that did best in validation.

    Called again with the same recipe, it resumes an interrupted run and leaves a finished one as it is.

    Args:
        network: replaces the recipe's `[network]`. Any module that maps images to (N, K, H, W) logits.
            It is trained in place, and ends with the last step's weights.
        data: replaces the recipe's `[data]`.
        quiet: print nothing.
    """
    main = this_rank().is_main_process
    console = Console(stderr=True, quiet=quiet or not main, markup=False, highlight=False, soft_wrap=True)
    former = from_main(lambda: former_defaults(Path(out)))
    recipe = recipe.continuing(former)
    network, data, config = assemble(recipe, network, data)
    trainer = Trainer(recipe, network, data)
    run = Run(Path(out), config | ({"former_defaults": former} if former else {}))
    with contextlib.ExitStack() as stack:
        start = _restore(trainer, from_main(lambda: stack.enter_context(run.opened())))
        console.print(f"Classes: {data.metadata.get('classes', ' '.join(data.classes))}")
        for storage, scale in (Preparation.of(data.metadata).scales or {}).items():
            console.print(f"Levels of {storage} images: {scale}")
        console.print(
            f"Images: {len(data.train)} training, {len(data.validation)} validation, {len(data.test)} test"
        )
        if former:
            kept = (f"{key} = {value}" for key, value in flatten(former).items())
            console.print(f"This run began in an earlier release, and keeps {'; '.join(kept)}")
        if start:
            console.print(f"{out} is finished" if start == trainer.steps else f"Resuming after step {start}")
        # A kill can fall between the first validation's two checkpoints.
        unjudged = from_main(lambda: start > 0 and trainer.validates_at(start) and run.best is None)
        if start < trainer.steps or unjudged:
            logs = reporting(run.folder / LOGS, console, start, trainer.steps)
            report = stack.enter_context(logs) if main else None
            if unjudged:
                _validate(trainer, run, report, start)
            _fit(trainer, run, report, start)
        best = from_main(lambda: load_checkpoint(out))
    console.print(f"Kept step {best.config['step']} in {out}: {summary(best.config['validation'])}")
    return best


def build_network(table: dict[str, Any], data: Data) -> tuple[nn.Module, dict[str, Any]]:
    """The network of a recipe's `[network]` table, fitted to the data, and the arguments that rebuild it."""
    options = dict(table)
    name = options.pop("name", None)
    kind = network_class(name)
    from_data = {
        "in_channels": len(data.train[0][0]),
        "classes": len(data.classes) if len(data.classes) > 2 else 1,
    }
    accepted = inspect.signature(kind).parameters
    options = {key: value for key, value in from_data.items() if key in accepted} | options
    arguments = checked_arguments(kind, options, "network")
    network = kind(**arguments).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network, {"name": name, **arguments}


def assemble(
    recipe: Recipe, network: nn.Module | None, data: Data | None
) -> tuple[nn.Module, Data, dict[str, Any]]:
    """The network and data, from the recipe unless given, and the config that checkpoints will carry."""
    stored = recipe.model_dump(mode="json")
    if data is None:
        data = load_data(recipe.data)
        for key in filter(recipe.data.get, LOCATIONS):  # so that `evaluate` finds it from any directory
            stored["data"][key] = str(Path(str(recipe.data[key])).resolve())
    else:
        stored["data"] = None
    if not (len(data.train) and len(data.validation)):
        raise ValueError("training needs at least one training image and one validation image")
    arguments = None
    if network is None:
        torch.manual_seed(recipe.training.seed)
        network, arguments = build_network(recipe.network, data)
    config = {"recipe": stored, "network": arguments, "classes": data.classes, "data": dict(data.metadata)}
    return network, data, config


def _restore(trainer: Trainer, last: Checkpoint | None) -> int:
    """Load the weights to begin with, and return the number of steps already taken."""
    if last is not None:
        return trainer.restore(last)
    if (source := trainer.recipe.training.start_from) is not None:
        from_main(lambda: load_checkpoint(source)).load_into(trainer.network, training=True)
    return 0


def _fit(trainer: Trainer, run: Run, report: Report | None, after: int) -> None:
    """Every rank steps and validates. The one with a `report` also writes."""
    for step, (images, labels) in enumerate(trainer.batches(after), after + 1):
        loss = trainer.step(images, labels, step)
        if report:
            report.step(step, loss)
        if trainer.validates_at(step):
            _validate(trainer, run, report, step)
        if report and (step == trainer.steps or run.save_is_due()):
            run.save_last(trainer.snapshot(step))


def _validate(trainer: Trainer, run: Run, report: Report | None, step: int) -> None:
    scores = trainer.validate(step)
    if report:
        report.validation(step, scores)
        if run.is_best(scores):
            run.save_best(trainer.snapshot(step), scores)
