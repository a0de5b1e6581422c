"""Checkpoints of earlier formats, brought up to the current one."""

import math
from typing import Any

from torch import Tensor

_SPECTRAL_NORM = "parametrizations.weight."
_TILE = 512  # format 1's window at native resolution


def fold_spectral_norm(weights: dict[str, Tensor], gain: float, prefix: str = "") -> None:
    """Format 1 bounded U-Net's sweeps by spectral normalisation. Leaves the weights that it gave."""
    for key in [
        key for key in weights if key.startswith(prefix) and key.endswith(f"{_SPECTRAL_NORM}original")
    ]:
        stem = key.removesuffix("original")
        weight, u, v = (weights.pop(stem + name) for name in ("original", "0._u", "0._v"))
        normalized = weight / u.dot(weight.flatten(1) @ v)
        weights[stem.removesuffix(_SPECTRAL_NORM) + "weight"] = normalized * (
            gain / math.sqrt(weight.shape[-1])
        )


def from_format_1(config: dict[str, Any], weights: dict[str, Tensor], optimizer: dict[str, Tensor]) -> None:
    """In place. Defaults that have changed since are written into the recipe and into `former_defaults`."""
    former: dict[str, dict[str, Any]] = {"network": {}, "data": {}}
    if (network := config.get("network")) is not None:
        if gain := network.get("sweep_gain"):
            fold_spectral_norm(weights, gain)
            # The optimizer's moments are of the weights before folding, so the sweeps' start again.
            sweeps = {name.partition(".")[0] for name, moment in optimizer.items() if moment.ndim == 3}
            for name in [name for name in optimizer if name.partition(".")[0] in sweeps]:
                del optimizer[name]
        former["network"]["sweep_gain"], network["sweep_gain"] = gain, None

    data = config.get("data", {})
    if "largest_image" in data:
        largest, stored = data.pop("largest_image"), data["preparation"]
        window = largest if stored["resize"] else [_TILE, _TILE]
        data["preparation"] = {"scales": None, "nodata": None, "ranks": False, "window": window, **stored}
        # "ignore" was a name like any other.
        data["classes"] = f" {data['classes']}".replace(" ignore=", " ignored=").strip()
        config["classes"] = ["ignored" if name == "ignore" else name for name in config["classes"]]
        former["data"] = {"classes": data["classes"], "levels": "each", "split": "random"}
    elif data.get("input") == "normal scores":
        del data["input"]
        unused = dict.fromkeys(("nodata", "resize", "window"))
        data["preparation"] = {"scales": {}, "normalize": False, "ranks": True, **unused}

    recipe = config.get("recipe", {})
    for table, settings in former.items():
        if recipe.get(table) is not None:
            recipe[table] = settings | recipe[table]
    config["former_defaults"] = former
