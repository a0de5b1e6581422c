"""A trained arm's score on whole test records."""

import itertools
import platform

import torch
from torch import Tensor, nn

from ..data.dataset import Samples
from ..inference.predictions import check_finite
from ..inference.windows import spans
from ..networks.checkpoint import Checkpoint
from ..training.metrics import Scores, confusion_matrix
from ..training.ranks import this_rank
from ..training.recipe import Recipe
from ..training.sources import first, load_data
from ..training.trainer import autocast_dtype
from .results import Confusion, Result, fingerprint
from .tables import Job

# F3 weighs a false positive 0.1 and a miss 0.9, so a calibrated probability is best cut near here.
LOW_CUT = 0.1
TRIAL_RECORDS = 4


def tested(job: Job, size: str, recipe: Recipe, best: Checkpoint) -> Result:
    device = this_rank().device
    network, data = best.network().to(device), load_data(recipe.data | {"validation_crop": None})
    window = None
    if job.arm.depends_on_size and (crop := recipe.data.get("crop")):
        trial = first(data.validation, TRIAL_RECORDS)
        window = max((None, crop), key=lambda each: metric(confusions(network, trial, each)[1], "f3"))
    confusion, low_cut_confusion = confusions(network, data.test, window)
    dtype = autocast_dtype(recipe.training.mixed_precision, device) or torch.float32
    return Result(
        arm=str(job.arm),
        seed=job.seed,
        size=size,
        recipe=fingerprint(recipe),
        records=len(data.test),
        confusion=confusion,
        low_cut_confusion=low_cut_confusion,
        windowed=window is not None,
        kept_step=best.config["step"],
        validation_f3=round(best.config["validation"]["f3"], 4),
        hardware=f"{_processor(device)}, {str(dtype).removeprefix('torch.')}",
    )


def metric(confusion: Confusion, name: str) -> float:
    """In per cent. Precision is NaN where nothing was marked."""
    return 100 * Scores(("background", "target"), torch.tensor(confusion), 0).per_class(name)[1].item()


@torch.no_grad()
def confusions(network: nn.Module, records: Samples, window: list[int] | None) -> list[Confusion]:
    """The counts at a cut of 0.5 and of `LOW_CUT`, from one pass in float32."""
    device = this_rank().device
    counts = torch.zeros(2, 2, 2, dtype=torch.int64, device=device)
    for index in range(len(records)):
        image, labels = (each.to(device) for each in records[index])
        logits = _logits(network, image[None], window or image.shape[1:])[0]
        check_finite(logits.isfinite().all())
        for count, cut in zip(counts, (0.5, LOW_CUT), strict=True):
            count += confusion_matrix(logits.sigmoid() > cut, labels, 2)
    return counts.tolist()


def _logits(network: nn.Module, image: Tensor, window: list[int]) -> Tensor:
    logits = torch.empty_like(image)
    sides = (spans(side, tile, tile // 8) for side, tile in zip(image.shape[2:], window, strict=True))
    for rows, columns in itertools.product(*sides):
        tile = network(image[..., rows.seen, columns.seen])
        logits[..., rows.kept, columns.kept] = tile[..., rows.kept_in_tile, columns.kept_in_tile]
    return logits


def _processor(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return (
        f"{platform.machine()} {torch.backends.cpu.get_cpu_capability() if device.type == 'cpu' else device}"
    )
