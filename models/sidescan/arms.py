"""The arms of a study: a loss, and optionally sweeps, named as in "weighted-ce" or "mtl+sc"."""

from typing import get_args

from ..training.recipe import Loss, Recipe

_WEIGHTED = "weighted-"
LOSSES = get_args(Loss.model_fields["name"].annotation)
CONTEXTS = ("sc", "esc", "msc")


def arm_recipe(recipe: Recipe, arm: str) -> Recipe:
    """`recipe` with this arm's loss and sweeps. An arm that names no sweeps keeps the recipe's."""
    loss, plus, context = arm.partition("+")
    name = loss.removeprefix(_WEIGHTED)
    if name not in LOSSES or (plus and context not in CONTEXTS):
        raise ValueError(
            f"{arm!r} is not a loss: choose from {', '.join(LOSSES)}, with {_WEIGHTED} in front for "
            f"inverse-frequency weights, and +{', +'.join(CONTEXTS)} behind for sweeps"
        )
    weights = "equal" if name == loss else "inverse_frequency"
    return recipe.model_copy(
        update={
            "loss": recipe.loss.model_copy(update={"name": name, "class_weights": weights}),
            "network": recipe.network | ({"context": context} if context else {}),
        }
    )


def arm_name(recipe: Recipe) -> str:
    context = recipe.network.get("context")
    weighted = "" if recipe.loss.class_weights == "equal" else _WEIGHTED
    return weighted + recipe.loss.name + (f"+{context}" if context in CONTEXTS else "")
