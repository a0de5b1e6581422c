"""What to say when a package of an extra is missing."""

EXTRAS = {
    "formats": {"h5netcdf", "h5py", "xarray"},
    "train": {"accelerate", "pydantic", "tensorboard", "timm", "tomli", "torchmetrics"},
}


def install_advice(error: ModuleNotFoundError) -> str | None:
    """One line for a missing package of an extra, and None for any other."""
    package = (error.name or "").partition(".")[0]
    extra = next((extra for extra, packages in EXTRAS.items() if package in packages), None)
    return extra and f"this needs {package}: pip install 'btrkernels[{extra}]'"
