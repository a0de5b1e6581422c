"""Large outputs in memory that an earlier one has finished with.

malloc hands such blocks back to the system, and faulting them in again takes as long as computing the loss's
gradient, or many times that in a virtual machine that returns free pages to its host.
"""

import weakref

import torch
from torch import Tensor

SMALLEST_BYTES = 4 << 20
KEPT_BYTES = 128 << 20  # by the whole process

_spares: dict[int, Tensor] = {}  # by size. No lock: a finalizer may run inside any other code


def _keep(block: Tensor) -> None:
    if sum(list(_spares)) + block.nbytes > KEPT_BYTES:
        _spares.clear()
    _spares[block.nbytes] = block


def empty_like(like: Tensor) -> Tensor:
    """`torch.empty_like`, but a large result's storage cannot be resized."""
    size = like.nbytes
    if not SMALLEST_BYTES <= size <= KEPT_BYTES:
        return torch.empty_like(like)
    block = _spares.pop(size, None)
    if block is None:
        block = like.new_empty(size, dtype=torch.uint8)
    lease = block.numpy()  # lives exactly as long as the storage made from it, views included
    weakref.finalize(lease, _keep, block)
    strides = torch.empty_like(like, device="meta").stride()
    return like.new_empty(0).set_(torch.from_numpy(lease).untyped_storage(), 0, like.shape, strides)
