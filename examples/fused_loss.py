"""Swap upsampling, Dice and cross-entropy for the fused loss. Run: python examples/fused_loss.py"""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.benchmark import Timer

import btrkernels


def plain_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Dice + cross-entropy as it is usually written. It makes several (N, K, H, W) tensors at full size."""
    logits = F.interpolate(logits, labels.shape[1:], mode="bilinear")
    predicted, wanted = logits.softmax(1), F.one_hot(labels, logits.shape[1]).movedim(3, 1)
    dice = 2 * (predicted * wanted).sum((0, 2, 3)) / (predicted + wanted).sum((0, 2, 3))
    return 1 - dice.mean() + F.cross_entropy(logits, labels)


fused_loss = btrkernels.DiceCELoss(upsample=True, smooth=0)  # takes the logits before their upsampling

torch.manual_seed(0)
logits = torch.randn(2, 19, 32, 64, requires_grad=True)  # a network's output, at a stride of 4
labels = torch.randint(19, (2, 128, 256))

plain, fused = plain_loss(logits, labels), fused_loss(logits, labels)
torch.testing.assert_close(fused, plain)
torch.testing.assert_close(
    torch.autograd.grad(fused, logits), torch.autograd.grad(plain, logits), rtol=1e-4, atol=1e-8
)
print(f"Both give {fused:.5f}, and the same gradient.")

for name, loss in (("plain", plain_loss), ("fused", fused_loss)):
    names = {"loss": loss, "logits": logits, "labels": labels}
    timer = Timer("loss(logits, labels).backward()", globals=names, num_threads=torch.get_num_threads())
    print(f"{name}: {timer.timeit(3).mean * 1e3:.1f} ms for forward and backward")
