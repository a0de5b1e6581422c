"""`python -m bench.sidescan`: a stock U-Net beside a finished study, and a floor for its contacts."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Annotated

import numpy as np
import torch
import typer

from btrkernels.models import Segmenter, evaluate, load_checkpoint, train
from btrkernels.models.data.dataset import SegmentationDataset
from btrkernels.models.networks.checkpoint import BEST
from btrkernels.models.networks.unet import mean_over_flips
from btrkernels.models.training.detection import count_contacts
from btrkernels.models.training.recipe import Recipe
from btrkernels.models.training.sources import load_data

FLOORS = (0.0, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
Folds = Annotated[Path, typer.Argument(help="A study's runs/LOSS/GROUP, which holds fold1, fold2, ...")]
app = typer.Typer(add_completion=False)


class StockUNet(torch.nn.Module):
    """segmentation_models_pytorch's U-Net with its default decoder, on our encoder, and with our flips."""

    def __init__(self, arguments: dict) -> None:
        import segmentation_models_pytorch as smp

        super().__init__()
        self.average_flips, depth = arguments["average_flips"], arguments["depth"]
        self.unet = smp.Unet(
            f"tu-{arguments['encoder']}",
            depth,
            arguments["pretrained"] or None,
            decoder_channels=(256, 128, 64, 32, 16)[-depth:],
            in_channels=arguments["in_channels"],
            classes=arguments["classes"],
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if self.average_flips and not self.training:
            return mean_over_flips(self.unet, images)
        return self.unet(images)


@app.command()
def peer(folds: Folds, out: Annotated[Path, typer.Option(help="Repeat the command to resume.")]) -> None:
    """Train the stock U-Net by each fold's own recipe, and score both networks on the test images."""
    ious: dict[str, list[float]] = {"ours": [], "stock": []}
    for run, recipe in _runs(folds):
        if not recipe.network.get("encoder"):
            raise typer.BadParameter(f"{run} has no timm encoder: make the study with --recipe seabed-tiles")
        torch.manual_seed(recipe.training.seed)
        stock = StockUNet(load_checkpoint(run).config["network"])
        stock.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        train(recipe, out / run.name, network=stock)
        for name, scores in {"ours": evaluate(run), "stock": evaluate(out / run.name, network=stock)}.items():
            ious[name].append(scores.mean("iou"))
    for name, values in ious.items():
        print(f"{name}: test IoU {fmean(values):.3f} ({', '.join(f'{value:.3f}' for value in values)})")


@app.command()
def floors(folds: Folds) -> None:
    """Objects found and false contacts at each floor, pooled over every fold's validation images."""
    counts, images = np.zeros((len(FLOORS), 3), int), 0
    for run, recipe in _runs(folds):
        data, segmenter = load_data(recipe.data), Segmenter(run)
        assert isinstance(data.validation, SegmentationDataset)
        for sample in data.validation.samples:
            (prediction,) = segmenter.predict([segmenter.open(sample.image, sample.window)])
            labels = sample.labels(data.validation.classes)
            counts += [count_contacts(prediction, labels, data.classes, floor).sum(0) for floor in FLOORS]
            images += 1
    for floor, (objects, found, false) in zip(FLOORS, counts, strict=True):
        print(f"{floor:.2f}: found {found} of {objects}, with {false / images:.3f} false contacts per image")


def _runs(folds: Path) -> Iterator[tuple[Path, Recipe]]:
    if not (checkpoints := sorted(folds.glob(f"fold*/{BEST}"))):
        raise typer.BadParameter(f"{folds} holds no trained fold")
    for path in checkpoints:
        yield path.parent, Recipe.model_validate(load_checkpoint(path).config["recipe"])


if __name__ == "__main__":
    app()
