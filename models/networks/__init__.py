"""The networks that recipes and checkpoints can name."""

import pkgutil

from torch import nn

NETWORKS = {
    "deeplabv3plus": "deeplab:DeepLabV3Plus",
    "motion-tracker": "tracker:MotionTracker",
    "segnext": "segnext:SegNeXt",
    "tracker": "tracker:Tracker",
    "unet": "unet:UNet",
    "vit-adapter": "vit_adapter:ViTAdapter",
}


def network_class(name: str) -> type[nn.Module]:
    if str(name) not in NETWORKS:
        raise ValueError(f"network.name must be one of {', '.join(NETWORKS)}, not {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{NETWORKS[name]}")
