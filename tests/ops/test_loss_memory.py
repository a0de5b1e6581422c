"""What the loss allocates."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import btrkernels
from btrkernels.backends.cpu import BACKEND
from btrkernels.loss_options import LossOptions


class LargeAllocations(TorchDispatchMode):
    def __init__(self, elements):
        super().__init__()
        self.elements, self.storages = elements, {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.numel() >= self.elements and not operator.is_view:
            self.storages[result.untyped_storage().data_ptr()] = result
        return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("classes", [1, 3])
def test_the_loss_allocates_only_the_gradient(classes, memory_format, dtype):
    logits = torch.randn(2, classes, 20, 30).to(dtype, memory_format=memory_format).requires_grad_()
    target = torch.randint(max(classes, 2), (2, 20, 30))
    with LargeAllocations(target.numel()) as around_the_kernels:
        torch.autograd.grad(btrkernels.tversky_loss(logits, target), logits)
    assert len(around_the_kernels.storages) == 1

    operands, options = (logits.detach(), target[:, None]), LossOptions(activation="sigmoid")
    with LargeAllocations(target.numel()) as inside_them:
        _, slopes = BACKEND.tversky_loss(*operands, None, options)
        BACKEND.tversky_gradient(*operands, slopes, torch.ones(()), options)
    assert len(inside_them.storages) == 1
