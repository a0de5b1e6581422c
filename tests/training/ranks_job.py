"""What each rank runs under `accelerate launch`. Each has a folder of its own, as on two machines."""

import contextlib
import json
import os
import sys
from pathlib import Path

from btrkernels.models import evaluate, train
from btrkernels.models.training import scoring
from btrkernels.models.training.run import Run

from .toys import toy_data, toy_network, toy_recipe

LOSSES = {
    "mtl": {"name": "mtl"},
    "weighted-ce": {"name": "ce", "class_weights": "inverse_frequency"},
}


def fit(folder, loss, network=None, **training):
    recipe = toy_recipe(LOSSES[loss], {"name": "sgd", "learning_rate": 0.1}, **training)
    return train(recipe, folder, network=network or toy_network(), data=toy_data(), quiet=True)


def stopping_network(passes):
    network, calls = toy_network(), iter(range(passes, -1, -1))

    def count_down(module, images):
        if module.training and next(calls) == 0:
            raise KeyboardInterrupt

    network.register_forward_pre_hook(count_down)
    return network


def refusal(*arguments, **training):
    try:
        fit(*arguments, **training)
    except (ValueError, OSError) as error:
        return str(error)
    return None


def main(root):
    rank = os.environ["RANK"]
    folder = root / f"rank{rank}"
    scoring.BATCH_PIXELS = 2 * 12 * 12  # three batches for two ranks
    Run.save_is_due = lambda self: True
    for loss in LOSSES:
        fit(folder / loss, loss)
    with contextlib.suppress(KeyboardInterrupt):
        fit(folder / "resumed", "mtl", stopping_network(6))
    fit(folder / "resumed", "mtl", stopping_network(6))  # stops again unless it skips six steps
    report = {
        "batch_norm": fit(folder / "batch-norm", "mtl", toy_network(stateful=True), steps=40).config[
            "validation"
        ],
        "confusion": evaluate(folder / "mtl", toy_data(), network=toy_network()).confusion.tolist(),
        "other_recipe": refusal(folder / "mtl", "mtl", steps=13),
        "odd_batch": refusal(folder / "odd", "mtl", batch_size=3),
    }
    (root / f"report{rank}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
