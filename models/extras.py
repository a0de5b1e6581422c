"""What to say when a package of the `[train]` extra is missing."""

TRAIN_EXTRA = {"accelerate", "pydantic", "tensorboard", "timm", "tomli", "torchmetrics"}


def install_advice(error: ModuleNotFoundError) -> str | None:
    """One line for a missing package of the extra, and None for any other."""
    package = (error.name or "").partition(".")[0]
    return f"this needs {package}: pip install 'btrkernels[train]'" if package in TRAIN_EXTRA else None
