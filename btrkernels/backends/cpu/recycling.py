"""Large outputs in memory that an earlier one has finished with.

malloc hands such blocks back to the system, and faulting them in again takes as long as a sweep or the loss's
gradient, or many times that in a virtual machine that returns free pages to its host.
"""

import weakref

import torch
from torch import Tensor

SMALLEST_BYTES = 1 << 20
KEPT_BYTES = 128 << 20  # by the whole process

# By size, with the latest last. No lock: a finalizer may run inside any other code.
_spares: dict[int, list[Tensor]] = {}


def kept_bytes() -> int:
    return sum(size * len(blocks) for size, blocks in _spares.copy().items())


def release() -> None:
    """Hand the spare blocks back, so that the next call's memory can be measured."""
    _spares.clear()


def _keep(block: Tensor) -> None:
    if kept_bytes() + block.nbytes > KEPT_BYTES:
        same_size = _spares.get(block.nbytes, [])
        _spares.clear()
        _spares[block.nbytes] = same_size
        if kept_bytes() + block.nbytes > KEPT_BYTES:
            return
    _spares.setdefault(block.nbytes, []).append(block)


def empty_like(
    like: Tensor, dtype: torch.dtype | None = None, layout: torch.memory_format = torch.preserve_format
) -> Tensor:
    """`torch.empty_like`, but a large result's storage cannot be resized."""
    dtype = dtype or like.dtype
    size = like.numel() * dtype.itemsize
    if not SMALLEST_BYTES <= size <= KEPT_BYTES:
        return torch.empty_like(like, dtype=dtype, memory_format=layout)
    try:
        block = _spares[size].pop()
    except LookupError:
        block = like.new_empty(size, dtype=torch.uint8)
    lease = block.numpy()  # lives exactly as long as the storage made from it, views included
    weakref.finalize(lease, _keep, block)
    strides = torch.empty_like(like, device="meta", memory_format=layout).stride()
    return like.new_empty(0, dtype=dtype).set_(
        torch.from_numpy(lease).untyped_storage(), 0, like.shape, strides
    )
