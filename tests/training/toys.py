"""A problem that trains in milliseconds: bright squares on noise."""

import numpy as np
import torch
from PIL import Image
from torch import nn

import btrkernels
from btrkernels.models import Data
from btrkernels.models.training.recipe import Recipe


def squares(count, seed, side=12, classes=2):
    rng = np.random.default_rng(seed)
    samples = []
    for _ in range(count):
        labels = np.zeros((side, side), np.uint8)
        for number in range(1, classes):
            size = rng.integers(2, 6)
            top, left = rng.integers(side - size, size=2)
            labels[top : top + size, left : left + size] = number
        image = 0.2 * rng.random((side, side)) + 0.7 * labels / (classes - 1)
        samples.append((image[None].astype(np.float32), labels))
    return samples


def toy_data(classes=2, **changes):
    sizes = {"train": 10, "validation": 5, "test": 6}
    splits = {name: squares(size, seed, classes=classes) for seed, (name, size) in enumerate(sizes.items())}
    return Data(**splits | {"classes": ("background", "target", "shadow")[:classes]} | changes)


def toy_network(outputs=1, stateful=False):
    """With `stateful`, it has batch statistics and draws random numbers."""
    torch.manual_seed(0)
    extras = [nn.BatchNorm2d(8), nn.Dropout(0.1)] if stateful else []
    layers = [
        nn.Conv2d(1, 8, 3, padding=1),
        *extras,
        nn.ReLU(),
        btrkernels.MSC(8, 3),
        nn.Conv2d(8, outputs, 1),
    ]
    return nn.Sequential(*layers)


def toy_recipe(loss=None, optimizer=None, **training):
    return Recipe(
        loss=loss or {},
        optimizer={"learning_rate": 0.03} | (optimizer or {}),
        training={"steps": 12, "batch_size": 4, "validate_every": 4, "mixed_precision": "no"} | training,
    )


def write_folder(folder, samples, prefix="pass"):
    """Two tiles to a recording, named like `pass03_tile1.png`."""
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True)
    for index, (image, labels) in enumerate(samples):
        name = f"{prefix}{index // 2:02}_tile{index % 2}.png"
        Image.fromarray((255 * image[0]).astype(np.uint8)).save(folder / "images" / name)
        Image.fromarray(255 * labels).save(folder / "masks" / name)
    return folder


def assert_same_weights(got, want, **tolerances):
    torch.testing.assert_close(got.weights, want.weights, **(tolerances or {"rtol": 0, "atol": 0}))
