"""`python -m bench.training RECIPE`: a whole training step on each back end, and the wait for its batch."""

import time
from collections import defaultdict
from statistics import median
from typing import Annotated

import torch
import typer

import btrkernels
from btrkernels.models.training.loop import assemble
from btrkernels.models.training.recipe import load_recipe, parse_setting
from btrkernels.models.training.trainer import Trainer

WARM_UP_STEPS = 1


def main(
    recipe: str,
    settings: Annotated[list[str] | None, typer.Option("--set", help="As for btrkernels train.")] = None,
    backends: Annotated[list[str] | None, typer.Option("--backend", help="Default: auto, reference.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="Timed steps on each back end.")] = 10,
) -> None:
    backends = backends or ["auto", "reference"]
    budget = {"training.steps": (WARM_UP_STEPS + steps) * len(backends)}
    checked = load_recipe(recipe, dict(map(parse_setting, settings or [])) | budget)
    network, data, _ = assemble(checked, None, None)
    trainer = Trainer(checked, network, data)

    seconds = defaultdict(list)
    idle_since = time.perf_counter()
    for index, (images, labels) in enumerate(trainer.batches(0)):
        backend = backends[index % len(backends)]  # taking turns evens out the machine's drift
        started = time.perf_counter()
        seconds["waiting for a batch"].append(started - idle_since)
        with btrkernels.use_backend(backend):
            trainer.step(images, labels, index + 1)
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        idle_since = time.perf_counter()
        seconds[f"step, {backend}"].append(idle_since - started)

    print(f"batches of {'×'.join(map(str, images.shape))} on {trainer.accelerator.device}")
    for name, times in seconds.items():
        print(f"{name:>20}: {1e3 * median(times[WARM_UP_STEPS:]):8.1f} ms")


if __name__ == "__main__":
    typer.run(main)
