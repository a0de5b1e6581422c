"""An arm is one row of a table, named DATASET/NETWORK/LOSS, as in "pd50-snr5/msc+subpixel/mtl+ce"."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..training.recipe import Recipe, load_recipe

SIZES = {"cpu": "btr-paper-cpu", "full": "btr-paper"}
LONG_RECIPE = "btr-subpixel"  # of the arms marked "long", at either size
BASELINES = ("segnext", "vit-adapter")
_SHARED_WITH_BASELINES = ("width", "prior")
# What may follow a "+" in an arm's network or loss.
_OPTIONS: dict[str, dict[str, Any]] = {
    "long": {},
    "subpixel": {"network.head": "subpixel"},
    "track-fit": {"network.head": "track-fit"},
    "small": {"network.backbone": "lcnet_050"},
    "no-aspp": {"network.aspp": False},
    "gain0.9": {"network.sweep_gain": 0.9},
    "ce": {"loss.cross_entropy": 5.0, "loss.fade": 0.7},
}
_FIXED = {"network.name", "network.context", "loss.name", "data.dataset", "training.seed"}


class Arm(NamedTuple):
    dataset: str
    network: str
    loss: str

    def __str__(self) -> str:
        return "/".join(self)

    @classmethod
    def named(cls, name: str) -> "Arm":
        return cls(*name.split("/"))

    @property
    def control(self) -> "Arm | None":
        """The same arm without sweeps, if it has any."""
        context, *options = self.network.split("+")
        if context in ("none", *BASELINES):
            return None
        kept = (option for option in options if "network.sweep_gain" not in _OPTIONS[option])
        return self._replace(network="+".join(["none", *kept]))

    @property
    def depends_on_size(self) -> bool:
        """Whether its context spans the image, so that it may fail at a size that it was not trained at."""
        return self.network in BASELINES or "gain0.9" in self.network.split("+")

    def recipe(self, size: str, seed: int, settings: Mapping[str, Any]) -> Recipe:
        """The recipe of that size with the user's `settings`, and then what makes it this arm."""
        if size not in SIZES:
            raise ValueError(f"--size must be {' or '.join(SIZES)}, not {size!r}")
        if fixed := sorted(_FIXED & settings.keys()):
            raise ValueError(
                f"each arm sets its own {fixed[0]}: choose arms with --arm, and seeds with --seeds"
            )
        (network, *options), (loss, *added) = self.network.split("+"), self.loss.split("+")
        own = {"data.dataset": self.dataset, "network.context": network, "loss.name": loss}
        own |= {key: value for option in options + added for key, value in _OPTIONS[option].items()}
        base = LONG_RECIPE if "long" in options else SIZES[size]
        recipe = load_recipe(base, {**settings, **own, "training.seed": seed})
        if recipe.data.get("source") != "btr":
            raise ValueError("the tables are of simulated records: data.source must be btr")
        if network not in BASELINES:
            return recipe
        shared = {key: value for key, value in recipe.network.items() if key in _SHARED_WITH_BASELINES}
        return recipe.model_copy(update={"network": {"name": network, **shared}})
