"""timm's image classifiers, as encoders that return a map at each halving."""

from typing import Any

import timm
import torch
from torch import nn


def timm_encoder(
    name: str, in_channels: int, stride: int, pretrained: bool
) -> tuple[nn.Module, list[int], list[int]]:
    """The stages of the model `name` down to `stride`, with their maps' strides and channels."""
    if not timm.is_model(name):
        raise ValueError(f"encoder must name a timm model, such as 'resnet18', not {name!r}")
    options: dict[str, Any] = {"in_chans": in_channels, "features_only": True}
    try:
        with torch.random.fork_rng(devices=[]):
            whole: Any = timm.create_model(name, **options)
    except (TypeError, AssertionError, RuntimeError) as error:  # each family refuses in its own way
        raise ValueError(f"timm cannot build encoder {name!r}: {error}") from error
    available = whole.feature_info.reduction()
    strides = [each for each in available if each <= stride]
    halvings = [stride >> level for level in reversed(range(len(strides)))]
    if not strides or strides != halvings or whole.pretrained_cfg.get("fixed_input_size"):
        raise ValueError(
            f"encoder {name!r} has strides {available}, but must take images of any size and halve them "
            f"at each stage, down to 2**depth = {stride}"
        )
    if pretrained and not timm.is_model_pretrained(name):
        raise ValueError(f"timm has no pretrained weights for encoder {name!r}")
    try:
        encoder: Any = timm.create_model(name, pretrained, out_indices=tuple(range(len(strides))), **options)
    except Exception as error:  # the hub's client, its HTTP library and safetensors share no base class
        if not pretrained:
            raise
        raise OSError(
            f"could not download the weights of {name} from the Hugging Face Hub ({type(error).__name__}): "
            "go online once, copy ~/.cache/huggingface from a machine that has them, "
            "or train without them: --set network.pretrained=false"
        ) from error
    return encoder, strides, encoder.feature_info.channels()
