"""What the loss allocates."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import btrkernels
from btrkernels.backends.cpu import BACKEND
from btrkernels.backends.loss_contract import LossTerms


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

    operands = logits.detach().flatten(2), target.flatten(1) if classes > 1 else target.view(2, 1, -1)
    terms = LossTerms("softmax" if classes > 1 else "sigmoid", 0.1, 0.9, False, False, None)
    with LargeAllocations(target.numel()) as inside_them:
        BACKEND.tversky_gradient(*operands, BACKEND.tversky_sums(*operands, terms), terms)
    assert len(inside_them.storages) == 1
